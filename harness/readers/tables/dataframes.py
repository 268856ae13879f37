"""Conversion of a pandas DataFrame to a table, without importing pandas."""

import json
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from harness.crystals.convert import is_instance, is_structure, to_crystal
from harness.crystals.elements import SYMBOLS
from harness.crystals.formula.parser import format_unambiguous_formula
from harness.readers.tables.cells import clean_cell, normalize_column_name
from harness.readers.tables.crystal_cells import (
    DISORDERED_KEY,
    UNREADABLE_KEY,
    is_existing_structure_file,
    resolve_structure_path,
)
from harness.readers.tables.crystal_tables import CrystalTable, to_crystal_table
from harness.readers.tables.table import ID_COLUMNS, InputTable
from harness.utils import limits, storage
from harness.utils.errors import InputError
from harness.utils.value_types import parse_names

# Its parent is the working directory, against which file names are resolved.
_PLACEHOLDER_PATH = Path("the DataFrame")


def is_dataframe(item: Any) -> bool:
    return is_instance(item, "pandas", "DataFrame")


def convert_dataframe(
    frame: Any, *, formula: str | None = None, id: str | None = None
) -> CrystalTable:
    """Convert `frame`, whose cells may be pymatgen, ASE or JARVIS objects, to a table.

    Without an id column, a named or non-default index is the id.
    """
    header, rows, text_columns = _extract_header_and_rows(frame)
    row_numbers = list(range(1, len(rows) + 1))
    table = InputTable(_PLACEHOLDER_PATH, header, rows, row_numbers, text_columns=text_columns)
    return to_crystal_table(table, formula, id)


def save_dataframe(frame: Any, directory: Path) -> Path:
    """Write `frame` to a content-addressed JSON file that parses like `convert_dataframe(frame)`."""
    header, rows, text_columns = _extract_header_and_rows(frame)
    for column, name in enumerate(header):
        files = [row for row in rows if isinstance(row[column], str) and row[column]]
        if any(_is_file_reference(row[column], name) for row in files[:200]):
            for row in files:  # absolute paths, since the table is saved in another directory
                row[column] = str(resolve_structure_path(row[column], Path.cwd()))
    text = json.dumps({"columns": header, "data": rows}, default=str)
    digest = storage.compute_digest(text)
    if text_columns:  # the file name, from which the task's name derives, depends only on the cells
        text = json.dumps(
            {"columns": header, "data": rows, "text_columns": text_columns}, default=str
        )
    path = directory / storage.compute_digest(text) / f"frame-{digest[:8]}.json"
    if not path.is_file():
        with storage.acquire_file_lock(path.with_suffix(".lock"), "storing the DataFrame"):
            storage.write_text(path, text)
    return path


def _is_file_reference(cell: str, column_name: str) -> bool:
    # Only a `file` column may omit the extension: NaCl is a formula even if NaCl.cif exists.
    is_full_name = resolve_structure_path(cell, Path()) == Path(cell)
    is_file_column = normalize_column_name(column_name) == "file"
    return is_existing_structure_file(cell, Path()) and (is_full_name or is_file_column)


def _extract_header_and_rows(frame: Any) -> tuple[list[str], list[list[Any]], list[str]]:
    """Return the header, the rows, and the columns of strings that resemble numbers or booleans."""
    limits.check_row_count(_PLACEHOLDER_PATH, len(frame))
    if frame.empty:
        raise InputError("The DataFrame has no rows")
    index = frame.index
    header = [str(name).strip() for name in frame.columns]
    columns = [frame.iloc[:, column] for column in range(len(header))]
    for level, name in enumerate(index.names):
        if name is not None and str(name) not in header:
            header.append(str(name))
            columns.append(index.get_level_values(level))
    has_ids = any(normalize_column_name(name) in ID_COLUMNS for name in header)
    has_custom_index = index.name is not None or index.tolist() != list(range(len(frame)))
    if has_custom_index and index.nlevels == 1 and index.is_unique and not has_ids:
        header.append("id")
        columns.append(index)
    pairs = (zip(column.tolist(), column.isna(), strict=True) for column in columns)
    cells = [["" if is_na else _convert_value(x) for x, is_na in column] for column in pairs]
    text_columns = [
        name
        for name, column, texts in zip(header, columns, cells, strict=True)
        if all(isinstance(value, str) for value in column.dropna())
        and parse_names(filter(None, texts))
    ]
    return header, list(map(list, zip(*cells, strict=True))), text_columns


def _convert_value(value: Any) -> Any:
    if isinstance(value, Real) and not isinstance(value, Integral):
        return clean_cell(float(value))
    is_composition = is_instance(value, "pymatgen.core", "Composition")
    if isinstance(value, str) or not (is_composition or is_structure(value)):
        return clean_cell(dict(value) if isinstance(value, Mapping) else value)
    try:
        crystal = to_crystal(value)
    except (ValueError, KeyError, TypeError) as error:
        return {UNREADABLE_KEY: str(error)}
    if is_composition:
        return format_unambiguous_formula(crystal.composition)
    if not len(crystal.numbers):
        return {DISORDERED_KEY: {str(z): float(n) for z, n in crystal.composition.items()}}
    return {
        "lattice_mat": crystal.lattice.tolist(),
        "coords": crystal.frac_coords.tolist(),
        "elements": [SYMBOLS[z] for z in crystal.numbers],
        "cartesian": False,
    }
