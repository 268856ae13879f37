"""The caveats of a score, as one list that the terminal, reports, exports and the site render."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from harness.data.overlap import find_duplicate_ids
from harness.evaluation.entries import Entry, group_runs
from harness.evaluation.ranking import EvaluationSet, Ranking, RankingRow
from harness.evaluation.ranking_cells import format_score
from harness.evaluation.verification import VerifiedRun
from harness.kinds.metric import Metric
from harness.kinds.pooling import FoldScorer
from harness.runs.migrations.v1_ids import get_migrated_ids
from harness.runs.record import RunRecord


@dataclass(frozen=True)
class Caveat:
    """A fact that a reader needs in order to interpret a score."""

    kind: str  # docs/leaderboard.md lists the values
    message: str
    score_label: str = ""  # introduces `score_text`
    score_text: str = ""  # an alternative score, which differs between models with one `message`

    def __str__(self) -> str:
        score = f" {self.score_label} {self.score_text}." if self.score_text else ""
        return self.message + score


def format_caveats(caveats: Iterable[Caveat]) -> list[str]:
    return list(map(str, caveats))


def collect_label_caveats(scorer: FoldScorer, subset_name: str = "test") -> list[Caveat]:
    """Return the caveats that depend only on the labels, and so apply to every model."""
    messages = scorer.kind.describe_missing_labels(scorer.labels, subset_name)
    caveats = [Caveat("missing_labels", message) for message in messages]
    if scorer.is_pooled:
        message = (
            f"Scores come from the pooled out-of-fold predictions of {len(scorer.folds):,} folds, "
            f"because {scorer.pooling_reason}."
        )
        caveats.append(Caveat("pooled", message))
    return caveats


def _collect_external_data_caveats(sources: Sequence[str]) -> list[Caveat]:
    message = f"The model was also trained on {'; '.join(sources)}."
    return [Caveat("external_data", message)] if sources else []


def collect_training_caveats(records: Sequence[RunRecord]) -> list[Caveat]:
    """Return the caveats of one model's runs that hold whichever rows are scored."""
    first, caveats = records[0], []
    if (train := first.coverage.train).used < train.total:
        fold = "" if first.fold is None else f" in fold {first.fold}"
        message = f"Trained on {train.used:,} of {train.total:,} rows{fold}."
        caveats.append(Caveat("partial_coverage", message))
    if first.skipped_rows:
        caveats.append(Caveat("skipped_rows", f"Invalid rows skipped: {first.skipped_rows:,}."))
    if first.conditions:
        names = ", ".join(condition.name for condition in first.conditions)
        caveats.append(Caveat("conditions", f"The inputs include the conditions {names}."))
    for record in records:
        if record.parent:
            prefix = "" if record.fold is None else f"Fold {record.fold}: "
            suffix = " The leaderboard rejects this run." * (not record.is_free_of_parent_overlap)
            caveats.append(Caveat("parent", f"{prefix}{record.parent.describe()}{suffix}"))
    return list(dict.fromkeys([*caveats, *_collect_external_data_caveats(first.outside_data)]))


def _iter_coverage_caveats(
    evaluation_set: EvaluationSet, records: Sequence[RunRecord]
) -> Iterator[Caveat]:
    by_fold = {record.fold: record for record in records if record.fold in evaluation_set.ids}
    first, used = records[0], evaluation_set.row_count
    total = sum(getattr(record.coverage, first.eval).total for record in by_fold.values())
    if used < total:
        yield Caveat("partial_coverage", f"Scored on {used:,} of {total:,} {first.eval} rows.")
    if len(by_fold) < first.folds:
        yield Caveat("partial_coverage", f"Scored on {len(by_fold):,} of {first.folds:,} folds.")
    if first.scored_on_training_data:
        yield Caveat("training_rows", "The scored rows are training rows.")


def _score_without_duplicates(entry: Entry, metric: Metric) -> float | None:
    records = [run.record for run in entry.runs]
    scores = [r.copies.metrics_without if r.copies else r.scores for r in records]
    if len(entry.ids) == 1 or not any(may_be_degenerate(records[0], fold) for fold in scores):
        values = [value for fold in scores if (value := fold.get(metric.name)) is not None]
        return fmean(values) if values else None
    # The recorded scores of folds cannot be pooled, so identify the duplicates again.
    novel_ids = {}
    for run in entry.runs[: len(entry.ids)]:
        ids = set(entry.ids[run.record.fold])
        if run.record.copies:
            train_ids = get_migrated_ids(run)["train"]
            ids -= set(find_duplicate_ids(entry.split.dataset, train_ids, sorted(ids)))
        if ids:
            novel_ids[run.record.fold] = sorted(ids)
    if not novel_ids:
        return None
    return EvaluationSet(entry.split, novel_ids).score_entry(entry).means.get(metric.name)


def may_be_degenerate(record: RunRecord, scores: Mapping[str, float | None]) -> bool:
    """Return False if the `scores` of a fold of `record` show, without labels, that it is regular."""
    is_multiclass = any(len(target.classes) > 2 for target in record.goal.targets)
    row_count = getattr(record.coverage, record.eval).used
    return is_multiclass or row_count == 1 or not scores or None in scores.values()


def _iter_duplicate_caveats(
    evaluation_set: EvaluationSet, entry: Entry, metric: Metric
) -> Iterator[Caveat]:
    records = [run.record for run in entry.runs[: len(entry.ids)]]
    if not (count := sum(record.copies.count for record in records if record.copies)):
        return
    total, subset = sum(map(len, entry.ids.values())), records[0].eval
    message = f"{count:,} of {total:,} {subset} rows duplicate a training row"
    if entry.ids != evaluation_set.ids:
        yield Caveat("duplicates", f"{message}, counted before rescoring on fewer rows.")
        return
    score = _score_without_duplicates(entry, metric)
    score_text = "" if score is None else format_score(score)
    label = f"Without them, {metric.display_name or metric.name} is"
    yield Caveat("duplicates", f"{message}.", label, score_text)


def collect_entry_caveats(
    entry: Entry, evaluation_set: EvaluationSet | None = None, metric: Metric | None = None
) -> list[Caveat]:
    """Return the caveats of a score. The defaults are all ids of `entry` and the ranking metric."""
    evaluation_set = evaluation_set or EvaluationSet(entry.split, entry.ids)
    metric = metric or evaluation_set.kind.get_ranking_metrics()[0]
    if not (records := [run.record for run in entry.runs]):
        sources = entry.published.outside_data if entry.published else ()
        caveats = collect_label_caveats(evaluation_set.scorer)
        return caveats + _collect_external_data_caveats(sources)
    return [
        *([Caveat("split_leak", entry.split_leak)] if entry.split_leak else []),
        *(Caveat("misread_data", note) for note in entry.misread_notes),
        *collect_label_caveats(evaluation_set.scorer, records[0].eval),
        *_iter_coverage_caveats(evaluation_set, records),
        *_iter_duplicate_caveats(evaluation_set, entry, metric),
        *collect_training_caveats(records),
    ]


def collect_row_caveats(ranking: Ranking, row: RankingRow) -> list[Caveat]:
    if row.entry is None:
        return _collect_external_data_caveats(row.outside_data)
    caveats = collect_entry_caveats(row.entry, ranking.evaluation_set, ranking.metric)
    if row.records:
        return caveats
    return [*_iter_coverage_caveats(ranking.evaluation_set, ranking.records), *caveats]


def describe_run_caveats(results: Iterable[VerifiedRun]) -> list[str]:
    """Return the caveats of one model's runs as sentences, prefixed by the task if there are several."""
    entries = group_runs(results)
    tasks = [entry.split.dataset.task.name for entry in entries]
    sentences = (
        f"{task}: {caveat}" if len(set(tasks)) > 1 else str(caveat)
        for task, entry in zip(tasks, entries, strict=True)
        for caveat in collect_entry_caveats(entry)
    )
    return list(dict.fromkeys(sentences))
