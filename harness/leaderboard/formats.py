"""The leaderboard as Markdown, CSV, JSON and LaTeX. User-supplied text is escaped in each."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from harness.evaluation.caveats import format_caveats
from harness.evaluation.footnotes import build_footnotes, collect_ranking_caveats
from harness.evaluation.ranking import Ranking, RankingRow
from harness.evaluation.ranking_cells import (
    LEGEND,
    format_table_cells,
    get_row_metadata,
    get_tied_ranks,
)
from harness.leaderboard import markdown_includes
from harness.leaderboard.overview import TaskRankings
from harness.rendering.latex import escape_latex, format_latex_table
from harness.rendering.markdown import escape_markdown, format_markdown_table
from harness.utils import csv_io


def _round_significant(value: float) -> float:
    return float(f"{value:.6g}")  # the last digits of a sum differ between processors


def _to_export_row(ranking: Ranking, row: RankingRow, caveats: list[str]) -> dict[str, Any]:
    low, high = map(_round_significant, row.interval) if row.interval else (None, None)
    stds = {"sd": row.aggregate_scores.seed_stds, "fold_sd": row.aggregate_scores.fold_stds}
    return {
        "task": ranking.task.name,
        "split": ranking.split_name,
        "test_set": ranking.key,
        "test_rows": ranking.evaluation_set.row_count,
        "test_rows_in_split": ranking.split_row_count,
        "folds": len(ranking.records),
        "scored_on_training_data": ranking.is_scored_on_training_data,
        "pooled": ranking.is_pooled,
        "rank": row.rank,
        "tied_with_leader": 1 in get_tied_ranks(row),
        "tied_with": get_tied_ranks(row),
        "model": row.name,
        "source": row.source,
        "entry": row.entry.key if row.entry else "",
        "ranked_by": ranking.metric.name,
        "interval_low": low,
        "interval_high": high,
        **get_row_metadata(row),
        "caveats": caveats,
        **{name: _round_significant(mean) for name, mean in row.means.items()},
        **{
            f"{name}_{suffix}": _round_significant(std if std > 1e-9 * abs(row.means[name]) else 0)
            for suffix, std_by_metric in stds.items()
            for name, std in std_by_metric.items()
        },
    }


class FormattedRanking:
    """A ranking's cells, footnotes and export rows, computed once for all files and pages."""

    def __init__(self, ranking: Ranking) -> None:
        self.ranking = ranking
        self.cells = format_table_cells(ranking)
        caveats_by_row = collect_ranking_caveats(ranking)
        self.caveats = {row: format_caveats(caveats) for row, caveats in caveats_by_row.items()}
        self.footnotes = build_footnotes(ranking, caveats_by_row)
        self.export_rows = [_to_export_row(ranking, row, self.caveats[row]) for row in ranking.rows]

    @cached_property
    def latex(self) -> str:
        caption = escape_latex(" ".join([f"{self.ranking.title}.", *self.footnotes]))
        table = format_latex_table(self.cells, stretch=True)
        return f"\\begin{{table}}\n\\caption{{{caption}}}\n{table}\n\\end{{table}}"


def to_markdown(
    tasks: Sequence[TaskRankings], formatted_rankings: Sequence[FormattedRanking]
) -> str:
    parts = [
        "# Leaderboard",
        "Made by `bench leaderboard build`. First, who leads the main table of each task: the largest "
        "test set with a structure model run here or, if there is none, the one with the most models. "
        "Models that were trained on outside data are left out here.",
        markdown_includes.render_leaders(tasks),
        LEGEND,
    ]
    main_rankings = {task.main_ranking for task in tasks}
    for table in formatted_rankings:
        suffix = " (main table)" if table.ranking in main_rankings else ""
        parts.append(f"## {escape_markdown(table.ranking.title)}{suffix}")
        parts.append(format_markdown_table(table.cells))
        parts += filter(None, [" ".join(map(escape_markdown, table.footnotes))])
    return "\n\n".join(parts) + "\n"


def to_latex(formatted_rankings: Sequence[FormattedRanking]) -> str:
    tables = (table.latex for table in formatted_rankings)
    return "\n\n".join(["% Needs \\usepackage{booktabs,graphicx}.", *tables]) + "\n"


def to_json(formatted_rankings: Sequence[FormattedRanking]) -> str:
    """Serialize the rankings with one row per line, so that a diff shows which rows changed."""
    rows = ",\n".join(json.dumps(row) for table in formatted_rankings for row in table.export_rows)
    return f"[\n{rows}\n]\n"


def to_csv(formatted_rankings: Sequence[FormattedRanking]) -> str:
    rows = [
        {k: " ".join(map(str, v)) if isinstance(v, list) else v for k, v in row.items()}
        for table in formatted_rankings
        for row in table.export_rows
    ]
    header = list(dict.fromkeys(name for row in rows for name in row))
    return csv_io.to_csv(header, ([row.get(name) for name in header] for row in rows))


def render_downloads(stem: str, formatted_rankings: Sequence[FormattedRanking]) -> dict[str, str]:
    """Return the CSV, JSON and LaTeX text of the rankings, by file name."""
    return {
        f"{stem}.csv": to_csv(formatted_rankings),
        f"{stem}.json": to_json(formatted_rankings),
        f"{stem}.tex": to_latex(formatted_rankings),
    }
