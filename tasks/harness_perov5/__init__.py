"""Tasks on Perov-5: 18,928 cubic perovskites."""

from harness import QuotedScore, RemoteFile, Source, TaskSpec, hookimpl

_COMMIT = "f857f598d6f6cca5dc1ea0582d228f12dcc2c2ea"
_UPSTREAM_URL = f"https://raw.githubusercontent.com/txie-93/cdvae/{_COMMIT}/data"
_CITATION = "Castelli et al., Energy Environ. Sci. 5, 5814 and 9034 (2012); Xie et al., ICLR 2022"
_MEIDNET_CITATION = "MEIDNet, npj Comput. Mater. (2026), doi 10.1038/s41524-026-02153-3, and its authors' seed study"
_TOP1_NOTE = (
    "Their ranking code is not published: that their top-1 is defined as ours is our reading."
)

_SPLIT_NOTES = {
    "heldout": "The MEIDNet study's own, which tests on a fifth of the rows.",
    "all": "Every row is both trained on and scored, as for the MEIDNet study's headline.",
    "cdvae": "The training, validation and test files of Xie et al.",
}

_MATBENCH_NAMES = ("matbench-perovskites", "matbench_perovskites")  # the same materials and labels

_SHA256 = {
    "train": None,  # the upstream checksum is unknown
    "val": "326f401219901270374b71e2faff63df3a29a99fd26f469993b9f476b693daf2",
    "test": "a85878c685037f0a578257f6d4fcdde00e968dbab73c5f1e90ecef65218513f6",
}
_FILES = tuple(
    RemoteFile(
        f"perov_5/{part}.csv",
        f"{_UPSTREAM_URL}/perov_5/{part}.csv",
        sha256,
        check=f"harness_perov5.reader:check_{part}",
    )
    for part, sha256 in _SHA256.items()
)

# The lowest and highest training cosine of the study's seven seeds, by epoch.
_MEIDNET_LEARNING_CURVE = {
    10: (0.013, 0.159),
    25: (0.088, 0.285),
    50: (0.166, 0.727),
    100: (0.506, 0.844),
    200: (0.765, 0.900),
    400: (0.851, 0.928),
    800: (0.908, 0.947),
    1500: (0.934, 0.962),
    2200: (0.939, 0.960),
}
_QUOTED_SCORES = (
    QuotedScore(
        "MEIDNet",
        "heldout",
        {"cosine": 0.919, "l2": 0.376, "match_sampled": 0.666, "match_likely": 0.695, "top1": 0.095}
        | {"mae_heat_all": 0.060, "mae_dir_gap": 0.087},
        _MEIDNET_CITATION,
        f"Mean of 3 seeds. {_TOP1_NOTE}",
    ),
    QuotedScore(
        "MEIDNet",
        "all",
        {
            "cosine": 0.954,
            "l2": 0.301,
            "match_sampled": 0.861,
            "match_likely": 0.901,
            "top1": 0.230,
        },
        _MEIDNET_CITATION,
        f"Mean of 7 seeds. {_TOP1_NOTE}",
        _MEIDNET_LEARNING_CURVE,
    ),
)


@hookimpl
def bench_tasks() -> list[TaskSpec]:
    structures = Source("harness_perov5.reader:read_structures", _FILES)
    return [
        TaskSpec(
            "perov5-alignment",
            structures,
            Source("harness_perov5.reader:read_labels", _FILES, ("heat_all", "dir_gap")),
            {"heat_all": "eV/atom", "dir_gap": "eV"},
            "One latent space for perovskites and their two properties",
            kind="alignment",
            splits=("heldout", "all", "cdvae", "composition"),
            quoted=_QUOTED_SCORES,
            scoring={
                "matcher": {"stol": 0.5, "angle_tol": 10, "ltol": 0.3},
                "mostly_zero": ["dir_gap"],
            },
            citation=_CITATION,
            independent_rows=True,
            collection="Perov-5",
            split_notes=_SPLIT_NOTES,
            given_away_by=_MATBENCH_NAMES,
        ),
        TaskSpec(
            "perov5-heat",
            structures,
            Source("harness_perov5.reader:read_labels", _FILES, ("heat_all",)),
            {"heat_all": "eV/atom"},
            "Formation enthalpy of cubic perovskites",
            splits=("heldout", "cdvae", "composition"),
            citation=_CITATION,
            independent_rows=True,
            collection="Perov-5",
            split_notes=_SPLIT_NOTES,
            given_away_by=_MATBENCH_NAMES,
        ),
    ]
