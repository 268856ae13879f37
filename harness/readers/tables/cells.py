"""Normalization, type checks and formatting of single table cells."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

_MISSING_VALUE_TOKENS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "<na>", "#n/a", "null", "none", "nd", "n.d.", "?"}
    | {"-", "--", "–", "—"}
)
_AMBIGUOUS_ELEMENT_SYMBOLS = ("Na", "Nd")
_NUMBER_PATTERN = re.compile(r"[<>≤≥]?=?\s*[+\-−]?[.,]?\d[\d.,' \xa0\u202f]*(?:[eE][+\-−]?\d+)?")
_MAX_DISPLAY_LENGTH = 60


def normalize_column_name(name: Any) -> str:
    """Normalize case and separators: `Material ID` and ` material-id ` become `material_id`."""
    text = unicodedata.normalize("NFC", str(name or ""))
    return re.sub(r"[\s_\-]+", "_", text.strip().casefold()).strip("_")


def normalize_text(text: str) -> str:
    """Return a key that ignores case, whitespace, a trailing period and the Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def to_text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def clean_cell(cell: Any) -> Any:
    """Convert `cell` to a stripped string, a dict or a float. None and NaN become `""`."""
    if isinstance(cell, dict):
        return cell
    if isinstance(cell, float):
        return float(cell) if cell == cell else ""
    return "" if cell is None else str(cell).strip()


def is_missing_value(cell: Any) -> bool:
    """Return whether `cell` is empty or a missing-value token such as `n/a`."""
    return (
        isinstance(cell, str)
        and len(cell) < 5
        and cell.casefold() in _MISSING_VALUE_TOKENS
        and cell not in _AMBIGUOUS_ELEMENT_SYMBOLS
    )


def is_number_like(cell: Any) -> bool:
    return isinstance(cell, float) or (
        isinstance(cell, str) and bool(_NUMBER_PATTERN.fullmatch(cell))
    )


def is_true_for_majority(predicate: Callable[[Any], object], cells: Iterable[Any]) -> bool:
    """Return whether `predicate` is true for more than half of the non-missing `cells`."""
    results = [bool(predicate(cell)) for cell in cells if not is_missing_value(cell)]
    return 2 * sum(results) > len(results)


def truncate_text(text: str, max_length: int = _MAX_DISPLAY_LENGTH) -> str:
    """Collapse `text` to one line, eliding its middle if it exceeds `max_length`."""
    if len(text) > max_length:
        text = f"{text[: max_length // 2]} ... {text[-max_length // 2 :]}"
    return re.sub(r"\s*[\r\n]\s*", " ", text)


def format_cell(cell: Any) -> str:
    return repr(truncate_text(to_text(cell)))


def map_to_canonical_forms(texts: Iterable[str], key: Callable[[str], str]) -> dict[str, str]:
    """Map each text to the most frequent text with the same `key`, regardless of input order."""
    counts, canonical = Counter(texts), dict[str, str]()
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        canonical.setdefault(key(text), text)
    return {text: canonical[key(text)] for text in counts}
