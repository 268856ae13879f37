"""Figures of a fixed width and style, as PDF or PNG. They use neither pyplot nor users' rcParams."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from harness.rendering.text_layout import FONT_FAMILY, FONT_SIZE, fit_text, measure_text

TEXT_COLOR, GRID_COLOR = "#111111", "#e4e4e4"
# The Okabe-Ito palette, which color-blind readers can distinguish.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")

# Lengths are in points.
_COLUMN_WIDTH = 240.0  # 85 mm, a journal's column
_LEFT_MARGIN, _RIGHT_MARGIN, _PADDING = 44.0, 14.0, 3.0
_LINE_HEIGHT, _BAR_HEIGHT, _LEGEND_HANDLE_WIDTH = 10.0, 11.0, 26.0
_TICK_WIDTH = 7.0  # a tick mark and its padding
_ASPECT = 0.7

_STYLE: Any = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
_STYLE |= {
    "font.family": [FONT_FAMILY],
    "font.size": FONT_SIZE,
    "axes.titlesize": FONT_SIZE,
    "axes.titley": 1.0,  # a fixed position skips the measurement of every tick label
    "axes.titlepad": 5.0,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": GRID_COLOR,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.6,
    "lines.markeredgewidth": 0.0,
    "legend.borderpad": 0.0,
    "legend.borderaxespad": 0.3,
    "legend.labelspacing": 0.2,
    "path.snap": False,
    "pdf.fonttype": 42,  # journals reject the default Type 3 fonts
}
_STYLE |= dict.fromkeys(
    ["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], TEXT_COLOR
)


@dataclass(frozen=True)
class Chart:
    """A plot that is drawn on demand, and its caption."""

    caption: str
    draw: Callable[[Axes], None]

    def extend_caption(self, prefix: str = "", suffix: str = "") -> "Chart":
        caption = f"{prefix}. {self.caption}" if prefix else self.caption
        return replace(self, caption=f"{caption} {suffix}".rstrip())


def _measure_tick_labels(axis: Any) -> float:
    labels = axis.get_major_formatter().format_ticks(axis.get_majorticklocs())
    return max(map(measure_text, labels), default=0)


def _fit_layout(figure: Figure, ax: Axes, width: float) -> None:
    """Fit the text and set the margins. Constrained layout would double the rendering time."""
    if ax.patches:  # a bar chart
        names = [fit_text(label.get_text(), 0.42 * width) for label in ax.get_yticklabels()]
        ax.set_yticks(ax.get_yticks(), names)
    y_ticks = _measure_tick_labels(ax.yaxis) + _TICK_WIDTH + _PADDING
    right = max(_RIGHT_MARGIN, _measure_tick_labels(ax.xaxis) / 2)
    y_label = ax.get_ylabel()
    for line_count in (1, 2):
        left = max(_LEFT_MARGIN, y_ticks + _LINE_HEIGHT * line_count * bool(y_label) + _PADDING)
        box_width = width - left - right
        box_height = box_width * (ax.get_box_aspect() or _ASPECT)
        if ax.patches:
            box_height = _BAR_HEIGHT * (len(ax.patches) + 0.2)
        ax.set_ylabel(fit_text(y_label, box_height + 2 * _PADDING, wrap=True))
        if "\n" not in ax.get_ylabel():
            break
    ax.set_xlabel(fit_text(ax.get_xlabel(), box_width + 2 * right - _PADDING, wrap=True))
    if title := ax.get_title("left"):
        title = fit_text(title, width - 2 * _PADDING)
        ax.set_title(title, loc="left", x=(_PADDING - left) / box_width)
    legend_texts = legend.get_texts() if (legend := ax.get_legend()) else []
    for text in legend_texts:
        text.set_text(fit_text(text.get_text(), width - left - _LEGEND_HANDLE_WIDTH))
    bottom = _TICK_WIDTH + _LINE_HEIGHT * (2 + ax.get_xlabel().count("\n")) + 2 * _PADDING
    top = 2 * _PADDING + (_LINE_HEIGHT + 1) * (len(legend_texts) + bool(title))
    height = round(bottom + box_height + top)
    figure.set_size_inches(width / 72, height / 72)
    ax.set_position((left / width, bottom / height, box_width / width, box_height / height))
    ax.xaxis.set_label_coords(0.5, -(_TICK_WIDTH + _LINE_HEIGHT + _PADDING) / box_height)
    ax.yaxis.set_label_coords(-y_ticks / box_width, 0.5)


@contextmanager
def open_figure(chart: Chart, width: float) -> Iterator[Figure]:
    """Yield `chart` as a figure `width` points wide. The style applies until the context exits."""
    with matplotlib.rc_context():
        dict.update(matplotlib.rcParams, _STYLE)  # skips the validation of 300 parameters
        box_width = width - _LEFT_MARGIN - _RIGHT_MARGIN
        figure = Figure((width / 72, box_width * _ASPECT / 72), dpi=72)
        ax = figure.add_axes((_LEFT_MARGIN / width, 0, box_width / width, 1))
        chart.draw(ax)
        _fit_layout(figure, ax, width)
        yield figure


def render_chart(chart: Chart, file_format: Literal["pdf", "png"]) -> bytes:
    """Return `chart` as a file 85 mm wide. The same chart always gives the same bytes."""
    metadata = dict.fromkeys(["CreationDate", "Creator"] if file_format == "pdf" else ["Software"])
    with open_figure(chart, _COLUMN_WIDTH) as figure:
        figure.savefig(stream := io.BytesIO(), format=file_format, dpi=300, metadata=metadata)
    return stream.getvalue()
