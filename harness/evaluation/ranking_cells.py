"""The cells of a ranking as unescaped text. Each output format applies its own escaping."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from harness.evaluation.entries import describe_options
from harness.evaluation.ranking import Ranking, RankingRow
from harness.kinds.metric import Metric
from harness.runs.record import RunRecord
from harness.utils.storage import compute_digest

LEGEND = (
    "A score is the mean ± the standard deviation over folds or, without folds or if they are pooled, over seeds. The 95% "
    "interval counts the draw of test rows, by groups, and the spread between seeds. “Ties” lists the "
    "ranks that a paired test cannot tell from this one. “rescored” rows are stored predictions scored "
    "again on this table's ids. “quoted” rows are published figures for the same test set; they are "
    "not ranked."
)


def format_score(
    value: float, reference_value: float | None = None, *, has_unit: bool = True
) -> str:
    """Format `value` with the decimals that give `reference_value` (or `value`) about four digits."""
    magnitude = abs(reference_value or value)
    if magnitude >= 1e7 or (has_unit and 0 < magnitude < 0.01):
        return f"{value:.{3 if reference_value in (None, value) else 1}e}"
    decimals = max(0, 3 - math.floor(math.log10(magnitude))) if magnitude >= 1 else 4
    return f"{round(value, decimals) + 0.0:.{decimals}f}"


def format_mean_and_std(mean: float, std: float | None, *, has_unit: bool) -> str:
    values = [mean] if std is None else [mean, std]
    return " ± ".join(format_score(value, mean, has_unit=has_unit) for value in values)


def format_row_score(row: RankingRow, metric: Metric) -> str:
    if metric.name not in row.means:
        return ""
    mean, has_unit = row.means[metric.name], metric.unit is not None
    std = (row.aggregate_scores.seed_stds | row.aggregate_scores.fold_stds).get(metric.name)
    if row.quoted and std is None:
        return f"{mean:g}"  # keeps the source's precision
    return format_mean_and_std(mean, std, has_unit=has_unit)


def format_interval(row: RankingRow, metric: Metric) -> str:
    if row.interval is None:
        return "too few groups" if row.entry and metric.name in row.means else ""
    mean, has_unit = row.means[metric.name], metric.unit is not None
    reference = mean if 0.01 <= abs(mean) < 1e7 else None
    return " to ".join(format_score(end, reference, has_unit=has_unit) for end in row.interval)


def format_ranges(numbers: Sequence[int]) -> str:
    """Collapse consecutive integers into ranges: [1, 2, 3, 5] becomes "1–3, 5"."""
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    ranges = [[number for _, number in group] for _, group in groups]
    return ", ".join(f"{r[0]}–{r[-1]}" if len(r) > 1 else str(r[0]) for r in ranges)


def get_tied_ranks(row: RankingRow) -> list[int]:
    return sorted(other.rank for other in row.tied_rows if other.rank)


def format_row_mean(row: RankingRow, metric: Metric) -> str:
    return format_row_score(row, metric).partition(" ± ")[0]


def format_metric_label(metric: Metric) -> str:
    return f"{metric.display_name or metric.name}{f' [{metric.unit}]' if metric.unit else ''}"


def compute_seconds_per_seed(row: RankingRow) -> float | None:
    """Return the mean time of one seed, summed over its folds, or None for a published model."""
    # Unlike sum(), fsum() rounds identically on every Python version.
    total = math.fsum(seconds for record in row.records for seconds in record.seconds.values())
    return total / len(row.entry.predictions_by_seed) if row.entry and row.records else None


def format_version(record: RunRecord) -> str:
    """Format the harness version, the commit, and short hashes of the model's code and the data."""
    data_hash = compute_digest(record.key.rows, record.key.labels.short_hash)
    release = filter(None, [record.versions.get("matharness"), record.commit])
    return " ".join([*release, f"code {record.code[:4]}", f"data {data_hash[:4]}"])


def get_row_metadata(row: RankingRow) -> dict[str, Any]:
    """Return the configuration, cost and provenance of `row`, keyed as in leaderboard.json."""
    records, seconds = row.records, compute_seconds_per_seed(row)
    first = records[0] if records else None
    return {
        "preset": first.preset if first else "",
        "options": describe_options(first) if first else "",
        "outside_data": row.outside_data,
        "seeds": sorted({record.seed for record in records}),
        "train_rows": first and first.coverage.train.used,
        "train_rows_in_split": first and first.coverage.train.total,
        "seconds": None if seconds is None else round(seconds, 1),
        "hardware": "; ".join(sorted({record.hardware.describe() for record in records})),
        "version": format_version(first) if first else "",
        "trials": max((record.trials for record in records), default=None),
        "citation": row.publication.citation if row.publication else "",
    }


def format_row_cells(ranking: Ranking, row: RankingRow) -> dict[str, str]:
    metadata, ranking_metric = get_row_metadata(row), ranking.metric
    others = [
        m for m in ranking.kind.metrics.values() if m.display_name and m.name != ranking_metric.name
    ]
    used, total = metadata["train_rows"], metadata["train_rows_in_split"]
    train_rows = "" if used is None else f"{used:,}" + (f" of {total:,}" if used < total else "")
    return {
        "Rank": str(row.rank or ""),
        "Model": row.name + (" †" if metadata["outside_data"] else ""),
        ranking_metric.display_name: format_row_score(row, ranking_metric),
        "95% interval": format_interval(row, ranking_metric),
        "Ties": format_ranges(get_tied_ranks(row)),
        **{metric.display_name: format_row_score(row, metric) for metric in others},
        "Source": row.source,
        "Preset": metadata["preset"],
        "Options": metadata["options"],
        "Trials": f"{metadata['trials']:,}" if metadata["trials"] else "",
        "Seeds": str(len(metadata["seeds"]) or ""),
        "Training rows": train_rows,
        "Seconds": "" if metadata["seconds"] is None else f"{metadata['seconds']:,.0f}",
        "Hardware": metadata["hardware"],
        "Version": metadata["version"],
    }


def format_table_cells(ranking: Ranking) -> list[dict[str, str]]:
    """Return the cells of every row, omitting columns whose cells are all empty."""
    rows = [format_row_cells(ranking, row) for row in ranking.rows]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    return [{column: row[column] for column in columns} for row in rows]
