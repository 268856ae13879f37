"""MatInFormer, a transformer on the formula and the space group, and de-MatInFormer."""

from harness import ModelSpec, hookimpl

_CITATION = "Huang and Barati Farimani, J. Appl. Phys. 135, 165104 (2024)"


@hookimpl
def bench_models() -> list[ModelSpec]:
    return [
        ModelSpec(
            "matinformer",
            "harness_matinformer.model:MatInFormer",
            "RoBERTa on space-group and element tokens, pretrained on lattices",
            featurizers=("symmetry",),
            kinds=("regression", "classification"),
            reads_conditions=True,
            citation=_CITATION,
        ),
        ModelSpec(
            "de-matinformer",
            "harness_matinformer.model:DeMatInFormer",
            "MatInFormer fused with the 273 Ward descriptors",
            featurizers=("symmetry", "ward"),
            kinds=("regression", "classification"),
            reads_conditions=True,
            citation=_CITATION,
        ),
    ]
