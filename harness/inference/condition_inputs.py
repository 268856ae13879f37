"""The conditions of the rows to predict, from their tables and `--at`, in the training units."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.data.conditions import Condition
from harness.readers.parsed_rows import ParsedRows, parse_category, read_categories
from harness.readers.tables.cells import (
    clean_cell,
    is_missing_value,
    normalize_column_name,
    normalize_text,
)
from harness.readers.tables.condition_columns import find_condition_column, is_same_quantity
from harness.readers.tables.frame_tables import FrameTable
from harness.readers.tables.numeric_columns import read_numeric_column
from harness.readers.tables.units import convert_values, is_same_unit, split_column_name
from harness.readers.tables.variants import describe_ambiguous_value, match_variants
from harness.utils.arrays import Array, Arrays
from harness.utils.errors import InputError, make_unknown_name_error

_QUANTITY_PATTERN = re.compile(r"([+-]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*([^\d.,].*)?")


class ConditionReader:
    """Reads conditions, and records the errors of invalid rows in `parsed_rows`."""

    def __init__(self, parsed_rows: ParsedRows, conditions: Sequence[Condition]) -> None:
        self._rows, self._conditions = parsed_rows, conditions
        self.messages: list[str] = []

    def expand_rows(self, at: Mapping[str, Any]) -> tuple[Array, Arrays]:
        """Return the input row index and the condition values of each output row."""
        defaults: dict[str, list[Any]] = {}
        for name, raw_values in at.items():
            condition = self._find_condition(name)
            if condition.name in defaults:
                raise InputError(f"--at specifies the condition {condition.name} more than once")
            defaults[condition.name] = self._parse_default_values(condition, name, raw_values)
        options = [self._read_options(c, defaults.get(c.name, [])) for c in self._conditions]
        rows = [
            (row, *values)
            for row in range(len(self._rows.ids))
            for values in itertools.product(*(by_row[row] for by_row in options))
        ]
        sources, *columns = map(np.array, zip(*rows, strict=True)) if rows else [np.zeros(0, int)]
        names = (condition.name for condition in self._conditions)
        return sources, dict(zip(names, columns, strict=False))

    def _find_condition(self, name: str) -> Condition:
        if not self._conditions:
            raise InputError(f"--at {name} is invalid: the model was trained without conditions")
        key = normalize_column_name(name)
        matches = [c for c in self._conditions if normalize_column_name(c.name) == key] or [
            c for c in self._conditions if c.categories is None and is_same_quantity(c.name, name)
        ]
        if len(matches) != 1:
            raise make_unknown_name_error("condition", name, [c.name for c in self._conditions])
        return matches[0]

    def _parse_default_values(self, condition: Condition, name: str, raw_values: Any) -> list[Any]:
        cells = np.atleast_1d(np.asarray(raw_values, object)).tolist()
        if condition.categories is not None:
            return [parse_category(clean_cell(cell)) for cell in cells]
        location, name_unit = f"--at {name}", split_column_name(name)[1]
        quantities = [_parse_quantity(cell, location) for cell in cells]
        units = [unit or name_unit for value, unit in quantities if not math.isnan(value)]
        is_exact_name = normalize_column_name(name) == normalize_column_name(condition.name)
        # In the training column's name, the unit identifies the column and is only a default.
        is_training_unit = is_exact_name and is_same_unit(name_unit, condition.unit)
        other = next((unit for unit in units if not is_same_unit(unit, name_unit)), "")
        if name_unit and other and not is_training_unit:
            raise InputError(f"{location} has the unit {name_unit!r}, but a value has {other!r}")
        if not all(units) and (any(units) or not is_exact_name):
            raise InputError(
                f"{location} requires a unit on every value, got {raw_values!r}. "
                f"The condition's name is {condition.name}"
            )
        if any(units) and not condition.unit:
            raise InputError(
                f"{location} is in {units[0]!r}, but the run records no unit for {condition.name}. "
                "Pass plain numbers in the unit of the training data."
            )
        return [
            self._convert(condition, np.array([value]), unit or name_unit, location).item()
            for value, unit in quantities
        ]

    def _convert(self, condition: Condition, values: Array, unit: str, location: str) -> Array:
        if not unit or is_same_unit(unit, condition.unit):
            return values
        if condition.unit:
            values = convert_values(values, unit, condition.unit, condition.name, location)
            message = f"{location}: converted {condition.name} from {unit} to {condition.unit}."
        else:
            message = (
                f"{location}: {condition.name} is in {unit}, but the run records no unit for it. "
                f"Check that the training data was in {unit}."
            )
        if message not in self.messages:
            self.messages.append(message)
        return values

    def _read_options(self, condition: Condition, defaults: list[Any]) -> list[list[Any]]:
        """Return each row's values: the one in its table, or else `defaults`."""
        name, is_numeric = condition.name, condition.categories is None
        row_values = (
            self._read_numbers(condition)
            if is_numeric
            else self._read_categories(name, has_defaults=bool(defaults))
        )
        options: list[list[Any]] = []
        for row, value in enumerate(row_values):
            is_missing = value is None or value != value
            values = defaults if is_missing and defaults else [value]
            is_unimputable = condition.fill_value is None and any(x != x for x in values)
            if values == [None] or is_unimputable:
                message = f"{name} is missing. Add that column, or pass --at {name}=VALUE"
                self._rows.add_row_error(row, message)
            options.append([np.nan if is_numeric else ""] if values == [None] else values)
        if condition.categories is not None:
            matches = match_variants(itertools.chain(*options), condition.categories)
            for row, values in enumerate(options):
                for text in (text for text in values if len(matches[text]) > 1):
                    error = describe_ambiguous_value(name, text, matches[text])
                    self._rows.add_row_error(row, error)
            # Output a boolean as its category, so that T and True convert to one type.
            synonyms = {
                text: names[0]
                for text, names in matches.items()
                if names and normalize_text(text) != normalize_text(names[0])
            }
            options = [[synonyms.get(text, text) for text in values] for values in options]
        return options

    def _read_categories(self, name: str, *, has_defaults: bool) -> list[Any]:
        """Return each row's category, or None if it has no such column or a default applies."""
        values: list[Any] = [None] * len(self._rows.ids)
        for first, table in self._rows.tables:
            if (column := table.find_column(name)) is not None:
                values[first : first + len(table.rows)] = read_categories(table, column)
                if has_defaults and isinstance(table, FrameTable):
                    for row, cell in enumerate(table.get_cells(column), start=first):
                        values[row] = None if cell == "" else values[row]
        return values

    def _read_numbers(self, condition: Condition) -> list[Any]:
        """Return each row's number: NaN for a missing value, or None if it has no such column."""
        values: list[Any] = [None] * len(self._rows.ids)
        for first, table in self._rows.tables:
            if (column := find_condition_column(table, condition.name, condition.unit)) is None:
                continue
            numbers = read_numeric_column(table, column.column_index)
            self._rows.file_errors += numbers.ambiguity_errors
            for row, message in numbers.collect_row_errors(table, column.column_index).items():
                self._rows.add_row_error(first + row, message)
            converted = self._convert(condition, numbers.values, column.unit, str(table.path))
            values[first : first + len(table.rows)] = converted.tolist()
        return values


def _parse_quantity(raw_value: Any, location: str) -> tuple[float, str]:
    """Split a value such as 300 or `27 °C` into a number and a unit. A missing value is NaN."""
    text = str(clean_cell(float(raw_value) if isinstance(raw_value, bool) else raw_value))
    if is_missing_value(text):
        return math.nan, ""
    match = _QUANTITY_PATTERN.fullmatch(text)
    if match is None or not math.isfinite(value := float(match[1].replace("_", ""))):
        raise InputError(f"{location} requires finite numbers, got {raw_value!r}")
    return value, match[2] or ""
