"""Tables in which each crystal has many items: its sites, bonds, angles or tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from harness.utils.arrays import Array, Arrays, compute_batch_index, concatenate_offsets


@dataclass(frozen=True, eq=False)
class RaggedTable:
    """The items of many rows, concatenated. Index columns are relative to the row's first item.

    `len(table)` is the number of items, and `table[name]` is a column.

    Attributes:
        offsets: (rows + 1,) row i has the items from `offsets[i]` up to `offsets[i + 1]`.
        columns: (items, ...) arrays by name.
    """

    offsets: Array
    columns: Arrays

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Concatenate tables by row.

        Args:
            tables: One or more tables with the same column names.

        Returns:
            A table with the rows of all of them, in order.
        """
        return cls(
            concatenate_offsets([table.offsets for table in tables]),
            {name: np.concatenate([table[name] for table in tables]) for name in tables[0].columns},
        )

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getitem__(self, column: str) -> Array:
        return self.columns[column]

    @cached_property
    def rows(self) -> Array:
        """(items,) the row index of each item."""
        return compute_batch_index(self.offsets)

    def to_global_indices(self, column: str, target_table: "RaggedTable") -> Array:
        """Convert a column of row-relative indices to indices into all of `target_table`.

        Args:
            column: The name of an index column of this table.
            target_table: The table that the column indexes, over the same rows.

        Returns:
            (items,) indices into the columns of `target_table`.
        """
        return np.asarray(self[column] + target_table.offsets[self.rows])

    def to_local_indices(self, indices: Array) -> Array:
        """Convert indices into this table to row-relative indices.

        Args:
            indices: (n,) indices into this table's columns.

        Returns:
            (n,) int32 indices, each relative to the first item of its row.
        """
        return np.asarray(indices - self.offsets[self.rows[indices]], np.int32)
