"""The files of a custom table, concatenated by row, with columns matched by name."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from harness.data.custom.config import CustomDatasetConfig
from harness.readers.parsed_rows import ParsedRows
from harness.readers.structures.reader import is_frame_file, is_xyz_file
from harness.readers.tables.booleans import get_xyz_booleans
from harness.readers.tables.cells import is_missing_value, normalize_column_name
from harness.readers.tables.crystal_tables import (
    CrystalTable,
    open_crystal_table,
    read_crystal_table,
)
from harness.readers.tables.file_formats import WORKBOOK_SUFFIXES, get_format_suffix
from harness.readers.tables.frame_tables import FrameTable, open_frame_table
from harness.readers.tables.headers import ID_PROP_FILE_NAME
from harness.readers.tables.table import format_column_names
from harness.utils.errors import InputError


class CustomTables:
    """The tables of the `data` files, followed by those of the `test_data` files."""

    def __init__(self, config: CustomDatasetConfig) -> None:
        paths = [Path(name) for name in (*config.data, *config.test_data)]
        if duplicates := [path for path, n in Counter(p.resolve() for p in paths).items() if n > 1]:
            raise InputError(f"{duplicates[0]} is specified twice in --data or --test-data")
        if config.sheet and not any(get_format_suffix(path) in WORKBOOK_SUFFIXES for path in paths):
            raise InputError(f"--sheet requires an Excel workbook, got {paths[0]}")
        self.tables = [_open_table(path, config) for path in paths]
        self.row_offsets = [0, *itertools.accumulate(len(table.rows) for table in self.tables)]
        self.first_test_row = self.row_offsets[len(config.data)]
        self.target_names = self._resolve_target_names(config)

    def __len__(self) -> int:
        return self.row_offsets[-1]

    def __iter__(self) -> Iterator[tuple[int, CrystalTable]]:
        """Iterate over (row offset, table) pairs."""
        return zip(self.row_offsets, self.tables, strict=False)

    def resolve_column_name(self, name: str) -> str:
        """Return the column name as written in the first file that has the column."""
        table = next((t for t in self.tables if t.find_column(name) is not None), self.tables[0])
        return table.header[table.require_column(name)]

    def get_column_texts(self, name: str, *, optional: bool = False) -> list[str]:
        """Return the column's cells from all files. With `optional`, a missing column is empty."""
        texts: list[str] = []
        for table in self.tables:
            column = table.find_column(name) if optional else table.require_column(name)
            texts += [""] * len(table.rows) if column is None else table.get_texts(column)
        return self.decode_booleans(texts)

    def decode_booleans(self, texts: list[str]) -> list[str]:
        """Replace T and F with True and False, if a file is XYZ and the whole column is boolean.

        One file is insufficient to decide: a test file may hold only the F of the classes Cl and F.
        """
        if not any(is_xyz_file(table.path) for table in self.tables):
            return texts
        booleans = get_xyz_booleans(itertools.filterfalse(is_missing_value, set(texts)))
        return [booleans.get(text, text) for text in texts]

    @cached_property
    def parsed_rows(self) -> ParsedRows:
        """The crystals of all files. Lazy, since parsing them is the slowest step."""
        parsed = ParsedRows()
        for table in self.tables:
            parsed.extend(
                table.parsed_rows if isinstance(table, FrameTable) else read_crystal_table(table)
            )
        return parsed

    def find_unused_columns(self, used_columns: Sequence[str]) -> list[str]:
        names: dict[str, str] = {}
        for table in self.tables:
            used = {table.id_column, *table.crystal_columns, *map(table.find_column, used_columns)}
            used_names = {table.header[column] for column in used if column is not None}
            for column in (c for c in range(len(table.header)) if c not in used):
                for name in table.list_column_names(column):
                    if name and name not in used_names:
                        names.setdefault(normalize_column_name(name), name)
        return list(names.values())

    def _resolve_target_names(self, config: CustomDatasetConfig) -> list[str]:
        keys = set(map(normalize_column_name, config.target))
        requested = list(config.target)
        requested += [name for name in config.targets if normalize_column_name(name) not in keys]
        for table in self.tables:
            if table.path.name.lower() == ID_PROP_FILE_NAME:
                requested = _assign_id_prop_column_names(table, requested)
        if not requested:
            path, columns = (
                self.tables[0].path,
                format_column_names(self.tables[0].list_column_names()),
            )
            raise InputError(f"Specify the target column of {path} with --target: {columns}")
        names = [self.resolve_column_name(name) for name in requested]
        for table, name in itertools.product(self.tables, names):
            if table.find_column(name) in table.crystal_columns:
                raise InputError(f"{name} is the crystal column, so it cannot be a target")
        counts = Counter(map(normalize_column_name, names))
        if duplicates := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"Two targets are named {duplicates[0]!r}")
        return names


def _open_table(path: Path, config: CustomDatasetConfig) -> CrystalTable:
    if is_frame_file(path) and not path.is_dir():
        return open_frame_table(path, config.id)
    return open_crystal_table(path, formula=config.formula, id=config.id, sheet=config.sheet)


def _assign_id_prop_column_names(table: CrystalTable, requested_names: list[str]) -> list[str]:
    """Return the target names of `id_prop.csv`, renaming its targets if given a new name for each."""
    headerless = all(name.startswith("target") for name in table.header[1:])
    if len(table.header) != 2 and not headerless:
        return requested_names
    if len(requested_names) == len(table.header) - 1 and all(
        table.find_column(name) is None for name in requested_names
    ):
        table.header[1:] = requested_names
    return requested_names or table.header[1:]
