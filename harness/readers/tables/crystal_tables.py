"""Tables with a crystal column of CIF text, file names, dictionaries or formulas."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path

from harness.crystals.container import Crystal, Crystals
from harness.crystals.convert import is_composition_dict
from harness.provenance.cache import cached_arrays
from harness.readers.parsed_rows import ParsedRows
from harness.readers.structures.reader import get_file_id
from harness.readers.tables.cells import (
    is_missing_value,
    is_number_like,
    is_true_for_majority,
    normalize_column_name,
    to_text,
)
from harness.readers.tables.crystal_cells import (
    CrystalTableCell,
    convert_composition_cell,
    is_file_name,
    parse_cell,
    resolve_structure_path,
)
from harness.readers.tables.crystal_columns import CrystalColumns, find_crystal_columns
from harness.readers.tables.headers import (
    CRYSTAL_COLUMN_NAMES,
    ID_PROP_FILE_NAME,
    build_header_detectors,
)
from harness.readers.tables.table import ID_COLUMNS, InputTable, find_table, sample_column
from harness.utils import csv_io, limits, storage
from harness.utils.arrays import Arrays
from harness.utils.errors import InputError
from harness.utils.parallel import map_parallel
from harness.utils.progress import track_progress

ROWS_PER_JOB = 1000
_PARSE_ERRORS = (
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    SyntaxError,
    OSError,
    RecursionError,
)
_DASHES = ("-", "–", "—")
_NO_UNIT_PATTERN = re.compile(r"[(\[]?(units?|text|string|[-–—1]|)[)\]]?:?", re.IGNORECASE)
_BRACKETED_PATTERN = re.compile(r"^\[(.*)\]$|^\(([^(]*)\)$")


@dataclass(frozen=True)
class CrystalTable(InputTable):
    crystal_columns: CrystalColumns = field(default_factory=dict)
    id_column: int | None = None
    units: dict[int, str] = field(default_factory=dict)  # by column index, from the units row


def open_crystal_table(
    path: Path, *, formula: str | None = None, id: str | None = None, sheet: str | None = None
) -> CrystalTable:
    """Open a table file, or a directory that contains a CGCNN or ALIGNN `id_prop.csv`."""
    if path.is_dir():
        if not (path / ID_PROP_FILE_NAME).is_file():
            raise InputError(
                f"{path} is a directory without {ID_PROP_FILE_NAME}. Pass a table file."
            )
        path /= ID_PROP_FILE_NAME
    expected = "a column of formulas, structures or structure files (specify it with --formula)"
    table = find_table(path, build_header_detectors(path, formula), expected, sheet)
    is_id_prop = path.name.lower() == ID_PROP_FILE_NAME
    if is_id_prop and formula is None and table.find_column(*CRYSTAL_COLUMN_NAMES) is None:
        table.header[table.find_column(*ID_COLUMNS) or 0] = "file"
    return to_crystal_table(table, formula, id)


def to_crystal_table(table: InputTable, formula: str | None, id: str | None) -> CrystalTable:
    columns = find_crystal_columns(table, formula, table.path.parent)
    id_column = table.find_column(*ID_COLUMNS) if id is None else table.require_column(id)
    id_name = "" if id_column is None else normalize_column_name(table.header[id_column])
    if id is None and id_column is not None and id_name == "name":
        # A `name` column may contain the formulas, or names for only some of the compounds.
        id_column = None if id_column in columns or "" in table.get_cells(id_column) else id_column
    units = _extract_units_row(table, [*columns, *([] if id_column is None else [id_column])])
    base = {item.name: getattr(table, item.name) for item in fields(InputTable)}
    return CrystalTable(**base, crystal_columns=columns, id_column=id_column, units=units)


def _extract_units_row(table: InputTable, identifier_columns: list[int]) -> dict[int, str]:
    """Pop the first row as units if it has no crystal, id or number, and text in numeric columns."""
    pairs = enumerate(zip(map(to_text, table.rows[0]), table.header, strict=False))
    # A header cell that is merged across both rows is repeated in this row.
    first_row = {
        column: cell
        for column, (cell, name) in pairs
        if cell != name and (not is_missing_value(cell) or cell in _DASHES)
    }
    units = {c: cell for c, cell in first_row.items() if not _NO_UNIT_PATTERN.fullmatch(cell)}
    is_data = units.keys() & identifier_columns or any(map(is_number_like, units.values()))
    if is_data or len(table.rows) == 1:
        return {}
    body = table.rows[1:]
    numeric = [c for c in first_row if is_true_for_majority(is_number_like, sample_column(body, c))]
    if all(first_row[c] == "1" for c in numeric):
        return {}
    table.warnings.append(f"Read {table.format_location(0)} as units.")
    del table.rows[0], table.row_numbers[0]
    return {c: _BRACKETED_PATTERN.sub(r"\1\2", units[c]) for c in numeric if c in units}


def read_explicit_ids(table: InputTable) -> list[str] | None:
    column = table.id_column if isinstance(table, CrystalTable) else table.find_column(*ID_COLUMNS)
    return None if column is None else list(map(csv_io.unescape_cell, table.get_texts(column)))


def read_crystal_table(table: CrystalTable) -> ParsedRows:
    """Parse the crystals of `table`. Without an id column, the id is the file name or formula."""
    cells = extract_crystal_cells(table)
    crystals, errors = _parse_cells(cells, table.path.parent)
    ids = read_explicit_ids(table)
    parsed_rows = ParsedRows(
        ids or _generate_default_ids(table, cells, crystals),
        list(map(table.format_location, range(len(cells)))),
        [cell.content_type in ("structure", "file") for cell in cells],
        packed_chunks=[crystals],
        row_errors=dict(errors) | table.alignment_errors,  # misalignment overrides other errors
        tables=[(0, table)],
    )
    for row, row_id in enumerate(ids or ()):
        if not row_id and row not in table.alignment_errors:
            parsed_rows.add_row_error(row, "the id is empty")
    return parsed_rows


def extract_crystal_cells(table: CrystalTable) -> list[CrystalTableCell]:
    cells = [CrystalTableCell("nothing")] * len(table.rows)
    for column, content_type in reversed(table.crystal_columns.items()):
        for row, cell in enumerate(table.get_cells(column)):
            if is_composition_dict(cell):
                cells[row] = convert_composition_cell(cell)
            elif isinstance(cell, Mapping):
                cells[row] = CrystalTableCell("structure", cell)
            elif not is_missing_value(cell):
                is_file = content_type == "structure" and is_file_name(cell)
                cells[row] = CrystalTableCell("file" if is_file else content_type, to_text(cell))
            elif (
                cell == "NaN" and content_type == "formula" and cells[row].content_type == "nothing"
            ):
                cells[row] = CrystalTableCell("nothing", cell)
    return cells


def _generate_default_ids(
    table: InputTable, cells: Sequence[CrystalTableCell], crystals: Crystals
) -> list[str]:
    files = {cell.content: Path(cell.content) for cell in cells if cell.content_type == "file"}
    id_counts = Counter(map(get_file_id, files.values()))

    def get_id(row: int, cell: CrystalTableCell) -> str:
        if cell.content_type == "file":  # a/POSCAR and b/POSCAR need the full path to be unique
            file_id = get_file_id(files[cell.content])
            return file_id if id_counts[file_id] == 1 else str(cell.content)
        formula = cell.content if cell.content_type == "formula" else crystals[row].formula
        return formula or f"row {table.row_numbers[row]}"

    return [get_id(row, cell) for row, cell in enumerate(cells)]


def _parse_cells(
    cells: Sequence[CrystalTableCell], directory: Path
) -> tuple[Crystals, list[tuple[int, str]]]:
    """Return the crystals and (row, error) pairs. Large tables are cached by cell and file content."""
    jobs = [cells[start : start + ROWS_PER_JOB] for start in range(0, len(cells), ROWS_PER_JOB)]
    errors: list[tuple[int, str]] = []

    def parse() -> Arrays:
        chunks: list[Crystals] = []
        with track_progress("Reading crystals", len(jobs)) as report:
            for crystals, failures in map_parallel(partial(_parse_chunk, directory), jobs):
                errors.extend(
                    (len(chunks) * ROWS_PER_JOB + row, message) for row, message in failures
                )
                chunks.append(crystals)
                report(len(chunks), "")
        return Crystals.concatenate(chunks).to_arrays()

    if len(jobs) == 1:
        return Crystals.from_arrays(parse()), errors
    paths = (
        resolve_structure_path(c.content, directory) for c in cells if c.content_type == "file"
    )
    job_hashes = [hashlib.sha256(repr(job).encode()).hexdigest() for job in jobs]
    key = storage.compute_digest(list(map(_hash_file, paths)), job_hashes)
    arrays = cached_arrays("tables", key, parse, keep=lambda: not errors)
    return Crystals.from_arrays(arrays), errors


def _hash_file(path: Path) -> str | None:
    try:
        limits.check_file_size(path)
        return storage.compute_file_sha256(path) if path.is_file() else None
    except (OSError, ValueError):
        return None  # the parser reports the error


def _parse_chunk(
    directory: Path, cells: Sequence[CrystalTableCell]
) -> tuple[Crystals, list[tuple[int, str]]]:
    rows, errors = [], []
    for row, cell in enumerate(cells):
        try:
            rows.append(parse_cell(cell, directory))
        except _PARSE_ERRORS as error:
            rows.append(Crystal({}))
            errors.append((row, str(error)))
    return Crystals.from_rows(rows), errors
