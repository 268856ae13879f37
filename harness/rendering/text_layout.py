"""Text measurement, truncation and label placement. Lengths are in points."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ft2font import LoadFlags

from harness.utils.arrays import Array

FONT_FAMILY = "DejaVu Sans"  # bundled with matplotlib, so every machine renders the same glyphs
FONT_SIZE = 8.0

_MARKER_RADIUS = 3.0
_ANGLES = np.radians([0, 180, 45, 135, -45, -135, 90, -90, 22, 158, -22, -158])
_DISTANCES = np.arange(_MARKER_RADIUS + 1, 120, 6)
_MAX_CANDIDATES = 24


def escape_mathtext(text: str) -> str:
    """Return `text` as one line that matplotlib renders literally."""
    printable = "".join(c if c.isprintable() else " " for c in text)
    return " ".join(printable.split()).replace("$", r"\$")


@cache
def _measure_character(character: str) -> float:
    font = get_font(findfont(FontProperties(family=FONT_FAMILY, style="normal", weight="normal")))
    font.set_size(FONT_SIZE, 72)
    glyph = font.load_glyph(font.get_char_index(ord(character)), LoadFlags.NO_HINTING)
    return max(glyph.linearHoriAdvance / 65536, 0 if character.isascii() else FONT_SIZE)


def measure_text(text: str) -> float:
    """Return the width of `text` at FONT_SIZE."""
    return math.fsum(map(_measure_character, text))


def _truncate_text(text: str, max_width: float) -> str:
    """Replace the middle of `text` with an ellipsis, since names differ most at their ends."""
    result, length = text, min(len(text), int(max_width))
    while measure_text(result) > max_width and length > 2:
        length -= 1
        result = f"{text[: (length + 1) // 2]}…{text[len(text) - length // 2 :]}"
    return result


def fit_text(escaped_text: str, max_width: float, *, wrap: bool = False) -> str:
    """Truncate escaped text to `max_width`: on one line, or with `wrap` on up to two."""
    lines = [escaped_text.replace(r"\$", "$")]
    if wrap:
        words = _truncate_text(lines[0], 10 * max_width).split(" ")
        counts = range(len(words), 0, -1)
        count = next((n for n in counts if measure_text(" ".join(words[:n])) <= max_width), 1)
        lines = [" ".join(part) for part in (words[:count], words[count:]) if part]
    return "\n".join(escape_mathtext(_truncate_text(line, max_width)) for line in lines)


def _count_overlaps(centers: Array, half_size: Array | float, boxes: Array) -> Array:
    """Count the `boxes` (center, half size) that intersect a box at each of `centers`."""
    distances = np.abs(centers[..., None, :] - boxes[:, :2])
    return np.asarray((distances < half_size + boxes[:, 2:]).all(axis=-1).sum(axis=-1))


def compute_label_positions(points: Array, labels: Sequence[str], size: Array) -> Array:
    """Return (labels, 2) centers: the nearest inside `size` that cover no point or other label."""
    markers = np.column_stack([points, np.full((len(points), 2), _MARKER_RADIUS)])
    boxes, leaders = np.zeros((0, 4)), np.zeros((0, 4))
    directions = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
    for point, label in zip(points, labels, strict=True):
        half = np.array([measure_text(label) + 1, FONT_SIZE]) / 2
        centers = (point + directions * (half + _DISTANCES[:, None, None])).reshape(-1, 2)
        costs = _count_overlaps(centers, half, np.vstack([markers, boxes]))
        costs += 3 * len(points) * ((centers < half) | (centers > size - half)).any(axis=1)
        centers = centers[costs == costs.min()][:_MAX_CANDIDATES]
        # Prefer a position whose leader line crosses no label, and which covers no leader line.
        paths = point + (centers - point)[:, None] * np.linspace(0.2, 0.8, 5)[:, None]
        crossings = _count_overlaps(paths, 0, boxes).any(axis=1)
        best = np.argmin(crossings | _count_overlaps(centers, half, leaders))
        boxes = np.vstack([boxes, [*centers[best], *half]])
        leaders = np.vstack([leaders, np.hstack([paths[best], 0 * paths[best]])])
    return boxes[:, :2]
