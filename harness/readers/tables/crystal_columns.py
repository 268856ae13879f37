"""Detection of crystal columns by column name and content."""

import re
from pathlib import Path
from typing import Any

from harness.crystals.convert import is_composition_dict
from harness.readers.tables.cells import is_number_like, is_true_for_majority, to_text
from harness.readers.tables.crystal_cells import (
    ContentType,
    count_elements,
    is_existing_structure_file,
    is_file_name,
    is_formula,
    is_structure,
)
from harness.readers.tables.table import InputTable, format_column_names
from harness.utils.errors import InputError

STRUCTURE_COLUMN_NAMES = ("cif", "file", "structure", "atoms")
FORMULA_COLUMN_NAMES = (
    "formula",
    "composition",
    "formula_pretty",
    "pretty_formula",
    "chemical_formula",
    "reduced_formula",
    "full_formula",
)
_SAMPLE_CODE_PATTERN = re.compile(r"[A-Z]\d*")
_MIN_DISTINCT_ELEMENTS = 6  # fewer may be flags (Y, N), or the dopants of one host

CrystalColumns = dict[int, ContentType]  # in priority order: a row uses its first non-missing cell


def _is_formula_column(cells: list[Any]) -> bool:
    """Detect formulas, excluding sample names (S001) and space groups (P1) that parse as formulas."""
    if not is_true_for_majority(is_formula, cells):
        return False
    compounds = [cell for cell in cells if count_elements(cell) > 1]
    if 4 * len(compounds) >= len(cells):
        return not all(re.fullmatch(r"[A-Z]+[\s_-]?\d*", cell) for cell in compounds)  # BCS, SN12
    elements = {cell for cell in cells if is_formula(cell) and cell.isalpha()}
    return len(elements) >= _MIN_DISTINCT_ELEMENTS


def infer_content_type(cells: list[Any], directory: Path) -> ContentType | None:
    """Return the content type of the majority of `cells`, or None if they are not crystals."""
    if is_true_for_majority(is_number_like, cells):
        return None
    if is_true_for_majority(is_structure, cells):
        return "structure"
    are_file_names = is_true_for_majority(is_file_name, cells)
    if are_file_names and any(is_existing_structure_file(cell, directory) for cell in cells):
        return "file"
    return "formula" if _is_formula_column(cells) else None


def _infer_structure_content_type(cells: list[Any], directory: Path) -> ContentType | None:
    """Infer the content type of a column named as a structure column; one matching cell suffices."""
    if any(map(is_structure, cells)):
        return "structure"
    if any(is_file_name(cell) or is_existing_structure_file(cell, directory) for cell in cells):
        return "file"
    return None


def find_crystal_columns(
    table: InputTable, column_name: str | None, directory: Path
) -> CrystalColumns:
    """Return the crystal columns, structures before formulas. `column_name` is `--formula`."""
    column = None if column_name is None else table.require_column(column_name)
    samples, structures, formulas = table.column_samples, CrystalColumns(), CrystalColumns()
    if column is not None:
        content = infer_content_type(samples[column], directory)
        content = content or _infer_structure_content_type(samples[column], directory) or "formula"
        (formulas if content == "formula" else structures)[column] = content
    structure_columns = _find_named_columns(table, STRUCTURE_COLUMN_NAMES)
    structures = structures or {
        column: content
        for column in structure_columns
        if (content := _infer_structure_content_type(samples[column], directory))
    }
    candidates = [] if formulas else _find_named_columns(table, FORMULA_COLUMN_NAMES)
    formulas |= {c: "formula" for c in candidates if _has_valid_formulas(samples[c])}
    ambiguous = [c for c in candidates if c not in formulas and _has_formula_like_text(samples[c])]
    if structures:
        return structures | (formulas or dict.fromkeys(ambiguous, "formula"))
    others = (column for column in range(len(samples)) if column not in [*formulas, *ambiguous])
    inferred = {
        c: content for c in others if (content := infer_content_type(samples[c], directory))
    }
    structures = {c: content for c, content in inferred.items() if content != "formula"}
    if len(structures) == 1:
        return _record_inferred_column(table, structures) | formulas
    if formulas:
        return formulas
    if len(inferred) == 1 and not ambiguous:
        return _record_inferred_column(table, inferred)
    if not inferred:
        columns = [c for c, x in enumerate(samples) if is_true_for_majority(is_composition_dict, x)]
        if named := [c for c in candidates if c in columns]:
            return {named[0]: "formula"}
        inferred = dict.fromkeys(columns, "formula")
        if len(inferred) == 1 and not ambiguous:
            return _record_inferred_column(table, inferred)
    if inferred:
        raise InputError(
            f"{table.path}: multiple columns may contain the crystals. Select one with --formula: "
            + format_column_names([table.header[column] for column in (*ambiguous, *inferred)])
        )
    # Fall back to a column with a matching name, so that parsing reports an error for each row.
    if candidates:
        return {(ambiguous or candidates)[0]: "formula"}
    if structure_columns:
        column = structure_columns[0]
        return {column: "file" if table.find_column("file") == column else "structure"}
    raise InputError(
        f"{table.path}: no column contains formulas, structures or structure file names. "
        f"Specify the column with --formula: {format_column_names(table.list_column_names())}"
    )


def _has_valid_formulas(cells: list[Any]) -> bool:
    """Return whether the majority of `cells` are formulas, and not sample codes such as B or F1."""
    return is_true_for_majority(is_formula, cells) and not all(
        _SAMPLE_CODE_PATTERN.fullmatch(to_text(cell)) for cell in cells
    )


def _has_formula_like_text(cells: list[Any]) -> bool:
    """Return whether any cell resembles a formula, as `Ti-6Al-4V` does and `nominal` does not."""
    texts = [cell for cell in cells if isinstance(cell, str) and not is_structure(cell)]
    return any(is_formula(text) or re.search(r"[A-Z][a-z]?[\d-]", text) for text in texts)


def _record_inferred_column(table: InputTable, columns: CrystalColumns) -> CrystalColumns:
    (column,) = columns
    name = table.header[column]
    table.warnings.append(f"Took the column {name!r} of {table.path} for the crystals.")
    return columns


def _find_named_columns(table: InputTable, column_names: tuple[str, ...]) -> list[int]:
    return [column for name in column_names if (column := table.find_column(name)) is not None]
