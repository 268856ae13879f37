"""Kernel methods in NumPy: distances, their maximum-likelihood weights, and the SVM dual problem."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
from scipy import linalg, optimize

from harness import Array

DistanceMetric = Literal["manhattan", "euclidean", "squared"]

_MAX_LIKELIHOOD_EVALUATIONS = 20
_PRIOR_STRENGTH = 0.1  # L2 penalty on log-weights about their initial values, for small data
_ADMM_PENALTY = 0.15  # relative to a kernel with a unit diagonal
_ADMM_ITERATION_COUNT = 60
_OVER_RELAXATION = 1.7


def _accumulate_manhattan_distances(rows: Array, columns: Array, result: Array) -> None:
    """Add distances to `result`. `columns` is (features, other rows), for a contiguous inner loop."""
    for start in range(0, columns.shape[1], 256):
        block = np.ascontiguousarray(columns[:, start : start + 256])
        for row in range(len(rows)):
            sums = result[row, start : start + 256]
            for feature in range(len(block)):
                value, others = rows[row, feature], block[feature]
                for other in range(len(sums)):
                    sums[other] += abs(value - others[other])


@cache
def _compile_manhattan_kernel() -> Any:
    import numba

    return numba.njit(_accumulate_manhattan_distances, cache=True, fastmath=True)


def compute_pairwise_distances(rows: Array, other_rows: Array, metric: DistanceMetric) -> Array:
    """Return the (len(rows), len(other_rows)) distance matrix as float32."""
    if metric == "manhattan":
        result = np.zeros((len(rows), len(other_rows)), np.float32)
        columns = other_rows.T.astype(np.float32, "C")
        _compile_manhattan_kernel()(np.asarray(rows, np.float32), columns, result)
        return result
    # Use float64, since the square root amplifies the cancellation error of equal rows.
    rows, other_rows = np.asarray(rows, float), np.asarray(other_rows, float)
    squares = -2 * rows @ other_rows.T
    squares += np.einsum("ij,ij->i", rows, rows)[:, None]
    squares += np.einsum("ij,ij->i", other_rows, other_rows)
    result = np.asarray(squares.clip(0), np.float32)
    return result if metric == "squared" else np.sqrt(result, out=result)


def _invert_positive_definite(matrix: Array) -> tuple[Array, float]:
    """Return the inverse and the log-determinant of `matrix`, which is overwritten."""
    factor = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    log_determinant = 2 * float(np.log(factor.diagonal()).sum())
    triangle = linalg.get_lapack_funcs("potri", [factor])(factor, lower=True, overwrite_c=True)[0]
    triangle.flat[:: len(triangle) + 1] /= 2
    return triangle + triangle.T, log_determinant


def fit_distance_weights(distance_matrices: Sequence[Array], targets: Array) -> tuple[Array, float]:
    """Maximize a Gaussian process's marginal likelihood; return the weights and the noise.

    The kernel is exp(-sum of weight * distance). Each of `distance_matrices` is (rows, rows) with a
    mean of about 1, and `targets` is (rows, outputs).
    """
    count, stacked = len(targets), np.reshape(distance_matrices, (len(distance_matrices), -1))
    start = np.log([*[1 / len(distance_matrices)] * len(distance_matrices), 0.03])

    def compute_loss(log_weights: Array) -> tuple[float, Array]:
        weights = np.exp(log_weights).astype(np.float32)
        kernel = np.exp(-weights[:-1] @ stacked).reshape(count, count)
        inverse, log_determinant = _invert_positive_definite(kernel + weights[-1] * np.eye(count))
        alpha = inverse @ targets
        quadratic = float(np.sum(targets * alpha)) + 1e-12
        d_kernel = (inverse - count / quadratic * alpha @ alpha.T).astype(np.float32)
        gradient = weights * np.append(-stacked @ (d_kernel * kernel).ravel(), d_kernel.trace())
        offset = log_weights - start
        value = count * np.log(quadratic) + log_determinant + _PRIOR_STRENGTH * offset @ offset
        return value / count, (gradient + 2 * _PRIOR_STRENGTH * offset) / count

    bounds = [(-8, 3)] * len(distance_matrices) + [(-8, 1)]
    options = {"maxfun": _MAX_LIKELIHOOD_EVALUATIONS, "ftol": 1e-4}
    result = optimize.minimize(
        compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return np.exp(result.x[:-1]), float(np.exp(result.x[-1]))


def solve_duals(kernel: Array, noise: float, targets: Array, lower: Array, upper: Array) -> Array:
    """Return the coefficients a that minimize a'(K + noise)a / 2 - a'y, with `lower` <= a <= `upper`.

    The bounds and the `targets` y are (rows, ...), with one problem per trailing index. The bounds
    define the loss: symmetric bounds give the Huber loss, a zero bound makes errors on that side
    cost nothing, and two zero bounds exclude the row. One matrix inverse therefore serves every
    fold and C value in the alternating direction method of multipliers. `kernel` is overwritten.
    """
    kernel.flat[:: len(kernel) + 1] += noise + _ADMM_PENALTY
    inverse, shape = _invert_positive_definite(kernel)[0], lower.shape
    # Zero the targets of excluded rows, so that they cannot leak into an unconverged solution.
    targets, lower, upper = (
        values.reshape(len(kernel), -1).astype(np.float32)
        for values in (np.where(lower < upper, targets, 0), lower, upper)
    )
    projected, dual = np.zeros_like(targets), np.zeros_like(targets)
    for _ in range(_ADMM_ITERATION_COUNT):
        solution = inverse @ (targets + _ADMM_PENALTY * (projected - dual))
        relaxed = _OVER_RELAXATION * solution + (1 - _OVER_RELAXATION) * projected + dual
        projected = relaxed.clip(lower, upper)
        dual = relaxed - projected
    return np.asarray(solution.reshape(shape))
