"""Read the custom table of a format-1 or format-2 run with the rules of format 2."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np

from harness.crystals.container import Crystal, Crystals
from harness.crystals.formula.parser import parse_formula
from harness.data.custom.config import CustomDatasetConfig
from harness.data.custom.rows import CustomRows
from harness.data.custom.tables import CustomTables
from harness.readers.parsed_rows import ParsedRows, read_categories
from harness.readers.tables.cells import format_cell, map_to_canonical_forms, normalize_text
from harness.readers.tables.class_labels import ClassColumn, normalize_class_name, read_classes
from harness.readers.tables.crystal_cells import detect_formulas_with
from harness.readers.tables.crystal_tables import extract_crystal_cells
from harness.readers.tables.frame_tables import FrameTable
from harness.readers.tables.variants import assign_value_keys, format_variants
from harness.runs.migrations.v2_formulas import parse_format2_formula
from harness.runs.migrations.v2_variants import (
    find_merged_variants,
    normalize_format2_name,
    read_format2_classes,
)
from harness.utils.errors import InputError, format_truncated_list

_SKIPPED_FORMULA_MESSAGE = "the release that trained this run could not parse the formula"


def _try_parse(parse: Callable[[str], dict[int, float]], formula: str) -> dict[int, float] | str:
    """Return the amounts of `formula`, or the error message."""
    try:
        return parse(formula)
    except ValueError as error:
        return str(error)


class _Format2Tables(CustomTables):
    def __init__(self, config: CustomDatasetConfig) -> None:
        with detect_formulas_with(parse_format2_formula):
            super().__init__(config)
        self.misread_formulas: dict[int, str] = {}  # by row
        self.skipped_formulas: dict[int, str] = {}
        for offset, table in self:
            cells = [] if isinstance(table, FrameTable) else extract_crystal_cells(table)
            for row, (content_type, text) in enumerate(cells, offset):
                if content_type != "formula" or "\n" in text:
                    continue
                stored = _try_parse(parse_format2_formula, text)
                current = _try_parse(parse_formula, text)
                if isinstance(stored, dict) and stored != current:
                    self.misread_formulas[row] = text
                # Without --skip-bad-rows, such a row can only have been added after the run.
                elif isinstance(stored, str) and isinstance(current, dict) and config.skip_bad_rows:
                    self.skipped_formulas[row] = text

    @cached_property
    def parsed_rows(self) -> ParsedRows:
        parsed = super().parsed_rows
        replacements = dict.fromkeys(self.skipped_formulas, Crystal({}))
        for row in self.skipped_formulas:
            parsed.add_row_error(row, _SKIPPED_FORMULA_MESSAGE)
        for row, text in self.misread_formulas.items():
            replacements[row] = Crystal(parse_format2_formula(text))
            if parsed.row_errors.get(row) == _try_parse(parse_formula, text):
                del parsed.row_errors[row]
        if replacements:
            indices = np.arange(len(self))
            indices[list(replacements)] = len(self) + np.arange(len(replacements))
            chunks = [parsed.to_crystals(), Crystals.from_rows(list(replacements.values()))]
            parsed.packed_chunks = [Crystals.concatenate(chunks).take(indices)]
        return parsed


class Format2Rows(CustomRows):
    """The rows of a custom table as format 2 read them."""

    tables: _Format2Tables

    def __init__(self, config: CustomDatasetConfig) -> None:
        self._merged_variants: dict[str, list[list[str]]] = {}  # by column name
        super().__init__(config)

    def _open_tables(self) -> CustomTables:
        tables = _Format2Tables(self.config)
        for name in self.config.inputs:
            self._merge_categories(tables, name)
        return tables

    def _merge_categories(self, tables: CustomTables, name: str) -> None:
        """Replace in memory each category that format 2 merged by its most frequent variant."""
        columns = [(t, c) for t in tables.tables if (c := t.find_column(name)) is not None]
        texts = [text for table, column in columns for text in read_categories(table, column)]
        canonical = map_to_canonical_forms(texts, normalize_text)
        self._record_merged_values(name, canonical, normalize_text)
        merged = {text for group in self._merged_variants[name] for text in group}
        for table, column in columns if merged else ():
            for row, text in enumerate(read_categories(table, column)):
                if text in merged:
                    cells = table.rows[row]
                    table.rows[row] = [*cells[:column], canonical[text], *cells[column + 1 :]]

    def _read_classes(self, texts: list[str], column_name: str) -> ClassColumn:
        def index_by_text(classes: ClassColumn) -> dict[str, Hashable]:
            pairs = zip(texts, classes.indices.tolist(), strict=True)
            return {text: index for text, index in pairs if index >= 0}  # excludes NaN

        stored, current_keys = read_format2_classes(texts), {}
        with suppress(InputError):
            current_keys = index_by_text(read_classes(texts, column_name))
        merged = find_merged_variants(index_by_text(stored), current_keys)
        self._merged_variants[column_name] = merged
        return stored

    def _assign_group_keys(self, texts: list[str], column_name: str) -> dict[str, str]:
        keys = {text: normalize_format2_name(text) for text in set(texts)}
        self._record_merged_values(column_name, keys, normalize_class_name)
        return keys

    def _record_merged_values(
        self, column_name: str, stored_keys: Mapping[str, str], normalize: Callable[[str], str]
    ) -> None:
        current_keys: dict[str, str] = {}
        with suppress(InputError):
            current_keys, _ = assign_value_keys(stored_keys, normalize, column_name)
        self._merged_variants[column_name] = find_merged_variants(stored_keys, current_keys)

    def describe_misread_values(self) -> list[str]:
        """Return one sentence for each kind of cell that the current rules read differently."""
        sentences = []
        for formulas, action in (
            (self.tables.misread_formulas, "read as literal formulas"),
            (self.tables.skipped_formulas, "skipped as invalid formulas"),
        ):
            if formulas:
                ids = self.generate_ids()
                examples = [
                    format_cell(text) + f" (id {ids[row]})" * (ids[row] != text)
                    for row, text in formulas.items()
                ]
                sentences.append(
                    f"Rows that an earlier release {action}: {format_truncated_list(examples)}."
                )
        for name, groups in self._merged_variants.items():
            if groups:
                variants = format_truncated_list([f"({format_variants(g)})" for g in groups])
                sentences.append(f"Values of {name} that an earlier release merged: {variants}.")
        return sentences
