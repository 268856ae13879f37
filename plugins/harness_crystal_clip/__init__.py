"""The alignment models `crystal-clip` and `lookup`, which is its property regressor alone."""

from harness import ModelSpec, hookimpl


@hookimpl
def bench_models() -> list[ModelSpec]:
    return [
        ModelSpec(
            "crystal-clip",
            "harness_crystal_clip.model:CrystalClip",
            "Periodic, invariant encoder, contrastive loss over all property pairs, latent-only decoder",
            kinds=("alignment",),
        ),
        ModelSpec(
            "lookup",
            "harness_crystal_clip.lookup:Lookup",
            "crystal-clip's property regressor with nearest-neighbor retrieval; no contrastive loss or decoder",
            kinds=("alignment",),
        ),
    ]
