"""Streaming row counts, to reject a table that exceeds the row limit before loading it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness.utils import limits, storage
from harness.utils.arrays import Array

_BLOCK_BYTES = 1 << 22


def _iter_byte_blocks(path: Path) -> Iterator[Array]:
    """Yield the file as uint8 blocks, or nothing if it is too small to exceed the row limit."""
    if path.stat().st_size < limits.MAX_TABLE_ROWS and path.suffix.lower() not in (".gz", ".zip"):
        return
    with storage.open_bytes(path) as stream:
        while block := stream.read(_BLOCK_BYTES):
            if block := block.replace(b"\0", b""):  # drop the zero bytes of UTF-16
                yield np.frombuffer(block, np.uint8)


def _compute_quoted_mask(block: Array, starts_in_quotes: bool) -> Array:
    return np.asarray(np.logical_xor.accumulate(block == ord('"')) ^ starts_in_quotes)


def count_lines(path: Path, *, ignore_quoted_newlines: bool) -> int:
    """Count non-empty lines, stopping once the count exceeds the row limit."""
    line_count, in_quotes, after_break = 0, False, True
    for block in _iter_byte_blocks(path):
        breaks = (block == ord("\n")) | (block == ord("\r"))
        if ignore_quoted_newlines:
            quoted = _compute_quoted_mask(block, in_quotes)
            breaks, in_quotes = breaks & ~quoted, quoted[-1]
        line_count += int(np.count_nonzero(breaks[:-1] & ~breaks[1:])) + (
            after_break and not breaks[0]
        )
        after_break = bool(breaks[-1])
        if line_count > limits.MAX_TABLE_ROWS + 1:
            break
    return line_count


def count_json_rows(path: Path) -> int:
    """Return the length of the top-level array, or of the top-level object's longest member."""
    level = depth = commas = max_commas = 0
    in_quotes = False
    for block in _iter_byte_blocks(path):
        level = level or (1 if block[:64].tobytes().lstrip(b"\xef\xbb\xbf \r\n")[:1] == b"[" else 2)
        quoted = _compute_quoted_mask(block, in_quotes)
        in_quotes = quoted[-1]
        folded = block | 0x20  # maps [ and ] to { and }
        is_token = (folded == ord("{")) | (folded == ord("}")) | (block == ord(","))
        tokens = folded[is_token & ~quoted]
        if not len(tokens):
            continue
        depths = depth + np.cumsum((tokens == ord("{")).astype(int) - (tokens == ord("}")))
        counts = commas + np.cumsum((tokens == ord(",")) & (depths == level))
        counts -= np.maximum.accumulate(np.where(depths < level, counts, 0))  # reset per member
        depth, commas = int(depths[-1]), int(counts[-1])
        max_commas = max(max_commas, int(counts.max()))
        if max_commas >= limits.MAX_TABLE_ROWS:
            break
    return max_commas + 1
