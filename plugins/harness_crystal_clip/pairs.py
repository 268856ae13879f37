"""Crystals as tables of site pairs, stored and batched on the device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import harness
from harness import SYMBOLS, Array, Crystals

CUTOFF = 5.5  # Å
RADIAL_BASIS_SIZE = 24
DIRECTIONAL_BASIS_SIZE = 5  # radial shells with spherical harmonics
MAX_RANK_COUNT = 8
_EDGES_PER_CHUNK = 20_000  # small enough for the bases to fit in the CPU cache


class PairBatch(NamedTuple):
    """A batch with the same number of neighbor slots per site. Padding slots have zero bases."""

    numbers: Tensor  # (sites,)
    ranks: Tensor  # (sites,) of the site's element within its crystal, by electronegativity
    site_rows: Tensor  # (sites,)
    site_weights: Tensor  # 1 / the row's site count; 0 for padding sites
    rows: Tensor  # crystal indices
    source_index: Tensor  # (sites * slots,)
    radial_basis: Tensor  # (sites * slots, RADIAL_BASIS_SIZE)
    directional_basis: Tensor  # (sites, 8 harmonics, slots * DIRECTIONAL_BASIS_SIZE)


def compute_element_ranks(crystals: Crystals, electronegativity: Array) -> Array:
    """Return the (sites,) rank of each site's element in its crystal, by ascending electronegativity."""
    rows = crystals.element_rows
    order = np.lexsort((crystals.elements, electronegativity[crystals.elements], rows))
    ranks = np.argsort(order) - crystals.element_offsets[rows]
    keys = rows * len(SYMBOLS) + crystals.elements
    site_keys = crystals.site_rows * len(SYMBOLS) + crystals.numbers
    return np.asarray(ranks[np.searchsorted(keys, site_keys)])


def compute_slot_count(max_item_count: int) -> int:
    """Round `max_item_count` up to a bucket size. Below 8, padding is not worth its cost."""
    if max_item_count < 8:
        return max(max_item_count, 1)
    return harness.toolkit.compute_padded_size(max_item_count, buckets_per_octave=2)


def _compute_pair_bases(
    vectors: Tensor, pair_indices: Tensor, pair_count: int
) -> tuple[Tensor, Tensor]:
    """Return (pairs, shells) and (pairs, 8, shells) Gaussian bases, summed over periodic images."""
    distances = vectors.norm(dim=1)
    envelope = (1 - (distances / CUTOFF).clamp(max=1) ** 4) ** 2 * (2.0 / distances.clamp(min=1.5))

    def compute_gaussians(first: float, last: float, knots: int, width: float) -> Tensor:
        scaled = (distances[:, None] - torch.linspace(first, last, knots)) / width
        # The clamp avoids denormal floats, which are slow on a CPU.
        return torch.mul(envelope[:, None], torch.exp((-0.5 * scaled**2).clamp(min=-30)))

    radial = compute_gaussians(1.0, CUTOFF, RADIAL_BASIS_SIZE, 0.22)
    harmonics = harness.toolkit.compute_spherical_harmonics(vectors)
    directional = (
        harmonics[..., None] * compute_gaussians(1.5, 3.6, DIRECTIONAL_BASIS_SIZE, 0.4)[:, None]
    )
    return (
        harness.toolkit.sum_by(radial, pair_indices, pair_count),
        harness.toolkit.sum_by(directional, pair_indices, pair_count),
    )


def _compute_bases_in_chunks(
    graphs: harness.Graphs, pair_indices: Array, offsets: Array
) -> tuple[Tensor, Tensor]:
    """Compute the bases of all pairs, followed by a row of zeros for padding slots."""
    radial = torch.zeros(offsets[-1] + 1, RADIAL_BASIS_SIZE)
    directional = torch.zeros(offsets[-1] + 1, 8, DIRECTIONAL_BASIS_SIZE)
    for sites in harness.split_into_chunks(graphs.edge_offsets, _EDGES_PER_CHUNK):
        edges = slice(graphs.edge_offsets[sites[0]], graphs.edge_offsets[sites[-1] + 1])
        first, end = offsets[sites[0]], offsets[sites[-1] + 1]
        vectors, pairs = map(torch.tensor, (graphs.vectors[edges], pair_indices[edges] - first))
        radial[first:end], directional[first:end] = _compute_pair_bases(vectors, pairs, end - first)
    return radial, directional


def build_neighbor_graphs(crystals: Crystals) -> harness.Graphs:
    return harness.neighbour_graphs(crystals, count=1000, cutoff=CUTOFF)


class SitePairs:
    """All site pairs, with their bases summed over periodic images.

    Messages are linear in the basis, so the sum is exact. A five-atom cell has 25 pairs instead of
    about 250 edges.
    """

    def __init__(
        self, crystals: Crystals, electronegativity: Array, device: str, few_shapes: bool = False
    ) -> None:
        graphs, sites = build_neighbor_graphs(crystals), len(crystals.numbers)
        keys = graphs.centres * sites + graphs.neighbours
        pairs, pair_indices = np.unique(keys, return_inverse=True)
        degrees = np.bincount(pairs // sites, minlength=sites)
        offsets = harness.compute_offsets(degrees)
        self.crystals, self.ranks = crystals, compute_element_ranks(crystals, electronegativity)
        self._max_neighbor_counts = np.zeros(len(crystals), np.int64)
        np.maximum.at(self._max_neighbor_counts, crystals.site_rows, degrees)
        bases = _compute_bases_in_chunks(graphs, pair_indices, offsets)
        self._radial_basis, self._directional_basis = (basis.to(device) for basis in bases)
        source_offsets = np.append(pairs % sites - pairs // sites, 0)  # source minus target index
        self._source_offsets = torch.tensor(source_offsets, device=device)
        columns = {
            "number": crystals.numbers.astype(np.int64),
            "rank": self.ranks.clip(max=MAX_RANK_COUNT - 1),
            "weight": (1 / crystals.site_counts[crystals.site_rows, None]).astype(np.float32),
            "first_pair": offsets[:-1, None],
            "degree": degrees[:, None],
        }
        table = harness.toolkit.RaggedTable(crystals.site_offsets, columns)
        self._sites = harness.toolkit.DeviceTables({"sites": table}, {}, device, few_shapes)

    def _count_slots(self, rows: Array) -> int:
        return compute_slot_count(int(self._max_neighbor_counts[rows].max()))

    def get_shapes(self, rows: Array) -> tuple[int, ...]:
        """Return the padded number of sites in the batch of `rows`, and of slots for each site."""
        return *self._sites.get_shapes(rows), self._count_slots(rows)

    def take(self, rows: Array) -> PairBatch:
        sites, device = self._sites.take(rows)["sites"], self._source_offsets.device
        slots = torch.arange(self._count_slots(rows), device=device)
        pairs = (sites["first_pair"] + slots).masked_fill_(slots >= sites["degree"], -1)
        target_index = torch.arange(len(pairs), device=device)
        return PairBatch(
            sites["number"],
            sites["rank"],
            sites["row"],
            sites["weight"],
            harness.toolkit.on_device(rows, device),
            (target_index[:, None] + self._source_offsets[pairs]).flatten(),
            self._radial_basis[pairs].flatten(0, 1),
            self._directional_basis[pairs].transpose(1, 2).flatten(2),
        )
