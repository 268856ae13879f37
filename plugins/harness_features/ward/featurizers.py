"""The descriptors as featurizers."""

import numpy as np

import harness
from harness import Array, Crystals
from harness_features.ward import composition, structure
from harness_features.ward.tables import load_element_tables

_NOISE_THRESHOLD = 5e-7  # upper bound on the rounding error of a descriptor that is 0 by symmetry


def _suppress_noise(descriptors: Array) -> Array:
    return np.where(np.abs(descriptors) < _NOISE_THRESHOLD, 0.0, descriptors)


class WardComposition:
    labels: tuple[str, ...] = composition.LABELS

    def __init__(self) -> None:
        self.tables = load_element_tables()

    def __call__(self, crystals: Crystals) -> Array:
        harness.require_elements(crystals, self.tables["known"], "element data")
        return _suppress_noise(composition.compute_composition_descriptors(crystals, self.tables))


class Ward(WardComposition):
    labels = structure.LABELS + composition.LABELS

    def __call__(self, crystals: Crystals) -> Array:
        from_formula = super().__call__(crystals)
        from_structure = np.full((len(crystals), len(structure.LABELS)), np.nan)
        if (ordered := crystals.get_input_type_mask("structure")).any():
            from_structure[ordered] = structure.compute_structure_descriptors(
                crystals.take(ordered), self.tables["magpie"]
            )
        return np.hstack([_suppress_noise(from_structure), from_formula])
