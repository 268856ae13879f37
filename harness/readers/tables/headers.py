"""Detection of the header row of a crystal table, below any title and comment rows."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from harness.readers.tables.cells import (
    format_cell,
    is_missing_value,
    is_number_like,
    normalize_column_name,
    to_text,
)
from harness.readers.tables.crystal_cells import (
    count_elements,
    is_file_name,
    is_formula,
    is_structure,
)
from harness.readers.tables.crystal_columns import (
    FORMULA_COLUMN_NAMES,
    STRUCTURE_COLUMN_NAMES,
    infer_content_type,
)
from harness.readers.tables.table import (
    ID_COLUMNS,
    MAX_ROWS_ABOVE_HEADER,
    HeaderDetector,
    TableRows,
    compute_modal_width,
    make_header_detector,
    normalize_header,
    sample_column,
)
from harness.utils.errors import InputError

ID_PROP_FILE_NAME = "id_prop.csv"
CRYSTAL_COLUMN_NAMES = frozenset({*STRUCTURE_COLUMN_NAMES, *FORMULA_COLUMN_NAMES})


def build_header_detectors(path: Path, formula_column: str | None) -> list[HeaderDetector]:
    """Return the header detectors in priority order. `formula_column` is `--formula`."""
    known_names = CRYSTAL_COLUMN_NAMES
    if formula_column:
        known_names |= {normalize_column_name(formula_column)}
    if path.name.lower() == ID_PROP_FILE_NAME:
        detect_by_name = make_header_detector(
            lambda names: bool({*known_names, *ID_COLUMNS} & {*names})
        )
        return [detect_by_name, _detect_id_prop_header]
    return [
        partial(_detect_header_by_name, known_names),
        partial(_detect_header_by_content, path.parent),
        partial(_detect_header_with_numbers, known_names, path.parent),
        _detect_first_row_header,
        partial(_detect_single_column_header, path.parent),
        partial(_reject_headerless_table, path),
    ]


def _count_nonempty_cells(cells: list[Any]) -> int:
    return len(cells) - cells.count("")


def _find_header_candidates(rows: TableRows) -> list[int]:
    """Return the indices of rows that span over half the table and contain no number or compound."""
    min_width = max(map(_count_nonempty_cells, rows), default=0) / 2
    return [
        index
        for index, cells in enumerate(rows[:MAX_ROWS_ABOVE_HEADER])
        if _count_nonempty_cells(cells) > min_width
        and not any(map(is_number_like, cells))
        and not any(count_elements(cell) > 1 and not cell.isupper() for cell in cells)
    ]


def _detect_header_by_name(known_names: frozenset[str], rows: TableRows) -> int | None:
    candidates = _find_header_candidates(rows)
    matches = [index for index in candidates if known_names & {*normalize_header(rows[index])}]
    return max(matches, key=lambda index: _count_nonempty_cells(rows[index]), default=None)


def _find_first_crystal_row(rows: TableRows, column: int, directory: Path) -> int | None:
    """Return the index of the first crystal in `column`, or None if it is not a crystal column."""
    content_type = infer_content_type(sample_column(rows[1:] or rows, column), directory)
    if content_type is None:
        return None
    is_crystal = {"formula": is_formula, "file": is_file_name}.get(content_type, is_structure)
    return next(i for i, cells in enumerate(rows) if cells[column:] and is_crystal(cells[column]))


def _detect_header_by_content(directory: Path, rows: TableRows) -> int | None:
    width = compute_modal_width(rows)
    for column in range(width if width > 1 else 0):
        if first := _find_first_crystal_row(rows, column, directory):
            candidates = [index for index in _find_header_candidates(rows) if index < first]
            if candidates:
                return max(candidates, key=lambda index: _count_nonempty_cells(rows[index]))
    return None


def _find_leading_crystal(rows: TableRows, directory: Path) -> Any | None:
    """Return the first row's cell in a crystal column, if that cell is also a crystal."""
    for column, cell in enumerate(rows[0] if rows else ()):
        if _find_first_crystal_row(rows, column, directory) == 0:
            return cell
    return None


def _detect_header_with_numbers(
    known_names: frozenset[str], directory: Path, rows: TableRows
) -> int | list[str] | None:
    """Find a row with a known name, unless `--formula` only matches a cell of a data row."""
    index = make_header_detector(lambda names: bool(known_names & {*names}))(rows)
    if not isinstance(index, int) or CRYSTAL_COLUMN_NAMES & {*normalize_header(rows[index])}:
        return index
    cell = _find_leading_crystal(rows[index:], directory)
    # The name of a formula column may itself parse as a formula, as `B` and `HOST` do.
    is_name = cell is None or (is_formula(cell) and cell.isalpha() and cell.isupper())
    return index if is_name else None


def _reject_headerless_table(path: Path, rows: TableRows) -> None:
    if compute_modal_width(rows) > 1 and (cell := _find_leading_crystal(rows, path.parent)):
        raise InputError(
            f"{path}: the table has no header row: its first row contains the crystal "
            f"{format_cell(cell)}. Add one that names each column, such as formula and gap."
        )


def _detect_first_row_header(rows: TableRows) -> int | None:
    """Accept row 0, even with numeric names such as temperatures, if no other cell resembles data."""
    if not rows or not 1 < compute_modal_width(rows) <= len(rows[0]):
        return None
    if _find_header_candidates(rows)[:1] == [0] and any(map(is_number_like, rows[-1])):
        return 0
    texts = [to_text(cell) for cell in rows[0] if not is_number_like(cell)]
    resembles_data = any(is_formula(x) or is_file_name(x) or re.search(r"\d", x) for x in texts)
    return None if resembles_data else 0


def _detect_single_column_header(directory: Path, rows: TableRows) -> int | list[str] | None:
    """Detect the header of a single-column table, which may have any name or no header."""
    first = _find_first_crystal_row(rows, 0, directory) if compute_modal_width(rows) == 1 else None
    if first == 0:
        return ["file" if is_file_name(rows[0][0]) else "formula"]
    # Text with a digit is probably an invalid formula, which must not be consumed as a header.
    return 0 if first and not re.search(r"\d", to_text(rows[0][0])) else None


def _detect_id_prop_header(rows: TableRows) -> int | list[str] | None:
    """Detect the optional header of `id_prop.csv`: a file name, then one or more targets."""
    width = compute_modal_width(rows)
    if width < 2 or re.search("[;\t]", rows[-1][0]):  # then the comma is a decimal separator
        return None
    has_text_row = not any(is_number_like(cell) or is_missing_value(cell) for cell in rows[0][1:])
    has_numeric_row = len(rows) > 1 and all(map(is_number_like, rows[1][1:]))
    if has_text_row and has_numeric_row and not is_file_name(rows[0][0]):
        return 0
    return ["file", *(["target"] if width == 2 else (f"target_{n}" for n in range(1, width)))]
