"""Blend the learners, with weights fitted to their out-of-fold predictions."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from harness import Array, Arrays, Examples, Interval
from harness.toolkit import (
    can_calibrate,
    compute_log_loss,
    conformal_scale,
    get_numeric_bounds,
    interval_around,
)

# Key, among the predictions, of the trees' log-odds that a label is above the point mass.
HURDLE_LOGIT_KEY = "spike logit"

_WEIGHT_GRID_STEP_COUNT = 20
_GATE_THRESHOLDS = np.linspace(-1.5, 2.5, 17)
_GATE_WIDTH = 2.0  # logit range over which a prediction ramps from the point mass to its full value
_RIDGE_PENALTY = 1.0  # worth one or two rows; keeps the weights finite on small separable data


def _average_by_win_probability(candidates: Array, losses: Array) -> Array:
    """Average `candidates`, weighted by the probability that each has the lowest expected loss.

    `losses` is (candidates, rows). On a few hundred rows, the argmin alone has high variance.
    """
    differences = losses - losses[losses.sum(axis=1).argmin()]
    std_errors = differences.std(axis=1) * np.sqrt(losses.shape[1])
    z_scores = np.divide(
        differences.sum(axis=1), std_errors, np.zeros(len(std_errors)), where=std_errors > 0
    )
    probabilities = special.ndtr(-z_scores)
    return np.asarray(probabilities @ candidates / probabilities.sum())


@dataclass
class RegressionBlender:
    shares: dict[str, float]  # blend weight by learner name
    bounds: tuple[float | None, float | None]
    gate: float | None = None  # hurdle logit at the midpoint of the ramp
    interval: dict[str, float] | None = None

    @classmethod
    def fit(cls, predictions: Arrays, holdout: Examples) -> Self:
        names = [name for name in predictions if name != HURDLE_LOGIT_KEY]
        blend = cls(dict.fromkeys(names, 1 / len(names)), holdout.bounds)
        blend.gate = 0.0 if HURDLE_LOGIT_KEY in predictions else None
        if not can_calibrate(holdout):
            return blend

        # Normalize the sample weights, which carry the label's unit and can have any magnitude.
        sample_weight = holdout.weights / holdout.weights.mean()

        def compute_losses(weights: Array, gate: float | None) -> Array:
            trial = cls(dict(zip(names, weights, strict=True)), holdout.bounds, gate)
            errors = np.abs(trial.predict_point(predictions) - holdout.labels)
            return np.asarray(sample_weight * errors)

        step_count = _WEIGHT_GRID_STEP_COUNT
        steps = itertools.product(range(step_count + 1), repeat=len(names))
        grid = np.array([step for step in steps if sum(step) == step_count]) / step_count
        grid_losses = np.array([compute_losses(candidate, blend.gate) for candidate in grid])
        weights = _average_by_win_probability(grid, grid_losses)
        blend.shares = dict(zip(names, weights.tolist(), strict=True))
        if blend.gate is not None:
            gate_losses = np.array([compute_losses(weights, gate) for gate in _GATE_THRESHOLDS])
            blend.gate = float(_average_by_win_probability(_GATE_THRESHOLDS, gate_losses))
        residuals = np.abs(blend.predict_point(predictions) - holdout.labels)
        disagreement = blend._compute_disagreement(predictions)
        blend.interval = conformal_scale(residuals, disagreement, holdout)
        return blend

    def _stack_predictions(self, predictions: Arrays) -> Array:
        stacked = np.array([predictions[name] for name in self.shares])
        return stacked.clip(*get_numeric_bounds(self.bounds))

    def predict_point(self, predictions: Arrays) -> Array:
        mean = np.array(list(self.shares.values())) @ self._stack_predictions(predictions)
        if self.gate is None:
            return np.asarray(mean)
        ramp = 0.5 + (predictions[HURDLE_LOGIT_KEY] - self.gate) / _GATE_WIDTH
        point_mass = get_numeric_bounds(self.bounds)[0]
        return np.asarray(point_mass + ramp.clip(0, 1) * (mean - point_mass))

    def _compute_disagreement(self, predictions: Arrays) -> Array:
        """Return the learners' mean deviation from the blend, times hurdle probability ** 0.25."""
        deviations = np.abs(self._stack_predictions(predictions) - self.predict_point(predictions))
        factor = 1 if self.gate is None else special.expit(predictions[HURDLE_LOGIT_KEY]) ** 0.25
        return np.asarray(deviations.mean(axis=0) * factor)

    def __call__(self, predictions: Arrays) -> Array | Interval:
        center = self.predict_point(predictions)
        if self.interval is None:
            return center
        disagreement = self._compute_disagreement(predictions)
        return interval_around(center, disagreement, bounds=self.bounds, **self.interval)

    def compute_error(self, predictions: Arrays, holdout: Examples) -> float:
        return holdout.mae(self.predict_point(predictions))


@dataclass
class ClassificationBlender:
    """A logistic regression on the learners' logits, which also calibrates them."""

    shares: dict[str, float]  # coefficient of each learner's logits
    biases: list[float]

    @classmethod
    def fit(cls, predictions: Arrays, holdout: Examples) -> Self:
        logits, count = np.array(list(predictions.values())), len(predictions)
        one_hot = holdout.labels[:, None] == np.arange(logits.shape[2])
        start = np.append(np.full(count, 1 / count), np.zeros(logits.shape[2]))

        def compute_loss(values: Array) -> tuple[float, Array]:
            blended = np.tensordot(values[:count], logits, 1) + values[count:]
            log_probs, offset = special.log_softmax(blended, axis=1), values - start
            residuals = np.exp(log_probs) - one_hot
            gradient = np.append(np.tensordot(logits, residuals, 2), residuals.sum(axis=0))
            loss = _RIDGE_PENALTY * offset @ offset - log_probs[one_hot].sum()
            return loss, gradient + 2 * _RIDGE_PENALTY * offset

        bounds = [(0, None)] * count + [(None, None)] * logits.shape[2]
        result = optimize.minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
        values = result.x.tolist()
        return cls(dict(zip(predictions, values[:count], strict=True)), values[count:])

    def __call__(self, predictions: Arrays) -> Array:
        blended = sum(weight * predictions[name] for name, weight in self.shares.items())
        return np.asarray(special.softmax(blended + np.array(self.biases), axis=1))

    def compute_error(self, predictions: Arrays, holdout: Examples) -> float:
        return float(compute_log_loss(self(predictions), holdout.labels).mean())


Blender = RegressionBlender | ClassificationBlender
