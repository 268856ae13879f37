"""Candidate parsers for each table file format: one per separator, sheet or JSON layout."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harness.readers.structures.json_entries import extract_database_records
from harness.readers.tables.cells import is_missing_value, is_number_like
from harness.readers.tables.nested_columns import get_nested_value
from harness.readers.tables.row_counts import count_json_rows, count_lines
from harness.utils import limits, storage
from harness.utils.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_SEPARATORS = ",;\t|"
_PARTIAL_RESPONSE_MESSAGE = (
    "is one page of an OPTIMADE response (more_data_available is true). "
    "Repeat --data for each page."
)

NumberedRows = Iterable[tuple[int, list[Any]]]


class ParseCandidate(NamedTuple):
    iter_rows: Callable[[], NumberedRows]
    separator: str = ""
    sheet_name: str = ""
    warnings: Sequence[str] = ()
    text_columns: Sequence[str] = ()


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring a trailing `.gz` or `.zip`."""
    name = re.sub(r"\.(gz|zip)$", "", path.name.lower())
    return Path(name).suffix


def list_parse_candidates(path: Path, sheet: str | None = None) -> list[ParseCandidate]:
    """Return a candidate for each separator, sheet or JSON layout of `path`, most likely first."""
    limits.check_file_size(path)
    suffix = get_format_suffix(path)
    if suffix in (".xls", ".ods"):
        raise InputError(f"{path}: the {suffix} format is not supported. Save it as .xlsx or .csv.")
    if suffix in WORKBOOK_SUFFIXES:
        return _list_sheet_candidates(path, sheet)
    if suffix == ".parquet":
        return [_open_parquet(path)]
    if suffix == ".json":
        limits.check_row_count(path, count_json_rows(path))
        return _list_json_candidates(path, json.loads(storage.read_text(path)))
    if suffix == ".jsonl":
        limits.check_row_count(path, count_lines(path, ignore_quoted_newlines=False))
        lines = re.split("[\r\n]", storage.read_text(path))
        records = [json.loads(line) for line in lines if line.strip()]
        return _list_json_candidates(path, records)
    limits.check_row_count(path, count_lines(path, ignore_quoted_newlines=True) - 1)
    text = storage.read_text(path).encode()  # a StringIO would use 4 bytes per character
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty")
    if b"\0" in text[:16]:
        raise InputError(f"{path}: unsupported text encoding. Save it as UTF-8 CSV or .xlsx.")
    csv.field_size_limit(limits.MAX_FILE_BYTES - 1)  # a CIF cell can exceed the default limit
    head = text[:20_000].splitlines()
    delimited_count = sum(bool(re.search(b"[%s]" % _SEPARATORS.encode(), line)) for line in head)
    # Try spaces only if the majority of lines contain no other separator.
    separators = _SEPARATORS + " " * (2 * delimited_count < len(head))
    return [ParseCandidate(partial(_iter_delimited_rows, path, text, s), s) for s in separators]


def _list_sheet_candidates(path: Path, sheet_name: str | None) -> list[ParseCandidate]:
    from harness.readers.tables.workbooks import open_sheets

    return [
        ParseCandidate(sheet.iter_rows, sheet_name=sheet.title, warnings=sheet.warnings)
        for sheet in open_sheets(path, sheet_name)
    ]


def _open_parquet(path: Path) -> ParseCandidate:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    groups = (file.metadata.row_group(index) for index in range(file.num_row_groups))
    limits.check_unpacked_size(path, sum(group.total_byte_size for group in groups))
    limits.check_row_count(path, file.metadata.num_rows)  # repeated values compress to no bytes

    def iter_rows() -> Iterator[list[Any]]:
        yield file.schema_arrow.names
        for batch in file.iter_batches(4096):
            yield from map(list, zip(*(cells.to_pylist() for cells in batch.columns), strict=True))

    text_columns = [field.name for field in file.schema_arrow if "string" in str(field.type)]
    return ParseCandidate(lambda: enumerate(iter_rows()), text_columns=text_columns)


def _iter_delimited_rows(path: Path, text: bytes, separator: str) -> NumberedRows:
    row_lines: list[str] = []  # the lines of the current row

    def iter_lines() -> Iterator[str]:
        for line in io.TextIOWrapper(io.BytesIO(text), "utf-8", newline=""):
            row_lines.append(line)
            yield line.rstrip() if separator == " " else line
        row_lines.append("")  # sentinel: only a row with an unclosed quote reads past the end

    reader = csv.reader(iter_lines(), delimiter=separator, skipinitialspace=separator != "\t")
    previous_row: list[str] = []
    for number, cells in enumerate(reader, start=1):
        if len(row_lines) > 1 and (
            not row_lines[-1] or _has_runaway_quote(row_lines, separator, previous_row)
        ):
            first_line = reader.line_num - len(row_lines) + 1 + (not row_lines[-1])
            reason = (
                f"spans the rows to line {reader.line_num}" if row_lines[-1] else "is never closed"
            )
            raise InputError(
                f'{path}, line {first_line}: a quote (") opens a cell and {reason}. '
                'Remove it, or quote the cell and escape the inner quote by doubling it ("").'
            )
        row_lines.clear()
        previous_row = cells or previous_row
        yield number, cells


def _has_runaway_quote(lines: list[str], separator: str, previous_row: list[str]) -> bool:
    """Return whether the `lines` of a quoted cell resemble `previous_row`, as after a ditto mark."""

    def split_line(line: str) -> list[str]:
        masked = re.sub(f'(?<![^{separator}])"[^"]+"(?![^{separator}])', "x", line.rstrip("\r\n"))
        return [cell.strip() for cell in masked.split(separator)]

    def is_row(line: str) -> bool:
        row = split_line(line)
        if not numeric:
            return len(row) == len(previous_row) > 1
        numbers = {i for i, cell in enumerate(row) if is_number_like(cell)}
        others = (row[i] for i in numeric - numbers if i < len(row))
        text_count = sum(not is_missing_value(cell) for cell in others)
        return len(row) > 1 and bool(numbers & numeric) and 2 * text_count < len(numeric)

    if '"{' in lines[0] or any(line.startswith("_cell_length") for line in lines):
        return False  # JSON and CIF text may contain arbitrary lines
    first_row = split_line(lines[0])
    numeric = {
        i for row in (previous_row, first_row) for i, x in enumerate(row) if is_number_like(x)
    }
    previous_row = previous_row or first_row
    is_row_flags = [is_row(line) for line in lines if line.strip()]
    return sum(is_row_flags) > max(1, len(is_row_flags) / 2)


def _list_json_candidates(path: Path, content: Any) -> list[ParseCandidate]:
    if records := extract_database_records(content):
        is_partial = get_nested_value(content, "meta.more_data_available") is True
        warnings = [f"{path} {_PARTIAL_RESPONSE_MESSAGE}"] if is_partial else []
        return [ParseCandidate(partial(_iter_record_rows, records), warnings=warnings)]
    if isinstance(content, list):
        return [ParseCandidate(partial(_iter_record_rows, content))]
    if not isinstance(content, dict):
        raise ValueError("expected a list of objects")
    if {"columns", "data"} <= set(content):  # pandas' "split", which matminer's data sets use
        if any(len(row) != len(content["columns"]) for row in content["data"]):
            raise ValueError("the length of a row in 'data' differs from the length of 'columns'")
        rows, text_columns = [content["columns"], *content["data"]], content.get("text_columns", ())
        return [ParseCandidate(lambda: enumerate(rows), text_columns=text_columns)]
    if all(isinstance(value, dict) for value in content.values()):
        # Either {column: {row key: value}}, the pandas default, or {id: {column: value}}.
        keys = dict.fromkeys(key for column in content.values() for key in column)

        def iter_column_layout() -> NumberedRows:
            yield 0, list(content)
            yield from enumerate(([value.get(k) for value in content.values()] for k in keys), 1)

        def iter_row_layout() -> NumberedRows:
            return _iter_record_rows([{"id": key, **record} for key, record in content.items()])

        return [ParseCandidate(iter_column_layout), ParseCandidate(iter_row_layout)]
    lists = [value for value in content.values() if isinstance(value, list)]
    if len(lists) == 1 and all(isinstance(record, dict) for record in lists[0]):
        # The other keys are a schema or API metadata.
        return [ParseCandidate(partial(_iter_record_rows, lists[0]))]
    if len(lists) < len(content) or len({len(column) for column in lists}) > 1:
        raise ValueError("expected a list of objects, or columns of equal length")
    rows = [list(content), *map(list, zip(*lists, strict=True))]
    return [ParseCandidate(lambda: enumerate(rows))]


def _iter_record_rows(records: list[dict[str, Any]]) -> NumberedRows:
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("expected a list of objects")
    names = list(dict.fromkeys(name for record in records for name in record))
    yield 0, names
    yield from enumerate(([record.get(name) for name in names] for record in records), start=1)
