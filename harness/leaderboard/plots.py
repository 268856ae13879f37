"""Charts of a ranking and of its rows."""

from collections.abc import Mapping

import numpy as np

from harness.evaluation.ranking import Ranking, RankingRow
from harness.evaluation.ranking_cells import compute_seconds_per_seed
from harness.kinds.kind import Kind
from harness.kinds.multi_output import MultiOutputKind
from harness.leaderboard.overview import get_best_row
from harness.rendering import plots
from harness.rendering.axes import AxisSpec
from harness.rendering.figures import Chart
from harness.runs.spec import format_seed_and_fold
from harness.utils.arrays import Array

_MIN_COST_POINT_COUNT = 2
_MIN_COST_SECONDS = 0.1  # a log axis cannot show zero


def build_cost_chart(ranking: Ranking, min_row_count: int = _MIN_COST_POINT_COUNT) -> Chart | None:
    metric = ranking.metric
    points = []
    for row in ranking.local_rows:
        if row.rank and metric.name in row.means:
            seconds = max(compute_seconds_per_seed(row) or 0, _MIN_COST_SECONDS)
            points.append((seconds, row.means[metric.name], str(row.rank), row.name))
    if len(points) < min_row_count:
        return None
    score = AxisSpec(metric.display_name, metric.unit, log=not metric.higher_is_better)
    best = get_best_row(ranking, is_local=False)
    reference = best.means[metric.name] if best else None
    return Chart(
        f"{score.name} against cost. Numbers are ranks"
        + ("; the dashed line is the best published score." if best else "."),
        lambda ax: plots.draw_score_against_cost(ax, points, score, reference),
    )


def make_target_charts(
    kind: Kind, target_index: int, labels: Array, outcomes: Mapping[str, Array]
) -> dict[str, Chart]:
    """Return one target's parity and residual charts, or its ROC and calibration charts."""
    target = kind.targets[target_index]
    if not target.classes:
        axis = AxisSpec(target.name, target.unit, log=target.transform is not None)
        predictions = outcomes[kind.prediction_columns()[target_index]]
        y_true, y_pred = plots.select_finite(labels, predictions)
        subject = f"{target.name}, {len(y_true):,} {'row' if len(y_true) == 1 else 'rows'}"
        return {
            "parity": Chart(
                f"Predicted against true {subject}. They are equal on the dashed line.",
                lambda ax: plots.draw_parity(ax, y_true, y_pred, axis),
            ),
            "residuals": Chart(
                f"Residual against predicted {subject}. "
                "Above the dashed line, the prediction is too high.",
                lambda ax: plots.draw_residuals(ax, y_true, y_pred, axis),
            ),
        }
    labeled = ~np.isnan(labels)
    classes = {
        f"{target.name} = {name}": (labels[labeled] == index, outcomes[column][labeled])
        for index, name in list(enumerate(target.classes))[len(target.classes) == 2 :]
        if isinstance(kind, MultiOutputKind)
        and (column := kind.get_column_name(target, f"p_{name}")) in outcomes
    }
    if not classes:
        return {}
    return {
        "roc": Chart(
            "Receiver operating characteristic. Guessing gives the dashed line.",
            lambda ax: plots.draw_roc(ax, classes),
        ),
        "calibration": Chart(
            "Observed share against predicted probability, in bins of about equally many rows. "
            "Calibrated probabilities lie on the dashed line.",
            lambda ax: plots.draw_calibration(ax, classes),
        ),
    }


def build_prediction_charts(ranking: Ranking, row: RankingRow) -> list[Chart]:
    """Return parity charts, or ROC and calibration charts, of the first seed over all folds."""
    if row.entry is None:
        return []
    folds = row.entry.select_outcomes(ranking.evaluation_set.ids)[0]
    scorer = ranking.evaluation_set.scorer
    labels, outcomes = scorer.labels, scorer.pool_outcomes(folds, for_ranking=True)
    notes = [f"{format_seed_and_fold(r.seed, None).capitalize()}." for r in row.records[:1]]
    if len(folds) > 1:
        notes.append(f"The test rows of {len(folds)} folds together.")
    return [
        chart.extend_caption(suffix=" ".join(notes))
        for index, column in enumerate(labels.T)
        for name, chart in make_target_charts(ranking.kind, index, column, outcomes).items()
        if name != "residuals"
    ]


def build_learning_curve_chart(ranking: Ranking, row: RankingRow) -> Chart | None:
    """Return a chart with one line per seed, fold and ensemble member, or None if `row` has no curve."""
    points = [point for run in (row.entry.runs if row.entry else []) for point in run.curve()]
    stages = [point["stage"] for point in points]
    stage = "train" if "train" in stages else next(reversed(stages), None)
    points = [point for point in points if point["stage"] == stage]
    keys = ranking.kind.curve_keys
    if (key := next((key for key in keys if points and key in points[0]), None)) is None:
        return None
    steps, values = plots.select_finite(
        *(np.array([point.get(name) for point in points], float) for name in ("epoch", key))
    )
    reference_band = next(
        (q.curve for q in ranking.task.quoted if q.curve and key == keys[0]), None
    )
    metric = ranking.kind.metrics.get(key.removeprefix("val_"))
    name = metric.display_name if metric and metric.display_name else key.removeprefix("val_")
    subset = "Validation" if key.startswith("val_") else "Training"
    name = f"{subset} {name if name[:2].isupper() else name.lower()}"
    x = AxisSpec("Epoch" if stage == "train" else "Round", log=bool(reference_band))
    y = AxisSpec(name, metric.unit if metric else None, log=not reference_band)
    fit_count = 1 + (np.diff(steps) <= 0).sum()
    caption = f"{y.name} against {x.name.lower()} during training"
    caption += f": a line for each of {fit_count} fits." if fit_count > 1 else "."
    caption += " Shaded: the range of the published study." if reference_band else ""
    caption += " Each run combines several of them." if fit_count > len(row.records) else ""
    return Chart(
        caption, lambda ax: plots.draw_learning_curve(ax, steps, values, x, y, reference_band)
    )
