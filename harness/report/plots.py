"""The public plot functions. Each draws on an Axes in the caller's style, and returns it."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from pandas import DataFrame

from harness.leaderboard.plots import build_cost_chart, build_learning_curve_chart
from harness.registry.manager import Plugin
from harness.rendering.axes import AxisSpec
from harness.rendering.figures import Chart
from harness.report import charts
from harness.report.error_analysis import iter_target_errors
from harness.report.inputs import ReportInputs, RunsLike
from harness.report.table import ResultsTable
from harness.utils.errors import InputError, format_truncated_list, make_unknown_name_error

_KEYS = ("task", "split", "part")  # the columns that identify a test set


def _draw_chart(chart: Chart, ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    chart.draw(ax)
    return ax


def _load_single_model(runs: RunsLike, plugins: Sequence[Plugin]) -> ReportInputs:
    inputs = ReportInputs(runs, plugins)
    if len(names := [f"{s.name} on {s.record.task}" for s in inputs.report_entries]) > 1:
        received = format_truncated_list(names)
        raise InputError(f"runs must contain one model on one test set, got {received}")
    return inputs


def _plot_predictions(
    name: str, runs: RunsLike, target: str | None, ax: Axes | None, plugins: Sequence[Plugin]
) -> Axes:
    (entry,) = _load_single_model(runs, plugins).report_entries
    by_target = {
        e.target.name: dict(charts.build_prediction_charts(e)) for e in iter_target_errors(entry)
    }
    if not (targets := [key for key in by_target if name in by_target[key]]):
        kind = "classification" if name in ("roc", "calibration") else "regression"
        raise InputError(f"plot_{name} requires a {kind} target; {entry.record.task} has none")
    if target is None and len(targets) > 1:
        raise InputError(f"target is required for a task with several: {', '.join(targets)}")
    if target is not None and target not in targets:
        raise make_unknown_name_error("target", target, targets)
    return _draw_chart(by_target[target or targets[0]][name], ax)


def _validate_frame(frame: DataFrame, columns: Sequence[str], constant: Sequence[str]) -> None:
    """Require `columns`, at least one row, and a single value in each column of `constant`."""
    if frame.empty:
        raise InputError("frame must have at least one row, got 0")
    if missing := [name for name in (*columns, *constant) if name not in frame]:
        raise InputError(f"frame lacks the columns {missing}, got {list(frame)}")
    for name in constant:
        if len(values := list(map(str, frame[name].unique()))) > 1:
            received = format_truncated_list(values)
            raise InputError(f"frame must contain one {name}, got {received}. Filter its rows.")


def plot_parity(
    runs: RunsLike,
    *,
    target: str | None = None,
    ax: Axes | None = None,
    plugins: Sequence[Plugin] = (),
) -> Axes:
    """Plot predictions against labels, with the line y = x.

    Args:
        runs: Runs, or directories of runs, of one model on one test set.
            The scored rows of the first seed are drawn, over all folds.
        target: The name of the target. Required if the task has several.
        ax: The Axes to draw on. By default, a new pyplot figure is created.
        plugins: Plugins that define the task, if they are not installed.

    Returns:
        The Axes that was drawn on.

    Raises:
        InputError: If `runs` contains several models, or `target` selects no regression target.
    """
    return _plot_predictions("parity", runs, target, ax, plugins)


def plot_residuals(
    runs: RunsLike,
    *,
    target: str | None = None,
    ax: Axes | None = None,
    plugins: Sequence[Plugin] = (),
) -> Axes:
    """Plot residuals against predictions; in log10 for a log-transformed target.

    Args:
        runs: Runs, or directories of runs, of one model on one test set.
            The scored rows of the first seed are drawn, over all folds.
        target: The name of the target. Required if the task has several.
        ax: The Axes to draw on. By default, a new pyplot figure is created.
        plugins: Plugins that define the task, if they are not installed.

    Returns:
        The Axes that was drawn on.

    Raises:
        InputError: If `runs` contains several models, or `target` selects no regression target.
    """
    return _plot_predictions("residuals", runs, target, ax, plugins)


def plot_roc(
    runs: RunsLike,
    *,
    target: str | None = None,
    ax: Axes | None = None,
    plugins: Sequence[Plugin] = (),
) -> Axes:
    """Plot the one-vs-rest ROC curve of each class; for two classes, of the second.

    Args:
        runs: Runs, or directories of runs, of one model on one test set.
            The scored rows of the first seed are drawn, over all folds.
        target: The name of the target. Required if the task has several.
        ax: The Axes to draw on. By default, a new pyplot figure is created.
        plugins: Plugins that define the task, if they are not installed.

    Returns:
        The Axes that was drawn on.

    Raises:
        InputError: If `runs` contains several models, or `target` selects no classification target.
    """
    return _plot_predictions("roc", runs, target, ax, plugins)


def plot_calibration(
    runs: RunsLike,
    *,
    target: str | None = None,
    ax: Axes | None = None,
    plugins: Sequence[Plugin] = (),
) -> Axes:
    """Plot observed frequency against predicted probability, in up to 10 quantile bins.

    Args:
        runs: Runs, or directories of runs, of one model on one test set.
            The scored rows of the first seed are drawn, over all folds.
        target: The name of the target. Required if the task has several.
        ax: The Axes to draw on. By default, a new pyplot figure is created.
        plugins: Plugins that define the task, if they are not installed.

    Returns:
        The Axes that was drawn on.

    Raises:
        InputError: If `runs` contains several models, or `target` selects no classification target.
    """
    return _plot_predictions("calibration", runs, target, ax, plugins)


def plot_learning_curve(
    runs: RunsLike, *, ax: Axes | None = None, plugins: Sequence[Plugin] = ()
) -> Axes:
    """Plot the score against the epoch or round, with a line for each seed, fold and member.

    Args:
        runs: Runs, or directories of runs, of one model on one test set.
        ax: The Axes to draw on. By default, a new pyplot figure is created.
        plugins: Plugins that define the task, if they are not installed.

    Returns:
        The Axes that was drawn on.

    Raises:
        InputError: If `runs` contains several models, or recorded no learning curve.
    """
    inputs = _load_single_model(runs, plugins)
    ranking = ResultsTable(inputs, include_published=False).columns[0].ranking
    if (chart := build_learning_curve_chart(ranking, ranking.local_rows[0])) is None:
        raise InputError(f"runs of {inputs.report_entries[0].name} recorded no learning curve")
    return _draw_chart(chart, ax)


def plot_cost(runs: RunsLike, *, ax: Axes | None = None, plugins: Sequence[Plugin] = ()) -> Axes:
    """Plot each model's score against its seconds per run. Points are labeled with their ranks.

    Args:
        runs: Runs, or directories of runs, of any number of models on one test set.
        ax: The Axes to draw on. By default, a new pyplot figure is created.
        plugins: Plugins that define the task, if they are not installed.

    Returns:
        The Axes that was drawn on.

    Raises:
        InputError: If `runs` contains several test sets, or no ranked model.
    """
    table = ResultsTable(ReportInputs(runs, plugins), include_published=False)
    columns = [column for column in table.columns if column.ranking.is_overall]
    if len(columns) != 1 or not (chart := build_cost_chart(columns[0].ranking, 1)):
        names = format_truncated_list([column.test_set_name for column in columns])
        raise InputError(f"runs must contain ranked models on one test set, got {names}")
    return _draw_chart(chart, ax)


def plot_error_by(frame: DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot a bar for the mean error of each group, labeled with its row count.

    Args:
        frame: Rows of `error_by` for one task, model and target. They are drawn from the top down.
        ax: The Axes to draw on. By default, a new pyplot figure is created.

    Returns:
        The Axes that was drawn on.

    Raises:
        InputError: If `frame` is empty, lacks a column, or mixes tasks, models or targets.
    """
    _validate_frame(frame, ["group", "rows", "error", "error_unit"], [*_KEYS, "model", "target"])
    x = AxisSpec("Mean error", frame.error_unit.fillna("").iloc[0])
    return _draw_chart(charts.make_error_chart(frame, x, AxisSpec("Group (rows)")), ax)


def plot_importance(frame: DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot a bar for the permutation importance of each input, with its standard deviation.

    Args:
        frame: Rows of `importance` for one task, model and metric. The first 20 are drawn.
        ax: The Axes to draw on. By default, a new pyplot figure is created.

    Returns:
        The Axes that was drawn on.

    Raises:
        InputError: If `frame` is empty, lacks a column, or mixes tasks, models or metrics.
    """
    _validate_frame(frame, ["input", "worsening", "sd", "unit"], [*_KEYS, "model", "metric"])
    x = AxisSpec(f"Worsening of {frame.metric.iloc[0]}", frame.unit.fillna("").iloc[0])
    return _draw_chart(charts.make_importance_chart(frame, x), ax)


def plot_error_against_size(frame: DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot each model's score against its training row count, with the deviation over folds.

    Args:
        frame: Rows of `error_against_size` for one task and metric, and any number of models.
        ax: The Axes to draw on. By default, a new pyplot figure is created.

    Returns:
        The Axes that was drawn on.

    Raises:
        InputError: If `frame` is empty, lacks a column, or mixes tasks or metrics.
    """
    columns = ["model", "training_rows", "score", "fold_sd", "unit"]
    _validate_frame(frame, columns, [*_KEYS, "metric"])
    y = AxisSpec(frame.metric.iloc[0], frame.unit.fillna("").iloc[0])
    return _draw_chart(charts.make_size_chart(frame, y), ax)
