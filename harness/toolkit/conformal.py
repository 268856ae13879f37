"""Split-conformal 90% intervals from held-out errors. This module imports no torch."""

import math

import numpy as np

from harness.models.model import Examples
from harness.models.property import Interval
from harness.registry.specs import Bounds
from harness.utils.arrays import Array

COVERAGE = 0.9
MIN_CALIBRATION_GROUPS = 9  # with fewer, even the largest error is not a 90% bound

_RANK_TOLERANCE = 1e-6  # absorbs the rounding error in a cumulative sum of weights


def get_numeric_bounds(bounds: Bounds) -> Array:
    """Convert optional bounds to an array.

    Args:
        bounds: The lower and upper bound. None means unbounded.

    Returns:
        (2,) the lower and upper bound, with -inf or inf in place of None.
    """
    low, high = bounds
    return np.array([-np.inf if low is None else low, np.inf if high is None else high])


def get_group_indices(examples: Examples) -> Array:
    """Map the groups of `examples` to consecutive indices from 0.

    Args:
        examples: The rows. Without `groups`, each row is one group.

    Returns:
        (rows,) the group index of each row.
    """
    groups = np.arange(len(examples)) if examples.groups is None else examples.groups
    return np.unique(groups, return_inverse=True)[1]


def count_groups(examples: Examples) -> int:
    """Count the distinct groups in `examples`.

    Args:
        examples: The rows. Without `groups`, each row is one group.

    Returns:
        The number of groups, which is 0 if there are no rows.
    """
    return int(get_group_indices(examples).max(initial=-1)) + 1


def can_calibrate(examples: Examples) -> bool:
    """Return whether held-out rows have enough groups for `conformal_scale`.

    Args:
        examples: The held-out rows. Without `groups`, each row is one group.

    Returns:
        True if there are at least `MIN_CALIBRATION_GROUPS` groups.
    """
    return count_groups(examples) >= MIN_CALIBRATION_GROUPS


def compute_conformal_rank(group_count: float) -> float:
    """Return the number of groups that the interval must cover, before rounding up."""
    return COVERAGE * (group_count + 1)


def find_rank_indices(weights: Array, ranks: Array | float) -> Array:
    """Return the first index at which the cumulative sum of `weights` reaches each rank."""
    return np.asarray(np.searchsorted(np.cumsum(weights), np.subtract(ranks, _RANK_TOLERANCE)))


def compute_weighted_quantile(scores: Array, weights: Array, rank: float) -> float | None:
    """Return the lowest score whose cumulative weight reaches `rank`, or None if none does."""
    order = np.argsort(scores)
    index = int(find_rank_indices(weights[order], rank))
    return float(scores[order[index]]) if index < len(scores) else None


def conformal_scale(residuals: Array, spreads: Array, held: Examples) -> dict[str, float]:
    """Calibrate a split-conformal 90% interval whose half-width grows with an ensemble's spread.

    Args:
        residuals: (rows,) absolute errors on the held-out rows, in the label's unit.
        spreads: (rows,) disagreement among the members on those rows, in the label's unit.
        held: The held-out rows.

    Returns:
        The `floor` and `multiplier` arguments of `interval_around`.

    Raises:
        ValueError: If `held` has fewer than `MIN_CALIBRATION_GROUPS` groups.
    """
    # The spread can be 0: members can agree by chance, or all be clipped to a bound.
    floor = float(np.median(spreads) / 2 or spreads.mean() or held.labels.std() or 1)
    # Errors within a group are correlated, so the rank counts groups. Each row weighs
    # group_count / row_count; weights and rank are multiplied by row_count to stay integers.
    row_count, group_count = len(residuals), count_groups(held)
    rank = math.ceil(compute_conformal_rank(group_count)) * row_count
    weights = np.full(row_count, group_count)
    multiplier = compute_weighted_quantile(residuals / (spreads + floor), weights, rank)
    if multiplier is None:
        raise ValueError(f"held has {group_count} groups; the minimum is {MIN_CALIBRATION_GROUPS}")
    return {"floor": floor, "multiplier": multiplier}


def interval_around(
    centre: Array, spreads: Array, floor: float, multiplier: float, bounds: Bounds
) -> Interval:
    """Build the prediction interval `centre ± multiplier * (spreads + floor)`.

    Args:
        centre: (rows,) point predictions, in the label's unit.
        spreads: (rows,) disagreement among the members, in the label's unit.
        floor: The offset added to `spreads`, from `conformal_scale`.
        multiplier: The scale factor, from `conformal_scale`.
        bounds: The label's lower and upper bound. None means unbounded.

    Returns:
        `centre` unchanged, with lower and upper limits that are clipped to `bounds`.
    """
    radius, (low, high) = multiplier * (spreads + floor), get_numeric_bounds(bounds)
    return Interval(centre, (centre - radius).clip(low, high), (centre + radius).clip(low, high))
