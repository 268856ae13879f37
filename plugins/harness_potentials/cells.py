"""Symmetry-reduced graphs: the edges of one representative site per orbit."""

import logging
from typing import NamedTuple, Self

import moyopy
import numpy as np
import vesin
from scipy.spatial import KDTree

from harness import Array, Crystal
from harness_potentials.weights import CUTOFF

_TOLERANCE = 2e-5  # Å. Merging sites within this tolerance adds little more than rounding error.
# Above these limits, the symmetry search costs more than it saves.
_MAX_SEARCH_SITE_COUNT, _MAX_IMAGE_COUNT = 500, 200_000

# Silence moyopy's warning that a supercell lacks some of the group's operations.
logging.getLogger("moyo").setLevel(logging.ERROR)


class SymmetryGroup(NamedTuple):
    """The proper operations of a space group. SevenNet-0 is not equivariant under improper ones."""

    rotations: Array  # (operations, 3, 3) Cartesian
    images: Array  # (operations, sites) index of each site's image

    @classmethod
    def make_trivial(cls, site_count: int) -> Self:
        return cls(np.eye(3)[None], np.arange(site_count)[None])

    @classmethod
    def from_crystal(cls, crystal: Crystal) -> Self:
        """Find the group of `crystal`, whose cell must be reduced."""
        lattice, coords, site_count = crystal.lattice, crystal.frac_coords, len(crystal.numbers)
        dataset = (
            find_space_group(crystal, _TOLERANCE) if site_count <= _MAX_SEARCH_SITE_COUNT else None
        )
        if dataset is None:
            return cls.make_trivial(site_count)
        operations = dataset.operations
        frac_rotations, shifts = np.array(operations.rotations), np.array(operations.translations)
        proper = np.linalg.det(frac_rotations) > 0
        frac_rotations, shifts = frac_rotations[proper], shifts[proper]
        if len(frac_rotations) * site_count > _MAX_IMAGE_COUNT:
            return cls.make_trivial(site_count)
        rotations = lattice.T @ frac_rotations @ np.linalg.inv(lattice.T)
        transformed = coords @ frac_rotations.swapaxes(1, 2) + shifts[:, None]
        images = KDTree(coords % 1 % 1, boxsize=1).query(transformed)[1]  # -1e-20 % 1 is 1
        residuals = transformed - coords[images]
        strain = rotations @ rotations.swapaxes(1, 2) - np.eye(3)
        error = max(np.abs((residuals - residuals.round()) @ lattice).max(), np.abs(strain).max())
        # Check the error, since moyopy increases its tolerance if it finds no consistent group.
        return cls(rotations, images) if error < 2 * _TOLERANCE else cls.make_trivial(site_count)

    def symmetrize_vectors(self, vectors: Array) -> Array:
        """Average (sites, 3) `vectors` over the group."""
        return np.asarray((vectors[self.images] @ self.rotations).mean(axis=0))

    def symmetrize_tensor(self, tensor: Array) -> Array:
        return np.asarray((self.rotations @ tensor @ self.rotations.swapaxes(1, 2)).mean(axis=0))


def find_space_group(crystal: Crystal, tolerance: float) -> moyopy.MoyoDataset | None:
    arrays = crystal.lattice.tolist(), crystal.frac_coords.tolist(), crystal.numbers.tolist()
    try:
        return moyopy.MoyoDataset(moyopy.Cell(*arrays), symprec=tolerance)
    except ValueError:
        return None


class EdgeList(NamedTuple):
    """Directed edges between sites."""

    target_index: Array
    source_index: Array
    vectors: Array  # (edges, 3) from target to source, in Å

    @classmethod
    def from_crystal(cls, crystal: Crystal, cutoff: float = CUTOFF) -> Self:
        search = vesin.NeighborList(cutoff=cutoff, full_list=True, n_threads=1)
        positions = crystal.frac_coords @ crystal.lattice
        target, source, vectors = search.compute(positions, crystal.lattice, True, "ijD")
        return cls(target.astype(np.int64), source.astype(np.int64), vectors)


class SymmetryReducedCell(NamedTuple):
    """A cell whose states are computed for `centers` only, and rotated onto the other sites."""

    symmetry: SymmetryGroup
    centers: Array  # the first site of each orbit
    numbers: Array  # (centers,) atomic numbers
    orbit_indices: Array  # (sites,) index into `centers`
    site_rotations: Array  # (sites, 3, 3) from the orbit's center to the site
    bonds: EdgeList  # edges that end at a center, within the cutoff

    @classmethod
    def from_bonds(cls, numbers: Array, bonds: EdgeList, symmetry: SymmetryGroup) -> Self:
        representatives = symmetry.images.min(axis=0)
        is_center = representatives == np.arange(len(numbers))
        rotations = symmetry.rotations[symmetry.images.argmin(axis=0)].swapaxes(1, 2)
        squares = np.einsum("ei,ei->e", bonds.vectors, bonds.vectors)
        edges = np.flatnonzero(is_center[bonds.target_index] & (squares < CUTOFF**2))
        # Sort by target, then by length, for cache locality in the sums and the radial tables.
        edges = edges[np.argsort(bonds.target_index[edges] * CUTOFF**2 + squares[edges])]
        return cls(
            symmetry,
            np.flatnonzero(is_center),
            numbers[is_center],
            is_center.cumsum()[representatives] - 1,
            rotations,
            EdgeList._make(column[edges] for column in bonds),
        )

    @classmethod
    def from_crystal(cls, crystal: Crystal) -> Self:
        """Build the graph of `crystal`, whose cell must be reduced."""
        symmetry = SymmetryGroup.make_trivial(len(crystal.numbers))
        if len(crystal.composition) < len(crystal.numbers):  # an element has several sites
            symmetry = SymmetryGroup.from_crystal(crystal)
        return cls.from_bonds(crystal.numbers, EdgeList.from_crystal(crystal), symmetry)
