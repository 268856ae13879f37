"""Symmetry reduction of graphs, so that a network computes each distinct state once.

An item's hash covers every input of its state. Items with equal hashes have equal states, so one
representative with a multiplicity replaces them. In JARVIS that leaves half the sites and a quarter
of the bonds. Lengths and angles are binned, so the reduction is for training only: predictions must
not depend on a rounding error at a bin edge.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np

from harness.crystals.neighbors import Graphs
from harness.toolkit.graphs.ragged import RaggedTable
from harness.utils.arrays import Array, split_into_chunks

_BIN_OFFSET = 0.3183  # keeps round values, such as a right angle's cosine, off the bins' edges
_SITES_PER_CHUNK = 5_000  # bounds the memory of the unreduced items


def hash_columns(*columns: Array) -> Array:
    """Hash each item's tuple of column values.

    Args:
        *columns: One or more (items,) arrays. Floats are discretized into bins of width 1, so
            divide them by the bin width first.

    Returns:
        (items,) int64 hashes.
    """
    state = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        binned = np.floor(column + _BIN_OFFSET) if column.dtype.kind == "f" else column
        state += binned.astype(np.int64, copy=False).view(np.uint64)
        for _ in range(2):
            state *= np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(29)
    return state.view(np.int64)


def hash_with_messages(hashes: Array, targets: Array, *messages: Array) -> Array:
    """Update each item's hash with its incoming messages, independently of their order.

    Args:
        hashes: (items,) int64 hashes.
        targets: (edges,) the index of the item that receives each message.
        *messages: One or more (edges,) arrays that describe the messages, as for `hash_columns`.

    Returns:
        (items,) int64 hashes.
    """
    received = np.zeros_like(hashes)
    np.add.at(received, targets, hash_columns(*messages))
    return hash_columns(hashes, received)


class EqualItems(NamedTuple):
    """Equivalence classes of items with equal hashes.

    Attributes:
        first: (classes,) the index of each class's first item, in ascending order.
        of: (items,) the class index of each item.
        sizes: (classes,) the number of items in each class.
    """

    first: Array
    of: Array
    sizes: Array

    @classmethod
    def from_hashes(cls, hashes: Array) -> Self:
        """Group items by hash.

        Args:
            hashes: (items,) the hash of each item.

        Returns:
            One class for each distinct hash, in order of first occurrence.
        """
        _, first, inverse, sizes = np.unique(hashes, True, True, True)
        order = np.argsort(first)
        return cls(first[order], np.argsort(order)[inverse], sizes[order])

    def compute_means(self, values: Array) -> Array:
        """Average `values` within each class.

        Args:
            values: (items,) the value of each item.

        Returns:
            (classes,) float32 means.
        """
        return np.asarray(np.bincount(self.of, values, len(self.first)) / self.sizes, np.float32)

    def compute_offsets(self, item_offsets: Array) -> Array:
        """Convert the row offsets of items to row offsets of classes.

        Args:
            item_offsets: (rows + 1,) the offsets of the items. No class may span two rows.

        Returns:
            (rows + 1,) offsets for a `RaggedTable` with one item per class.
        """
        return np.searchsorted(self.first, item_offsets)


def site_table(graphs: Graphs, alike: EqualItems | None = None) -> RaggedTable:
    """Build the table of sites, optionally reduced to one site per equivalence class.

    Args:
        graphs: The neighbor graphs.
        alike: The equivalence classes of the sites, or None to keep every site.

    Returns:
        A table with the columns `number` (the atomic number), `place` (the site's index within its
        crystal) and `share` (the fraction of the crystal's sites that the item represents).
    """
    fractions = (1 / np.diff(graphs.site_offsets)[graphs.site_rows]).astype(np.float32)
    indices = np.arange(len(fractions)) - graphs.site_offsets[graphs.site_rows]
    columns = {"number": graphs.numbers, "share": fractions, "place": indices}
    if alike is None:
        return RaggedTable(graphs.site_offsets, columns)
    columns = {name: values[alike.first] for name, values in columns.items()}
    columns["share"] *= alike.sizes.astype(np.float32)
    return RaggedTable(alike.compute_offsets(graphs.site_offsets), columns)


def tables_in_chunks(
    graphs: Graphs, build: Callable[[Graphs], Mapping[str, RaggedTable]]
) -> dict[str, RaggedTable]:
    """Apply `build` to chunks of rows, so that the unreduced items are never all in memory.

    Args:
        graphs: The neighbor graphs.
        build: Maps the graphs of some rows to tables over those rows, by name.

    Returns:
        The tables of all chunks, concatenated by name.
    """
    chunks = split_into_chunks(graphs.site_offsets, _SITES_PER_CHUNK)
    parts = [build(graphs.take(rows)) for rows in chunks]
    return {name: RaggedTable.concatenate([part[name] for part in parts]) for name in parts[0]}
