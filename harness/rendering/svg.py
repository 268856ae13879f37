"""A figure as an inline SVG element.

matplotlib's SVG backend writes ids and a style sheet, which collide between the figures of a page,
and an element for each point. This renderer writes neither, and one path for all points.
"""

from typing import Any
from xml.etree import ElementTree

import numpy as np
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_hex, to_rgba
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from harness.rendering.figures import GRID_COLOR, PALETTE, TEXT_COLOR, Chart, open_figure
from harness.rendering.plots import REFERENCE_COLOR
from harness.rendering.text_layout import FONT_SIZE, measure_text

_CSS_VARIABLES = {
    TEXT_COLOR: "ink",
    REFERENCE_COLOR: "faint",
    GRID_COLOR: "rule",
    PALETTE[0]: "accent",
}
_TEXT_ANCHORS = {"left": ("start", 0), "center": ("middle", 0.5), "right": ("end", 1)}


def _format_color(color: Any) -> str:
    code = to_hex(color)
    return f"var(--{_CSS_VARIABLES[code]},{code})" if code in _CSS_VARIABLES else code


class _InlineRenderer(RendererBase):
    """A renderer that appends a 72 dpi figure's paths and text to `root`, without clipping."""

    def __init__(self, figure: Figure, root: ElementTree.Element) -> None:
        super().__init__()
        self._root, self._size = root, (figure.bbox.width, figure.bbox.height)
        self._flip = Affine2D().scale(1, -1).translate(0, self._size[1])
        self._tooltips = {line.get_gid(): line.get_label() for line in figure.axes[0].lines}
        self._gid: str | None = None

    def get_canvas_width_height(self) -> tuple[float, float]:
        return self._size

    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> Any:
        return measure_text(s), FONT_SIZE, 0.22 * FONT_SIZE

    def open_group(self, s: str, gid: Any = None) -> None:
        self._gid = gid

    def _add_path(self, data: str, style: str, alpha: float) -> None:
        style += f";opacity:{alpha:g}" if alpha < 1 else ""
        previous = self._root[-1] if len(self._root) else None
        if self._gid:
            path = ElementTree.SubElement(self._root, "path", d=data, style=style)
            tooltip = str(self._tooltips[self._gid]).replace(r"\$", "$")
            ElementTree.SubElement(path, "title").text = tooltip
        elif previous is not None and not len(previous) and previous.get("style") == style:
            previous.attrib["d"] += data
        elif data:
            ElementTree.SubElement(self._root, "path", d=data, style=style)

    def draw_path(self, gc: Any, path: Path, transform: Any, rgbFace: Any = None) -> None:
        path = path.cleaned(transform + self._flip, remove_nans=True, simplify=path.should_simplify)
        vertices = np.asarray(path.vertices).round(1).tolist()
        data = "".join(
            f"{'M' if code == Path.MOVETO else 'L'}{x:g} {y:g}"
            for (x, y), code in zip(vertices, np.asarray(path.codes), strict=True)
            if code not in (Path.STOP, Path.CLOSEPOLY)
        )
        if rgbFace is not None and not gc.get_linewidth():
            self._add_path(data, f"fill:{_format_color(rgbFace)}", to_rgba(rgbFace)[3])
            return
        color = _format_color(gc.get_rgb())
        style = f"fill:none;stroke:{color};stroke-width:{gc.get_linewidth():g}"
        if (dashes := gc.get_dashes()[1]) is not None:
            style += f";stroke-dasharray:{','.join(f'{length:g}' for length in dashes)}"
        self._add_path(data, style, gc.get_alpha())

    def draw_markers(
        self,
        gc: Any,
        marker_path: Path,
        marker_trans: Any,
        path: Path,
        trans: Any,
        rgbFace: Any = None,
    ) -> None:
        if marker_path is not Path.unit_circle():
            super().draw_markers(gc, marker_path, marker_trans, path, trans, rgbFace)
            return
        # A circle is a zero-length stroke with round caps. Those within one point are merged.
        centers = (trans + self._flip).transform(path.vertices)
        cells = np.unique(np.rint(centers[np.isfinite(centers).all(axis=1)]) @ (1, 1j))
        data = "".join(f"M{cell.real:g} {cell.imag:g}h0" for cell in cells.tolist())
        diameter = 2 * marker_trans.get_matrix()[0, 0]
        style = f"stroke:{_format_color(rgbFace)};stroke-width:{diameter:.2g};stroke-linecap:round"
        # Overlapping parts of one path do not darken each other, so it is more opaque.
        self._add_path(data, style, min(1, 1.5 * gc.get_alpha()))

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: Any,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        # With an anchor, text stays aligned in whichever font the browser uses.
        anchor, fraction = _TEXT_ANCHORS[mtext.get_horizontalalignment() if mtext else "center"]
        shift = fraction * measure_text(s)
        x, y = (round(value, 1) for value in ((x, y - shift) if angle else (x + shift, y)))
        attributes = {"x": f"{x:g}", "y": f"{y:g}", "text-anchor": anchor}
        if angle:
            attributes["transform"] = f"rotate(-90 {x:g} {y:g})"
        ElementTree.SubElement(self._root, "text", attributes).text = s


def render_svg(chart: Chart, width: float = 300.0) -> str:
    """Return an element that inherits the page's font and --ink, --faint, --rule and --accent."""
    with open_figure(chart, width) as figure:
        attributes = {
            "xmlns": "http://www.w3.org/2000/svg",
            "viewBox": f"0 0 {width:g} {figure.bbox.height:g}",
            "role": "img",
            "aria-label": chart.caption,
            "style": f"font-size:{FONT_SIZE:g}px;fill:{_format_color(TEXT_COLOR)};stroke-linejoin:round",
        }
        root, ax = ElementTree.Element("svg", attributes), figure.axes[0]
        ax.patch.set_visible(False)
        ax.draw(_InlineRenderer(figure, root))
    return ElementTree.tostring(root, encoding="unicode")
