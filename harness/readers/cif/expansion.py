"""From a list of sites and a group of operations to all the atoms of the cell."""

from dataclasses import dataclass
from functools import cached_property
from operator import mul

import numpy as np

from harness.crystals.container import Crystal
from harness.crystals.convert import FULL_OCCUPANCY
from harness.readers.cif.operations import SymmetryOperations
from harness.readers.cif.sites import MAX_OCCUPANCY, CifSites
from harness.utils import limits
from harness.utils.arrays import Array

_MAX_SITE_SYMMETRY_ORDER = 48  # that can leave a site where it is
_MERGE_DISTANCE = 0.4  # Å; two whole atoms cannot be this near, so they are one
_STRICT_MERGE_DISTANCE = 0.15  # Å
_TWO_DIGIT_ROUNDING_TOLERANCE = 0.021
_ROUNDING_TOLERANCE = 0.0021  # of a cell edge: 0.333 and 0.667 are one position
_MAX_BRUTE_FORCE_PAIRS = 1_000_000
_ONES = np.ones(3)
_MAX_COINCIDENT_SITES = 8  # a cell's corners


@dataclass(frozen=True, eq=False)
class ExpandedCell:
    """The cell that one set of operations makes of the sites."""

    name: str  # of the operations, for messages
    group_order: int  # how many they are
    sites: CifSites
    multiplicities: list[int]  # of each site
    atom_counts: list[int]  # the same, but 0 for a site that is a copy of an earlier one
    coords: Array  # (atoms, 3), site by site
    lattice: Array
    inexactly_merged_site: int | None = (
        None  # a site whose images count as one, but not by rounding
    )

    @cached_property
    def composition(self) -> dict[int, float]:
        held = (
            self.atom_counts
            if self.is_ordered
            else map(mul, self.atom_counts, self.sites.occupancies)
        )
        amounts: dict[int, float] = dict.fromkeys(self.sites.numbers, 0)
        for number, amount in zip(self.sites.numbers, held, strict=True):
            amounts[number] += amount
        return amounts

    @property
    def is_ordered(self) -> bool:
        return min(self.sites.occupancies) >= FULL_OCCUPANCY

    @cached_property
    def numbers(self) -> Array:
        return np.array(self.sites.numbers).repeat(self.atom_counts)

    def to_crystal(self) -> Crystal:
        """The cell as a row. With partial occupancy it has a composition and no structure."""
        if self.is_ordered:
            return Crystal(self.composition, self.numbers, self.coords, self.lattice)
        return Crystal(self.composition)


def expand_sites(
    name: str,
    sites: CifSites,
    lattice: Array,
    operations: SymmetryOperations,
    declared_multiplicities: list[float],
) -> ExpandedCell:
    """Apply the operations to the sites. `stated` has the block's multiplicities, or nothing."""
    order, count = len(operations), len(sites.rows)
    if order == 1 and not can_span_cell(sites.coords.min(), sites.coords.max()):
        return ExpandedCell(name, 1, sites, [1] * count, [1] * count, sites.coords, lattice)
    limits.check_atom_count(count * order / _MAX_SITE_SYMMETRY_ORDER)
    images = operations.compute_images(sites.coords)
    images[:, 0] = sites.coords  # as written, down to the sign of a zero
    steps = _apply_minimum_image(images - sites.coords[:, None])
    gaps = np.square(steps @ lattice) @ _ONES  # squared, in Å²
    near = gaps < _MERGE_DISTANCE**2
    kept = np.array(list(map(operations.get_orbit_mask, near)))
    forced = None
    for site in dict.fromkeys(np.nonzero(near & (gaps > 1e-6))[0].tolist()):
        merged = kept[site].sum()
        if sites.occupancies[site] < FULL_OCCUPANCY:
            said = declared_multiplicities[site] if declared_multiplicities else 0
            kept[site] = _resolve_split_site(sites, site, operations, kept[site], said)
        if kept[site].sum() == merged and _is_inexact_merge(steps[site], gaps[site]):
            forced = site
    multiplicities = kept.sum(axis=1)
    if copies := _find_duplicate_sites(sites, images):
        kept[copies] = False
    counts = kept.sum(axis=1).tolist() if copies else multiplicities.tolist()
    limits.check_atom_count(sum(counts))
    return ExpandedCell(
        name, order, sites, multiplicities.tolist(), counts, images[kept], lattice, forced
    )


def can_span_cell(min_coordinate: float, max_coordinate: float) -> bool:
    """Whether coordinates in this range could list one atom on two opposite faces."""
    return max_coordinate - min_coordinate >= 1 - _ROUNDING_TOLERANCE


def _is_inexact_merge(displacements: Array, squared_distances: Array) -> bool:
    merged = (squared_distances < _MERGE_DISTANCE**2) & (
        squared_distances > _STRICT_MERGE_DISTANCE**2
    )
    return bool((np.abs(displacements[merged]) > _TWO_DIGIT_ROUNDING_TOLERANCE).any())


def _apply_minimum_image(displacements: Array) -> Array:
    return np.asarray(displacements - np.rint(displacements))


def _resolve_split_site(
    sites: CifSites,
    site_index: int,
    operations: SymmetryOperations,
    merged_mask: Array,
    declared_multiplicity: float,
) -> Array:
    """Close images of a partly filled site are an atom's alternative places, and each one counts."""
    position = sites.coords[site_index]
    sixths = np.rint(position * 6) / 6
    is_rounded = (np.abs(position - sixths) < 0.007) & (position == position.round(2))
    position = np.where(is_rounded, sixths, position)
    steps = _apply_minimum_image(operations.compute_images(position[None])[0] - position)
    apart = operations.get_orbit_mask(np.abs(steps).max(axis=1) < _ROUNDING_TOLERANCE)
    if declared_multiplicity in (apart.sum(), merged_mask.sum()):
        return apart if declared_multiplicity == apart.sum() else merged_mask
    fits = sites.occupancies[site_index] * apart.sum() / merged_mask.sum() < MAX_OCCUPANCY
    return apart if fits else merged_mask


def _find_duplicate_sites(sites: CifSites, images: Array) -> list[int]:
    """Sites that an earlier one already makes: files list whole cells, and atoms on both faces.

    A site typed twice at the very same coordinates is a fault, and stays to be reported.
    """
    count, order = images.shape[:2]
    if len(set(sites.numbers)) == count:
        return []
    find = (
        _find_coincident_pairs_brute_force
        if count * count * order < _MAX_BRUTE_FORCE_PAIRS
        else _find_coincident_pairs_kdtree
    )
    return sorted(
        {
            max(one, other)
            for one, other in find(images, np.array(sites.numbers))
            if sites.occupancies[one] == sites.occupancies[other]
            and (sites.coords[one] != sites.coords[other]).any()
        }
    )


def _find_coincident_pairs_kdtree(images: Array, numbers: Array) -> set[tuple[int, int]]:
    """Pairs of sites of one element, of which one has an image on the other."""
    from scipy.spatial import KDTree

    points = np.empty((*images.shape[:2], 4))
    points[..., :3] = images % 1.0 % 1.0  # twice, since a tiny negative number gives 1.0
    points[..., 3] = numbers[:, None] / 128
    distances, met = KDTree(points[:, 0], boxsize=1).query(
        points, k=_MAX_COINCIDENT_SITES, p=np.inf, distance_upper_bound=_ROUNDING_TOLERANCE
    )
    found = np.isfinite(distances) & (met != np.arange(len(images))[:, None, None])
    return set(zip(np.nonzero(found)[0].tolist(), met[found].tolist(), strict=True))


def _find_coincident_pairs_brute_force(images: Array, numbers: Array) -> set[tuple[int, int]]:
    """The same, without the tree, which takes longer to import than such a file takes to read."""
    one, other = np.nonzero(numbers[:, None] == numbers)
    one, other = one[one < other], other[one < other]
    near = np.abs(_apply_minimum_image(images[one] - images[other, :1])) < _ROUNDING_TOLERANCE
    met = (near[..., 0] & near[..., 1] & near[..., 2]).any(axis=1)
    return set(zip(one[met].tolist(), other[met].tolist(), strict=True))
