"""SevenNet-0's torch implementation against its CPU kernels. Collection needs neither ase nor sevenn."""

from pathlib import Path

import numpy as np
import pytest

from harness import Crystal, Crystals, reduce_cells
from harness_potentials import find_checkpoint_files

pytestmark = pytest.mark.skipif(not find_checkpoint_files(), reason="sevenn is not installed")


def load_crystals():
    """Return `sevennet_oracle.STRUCTURES`, read from the reference file."""
    with np.load(Path(__file__).parents[1] / "fixtures" / "sevennet.npz") as arrays:
        return Crystals.from_rows(
            Crystal.from_cartesian(
                *(arrays[f"{index}/{name}"] for name in ("numbers", "positions", "cell"))
            )
            for index in range(arrays["structure_count"])
        )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_implementation_matches_fused_kernels(device):
    from harness_potentials.cells import SymmetryReducedCell
    from harness_potentials.network import SevenNet, get_network

    cells = [SymmetryReducedCell.from_crystal(row) for row in reduce_cells(load_crystals())]
    unfused, fused = (
        network.evaluate(cells, compute_embeddings=True, compute_forces=True)
        for network in (SevenNet(device, fused=False), get_network("cpu"))
    )
    for unfused_outputs, fused_outputs in zip(unfused, fused, strict=True):
        for values, expected in zip(unfused_outputs, fused_outputs, strict=True):
            np.testing.assert_allclose(values, expected, atol=1e-4)
