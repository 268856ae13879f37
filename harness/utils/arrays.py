"""Array types, and index arithmetic on ragged arrays stored flat with offsets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def compute_offsets(counts: Array | Sequence[int]) -> Array:
    """Return the offsets of a flat ragged array: counts [2, 3] give [0, 2, 5].

    Args:
        counts: (rows,) number of items in each row.

    Returns:
        (rows + 1,) int64 offsets. Row `i` spans `offsets[i]:offsets[i + 1]`.
    """
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def concatenate_offsets(offset_arrays: Sequence[Array]) -> Array:
    """Return the offsets of concatenated ragged arrays: [0, 2] and [0, 3] give [0, 2, 5]."""
    return compute_offsets(np.concatenate([np.diff(offsets) for offsets in offset_arrays]))


def compute_batch_index(offsets: Array) -> Array:
    """Return the row index of each item: offsets [0, 2, 5] give [0, 0, 1, 1, 1]."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def gather_ragged(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """Compute the flat indices that select `rows` from a ragged array.

    Args:
        offsets: (row_count + 1,) offsets of the ragged array.
        rows: (selected,) non-negative row indices, in any order and with any repeats.

    Returns:
        The flat indices of the selected items, and the (selected + 1,) offsets of the selection.
    """
    counts = offsets[rows + 1] - offsets[rows]
    selected_offsets = compute_offsets(counts)
    shifts = np.repeat(offsets[rows] - selected_offsets[:-1], counts)
    return shifts + np.arange(selected_offsets[-1]), selected_offsets


def split_into_chunks(offsets: Array, max_item_count: int) -> list[Array]:
    """Split the rows of a ragged array into consecutive chunks of similar item counts.

    Args:
        offsets: (rows + 1,) offsets of the ragged array. An empty row counts as one item.
        max_item_count: Approximate items per chunk. Rows are never split, so a chunk can exceed
            this by less than the size of its first row.

    Returns:
        The row indices of each chunk, in order.
    """
    sizes = np.maximum(np.diff(offsets), 1)
    boundaries = np.flatnonzero(np.diff((np.cumsum(sizes) - 1) // max_item_count)) + 1
    return np.split(np.arange(len(sizes)), boundaries) if len(sizes) else []
