"""The random forest published with matminer's Ward descriptors."""

from harness import ModelSpec, hookimpl

_WARD_CITATION = "Ward et al., Phys. Rev. B 96, 024104 (2017); element data from matminer"


@hookimpl
def bench_models() -> list[ModelSpec]:
    return [
        ModelSpec(
            "matminer-rf",
            "harness_matminer.forest:RandomForest",
            "scikit-learn's random forest on the Ward descriptors",
            kinds=("regression", "classification"),
            featurizers=("ward",),
            reads_conditions=True,
            citation=f"{_WARD_CITATION}; recipe from the JARVIS-Leaderboard",
        )
    ]
