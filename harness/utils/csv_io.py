"""CSV reading and writing, with text cells escaped against spreadsheet formula injection."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from harness.utils.arrays import Array, Arrays

if TYPE_CHECKING:
    from pandas import DataFrame

_ROWS_PER_BLOCK = 2048

# Leading apostrophes also match, so that `unescape_cell` is an exact inverse.
_FORMULA_PREFIX_PATTERN = re.compile(r"'*[=+\-@\t\r]")


def escape_cell(text: str) -> str:
    return f"'{text}" if _FORMULA_PREFIX_PATTERN.match(text) else text


def unescape_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA_PREFIX_PATTERN.match(text) else text


def _format_cell(value: Any) -> Any:
    if isinstance(value, str):
        return escape_cell(value)
    return "" if value != value else value  # NaN is an empty cell


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(escape_cell, header))
    writer.writerows(map(_format_cell, row) for row in rows)
    return text.getvalue()


def iter_csv_chunks(ids: Sequence[str], columns: Arrays) -> Iterator[str]:
    """Yield CSV text in chunks, with one row per id. Non-finite numbers become empty cells."""
    yield to_csv(["id", *columns], [])
    column_groups = [list(group) for _, group in itertools.groupby(columns.values(), _is_text)]
    for start in range(0, len(ids), _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        cells = [list(map(_quote_cell, ids[rows]))]
        cells += [_join_columns([values[rows] for values in group]) for group in column_groups]
        yield "".join(",".join(line) + "\n" for line in zip(*cells, strict=True))


def from_csv(text: str, text_columns: Sequence[str] = ()) -> tuple[list[str], Arrays]:
    """Parse the output of `iter_csv_chunks`. Raise ValueError on a ragged row or a missing number."""
    stream = io.StringIO(text, newline="")
    _, *names = map(unescape_cell, next(csv.reader(stream), []))
    types = [("", object), *(("", object if name in text_columns else float) for name in names)]
    table = np.zeros(0, types)
    if stream.tell() < len(text):
        table = np.loadtxt(stream, types, comments=None, delimiter=",", quotechar='"', ndmin=1)
    ids, *columns = (table[field] for field in table.dtype.names or ())
    arrays = {name: column.copy() for name, column in zip(names, columns, strict=True)}
    for name in arrays.keys() & text_columns:
        arrays[name] = np.array(list(map(unescape_cell, arrays[name])), str)
    return list(map(unescape_cell, ids.tolist())), arrays


def to_frame(ids: Sequence[Any], columns: Arrays) -> "DataFrame":
    import pandas

    return pandas.DataFrame(columns, pandas.Index(ids, name="id"))


def _is_text(values: Array) -> bool:
    return values.dtype.kind in "UO"


def _join_columns(columns: Sequence[Array]) -> list[str]:
    """Return the comma-joined cells of each row. `columns` are all text or all numeric."""
    if _is_text(columns[0]):
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [",".join(map(_quote_cell, row)) for row in rows]
    table = np.column_stack(columns).astype(float, order="C")
    # orjson writes the same shortest round-trip digits as `repr`, many times faster.
    numbers = orjson.dumps(table, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return numbers[2:-2].replace("null", "").split("],[")


def _quote_cell(text: str) -> str:
    text = escape_cell(text)
    return '"' + text.replace('"', '""') + '"' if re.search('[",\r\n]', text) else text
