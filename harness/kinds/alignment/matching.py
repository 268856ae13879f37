"""Matching decoded crystals against the true ones with pymatgen's StructureMatcher."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from harness.crystals.container import Crystal, Crystals
from harness.crystals.geometry import find_geometry_errors, reduce_cells
from harness.utils.arrays import Array
from harness.utils.parallel import map_parallel
from harness.utils.progress import track_progress

_PAIRS_PER_JOB = 100
# StructureMatcher's run time is unbounded for highly elongated cells, which cannot match anyway.
_MAX_ELONGATION_RATIO = 20


def has_same_composition(true_crystals: Crystals, decoded_crystals: Crystals) -> Array:
    difference = true_crystals.fraction_matrix() - decoded_crystals.fraction_matrix()
    return np.asarray(np.abs(difference).max(axis=1) < 1e-9)


def _compute_elongation(crystals: Crystals) -> Array:
    lengths = np.linalg.norm(reduce_cells(crystals).lattices, axis=2)
    return np.asarray(lengths.max(axis=1) / lengths.min(axis=1))


def _find_candidate_rows(true_crystals: Crystals, decoded_crystals: Crystals) -> Array:
    is_candidate = has_same_composition(true_crystals, decoded_crystals)
    is_candidate[list(find_geometry_errors(decoded_crystals))] = False
    rows = np.flatnonzero(is_candidate)
    max_elongation = _MAX_ELONGATION_RATIO * _compute_elongation(true_crystals.take(rows))
    return rows[_compute_elongation(decoded_crystals.take(rows)) < max_elongation]


def _match_pairs(
    pairs: Sequence[tuple[Crystal, Crystal]], tolerances: Mapping[str, Any]
) -> list[bool]:
    from pymatgen.analysis.structure_matcher import StructureMatcher

    matcher: Any = StructureMatcher(**tolerances)
    # `fit` is not symmetric. The protocol puts the true structure first.
    return [bool(matcher.fit(true.to_pymatgen(), decoded.to_pymatgen())) for true, decoded in pairs]


def match_structures(
    true_crystals: Crystals, decodings: Sequence[Crystals], tolerances: Mapping[str, Any]
) -> Array:
    """Return a match mask of shape (decodings, rows). An invalid crystal never matches."""
    # Decodings are often identical, so each distinct pair is matched once.
    decoding_indices: dict[tuple[int, str], list[int]] = {}
    for index, decoded in enumerate(decodings):
        keys = decoded.compute_row_keys()
        for row in _find_candidate_rows(true_crystals, decoded).tolist():
            decoding_indices.setdefault((row, keys[row]), []).append(index)
    ordered = sorted(decoding_indices.items())
    pairs = [(true_crystals[row], decodings[indices[0]][row]) for (row, _), indices in ordered]
    jobs = [pairs[start : start + _PAIRS_PER_JOB] for start in range(0, len(pairs), _PAIRS_PER_JOB)]
    results: list[bool] = []
    with track_progress("Matching structures", len(pairs)) as report:
        for job_results in map_parallel(partial(_match_pairs, tolerances=tolerances), jobs):
            results += job_results
            report(len(results), "")
    matches = np.zeros((len(decodings), len(true_crystals)), bool)
    for ((row, _), indices), is_match in zip(ordered, results, strict=True):
        matches[indices, row] = is_match
    return matches
