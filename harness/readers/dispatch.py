"""Dispatch of paths, DataFrames, formulas and structure objects to their readers."""

import json
import math
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.crystals.container import Crystals
from harness.crystals.convert import find_structure_dict, is_instance, is_structure, to_crystal
from harness.readers.cif.reader import parse_cif
from harness.readers.directories import (
    StructureFile,
    is_structure_archive,
    read_directory,
    read_structure_files,
)
from harness.readers.parsed_rows import ParsedRows
from harness.readers.structures.json_entries import extract_json_entries
from harness.readers.structures.reader import get_file_id, is_frame_file, is_structure_file
from harness.readers.tables.cells import truncate_text
from harness.readers.tables.crystal_tables import open_crystal_table, read_crystal_table
from harness.readers.tables.dataframes import convert_dataframe, is_dataframe
from harness.readers.tables.file_formats import get_format_suffix
from harness.readers.tables.frame_tables import assign_frame_ids
from harness.readers.tables.headers import ID_PROP_FILE_NAME
from harness.readers.tables.table import TABLE_SUFFIXES
from harness.utils import storage
from harness.utils.errors import InputError

_MAX_JSON_STRUCTURE_BYTES = 32 << 20  # 5 times pymatgen's JSON for 20,000 atoms


@dataclass
class _InputCollector:
    formula_column: str | None
    id_column: str | None
    sheet_name: str | None
    parsed_rows: ParsedRows = field(default_factory=ParsedRows)
    file_rows: list[int] = field(default_factory=list)  # indices of rows from structure files

    def add_item(self, item: Any, name: str | None, index: int) -> None:
        """Read `item`. If it yields exactly one row, a `name` other than None becomes its id."""
        first_row = len(self.parsed_rows.ids)
        if is_dataframe(item):
            table = convert_dataframe(item, formula=self.formula_column, id=self.id_column)
            self.parsed_rows.extend(read_crystal_table(table))
        elif isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.exists(item)):  # noqa: PTH110
            self._add_path(Path(item))
        else:
            self._add_row(item, index)
        if name is not None and len(self.parsed_rows.ids) == first_row + 1:
            self.parsed_rows.ids[first_row] = name

    def _add_path(self, path: Path) -> None:
        if not path.exists():
            raise _make_missing_path_error(str(path))
        is_directory = path.is_dir() or is_structure_archive(path)
        if (path / ID_PROP_FILE_NAME).is_file() or (not is_directory and _is_table(path)):
            table = open_crystal_table(
                path, formula=self.formula_column, id=self.id_column, sheet=self.sheet_name
            )
            self.parsed_rows.extend(read_crystal_table(table))
            return
        first_row = len(self.parsed_rows.ids)
        if is_directory:
            rows = read_directory(path)
        else:
            rows, _ = read_structure_files([StructureFile(path, get_file_id(path))])
        default_ids = list(rows.ids)
        if self.id_column is not None and not assign_frame_ids(rows, self.id_column):
            message = f"{path}: --id {self.id_column!r} is not a key, so frames are numbered"
            warnings.warn(message, stacklevel=2)
        self.parsed_rows.extend(rows)
        self.file_rows += (first_row + i for i, x in enumerate(default_ids) if x == rows.ids[i])

    def _add_row(self, item: Any, index: int) -> None:
        is_cif = isinstance(item, str) and "\n" in item and "_atom_site" in item
        is_formula = isinstance(item, str) and not is_cif
        name = item if is_formula else str(index)
        location = truncate_text(item) if is_formula else f"item {index}"
        if is_formula and _has_known_extension(item):  # NaCl.CIF would parse as a formula
            raise _make_missing_path_error(item)
        try:
            if item is None or (isinstance(item, float) and math.isnan(item)):
                raise ValueError("the item is None or NaN")
            crystal = parse_cif(item + "\n") if is_cif else to_crystal(item)
            self.parsed_rows.add_row(name, crystal, location, is_cif or is_structure(item))
        except (ValueError, KeyError, TypeError) as error:
            if is_formula and re.search(r"\\|(?<!\d)/|/(?!\d)|\.[a-z]{2}", item):
                raise _make_missing_path_error(item) from None
            prefix = "no file has that name, and " if is_formula else ""
            self.parsed_rows.add_bad_row(name, location, prefix + truncate_text(str(error), 400))

    def deduplicate_file_ids(self) -> None:
        """Replace duplicate ids of structure files with their paths."""
        ids, locations = self.parsed_rows.ids, self.parsed_rows.locations
        counts = Counter(ids)
        for row in self.file_rows:
            if counts[ids[row]] > 1:
                ids[row] = re.sub(", (?:block|frame|row) ", ":", locations[row])


def _make_missing_path_error(path: str) -> InputError:
    return InputError(f"{truncate_text(path, 200)}: no such file or directory")


def _has_known_extension(text: str) -> bool:
    path = Path(text.replace("\0", ""))
    is_table = get_format_suffix(path) in TABLE_SUFFIXES
    return "." in text and (is_table or is_structure_file(path) or is_frame_file(path))


def _is_table(path: Path) -> bool:
    if is_frame_file(path):
        return False
    if get_format_suffix(path) == ".json":
        return not _is_structure_json(path)
    is_zipped = path.suffix.lower() == ".zip"
    return (is_zipped or get_format_suffix(path) in TABLE_SUFFIXES) and not is_structure_file(path)


def _is_structure_json(path: Path) -> bool:
    """Return whether `path` has one entry or only bare structures. Multiple entries are a table."""
    with storage.wrap_read_errors(path), storage.open_bytes(path) as stream:
        head = stream.read(_MAX_JSON_STRUCTURE_BYTES)
    text = head.decode(json.detect_encoding(head), errors="replace").lstrip()
    with suppress(*storage.CORRUPT_FILE_ERRORS):
        if text.startswith("["):
            first = json.JSONDecoder().raw_decode(text[1:].lstrip())[0]
            return bool(first) and find_structure_dict(first) is first
        content = json.loads(text)
        entries = filter(None, extract_json_entries(content).values())
        has_bare_structure = any(find_structure_dict(entry) is entry for entry in entries)
        return has_bare_structure or bool(find_structure_dict(content))
    # For truncated or oversized JSON, check the first key. An ASE database starts with row "1".
    return bool(re.match(r'\{\s*"(?:1"\s*:\s*\{\s*"(?:c|numbers)|@module|lattice)', text))


def _iter_named_items(items: Any) -> Iterable[tuple[str | None, Any]]:
    if is_instance(items, "pandas", "Series"):
        is_range = items.index.name is None and list(items.index) == list(range(len(items)))
        return ((None if is_range else str(name), item) for name, item in items.items())
    is_single = isinstance(items, str | Mapping) or is_structure(items) or is_dataframe(items)
    if is_single or not isinstance(items, Iterable):
        return [(None, items)]
    return ((None, item) for item in items)


def collect_inputs(
    items: Any, *, formula: str | None = None, id: str | None = None, sheet: str | None = None
) -> ParsedRows:
    """Parse the arguments of `read_crystals`, recording errors instead of raising them.

    An unreadable structure file, block or formula becomes a bad row at its position in the input.
    """
    collector = _InputCollector(formula, id, sheet)
    for index, (name, item) in enumerate(_iter_named_items(items)):
        try:
            collector.add_item(item, name, index)
        except InputError as error:
            collector.parsed_rows.file_errors.append(str(error))
    collector.deduplicate_file_ids()
    return collector.parsed_rows


def read_crystals(
    items: Any, *, formula: str | None = None, id: str | None = None, sheet: str | None = None
) -> tuple[list[str], Crystals]:
    """Read and validate crystals from files, tables, formulas or objects.

    Args:
        items: One item or an iterable of items. An item is the path of a structure file, table,
            directory or zip archive; a DataFrame; CIF text; or anything that `to_crystal` accepts.
            A pandas Series with a named or non-default index uses the index as ids.
        formula: The name of the table column with the crystals. By default it is detected.
        id: The name of the table column, or the per-frame key, with the ids. By default a table's
            is detected, and frames are numbered.
        sheet: The name of the worksheet to read from a spreadsheet.

    Returns:
        A tuple (ids, crystals) with one id per row, in input order. Ids need not be unique.

    Raises:
        InputError: The input is empty, or any item is missing, unreadable or ambiguous, or has
            invalid geometry. The message summarizes all errors.
    """
    parsed_rows = collect_inputs(items, formula=formula, id=id, sheet=sheet)
    return parsed_rows.ids, parsed_rows.validate_crystals()
