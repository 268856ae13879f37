"""Lookup of a numeric condition's column and unit in a table."""

from typing import NamedTuple

from harness.readers.tables.cells import normalize_column_name
from harness.readers.tables.crystal_tables import CrystalTable
from harness.readers.tables.nested_columns import iter_leaf_names
from harness.readers.tables.table import InputTable, format_column_names
from harness.readers.tables.units import has_same_dimension, is_same_unit, split_column_name
from harness.utils.errors import InputError


class ConditionColumn(NamedTuple):
    column_index: int
    unit: str  # "" if the table states none


def is_same_quantity(first_name: str, second_name: str) -> bool:
    """Return whether two column names are equal except for their units."""
    first, second = (split_column_name(name)[0] for name in (first_name, second_name))
    return normalize_column_name(first) == normalize_column_name(second)


def get_column_unit(table: InputTable, column: int) -> str:
    """Return the unit in the units row, or else the one in the column name."""
    name = table.header[column]
    header_unit = split_column_name(name)[1]
    row_unit = table.units.get(column, "") if isinstance(table, CrystalTable) else ""
    if has_same_dimension(header_unit, row_unit) and not is_same_unit(header_unit, row_unit):
        raise InputError(
            f"{table.path}: the name of the column {name} has the unit {header_unit!r}, but the "
            f"units row has {row_unit!r}. Correct one of them."
        )
    return row_unit or header_unit


def _append_nested_matches(table: InputTable, name: str) -> None:
    """Append a column for each nested key, in any row, that is the same quantity as `name`."""
    leaf_names = dict.fromkeys(
        leaf_name
        for column, parent in enumerate(table.header)
        if name.startswith(f"{parent}.")
        for cell in table.get_cells(column)
        for leaf_name in iter_leaf_names(parent, cell)
    )
    for leaf_name in leaf_names:
        if is_same_quantity(leaf_name, name) and split_column_name(leaf_name)[1]:
            table.find_column(leaf_name)


def find_condition_column(table: InputTable, name: str, unit: str) -> ConditionColumn | None:
    """Find the column `name` or, given its `unit`, the same quantity with any stated unit."""
    if (column := table.find_column(name)) is not None:
        return ConditionColumn(column, get_column_unit(table, column))
    if not unit:
        return None
    _append_nested_matches(table, name)
    matches = [
        ConditionColumn(index, column_unit)
        for index, column_name in enumerate(table.header)
        if is_same_quantity(column_name, name) and (column_unit := get_column_unit(table, index))
    ]
    matches = [match for match in matches if is_same_unit(match.unit, unit)] or matches
    if len(matches) > 1:
        names = format_column_names([table.header[match.column_index] for match in matches])
        raise InputError(f"{table.path}: several columns match {name}: {names}. Keep only one.")
    return next(iter(matches), None)
