"""Parsing of the condition columns of a custom table, in one unit across its files."""

import re
from dataclasses import dataclass, field

import numpy as np

from harness.data.custom.tables import CustomTables
from harness.readers.parsed_rows import read_categories
from harness.readers.tables.booleans import get_boolean_synonyms
from harness.readers.tables.cells import (
    is_missing_value,
    is_true_for_majority,
    map_to_canonical_forms,
    normalize_text,
)
from harness.readers.tables.condition_columns import (
    ConditionColumn,
    find_condition_column,
    get_column_unit,
)
from harness.readers.tables.numeric_columns import is_number, read_numeric_column
from harness.readers.tables.units import convert_values, is_same_unit, split_column_name
from harness.readers.tables.variants import assign_value_keys
from harness.utils.arrays import Array
from harness.utils.errors import InputError

_NUMBER_WITH_UNIT_PATTERN = re.compile(r"[+-]?\d[\d.,]*(\s+\D\S*|[%°]\w?)")  # 300 K, but not 2H


@dataclass
class ConditionValues:
    values: Array  # (rows,) category names, or floats with NaN where missing or invalid
    unit: str = ""
    column_names: list[str] = field(default_factory=list)  # as written in each file
    row_errors: dict[int, str] = field(default_factory=dict)  # by row
    column_errors: list[str] = field(default_factory=list)  # not specific to a row
    warnings: list[str] = field(default_factory=list)


def _is_number_with_optional_unit(text: str) -> bool:
    return is_number(text) or bool(_NUMBER_WITH_UNIT_PATTERN.fullmatch(text))


def read_condition_values(tables: CustomTables, name: str) -> ConditionValues:
    """Read floats if the majority of the column `name` is numeric, and categories otherwise."""
    unit = _find_training_unit(tables, name)
    columns = [
        find_condition_column(table, name, unit) or ConditionColumn(table.require_column(name), "")
        for table in tables.tables
    ]
    sources = [(t, c.column_index) for t, c in zip(tables.tables, columns, strict=True)]
    texts = [text for table, index in sources for text in table.get_texts(index)]
    if all(map(is_missing_value, texts)):
        raise InputError(f"The input {name} is empty in every row")
    if is_true_for_majority(_is_number_with_optional_unit, texts):
        condition = _read_numbers(tables, columns, name, unit)
    else:
        names = [text for table, index in sources for text in read_categories(table, index)]
        names = tables.decode_booleans(names)
        keys, warnings = assign_value_keys(names, normalize_text, name)
        synonyms = get_boolean_synonyms(keys.values())
        keys = {text: synonyms.get(key, key) for text, key in keys.items()}
        canonical = map_to_canonical_forms(names, keys.__getitem__)
        condition = ConditionValues(np.array([canonical[x] for x in names]), warnings=warnings)
    condition.column_names = [table.header[index] for table, index in sources]
    return condition


def _find_training_unit(tables: CustomTables, name: str) -> str:
    """Return the first unit that a `data` file states for the column, or else the one in `name`."""
    units = (
        get_column_unit(table, column)
        for offset, table in tables
        if offset < tables.first_test_row and (column := table.find_column(name)) is not None
    )
    return next(filter(None, units), split_column_name(name)[1])


def _read_numbers(
    tables: CustomTables, columns: list[ConditionColumn], name: str, unit: str
) -> ConditionValues:
    condition = ConditionValues(np.full(len(tables), np.nan), unit)
    stated_units = list(dict.fromkeys(column.unit for column in columns if column.unit))
    for (offset, table), (index, table_unit) in zip(tables, columns, strict=True):
        numbers = read_numeric_column(table, index)
        values = numbers.values
        if stated_units and not table_unit:
            if not all(is_same_unit(stated_units[0], other) for other in stated_units):
                raise InputError(
                    f"{table.path}: {name} has no unit, and the other files use "
                    f"{' and '.join(stated_units)}. State its unit in a units row."
                )
            condition.warnings.append(
                f"{name} has no unit in {table.path}. Assumed {stated_units[0]}."
            )
        elif unit and not is_same_unit(table_unit, unit):
            values = convert_values(values, table_unit, unit, name, str(table.path))
            condition.warnings.append(
                f"Converted {name} in {table.path} from {table_unit} to {unit}."
            )
        condition.values[offset : offset + len(values)] = values
        errors = numbers.collect_row_errors(table, index)
        condition.row_errors |= {offset + row: error for row, error in errors.items()}
        condition.column_errors += numbers.ambiguity_errors
    return condition
