"""A paired bootstrap test between two entries."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness.data.splitting.folds import Split
from harness.evaluation.bootstrap import MIN_BOOTSTRAP_GROUP_COUNT
from harness.evaluation.caveats import collect_entry_caveats, collect_label_caveats, format_caveats
from harness.evaluation.entries import (
    Entry,
    create_submitted_entry,
    describe_options,
    group_runs,
    load_published_entries,
)
from harness.evaluation.prediction_files import read_prediction_file
from harness.evaluation.ranking import EvaluationSet
from harness.evaluation.ranking_cells import format_score
from harness.evaluation.submissions import get_test_ids
from harness.evaluation.verification import RunVerifier
from harness.kinds.metric import Metric
from harness.models.model import DEFAULT_PRESET
from harness.registry.manager import Plugin
from harness.runs.record import FORMAT_VERSION, RunRecord
from harness.runs.run_directory import Run, find_runs, resolve_run_directories
from harness.runs.spec import TaskSource, format_option_assignments
from harness.utils.errors import InputError, format_error_list, make_unknown_name_error

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        first: The name or path of the first entry.
        second: The name or path of the second entry.
        metric: The name of the metric.
        rows: The number of ids on which both entries were scored.
        first_score: The first entry's mean score over seeds and folds, in the metric's unit.
        second_score: The same for the second entry.
        difference: `second_score - first_score`.
        interval: The 95% interval of `difference`, or None if there are too few groups of rows.
        tie: Whether `interval` contains zero or is None.
        better: The value of `first` or `second` for the better entry, or None if `tie`.
        seeds: Each entry's number of seeds, which is 0 for external predictions.
        pooled: Whether the scores come from the pooled out-of-fold predictions.
        caveats: The caveats of the scores. One that concerns a single entry starts with A or B.
    """

    first: str
    second: str
    metric: str
    rows: int
    first_score: float
    second_score: float
    difference: float
    interval: tuple[float, float] | None
    tie: bool
    better: str | None
    seeds: tuple[int, int]
    pooled: bool = False
    caveats: tuple[str, ...] = ()

    def to_frame(self) -> "DataFrame":
        """Return a DataFrame with one row, and one column per attribute."""
        import pandas

        return pandas.DataFrame([asdict(self)])

    def __str__(self) -> str:
        lines = [
            f"{self.metric} on {self.rows:,} shared ids",
            f"A  {format_score(self.first_score)}  {self.first}",
            f"B  {format_score(self.second_score)}  {self.second}",
            f"B - A = {format_score(self.difference)}",
        ]
        if self.interval is None:
            lines[-1] += (
                f". There are too few groups of rows: a test requires {MIN_BOOTSTRAP_GROUP_COUNT}."
            )
            return "\n".join([*lines, *self.caveats])
        conclusion = "a tie" if self.tie else f"{self.better} is better"
        lines[-1] += f", 95% interval {' to '.join(map(format_score, self.interval))}: {conclusion}"
        if 1 in self.seeds and not self.tie:
            lines.append(
                "An entry has only one seed, so the interval omits its variance over seeds. Run three to claim a lead."
            )
        return "\n".join([*lines, *self.caveats])


def _require_single_entry(entry_name: str, entries: Sequence[Entry]) -> Entry:
    if len(entries) > 1:
        choices = [f"{e.runs[0].path} {describe_options(e.runs[0].record)}" for e in entries]
        title = f"{entry_name} matches more than one entry. Pass one of"
        raise InputError(format_error_list(title, choices))
    return entries[0]


def _get_variant_tags(record: RunRecord) -> set[str]:
    """Return the tags that distinguish a run from its model's default configuration."""
    tags = ({record.preset} - {DEFAULT_PRESET}) | {
        *format_option_assignments(record.changed_options)
    }
    flags = {"tuned": record.trials, "fine-tuned": record.parent}
    return tags | {tag for tag, is_set in flags.items() if is_set}


def _select_runs_by_name(name: str, runs: Sequence[Run]) -> list[Run]:
    """Select the runs that match `name`, which is `MODEL[:TAG]...`. Prefer those with no other tag."""
    model, *requested = [name] if any(run.record.model == name for run in runs) else name.split(":")
    tags = {run.path: _get_variant_tags(run.record) for run in runs}
    matches = [
        run
        for run in runs
        if run.record.model == model and {*requested} <= tags[run.path] | {run.record.preset}
    ]
    return [run for run in matches if tags[run.path] <= {*requested}] or matches


def _resolve_entry(
    name: str, split: Split, subset_name: str, results_directory: Path, verifier: RunVerifier
) -> Entry:
    """Resolve `name` as a prediction file, a published model, or a model in `results_directory`."""
    task = split.dataset.task
    if Path(name).is_file():
        predictions = read_prediction_file(Path(name), split, get_test_ids(split))
        return create_submitted_entry(name, split, predictions)
    published = [entry.name for entry in task.published if entry.split == split.name]
    if name in published:
        return next(e for e in load_published_entries(split, required=True) if e.name == name)
    expected = (task.name, split.name, subset_name)
    all_runs = map(Run.open, find_runs(results_directory))
    runs = [r for r in all_runs if (r.record.task, r.record.split, r.record.eval) == expected]
    if matches := _select_runs_by_name(name, runs):
        return _require_single_entry(name, group_runs(verifier.verify_all(matches)))
    local_names = {
        ":".join([run.record.model, *sorted(_get_variant_tags(run.record))]) for run in runs
    }
    raise make_unknown_name_error("entry", name, {*published, *local_names})


def _build_shared_evaluation_set(first: Entry, second: Entry) -> EvaluationSet:
    common = {fold: sorted({*ids} & {*second.ids.get(fold, ())}) for fold, ids in first.ids.items()}
    evaluation_set = EvaluationSet(first.split, {fold: ids for fold, ids in common.items() if ids})
    if not evaluation_set.ids:
        raise InputError(f"{first.name} and {second.name} have no scored id in common")
    if not evaluation_set.has_same_labels(second.split):
        raise InputError(
            f"Cannot compare {first.name} and {second.name}: they have different labels"
        )
    return evaluation_set


def compare(
    first: str | Path | Run,
    second: str | Path | Run,
    *,
    task: str | None = None,
    split: str | None = None,
    metric: str | None = None,
    results: str | Path = "leaderboard/results",
    plugins: Sequence[Plugin] = (),
) -> Comparison:
    """Test whether two entries' scores differ, by a paired bootstrap on the ids that both have.

    Args:
        first: A run, a directory of seeds or folds, a prediction file, the name of a published
            model, or the name of a model in `results`. Tags after the last select one of the
            model's entries: `hybrid:tuned`, `alignn:paper`, `hybrid:epochs=10`.
        second: The other entry, in any of the same forms.
        task: The name of the task. Required if neither entry is a run.
        split: The name of the split. The default is that of the runs, or the task's first.
        metric: The name of a metric. The default is the one that the leaderboard ranks by.
        results: The directory of runs in which to look up model names.
        plugins: Paths of plugin files, or specs, to register.

    Returns:
        Both scores, their difference and its 95% interval.

    Raises:
        InputError: A name is unknown or ambiguous, or the entries differ in task, split or labels,
            or have no id in common.
        RunError: A run fails verification, or published predictions cannot be downloaded.
    """
    verifier = RunVerifier(plugins)
    names = [str(item.path if isinstance(item, Run) else item) for item in (first, second)]
    entries = {
        n: _require_single_entry(n, group_runs(verifier.verify_all(resolve_run_directories([n]))))
        for n in names
        if Path(n).is_dir()
    }
    records = [entry.runs[0].record for entry in entries.values()]
    if not records and task is None:
        raise InputError(f"--task is required, because neither {names[0]} nor {names[1]} is a run")
    split_name = split or (records[0].split if records else None)
    if task:
        version = records[0].format if records else FORMAT_VERSION
        task_split = verifier.load_split(TaskSource(task=task), split_name, format_version=version)
    else:
        task_split = next(iter(entries.values())).split
    subset = records[0].eval if records else "test"
    expected = (task_split.dataset.task.name, split_name or task_split.name, subset)
    for actual in ((record.task, record.split, record.eval) for record in records):
        if actual != expected:
            raise InputError(
                f"Cannot compare scores on different tasks, splits or subsets: {actual} and {expected}"
            )
    pair = [
        entries.get(name) or _resolve_entry(name, task_split, subset, Path(results), verifier)
        for name in names
    ]
    return _compare_entries(names, pair, metric)


def _describe_caveats(
    evaluation_set: EvaluationSet, entries: Sequence[Entry], metric: Metric
) -> tuple[str, ...]:
    first, second = (collect_entry_caveats(entry, evaluation_set, metric) for entry in entries)
    return (
        *(str(caveat) for caveat in first if caveat in second),
        *(f"A: {caveat}" for caveat in first if caveat not in second),
        *(f"B: {caveat}" for caveat in second if caveat not in first),
    )


def _compare_entries(
    names: Sequence[str], entries: Sequence[Entry], metric_name: str | None
) -> Comparison:
    evaluation_set = _build_shared_evaluation_set(*entries)
    first, second = (evaluation_set.score_entry(entry).means for entry in entries)
    metric_name = metric_name or evaluation_set.kind.get_ranking_metrics()[0].name
    if metric_name not in (available := first.keys() & second.keys()):
        if metric_name in evaluation_set.kind.metrics:
            causes = format_caveats(collect_label_caveats(evaluation_set.scorer))
            summary = f"--metric {metric_name} is undefined for {names[0]} or {names[1]}."
            remedy = f"Pass one of {', '.join(sorted(available))}."
            raise InputError(" ".join([summary, *causes, remedy]))
        raise make_unknown_name_error("metric of both entries", metric_name, available)
    metric = evaluation_set.kind.metrics[metric_name]
    difference = second[metric_name] - first[metric_name]
    interval, is_tie = None, True
    if bootstrap := evaluation_set.bootstrap_entries(metric, entries):
        half_width = float(bootstrap.compute_pairwise_half_widths()[0, 1])
        interval = (difference - half_width, difference + half_width)
        is_tie = bool(bootstrap.compute_tie_matrix()[0, 1])
    seed_counts = [len(entry.predictions_by_seed) if entry.runs else 0 for entry in entries]
    return Comparison(
        first=names[0],
        second=names[1],
        metric=metric_name,
        rows=evaluation_set.row_count,
        first_score=first[metric_name],
        second_score=second[metric_name],
        difference=difference,
        interval=interval,
        tie=is_tie,
        better=None if is_tie else names[(difference > 0) == metric.higher_is_better],
        seeds=(seed_counts[0], seed_counts[1]),
        pooled=evaluation_set.scorer.is_pooled,
        caveats=_describe_caveats(evaluation_set, entries, metric),
    )
