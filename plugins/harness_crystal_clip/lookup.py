"""The `lookup` baseline: predict the properties, and retrieve the nearest candidate."""

import numpy as np
from torch import Tensor

from harness import Array, Crystals, DecodedStructures
from harness_crystal_clip.decoder import ELEMENT_COUNT
from harness_crystal_clip.pairs import PairBatch, SitePairs
from harness_crystal_clip.regressor import (
    PropertyRegressor,
    RegressorModel,
    RegressorOptions,
    TrainingObjective,
)

_RADIANS_PER_STD = 0.01


def encode_as_angles(standardized: Array) -> Array:
    """Return latents whose cosine similarity ranks rows as their Euclidean distance does.

    Each property becomes a small angle on a separate unit circle. The encoding has no parameters.
    """
    angles = (_RADIANS_PER_STD * standardized.astype(float)).clip(-np.pi / 2, np.pi / 2)
    return np.hstack([np.cos(angles), np.sin(angles)])


class LookupNetwork(PropertyRegressor):
    def forward(self, batch: PairBatch, labels: Tensor) -> Tensor:
        return self.compute_mae(self.branches(batch)[1], labels[batch.rows])


class Lookup(RegressorModel):
    Options = RegressorOptions

    def build(self, property_count: int) -> LookupNetwork:
        return LookupNetwork(self.options, property_count)

    def make_loss_function(self, pairs: SitePairs, labels: Tensor) -> TrainingObjective:
        device_labels = labels.to(self.context.device)
        return TrainingObjective(
            lambda rows, epoch: self.network(pairs.take(rows), device_labels),
            lambda rows, epoch: pairs.get_shapes(rows),
        )

    def encode_structures(self, crystals: Crystals) -> Array:
        return encode_as_angles(self.encode(self.build_pairs(crystals))[0].cpu().numpy())

    def encode_properties(self, properties: Array) -> Array:
        return encode_as_angles(self.standardize_properties(properties).cpu().numpy())

    def decode(
        self,
        structure_latents: Array,
        property_latents: Array,
        atom_counts: Array,
        true_frac_coords: Array | None,
    ) -> DecodedStructures:
        """Return NaN structures, which are scored as mismatches: this model has no decoder."""
        rows, sites = len(atom_counts), atom_counts.sum()
        return DecodedStructures(
            *(np.full(shape, np.nan) for shape in ((rows, 6), (sites, 3), (sites, ELEMENT_COUNT)))
        )
