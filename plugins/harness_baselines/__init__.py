"""Baselines: the training mean, and boosted trees on the formula."""

from harness import ModelSpec, hookimpl


@hookimpl
def bench_models() -> list[ModelSpec]:
    return [
        ModelSpec(
            "mean",
            "harness_baselines.mean:MeanBaseline",
            "The mean of the training labels, or the frequency of each class",
            kinds=("regression", "classification"),
            needs="nothing",
        ),
        ModelSpec(
            "composition-gbm",
            "harness_baselines.boosting:CompositionBoosting",
            "LightGBM on the formula alone",
            kinds=("regression", "classification"),
            needs="composition",
            featurizers=("ward-composition", "element-pairs"),
            reads_conditions=True,
        ),
    ]
