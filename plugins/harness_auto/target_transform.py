"""Regression target transforms: the logarithm, and the residual from a physical baseline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from harness import Array
from harness_auto.columns import FeatureMatrix
from harness_auto.cross_validation import CrossValidationData

_MIN_POINT_MASS_FRACTION = 0.05  # of the rows
_MIN_HURDLE_CLASS_SIZE = 10  # rows at the minimum label, and rows above it
_MIN_UNIQUE_LABEL_COUNT = 10  # a target with fewer values is ordinal, and has no point mass
_MIN_ROWS_PER_ELEMENT = 15  # with fewer rows, per-element offsets overfit
_IRLS_ITERATION_COUNT = 8
_MAX_BASELINE_ERROR_RATIO = 0.7  # relative to the same fit without the physical feature
_HEAVY_TAIL_RATIO = 1.8  # std / mean absolute deviation, which is 1.25 for a normal distribution
_MAX_EXPONENT = 700.0


def find_point_mass(labels: Array) -> float | None:
    """Return the minimum label if many rows equal it, such as the zero band gap of metals."""
    count = int((labels == labels.min()).sum())
    min_count = max(_MIN_HURDLE_CLASS_SIZE, _MIN_POINT_MASS_FRACTION * len(labels))
    is_inflated = min_count <= count <= len(labels) - _MIN_HURDLE_CLASS_SIZE
    is_continuous = len(np.unique(labels)) >= _MIN_UNIQUE_LABEL_COUNT
    return float(labels.min()) if is_inflated and is_continuous else None


@dataclass(frozen=True)
class PhysicalBaseline:
    """A linear model on one "physics" feature of the potential, with per-element offsets."""

    column: int
    slope: float
    offsets: list[float]  # by atomic number
    fallback: list[float]  # offsets for rows where the feature is missing
    span: list[float]  # range of the training labels, to which estimates are clipped

    def __call__(self, features: FeatureMatrix, log_scale: bool) -> Array:
        feature = _get_physics_features(features, log_scale)[:, self.column]
        fractions = features.feature_groups["fractions"]
        linear = self.slope * feature + fractions @ self.offsets
        estimates = np.where(np.isfinite(linear), linear, fractions @ self.fallback)
        return np.asarray(estimates.clip(self.span[0], self.span[1]))


@dataclass(frozen=True)
class TargetTransform:
    logarithm: bool = False
    estimate: PhysicalBaseline | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        baseline = stored["estimate"] and PhysicalBaseline(**stored["estimate"])
        return cls(stored["logarithm"], baseline)

    def _predict_baseline(self, features: FeatureMatrix) -> Array:
        return self.estimate(features, self.logarithm) if self.estimate else np.zeros(len(features))

    def select_for_learner(self, learner_name: str, labels: Array) -> "TargetTransform":
        """Return the transform to use for `learner_name`.

        Trees and the kernel use `self`, as do informed networks if it has a baseline. Otherwise
        networks use no baseline, and use the logarithm only if `labels` are heavy-tailed.
        """
        if not learner_name.endswith("networks") or (self.estimate and learner_name != "networks"):
            return self
        has_outliers = labels.std() > _HEAVY_TAIL_RATIO * np.abs(labels - labels.mean()).mean()
        return TargetTransform(self.logarithm and bool(has_outliers))

    def transform(self, data: CrossValidationData) -> CrossValidationData:
        if self == TargetTransform():
            return data
        labels = np.log(data.examples.labels) if self.logarithm else data.examples.labels
        labels = labels - self._predict_baseline(data.features)
        return replace(data, examples=replace(data.examples, labels=labels, bounds=(None, None)))

    def inverse_transform(self, outputs: Array, features: FeatureMatrix) -> Array:
        values = outputs + self._predict_baseline(features)
        return np.asarray(np.exp(values.clip(max=_MAX_EXPONENT)) if self.logarithm else values)


def _get_physics_features(features: FeatureMatrix, log_scale: bool) -> Array:
    physics = features.feature_groups["physics"]
    return np.log(np.where(physics > 0, physics, np.nan)) if log_scale else physics


def _fit_least_absolute_deviations(design_matrix: Array, labels: Array) -> tuple[Array, Array]:
    """Return coefficients and absolute residuals, by iteratively reweighted least squares."""
    weights, floor = np.ones(len(labels)), 1e-3 * labels.std() + 1e-12
    for _ in range(_IRLS_ITERATION_COUNT):
        weighted = design_matrix.T * (weights / weights.mean())
        ridge = 1e-3 * np.diag([1e-6, 1e-6, *np.ones(design_matrix.shape[1] - 2)])
        coefficients = np.linalg.solve(weighted @ design_matrix + ridge, weighted @ labels)
        errors = np.abs(design_matrix @ coefficients - labels)
        weights = 1 / errors.clip(floor)
    return coefficients, errors


def fit_physical_baseline(
    features: FeatureMatrix, labels: Array, log_scale: bool
) -> PhysicalBaseline | None:
    """Fit a baseline on the best "physics" feature. Return None if none reduces the error enough."""
    labels = np.log(labels) if log_scale else labels
    fractions = features.feature_groups["fractions"]
    present = np.flatnonzero(fractions.any(axis=0))
    elements = present if len(labels) >= _MIN_ROWS_PER_ELEMENT * len(present) else present[:0]

    def fit_linear(feature: Array) -> tuple[float, list[float], Array]:
        """Return the slope, the offsets, and the absolute residuals where `physical` is finite."""
        finite = np.isfinite(feature)
        design = np.column_stack([feature, np.ones(len(labels)), fractions[:, elements]])
        coefficients, errors = _fit_least_absolute_deviations(design[finite], labels[finite])
        offsets = np.full(fractions.shape[1], coefficients[1])
        offsets[elements] += coefficients[2:]
        return float(coefficients[0]), offsets.tolist(), errors

    _, fallback, null_errors = fit_linear(np.zeros(len(labels)))
    best, best_error = None, _MAX_BASELINE_ERROR_RATIO * null_errors.sum()
    for column, feature in enumerate(_get_physics_features(features, log_scale).T):
        if (finite := np.isfinite(feature)).mean() > 0.5:
            slope, offsets, errors = fit_linear(feature)
            if (total := errors.sum() + null_errors[~finite].sum()) < best_error:
                span = [float(labels.min()), float(labels.max())]
                best, best_error = PhysicalBaseline(column, slope, offsets, fallback, span), total
    return best


def iter_candidate_transforms(
    data: CrossValidationData, has_positive_labels: bool
) -> Iterator[TargetTransform]:
    """Yield the transforms to evaluate, simplest first."""
    yield TargetTransform()
    if data.point_mass is not None:
        return
    if has_positive_labels:
        yield TargetTransform(logarithm=True)
    if "physics" not in data.features.feature_groups:
        return
    for logarithm in (False, True) if has_positive_labels else (False,):
        if estimate := fit_physical_baseline(data.features, data.examples.labels, logarithm):
            yield TargetTransform(logarithm, estimate)
