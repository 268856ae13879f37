"""Batches that are gathered on the device and padded to a few fixed shapes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.toolkit.graphs.ragged import RaggedTable
from harness.utils.arrays import Array

Columns = dict[str, Tensor]


class _DeviceBackedIndices(np.ndarray):
    """NumPy row indices with a copy on the device. Derived arrays do not inherit the copy."""

    copy_on_device: Tensor | None = None


def attach_device_copy(rows: Array, device_copy: Tensor) -> Array:
    """Return a view of `rows` for which `on_device` returns `device_copy`."""
    view = rows.view(_DeviceBackedIndices)
    view.copy_on_device = device_copy
    return view


def split_on_device(rows: Array, batch_sizes: Sequence[int], device: str) -> list[Array]:
    """Split `rows` into batches whose device copies come from one host-to-device transfer."""
    copies = torch.tensor(rows, device=device).split(list(batch_sizes))
    return list(map(attach_device_copy, np.split(rows, np.cumsum(batch_sizes)[:-1]), copies))


def on_device(rows: Array, device: str | torch.device) -> Tensor:
    """Convert row indices to a tensor, without a copy if the training loop supplied them.

    Args:
        rows: (batch,) row indices.
        device: The device to copy to, if `rows` has no device copy yet.

    Returns:
        (batch,) the indices on the device.
    """
    copy: Tensor | None = getattr(rows, "copy_on_device", None)
    return torch.tensor(np.ascontiguousarray(rows), device=device) if copy is None else copy


@dataclass(frozen=True)
class StaticBatches:
    """A batch function whose training steps a GPU may replay as CUDA graphs.

    Attributes:
        take: Maps row indices to the network's input. It must read `rows` only through
            `on_device`, apart from the sizes that `get_shapes(rows)` returns. Neither it nor the
            network may read a device value on the host.
        get_shapes: Maps row indices to every size that `take` computes from them on the host.
    """

    take: Callable[[Array], Any]
    get_shapes: Callable[[Array], Hashable]

    def __call__(self, rows: Array) -> Any:
        return self.take(rows)


def compute_padded_size(item_count: int, buckets_per_octave: int) -> int:
    """Round `item_count` up to a bucket size.

    Args:
        item_count: The unpadded length.
        buckets_per_octave: The number of buckets between consecutive powers of two. It must be a
            power of two.

    Returns:
        The smallest bucket size that holds `item_count` items: a positive multiple of 8.
    """
    bucket_width = max(8, (1 << item_count.bit_length()) // (2 * buckets_per_octave))
    return max(1, -(-item_count // bucket_width)) * bucket_width


class DeviceTables:
    """Ragged tables over the same rows, such as sites and bonds, stored on the device.

    Batches are padded so that a few shapes recur: a CPU then reuses its matrix kernels, and a GPU
    can replay a compiled step. Padding is zero in every column, so give each table a column of
    weights. The exceptions are its index columns and its `row`, which hold valid indices.

    Args:
        tables: The tables by name. All have the same number of rows.
        links: Maps a table's name to its index columns, and each of those to the table that it
            indexes: `{"bonds": {"near": "sites", "far": "sites"}}`.
        device: The torch device that stores the columns.
        few_shapes: Whether to use coarser buckets that all tables share, for a network that is
            compiled or captured as a CUDA graph.
    """

    def __init__(
        self,
        tables: Mapping[str, RaggedTable],
        links: Mapping[str, Mapping[str, str]],
        device: str,
        few_shapes: bool = False,
    ) -> None:
        self.links, self.device, self.few_shapes = links, device, few_shapes
        offsets = np.array([table.offsets for table in tables.values()])
        self.item_counts = np.diff(offsets)  # (tables, rows); on the host, for `get_shapes`
        self.spans = torch.tensor(np.array([self.item_counts, offsets[:, 1:]]), device=device)
        self.columns = {
            name: {
                column: torch.from_numpy(np.insert(values, len(values), 0, axis=0)).to(device)
                for column, values in table.columns.items()
            }
            for name, table in tables.items()
        }
        self.total_item_counts = offsets[:, -1].tolist()

    def get_shapes(self, rows: Array) -> tuple[int, ...]:
        """Compute the padded table lengths of a batch, without reading from the device.

        Args:
            rows: (batch,) row indices.

        Returns:
            The number of items that `take(rows)` returns for each table.
        """
        counts = self.item_counts[:, rows].sum(axis=1).tolist()
        if not self.few_shapes:
            return tuple(compute_padded_size(count, 16) for count in counts)
        # All tables share one capacity, in average-sized rows, so that their sizes change together.
        totals = [max(1, total) for total in self.total_item_counts]
        row_count = self.item_counts.shape[1]
        capacity = max(-(-n * row_count // total) for n, total in zip(counts, totals, strict=True))
        return tuple(-(-compute_padded_size(capacity, 4) * total // row_count) for total in totals)

    def take(self, rows: Array) -> dict[str, Columns]:
        """Gather the items of `rows` from every table.

        Args:
            rows: (batch,) row indices.

        Returns:
            Each table's columns, padded to `get_shapes(rows)`. Index columns are renumbered to
            index the batch, and an added `row` column holds each item's index into `rows`.
        """
        counts, stored_ends = self.spans.index_select(2, on_device(rows, self.device))
        ends, totals = counts.cumsum(dim=1), self.total_item_counts
        starts = dict(zip(self.columns, ends - counts, strict=True))
        # Padding positions are shifted out of range, then clamped to the table's final, zero item.
        shifts = torch.nn.functional.pad(stored_ends - ends, (0, 1), value=max(totals))
        sizes = self.get_shapes(rows)
        all_positions = torch.arange(max(sizes), device=self.device)
        batch = {}
        for i, (name, columns) in enumerate(self.columns.items()):
            positions = all_positions[: sizes[i]]
            batch_index = torch.searchsorted(ends[i], positions, right=True)
            items = shifts[i].index_select(0, batch_index).add_(positions).clamp_(max=totals[i])
            table = {column: values.index_select(0, items) for column, values in columns.items()}
            table["row"] = batch_index.remainder_(len(rows))
            links = self.links.get(name, {})
            offsets = {t: starts[t].index_select(0, batch_index) for t in set(links.values())}
            batch[name] = table | {c: table[c] + offsets[target] for c, target in links.items()}
        return batch
