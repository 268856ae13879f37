"""Scoring over folds: each fold separately or, if one is degenerate, the pooled predictions."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from harness.kinds.kind import Kind
from harness.kinds.metric import GroundTruth, Metric
from harness.utils.arrays import Array, Arrays


def _concatenate_outcomes(fold_outcomes: Sequence[Arrays]) -> Arrays:
    names = [name for name in fold_outcomes[0] if all(name in fold for fold in fold_outcomes)]
    return {name: np.concatenate([fold[name] for fold in fold_outcomes]) for name in names}


class FoldScorer:
    """A scorer of one seed's outcomes on `folds`. The labels alone determine whether it pools.

    A partition is a set of rows that is scored together: one fold or, if pooled, all folds.
    `pooled_groups` numbers the groups over all folds. By default, no two folds share a group.
    """

    def __init__(
        self, kind: Kind, folds: Sequence[GroundTruth], pooled_groups: Array | None = None
    ) -> None:
        self.kind, self.folds = kind, folds
        self.labels = np.concatenate([fold.labels for fold in folds])
        if pooled_groups is None:
            offsets = np.cumsum([0, *(fold.groups.max() + 1 for fold in folds[:-1])])
            pooled_groups = np.concatenate(
                [fold.groups + offset for fold, offset in zip(folds, offsets, strict=True)]
            )
        self._pooled_groups = pooled_groups

    @cached_property
    def pooling_reason(self) -> str | None:
        """The way in which a fold is degenerate, or None if each fold is scored separately."""
        if len(self.folds) == 1:
            return None
        return self.kind.describe_degenerate_fold([fold.labels for fold in self.folds])

    @property
    def is_pooled(self) -> bool:
        return self.pooling_reason is not None

    @property
    def partitions(self) -> Sequence[GroundTruth]:
        return [GroundTruth(self.labels, self._pooled_groups)] if self.is_pooled else self.folds

    def pool_outcomes(self, fold_outcomes: Sequence[Arrays], *, for_ranking: bool) -> Arrays:
        """Concatenate the folds. `for_ranking` makes a constant model's outcomes equal in all."""
        pooled = _concatenate_outcomes(fold_outcomes)
        if for_ranking and len(self.folds) > 1:
            return pooled | self.kind.equalize_constant_outcomes(pooled, self.folds)
        return pooled

    def partition_outcomes(
        self, metric: Metric, fold_outcomes: Sequence[Arrays]
    ) -> Sequence[Arrays]:
        """Return the outcomes that `metric` receives for each of `partitions`."""
        if not self.is_pooled:
            return fold_outcomes
        return [self.pool_outcomes(fold_outcomes, for_ranking=metric.is_rank_based)]

    def score_partitions(
        self, metric: Metric, fold_outcomes: Sequence[Arrays]
    ) -> list[float | None]:
        pairs = zip(self.partition_outcomes(metric, fold_outcomes), self.partitions, strict=True)
        return [metric.score(outcomes, partition.labels) for outcomes, partition in pairs]

    def score(self, metric: Metric, fold_outcomes: Sequence[Arrays]) -> float | None:
        """Return the mean over folds or the pooled score, or None if it is undefined."""
        mean = np.array(self.score_partitions(metric, fold_outcomes), float).mean()
        return None if np.isnan(mean) else float(mean)

    def compute_scores(self, fold_outcomes: Sequence[Arrays]) -> list[dict[str, float | None]]:
        """Return the scores of each partition, for the metrics whose columns all folds have."""
        scores = {
            name: self.score_partitions(metric, fold_outcomes)
            for name, metric in self.kind.metrics.items()
            if all(map(metric.can_score, fold_outcomes))
        }
        return [
            {name: values[index] for name, values in scores.items()}
            for index in range(len(self.partitions))
        ]
