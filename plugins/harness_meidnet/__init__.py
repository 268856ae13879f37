"""MEIDNet, with the training recipe of its authors' multi-seed study."""

from harness import ModelSpec, hookimpl


@hookimpl
def bench_models() -> list[ModelSpec]:
    return [
        ModelSpec(
            "meidnet",
            "harness_meidnet.model:Meidnet",
            "E(n) graph autoencoder aligned with a property encoder by InfoNCE",
            kinds=("alignment",),
            lacks_invariance={
                "translation": "distances are non-periodic differences of wrapped fractional coordinates",
                "supercell": "the inputs are the unreduced cell's parameters and fractional coordinates",
            },
            citation="MEIDNet, npj Comput. Mater. (2026), doi 10.1038/s41524-026-02153-3",
        )
    ]
