"""Seeded split assignment, which depends on the content of the rows and not on their order."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from harness.crystals.container import Crystals
from harness.crystals.elements import SYMBOLS
from harness.utils.arrays import Array
from harness.utils.storage import compute_digest

SEED = 0
HOLDOUT_FRACTION = 0.1  # of the rows, for each of val and test


def compute_composition_keys(crystals: Crystals) -> list[str]:
    """Return a key per row that is equal for equal atomic fractions, such as TiO2 and Ti2O4."""
    pairs = zip(crystals.elements.tolist(), crystals.fractions.tolist(), strict=True)
    return _join_by_row(crystals, [f"{SYMBOLS[z]}{fraction:.6f}" for z, fraction in pairs])


def compute_chemical_system_keys(crystals: Crystals) -> list[str]:
    return _join_by_row(crystals, [SYMBOLS[z] for z in crystals.elements.tolist()])


def _join_by_row(crystals: Crystals, tokens: list[str]) -> list[str]:
    offsets = crystals.element_offsets.tolist()
    return ["-".join(tokens[start:end]) for start, end in pairwise(offsets)]


def shuffle_keys(keys: Sequence[str]) -> list[str]:
    return sorted(set(keys), key=lambda key: compute_digest(SEED, key))


def select_holdout_groups(keys: Sequence[str], subset_names: Sequence[str]) -> dict[str, str]:
    """Map group keys to `subset_names`, filling each subset to `HOLDOUT_FRACTION` of the rows.

    Groups that are not in the result are training groups.
    """
    sizes, target_size = Counter(keys), max(1, round(HOLDOUT_FRACTION * len(keys)))
    holdout: dict[str, str] = {}
    order = shuffle_keys(keys)
    for subset in subset_names:
        row_count = 0
        # Groups of over twice the target size sort last, since they would deplete the training set.
        for key in sorted(order, key=lambda key: max(sizes[key], 2 * target_size)):
            if row_count >= target_size or len(holdout) + 1 >= len(sizes):
                break
            if key not in holdout:
                holdout[key], row_count = subset, row_count + sizes[key]
    return holdout


def assign_folds(
    groups: Array, fold_count: int, classes: Array | None = None, seed: int = SEED
) -> Array:
    """Return the (rows,) fold indices of a group k-fold split, stratified by `classes`."""
    _, first_rows, group_indices, sizes = np.unique(groups, True, True, True)
    strata = np.zeros(len(first_rows), int) if classes is None else classes[first_rows]
    order = np.random.default_rng(seed).permutation(len(first_rows))
    # The largest groups go first, so that the small ones can balance the fold sizes.
    order = order[np.argsort(-sizes[order], kind="stable")]
    totals, folds = [0] * fold_count, np.empty(len(first_rows), np.int64)
    by_class: dict[Any, list[int]] = defaultdict(lambda: [0] * fold_count)
    items = zip(order.tolist(), sizes[order].tolist(), strata[order].tolist(), strict=True)
    for group, size, stratum in items:
        class_counts = by_class[stratum]
        folds[group] = fold = min(zip(class_counts, totals, range(fold_count), strict=True))[2]
        class_counts[fold] += size
        totals[fold] += size
    return np.asarray(folds[group_indices])


def select_holdout_elements(labeled_crystals: Crystals) -> dict[str, list[str]]:
    """Select test and validation elements whose rows each cover `HOLDOUT_FRACTION` of the data."""
    present = labeled_crystals.fraction_matrix() > 0
    frequency = present.mean(axis=0)
    symbols = shuffle_keys([SYMBOLS[z] for z in np.flatnonzero(frequency)])
    candidates = list(map(SYMBOLS.index, symbols))
    # Holding out oxygen would remove half of a typical dataset, so common elements sort last.
    candidates.sort(key=lambda z: max(frequency[z], HOLDOUT_FRACTION / 2))
    holdout: dict[str, list[int]] = {"test": [], "val": []}
    unassigned = np.ones(len(labeled_crystals), bool)
    for numbers in holdout.values():
        initial_fraction = unassigned.mean()
        while candidates and initial_fraction - unassigned.mean() < HOLDOUT_FRACTION:
            numbers.append(candidates.pop(0))
            unassigned &= ~present[:, numbers[-1]]
    return {f"{name}_elements": [SYMBOLS[z] for z in sorted(zs)] for name, zs in holdout.items()}


def assign_subsets_by_element(crystals: Crystals, holdout_elements: Mapping[str, Any]) -> list[str]:
    """Assign a row to test if it has a test element, else to val if it has a val element."""
    subsets: Array = np.full(len(crystals), "train")
    for subset in ("val", "test"):
        is_holdout = np.isin(SYMBOLS, holdout_elements.get(f"{subset}_elements", []))
        subsets[crystals.element_rows[is_holdout[crystals.elements]]] = subset
    return list(subsets.tolist())
