"""Generated blocks in Markdown files, each delimited by a pair of HTML comments."""

import inspect
import json
import re
import shlex
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from harness.evaluation.ranking import Ranking, RankingRow
from harness.evaluation.ranking_cells import format_metric_label, format_row_score, format_score
from harness.leaderboard.overview import (
    ScoreMargin,
    TaskRankings,
    find_default_row,
    get_best_outside_data_row,
    get_best_row,
)
from harness.rendering.markdown import escape_markdown, format_markdown_table
from harness.utils import storage
from harness.utils.errors import InputError, make_unknown_name_error

TaskRankingsList = Sequence[TaskRankings]

# A block cannot contain a start marker, so a missing end marker never causes text to be overwritten.
_BLOCK_START_PATTERN = r"<!-- leaderboard(?::[^\n]*?)? -->"
_BLOCK_PATTERN = re.compile(
    rf"(?P<start>{_BLOCK_START_PATTERN})(?P<break>[ \t]*\r?\n)?(?:(?!{_BLOCK_START_PATTERN}).)*?(?P<end><!-- /leaderboard -->)",
    re.DOTALL,
)
_CODE_SPAN_PATTERN = re.compile(r"(^```.*?^```|`[^`\n]*`)", re.DOTALL | re.MULTILINE)
_OUTSIDE_DATA_COLUMN = "Ours with outside data"


def _format_score_with_model(ranking: Ranking, row: RankingRow | None) -> str:
    if row is None:
        return ""
    source = "" if row.records else f", {row.source.split()[-1]}"
    return f"{format_row_score(row, ranking.metric)} ({row.name}{source})"


def _format_outside_data_score(ranking: Ranking) -> str:
    return _format_score_with_model(ranking, get_best_outside_data_row(ranking))


def _format_table(table_rows: list[dict[str, str]]) -> str:
    """Format `table_rows`, omitting the external-data column if it is empty."""
    if not any(row[_OUTSIDE_DATA_COLUMN] for row in table_rows):
        for row in table_rows:
            del row[_OUTSIDE_DATA_COLUMN]
    return format_markdown_table(table_rows)


def _get_marker(row: RankingRow) -> str:
    return " †" if row.outside_data else ""


def _format_marked_table(table_rows: list[dict[str, str]]) -> str:
    """Format `table_rows`, with a footnote if a cell has the marker of external training data."""
    has_marker = any(cell.endswith("†") for row in table_rows for cell in row.values())
    return format_markdown_table(table_rows) + "\n\n† Uses external training data." * has_marker


def render_leaders(tasks: TaskRankingsList) -> str:
    """Render the best row of each task's main ranking, and its margin over the next model."""
    table_rows = []
    for task in tasks:
        ranking, best, margin = task.main_ranking, task.best_row, task.best_row_margin
        cells = {
            "Task": task.spec.name,
            "Property": task.title,
            "Test set": f"{ranking.split_name}, {ranking.test_set_description}",
            "Metric": format_metric_label(ranking.metric),
            "Leader": _format_score_with_model(ranking, best),
            "Next model": _format_score_with_model(ranking, margin.other_row if margin else None),
            "Lead (95% interval)": margin.describe() if margin else "",
            _OUTSIDE_DATA_COLUMN: _format_outside_data_score(ranking),
        }
        table_rows.append(cells)
    return _format_table(table_rows)


def render_headline(tasks: TaskRankingsList) -> str:
    """Render the best local and published rows of main rankings and those with a quoted score."""
    table_rows = []
    for task in tasks:
        for ranking in task.rankings:
            local = get_best_row(ranking, is_local=True)
            published = get_best_row(ranking, is_local=False)
            is_included = ranking is task.main_ranking or any(row.quoted for row in ranking.rows)
            if local and published and is_included and ranking.is_overall:
                cells = {
                    "Task": task.spec.name,
                    "Test set": f"{ranking.split_name}, {ranking.test_set_description}",
                    "Metric": format_metric_label(ranking.metric),
                    "Best here": _format_score_with_model(ranking, local),
                    "Best published": _format_score_with_model(ranking, published),
                    "Ours is": ScoreMargin(ranking, local, published).conclusion,
                    _OUTSIDE_DATA_COLUMN: _format_outside_data_score(ranking),
                }
                table_rows.append(cells)
    return _format_table(table_rows)


def render_leads(tasks: TaskRankingsList, model: str, *baseline_names: str) -> str:
    """Render the margin of `model` over the best published row and each of `baseline_names`."""
    table_rows = []
    for task in tasks:
        ranking, row = task.main_ranking, task.rows_by_model.get((True, model))
        published = get_best_row(ranking, is_local=False)
        if row is None or published is None:
            continue
        cells = {
            "Task": task.spec.name,
            "Metric": format_metric_label(ranking.metric),
            model: format_row_score(row, ranking.metric) + _get_marker(row),
            "Best published": _format_score_with_model(ranking, published),
            "Lead over it": ScoreMargin(ranking, row, published).describe(),
        }
        for name in baseline_names:
            other = task.rows_by_model.get((False, name)) or task.rows_by_model.get((True, name))
            cells[f"Lead over {name}"] = (
                ScoreMargin(ranking, row, other).describe() + _get_marker(other) if other else ""
            )
        table_rows.append(cells)
    if not table_rows:
        raise InputError(f"no main table contains both {model} and a published model")
    return _format_marked_table(table_rows)


def render_grid(tasks: TaskRankingsList, pattern: str) -> str:
    """Render each local model's mean score on the tasks whose names match the glob `pattern`."""
    tasks = [task for task in tasks if fnmatchcase(task.spec.name, pattern)]
    if not tasks:
        raise InputError(f"no task on the leaderboard matches {pattern}")
    models = sorted({name for task in tasks for is_local, name in task.rows_by_model if is_local})
    table_rows = []
    for task in tasks:
        ranking, rows = task.main_ranking, task.rows_by_model
        cells = {"Task": task.spec.name, "Metric": format_metric_label(ranking.metric)}
        table_rows.append(cells | {m: _format_mean(ranking, rows.get((True, m))) for m in models})
    return _format_marked_table(table_rows)


def _format_mean(ranking: Ranking, row: RankingRow | None) -> str:
    if row is None:
        return ""
    metric = ranking.metric
    return format_score(row.means[metric.name], has_unit=metric.unit is not None) + _get_marker(row)


def _find_ranking(tasks: TaskRankingsList, name: str) -> Ranking:
    """Return a task's main table or, for `TASK@N`, its table of N test ids on the same split."""
    tables = {task.spec.name: task.main_ranking for task in tasks}
    for task in tasks:
        for ranking in task.rankings:
            if ranking.is_overall and ranking.split_name == task.main_ranking.split_name:
                tables.setdefault(f"{task.spec.name}@{ranking.evaluation_set.row_count}", ranking)
    if name not in tables:
        raise make_unknown_name_error("task on the leaderboard", name, tables)
    return tables[name]


def _find_row(ranking: Ranking, model: str, option_assignments: Sequence[str]) -> RankingRow | None:
    changed = {}
    for key, _, text in (assignment.partition("=") for assignment in option_assignments):
        try:
            changed[key] = json.loads(text)
        except ValueError:
            changed[key] = text
    rows = [row for row in ranking.local_rows if row.name == model]
    # A rescored row may have had more training rows, so it is only the fallback.
    exact_rows = [row for row in rows if row.source == "run here"]
    return find_default_row(exact_rows, changed) or find_default_row(rows, changed)


def _format_score_with_seed_count(ranking: Ranking, row: RankingRow) -> str:
    seeds = len({record.seed for record in row.records})
    seed_count = f"{seeds} {'seed' if seeds == 1 else 'seeds'}"
    return f"{format_row_score(row, ranking.metric)} ({seed_count}){_get_marker(row)}"


def render_option(tasks: TaskRankingsList, task_name: str, option_assignment: str) -> str:
    """Render each model's score with its default options and with `option_assignment`."""
    ranking, table_rows = _find_ranking(tasks, task_name), []
    for name in dict.fromkeys(row.name for row in ranking.local_rows):
        default = _find_row(ranking, name, [])
        changed = _find_row(ranking, name, [option_assignment])
        if default and changed:
            cells = {"Model": name, "Default": _format_score_with_seed_count(ranking, default)}
            cells[option_assignment] = _format_score_with_seed_count(ranking, changed)
            table_rows.append(cells)
    if not table_rows:
        raise InputError(
            f"no model is on the main table of {task_name} both with and without {option_assignment}"
        )
    return _format_marked_table(table_rows)


def render_score(
    tasks: TaskRankingsList, task_name: str, model: str, *option_assignments: str
) -> str:
    ranking = _find_ranking(tasks, task_name)
    if (row := _find_row(ranking, model, option_assignments)) is None:
        variant = " ".join([model, *option_assignments])
        raise InputError(f"{variant} is not on the main table of {task_name}")
    return escape_markdown(format_row_score(row, ranking.metric))


def render_best_published(tasks: TaskRankingsList, task_name: str) -> str:
    ranking = _find_ranking(tasks, task_name)
    if (row := get_best_row(ranking, is_local=False)) is None:
        raise InputError(f"the main table of {task_name} has no published row")
    return escape_markdown(format_row_score(row, ranking.metric))


def render_scored_ids(tasks: TaskRankingsList, task_name: str) -> str:
    return escape_markdown(_find_ranking(tasks, task_name).test_set_description)


_BLOCK_RENDERERS: dict[str, Callable[..., str]] = {
    "headline": render_headline,
    "leaders": render_leaders,
    "leads": render_leads,
    "grid": render_grid,
    "option": render_option,
    "score": render_score,
    "best-published": render_best_published,
    "scored-ids": render_scored_ids,
}


def _render_block(start_marker: str, tasks: TaskRankingsList) -> str:
    request = start_marker.removeprefix("<!-- leaderboard").removesuffix("-->").lstrip(":")
    try:
        name, *arguments = shlex.split(request) or ["headline"]
    except ValueError as error:
        raise InputError(str(error)) from error
    if name not in _BLOCK_RENDERERS:
        raise make_unknown_name_error("block", name, _BLOCK_RENDERERS)
    signature = inspect.signature(_BLOCK_RENDERERS[name])
    try:
        signature.bind(tasks, *arguments)
    except TypeError as error:
        raise InputError(str(error)) from error
    return _BLOCK_RENDERERS[name](tasks, *arguments)


def render_page_blocks(page_path: Path, tasks: TaskRankingsList) -> bytes | None:
    """Return the content of `page_path` with its blocks regenerated, or None if it has no block.

    Bytes outside the blocks are preserved, and each block uses its start marker's line ending.
    """
    with storage.wrap_read_errors(page_path):
        text = page_path.read_bytes().decode(errors="surrogateescape")
    # Markers in code spans and fences are examples. Mask them with spaces, which preserves offsets.
    masked = _CODE_SPAN_PATTERN.sub(lambda code: code[0].replace("<!--", "    "), text)
    blocks = list(_BLOCK_PATTERN.finditer(masked))
    if len(blocks) < len(re.findall(_BLOCK_START_PATTERN, masked)):
        raise InputError(f"{page_path}: a block is missing its end marker <!-- /leaderboard -->")
    for block in reversed(blocks):
        try:
            content = _render_block(block["start"], tasks)
        except InputError as error:
            raise InputError(f"{page_path}, {block['start']}: {error}") from error
        if line_break := block["break"]:
            content = line_break + f"{content}\n".replace("\n", line_break.lstrip(" \t"))
        text = text[: block.end("start")] + content + text[block.start("end") :]
    return text.encode(errors="surrogateescape") if blocks else None
