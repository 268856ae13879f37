"""Confidence intervals from a seeded cluster bootstrap of test rows and the variance over seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.kinds.metric import GroundTruth, Metric
from harness.utils.arrays import Array, Arrays

RESAMPLE_COUNT = 2000
MIN_BOOTSTRAP_GROUP_COUNT = 10  # with fewer groups, the interval is far too narrow

_MAX_ELEMENTS_PER_BLOCK = 4_000_000
_Z_95 = 1.959964
_RELATIVE_TOLERANCE = 1e-9  # relative to a score

EntryOutcomes = Sequence[Sequence[Arrays]]  # indexed by [seed][fold]


class AggregateScores(NamedTuple):
    """Means and standard deviations by metric name. The latter require several seeds or folds."""

    means: dict[str, float]
    seed_stds: dict[str, float]
    fold_stds: dict[str, float]  # with ddof=0, as in Matbench


def _compute_std(values: Array, ddof: int) -> float:
    scale = np.abs(values).max() or 1.0  # keeps squares from overflowing or underflowing
    return float(scale * np.std(values / scale, ddof=ddof))


def aggregate_scores(scores: Sequence[Sequence[Mapping[str, float | None]]]) -> AggregateScores:
    """Average `scores[seed][fold]`, omitting metrics that are undefined in any seed or fold."""
    aggregates = AggregateScores({}, {}, {})
    for name in scores[0][0]:
        table = np.array([[fold.get(name) for fold in seed] for seed in scores], float)
        if np.isfinite(table).all():
            aggregates.means[name] = float(table.mean())
            if len(table) > 1:
                aggregates.seed_stds[name] = _compute_std(table.mean(axis=1), ddof=1)
            if table.shape[1] > 1:
                aggregates.fold_stds[name] = _compute_std(table.mean(axis=0), ddof=0)
    return aggregates


def _iter_bootstrap_weights(groups: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Yield (resamples, rows) blocks of sample weights, drawing `groups` with replacement."""
    group_count, block_size = groups.max() + 1, max(1, _MAX_ELEMENTS_PER_BLOCK // len(groups))
    for start in range(0, RESAMPLE_COUNT, block_size):
        size = min(block_size, RESAMPLE_COUNT - start)
        indices = (
            rng.integers(group_count, size=(size, group_count))
            + group_count * np.arange(size)[:, None]
        )
        counts = np.bincount(indices.ravel(), minlength=size * group_count).reshape(
            size, group_count
        )
        weights = counts.astype(float).take(groups, axis=1)
        weights /= weights.sum(axis=1, keepdims=True)
        yield weights


@dataclass(frozen=True, eq=False)
class BootstrapResult:
    """Bootstrapped scores of several entries on one test set, paired by shared resamples."""

    scale: float  # the scores below are divided by it, and the variances by its square
    scores: Array  # (entries,) means over seeds and folds
    resampled_scores: Array  # (entries, resamples)
    seed_variances: Array  # (entries,) of those means
    seed_counts: Array  # (entries,)
    group_count: int
    fold_count: int

    def _compute_half_width(self, row_variance: Array, *seed_terms: tuple[Array, Array]) -> Array:
        """Return the 95% half-width, by Student's t with Satterthwaite's degrees of freedom."""
        from scipy.special import stdtrit

        dof = max(self.group_count - self.fold_count, 1)
        terms = [(row_variance * self.group_count / dof, np.asarray(dof + 1)), *seed_terms]
        total = sum(variance for variance, _ in terms)
        inverse_dof = sum(
            (variance / np.maximum(total, 1e-300)) ** 2 / np.maximum(count - 1, 1)
            for variance, count in terms
        )
        return np.asarray(stdtrit(1 / np.maximum(inverse_dof, 1e-9), 0.975) * np.sqrt(total))

    def compute_intervals(self) -> Array:
        """Return (entries, 2) 95% intervals, which are asymmetric like the bootstrap percentiles."""
        variance = self.resampled_scores.var(axis=1)
        half_width = self._compute_half_width(variance, (self.seed_variances, self.seed_counts))
        scores, std = self.scores[:, None], np.sqrt(variance)[:, None]
        offsets = np.percentile(self.resampled_scores, [2.5, 97.5], axis=1).T - scores
        has_variance = std > _RELATIVE_TOLERANCE * np.abs(scores)
        skew = np.where(has_variance, offsets / (_Z_95 * np.where(has_variance, std, 1)), [-1, 1])
        row_width = np.minimum(self._compute_half_width(variance), half_width)[:, None]
        seed_width = half_width[:, None] - row_width  # this term is symmetric
        return np.asarray(self.scale * (scores + skew * row_width + [-1, 1] * seed_width))

    def compute_pairwise_half_widths(self) -> Array:
        """Return the (entries, entries) half-widths of the 95% interval of each difference."""
        centered = self.resampled_scores - self.resampled_scores.mean(axis=1, keepdims=True)
        covariance = centered @ centered.T / RESAMPLE_COUNT
        variance = np.add.outer(covariance.diagonal(), covariance.diagonal()) - 2 * covariance
        seed_term = self.seed_variances, self.seed_counts
        transposed = self.seed_variances[:, None], self.seed_counts[:, None]
        return self.scale * self._compute_half_width(variance.clip(min=0), seed_term, transposed)

    def compute_tie_matrix(self) -> Array:
        """Return an (entries, entries) mask of the differences whose interval contains zero."""
        differences = np.abs(np.subtract.outer(self.scores, self.scores))
        half_widths = self.compute_pairwise_half_widths() / self.scale
        return np.asarray(differences <= half_widths + _RELATIVE_TOLERANCE * np.abs(self.scores))


def count_groups(ground_truths: Sequence[GroundTruth]) -> int:
    return sum(int(fold.groups.max()) + 1 for fold in ground_truths)


def has_enough_groups(ground_truths: Sequence[GroundTruth]) -> bool:
    return count_groups(ground_truths) >= max(MIN_BOOTSTRAP_GROUP_COUNT, 2 * len(ground_truths))


def bootstrap_scores(
    metric: Metric, ground_truths: Sequence[GroundTruth], entry_outcomes: Sequence[EntryOutcomes]
) -> BootstrapResult | None:
    """Bootstrap each entry's score. Return None if there are too few groups or a score is undefined."""

    def score_folds(seed: Sequence[Arrays]) -> list[float | None]:
        pairs = zip(seed, ground_truths, strict=True)
        return [metric.score(outcomes, fold.labels) for outcomes, fold in pairs]

    def score_resamples(entry: EntryOutcomes, fold_index: int, weights: Array) -> Array:
        labels = ground_truths[fold_index].labels
        scores = [metric.score_resamples(seed[fold_index], labels, weights) for seed in entry]
        return np.asarray(np.mean(scores, axis=0))

    by_seed = [np.array(list(map(score_folds, e)), float).mean(axis=1) for e in entry_outcomes]
    scores = np.array([seeds.mean() for seeds in by_seed])
    if not has_enough_groups(ground_truths) or not len(scores) or not np.isfinite(scores).all():
        return None
    rng, resampled = np.random.default_rng(0), np.zeros((len(entry_outcomes), RESAMPLE_COUNT))
    for index, fold in enumerate(ground_truths):
        blocks = [
            [score_resamples(entry, index, weights) for entry in entry_outcomes]
            for weights in _iter_bootstrap_weights(fold.groups, rng)
        ]
        resampled += np.hstack(blocks) / len(ground_truths)
    # Scale by the median, so that one outlier does not make the other variances underflow.
    scale = float(np.median(np.abs(scores))) or 1.0
    return BootstrapResult(
        scale,
        scores / scale,
        np.where(np.isfinite(resampled), resampled, scores[:, None]) / scale,
        np.array([np.var(s / scale, ddof=1) / len(s) if len(s) > 1 else 0 for s in by_seed]),
        np.array(list(map(len, by_seed))),
        count_groups(ground_truths),
        len(ground_truths),
    )
