"""The learner protocol, and the inner folds on which learners are fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from harness import Array, Crystals, Examples
from harness.toolkit import count_groups, get_group_indices
from harness_auto.columns import FeatureMatrix

ALWAYS_TRAIN_FOLD = -1
MIN_FOLD_COUNT = 10

_TARGET_FOLD_SIZE = 1000
_TARGET_HOLDOUT_ROW_COUNT = 4000  # for fitting the blend and calibrating its interval
MIN_VALIDATION_GROUP_COUNT = 500
_MIN_PROBABILITY = 1e-6


@dataclass(frozen=True, eq=False)
class CrossValidationData:
    """Labeled rows with their features and inner fold assignment."""

    examples: Examples
    features: FeatureMatrix
    folds: Array  # fold index, or ALWAYS_TRAIN_FOLD
    is_validation: bool = False  # whether the holdout is the validation set, never trained on
    point_mass: float | None = None  # the minimum label, if many rows equal it

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @property
    def holdout_indices(self) -> Array:
        return np.flatnonzero(self.folds != ALWAYS_TRAIN_FOLD)

    @property
    def train_indices(self) -> Array:
        return np.flatnonzero((self.folds == ALWAYS_TRAIN_FOLD) | (not self.is_validation))

    def take(self, rows: Array) -> "CrossValidationData":
        examples, features = self.examples.take(rows), self.features.take(rows)
        return replace(self, examples=examples, features=features, folds=self.folds[rows])

    def predict_out_of_fold(self, predict_members: Callable[[FeatureMatrix], Array]) -> Array:
        """Return each holdout row's mean prediction over the members that did not train on it.

        `predict_members` returns (members, rows, ...); member i holds out fold i % `fold_count`.
        """
        holdout = self.holdout_indices
        # With an empty holdout, predict one row to get the output shape.
        features = self.features.take(holdout if len(holdout) else np.arange(1))
        outputs = predict_members(features)[:, : len(holdout)]
        mask = np.arange(len(outputs))[:, None] % max(1, self.fold_count) == self.folds[holdout]
        return np.asarray(np.einsum("mr,mr...->r...", mask / mask.sum(axis=0), outputs))


class Learner(Protocol):
    """A base model. Outputs are (rows,) on the scale of its labels, or (rows, classes) logits."""

    def fit(self, data: CrossValidationData) -> Array:
        """Fit to `data`, and return out-of-fold outputs for `data.holdout_indices`."""

    def predict(self, features: FeatureMatrix) -> Array: ...

    def save(self, directory: Path) -> None: ...

    def load(self, directory: Path) -> None: ...


def compute_logits(probabilities: Array) -> Array:
    """Return finite log-probabilities."""
    return np.asarray(np.log(probabilities.clip(_MIN_PROBABILITY)))


def can_hold_out(val: Examples) -> bool:
    return count_groups(val) >= MIN_VALIDATION_GROUP_COUNT


def split_holdout(
    train: Examples, val: Examples, max_fold_count: int, seed: int
) -> tuple[Examples, Array]:
    """Return the examples to use and their fold indices, with at most `max_fold_count` folds."""
    if can_hold_out(val):
        folds = np.repeat([ALWAYS_TRAIN_FOLD, 0], [len(train), len(val)])
        return _concatenate_examples([train, val]), folds
    return train, assign_inner_folds(train, max_fold_count, seed)


def count_inner_folds(row_count: int, group_count: int, max_fold_count: int) -> tuple[int, int]:
    """Return the number of inner folds, and how many of them are held out."""
    fold_count = max(MIN_FOLD_COUNT, row_count // _TARGET_FOLD_SIZE)
    holdout_count = (
        -(-_TARGET_HOLDOUT_ROW_COUNT * fold_count // group_count) if group_count > 1 else 0
    )
    return fold_count, min(max_fold_count, holdout_count)


def assign_inner_folds(train: Examples, max_fold_count: int, seed: int) -> Array:
    fold_count, holdout_count = count_inner_folds(len(train), count_groups(train), max_fold_count)
    folds = train.inner_folds(fold_count, seed)
    return np.where(folds < holdout_count, folds, ALWAYS_TRAIN_FOLD)


def _concatenate_examples(subsets: Sequence[Examples]) -> Examples:
    starts = np.cumsum([0, *map(len, subsets)])
    return Examples(
        Crystals.concatenate([subset.crystals for subset in subsets]),
        np.concatenate([subset.labels for subset in subsets]),
        np.concatenate([subset.weights for subset in subsets]),
        subsets[0].bounds,
        np.concatenate([get_group_indices(p) + n for p, n in zip(subsets, starts, strict=False)]),
    )
