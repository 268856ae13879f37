"""The results table of models by test sets, independent of the output format."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas

from harness.evaluation.caveats import format_caveats
from harness.evaluation.footnotes import CaveatsByRow, collect_ranking_caveats, format_caveat_notes
from harness.evaluation.ranking import Ranking, RankingRow, build_rankings
from harness.evaluation.ranking_cells import format_row_score, get_row_metadata
from harness.report.inputs import ReportInputs
from harness.runs.spec import format_option_assignments

TIE_MARKER, OUTSIDE_DATA_MARKER = "*", "†"


@dataclass(frozen=True)
class ResultsCell:
    row: RankingRow
    text: str
    is_best: bool
    is_tied: bool  # with the best

    @property
    def markers(self) -> str:
        return TIE_MARKER * self.is_tied + OUTSIDE_DATA_MARKER * bool(self.row.outside_data)


@dataclass(frozen=True, eq=False)
class ResultsColumn:
    """The scores of all models on one test set and metric."""

    ranking: Ranking
    test_set_name: str  # unique among the test sets
    cells: dict[str, ResultsCell]  # by model, best first
    caveats: CaveatsByRow

    @property
    def metric_label(self) -> str:
        metric = self.ranking.metric
        unit = f" [{metric.unit}]" if metric.unit else ""
        return f"{metric.display_name}{unit} {'↑' if metric.higher_is_better else '↓'}"


def _build_test_set_names(rankings: list[Ranking]) -> list[str]:
    """Name each ranking's test set by its task and non-default details. Targets share the name."""
    names, name_counts = {}, Counter[str]()
    for ranking in (ranking for ranking in rankings if ranking.is_overall):
        split_names = {
            other.split_name for other in rankings if other.task.name == ranking.task.name
        }
        details = [
            ranking.split_name if len(split_names) > 1 else "",
            "validation" if ranking.records[0].eval == "val" else "",
            "" if ranking.is_complete else f"{ranking.evaluation_set.row_count:,} rows",
        ]
        detail = ", ".join(filter(None, details))
        name = f"{ranking.task.name} ({detail})" if detail else ranking.task.name
        name_counts[name] += 1
        count = name_counts[name]
        names[ranking.evaluation_set] = name if count == 1 else f"{name} #{count}"
    return [names[ranking.evaluation_set] for ranking in rankings]


class ResultsTable:
    def __init__(self, report_inputs: ReportInputs, *, include_published: bool) -> None:
        self._report_inputs = report_inputs
        rankings = build_rankings(
            report_inputs.results,
            published_required=include_published,
            include_published=include_published,
        )
        self.columns = [
            ResultsColumn(
                ranking, name, self._build_cells(ranking), collect_ranking_caveats(ranking)
            )
            for ranking, name in zip(rankings, _build_test_set_names(rankings), strict=True)
        ]
        ranks: dict[str, list[float]] = {}
        for column in self.columns:
            for rank, name in enumerate(column.cells):
                ranks.setdefault(name, []).append(rank / len(column.cells))
        self.model_names = sorted(ranks, key=lambda name: sum(ranks[name]) / len(ranks[name]))

    def get_model_name(self, row: RankingRow) -> str:
        if entry := self._report_inputs.get_report_entry(row.entry):
            return entry.name
        return f"{row.name} ({'quoted' if row.quoted else 'published'})"

    def _build_cells(self, ranking: Ranking) -> dict[str, ResultsCell]:
        """Build one column's cells. A sole score, or a score on training data, is not marked best."""
        scored = [row for row in ranking.rows if ranking.metric.name in row.means]
        best = scored[0] if len(scored) > 1 and not ranking.is_scored_on_training_data else None
        return {
            self.get_model_name(row): ResultsCell(
                row, format_row_score(row, ranking.metric), row is best, best in row.tied_rows
            )
            for row in scored
        }

    @property
    def caption(self) -> str:
        cells = [cell for column in self.columns for cell in column.cells.values()]
        sentences = []
        if not any(column.ranking.is_scored_on_training_data for column in self.columns):
            sentences += ["Scores on held-out rows."]
        if any("±" in cell.text for cell in cells):
            has_pooled = any(column.ranking.is_pooled for column in self.columns)
            condition = "without folds" + " or if they are pooled" * has_pooled
            sentences += [f"± is the standard deviation over folds or, {condition}, over seeds."]
        if any(cell.is_best for cell in cells):
            sentences += ["The best score in each column is bold."]
        if any(cell.is_tied for cell in cells):
            sentences += [f"{TIE_MARKER} Not significantly worse than the best (paired test, 95%)."]
        if any(cell.row.outside_data for cell in cells):
            sentences += [f"{OUTSIDE_DATA_MARKER} Uses external training data."]
        return " ".join(sentences)

    @property
    def notes(self) -> list[str]:
        """One note per test set: its split and rows, each model's training, and the caveats."""
        notes = []
        for column in (column for column in self.columns if column.ranking.is_overall):
            ranking, cells = column.ranking, column.cells
            scored_rows = {cell.row for cell in cells.values()}
            description = f"{ranking.split_name} split, {ranking.test_set_description}"
            sentences = [f"{column.test_set_name}: {description}."]
            if len(cells) > 1 and any(cell.row.interval is None for cell in cells.values()):
                if any(cell.row.interval for cell in cells.values()):
                    sentences.append("Quoted scores are not tested for ties.")
                else:
                    sentences.append("Too few groups to test for ties.")
            for name, cell in cells.items():
                if training := _describe_training(cell.row):
                    sentences.append(f"{name}: {training}.")
            caveats = {r: c for r, c in column.caveats.items() if r.records or r in scored_rows}
            sentences += format_caveat_notes(
                caveats, lambda rows: ", ".join(map(self.get_model_name, rows))
            )
            notes.append(" ".join(sentences))
        return notes

    def to_frame(self) -> pandas.DataFrame:
        return pandas.DataFrame(
            _to_frame_row(column, name, cell)
            for column in self.columns
            for name, cell in column.cells.items()
        )


def _describe_training(row: RankingRow) -> str:
    metadata, record = get_row_metadata(row), next(iter(row.records), None)
    seed_count = len(metadata["seeds"])
    details = [
        " ".join(format_option_assignments(record.changed_options)) if record else "",
        f"{seed_count} seeds" if seed_count > 1 else "",
        f"tuned in {record.trials:,} trials{' per fold' * bool(record.search)}"
        if record and record.trials
        else "",
    ]
    return ", ".join(filter(None, details))


def _to_frame_row(column: ResultsColumn, model_name: str, cell: ResultsCell) -> dict[str, Any]:
    ranking, row = column.ranking, cell.row
    metric, metadata = ranking.metric, get_row_metadata(row)
    low, high = row.interval or (None, None)
    return {
        "task": ranking.task.name,
        "split": ranking.split_name,
        "part": ranking.records[0].eval,
        "test_set": column.test_set_name,
        "rows": ranking.evaluation_set.row_count,
        "model": model_name,
        "metric": metric.name,
        "unit": metric.unit or "",
        "score": row.means[metric.name],
        "seed_sd": row.aggregate_scores.seed_stds.get(metric.name),
        "fold_sd": row.aggregate_scores.fold_stds.get(metric.name),
        "interval_low": low,
        "interval_high": high,
        "best": cell.is_best,
        "tied_with_best": cell.is_tied,
        "seeds": len(metadata["seeds"]) or None,
        "trials": max((record.trials for record in row.records), default=None),
        "options": metadata["options"],
        "outside_data": "; ".join(row.outside_data),
        "seconds": metadata["seconds"],
        "pooled": ranking.is_pooled,
        "caveats": " ".join(format_caveats(column.caveats[row])),
    }
