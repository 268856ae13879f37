"""The kernel learner: a support-vector model whose kernel is fitted to the labels."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from harness import Array, Arrays, Context
from harness_auto.columns import AsinhScaler, FeatureMatrix, get_element_features
from harness_auto.cross_validation import CrossValidationData
from harness_auto.kernel_math import (
    DistanceMetric,
    compute_pairwise_distances,
    fit_distance_weights,
    solve_duals,
)

_KERNEL_FILENAME = "kernel.safetensors"
_MIN_WEIGHT_FRACTION = 0.01  # of the total weight; a distance with a lower weight is dropped
C_VALUES = (3.0, 10.0, 30.0, 100.0)  # candidates for the SVM's C, the bound on a dual coefficient
_NOISE_FRACTION = 0.1  # of the maximum-likelihood noise; C provides further regularization
_ROWS_PER_CHUNK = 1000
MAX_SEPARATE_CONDITION_COUNT = 6  # above this count, all conditions share one distance weight


@cache
def _get_element_embeddings() -> Array:
    """Return (119, 119) embeddings whose dot products are the similarities of elements."""
    features = get_element_features()
    distances = compute_pairwise_distances(features, features, "euclidean").astype(float)
    return np.linalg.cholesky(np.exp(-distances / distances.mean()) + 1e-5 * np.eye(len(distances)))


def _build_feature_groups(features: FeatureMatrix) -> Arrays:
    """Return the kernel's feature groups. Those with the prefix "raw" are not standardized."""
    fractions, conditions = features.feature_groups["fractions"], features.crystals.conditions
    is_separate = conditions.shape[1] <= MAX_SEPARATE_CONDITION_COUNT
    condition_groups = conditions.T[..., None] if is_separate else [conditions]
    return {
        **features.feature_groups,
        "raw roots": np.sqrt(fractions),
        "raw elements": fractions @ _get_element_embeddings(),
        **{f"condition {index}": columns for index, columns in enumerate(condition_groups)},
    }


def _get_distance_metrics(feature_group: str) -> tuple[DistanceMetric, ...]:
    if feature_group in ("raw elements", "embeddings"):
        return "euclidean", "squared"
    return ("manhattan", "squared") if feature_group.startswith("condition") else ("manhattan",)


class KernelLearner:
    """An SVM with the kernel exp(-sum of weight * distance), over the feature groups' distances."""

    def __init__(self, context: Context, max_row_count: int, likelihood_row_count: int) -> None:
        self.context, self.max_row_count = context, max_row_count
        self.likelihood_row_count = likelihood_row_count
        self.state: Arrays = {}

    def _scale_features(self, features: FeatureMatrix, fit_scalers: bool = False) -> Arrays:
        """Scale each feature group, dropping the columns that are constant in training."""
        scaled = {}
        for name, table in _build_feature_groups(features).items():
            if fit_scalers:
                self.state[f"scaler:{name}"] = np.array(AsinhScaler.fit(table))
            scaler = AsinhScaler(*self.state[f"scaler:{name}"])
            values = table if name.startswith("raw") else scaler(table)
            if scaler.inverse_std.any():
                scaled[name] = values[:, scaler.inverse_std > 0].astype(np.float32)
        return scaled

    def _iter_kernel_chunks(self, feature_groups: Arrays, row_count: int) -> Iterator[Array]:
        """Yield the (`row_count`, training rows) kernel matrix in chunks of rows."""
        for start in range(0, max(1, row_count), _ROWS_PER_CHUNK):
            size = min(_ROWS_PER_CHUNK, row_count - start)
            total = np.zeros((size, len(self.state["coefficients"])), np.float32)
            for name, table in feature_groups.items():
                for metric in _get_distance_metrics(name):
                    if (weight := self.state.get(f"weight:{name}:{metric}")) is not None:
                        chunk, support = table[start : start + size], self.state[f"rows:{name}"]
                        total -= weight * compute_pairwise_distances(chunk, support, metric)
            yield np.exp(total, out=total)

    def _compute_outputs(self, features: FeatureMatrix, coefficients: Array) -> Array:
        """Return (rows, ...) outputs for (training rows, ...) `coefficients`."""
        chunks = self._iter_kernel_chunks(self._scale_features(features), len(features))
        coefficients = coefficients.astype(float)
        return np.concatenate([np.tensordot(chunk, coefficients, 1) for chunk in chunks])

    def _fit_kernel_weights(self, feature_groups: Arrays, targets: Array) -> float:
        """Fit the distance weights on the first rows, which must be shuffled; return the noise."""
        sample = slice(self.likelihood_row_count)
        tables = {name: table[sample] for name, table in feature_groups.items()}
        terms = [(name, metric) for name in tables for metric in _get_distance_metrics(name)]
        distances = [
            compute_pairwise_distances(tables[n], tables[n], metric) for n, metric in terms
        ]
        means = np.array([matrix.mean() or 1 for matrix in distances])
        normalized = [matrix / mean for matrix, mean in zip(distances, means, strict=True)]
        clipped = targets.clip(*np.quantile(targets, [0.02, 0.98], axis=0))[sample]
        weights, noise = fit_distance_weights(normalized, clipped - clipped.mean(axis=0))
        for (name, metric), weight, mean in zip(terms, weights, means, strict=True):
            if weight >= _MIN_WEIGHT_FRACTION * weights.sum():
                self.state[f"weight:{name}:{metric}"] = np.array([weight / mean], np.float32)
                self.state[f"rows:{name}"] = feature_groups[name]
        return noise

    def _encode_targets(self, data: CrossValidationData) -> tuple[Array, Array, Array]:
        """Return (rows, outputs) targets, and masks of where errors below or above cost nothing."""
        labels, classes = data.examples.labels, self.context.problem.classes
        if classes:
            one_hot = labels[:, None] == np.arange(classes)
            return 2.0 * one_hot - 1, ~one_hot, one_hot
        (center, scale), below = self.state["scale"], (labels == data.point_mass)[:, None]
        return ((labels - center) / scale)[:, None], below, np.zeros_like(below)

    def _solve_coefficients(self, data: CrossValidationData, fold_count: int) -> Array:
        """Return (rows, fits, C values, outputs). Fit i holds out fold i; the last uses all rows."""
        tables = self._scale_features(data.features, fit_scalers=True)
        targets, below, above = self._encode_targets(data)
        self.state["coefficients"] = np.zeros_like(targets, np.float32)
        noise = _NOISE_FRACTION * self._fit_kernel_weights(tables, targets) if tables else 1.0
        is_train = data.folds[:, None] != np.arange(fold_count + 1)
        weights = data.examples.weights / data.examples.weights.mean()
        bound = (weights[:, None] * is_train)[..., None, None] * np.array(C_VALUES)[:, None]
        lower, upper = -bound * ~above[:, None, None], bound * ~below[:, None, None]
        kernel = np.vstack(list(self._iter_kernel_chunks(tables, len(targets))))
        return solve_duals(kernel, noise, targets[:, None, None], lower, upper)

    def fit(self, data: CrossValidationData) -> Array:
        shuffled = np.random.default_rng(self.context.seed).permutation(data.train_indices)
        sample = shuffled[: self.max_row_count]
        train, holdout = data.take(sample), data.take(data.holdout_indices)
        center = np.median(train.examples.labels)
        self.state["scale"] = np.array([center, np.abs(train.examples.labels - center).mean() or 1])
        coefficients = self._solve_coefficients(train, 0 if data.is_validation else data.fold_count)
        outputs = self._compute_outputs(holdout.features, coefficients)
        outputs = outputs[
            np.arange(len(outputs)), holdout.folds
        ]  # (holdout rows, C values, outputs)
        targets, below, above = (values[:, None] for values in self._encode_targets(holdout))
        errors = np.abs(outputs - targets) * ~np.where(outputs < targets, below, above)
        losses = errors**2 if self.context.problem.classes else errors
        totals = np.einsum("r,rlo->l", holdout.examples.weights, losses)
        best = totals.argmin() if len(holdout.features) else len(C_VALUES) // 2
        self.state["coefficients"] = coefficients[:, -1, best].copy()
        return self._rescale_outputs(outputs[:, best])

    def _rescale_outputs(self, outputs: Array) -> Array:
        center, scale = self.state["scale"]
        return outputs if self.context.problem.classes else center + scale * outputs[:, 0]

    def predict(self, features: FeatureMatrix) -> Array:
        return self._rescale_outputs(self._compute_outputs(features, self.state["coefficients"]))

    def save(self, directory: Path) -> None:
        arrays = {name: np.ascontiguousarray(values) for name, values in self.state.items()}
        (directory / _KERNEL_FILENAME).write_bytes(safetensors.numpy.save(arrays))

    def load(self, directory: Path) -> None:
        self.state = safetensors.numpy.load_file(directory / _KERNEL_FILENAME)
