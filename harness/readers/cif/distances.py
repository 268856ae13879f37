"""Interatomic distance checks: the last criterion for choosing among candidate cells."""

from itertools import product
from typing import NamedTuple

import numpy as np

from harness.readers.cif.expansion import ExpandedCell
from harness.utils.arrays import Array

_MAX_CHECKED_SITES = 100
_OVERLAP_DISTANCE = 0.5  # Å; the shortest real bond is 0.74
# Ratios of distance to the sum of covalent radii. Ionic and multiple bonds can be as low as 0.75.
_CLASH_RATIO, _MIN_BOND_RATIO, _MAX_BOND_RATIO = 0.6, 0.75, 1.35
_ELEMENTAL_CLASH_RATIO, _MIN_ELEMENTAL_BOND_RATIO = 0.9, 0.95
_NEIGHBOR_CELL_OFFSETS = np.array(list(product((-1, 0, 1), repeat=3)))


class ContactSummary(NamedTuple):
    has_overlap: bool  # two atoms coincide
    has_clash: bool  # a distance is much shorter than any bond
    has_valid_bonds: bool  # every nearest-neighbor distance is a plausible bond length


def summarize_contacts(cell: ExpandedCell) -> ContactSummary:
    import gemmi

    site_radii = [gemmi.Element(z).covalent_r for z in cell.sites.numbers]
    radii = np.repeat(site_radii, cell.atom_counts)
    occupancies = np.repeat(cell.sites.occupancies, cell.atom_counts)
    first_atoms = np.unique(np.cumsum(cell.atom_counts) - cell.atom_counts)
    min_distance, ratios = np.inf, []
    for atom in first_atoms[first_atoms < len(occupancies)][:_MAX_CHECKED_SITES]:
        distances = _compute_image_distances(cell, atom)
        # Ignore short distances between partially occupied sites that can be mutually exclusive.
        distances[(occupancies + occupancies[atom] < 1.1)[:, None] & (distances < 1.5)] = np.inf
        min_distance = min(min_distance, distances.min())
        ratios.append((distances.min(axis=1) / (radii + radii[atom])).min())
    clash_ratio, min_bond_ratio = _CLASH_RATIO, _MIN_BOND_RATIO
    if len(cell.composition) == 1:
        clash_ratio, min_bond_ratio = _ELEMENTAL_CLASH_RATIO, _MIN_ELEMENTAL_BOND_RATIO
    return ContactSummary(
        min_distance < _OVERLAP_DISTANCE or cell.inexactly_merged_site is not None,
        min(ratios) < clash_ratio,
        min(ratios) >= min_bond_ratio and max(ratios) <= _MAX_BOND_RATIO,
    )


def _compute_image_distances(cell: ExpandedCell, atom_index: int) -> Array:
    """Return (atoms, 27) distances to each atom's minimum image and its 26 adjacent images."""
    displacements = cell.coords - cell.coords[atom_index]
    vectors = (
        (displacements - np.rint(displacements))[:, None] + _NEIGHBOR_CELL_OFFSETS
    ) @ cell.lattice
    distances: Array = np.sqrt(np.einsum("ijk,ijk->ij", vectors, vectors))
    distances[atom_index, len(_NEIGHBOR_CELL_OFFSETS) // 2] = np.inf
    return distances


def are_cells_equivalent(first: ExpandedCell, second: ExpandedCell) -> bool:
    """Return whether two candidates have equal compositions and, if ordered, matching sites."""
    if first.composition != second.composition:
        return False
    if not first.is_ordered:
        return True
    from scipy.spatial import KDTree

    tree = KDTree(first.coords % 1.0 % 1.0, boxsize=1)
    distances, atoms = tree.query(second.coords % 1.0 % 1.0)
    return bool(distances.max() < 0.005 and (first.numbers[atoms] == second.numbers).all())
