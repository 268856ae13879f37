"""Axis labels, scales and ticks. Tick labels are plain text: no mathtext and no offset."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, Locator, LogLocator, MaxNLocator, NullLocator

from harness.rendering.text_layout import escape_mathtext, measure_text
from harness.utils.arrays import Array

_MAX_TICKS = 7
_MIN_LABEL_SPACING = 8.0  # points
_MIN_LOG_TICK_RATIO = 5.6  # a log axis with a smaller max / min gets evenly spaced ticks


@dataclass(frozen=True)
class AxisSpec:
    name: str
    unit: str | None = None
    log: bool = False  # ignored if a value is not positive
    integer: bool = False  # restricts ticks to integers

    @property
    def label(self) -> str:
        return escape_mathtext(f"{self.name} [{self.unit}]" if self.unit else self.name)


def _format_tick(value: float, _index: int | None = None) -> str:
    if not value or 1e-4 <= abs(value) < 1e6:
        return f"{value + 0.0:.11g}".replace("-", "−")
    mantissa, exponent = f"{value:.10e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}".replace("-", "−")


class _FittingLocator(Locator):
    """A locator of as many round tick values as fit without overlapping labels."""

    def __init__(self, integer: bool) -> None:
        self._integer = integer

    def _find_ticks(self, low: float, high: float, max_count: int, log: bool) -> Array:
        if log and high > _MIN_LOG_TICK_RATIO * low:
            for multiples in ((1, 2, 5), (1, 3), (1,)):
                values = np.asarray(LogLocator(subs=multiples, numticks=999).tick_values(low, high))
                if len(values := values[(low <= values) & (values <= high)]) <= max_count:
                    break
            return values[:: -(-len(values) // max_count) or 1]
        locator = MaxNLocator(max_count, steps=[1, 2, 5, 10], integer=self._integer, min_n_ticks=1)
        values = np.asarray(locator.tick_values(low, high))
        values[np.abs(values) < 1e-9 * (high - low)] = 0
        return np.asarray(values[(low <= values) & (values <= high)])

    def __call__(self) -> list[float]:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        scale, width = axis.get_transform().transform, axis.axes.bbox.width * 72 / axis.figure.dpi
        for max_count in range(_MAX_TICKS, 0, -1):
            values = self._find_ticks(low, high, max_count, axis.get_scale() == "log")
            if axis.axis_name == "y" or len(values) < 2:
                break
            spacing = width * np.diff(scale(values)).min() / np.ptp(scale(np.array([low, high])))
            if max(measure_text(_format_tick(v)) for v in values) + _MIN_LABEL_SPACING <= spacing:
                break
        return list(values)


def configure_axes(ax: Axes, x: AxisSpec, y: AxisSpec | None = None) -> None:
    """Set the labels, scales and ticks of `ax`, once its data is drawn."""
    for axis, spec, set_scale in ((ax.xaxis, x, ax.set_xscale), (ax.yaxis, y, ax.set_yscale)):
        if spec is None:
            continue
        if spec.log and 0 < axis.get_data_interval()[0] < np.inf:
            set_scale("log")
        axis.set_label_text(spec.label)
        axis.set_major_locator(_FittingLocator(spec.integer))
        axis.set_major_formatter(FuncFormatter(_format_tick))
        axis.set_minor_locator(NullLocator())
    ax.autoscale_view()
