"""Statistics over each row's sites or elements."""

import numpy as np

from harness import Array

STATISTICS = ("minimum", "maximum", "range", "mean", "avg_dev")


def compute_row_statistics(values: Array, weights: Array, offsets: Array) -> Array:
    """Reduce (items, columns) `values` to (rows, columns, 5). Each row's `weights` must sum to 1."""
    starts = offsets[:-1]
    lowest, highest = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    mean = np.add.reduceat(values * weights[:, None], starts)
    residuals = np.abs(values - np.repeat(mean, np.diff(offsets), axis=0))
    deviation = np.add.reduceat(residuals * weights[:, None], starts)
    return np.stack([lowest, highest, highest - lowest, mean, deviation], axis=2)
