"""Files of frames as tables: a row for each structure, and a column for each per-frame key."""

import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.readers.parsed_rows import ParsedRows
from harness.readers.structures.reader import (
    ParseResults,
    format_location,
    get_file_id,
    get_structure_noun,
    parse_structures,
)
from harness.readers.tables.cells import clean_cell
from harness.readers.tables.crystal_tables import CrystalTable, read_explicit_ids
from harness.readers.tables.headers import ID_PROP_FILE_NAME
from harness.utils.errors import InputError


@dataclass(frozen=True)
class FrameTable(CrystalTable):
    """The per-frame values of one file. It has no crystal column."""

    separator: str = " "  # as in a space-delimited file, 1.250 is always a decimal
    parsed_rows: ParsedRows = field(default_factory=ParsedRows)  # set by `open_frame_table`

    def format_location(self, row: int) -> str:
        return f"{self.path}, {get_structure_noun(self.path)} {self.row_numbers[row]}"


def add_structure_rows(
    parsed_rows: ParsedRows, path: Path, file_id: str, results: ParseResults
) -> None:
    """Append the structures of one file, with a table of their values if they have any."""
    if any(values for _, values in results.values()):
        parsed_rows.tables.append((len(parsed_rows.ids), _build_frame_table(path, results)))
    for name, (result, _) in results.items():
        row_id = f"{file_id}:{name}" if len(results) > 1 else file_id
        location = format_location(path, name, results)
        if isinstance(result, str):
            parsed_rows.add_bad_row(row_id, location, result)
        else:
            parsed_rows.add_row(row_id, result, location, True)


def _build_frame_table(path: Path, results: ParseResults) -> FrameTable:
    records = [values for _, values in results.values()]
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    rows = [[clean_cell(record.get(key)) for key in keys] for record in records]
    numbers = [int(name) if name.isdecimal() else n for n, name in enumerate(results, start=1)]
    return FrameTable(path, list(map(str, keys)), rows, numbers)


def assign_frame_ids(parsed_rows: ParsedRows, id_key: str) -> bool:
    """Use the values of `id_key` as ids. Return False if a file with values lacks that key."""
    has_key = True
    for first_row, table in parsed_rows.tables:
        if not isinstance(table, FrameTable) or (column := table.find_column(id_key)) is None:
            has_key = False
            continue
        for row, row_id in enumerate(read_explicit_ids(replace(table, id_column=column)) or ()):
            parsed_rows.ids[first_row + row] = row_id
            if not row_id:
                parsed_rows.add_row_error(first_row + row, "the id is empty")
    return has_key


def open_frame_table(path: Path, id_key: str | None = None) -> FrameTable:
    """Read a file of frames as a data set. Without `id_key`, an id is `stem:number`."""
    results, parsed_rows = parse_structures(path), ParsedRows()
    if "" in results:
        raise InputError(f"{path}: {results[''].crystal_or_error}")
    add_structure_rows(parsed_rows, path, get_file_id(path), results)
    if not parsed_rows.tables:
        raise InputError(
            f"{path}: no frame has a value to use as a label. Add one to each frame, such as "
            f"gap=1.2 on an XYZ comment line, or list one file per structure in {ID_PROP_FILE_NAME}."
        )
    parsed_rows.pack_pending_rows()
    table = parsed_rows.tables[0][1]
    assert isinstance(table, FrameTable)
    id_column = None if id_key is None else table.require_column(id_key)
    if id_key is not None:
        assign_frame_ids(parsed_rows, id_key)
    return replace(table, id_column=id_column, parsed_rows=parsed_rows)
