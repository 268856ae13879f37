"""Load and scale the learners' feature groups."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple, Self

import numpy as np

import harness
from harness import Array, Arrays, Context, Crystals

_VORONOI_COLUMN_COUNT = 128  # leading columns of `ward`
_FRACTION_COLUMN_COUNT = 103  # leading columns of `element-pairs`
_STATIC_COLUMN_COUNT = 6  # trailing columns of `sevennet`: energies, stresses and forces
_MAX_NATURAL_ATOMIC_NUMBER = 94
_ELEMENT_PROPERTIES = (
    *("Number", "AtomicWeight", "CovalentRadius", "Electronegativity", "MendeleevNumber"),
    *("Column", "Row", "MeltingT", "BoilingT", "NsValence", "NpValence", "NdValence", "NfValence"),
    *("NValence", "NsUnfilled", "NpUnfilled", "NdUnfilled", "NfUnfilled", "NUnfilled"),
    *("GSvolume_pa", "GSbandgap", "GSmagmom", "FirstIonizationEnergy", "Polarizability"),
)
ELEMENT_PROPERTY_COUNT = len(_ELEMENT_PROPERTIES)


class AsinhScaler(NamedTuple):
    """Standardizes columns, then applies asinh. Missing values and constant columns become 0."""

    mean: Array
    inverse_std: Array

    @classmethod
    def fit(cls, table: Array) -> Self:
        masked = np.ma.masked_invalid(table)
        mean, std = (values.filled(0) for values in (masked.mean(axis=0), masked.std(axis=0)))
        varies = std > 1e-5 * np.abs(mean)
        return cls(mean, np.divide(1, std, np.zeros_like(std), where=varies))

    def __call__(self, table: Array) -> Array:
        scaled = np.nan_to_num((table - self.mean) * self.inverse_std, posinf=0, neginf=0)
        return np.asarray(np.arcsinh(scaled), np.float32)


@cache
def get_element_features() -> Array:
    """Return the scaled element properties, of shape (119, properties)."""
    table = harness.element_properties(_ELEMENT_PROPERTIES)
    return AsinhScaler.fit(table[1 : _MAX_NATURAL_ATOMIC_NUMBER + 1])(table)


@dataclass(frozen=True)
class FeatureLoader:
    """Loads feature groups from the run's featurizers. Missing values are NaN."""

    context: Context
    excluded_groups: Collection[str] = ()
    use_responses: bool = False  # whether to add `sevennet-response`, which is expensive

    @property
    def has_structures(self) -> bool:
        return "ward" in self.context.featurizers

    def has_potential_features(self, feature_group: str) -> bool:
        """Return whether the potential's `feature_group` is available and not excluded."""
        return "sevennet" in self.context.featurizers and feature_group not in self.excluded_groups

    def __call__(self, crystals: Crystals) -> Arrays:
        get_features = self.context.rounded_features
        groups = {"fractions": crystals.fraction_matrix()}
        if "composition" not in self.excluded_groups:
            groups["composition"] = get_features("ward-composition", crystals)
            groups["bond guesses"] = get_features("element-pairs", crystals)[
                :, _FRACTION_COLUMN_COUNT:
            ]
        if "rules" not in self.excluded_groups:
            groups["rules"] = get_features("chemical-rules", crystals)
        if self.has_structures and "geometry" not in self.excluded_groups:
            groups["geometry"] = np.column_stack(
                [
                    get_features("ward", crystals)[:, :_VORONOI_COLUMN_COUNT],
                    get_features("symmetry", crystals)[:, 0],
                    (crystals.volumes / crystals.site_counts).round(6),
                ]
            )
        if self.has_potential_features("embeddings") or self.has_potential_features("physics"):
            potential = self.context.features("sevennet", crystals)
        if self.has_potential_features("embeddings"):
            groups["embeddings"] = potential[:, :-_STATIC_COLUMN_COUNT]
        if self.has_potential_features("physics"):
            physics = [potential[:, -_STATIC_COLUMN_COUNT:]]
            if self.use_responses:
                physics.append(self.context.features("sevennet-response", crystals))
            groups["physics"] = np.hstack(physics)
        return groups

    def get_physics_label(self, column_index: int) -> str:
        specs = map(self.context.registry.get_featurizer, ("sevennet", "sevennet-response"))
        static, response = (resolve_name(str(spec.load)).labels for spec in specs)
        return str([*static[-_STATIC_COLUMN_COUNT:], *response][column_index])


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """Crystals with their feature groups, loaded once for all learners."""

    crystals: Crystals
    feature_groups: Arrays

    def __len__(self) -> int:
        return len(self.crystals)

    def take(self, rows: Array) -> "FeatureMatrix":
        groups = {name: table[rows] for name, table in self.feature_groups.items()}
        return FeatureMatrix(self.crystals.take(rows), groups)
