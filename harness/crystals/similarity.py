"""Composition and volume embeddings of crystals, and nearest-neighbor search among them."""

from functools import cache

import numpy as np

from harness.crystals.container import Crystals
from harness.crystals.elements import SYMBOLS
from harness.utils.arrays import Array

_PERIOD_ENDS = np.array([0, 2, 10, 18, 36, 54, 86, 118])
_MAX_ELEMENT_SIMILARITY = 0.6  # upper bound on the similarity of two distinct elements
_SIMILARITY_LENGTH_SCALES = (1.0, 2.0)  # of the Gaussian kernel, in groups and in periods
_LOG2_VOLUME_WEIGHT = 0.5
_PAIRS_PER_BLOCK = 4_000_000
_CANDIDATES_PER_BLOCK = 2048


@cache
def _compute_element_embeddings() -> Array:
    """Return (119, 119) embeddings. Unrelated elements are 1 apart, and adjacent ones about 0.7."""
    numbers = np.arange(len(SYMBOLS))
    periods = np.searchsorted(_PERIOD_ENDS, numbers).clip(min=1)
    from_left, from_right = numbers - _PERIOD_ENDS[periods - 1], _PERIOD_ENDS[periods] - numbers
    # The f block is assigned to group 3.
    groups = np.where((from_left <= 2) & (from_right > 0), from_left, (18 - from_right).clip(min=3))
    positions = np.column_stack([groups, periods]) / _SIMILARITY_LENGTH_SCALES
    kernel = np.exp(-((positions[:, None] - positions) ** 2).sum(axis=2) / 2)
    gram = _MAX_ELEMENT_SIMILARITY * kernel + (1 - _MAX_ELEMENT_SIMILARITY) * np.eye(len(kernel))
    return np.linalg.cholesky(gram / 2)


def compute_volumes_per_atom(crystals: Crystals) -> Array:
    """Return each row's volume per atom in Å³, or 0 for a row with no structure."""
    return np.asarray(crystals.volumes / np.maximum(crystals.site_counts, 1))


def embed_crystals(crystals: Crystals, volumes: Array) -> Array:
    """Return (rows, 120): the mean element embedding, then scaled log2(`volumes`), or 0 if unset."""
    points = np.empty((len(crystals), len(SYMBOLS) + 1), np.float32)
    fractions = np.zeros((len(crystals), len(SYMBOLS)), np.float32)
    fractions[crystals.element_rows, crystals.elements] = crystals.fractions
    points[:, :-1] = fractions @ _compute_element_embeddings().astype(np.float32)
    points[:, -1] = _LOG2_VOLUME_WEIGHT * np.log2(np.where(volumes > 0, volumes, 1))
    return points


class NearestNeighborIndex:
    """Exact brute-force search by matrix products. A k-d tree is no faster in 120 dimensions."""

    def __init__(self, points: Array) -> None:
        # Center the points, so that float32 still distinguishes dilute alloys.
        self._center = points.mean(axis=0, dtype=float).astype(np.float32)
        # Shuffle them, so that each block is a random sample and a search can stop early.
        self._permutation = np.random.default_rng(0).permutation(len(points))
        self._points = points[self._permutation]
        self._points -= self._center
        self._half_squared_norms = np.einsum("ij,ij->i", self._points, self._points) / 2

    def query_nearest(
        self,
        queries: Array,
        *,
        early_stop_distance: float = 0,
        exclusion_keys: tuple[Array, Array] | None = None,
    ) -> tuple[Array, Array]:
        """Return the index of the nearest point to each query, and its distance.

        A query stops at the first block with a point within `early_stop_distance`. `exclusion_keys`
        is (query keys, point keys): a query skips the points that have its key.
        """
        indices, distances = np.zeros(len(queries), np.int64), np.full(len(queries), np.inf)
        queries, step = queries - self._center, _PAIRS_PER_BLOCK // _CANDIDATES_PER_BLOCK
        for start in range(0, len(self._permutation), _CANDIDATES_PER_BLOCK):
            block = slice(start, start + _CANDIDATES_PER_BLOCK)
            points, point_indices = self._points[block], self._permutation[block]
            pending = np.flatnonzero(distances > early_stop_distance)
            for rows in (pending[i : i + step] for i in range(0, len(pending), step)):
                scores = queries[rows] @ points.T
                scores -= self._half_squared_norms[block]
                if exclusion_keys:
                    query_keys, point_keys = exclusion_keys
                    scores[query_keys[rows, None] == point_keys[point_indices]] = -np.inf
                best = scores.argmax(axis=1)
                best_distances = np.linalg.norm(queries[rows] - points[best], axis=1)
                is_allowed = scores[np.arange(len(rows)), best] > -np.inf
                is_closer = (best_distances < distances[rows]) & is_allowed
                indices[rows[is_closer]] = point_indices[best[is_closer]]
                distances[rows[is_closer]] = best_distances[is_closer]
        return indices, distances
