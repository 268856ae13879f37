"""`InputTable` and header detection. Text cells are kept as strings, without type conversion."""

import csv
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.readers.tables.cells import (
    clean_cell,
    is_missing_value,
    is_number_like,
    is_true_for_majority,
    normalize_column_name,
    to_text,
    truncate_text,
)
from harness.readers.tables.file_formats import NumberedRows, ParseCandidate, list_parse_candidates
from harness.readers.tables.nested_columns import MISSING, get_nested_value, iter_leaf_names
from harness.utils import limits, storage
from harness.utils.errors import InputError, make_unknown_name_error

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".jsonl")
ID_COLUMNS = ("id", "material_id", "jid", "mp_id", "mbid", "name")
MAX_ROWS_ABOVE_HEADER = 50
_SAMPLE_ROW_COUNT = 200
_MAX_LISTED_COLUMNS = 30
_NUMERIC_HEADER_HINT = " The header contains numbers: if the table has no header row, add one."

TableRows = Sequence[list[Any]]
HeaderPredicate = Callable[[list[str]], bool]  # takes normalized column names
# Maps a table's first rows to the header's row index, or to column names if it has no header.
HeaderDetector = Callable[[TableRows], int | list[str] | None]


@dataclass(frozen=True)
class InputTable:
    path: Path
    header: list[str]  # column names, not normalized
    rows: list[list[Any]]  # cells are strings, dictionaries (JSON) or floats (typed formats)
    row_numbers: list[int]  # the number that an editor or a spreadsheet displays for each row
    separator: str = ""
    warnings: list[str] = field(default_factory=list)  # assumptions made while parsing
    text_columns: Sequence[str] = ()  # those that a DataFrame or a Parquet schema declares as text

    def find_column(self, *names: str) -> int | None:
        """Return the column index of the first of `names` that the table has, or None.

        A dotted name selects a value inside dictionary cells, and appends it as a column.
        """
        for name in names:
            key = normalize_column_name(name)
            columns = [i for i, x in enumerate(self.header) if normalize_column_name(x) == key]
            exact = [i for i in columns if self.header[i] == name]
            if len(columns) > 1 and len(exact) != 1:
                raise InputError(f"{self.path}: more than one column is named {name!r}")
            if columns:
                return (exact or columns)[0]
            if "." in name and self._append_nested_column(name):
                return len(self.header) - 1
        return None

    def _append_nested_column(self, name: str) -> bool:
        """Append the column `name` if any row has it. Flattening every key could exhaust memory."""
        for column, parent in enumerate(self.header):
            if not name.startswith(prefix := f"{parent}."):
                continue
            values = [
                get_nested_value(x, name.removeprefix(prefix)) for x in self.get_cells(column)
            ]
            if any(value is not MISSING for value in values):
                for cells, value in zip(self.rows, values, strict=True):
                    cells.append("" if value is MISSING else clean_cell(value))
                self.header.append(name)
                for attribute in ("column_samples", "numeric_mask"):
                    vars(self).pop(attribute, None)
                return True
        return False

    def list_column_names(self, column: int | None = None) -> list[str]:
        """Return the names of all columns or of one, expanding sampled dictionaries to dotted names."""
        names: dict[str, None] = {}
        for index in range(len(self.header)) if column is None else [column]:
            cells = [cell for cell in self.column_samples[index] if isinstance(cell, dict)]
            leaves = [leaf for cell in cells for leaf in iter_leaf_names(self.header[index], cell)]
            names |= dict.fromkeys(leaves or [self.header[index]])
        return list(names)

    def require_column(self, name: str) -> int:
        """Return the index of the column `name`, or raise `InputError`."""
        column = self.find_column(name)
        if column is None:
            names = self.list_column_names()[: 10 * _MAX_LISTED_COLUMNS]
            valid_names = [truncate_text(x) for x in names if x]
            message = str(make_unknown_name_error("column", truncate_text(name), valid_names))
            hint = _NUMERIC_HEADER_HINT if any(map(is_number_like, self.header)) else ""
            raise InputError(f"{self.path}: {truncate_text(message, 700)}{hint}")
        return column

    def is_text_column(self, column: int | None) -> bool:
        return column is not None and self.header[column] in self.text_columns

    def get_cells(self, column: int) -> list[Any]:
        return [row[column] if column < len(row) else "" for row in self.rows]

    def get_texts(self, column: int) -> list[str]:
        return [to_text(cell) for cell in self.get_cells(column)]

    def format_location(self, row: int) -> str:
        return f"{self.path}, row {self.row_numbers[row]}"

    def describe_misaligned_rows(self) -> list[str]:
        """Return the location and error message of each row that is misaligned with the header."""
        errors = self.alignment_errors
        return [f"{self.format_location(row)}: {message}" for row, message in errors.items()]

    @cached_property
    def alignment_errors(self) -> dict[int, str]:
        width, errors = len(self.header), {}
        for row, cells in enumerate(self.rows):
            if len(cells) > width and self._has_extra_cells(cells):
                hint = "Check for an unquoted decimal comma or comma in a name."
            elif len(cells) < width and self.separator and self._can_have_shifted_cells(cells):
                hint = "The missing column is ambiguous: an empty cell also requires a separator."
            else:
                continue
            noun = "cells" if len(cells) > 1 else "cell"
            errors[row] = f"{len(cells)} {noun}, but the header has {width} columns. {hint}"
        return errors

    @cached_property
    def numeric_mask(self) -> list[bool]:
        """Whether each column is numeric, inferred from `column_samples`."""
        return [is_true_for_majority(is_number_like, cells) for cells in self.column_samples]

    @cached_property
    def column_samples(self) -> list[list[Any]]:
        return [sample_column(self.rows, column) for column in range(len(self.header))]

    def _has_extra_cells(self, cells: list[Any]) -> bool:
        """Detect extra cells. Trailing empty ones count only if a decimal comma shifted them."""
        last = len(self.header) - 1
        return any(cell != "" for cell in cells[last + 1 :]) or (
            self.separator == "," and cells[last].isdecimal() and len(cells) > self._modal_width
        )

    @cached_property
    def _modal_width(self) -> int:
        return compute_modal_width(self.rows[:_SAMPLE_ROW_COUNT])

    def _can_have_shifted_cells(self, cells: list[Any]) -> bool:
        """Return False only if a short row omits just text columns and its last cell is aligned."""
        last, count = cells[-1], len(cells)
        if any(self.numeric_mask[count:]):
            return True
        if self.numeric_mask[count - 1]:
            return not is_number_like(last) and not is_missing_value(last)
        return last in self.column_samples[count]


def sample_column(rows: TableRows, column: int) -> list[Any]:
    """Return the first `_SAMPLE_ROW_COUNT` non-missing cells of `column`."""
    cells = (row[column] for row in rows if column < len(row) and row[column] != "")
    return list(itertools.islice(itertools.filterfalse(is_missing_value, cells), _SAMPLE_ROW_COUNT))


def compute_modal_width(rows: TableRows) -> int:
    """Return the most frequent row length. Ties go to the later row, since titles come first."""
    return Counter(map(len, rows[::-1])).most_common(1)[0][0] if rows else 0


def format_column_names(names: Sequence[str]) -> str:
    """Join `names` for a message, truncated to `_MAX_LISTED_COLUMNS` entries."""
    text = ", ".join(map(truncate_text, names[:_MAX_LISTED_COLUMNS]))
    omitted_count = len(names) - _MAX_LISTED_COLUMNS
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def read_table(path: Path, is_header: HeaderPredicate, expected: str) -> InputTable:
    """Read a table whose header is the first row that satisfies `is_header`."""
    return find_table(path, [make_header_detector(is_header)], expected)


def make_header_detector(is_header: HeaderPredicate) -> HeaderDetector:
    def detect(rows: TableRows) -> int | None:
        first_rows = rows[:MAX_ROWS_ABOVE_HEADER]
        return next(
            (i for i, cells in enumerate(first_rows) if is_header(normalize_header(cells))), None
        )

    return detect


def normalize_header(cells: list[Any]) -> list[str]:
    """Convert the cells of a row to normalized column names."""
    return [
        normalize_column_name(c.lstrip("#")) if isinstance(c, str) and len(c) < 500 else ""
        for c in cells
    ]


def find_table(
    path: Path, detectors: Sequence[HeaderDetector], expected: str, sheet: str | None = None
) -> InputTable:
    """Read the table at `path`, using the first of `detectors` that finds a header."""
    try:
        candidates, errors = list_parse_candidates(path, sheet), list[InputError]()
        first_rows: dict[int, TableRows] = {}
        for detect, (index, candidate) in itertools.product(detectors, enumerate(candidates)):
            if index not in first_rows:
                first_rows[index] = _read_first_rows(candidate, errors)
            if (header := detect(first_rows[index])) is not None:
                table = _build_table(path, candidate, header)
                table.warnings.extend(candidate.warnings)
                others = [c for c in candidates[index + 1 :] if c.sheet_name]
                if any(detect(_read_first_rows(c, errors)) is not None for c in others):
                    warning = f"Read the sheet {candidate.sheet_name!r} of {path}."
                    table.warnings.append(f"{warning} Choose another with --sheet.")
                return table
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except (*storage.CORRUPT_FILE_ERRORS, csv.Error, TypeError, SyntaxError) as error:
        reason = truncate_text(str(error), 200)
        raise InputError(f"{path}: not a readable table ({reason})") from error
    raise errors[0] if errors else InputError(f"{path}: found no header row. Expected {expected}.")


def _read_first_rows(candidate: ParseCandidate, errors: list[InputError]) -> TableRows:
    """Read the first rows, appending any error to `errors`: the separator may be the wrong one."""
    rows: list[list[Any]] = []
    try:
        for _, cells in itertools.islice(_clean_rows(candidate.iter_rows()), _SAMPLE_ROW_COUNT):
            rows.append(cells)
    except InputError as error:
        errors.append(error)
    return rows


def _build_table(
    path: Path, candidate: ParseCandidate, detected_header: int | list[str]
) -> InputTable:
    rows = _clean_rows(candidate.iter_rows())
    raw_header: list[Any] = detected_header if isinstance(detected_header, list) else []
    if isinstance(detected_header, int):
        _, raw_header = next(itertools.islice(rows, detected_header, None))
    header = [to_text(cell) for cell in raw_header]
    if candidate.separator == " " and header[0] == "#" and len(header) > 1:
        del header[0]
    header[0] = header[0].lstrip("# ") or header[0]  # as numpy.savetxt writes it
    table = InputTable(
        path, header, [], [], candidate.separator, text_columns=candidate.text_columns
    )
    for number, cells in itertools.islice(rows, limits.MAX_TABLE_ROWS + 1):
        if cells != raw_header:  # concatenated files repeat the header
            table.rows.append(cells)
            table.row_numbers.append(number)
    limits.check_row_count(path, len(table.rows))
    if not table.rows:
        raise InputError(f"{path}: the table has no rows")
    return table


def _clean_rows(rows: NumberedRows) -> Iterator[tuple[int, list[Any]]]:
    for number, raw in rows:
        cells = [cell.strip() if type(cell) is str else clean_cell(cell) for cell in raw]
        if cells.count("") < len(cells):
            yield number, cells
