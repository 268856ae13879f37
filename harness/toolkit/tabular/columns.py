"""Scaling of features and conditions into one dimensionless matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from harness.models.rounding import compute_feature_units, compute_median_magnitudes, round_in_units
from harness.utils.arrays import Array


@dataclass(frozen=True)
class ColumnUnits:
    """Per-column divisors that make a model independent of its inputs' units.

    Attributes:
        features: The divisor of each feature column. Models saved without units use 1.
        conditions: The divisor of each condition column, with the same default.
    """

    features: list[float] | float = 1.0
    conditions: list[float] | float = 1.0

    @classmethod
    def fit(cls, features: Array, conditions: Array) -> Self:
        """Compute the divisors from the median nonzero magnitude of each column.

        Args:
            features: (rows, features) training features. NaN marks a missing value.
            conditions: (rows, conditions) training conditions.

        Returns:
            The divisors. A column that holds only zeros, or a feature that is only rounding error, gets 1.
        """
        return cls(
            compute_feature_units(features).tolist(), compute_median_magnitudes(conditions).tolist()
        )

    def transform(self, features: Array, conditions: Array) -> Array:
        """Divide the columns by their units and concatenate them.

        Args:
            features: (rows, features) computed values, which are rounded to six decimals after scaling.
            conditions: (rows, conditions) input values, which are not rounded.

        Returns:
            (rows, features + conditions) float32.
        """
        rounded = round_in_units(features, np.asarray(self.features))
        return np.hstack([rounded, conditions / np.asarray(self.conditions)], dtype=np.float32)
