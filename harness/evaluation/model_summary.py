"""The summary table of a multi-model run or a sweep."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from harness.evaluation.caveats import collect_row_caveats, format_caveats
from harness.evaluation.entries import describe_options
from harness.evaluation.footnotes import build_footnotes
from harness.evaluation.ranking import Ranking, RankingRow, build_rankings
from harness.evaluation.ranking_cells import (
    compute_seconds_per_seed,
    get_tied_ranks,
)
from harness.evaluation.run_summary import collect_run_notes, format_text_table
from harness.evaluation.verification import RunVerifier
from harness.registry.manager import Plugin
from harness.runs.multi_model import ModelSelector, MultiModelResult, run_multiple_models
from harness.runs.request import RunArguments, TaskLike, add_inline_specs
from harness.runs.run_directory import Run, open_runs
from harness.runs.spec import cache_custom_task

if TYPE_CHECKING:
    from pandas import DataFrame


def select_covering_rankings(runs: Sequence[Run], plugins: Sequence[Plugin] = ()) -> list[Ranking]:
    """Select rankings that together contain every entry, preferring those with the most entries."""
    results = RunVerifier(plugins).verify_all(run for run in runs if run.record.scores)
    overall = [r for r in build_rankings(results, published_required=False) if r.is_overall]
    selected, covered = [], set[Any]()
    for ranking in sorted(overall, key=lambda ranking: -len(ranking.local_rows)):
        if entries := {row.entry for row in ranking.local_rows} - covered:
            selected.append(ranking)
            covered |= entries
    return [ranking for ranking in overall if ranking in selected]


def _iter_paragraphs(result: MultiModelResult, plugins: Sequence[Plugin]) -> Iterator[list[str]]:
    for ranking in select_covering_rankings(result.runs, plugins):
        rows = ranking.local_rows
        excluded = ["Hardware", "Version"]
        if len({row.records[0].preset for row in rows}) == 1:
            excluded.append("Preset")
        if len({len({record.seed for record in row.records}) for row in rows}) == 1:
            excluded.append("Seeds")
        if all(row.source == "run here" for row in ranking.rows):
            excluded.append("Source")
        yield [ranking.title]
        yield [format_text_table(ranking, excluded)]
        runs = [run for row in rows if row.entry for run in row.entry.runs]
        yield [*build_footnotes(ranking), *collect_run_notes(runs)]
    yield [f"No row was held out for {run.path}" for run in result.runs if not run.record.scores]
    for title, reasons in (("Not run", result.incompatible), ("Failed", result.failed)):
        lines = [f"  {name}: {text.removeprefix(f'{name} ')}" for name, text in reasons.items()]
        yield [f"{title}:", *lines] if lines else []


def format_multi_model_result(result: MultiModelResult, plugins: Sequence[Plugin] = ()) -> str:
    return "\n\n".join("\n".join(lines) for lines in _iter_paragraphs(result, plugins) if lines)


def _to_frame_row(ranking: Ranking, row: RankingRow) -> dict[str, Any]:
    first, (low, high) = row.records[0], row.interval or (None, None)
    return {
        "rank": row.rank,
        "model": row.name,
        "status": "done",
        "metric": ranking.metric.name,
        "score": row.means.get(ranking.metric.name),
        "low": low,
        "high": high,
        "ties": get_tied_ranks(row),
        "seconds": compute_seconds_per_seed(row),
        **row.means,
        "task": first.task,
        "split": first.split,
        "scored_rows": ranking.evaluation_set.row_count,
        "pooled": ranking.is_pooled,
        "caveats": format_caveats(collect_row_caveats(ranking, row)),
        "preset": first.preset,
        "options": describe_options(first),
        "trials": first.trials,
        "runs": [str(run.path) for run in row.entry.runs] if row.entry else [],
        "reason": "",
    }


def _to_frame(result: MultiModelResult, plugins: Sequence[Plugin]) -> "DataFrame":
    import pandas

    rankings = select_covering_rankings(result.runs, plugins)
    rows = [_to_frame_row(ranking, row) for ranking in rankings for row in ranking.local_rows]
    rows += [
        {"model": run.record.model, "status": "done", "runs": [str(run.path)], "reason": ""}
        for run in result.runs
        if not run.record.scores
    ]
    for status, reasons in (("unfit", result.incompatible), ("failed", result.failed)):
        rows += [
            {"model": name, "status": status, "reason": text} for name, text in reasons.items()
        ]
    return pandas.DataFrame(rows)


@cache_custom_task()
def run_models(
    models: ModelSelector, task: TaskLike | None = None, **arguments: Unpack[RunArguments]
) -> "DataFrame":
    """Run several models on one task, and rank them. A model that fails does not stop the others.

    Args:
        models: Model names or specs, a comma-separated string of names, or "all".
        task: A task, as in `run`. Omit it to pass `data`.
        **arguments: Any keyword argument of `run`. Each key of `options` applies to the models
            that have that option.

    Returns:
        One row per model, best first, with `rank`, `model`, `status`, `score`, its interval
        (`low`, `high`), `ties`, `seconds`, every metric, `pooled`, `caveats` and `runs`. A model
        whose `status` is "unfit" or "failed" has a `reason`.

    Raises:
        InputError: An argument or the data is invalid, or no model supports the task.
    """
    result = run_multiple_models(models, task, **arguments)
    return _to_frame(result, add_inline_specs(arguments.get("plugins", ()), task))


def rank_runs(runs: Iterable[str | Path | Run], *, plugins: Sequence[Plugin] = ()) -> "DataFrame":
    """Rank existing runs.

    Args:
        runs: Runs, run directories, or directories that contain runs.
        plugins: Paths of plugin files, or specs, to register.

    Returns:
        A table with the columns of `run_models`: one row per entry, best first within each test
        set. Runs without a score come last.

    Raises:
        InputError: A path contains no finished run, or a run's record is unreadable.
        RunError: A run fails verification.
    """
    return _to_frame(MultiModelResult(open_runs(runs)), plugins)
