"""Each type of plot, drawn from arrays onto a matplotlib Axes. Non-finite points are omitted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from harness.rendering.axes import AxisSpec, configure_axes
from harness.rendering.text_layout import compute_label_positions, escape_mathtext
from harness.utils.arrays import Array

ClassProbabilities = Mapping[str, tuple[Array, Array]]  # class name -> (y_true, y_prob)

REFERENCE_COLOR = "#666666"

_REFERENCE_STYLE: dict[str, Any] = {"color": REFERENCE_COLOR, "linewidth": 0.8, "dashes": (4, 3)}
# Dash patterns distinguish the series in grayscale print.
_LINE_STYLES = ("-", (0, (4, 1.2)), (0, (1, 1)), (0, (4, 1.2, 1, 1.2)), (0, (7.5, 1.7)))
_MAX_VECTOR_POINTS = 10_000
_MAX_CALIBRATION_BINS = 10
_MIN_ROWS_PER_BIN = 10
_MAX_LABELED_POINTS = 20
_MAX_OFFSET_WITHOUT_LEADER = 15.0  # points


def select_finite(*columns: ArrayLike) -> list[Array]:
    """Return `columns` without the rows in which any of them is NaN or infinite."""
    table = np.array(columns, float)
    return list(table[:, np.isfinite(table).all(axis=0)])


def _draw_points(ax: Axes, x: ArrayLike, y: ArrayLike) -> None:
    x, y = select_finite(x, y)
    size = float(np.interp(np.log10(len(x) or 1), [1.5, 4], [3.6, 1.4]))
    rasterized = len(x) > _MAX_VECTOR_POINTS
    ax.plot(x, y, "o", markersize=size, markeredgewidth=0, alpha=0.5, rasterized=rasterized)


def _draw_series(ax: Axes, series: Mapping[str, Sequence[Any]], marker: str = "") -> None:
    """Draw a line for each (x, y) or (x, y, y_error), with a legend above the Axes."""
    lines = []
    for index, (name, (x, y, *y_error)) in enumerate(series.items()):
        style = _LINE_STYLES[index % len(_LINE_STYLES)]
        lines += ax.plot(x, y, marker=marker, linestyle=style, label=escape_mathtext(name))
        if y_error:
            ax.errorbar(x, y, y_error[0], fmt="none", ecolor=lines[-1].get_color(), elinewidth=0.8)
    if lines:  # with explicit handles, a name may start with an underscore
        ax.legend(handles=lines, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)


def _draw_diagonal(ax: Axes, low: float = 0, high: float = 1) -> None:
    high = high if high > low else low + (abs(low) or 1)
    ax.axline((low, low), (high, high), **_REFERENCE_STYLE)
    ax.set_box_aspect(1)


def draw_parity(ax: Axes, y_true: ArrayLike, y_pred: ArrayLike, target: AxisSpec) -> None:
    """Draw predictions against labels, with the line y = x."""
    points = np.array(select_finite(y_true, y_pred))
    _draw_points(ax, *points)
    _draw_diagonal(ax, *((points.min(), points.max()) if points.size else ()))
    x, y = (replace(target, name=f"{prefix} {target.name}") for prefix in ("True", "Predicted"))
    configure_axes(ax, x, y)


def draw_residuals(ax: Axes, y_true: ArrayLike, y_pred: ArrayLike, target: AxisSpec) -> None:
    """Draw residuals against predictions; in log10 if `target.log`."""
    y_true, y_pred = select_finite(y_true, y_pred)
    if target.log:
        residuals, y = np.log10(y_pred) - np.log10(y_true), AxisSpec("log10(predicted / true)")
    else:
        residuals, y = y_pred - y_true, AxisSpec("Predicted − true", target.unit)
    _draw_points(ax, y_pred, residuals)
    ax.axhline(0, **_REFERENCE_STYLE)
    configure_axes(ax, replace(target, name=f"Predicted {target.name}"), y)


def draw_roc(ax: Axes, classes: ClassProbabilities) -> None:
    """Draw a one-vs-rest ROC curve for each class that has positive and negative rows."""
    from sklearn.metrics import roc_curve

    finite = {name: select_finite(*columns) for name, columns in classes.items()}
    _draw_diagonal(ax)
    _draw_series(ax, {n: roc_curve(*c)[:2] for n, c in finite.items() if len(np.unique(c[0])) == 2})
    configure_axes(ax, AxisSpec("False positive rate"), AxisSpec("True positive rate"))


def _compute_calibration(y_true: Array, y_prob: Array) -> tuple[Array, Array]:
    """Return the mean `y_prob` and `y_true` of quantile bins. Equal probabilities share a bin."""
    y_true, y_prob = select_finite(y_true, y_prob)
    bin_count = np.clip(len(y_prob) // _MIN_ROWS_PER_BIN, 2, _MAX_CALIBRATION_BINS)
    bins = np.searchsorted(np.sort(y_prob), y_prob) * bin_count // max(len(y_prob), 1)
    _, bins, sizes = np.unique(bins, return_inverse=True, return_counts=True)
    return np.bincount(bins, y_prob) / sizes, np.bincount(bins, y_true) / sizes


def draw_calibration(ax: Axes, classes: ClassProbabilities) -> None:
    """Draw the observed frequency of each class against its predicted probability."""
    _draw_diagonal(ax)
    _draw_series(ax, {name: _compute_calibration(*pair) for name, pair in classes.items()}, "o")
    configure_axes(ax, AxisSpec("Predicted probability"), AxisSpec("Observed frequency"))


def draw_learning_curve(
    ax: Axes,
    steps: ArrayLike,
    scores: ArrayLike,
    x: AxisSpec,
    y: AxisSpec,
    published_range: Mapping[int, tuple[float, float]] | None = None,
) -> None:
    """Draw scores against steps. A new line starts wherever `steps` does not increase."""
    steps, scores = select_finite(steps, scores)
    if published_range:
        low, high = np.transpose(list(published_range.values()))
        ax.fill_between(list(published_range), low, high, color=REFERENCE_COLOR, alpha=0.25, lw=0)
    starts = np.flatnonzero(np.diff(steps) <= 0) + 1
    marker = "o" if 1 in np.diff([0, *starts, len(steps)]) else ""
    ax.plot(np.insert(steps, starts, np.nan), np.insert(scores, starts, np.nan), marker=marker)
    configure_axes(ax, replace(x, integer=True), y)


def draw_score_against_size(ax: Axes, models: Mapping[str, Sequence[Array]], y: AxisSpec) -> None:
    """Draw a line with error bars for each model's (row counts, scores, standard deviations)."""
    _draw_series(ax, models, "o")
    configure_axes(ax, AxisSpec("Training rows", log=True, integer=True), y)


def draw_score_against_cost(
    ax: Axes,
    points: Sequence[tuple[float, float, str, str]],
    y: AxisSpec,
    best_published: float | None = None,
) -> None:
    """Draw (seconds, score, rank, model name) points, and label the first 20 with their ranks."""
    labeled, unlabeled = points[:_MAX_LABELED_POINTS], points[_MAX_LABELED_POINTS:]
    if unlabeled:
        _draw_points(ax, [point[0] for point in unlabeled], [point[1] for point in unlabeled])
    if best_published is not None:
        ax.axhline(best_published, **_REFERENCE_STYLE)
    for index, (seconds, score, _, name) in enumerate(labeled):
        label, gid = escape_mathtext(name), f"point-{index}"
        ax.plot(seconds, score, "oC0", markersize=5, markeredgewidth=0, label=label, gid=gid)
    configure_axes(ax, AxisSpec("Time per run", "s", log=True), y)
    xy, ranks = np.reshape([p[:2] for p in labeled], (-1, 2)), [p[2] for p in labeled]
    points_per_pixel = 72 / ax.figure.dpi
    positions = (ax.transData.transform(xy) - ax.bbox.min) * points_per_pixel
    box_size = np.array(ax.bbox.size) * points_per_pixel
    offsets = compute_label_positions(positions, ranks, box_size) - positions
    leader = {"arrowstyle": "-", "color": REFERENCE_COLOR, "lw": 0.4, "shrinkA": 5, "patchA": None}
    for point, rank, offset in zip(xy, ranks, offsets, strict=True):
        arrow = leader if np.hypot(*offset) > _MAX_OFFSET_WITHOUT_LEADER else None
        style: dict[str, Any] = {"ha": "center", "va": "center_baseline", "arrowprops": arrow}
        ax.annotate(rank, point, offset, textcoords="offset points", **style)


def draw_bars(
    ax: Axes,
    categories: Sequence[str],
    values: ArrayLike,
    x: AxisSpec,
    y: AxisSpec,
    *,
    errors: ArrayLike | None = None,
    reference: float | None = None,
) -> None:
    """Draw horizontal bars from the top down, with a dashed line at `reference`."""
    rows = range(len(categories))
    ax.use_sticky_edges = False
    ax.barh(rows, values, 0.64, xerr=errors, error_kw={"lw": 0.8, "ecolor": ax.title.get_color()})
    if reference is not None:
        ax.axvline(reference, **_REFERENCE_STYLE)
    ax.set_yticks(rows, list(map(escape_mathtext, categories)))
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.grid(False, axis="y")
    ax.set_title(y.label, loc="left")  # a rotated label would be taller than a few bars
    configure_axes(ax, x)
