"""The summary that `bench run` prints."""

from collections.abc import Container, Iterator, Sequence
from math import fsum

from tabulate import tabulate

from harness.evaluation.caveats import collect_training_caveats, format_caveats
from harness.evaluation.entries import describe_options
from harness.evaluation.footnotes import build_footnotes
from harness.evaluation.ranking import Ranking, build_rankings
from harness.evaluation.ranking_cells import (
    format_row_score,
    format_table_cells,
)
from harness.evaluation.verification import RunVerifier
from harness.registry.manager import Plugin
from harness.runs.run_directory import SKIPPED_ROWS_FILE, Run
from harness.runs.spec import format_seed_and_fold

_EXCLUDED_COLUMNS = {
    "Preset",
    "Options",
    "Seeds",
    "Training rows",
    "Seconds",
    "Hardware",
    "Version",
}


def summarize_runs(runs: Sequence[Run], plugins: Sequence[Plugin] = ()) -> str:
    """Summarize the seeds and folds of one request, with any comparable published scores."""
    record = runs[0].record
    model = f"{record.model}, preset {record.preset} {describe_options(record)}".rstrip()
    fold = "" if record.fold is None else f" in fold {record.fold}"
    subtitle = f"{model}; {record.coverage.describe()}{fold}"
    notes = collect_run_notes(runs)
    if not record.scores:
        notes = [*format_caveats(collect_training_caveats([run.record for run in runs])), *notes]
        lines = [f"{record.task}: no row was held out, so there is no test score", subtitle, *notes]
        return "\n".join([*lines, "", *(_format_run_line(run, "") for run in runs)])
    ranking = build_rankings(RunVerifier(plugins).verify_all(runs), published_required=False)[0]
    paragraphs = [
        [ranking.title, subtitle],
        [format_text_table(ranking, _EXCLUDED_COLUMNS)],
        [*_iter_score_notes(ranking), *build_footnotes(ranking), *notes],
        [_format_run_line(run, "" if ranking.is_pooled else ranking.metric.name) for run in runs],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def collect_run_notes(runs: Sequence[Run]) -> list[str]:
    """Return the messages from parsing the data, and the path of the list of skipped rows."""
    notes = list(dict.fromkeys(runs[0].record.remarks))
    if count := runs[0].record.skipped_rows:
        notes.append(f"Skipped rows ({count:,}) are listed in {runs[0].path / SKIPPED_ROWS_FILE}.")
    return notes


def format_text_table(ranking: Ranking, excluded_columns: Container[str]) -> str:
    cells = format_table_cells(ranking)
    columns = [name for name in cells[0] if name not in excluded_columns]
    return tabulate(
        [[row[name] for name in columns] for row in cells], columns, disable_numparse=True
    )


def _iter_score_notes(ranking: Ranking) -> Iterator[str]:
    row = ranking.local_rows[0]
    extra = [m for m in ranking.kind.metrics.values() if not m.display_name and m.name in row.means]
    if extra:
        yield f"Also: {', '.join(f'{m.name} {format_row_score(row, m)}' for m in extra)}."


def _format_run_line(run: Run, metric_name: str) -> str:
    record = run.record
    value = record.scores.get(metric_name)
    score = "" if value is None else f"{metric_name} {value:.4g}, "
    cost = f"{fsum(record.seconds.values()):,.0f} s on {record.hardware.gpu or 'the CPU'}"
    status = f"{'reused from' if run.reused else 'saved in'} {run.path}"
    return f"{format_seed_and_fold(record.seed, record.fold).capitalize()}: {score}{cost}, {status}"
