"""Parsing and validation of the target columns of a custom table."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from harness.crystals.container import Crystals
from harness.data.custom.config import CustomDatasetConfig, TargetSettings
from harness.data.custom.tables import CustomTables
from harness.data.dataset import find_out_of_bounds
from harness.readers.tables.cells import (
    format_cell,
    is_missing_value,
    is_true_for_majority,
    normalize_column_name,
    truncate_text,
)
from harness.readers.tables.class_labels import ClassColumn
from harness.readers.tables.numeric_columns import is_number, read_numeric_column
from harness.readers.tables.units import normalize_unit
from harness.registry.specs import Target
from harness.utils.arrays import Array
from harness.utils.errors import InputError, format_truncated_list

_MAX_UNCHECKED_CLASS_COUNT = 10
_CENSORED_HINT = ". Pass --censored bound to use the bound as the label"

ClassReader = Callable[[list[str], str], ClassColumn]  # takes the cells and the column name


@dataclass
class LabelColumn:
    target: Target
    column_name: str
    values: Array  # (rows,) labels; NaN where missing or invalid
    row_errors: dict[int, str] = field(default_factory=dict)  # by row
    column_errors: list[str] = field(default_factory=list)  # not specific to a row
    censored_rows: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def find_bound_errors(self, crystals: Crystals) -> dict[int, str]:
        """Return an error message for each row whose label is outside the target's bounds."""
        (low, high), atom_counts = self.target.bounds, crystals.count_basis_atoms(self.target.basis)
        suffix, errors = "" if self.target.basis == "intensive" else " per atom", {}
        for row in np.flatnonzero(find_out_of_bounds(self.target, self.values, crystals)).tolist():
            value = self.values[row] / atom_counts[row]
            below = low is not None and value < low
            violation = (
                f"below the minimum of {low:g}" if below else f"above the maximum of {high:g}"
            )
            errors[row] = f"{self.column_name} is {value:g}{suffix}, {violation}"
        return errors


def read_labels(
    tables: CustomTables, config: CustomDatasetConfig, read_classes: ClassReader
) -> list[LabelColumn]:
    if config.kind == "classification":
        return [_read_class_labels(tables, n, config, read_classes) for n in tables.target_names]
    return [_read_regression_labels(tables, name, config) for name in tables.target_names]


def _build_target(
    column_name: str, settings: TargetSettings, unit: str, classes: tuple[str, ...]
) -> Target:
    bounds = (settings.minimum, settings.maximum)
    name = normalize_column_name(column_name)
    return Target(name, settings.unit or unit, settings.basis, bounds, settings.transform, classes)


def _read_class_labels(
    tables: CustomTables, column_name: str, config: CustomDatasetConfig, read_classes: ClassReader
) -> LabelColumn:
    texts = tables.get_column_texts(column_name, optional=len(tables.target_names) > 1)
    names, indices, warnings = read_classes(texts, column_name)
    row_count = int(np.isfinite(indices).sum())
    examples = format_truncated_list(list(map(truncate_text, names)))
    if len(names) < 2:
        raise InputError(f"{column_name} requires at least 2 classes, got {examples or 'none'}")
    max_count = _MAX_UNCHECKED_CLASS_COUNT
    if is_true_for_majority(is_number, names):
        is_sparse = len(names) > max(max_count, row_count / 5) or len(names) == row_count > 3
        has_decimals = any(re.search(r"\d[.,]\d*[1-9]|\d[eE]-", name) for name in names)
        if is_sparse or (has_decimals and len(names) > max_count):
            raise InputError(
                f"{column_name} contains {len(names):,} distinct numbers ({examples}), which are unlikely "
                "to be class labels. Omit --kind classification to use them as a regression target."
            )
    elif len(names) > max(max_count, row_count / 2):
        raise InputError(
            f"{column_name} has {len(names):,} classes in {row_count:,} rows ({examples}), so most "
            "classes have a single example. Check that --target names the correct column."
        )
    target = _build_target(column_name, config.get_target_settings(column_name), "", names)
    return LabelColumn(target, column_name, indices, warnings=warnings)


def _read_regression_labels(
    tables: CustomTables, column_name: str, config: CustomDatasetConfig
) -> LabelColumn:
    settings = config.get_target_settings(column_name)
    target = _build_target(column_name, settings, _get_common_unit(tables, column_name), ())
    labels = LabelColumn(target, column_name, np.full(len(tables), np.nan))
    is_optional = len(tables.target_names) > 1  # a file may contain only some of the targets
    for offset, table in tables:
        column = (table.find_column if is_optional else table.require_column)(column_name)
        if column is None:
            continue
        numbers = read_numeric_column(table, column)
        labels.values[offset : offset + len(table.rows)] = numbers.values
        errors = numbers.row_errors
        if not config.censored:
            errors = numbers.collect_row_errors(table, column, _CENSORED_HINT)
        labels.row_errors |= {offset + row: message for row, message in errors.items()}
        labels.censored_rows += [offset + row for row in numbers.censored_rows if row not in errors]
        labels.column_errors += numbers.ambiguity_errors
    if labels.row_errors:
        _reject_text_column(tables.get_column_texts(column_name, optional=True), column_name)
    if settings.transform:
        for row in np.flatnonzero(labels.values <= 0).tolist():
            message = f"{column_name} is {labels.values[row]:g}, but --transform requires a positive label"
            labels.row_errors[row] = message
    return labels


def _reject_text_column(texts: list[str], column_name: str) -> None:
    present = [text for text in texts if not is_missing_value(text)]
    text_counts = Counter(text for text in present if not re.match(r"\W*\d", text))
    if 2 * text_counts.total() > len(present):
        examples = format_truncated_list(
            [format_cell(text) for text, _ in text_counts.most_common(6)]
        )
        raise InputError(
            f"{column_name} contains text ({examples}), not numbers. "
            "If these are class labels, pass --kind classification."
        )


def _get_common_unit(tables: CustomTables, column_name: str) -> str:
    """Return the unit of `column_name` from the files' units rows, which must agree."""
    units = {
        table.units[column]: table.path
        for table in tables.tables
        if (column := table.find_column(column_name)) is not None and column in table.units
    }
    if len(set(map(normalize_unit, units))) > 1:
        details = " and ".join(f"in {unit} in {path}" for unit, path in units.items())
        raise InputError(f"{column_name} is {details}. Convert them to one unit.")
    return next(iter(units), "")
