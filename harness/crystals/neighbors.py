"""Periodic nearest-neighbor graphs that are invariant to the choice of cell and site order."""

import sys
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from harness.crystals.container import Crystal, Crystals
from harness.crystals.errors import CrystalError
from harness.crystals.geometry import check_geometry, compute_cell_heights, reduce_cells
from harness.provenance.cache import cached_arrays
from harness.provenance.import_graph import get_top_level_name
from harness.utils import limits
from harness.utils.arrays import (
    Array,
    compute_batch_index,
    compute_offsets,
    gather_ragged,
    split_into_chunks,
)
from harness.utils.errors import InputError
from harness.utils.parallel import map_parallel
from harness.utils.progress import track_progress
from harness.utils.storage import compute_digest

TIE_TOLERANCE = 1e-4  # Å
_MIN_CACHED_ROW_COUNT = 256
_SITES_PER_JOB = 10_000
_MAX_UNCHECKED_SITE_COUNT = 64  # smaller cells skip the density check
_UNIT_SPHERE_VOLUME = 4.19  # the volume at radius 1
_TOO_DENSE_MESSAGE = (
    f"the local density exceeds the limit of {limits.MAX_NEIGHBORS_PER_ATOM:,} neighbors per atom"
)


class _NeighborList(NamedTuple):
    degrees: Array
    neighbors: Array  # site indices within the row
    vectors: Array


_EMPTY_NEIGHBOR_LIST = _NeighborList(
    np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 3), np.float32)
)


@dataclass(frozen=True, eq=False)
class Graphs:
    """A batch of neighbor graphs, with directed edges grouped by center site and sorted by length.

    Attributes:
        site_offsets: Row offsets into the sites, shape (rows + 1,).
        edge_offsets: Site offsets into the edges, shape (sites + 1,).
        numbers: Atomic numbers, shape (sites,).
        neighbours: The batch-wide index of each edge's neighbor site, shape (edges,).
        vectors: Displacements from center to neighbor, shape (edges, 3), float32, in Å.
    """

    site_offsets: Array
    edge_offsets: Array
    numbers: Array
    neighbours: Array
    vectors: Array

    @property
    def centres(self) -> Array:
        """The batch-wide index of each edge's center site, shape (edges,)."""
        return compute_batch_index(self.edge_offsets)

    @property
    def site_rows(self) -> Array:
        """The row index of each site, shape (sites,)."""
        return compute_batch_index(self.site_offsets)

    def take(self, rows: Array) -> "Graphs":
        """Select graphs.

        Args:
            rows: An array of row indices.

        Returns:
            A copy of the selected graphs, with their sites renumbered.
        """
        sites, site_offsets = gather_ragged(self.site_offsets, rows)
        edges, edge_offsets = gather_ragged(self.edge_offsets, sites)
        shifts = np.repeat(np.arange(len(sites)) - sites, np.diff(edge_offsets))
        neighbors, vectors = self.neighbours[edges] + shifts, self.vectors[edges]
        return Graphs(site_offsets, edge_offsets, self.numbers[sites], neighbors, vectors)


def neighbour_graphs(crystals: Crystals, count: int = 12, cutoff: float = 8.0) -> Graphs:
    """Build the periodic nearest-neighbor graph of each crystal.

    Neighbors within 1e-4 Å of the distance of the `count`-th are all included, because breaking
    ties would make the graph depend on the cell and the site order. Results for 256 or more rows
    are cached on disk.

    Args:
        crystals: The batch. Every row must have a structure.
        count: The number of neighbors per site before ties, from 1 to 1,000.
        cutoff: The maximum neighbor distance, in Å. A site may have fewer than `count` within it.

    Returns:
        One graph per row, with sites in the order of `crystals`.

    Raises:
        InputError: `count` is out of range.
        CrystalError: A structure has invalid geometry, or is too dense to search.
    """
    if not 0 < count <= (max_count := limits.MAX_NEIGHBORS_PER_ATOM):
        raise InputError(f"count must be from 1 to {max_count:,} neighbors per atom, got {count}")

    def compute_arrays() -> dict[str, Array]:
        check_geometry(crystals)
        reduced, results = reduce_cells(crystals), [_EMPTY_NEIGHBOR_LIST]
        jobs = list(map(reduced.take, split_into_chunks(reduced.site_offsets, _SITES_PER_JOB)))
        with track_progress("Finding neighbors", len(jobs)) as report_progress:
            for result in map_parallel(partial(_find_batch_neighbors, count, cutoff), jobs):
                results.append(result)
                report_progress(len(results) - 1, "")
        degrees, neighbors, vectors = map(np.concatenate, zip(*results, strict=True))
        if len(dense_rows := np.unique(crystals.site_rows[degrees < 0])):
            raise CrystalError(crystals, dict.fromkeys(dense_rows.tolist(), _TOO_DENSE_MESSAGE))
        first_sites = np.repeat(crystals.site_offsets[crystals.site_rows], degrees)
        return {
            "edge_offsets": compute_offsets(degrees),
            "neighbours": neighbors + first_sites,
            "vectors": vectors,
        }

    if len(crystals) < _MIN_CACHED_ROW_COUNT:
        arrays = compute_arrays()
    else:
        key = compute_digest(crystals.compute_fingerprint(), count, cutoff)
        arrays = cached_arrays("graphs", key, compute_arrays)
    return Graphs(site_offsets=crystals.site_offsets, numbers=crystals.numbers, **arrays)


def _find_batch_neighbors(
    neighbor_count: int, cutoff: float, reduced_crystals: Crystals
) -> _NeighborList:
    results = [_find_neighbors(crystal, neighbor_count, cutoff) for crystal in reduced_crystals]
    return _NeighborList._make(map(np.concatenate, zip(*results, strict=True)))


def _estimate_max_neighbor_count(crystal: Crystal, radius: float) -> float:
    """Estimate the number of atoms within `radius` in the densest region of the cell."""
    bins = np.maximum(compute_cell_heights(crystal.lattice) // radius, 1)
    bin_indices = np.floor(crystal.frac_coords * bins) @ [1, bins[0], bins[0] * bins[1]]
    max_bin_count = np.unique(bin_indices, return_counts=True)[1].max()
    volume = abs(np.linalg.det(crystal.lattice))
    return float(_UNIT_SPHERE_VOLUME * radius**3 * max_bin_count * bins.prod() / volume)


@cache
def _import_vesin() -> Any:
    """Import vesin while blocking its optional import of torch.

    Every run on structures searches for neighbors. For a tree model, importing torch would take
    over a second, and on macOS it crashes a process that also loads LightGBM.
    """
    blocks_torch = not {"torch", "vesin"} & sys.modules.keys()
    if blocks_torch:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        import vesin
    finally:
        if blocks_torch:  # unload vesin, so that the next import of it has torch support
            vesin_modules = [name for name in sys.modules if get_top_level_name(name) == "vesin"]
            for name in ["torch", *vesin_modules]:
                del sys.modules[name]
    return vesin


def _find_neighbors(crystal: Crystal, neighbor_count: int, cutoff: float) -> _NeighborList:
    """Find the neighbors of each site. Degrees of -1 mean that the density limit is exceeded."""
    vesin, site_count = _import_vesin(), len(crystal.numbers)
    positions = crystal.frac_coords @ crystal.lattice
    volume_per_atom = abs(np.linalg.det(crystal.lattice)) / site_count
    max_count = limits.MAX_NEIGHBORS_PER_ATOM + 4 * neighbor_count
    # Start with the radius that encloses 2 * neighbor_count atoms at the mean density.
    radius = (2 * neighbor_count * volume_per_atom / _UNIT_SPHERE_VOLUME) ** (1 / 3)
    while True:
        radius = min(radius, cutoff + TIE_TOLERANCE)
        is_large = site_count > _MAX_UNCHECKED_SITE_COUNT
        if is_large and _estimate_max_neighbor_count(crystal, radius) > max_count:
            return _EMPTY_NEIGHBOR_LIST._replace(degrees=np.full(site_count, -1))
        search = vesin.NeighborList(cutoff=radius, full_list=True, n_threads=1)
        centers, neighbors, distances, vectors = search.compute(
            positions, crystal.lattice, True, "ijdD"
        )
        centers = centers.astype(np.int64)
        inner_counts = np.bincount(
            centers[distances < radius - 2 * TIE_TOLERANCE], minlength=site_count
        )
        if inner_counts.min() >= neighbor_count or radius > cutoff:
            break
        radius *= 1.25
    order = np.lexsort((distances, centers))
    starts = compute_offsets(np.bincount(centers, minlength=site_count))
    last = np.minimum(starts[:-1] + neighbor_count, starts[1:]) - 1
    edges = order[distances[order] <= distances[order[last[centers[order]]]] + TIE_TOLERANCE]
    degrees = np.bincount(centers[edges], minlength=site_count)
    return _NeighborList(
        degrees, neighbors[edges].astype(np.int64), vectors[edges].astype(np.float32)
    )
