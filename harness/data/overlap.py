"""Detection of duplicate rows between the subsets of a split."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from harness.crystals.container import Crystals
from harness.crystals.geometry import find_geometry_errors
from harness.crystals.neighbors import neighbour_graphs
from harness.data.dataset import Dataset
from harness.data.splitting.assignment import compute_composition_keys
from harness.provenance.cache import cached_arrays
from harness.utils.arrays import Array, Arrays

_STRUCTURE_TOLERANCE = 0.005  # relative difference in every entry of the signature
_NEIGHBOR_COUNT = 12


def _compute_signatures(crystals: Crystals) -> Array:
    """Return log mean distances to the 12 nearest neighbors, unweighted and weighted by Z."""

    def compute() -> Arrays:
        graphs = neighbour_graphs(crystals, _NEIGHBOR_COUNT)
        lengths = np.append(np.linalg.norm(graphs.vectors, axis=1), 8.0)
        indices = graphs.edge_offsets[:-1, None] + np.arange(_NEIGHBOR_COUNT)
        nearest = lengths[np.where(indices < graphs.edge_offsets[1:, None], indices, -1)]
        per_site = np.hstack([nearest, nearest * crystals.numbers[:, None]])
        totals = np.add.reduceat(per_site, crystals.site_offsets[:-1])
        return {"signatures": np.log(totals / crystals.site_counts[:, None])}

    # Cached regardless of the row count: every run on a split requests the same signatures.
    return cached_arrays("signatures", crystals.compute_fingerprint(), compute)["signatures"]


def _find_close_rows(
    values: Array, keys: Sequence[str], query_rows: Sequence[int], reference_rows: Sequence[int]
) -> list[int]:
    """Return the `query_rows` that match a reference row in key and, within tolerance, in values."""
    by_key = defaultdict(list)
    for row in reference_rows:
        by_key[keys[row]].append(row)

    def has_match(row: int) -> bool:
        distances = np.abs(values[by_key[keys[row]]] - values[row]).max(axis=1)
        return bool((distances < _STRUCTURE_TOLERANCE).any())

    return [row for row in query_rows if keys[row] in by_key and has_match(row)]


def find_duplicate_structures(
    crystals: Crystals, keys: Sequence[str], reference_count: int
) -> list[int]:
    """Return the query rows with the same key and structure as a reference row.

    The first `reference_count` rows are the reference rows, and the rest are the query rows.
    """
    ordered = np.flatnonzero(crystals.site_counts)
    references = ordered[ordered < reference_count].tolist()
    queries = ordered[ordered >= reference_count].tolist()
    # Filter by volume per atom first, so that few rows need a neighbor search.
    atom_volumes = np.maximum(crystals.volumes, 1e-9) / np.maximum(crystals.site_counts, 1)
    volumes = np.log(atom_volumes)[:, None]
    queries = _find_close_rows(volumes, keys, queries, references)
    rows = np.array([*_find_close_rows(volumes, keys, references, queries), *queries], np.int64)
    rows = np.delete(rows, list(find_geometry_errors(crystals.take(rows))))
    if not len(rows):
        return []
    values = np.column_stack([volumes[rows], _compute_signatures(crystals.take(rows))])
    queries = np.flatnonzero(rows >= reference_count).tolist()
    references = np.flatnonzero(rows < reference_count).tolist()
    matches = _find_close_rows(values, [keys[row] for row in rows.tolist()], queries, references)
    return list(rows[matches].tolist())


def _find_duplicate_keys(
    keys: Sequence[str], formulas: Sequence[str], reference_count: int
) -> list[int]:
    """Return the rows from `reference_count` on that have a formula and a reference row's key."""
    reference_keys, query_rows = set(keys[:reference_count]), range(reference_count, len(keys))
    return [row for row in query_rows if formulas[row] and keys[row] in reference_keys]


def _compute_input_keys(dataset: Dataset, ids: Sequence[str], crystals: Crystals) -> list[str]:
    """Return keys that are equal for equal compositions and conditions; unique without a formula."""
    formulas = compute_composition_keys(crystals)
    formulas = [formula or f"row {name}" for formula, name in zip(formulas, ids, strict=True)]
    columns = [values.tolist() for values in dataset.get_conditions(ids).values()]
    return list(map(repr, zip(formulas, *columns, strict=True))) if columns else formulas


def find_duplicate_rows(crystals: Crystals, keys: Sequence[str], reference_count: int) -> list[int]:
    """Return the query rows with a reference row's key and, if both have one, its structure."""
    is_formula = (crystals.site_counts == 0).tolist()
    reference_keys = set(keys[:reference_count])
    formula_keys = set(compress(keys[:reference_count], is_formula))
    formula_matches = (
        row
        for row in range(reference_count, len(keys))
        if keys[row] in (reference_keys if is_formula[row] else formula_keys)
    )
    return sorted({*formula_matches, *find_duplicate_structures(crystals, keys, reference_count)})


def find_duplicate_ids(
    dataset: Dataset, reference_ids: Sequence[str], query_ids: Sequence[str]
) -> list[str]:
    """Return the `query_ids` with the same id or model input as a row of `reference_ids`.

    The input is the conditions and the structure, or the composition if either row has no structure.
    """
    ids = [*reference_ids, *query_ids]
    crystals = dataset.get_crystals(ids)
    keys = _compute_input_keys(dataset, ids, crystals)
    rows = find_duplicate_rows(crystals, keys, len(reference_ids))
    return sorted(set(reference_ids).intersection(query_ids).union(ids[row] for row in rows))


def compute_duplicate_clusters(dataset: Dataset, ids: Sequence[str]) -> Array:
    """Return (rows,) cluster indices that are equal for any two duplicates among `ids`."""
    crystals = dataset.get_crystals(ids)
    keys = _compute_input_keys(dataset, ids, crystals)
    _, clusters, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    # A row without a valid structure duplicates every structure of its composition.
    is_comparable = (sizes[clusters] > 1) & ~np.isin(clusters, clusters[crystals.site_counts == 0])
    rows = np.flatnonzero(is_comparable)
    invalid_rows = rows[list(find_geometry_errors(crystals.take(rows)))]
    rows = rows[~np.isin(clusters[rows], clusters[invalid_rows])]
    if not len(rows):
        return clusters
    structures, labels = crystals.take(rows), clusters[rows]
    log_volumes = np.log(structures.volumes / structures.site_counts)
    # Cut each column where sorted neighbors differ by the tolerance, which separates no duplicates.
    for values in (log_volumes, *_compute_signatures(structures).T):
        order = np.lexsort((values, labels))
        is_cut = (np.diff(labels[order]) != 0) | (np.diff(values[order]) >= _STRUCTURE_TOLERANCE)
        labels[order] = np.append(0, np.cumsum(is_cut))
    clusters[rows] = len(sizes) + labels
    return clusters


def find_overlap(
    dataset: Dataset, reference_ids: Sequence[str], query_ids: Sequence[str]
) -> dict[str, list[str]]:
    """Return the `query_ids` that duplicate a reference id, composition, structure or input."""
    ids, count = [*reference_ids, *query_ids], len(reference_ids)
    crystals = dataset.get_crystals(ids)
    formulas = compute_composition_keys(crystals)
    composition_rows = _find_duplicate_keys(formulas, formulas, count)
    structure_rows = find_duplicate_structures(crystals, formulas, count)
    return {
        "ids": sorted(set(reference_ids) & set(query_ids)),
        "compositions": sorted({ids[row] for row in composition_rows}),
        "structures": sorted({ids[row] for row in structure_rows}),
        "copies": find_duplicate_ids(dataset, reference_ids, query_ids),
    }
