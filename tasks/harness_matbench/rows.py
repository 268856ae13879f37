"""A streaming reader of Matbench files, the largest of which decompress to gigabytes."""

import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_CHUNK_LENGTH = 1 << 24  # characters; the index before the rows, and any one row, are far shorter
_DATA_START_PATTERN = re.compile(r'"data"\s*:\s*\[')
_ROW_SEPARATOR_PATTERN = re.compile(r"[\s,]*")


def read_rows(path: Path) -> Iterator[list[Any]]:
    """Yield each [input, label] row of a gzipped table in pandas' "split" JSON format.

    Site properties may contain a bare NaN, which `json` accepts and streaming parsers reject.
    """
    decode = json.JSONDecoder().raw_decode
    with gzip.open(path, "rt", encoding="utf-8") as stream:
        text = stream.read(_CHUNK_LENGTH)
        if not (match := _DATA_START_PATTERN.search(text)):
            raise ValueError('the file is not a Matbench table: it has no "data" array')
        offset = match.end()
        while True:
            if len(text) - offset < _CHUNK_LENGTH // 2 and (chunk := stream.read(_CHUNK_LENGTH)):
                text, offset = text[offset:] + chunk, 0
            offset = _ROW_SEPARATOR_PATTERN.match(text, offset).end()  # type: ignore[union-attr]
            if text.startswith("]", offset):
                return
            row, offset = decode(text, offset)
            if not isinstance(row, list) or len(row) != 2:
                raise ValueError("each row must be an [input, label] pair")
            yield row
