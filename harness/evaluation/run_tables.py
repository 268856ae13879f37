"""Listings with one row per run. A run of a degenerate fold shows its seed's pooled scores."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from harness.evaluation.caveats import collect_entry_caveats, format_caveats, may_be_degenerate
from harness.evaluation.entries import Entry, group_runs
from harness.evaluation.ranking import EvaluationSet
from harness.evaluation.verification import RunVerifier
from harness.registry.manager import Plugin
from harness.runs.management import RunFilters, RunSummary, find_run_summaries
from harness.runs.record import Scores
from harness.runs.run_directory import Run, RunPaths
from harness.utils.errors import InputError, RunError
from harness.utils.logging import logger

if TYPE_CHECKING:
    from pandas import DataFrame


def _group_by_seed(runs: Iterable[Run]) -> list[list[Run]]:
    """Group the scored runs by seed directory, which holds all folds of one seed."""
    by_directory: dict[Path, dict[Path, Run]] = defaultdict(dict)
    for run in (run for run in runs if run.record.scores):
        by_directory[run.path if run.record.fold is None else run.path.parent][run.path] = run
    return [list(folds.values()) for folds in by_directory.values()]


def _compute_pooled_scores(entry: Entry) -> dict[Path, Scores]:
    """Return the pooled scores of a one-seed `entry` for each of its runs; empty if not pooled."""
    scorer = EvaluationSet(entry.split, entry.ids).scorer
    if not scorer.is_pooled:
        return {}
    (scores,) = scorer.compute_scores(entry.select_outcomes(entry.ids)[0])
    return {run.path: scores for run in entry.runs}


def find_pooled_scores(runs: Iterable[Run], plugins: Sequence[Plugin] = ()) -> dict[Path, Scores]:
    """Return the pooled scores by run path. Labels are read only if a fold may be degenerate."""
    pooled: dict[Path, Scores] = {}
    verifier = RunVerifier(plugins)
    for folds in _group_by_seed(runs):
        if len(folds) > 1 and any(may_be_degenerate(r.record, r.record.scores) for r in folds):
            try:
                for entry in group_runs(verifier.verify_all(folds)):
                    pooled |= _compute_pooled_scores(entry)
            except (InputError, RunError) as error:
                directory = folds[0].path.parent
                reason = str(error).splitlines()[:2][-1].strip()
                logger.warning(f"Cannot pool {directory}, so each fold has its own score: {reason}")
    return pooled


def to_frame(runs: Iterable[Run], *, plugins: Sequence[Plugin] = ()) -> "DataFrame":
    """Tabulate runs and their scores.

    Args:
        runs: Finished runs, such as those that `run` returns.
        plugins: Plugins that define the task, if they are not installed.

    Returns:
        One row per run, with the columns `model`, `preset`, `task`, `split`, `seed` and `fold`,
        one column per metric on the evaluated subset, `seconds` (the total), `path` and `pooled`.
        If a fold has one row or lacks a class, `pooled` is true, and every fold of that seed has
        the scores of their pooled predictions. A column's mean is thus the score in either case.
    """
    import pandas

    runs, names = list(runs), ("model", "preset", "task", "split", "seed", "fold")
    pooled = find_pooled_scores(runs, plugins)
    return pandas.DataFrame(
        {name: getattr(run.record, name) for name in names}
        | pooled.get(run.path, run.record.scores)
        | {"seconds": sum(run.record.seconds.values()), "path": str(run.path)}
        | {"pooled": run.path in pooled}
        for run in runs
    )


def serialize_runs(runs: Sequence[Run], plugins: Sequence[Plugin] = ()) -> list[dict[str, Any]]:
    """Return each run's record with `pooled` and `caveats`. If pooled, its own scores are `fold_metrics`."""
    verifier = RunVerifier(plugins)
    documents = {run.path: run.to_json() | {"pooled": False, "caveats": []} for run in runs}
    for folds in _group_by_seed(runs):
        for entry in group_runs(verifier.verify_all(folds)):
            caveats = format_caveats(collect_entry_caveats(entry))
            pooled = _compute_pooled_scores(entry)
            for run in entry.runs:
                documents[run.path]["caveats"] = caveats
                if scores := pooled.get(run.path):
                    key = "metrics" if run.record.eval == "test" else "val_metrics"
                    changes = {"pooled": True, key: scores, "fold_metrics": run.record.scores}
                    documents[run.path] |= changes
    return list(documents.values())


@dataclass
class ListedRun(RunSummary):
    pooled: bool = False  # whether `score` is that of the seed's pooled folds


def find_listed_runs(paths: RunPaths, filters: Mapping[str, Any]) -> list[ListedRun]:
    listed = [ListedRun(**vars(summary)) for summary in find_run_summaries(paths, filters)]
    folds = [item for item in listed if item.metric and item.fold is not None]
    pooled = find_pooled_scores(Run.open(item.path) for item in folds)
    for item in folds:
        if scores := pooled.get(Path(item.path)):
            item.score, item.pooled = scores[item.metric], True
    return listed


def list_runs(paths: RunPaths = "runs", **filters: Unpack[RunFilters]) -> "DataFrame":
    """List the runs and searches below some directories.

    Args:
        paths: One or more runs, or directories to search recursively.
        **filters: `model`, `task`, `preset`, `split`, `eval`, `seed`, `fold` and `state`. Each is
            a value, a glob pattern such as "jarvis-*", or a list of them. `state` takes no
            pattern: "finished", "replaced", "unfinished", "running", "search" or "damaged".

    Returns:
        One row per run or search that matches all filters, with its `path`, `state`, `score`,
        `seconds`, size in `bytes`, and `pooled`, which is as in `to_frame`.

    Raises:
        InputError: A path is not a directory, or a filter or a state is unknown.
    """
    import pandas

    rows = [item.to_json() for item in find_listed_runs(paths, filters)]
    return pandas.DataFrame(rows, columns=list(ListedRun("", "").to_json()))
