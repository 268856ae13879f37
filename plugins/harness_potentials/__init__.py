"""A pretrained interatomic potential, SevenNet-0, as featurizers."""

import importlib.util
from functools import partial
from pathlib import Path

from harness import FeaturizerSpec, hookimpl

SUPPORTED_ELEMENTS = (*range(1, 84), *range(89, 95))  # H to Bi, and Ac to Pu
_CHECKPOINT_PATH = "pretrained_potentials/SevenNet_0__11Jul2024/checkpoint_sevennet_0.pth"


def find_checkpoint_files() -> tuple[Path, ...]:
    """Return the checkpoint path in the `sevenn` package, without importing it; () if it is absent."""
    package = importlib.util.find_spec("sevenn")
    return (Path(package.origin).parent / _CHECKPOINT_PATH,) if package and package.origin else ()


@hookimpl
def bench_featurizers() -> list[FeaturizerSpec]:
    spec = partial(
        FeaturizerSpec,
        citation="Park et al., J. Chem. Theory Comput. 20, 4857 (2024)",
        files=find_checkpoint_files(),
        outside_data=("SevenNet-0, trained on MPtrj (Materials Project)",),
        on_demand=True,
        elements=SUPPORTED_ELEMENTS,
        takes_device=True,
        requires=("sevenn",),
        install='pip install ".[potentials]" in a matharness clone, or pip install sevenn',
    )
    return [
        spec(
            "sevennet",
            "harness_potentials.embeddings:CrystalEmbeddings",
            "SevenNet-0's mean embeddings, energy, stress and forces",
        ),
        spec(
            "sevennet-sites",
            "harness_potentials.embeddings:SiteEmbeddings",
            "SevenNet-0's embeddings and energy of each site",
            per_site=True,
        ),
        spec(
            "sevennet-response",
            "harness_potentials.response:ResponseFeaturizer",
            "SevenNet-0's elastic constants, vibrations and heat capacity",
            sites_per_chunk=2_500,
        ),
    ]
