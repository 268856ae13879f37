"""The charts of a report, each paired with the stem of its file name."""

from collections.abc import Iterator

import numpy as np
import pandas

from harness.kinds.metric import Metric
from harness.leaderboard.plots import make_target_charts
from harness.rendering import plots
from harness.rendering.axes import AxisSpec
from harness.rendering.figures import Chart
from harness.report.error_analysis import TargetErrors

NamedChart = tuple[str, Chart]

_MAX_BAR_COUNT = 20
_MIN_ROWS_PER_ELEMENT = 5  # rarer elements are omitted from the chart


def _describe_scored_rows(errors: TargetErrors) -> str:
    record, fold_count = errors.report_entry.record, len(errors.report_entry.entry.ids)
    rows = "Validation rows" if record.eval == "val" else "Test rows"
    rows = "Training rows" if record.scored_on_training_data else rows
    return rows + (f", pooled over {fold_count} folds" if fold_count > 1 else "")


def build_prediction_charts(errors: TargetErrors) -> Iterator[NamedChart]:
    """Yield the first seed's parity and residual charts, or its ROC and calibration charts."""
    entry, index = errors.report_entry, list(errors.kind.targets).index(errors.target)
    suffix = f"{_describe_scored_rows(errors)}, seed {entry.record.seed}."
    scorer, folds = entry.evaluation_set.scorer, entry.entry.select_outcomes(entry.entry.ids)[0]
    outcomes = scorer.pool_outcomes(folds, for_ranking=True)
    charts = make_target_charts(errors.kind, index, scorer.labels[:, index], outcomes)
    for name, chart in charts.items():
        yield name, chart.extend_caption(entry.name, suffix)


def make_error_chart(
    frame: pandas.DataFrame,
    x: AxisSpec,
    y: AxisSpec,
    caption: str = "",
    mean_error: float | None = None,
) -> Chart:
    """Return a bar for each row of an `error_by` frame, with a dashed line at `mean_error`."""
    groups = [f"{row.group} ({row.rows:,})" for row in frame.itertuples()]
    return Chart(
        caption, lambda ax: plots.draw_bars(ax, groups, frame.error, x, y, reference=mean_error)
    )


def build_error_charts(errors: TargetErrors) -> Iterator[NamedChart]:
    target, error_axis = errors.target, errors.error_axis
    by_element = errors.aggregate_by("element")
    common = by_element[by_element.rows >= _MIN_ROWS_PER_ELEMENT]
    truncation = f"the {_MAX_BAR_COUNT} worst of " if len(common) > _MAX_BAR_COUNT else ""
    element_note = f", for {truncation}those in {_MIN_ROWS_PER_ELEMENT} rows or more"
    for name, frame, axis, note in (
        ("element", common.head(_MAX_BAR_COUNT), AxisSpec("Element"), element_note),
        ("element-count", errors.aggregate_by("element-count"), AxisSpec("Number of elements"), ""),
        ("label", errors.aggregate_by("label"), AxisSpec(f"True {target.name}", target.unit), ""),
    ):
        if len(frame) > 1:
            caption = (
                f"{errors.report_entry.name}. {error_axis.name} of {target.name} by "
                f"{axis.name[0].lower()}{axis.name[1:]}{note}. Row counts are in parentheses. "
                f"The dashed line is the mean over all rows. {_describe_scored_rows(errors)}."
            )
            mean_error = float(errors.absolute_errors.mean())
            yield f"error-by-{name}", make_error_chart(frame, error_axis, axis, caption, mean_error)


def make_importance_axis(metric: Metric) -> AxisSpec:
    name = metric.display_name
    name = name if name[:2].isupper() else name[:1].lower() + name[1:]
    direction = "Decrease" if metric.higher_is_better else "Increase"
    return AxisSpec(f"{direction} in {name}", metric.unit)


def make_importance_chart(frame: pandas.DataFrame, x: AxisSpec) -> Chart:
    """Return bars for the most important inputs. `frame` holds one model and one metric."""
    top, y = frame.head(_MAX_BAR_COUNT), AxisSpec("Shuffled input")
    note = f", for the {len(top)} most important of {len(frame)}" if len(frame) > len(top) else ""
    return Chart(
        f"{frame.model.iloc[0]}. {x.name} when one condition or group of features is "
        f"shuffled among the scored rows{note}. Error bars: one standard deviation over shuffles.",
        lambda ax: plots.draw_bars(ax, list(top.input), top.worsening, x, y, errors=top.sd),
    )


def make_size_chart(frame: pandas.DataFrame, y: AxisSpec) -> Chart:
    """Return the score against training size of each model. `frame` holds one metric."""
    models = {
        model: [*rows[["training_rows", "score"]].to_numpy(float).T, np.nan_to_num(rows.fold_sd)]
        for model, rows in frame.groupby("model", sort=False)
    }
    return Chart(
        f"{y.name} against the number of training rows."
        + (" Error bars: one standard deviation over folds." if (frame.fold_sd > 0).any() else ""),
        lambda ax: plots.draw_score_against_size(ax, models, y),
    )
