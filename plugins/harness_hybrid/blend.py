"""Blending of the networks with the trees, and interval calibration, on held-out rows."""

from typing import NamedTuple, Self

import numpy as np

from harness import Array, Examples
from harness.toolkit import compute_log_loss, conformal_scale, get_group_indices, get_numeric_bounds

_TREE_WEIGHT_GRID = np.linspace(0, 1, 21)
_INVERSE_TEMPERATURE_GRID = np.linspace(0.2, 1, 17)

Bounds = tuple[float | None, float | None]


class MemberPredictions(NamedTuple):
    """Statistics of the members' predictions, each of shape (rows,) or (rows, classes)."""

    network_mean: Array
    tree_mean: Array
    std: Array  # over the individual networks and the tree mean

    @classmethod
    def from_members(cls, network_predictions: list[Array], tree_predictions: Array) -> Self:
        std = np.std([*network_predictions, tree_predictions], axis=0)
        return cls(np.mean(network_predictions, axis=0), tree_predictions, std)

    def blend(self, tree_weight: float | Array, bounds: Bounds) -> Array:
        mean = (1 - tree_weight) * self.network_mean + tree_weight * self.tree_mean
        return np.asarray(mean.clip(*get_numeric_bounds(bounds)))


def scale_temperature(probabilities: Array, inverse_temperature: float) -> Array:
    """Apply temperature scaling, which corrects the overconfidence of overfitted networks."""
    unnormalized = probabilities**inverse_temperature
    return np.asarray(unnormalized / unnormalized.sum(axis=1, keepdims=True))


def calibrate_blend(predictions: MemberPredictions, holdout: Examples) -> dict[str, float]:
    """Fit the tree weight, and an inverse temperature (`power`) or a split-conformal interval.

    Each conformal residual uses the tree weight that is optimal on the other groups, so it is
    out-of-sample for the weight too.
    """
    groups, is_classification = get_group_indices(holdout), predictions.network_mean.ndim == 2
    labels, bounds = holdout.labels, holdout.bounds
    blends = (predictions.blend(weight, bounds) for weight in _TREE_WEIGHT_GRID)
    errors = (
        compute_log_loss(b, labels) if is_classification else holdout.weights * np.abs(b - labels)
        for b in blends
    )
    group_errors = np.array([np.bincount(groups, error) for error in errors])  # (weights, groups)
    totals = group_errors.sum(axis=1, keepdims=True)
    parameters = {"tree_share": float(_TREE_WEIGHT_GRID[totals.argmin()])}
    if is_classification:
        blend = predictions.blend(parameters["tree_share"], bounds)
        candidates = (scale_temperature(blend, power) for power in _INVERSE_TEMPERATURE_GRID)
        losses = [compute_log_loss(candidate, labels).sum() for candidate in candidates]
        return parameters | {"power": float(_INVERSE_TEMPERATURE_GRID[np.argmin(losses)])}
    tree_weights = _TREE_WEIGHT_GRID[(totals - group_errors).argmin(axis=0)][groups]
    residuals = np.abs(predictions.blend(tree_weights, bounds) - labels)
    return parameters | conformal_scale(residuals, predictions.std, holdout)
