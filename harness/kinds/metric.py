"""The `Metric` class: a name, a direction, and a pure function of predictions and labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.utils.arrays import Array, Arrays

# Maps (outcomes by column, labels, sample_weight) to shape (resamples,), with NaN where undefined.
# `sample_weight` has shape (resamples, rows), and sums to 1 in each resample. A point estimate is
# one resample with uniform weights; a bootstrap has many.
ScoreFunction = Callable[[Arrays, Array, Array], Array]


class GroundTruth(NamedTuple):
    """The labels and groups of one fold's test rows."""

    labels: Array
    groups: Array  # (rows,) numbered from 0


@dataclass(frozen=True)
class Metric:
    """A score of predictions against labels that supports weighted resampling.

    Attributes:
        name: The key in a run's `metrics`.
        display_name: The column header in tables. An empty string omits the metric from them.
        score_function: Maps (outcomes, labels, sample_weight) to shape (resamples,), with NaN
            where the score is undefined. `score_resamples` describes the arguments.
        columns: The outcome columns that `score_function` requires.
        higher_is_better: Whether a larger score is better.
        unit: The unit of the score, or None if it is dimensionless.
        description: A one-sentence definition, shown on the leaderboard site.
        is_rank_based: Whether the score depends only on the order of the rows' outcomes.
    """

    name: str
    display_name: str
    score_function: ScoreFunction
    columns: Sequence[str]
    higher_is_better: bool = False
    unit: str | None = None
    description: str = ""
    is_rank_based: bool = False

    @property
    def value_range(self) -> tuple[float, float]:
        """The range of a ranking metric: (0, 1) for a fraction, and (0, inf) for an error."""
        return (0, 1) if self.higher_is_better and self.unit is None else (0, np.inf)

    def can_score(self, outcomes: Arrays) -> bool:
        """Check whether the metric's columns are present.

        Args:
            outcomes: Columns by name.

        Returns:
            True if `outcomes` has all of `columns`.
        """
        return all(column in outcomes for column in self.columns)

    def score_resamples(self, outcomes: Arrays, labels: Array, sample_weight: Array) -> Array:
        """Compute the score of each weighted resample of the rows.

        Args:
            outcomes: Columns of shape (rows,) by name.
            labels: Shape (rows, targets).
            sample_weight: Shape (resamples, rows). The weights of each resample sum to 1.

        Returns:
            Shape (resamples,), not finite where the score is undefined.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.score_function(outcomes, labels, sample_weight), float)

    def score(self, outcomes: Arrays, labels: Array) -> float | None:
        """Compute the score with uniform weights.

        Args:
            outcomes: Columns of shape (rows,) by name.
            labels: Shape (rows, targets).

        Returns:
            The score in `unit`, or None if it is not finite.
        """
        (value,) = self.score_resamples(outcomes, labels, np.ones((1, len(labels))) / len(labels))
        return float(value) if np.isfinite(value) else None


def compute_weighted_mean(values: Array, sample_weight: Array) -> Array:
    """Return the weighted means of `values`, of shape (resamples,).

    A single resample is divided by its weight sum, so that a mean of ones is exactly 1.
    """
    if len(sample_weight) == 1:
        return np.asarray([np.sum(sample_weight[0] * values) / sample_weight.sum()])
    return np.asarray(sample_weight @ values.astype(float))
