"""Subsample the rows that a training budget allows."""

import numpy as np

from harness import Array, Examples
from harness.toolkit import get_group_indices
from harness_auto.cross_validation import MIN_VALIDATION_GROUP_COUNT

TRAIN_ROWS_PER_VALIDATION_ROW = 4


def get_validation_row_limit(train_row_limit: int) -> int:
    return max(MIN_VALIDATION_GROUP_COUNT, train_row_limit // TRAIN_ROWS_PER_VALIDATION_ROW)


def _sample_stratified(examples: Examples, strata: Array, row_count: int, seed: int) -> Examples:
    """Sample one row of each stratum first, and the other rows in proportion to the strata."""
    rng, sizes = np.random.default_rng(seed), np.bincount(strata)
    order = np.lexsort((rng.random(len(strata)), strata))
    quantiles = (np.arange(len(order)) - (sizes.cumsum() - sizes).repeat(sizes)) / sizes.repeat(
        sizes
    )
    return examples.take(
        np.sort(order[np.lexsort((rng.random(len(order)), quantiles))[:row_count]])
    )


def sample_rows(
    train: Examples, val: Examples, row_count: int, has_classes: bool, seed: int
) -> tuple[Examples, Examples]:
    """Return at most `row_count` rows of `train` stratified by class, and `val` by group."""
    strata = train.labels if has_classes else np.zeros(len(train), int)
    return (
        _sample_stratified(train, strata, row_count, seed),
        _sample_stratified(val, get_group_indices(val), get_validation_row_limit(row_count), seed),
    )
