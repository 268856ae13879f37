"""Tasks on JARVIS-DFT, with the official splits of the JARVIS-Leaderboard."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from harness import PublishedPredictions, QuotedScore, RemoteFile, Source, TaskSpec, hookimpl

_REVISION = "atomgptlab/jarvis_leaderboard/ba25c3776e0890e842faea18ae6c158cb185a469"
# By model: contributions whose checksums match only at an earlier revision.
_REVISION_OVERRIDES = {
    "atomgpt_model": "usnistgov/jarvis_leaderboard/57afc55f94c8a6f4562f73a3173968cd4b2f83b1"
}
_LEADERBOARD_PAPER = "Choudhary et al., npj Comput. Mater. 10, 93 (2024)"
_MATINFORMER_PAPER = "Huang and Barati Farimani, J. Appl. Phys. 135, 165104 (2024)"
_CITATION = (
    f"NIST: Choudhary et al., npj Comput. Mater. 6, 173 (2020); splits from {_LEADERBOARD_PAPER}"
)
_SPLIT_NOTES = {"official": "The JARVIS-Leaderboard's own, which tests on a tenth of the rows."}
_DULONG_PETIT_LIMIT = 3 * 8.314462618  # J/(mol K) per atom
_OUTSIDE_DATA = {"atomgpt_model": ("the training text of the language model that it fine-tunes",)}
_NOTES = {
    ("exfoliation_energy", model): (
        f"The JARVIS-Leaderboard holds the very same predictions under the name {other_model}, so at most one of "
        "the two models made them."
    )
    for model, other_model in [("alignn_model", "cgcnn_model"), ("cgcnn_model", "alignn_model")]
}

# The release that jarvis-tools calls dft_3d_2022. It is checked by content, since partial
# copies are in use. figshare.com/ndownloader responds with a bot challenge; these two URLs do not.
_STRUCTURE_SOURCE = Source(
    "harness_jarvis.reader:read_structures",
    (
        RemoteFile(
            "jarvis/jdft_3d-12-12-2022.json.zip",
            "https://ndownloader.figshare.com/files/38521619",
            check="harness_jarvis.reader:check_structures",
            other_urls=("https://api.figshare.com/v2/file/download/38521619",),
        ),
    ),
)


def _create_leaderboard_file(path: str, sha256: str, revision: str = _REVISION) -> RemoteFile:
    url = f"https://raw.githubusercontent.com/{revision}/jarvis_leaderboard/{path}"
    return RemoteFile(f"jarvis/{path}", url, sha256)


def _create_task(
    checksums: dict[str, Any], name: str, target: str, unit: str, summary: str, **overrides: Any
) -> TaskSpec:
    labels_path = f"benchmarks/AI/SinglePropertyPrediction/dft_3d_{target}.json.zip"
    labels_file = _create_leaderboard_file(labels_path, checksums[target]["labels"])
    benchmark = f"AI-SinglePropertyPrediction-{target}-dft_3d-test-mae"
    published = tuple(
        PublishedPredictions(
            model,
            _create_leaderboard_file(
                f"contributions/{model}/{benchmark}.csv.zip",
                sha256,
                _REVISION_OVERRIDES.get(model, _REVISION),
            ),
            "official",
            f"JARVIS-Leaderboard: {_LEADERBOARD_PAPER}",
            note=_NOTES.get((target, model), ""),
            outside_data=_OUTSIDE_DATA.get(model, ()),
        )
        for model, sha256 in checksums[target]["contributions"].items()
    )
    return TaskSpec(
        name,
        _STRUCTURE_SOURCE,
        Source("harness_jarvis.reader:read_labels", (labels_file,)),
        {target: unit},
        summary,
        splits=("official",),
        published=published,
        export_names={"jarvis": benchmark},
        citation=_CITATION,
        independent_rows=True,
        collection="JARVIS-DFT",
        split_notes=_SPLIT_NOTES,
        **overrides,
    )


@hookimpl
def bench_tasks() -> list[TaskSpec]:
    checksums = json.loads(Path(__file__).with_name("checksums.json").read_bytes())
    create = partial(_create_task, checksums)
    quoted = {
        "de-MatInFormer": {"mae": 4.505, "r2": 0.923},
        "MatInFormer": {"mae": 4.893, "r2": 0.907, "mae_over_mad": 0.1214},
    }
    return [
        create(
            "jarvis-cv",
            "ph_heat_capacity",
            "J/(mol K)",
            "Phonon heat capacity",
            basis="formula-unit",
            bounds=(0.0, _DULONG_PETIT_LIMIT),
            quoted=tuple(QuotedScore(n, "official", quoted[n], _MATINFORMER_PAPER) for n in quoted),
        ),
        create("jarvis-eform", "formation_energy_peratom", "eV/atom", "Formation energy"),
        create("jarvis-gap", "optb88vdw_bandgap", "eV", "Band gap, OptB88vdW", bounds=(0.0, None)),
        create("jarvis-mbj-gap", "mbj_bandgap", "eV", "Band gap, TBmBJ", bounds=(0.0, None)),
        create("jarvis-bulk", "bulk_modulus_kv", "GPa", "Bulk modulus, Voigt"),
        create("jarvis-shear", "shear_modulus_gv", "GPa", "Shear modulus, Voigt"),
        create("jarvis-exfoliation", "exfoliation_energy", "meV/atom", "Exfoliation energy"),
    ]
