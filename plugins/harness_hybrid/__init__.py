"""hybrid: a general property model that blends graph networks with boosted trees."""

from harness import ModelSpec, hookimpl


@hookimpl
def bench_models() -> list[ModelSpec]:
    return [
        ModelSpec(
            "hybrid",
            "harness_hybrid.model:Hybrid",
            "Graph networks with symmetry and descriptors, blended with boosted trees; gives intervals",
            kinds=("regression", "classification"),
            reads_conditions=True,
            featurizers=("symmetry", "ward", "element-pairs"),
        )
    ]
