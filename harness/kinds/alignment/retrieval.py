"""Similarity and retrieval rank between structure latents and property latents."""

import numpy as np

from harness.utils.arrays import Array, Arrays

_ROWS_PER_BLOCK = 2048
_TIE_TOLERANCE = 1e-12  # rounding error between the similarities of equal vectors


def normalize_latents(latents: Array) -> Array:
    return np.asarray(latents / np.maximum(np.linalg.norm(latents, axis=1, keepdims=True), 1e-30))


def compute_retrieval_outcomes(
    structure_latents: Array, candidate_latents: Array, true_indices: Array
) -> Arrays:
    """Return the cosine similarities, distance and rank of each structure's true candidate.

    Latents have unit length, and `true_indices` index `candidate_latents`. Ties count against the
    query, so that a constant latent ranks last.
    """
    cosine = np.einsum("ij,ij->i", structure_latents, candidate_latents[true_indices])
    rank = np.empty(len(true_indices))
    for start in range(0, len(true_indices), _ROWS_PER_BLOCK):
        block = slice(start, start + _ROWS_PER_BLOCK)
        similarities = structure_latents[block] @ candidate_latents.T
        rank[block] = (similarities >= cosine[block, None] - _TIE_TOLERANCE).sum(axis=1)
    # Sum over all rows with different properties, without building the (rows, rows) matrix.
    counts = np.bincount(true_indices, minlength=len(candidate_latents))
    other_sums = structure_latents @ (counts @ candidate_latents) - counts[true_indices] * cosine
    return {
        "cosine": cosine,
        "cosine_mismatched": other_sums / np.maximum(len(true_indices) - counts[true_indices], 1),
        "l2": np.linalg.norm(structure_latents - candidate_latents[true_indices], axis=1),
        "rank": rank,
    }
