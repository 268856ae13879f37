"""auto: one model for any table of formulas or structures."""

from harness import ModelSpec, hookimpl

STRUCTURE_FEATURIZERS = ("ward", "symmetry")
POTENTIAL_FEATURIZERS = ("sevennet", "sevennet-sites", "sevennet-response")


@hookimpl
def bench_models() -> list[ModelSpec]:
    return [
        ModelSpec(
            "auto",
            "harness_auto.model:Auto",
            "Networks, boosted trees and a kernel model, blended on out-of-fold predictions",
            kinds=("regression", "classification"),
            needs="composition",
            reads_conditions=True,
            featurizers=("ward-composition", "element-pairs", "chemical-rules"),
            optional_featurizers=(*STRUCTURE_FEATURIZERS, *POTENTIAL_FEATURIZERS),
        )
    ]
