"""Reading of Excel worksheets, including merged cells and hidden rows."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import column_index_from_string

from harness.utils import storage
from harness.utils.errors import InputError, make_unknown_name_error

_MERGED_CELL_PATTERN = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]+(\d+)"')
_HIDDEN_ROW_PATTERN = re.compile(rb'row [^<>]*hidden="(?:1|true)"')


class WorkbookSheet:
    def __init__(self, path: Path, sheet: Any) -> None:
        self._path, self._sheet = path, sheet
        self.title: str = sheet.title
        self.warnings: list[str] = []  # populated by `iter_rows`

    def iter_rows(self) -> Iterator[tuple[int, list[Any]]]:
        """Yield (row number, cells). A vertically merged cell is repeated in each of its rows."""
        merged = self._merged_ranges
        active: dict[int, tuple[Any, int]] = {}  # column -> (merged value, last row number)
        self._sheet.reset_dimensions()  # some writers declare wrong dimensions, which drops rows
        for number, values in enumerate(self._sheet.iter_rows(values_only=True), start=1):
            cells = list(values)
            active = {column: pair for column, pair in active.items() if number <= pair[1]}
            if any(cell is not None for cell in cells):
                for column, (value, _) in active.items():
                    cells += [None] * (column + 1 - len(cells))
                    cells[column] = value
            active |= {c: (cells[c], last) for c, last in merged.get(number, ()) if c < len(cells)}
            yield number, cells

    @cached_property
    def _merged_ranges(self) -> dict[int, list[tuple[int, int]]]:
        """(column, last row) pairs by first row. openpyxl omits them in read-only mode."""
        merged, hidden_count = defaultdict(list), 0
        for tags in self._iter_xml_chunks():
            hidden_count += len(_HIDDEN_ROW_PATTERN.findall(tags))
            for letters, first, last in _MERGED_CELL_PATTERN.findall(tags):
                column = column_index_from_string(letters.decode()) - 1
                merged[int(first)].append((column, int(last)))
        if hidden_count:
            self.warnings.append(
                f"Hidden rows of {self._path}, read like the others: {hidden_count:,}."
            )
        return merged

    def _iter_xml_chunks(self) -> Iterator[bytes]:
        """Yield the sheet's XML in chunks that end at tag boundaries."""
        remainder, member = b"", self._sheet._worksheet_path
        with storage.open_archive(self._path) as archive, archive.open(member) as stream:
            while block := stream.read(1 << 20):
                tags, _, remainder = (remainder[-1000:] + block).rpartition(b">")
                yield tags


def open_sheets(path: Path, sheet_name: str | None) -> list[WorkbookSheet]:
    """Return the sheet named `sheet_name`, or all visible sheets if it is None."""
    storage.open_archive(path).close()
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    if sheet_name is None:
        return [WorkbookSheet(path, s) for s in book.worksheets if s.sheet_state == "visible"]
    requested = sheet_name.strip().casefold()
    sheets = [sheet for sheet in book.worksheets if sheet.title.strip().casefold() == requested]
    if not sheets:
        raise InputError(f"{path}: {make_unknown_name_error('sheet', sheet_name, book.sheetnames)}")
    return [WorkbookSheet(path, sheets[0])]
