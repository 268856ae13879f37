"""Validation of the rows of a custom table, and their conversion to a catalog and labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from harness.data.custom.condition_values import read_condition_values
from harness.data.custom.config import CustomDatasetConfig
from harness.data.custom.labels import read_labels
from harness.data.custom.tables import CustomTables
from harness.data.sources import SUBSET_NAMES, Catalog, Labels
from harness.readers.parsed_rows import ParsedRows
from harness.readers.tables.cells import (
    format_cell,
    map_to_canonical_forms,
    normalize_column_name,
    normalize_text,
)
from harness.readers.tables.class_labels import ClassColumn, normalize_class_name, read_classes
from harness.readers.tables.crystal_tables import read_explicit_ids
from harness.readers.tables.numeric_columns import describe_missing_value
from harness.readers.tables.table import format_column_names
from harness.readers.tables.variants import assign_value_keys
from harness.utils.errors import InputError
from harness.utils.value_types import ID_COLUMN, are_integer_ids

_SUBSET_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NO_FORMULA_UNIT_MESSAGE = (
    "the composition has fractional amounts, so it has no formula unit. "
    "With --basis cell, the label refers to the formula as written"
)


class CustomRows:
    """The validated rows of a custom table.

    The catalog and labels are sorted by id, so that they do not depend on the table's row order.
    """

    def __init__(self, config: CustomDatasetConfig) -> None:
        self.config = config
        self.tables = self._open_tables()
        self.label_columns = read_labels(self.tables, config, self._read_classes)
        self.label_values = np.column_stack([column.values for column in self.label_columns])
        self.table_errors = [error for c in self.label_columns for error in c.column_errors]
        self.row_errors = [error for c in self.label_columns for error in c.row_errors.items()]
        self._check_missing_labels()
        self.conditions = {
            name: read_condition_values(self.tables, name) for name in self._get_condition_names()
        }
        self._warnings = [warning for c in self.label_columns for warning in c.warnings]
        for condition in self.conditions.values():
            self.row_errors += condition.row_errors.items()
            self.table_errors += condition.column_errors
            self._warnings += condition.warnings
        self.groups = self._read_groups()
        self.subset_names = self._read_subset_names()

    # The migration of stored runs overrides the next three methods.
    def _open_tables(self) -> CustomTables:
        return CustomTables(self.config)

    def _read_classes(self, texts: list[str], column_name: str) -> ClassColumn:
        return read_classes(texts, column_name)

    def _assign_group_keys(self, texts: list[str], column_name: str) -> dict[str, str]:
        keys, warnings = assign_value_keys(texts, normalize_class_name, column_name)
        self._warnings += warnings
        return keys

    def _check_missing_labels(self) -> None:
        invalid_rows, targets = {row for row, _ in self.row_errors}, self.tables.target_names
        for offset, table in self.tables:
            unlabeled = np.isnan(self.label_values[offset : offset + len(table.rows)]).all(axis=1)
            for row in np.flatnonzero(unlabeled).tolist():
                if offset + row in invalid_rows:
                    continue
                error = "it has no label for any target"
                if len(targets) == 1:
                    error = describe_missing_value(table, row, table.require_column(targets[0]))
                self.row_errors.append((offset + row, error))
        for column in self.label_columns:
            if len(targets) > 1 and not column.row_errors and np.isnan(column.values).all():
                self.table_errors.append(f"{column.column_name} is empty in every row")

    def _get_condition_names(self) -> list[str]:
        names = list(dict.fromkeys(map(self.tables.resolve_column_name, self.config.inputs)))
        if len(set(map(normalize_column_name, names))) < len(names):
            raise InputError(f"--inputs names differ only in case: {format_column_names(names)}")
        for name in names:
            if name in self.tables.target_names:
                raise InputError(f"{name} is a target, so it cannot also be an input")
        return names

    def _read_groups(self) -> list[str]:
        if self.config.group is None:
            return []
        name = self.tables.resolve_column_name(self.config.group)
        error = f"the group column {name} is empty"
        texts = self.tables.get_column_texts(self.config.group)
        self.row_errors += [(row, error) for row, text in enumerate(texts) if not text]
        keys = self._assign_group_keys(texts, name)
        canonical = map_to_canonical_forms(texts, keys.__getitem__)
        return [canonical[text] for text in texts]

    def _read_subset_names(self) -> list[str]:
        """Return `train`, `val` or `test` for each row, or [] if the files define no split."""
        has_test_data = bool(self.config.test_data)
        if not has_test_data and all(t.find_column("split") is None for t in self.tables.tables):
            return []
        subset_names: list[str] = []
        for offset, table in self.tables:
            is_test_file, column = offset >= self.tables.first_test_row, table.find_column("split")
            if column is None:
                subset_names += ["test" if is_test_file else "train"] * len(table.rows)
                continue
            texts = table.get_texts(column)
            subsets = [_SUBSET_ALIASES.get(normalize_text(text), "") for text in texts]
            subset_names += ["test"] * len(subsets) if is_test_file else subsets
            if has_test_data and not is_test_file and "test" in subsets:
                self.table_errors.append(
                    f"{table.format_location(subsets.index('test'))}: split is 'test', but "
                    "--test-data specifies another test set. Use only one of them"
                )
            self.row_errors += [
                (offset + row, f"split is {format_cell(texts[row])}; expected train, val or test")
                for row, subset in enumerate(subsets)
                if not subset and not is_test_file
            ]
        return subset_names

    @cached_property
    def _allows_duplicate_ids(self) -> bool:
        """Whether several rows may share an id, as measurements of the same material."""
        group = self.config.group
        return bool(self.conditions) or all(
            table.id_column is None
            or table.id_column in (*table.crystal_columns, group and table.find_column(group))
            or normalize_column_name(table.header[table.id_column]) == "name"
            for table in self.tables.tables
        )

    @cached_property
    def parsed_rows(self) -> ParsedRows:
        """The parsed crystals, after id assignment and validation of every row."""
        raw = self.tables.parsed_rows
        errors, ids = [*self.table_errors, *self._iter_id_conflicts()], self.generate_ids()
        parsed = replace(raw, ids=ids, file_errors=errors, row_errors=dict(raw.row_errors))
        crystals = parsed.to_crystals()
        for column in self.label_columns:
            self.row_errors += column.find_bound_errors(crystals).items()
        if any(column.target.basis == "formula-unit" for column in self.label_columns):
            fractional = np.abs(crystals.amounts - np.rint(crystals.amounts)) >= 1e-6
            rows = set(crystals.element_rows[fractional].tolist())
            self.row_errors += [(row, _NO_FORMULA_UNIT_MESSAGE) for row in rows]
        misaligned = {offset + row for offset, t in self.tables for row in t.alignment_errors}
        for row, error in self.row_errors:
            if row not in misaligned:
                parsed.add_row_error(row, error)
        parsed.validate_crystals(require_unique_ids=True, skip_bad_rows=self.config.skip_bad_rows)
        return parsed

    def generate_ids(self) -> list[str]:
        """Return an id for each row, numbering duplicates in row order.

        Invalid rows are included, so that the ids do not depend on the labels.
        """
        ids: list[str] = []
        numbered: list[bool] = []
        for offset, table in self.tables:
            explicit_ids = read_explicit_ids(table)
            ids += explicit_ids or self.tables.parsed_rows.ids[offset : offset + len(table.rows)]
            numbered += [explicit_ids is None or self._allows_duplicate_ids] * len(table.rows)
        totals, counts = Counter(ids), Counter[str]()
        for row, row_id in enumerate(ids):
            if numbered[row] and row_id and totals[row_id] > 1:
                counts[row_id] += 1
                ids[row] = f"{row_id}#{counts[row_id]}"
        return ids

    def _iter_id_conflicts(self) -> Iterator[str]:
        """Yield a file-level error, which cannot be skipped, for ids shared between files."""
        path_by_id: dict[str, Any] = {}
        for table in () if self._allows_duplicate_ids else self.tables.tables:
            ids = read_explicit_ids(table) or []
            if duplicates := [row for row, name in enumerate(ids) if name and name in path_by_id]:
                name = ids[duplicates[0]]
                yield (
                    f"{table.format_location(duplicates[0])}: the id {format_cell(name)} is repeated from "
                    f"{path_by_id[name]} ({len(duplicates):,} duplicates in total). Ids must be unique across files"
                )
            path_by_id |= dict.fromkeys(ids, table.path)

    @cached_property
    def _valid_row_by_id(self) -> dict[str, int]:
        """Row index by id. Crystals are parsed only if needed to generate ids or report errors."""
        tables = self.tables.tables
        has_ids = all(t.id_column is not None and not t.alignment_errors for t in tables)
        if has_ids and not (self.row_errors or self.table_errors or self.config.skip_bad_rows):
            rows = {name: row for row, name in enumerate(self.generate_ids()) if name}
            if len(rows) == len(self.tables):
                return dict(sorted(rows.items()))
        ids = self.parsed_rows.ids
        return dict(sorted((ids[row], row) for row in self.parsed_rows.get_valid_rows()))

    def to_catalog(self) -> Catalog:
        parsed, rows = self.parsed_rows, list(self._valid_row_by_id.values())
        missing = parsed.describe_missing_structures()
        errors = {parsed.ids[row]: missing[row] for row in missing if row not in parsed.row_errors}
        conditions = {name: column.values[rows] for name, column in self.conditions.items()}
        units = {name: column.unit for name, column in self.conditions.items() if column.unit}
        crystals = parsed.to_crystals().take(rows)
        ids = list(self._valid_row_by_id)
        return Catalog(ids, crystals, errors, conditions, units, self._find_text_columns())

    def _find_text_columns(self) -> list[str]:
        """Return the ids, targets and conditions that are text even where they resemble numbers."""
        tables = self.tables.tables
        names = {column.target.name: column.column_name for column in self.label_columns}
        names |= {name: name for name in self.conditions}
        text_names = [
            name
            for name, column_name in names.items()
            if any(table.is_text_column(table.find_column(column_name)) for table in tables)
        ]
        has_text_ids = any(table.is_text_column(table.id_column) for table in tables)
        return text_names + [ID_COLUMN] * (
            has_text_ids or not are_integer_ids(self.parsed_rows.ids)
        )

    def to_labels(self) -> Labels:
        ids, rows = list(self._valid_row_by_id), list(self._valid_row_by_id.values())
        splits = {}
        if self.subset_names:
            splits["given"] = {
                subset: [x for x in ids if self.subset_names[self._valid_row_by_id[x]] == subset]
                for subset in SUBSET_NAMES
            }
        groups = [self.groups[row] for row in rows] if self.groups else ()
        skipped = self.parsed_rows.describe_bad_rows() if self.config.skip_bad_rows else ()
        return Labels(ids, self.label_values[rows], splits, groups, _LazyWarnings(self), skipped)

    def iter_warnings(self) -> Iterator[str]:
        yield from (warning for table in self.tables.tables for warning in table.warnings)
        yield from self._warnings
        condition_names = [name for c in self.conditions.values() for name in c.column_names]
        group = [] if self.config.group is None else [self.config.group]
        used = [*self.tables.target_names, *condition_names, *group, "split"]
        if unused := self.tables.find_unused_columns(used):
            yield (
                f"Columns left unused: {format_column_names(unused)}. "
                "If the target depends on one, such as a temperature, name it with --inputs."
            )
        valid_rows = set(self._valid_row_by_id.values())
        for name, condition in self.conditions.items():
            values = condition.values[list(valid_rows)]
            if values.dtype.kind == "f" and (count := int(np.isnan(values).sum())):
                yield f"Missing values of {name}, imputed with the training median: {count:,}."
        for column in self.label_columns:
            if count := len(valid_rows.intersection(column.censored_rows)):
                yield f"Labels of {column.column_name} that are bounds, taken as values: {count:,}."
            classes, labels = column.target.classes, column.values[list(valid_rows)]
            if singletons := [name for i, name in enumerate(classes) if (labels == i).sum() == 1]:
                names = format_column_names(list(map(format_cell, singletons)))
                yield f"Classes of {column.column_name} with a single row, perhaps misspelt: {names}."
        if any(set(table.crystal_columns.values()) != {"formula"} for table in self.tables.tables):
            rows = valid_rows.intersection(self.parsed_rows.describe_missing_structures())
            if count := sum(self.parsed_rows.is_structure_input[row] for row in rows):
                yield f"Disordered structures that count as their composition: {count:,}."


class _LazyWarnings(Sequence[str]):
    """Warnings computed on first access, since counting disordered structures parses every row."""

    def __init__(self, rows: CustomRows) -> None:
        self._rows = rows

    @cached_property
    def _messages(self) -> list[str]:
        return list(self._rows.iter_warnings())

    def __len__(self) -> int:
        return len(self._messages)

    def __getitem__(self, index: Any) -> Any:
        return self._messages[index]
