"""Rankings of entries by one metric on one test set: the same ids and labels in every fold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Literal

import numpy as np

from harness.data.label_fingerprint import LABEL_TOLERANCE
from harness.data.splitting.folds import Split
from harness.evaluation.bootstrap import (
    AggregateScores,
    BootstrapResult,
    aggregate_scores,
    bootstrap_scores,
)
from harness.evaluation.entries import Entry, FoldIds, group_runs, load_published_entries
from harness.evaluation.verification import VerifiedRun
from harness.kinds.kind import Kind, TargetSchema, create_kind
from harness.kinds.metric import GroundTruth, Metric
from harness.kinds.pooling import FoldScorer
from harness.registry.specs import PublishedPredictions, QuotedScore, TaskSpec
from harness.runs.record import RunRecord
from harness.utils import storage
from harness.utils.arrays import Array

RowSource = Literal["run here", "run here, rescored", "published, rescored", "quoted"]


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    """The ids of each fold on which a ranking's entries are scored."""

    split: Split
    ids: FoldIds

    @cached_property
    def kind(self) -> Kind:
        return create_kind(TargetSchema.from_task(self.split.dataset.task))

    @cached_property
    def ground_truths(self) -> list[GroundTruth]:
        labels = self.split.dataset.labels
        return [
            GroundTruth(labels.get_values(ids), self.split.get_group_indices(ids))
            for ids in self.ids.values()
        ]

    @cached_property
    def scorer(self) -> FoldScorer:
        # The validation rows of different folds may share groups.
        ids = [row_id for fold_ids in self.ids.values() for row_id in fold_ids]
        return FoldScorer(self.kind, self.ground_truths, self.split.get_group_indices(ids))

    @property
    def row_count(self) -> int:
        return sum(map(len, self.ids.values()))

    def has_same_labels(self, split: Split) -> bool:
        """Return whether `split` has the same targets and labels. Custom task names are not unique."""
        if split.dataset is self.split.dataset:
            return True
        actual, expected = (
            [(t.name, t.transform, t.classes) for t in dataset.task.target_list]
            for dataset in (split.dataset, self.split.dataset)
        )
        labels = split.dataset.labels
        return actual == expected and all(
            np.allclose(labels.get_values(ids), fold.labels, LABEL_TOLERANCE, 0, equal_nan=True)
            for ids, fold in zip(self.ids.values(), self.ground_truths, strict=True)
        )

    def can_score(self, entry: Entry) -> bool:
        return entry.contains_ids(self.ids) and self.has_same_labels(entry.split)

    def score_entry(self, entry: Entry) -> AggregateScores:
        seeds = entry.select_outcomes(self.ids)
        return aggregate_scores(list(map(self.scorer.compute_scores, seeds)))

    def bootstrap_entries(self, metric: Metric, entries: Sequence[Entry]) -> BootstrapResult | None:
        outcomes = [
            [self.scorer.partition_outcomes(metric, s) for s in entry.select_outcomes(self.ids)]
            for entry in entries
        ]
        return bootstrap_scores(metric, self.scorer.partitions, outcomes)


@dataclass(eq=False)
class RankingRow:
    name: str
    source: RowSource
    aggregate_scores: AggregateScores
    entry: Entry | None = None  # a quoted score has no predictions
    quoted: QuotedScore | None = None
    rank: int | None = None
    interval: tuple[float, float] | None = None
    tied_rows: list["RankingRow"] = field(default_factory=list)  # by the paired test
    pairwise_half_widths: Array | None = None  # of the 95% interval of differences, by rank

    @property
    def means(self) -> dict[str, float]:
        return self.aggregate_scores.means

    @property
    def publication(self) -> QuotedScore | PublishedPredictions | None:
        return self.entry.published if self.entry else self.quoted

    @property
    def outside_data(self) -> list[str]:
        source = self.publication or next(iter(self.records), None)
        return list(source.outside_data) if source else []

    @cached_property
    def records(self) -> list[RunRecord]:
        return [run.record for run in self.entry.runs] if self.entry else []

    @property
    def model_key(self) -> tuple[bool, str]:
        """The pair (is_local, name), since a published and a local model may have the same name."""
        return bool(self.records), self.name


@dataclass(frozen=True, eq=False)
class Ranking:
    evaluation_set: EvaluationSet
    metric: Metric
    reference_entry: Entry  # any entry that was scored on exactly these ids
    rows: list[RankingRow]

    @cached_property
    def records(self) -> list[RunRecord]:
        """One record per fold, from the first seed of `reference_entry`."""
        return [run.record for run in self.reference_entry.runs[: len(self.evaluation_set.ids)]]

    @property
    def task(self) -> TaskSpec:
        return self.evaluation_set.split.dataset.task

    @property
    def kind(self) -> Kind:
        return self.evaluation_set.kind

    @property
    def split_name(self) -> str:
        return self.evaluation_set.split.name

    @property
    def local_rows(self) -> list[RankingRow]:
        """The rows that the harness trained, best first."""
        return [row for row in self.rows if row.records]

    @cached_property
    def ranked_row_count(self) -> int:
        return sum(row.rank is not None for row in self.rows)

    def compute_fold_scores(self, row: RankingRow) -> dict[int | None, float]:
        """Return the mean score over seeds of `row` in each fold where it is defined."""
        seeds = row.entry.select_outcomes(self.evaluation_set.ids) if row.entry else []
        seeds = [seed for seed in seeds if self.metric.can_score(seed[0])]
        means = {}
        for index, fold in enumerate(self.evaluation_set.ids):
            labels = self.evaluation_set.ground_truths[index].labels
            scores = [self.metric.score(seed[index], labels) for seed in seeds]
            if scores and None not in scores:
                means[fold] = float(np.mean(np.array(scores)))
        return means

    @property
    def is_pooled(self) -> bool:
        return self.evaluation_set.scorer.is_pooled

    @property
    def is_overall(self) -> bool:
        return self.metric.name == self.kind.get_ranking_metrics()[0].name

    @property
    def is_scored_on_training_data(self) -> bool:
        return any(record.scored_on_training_data for record in self.records)

    @property
    def split_row_count(self) -> int:
        """The number of held-out rows in these folds, including those without the model's input."""
        return sum(getattr(record.coverage, record.eval).total for record in self.records)

    @property
    def is_complete(self) -> bool:
        has_all_folds = len(self.records) == self.records[0].folds
        return has_all_folds and self.evaluation_set.row_count == self.split_row_count

    @cached_property
    def key(self) -> str:
        """An identifier that changes only if the test ids or their labels change."""
        labels = [
            [f"{value:.4g}" for value in fold.labels.ravel()]
            for fold in self.evaluation_set.ground_truths
        ]
        names = [self.task.name, self.split_name, *([] if self.is_overall else [self.metric.name])]
        digest = storage.compute_digest(list(self.evaluation_set.ids.items()), labels)
        return "_".join([*map(storage.make_slug, names), digest[:6]])

    @property
    def test_set_description(self) -> str:
        first, size, total = self.records[0], self.evaluation_set.row_count, self.split_row_count
        count = f"all {total:,}" if size == total else f"{size:,} of {total:,}"
        folds = ""
        if len(self.records) < first.folds:
            folds = f" of fold {', '.join(map(str, self.evaluation_set.ids))} (of {first.folds})"
        elif first.folds > 1:
            folds = f" in {first.folds} folds"
        suffix = ", pooled" * self.is_pooled
        suffix += ", scored on training data" * self.is_scored_on_training_data
        return f"{count} {first.eval} ids{folds}{suffix}"

    @property
    def title(self) -> str:
        suffix = "" if self.is_overall else f", by {self.metric.display_name}"
        return f"{self.task.name}, {self.split_name} split: {self.test_set_description}{suffix}"


def _create_row(evaluation_set: EvaluationSet, entry: Entry) -> RankingRow:
    source: RowSource = "published, rescored"
    if entry.runs:
        source = "run here" if entry.ids == evaluation_set.ids else "run here, rescored"
    return RankingRow(entry.name, source, evaluation_set.score_entry(entry), entry)


def _build_ranking(
    evaluation_set: EvaluationSet,
    metric: Metric,
    reference_entry: Entry,
    entries: Sequence[Entry],
    quoted_scores: Sequence[QuotedScore],
) -> Ranking:
    sign = -1 if metric.higher_is_better else 1

    def get_sort_key(row: RankingRow) -> tuple[float, str]:
        return sign * row.means.get(metric.name, sign * np.inf), row.name

    rows = sorted((_create_row(evaluation_set, entry) for entry in entries), key=get_sort_key)
    ranking = Ranking(evaluation_set, metric, reference_entry, rows)
    # The metric may be undefined on these labels, or lack its columns, as ROC-AUC of classes does.
    ranked_rows = [row for row in rows if metric.name in row.means]
    if not ranking.is_scored_on_training_data:  # such a score measures only memorization
        for rank, row in enumerate(ranked_rows, start=1):
            row.rank = rank
    ranked_entries = [row.entry for row in ranked_rows if row.entry]
    if bootstrap := evaluation_set.bootstrap_entries(metric, ranked_entries):
        for row, (low, high), ties, half_widths in zip(
            ranked_rows,
            bootstrap.compute_intervals().clip(*metric.value_range).tolist(),
            bootstrap.compute_tie_matrix(),
            bootstrap.compute_pairwise_half_widths(),
            strict=True,
        ):
            row.interval, row.pairwise_half_widths = (low, high), half_widths
            row.tied_rows = [other for other in compress(ranked_rows, ties) if other is not row]
    if ranking.is_complete:
        rescored_names = {entry.name for entry in entries if entry.published}
        for quoted in quoted_scores:
            if quoted.split == ranking.split_name and quoted.name not in rescored_names:
                scores = AggregateScores(dict(quoted.metrics), {}, dict(quoted.fold_deviations))
                rows.append(RankingRow(quoted.name, "quoted", scores, quoted=quoted))
    rows.sort(key=get_sort_key)
    return ranking


def build_rankings(
    results: Sequence[VerifiedRun],
    *,
    published_required: bool = True,
    include_published: bool = True,
) -> list[Ranking]:
    """Return one ranking per distinct test set and ranking metric.

    An entry also appears in the ranking of every smaller test set whose ids it covers.
    """
    by_split: dict[tuple[str, str, str], list[VerifiedRun]] = defaultdict(list)
    for result in results:
        record = result.run.record
        by_split[record.task, record.split, record.eval].append(result)
    rankings: list[Ranking] = []
    for (_, _, subset), members in sorted(by_split.items()):
        local = group_runs(members)
        references: dict[EvaluationSet, Entry] = {}
        for entry in local:
            if not any(entry.ids == other.ids and other.can_score(entry) for other in references):
                references[EvaluationSet(entry.split, entry.ids)] = entry
        split, has_published = local[0].split, include_published and subset == "test"
        published = []
        if has_published:
            published = load_published_entries(split, required=published_required)
        for evaluation_set in sorted(references, key=lambda s: (-s.row_count, repr(s.ids))):
            entries = list(filter(evaluation_set.can_score, [*local, *published]))
            quoted = evaluation_set.split.dataset.task.quoted if has_published else ()
            rankings += [
                _build_ranking(evaluation_set, metric, references[evaluation_set], entries, quoted)
                for metric in evaluation_set.kind.get_ranking_metrics()
            ]
    return sorted(
        rankings, key=lambda r: (r.task.name, r.split_name != r.task.splits[0], r.split_name)
    )
