"""Speed up the symmetry search of a large cell, without changing its result.

moyopy tests each translation between sites of the rarest type against every site. That is quadratic
when most translations nearly match, as in a supercell with or without a defect.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from harness import Array, Crystal, CrystalError, Crystals, neighbour_graphs, reduce_cells

_NEIGHBOR_COUNT = 12
_CUTOFF = 8.0  # Å


def find_repeating_unit(crystal: Crystal, tolerance: float) -> Crystal:
    """Return a cell that tiles the reduced `crystal` within `tolerance` Å, or else `crystal`."""
    count, types = len(crystal.numbers), assign_site_types(crystal, 4 * tolerance)
    matcher = _TranslationMatcher(crystal, types, tolerance)
    rarest = np.flatnonzero(types == np.bincount(types).argmin())
    shifts = crystal.frac_coords[rarest[1:]] - crystal.frac_coords[rarest[0]]
    # A valid translation times the site count of one type is a lattice vector.
    shifts = np.rint((shifts - np.rint(shifts)) * len(rarest)) / len(rarest)
    shifts = np.vstack([np.eye(3), shifts])
    shifts = shifts[np.argsort(np.linalg.norm(shifts @ crystal.lattice, axis=1), kind="stable")]
    sites, basis, permutations = np.arange(count), list[Array](), list[Array]()
    while len(basis) < 3:
        images = matcher.find_images(sites, shifts[0])
        if (images < 0).any():  # a site that rejects this translation rejects most others too
            shifts = shifts[matcher.find_images(np.full(len(shifts), images.argmin()), shifts) >= 0]
            continue
        basis.append(shifts[0])
        permutations.append(images)
        shifts = shifts[np.abs(shifts - shifts @ np.linalg.pinv(basis) @ basis).max(axis=1) > 1e-9]
    edges = np.tile(sites, 3), np.hstack(permutations)
    graph = coo_array((np.ones(3 * count), edges), (count, count))
    retained = np.unique(connected_components(graph, directed=False)[1], return_index=True)[1]
    if len(retained) == count or len(retained) != round(abs(np.linalg.det(basis)) * count):
        return crystal
    coords = crystal.frac_coords[retained] @ np.linalg.inv(basis)
    unit = Crystal.from_sites(crystal.numbers[retained], coords, basis @ crystal.lattice)
    return reduce_cells(Crystals.from_rows([unit]))[0]


class _TranslationMatcher:
    """Maps sites to their images under a translation."""

    def __init__(self, crystal: Crystal, site_types: Array, tolerance: float) -> None:
        self._coords, self._lattice = crystal.frac_coords % 1.0 % 1.0, crystal.lattice
        self._site_types, self._tolerance = site_types, tolerance
        # KDTree supports only orthogonal boxes, so `find_images` recomputes the distances.
        self._cell_lengths = lengths = np.linalg.norm(crystal.lattice, axis=1)
        self._tree = KDTree(self._coords * lengths % lengths, boxsize=lengths)

    def find_images(self, sites: Array, translations: Array) -> Array:
        """Return each image's site index, or -1 if no site of the same type is within tolerance."""
        translated = self._coords[sites] + translations
        nearest = self._tree.query(translated * self._cell_lengths)[1]
        deltas = translated - self._coords[nearest]
        is_close = (
            np.linalg.norm((deltas - np.rint(deltas)) @ self._lattice, axis=1) < self._tolerance
        )
        return np.where(
            is_close & (self._site_types[nearest] == self._site_types[sites]), nearest, -1
        )


def assign_site_types(crystal: Crystal, min_separation: float) -> Array:
    """Return (sites,) type indices from 0 that distinguish a defect's neighbors from other sites.

    Two sites differ in type only if their elements differ, or if one of their neighbor distances is
    separated by an interval of `min_separation` Å that contains no other site's distance. No symmetry
    operation relates such sites.
    """
    columns = [crystal.numbers]
    with suppress(CrystalError):  # if the cell is too dense to search, types are elements
        for distances in _iter_neighbor_distances(crystal):
            ordered = np.sort(distances)
            boundaries = ordered[:-1][np.diff(ordered) > min_separation]
            columns.append(np.searchsorted(boundaries, distances))
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1]


def _iter_neighbor_distances(crystal: Crystal) -> Iterator[Array]:
    """Yield (sites,) distances in Å to each nth nearest neighbor, then to the nearest of each element.

    The latter are capped at the last of the former, so that all are continuous in the positions.
    """
    graph = neighbour_graphs(Crystals.from_rows([crystal]), _NEIGHBOR_COUNT, _CUTOFF)
    lengths = np.append(np.linalg.norm(graph.vectors, axis=1), _CUTOFF)
    for rank in range(_NEIGHBOR_COUNT):
        edges = graph.edge_offsets[:-1] + rank
        yield (farthest := lengths[np.where(edges < graph.edge_offsets[1:], edges, -1)])
    centers, elements = graph.centres, crystal.numbers[graph.neighbours]
    for element in np.unique(elements):
        nearest, selected = farthest.copy(), np.flatnonzero(elements == element)
        np.minimum.at(nearest, centers[selected], lengths[selected])
        yield nearest
