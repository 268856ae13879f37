"""Parsing of numeric columns, with the decimal separator inferred per column."""

import math
import re
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from harness.readers.tables.cells import format_cell, is_missing_value, truncate_text
from harness.readers.tables.table import InputTable
from harness.utils.arrays import Array

_EXPONENT_PATTERN = r"(?:[eE][+-]?\d+)?"
_PATTERNS_BY_DECIMAL_SEPARATOR = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '’\xa0\u2009\u202f]\d{{3}})+)"
        rf"(?:[{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT_PATTERN}"
    )
    for decimal, thousands in (".,", ",.")
}
_SIMPLE_NUMBER_PATTERN = re.compile(rf"[+-]?\d+(?:\.\d*)?{_EXPONENT_PATTERN}")
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1.250 and 1,250
_INEQUALITY_PATTERN = re.compile(r"(?:[<>]=?|[≤≥])\s*")
_POWER_OF_TEN_PATTERN = re.compile(
    r"(?<=\d)(?:\s*[x×*·]\s*10(?:\^|\*\*|(?=[+-]))|[dD](?=[+-]?\d+$))"
)
_SUPERSCRIPT_PATTERN = re.compile("[⁺⁻⁰¹²³⁴-⁹]+$")
_TYPOGRAPHY_TRANSLATION = str.maketrans("−–．⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "--.+-0123456789")
_OPPOSITE_SEPARATOR = {".": ",", ",": "."}


@dataclass
class NumericColumn:
    values: Array  # (rows,); NaN where a cell is missing or invalid
    row_errors: dict[int, str] = field(default_factory=dict)  # for invalid cells, by row
    missing_rows: list[int] = field(default_factory=list)
    censored_rows: list[int] = field(default_factory=list)  # for <1E-10, the value is the bound
    ambiguity_errors: list[str] = field(default_factory=list)  # column-level, with a location

    def collect_row_errors(self, table: InputTable, column: int, hint: str = "") -> dict[int, str]:
        """Return the error message of each invalid or censored row. The latter end with `hint`."""
        name = truncate_text(table.header[column])
        return self.row_errors | {
            row: f"{name} is {format_cell(table.rows[row][column])}, a censored value{hint}"
            for row in self.censored_rows
        }


def _normalize_number_text(text: str) -> str:
    """Strip a leading inequality sign and convert a power of ten to E notation."""
    if _SIMPLE_NUMBER_PATTERN.fullmatch(text):
        return text
    text = _SUPERSCRIPT_PATTERN.sub(r"^\g<0>", text).translate(_TYPOGRAPHY_TRANSLATION)
    inequality = _INEQUALITY_PATTERN.match(text)
    return _POWER_OF_TEN_PATTERN.sub("e", text[inequality.end() :] if inequality else text)


def _parse_number(text: str, decimal_separator: str) -> float | None:
    if decimal_separator == "." and _SIMPLE_NUMBER_PATTERN.fullmatch(text):
        return float(text)
    if not _PATTERNS_BY_DECIMAL_SEPARATOR[decimal_separator].fullmatch(text):
        return None
    return float(re.sub(rf"[^\deE+\-{decimal_separator}]", "", text).replace(",", "."))


def is_number(cell: Any) -> bool:
    """Return whether `cell` is a number or a censored value, with either decimal separator."""
    if not isinstance(cell, str):
        return isinstance(cell, float)
    if len(cell) >= 500:
        return False
    text = _normalize_number_text(cell)
    return any(_parse_number(text, separator) is not None for separator in ".,")


def _detect_decimal_separator(texts: list[str]) -> str | None:
    """Return the most frequent decimal separator among the unambiguous `texts`, if any."""
    counts = {
        separator: sum(
            separator in text or text.count(other) > 1
            for text in texts
            if _PATTERNS_BY_DECIMAL_SEPARATOR[separator].fullmatch(text)
            and not _PATTERNS_BY_DECIMAL_SEPARATOR[other].fullmatch(text)
        )
        for separator, other in _OPPOSITE_SEPARATOR.items()
    }
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _resolve_decimal_separator(table: InputTable, texts: list[str]) -> tuple[str, bool]:
    """Return the decimal separator, and whether cells such as 1.250 or 1,250 remain ambiguous."""
    if separator := _detect_decimal_separator(texts):
        return separator, False
    samples = compress(table.column_samples, table.numeric_mask)
    others = [cell for sample in samples for cell in sample if isinstance(cell, str)]
    if separator := _detect_decimal_separator([x for x in others if "." in x and "," in x]):
        return separator, False  # the file uses a thousands separator
    file_separator = _detect_decimal_separator(others)
    # With a thousands separator, 1.250 or 1,250 occurs together with integers such as 987.
    largest = max((abs(int(x)) for x in texts if re.fullmatch(r"[+-]?\d{1,3}", x)), default=0)
    if any("," in text for text in texts if _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text)):
        is_comma_locale = table.separator == ";" and not file_separator and largest < 100
        is_resolved = file_separator == "," or is_comma_locale
        return ",", not is_resolved or any("." in text for text in texts if is_number(text))
    if file_separator:
        return ".", file_separator == ","
    # Locales with a decimal comma delimit fields with semicolons, never with commas.
    return ".", largest >= {";": 1, ",": math.inf, " ": math.inf}.get(table.separator, 100)


def read_numeric_column(table: InputTable, column: int) -> NumericColumn:
    cells, name = table.get_cells(column), truncate_text(table.header[column])
    texts = {x: _normalize_number_text(x) for x in {c for c in cells if isinstance(c, str)}}
    separator, is_ambiguous = _resolve_decimal_separator(table, list(texts.values()))
    parsed = {cell: _parse_number(text, separator) for cell, text in texts.items()}
    outliers = _find_separator_outliers(texts, parsed, separator)
    numbers = NumericColumn(np.full(len(cells), np.nan))
    for row, cell in enumerate(cells):
        is_text = isinstance(cell, str)
        value = parsed[cell] if is_text else cell if isinstance(cell, float) else None
        if value is not None and math.isfinite(value) and not (is_text and cell in outliers):
            numbers.values[row] = value
            if is_text and cell[0] in "<>≤≥":
                numbers.censored_rows.append(row)
        elif is_missing_value(cell):
            numbers.missing_rows.append(row)
        elif is_text and (cell in outliers or (value is None and is_number(cell))):
            reason = f"other rows use {separator!r} as the decimal separator"
            numbers.row_errors[row] = f"{name} is {format_cell(cell)}, but {reason}"
        else:
            numbers.row_errors[row] = f"{name} is {format_cell(cell)}, which is not a finite number"
    for row, cell in enumerate(cells if is_ambiguous else ()):
        if isinstance(cell, str) and _AMBIGUOUS_NUMBER_PATTERN.fullmatch(texts[cell]):
            message = _format_ambiguity_error(texts[cell])
            numbers.ambiguity_errors.append(f"{table.format_location(row)}: {name} {message}")
            break
    return numbers


def _find_separator_outliers(
    texts: dict[str, str], parsed_values: dict[str, float | None], decimal_separator: str
) -> set[str]:
    """Find cells such as 1,745 among 2.08 and 3.6, which probably mistype the decimal separator."""
    thousands_separator = _OPPOSITE_SEPARATOR[decimal_separator]
    grouped = {
        cell
        for cell, text in texts.items()
        if thousands_separator in text and _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text)
    }
    others = [abs(x) for cell, x in parsed_values.items() if x is not None and cell not in grouped]
    return grouped if others and max(others) < 100 and any(x % 1 for x in others) else set()


def _format_ambiguity_error(text: str) -> str:
    separator_name = "comma" if "," in text else "point"
    decimal, integer = text.replace(",", "."), re.sub("[.,]", "", text)
    return (
        f"is {text!r}, whose {separator_name} could be a decimal or a thousands separator. "
        f"Write it as {decimal}0 or {integer}, and similar values in the same format"
    )


def describe_missing_value(table: InputTable, row: int, column: int) -> str:
    cell = "".join(table.rows[row][column : column + 1])
    name = truncate_text(table.header[column])
    return f"{name} is {cell!r}, a missing value" if cell else f"{name} is empty"


def read_required_numbers(table: InputTable, column: int, errors: list[str]) -> Array:
    """Parse `column`, appending a message to `errors` for each cell that is not a number."""
    numbers = read_numeric_column(table, column)
    row_errors = numbers.collect_row_errors(table, column)
    row_errors |= {row: describe_missing_value(table, row, column) for row in numbers.missing_rows}
    errors += numbers.ambiguity_errors
    errors += [f"{table.format_location(row)}: {row_errors[row]}" for row in sorted(row_errors)]
    return numbers.values
