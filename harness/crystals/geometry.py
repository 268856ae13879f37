"""Cell parameters, lattice reduction and geometry validation."""

import itertools
from dataclasses import replace

import numpy as np

from harness.crystals.container import Crystals
from harness.crystals.errors import CrystalError
from harness.utils import limits
from harness.utils.arrays import Array


def compute_cell_parameters(lattices: Array) -> Array:
    """Compute cell lengths and angles.

    Args:
        lattices: Lattice vectors as rows, shape (n, 3, 3), in Å.

    Returns:
        Shape (n, 6): a, b and c in Å, then alpha, beta and gamma in degrees.
    """
    lengths = np.linalg.norm(lattices, axis=2)
    unit = lattices / lengths[:, :, None]
    cosines = np.einsum("nij,nij->ni", unit[:, [1, 0, 0]], unit[:, [2, 2, 1]])
    return np.hstack([lengths, np.degrees(np.arccos(cosines.clip(-1, 1)))])


def build_lattices(parameters: Array) -> Array:
    """Invert `compute_cell_parameters`, up to a rotation. Invalid parameters yield NaN."""
    alpha, beta, gamma = np.radians(parameters[:, 3:].astype(float)).T
    unit = np.zeros((len(parameters), 3, 3))
    with np.errstate(all="ignore"):
        c_y = (np.cos(alpha) - np.cos(beta) * np.cos(gamma)) / np.sin(gamma)
        unit[:, 0, 0] = 1
        unit[:, 1, :2] = np.column_stack([np.cos(gamma), np.sin(gamma)])
        unit[:, 2] = np.column_stack([np.cos(beta), c_y, np.sqrt(np.sin(beta) ** 2 - c_y**2)])
    lengths = np.where(parameters[:, :3] > 0, parameters[:, :3], np.nan)
    return np.asarray(unit * lengths[:, :, None])


def reduce_cells(crystals: Crystals) -> Crystals:
    """Reduce each lattice to short, nearly orthogonal vectors, and wrap the sites into the cell.

    A neighbor search scans far fewer periodic images in a reduced cell than in a skewed one.

    Args:
        crystals: The batch to reduce. It is not modified.

    Returns:
        Equivalent crystals with the same site order and cell volumes.
    """
    lattices, coords = crystals.lattices.copy(), crystals.frac_coords.copy()
    site_rows, changed = crystals.site_rows, True
    while changed:
        changed = False
        for i, j, k in itertools.permutations(range(3)):
            # Also reducing by b ± c handles three nearly coplanar vectors at 120°.
            for sign in (0, 1, -1):
                step = lattices[:, j] + sign * lattices[:, k]
                ratio = (lattices[:, i] * step).sum(1) / np.maximum((step**2).sum(1), 1e-12)
                multiples = np.where(np.abs(ratio) > 0.5001, np.rint(ratio), 0)
                if multiples.any():
                    changed = True
                    lattices[:, i] -= multiples[:, None] * step
                    coords[:, j] += multiples[site_rows] * coords[:, i]
                    coords[:, k] += sign * multiples[site_rows] * coords[:, i]
    return replace(crystals, lattices=lattices, frac_coords=coords % 1.0)


def find_geometry_errors(crystals: Crystals) -> dict[int, str]:
    """Return an error message for each invalid structure, by row. Rows with no sites are valid."""
    errors: dict[int, str] = {}
    rows = np.flatnonzero(crystals.site_counts)
    valid = crystals.take(rows)

    def reject_rows(mask: Array, message: str) -> None:
        nonlocal rows, valid
        if mask.any():
            errors.update(dict.fromkeys(rows[mask].tolist(), message))
            rows, valid = rows[~mask], valid.take(~mask)

    is_invalid_site = ~(np.abs(valid.frac_coords) < 1e6).all(axis=1)
    is_invalid = ~np.asarray((np.abs(valid.lattices) < 1e6).all(axis=(1, 2)))
    is_invalid[valid.site_rows[is_invalid_site]] = True
    reject_rows(is_invalid, "a coordinate or cell vector is not a finite number below 1e6")
    reject_rows(valid.site_counts > limits.MAX_ATOMS_PER_CELL, limits.TOO_MANY_ATOMS_MESSAGE)
    min_volume = limits.MIN_VOLUME_PER_ATOM
    is_too_small = valid.volumes < min_volume * valid.site_counts
    reject_rows(is_too_small, f"the cell is flat or too small (under {min_volume} Å³ per atom)")
    valid = reduce_cells(valid)
    lengths = np.linalg.norm(valid.lattices, axis=2)
    is_flat = lengths.min(axis=1) < limits.MIN_ATOM_DISTANCE
    too_long = lengths[~is_flat].max(axis=1) > limits.MAX_CELL_LENGTH
    reject_rows(is_flat, f"the cell is flat (under {limits.MIN_ATOM_DISTANCE} Å thick)")
    reject_rows(too_long, f"the cell is longer than the limit of {limits.MAX_CELL_LENGTH:,.0f} Å")
    errors |= {int(rows[i]): message for i, message in _find_overlapping_atoms(valid).items()}
    return dict(sorted(errors.items()))


def compute_cell_heights(lattices: Array) -> Array:
    """Compute the distances between opposite cell faces.

    Args:
        lattices: Nonsingular lattice vectors as rows, shape (..., 3, 3), in Å.

    Returns:
        Shape (..., 3), in Å. Height `i` is normal to the faces spanned by the other two vectors.
    """
    return np.asarray(1 / np.linalg.norm(np.linalg.inv(lattices), axis=-2))


def _find_overlapping_atoms(reduced: Crystals) -> dict[int, str]:
    """Find overlaps in reduced cells by sweep and prune along the axis of greatest height."""
    site_rows, heights = reduced.site_rows, compute_cell_heights(reduced.lattices)
    depths = reduced.frac_coords[np.arange(len(site_rows)), heights.argmax(axis=1)[site_rows]]
    order, cutoffs = np.lexsort((depths, site_rows)), limits.MIN_ATOM_DISTANCE / heights.max(axis=1)
    starts, counts = reduced.site_offsets[:-1], reduced.site_counts
    errors, active, shift = {}, np.arange(len(site_rows)), 0
    while len(active):
        shift, rows = shift + 1, site_rows[active]
        wraps, partners = np.divmod(active - starts[rows] + shift, counts[rows])
        first, second = order[active], order[starts[rows] + partners]
        in_range = (depths[second] + wraps - depths[first] < cutoffs[rows]) & (shift < counts[rows])
        active, rows, first, second = (array[in_range] for array in (active, rows, first, second))
        # In a reduced cell, rounding finds the minimum image of any pair this close.
        deltas = reduced.frac_coords[second] - reduced.frac_coords[first]
        vectors = np.einsum("ni,nij->nj", deltas - np.rint(deltas), reduced.lattices[rows])
        distances = np.linalg.norm(vectors, axis=1)
        hits = np.flatnonzero(distances < limits.MIN_ATOM_DISTANCE)
        for row, index in zip(*np.unique(rows[hits], return_index=True), strict=True):
            a, b = sorted(sites[hits[index]] - starts[row] + 1 for sites in (first, second))
            errors[int(row)] = f"atoms {a} and {b} overlap ({distances[hits[index]]:.2f} Å apart)"
        active = active[~np.isin(rows, rows[hits])]
    return errors


def check_geometry(crystals: Crystals) -> None:
    if errors := find_geometry_errors(crystals):
        raise CrystalError(crystals, errors)
