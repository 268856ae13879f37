"""Build the phonon supercell, independently of the input cell's setting."""

import itertools
from functools import cache

import numpy as np

from harness import Array, Crystal, Crystals, compute_cell_heights, reduce_cells
from harness_potentials.cells import find_space_group

_TOLERANCE = 0.01  # Å. A tighter tolerance lowers the symmetry of a third of relaxed DFT cells.
_MAX_SEARCH_SITE_COUNT, _MAX_STANDARDIZED_SITE_COUNT = 2_000, 200
_MIN_IMAGE_DISTANCE = 5.0  # Å between an atom and its periodic images
_MAX_REPEAT_COUNT, _MAX_SUPERCELL_SITE_COUNT = 8, 16
_IMAGE_CUTOFF = 12.0  # Å within which images are compared


def _reduce_cell(crystal: Crystal) -> Crystal:
    return reduce_cells(Crystals.from_rows([crystal]))[0]


def find_primitive_cell(crystal: Crystal) -> Crystal:
    """Return the standardized primitive cell, with symmetrized site positions."""
    is_too_large = len(crystal.numbers) > _MAX_SEARCH_SITE_COUNT
    if is_too_large or (dataset := find_space_group(crystal, _TOLERANCE)) is None:
        return crystal
    cell = dataset.prim_std_cell
    # The potential is not invariant under reflection, so preserve the handedness.
    handedness = np.sign(np.linalg.det(dataset.std_rotation_matrix))
    primitive = Crystal.from_sites(cell.numbers, cell.positions, handedness * np.array(cell.basis))
    return _standardize_setting(_reduce_cell(primitive))


@cache
def _enumerate_basis_changes() -> Array:
    """Return all (n, 3, 3) matrices with entries in {-1, 0, 1} and determinant 1."""
    matrices = np.indices([3] * 9).reshape(9, -1).T.reshape(-1, 3, 3) - 1
    return np.asarray(matrices[np.linalg.det(matrices).round() == 1])


def _standardize_setting(reduced: Crystal) -> Crystal:
    """Return the primitive cell `reduced` with canonical axes, origin and site order.

    This makes finite-difference errors independent of the input setting. Each choice minimizes an
    arbitrary smooth score, so only symmetry-equivalent choices can tie.
    """
    numbers = reduced.numbers
    if len(numbers) > _MAX_STANDARDIZED_SITE_COUNT:
        return reduced
    changes = _enumerate_basis_changes() * np.sign(np.linalg.det(reduced.lattice))
    metrics = changes @ (reduced.lattice @ reduced.lattice.T) @ changes.swapaxes(1, 2)
    costs = (metrics * [[3, 0.031, 0.017], [0, 2, 0.007], [0, 0, 1]]).sum(axis=(1, 2))
    shortest = np.flatnonzero(costs < costs.min() * (1 + 1e-12))
    coords = reduced.frac_coords @ np.linalg.inv(changes[shortest])
    # (bases, origins, sites, 3)
    coords = coords[:, None] - coords[:, numbers == numbers.max(), None]
    scores = np.exp(np.cos(2 * np.pi * coords + [0.4, 1.3, 2.1]) @ [1, 0.73, 0.41])
    basis, origin = np.unravel_index((scores @ numbers).argmin(), scores.shape[:2])
    order = np.lexsort((scores[basis, origin], numbers))
    lattice = np.linalg.cholesky(metrics[shortest[basis]])
    coords = coords[basis, origin, order].round(9) % 1
    return Crystal.from_sites(numbers[order], coords, lattice.round(9))


@cache
def _enumerate_sublattices(repeat_count: int) -> Array:
    """Return all (n, 3, 3) Hermite normal forms with determinant `repeat_count`."""
    return np.array(
        [
            [[a, 0, 0], [d, b, 0], [e, f, c]]
            for a, b, c in itertools.product(range(1, repeat_count + 1), repeat=3)
            if a * b * c == repeat_count
            for d, e, f in itertools.product(range(a), range(a), range(b))
        ]
    )


def _select_supercell_matrix(primitive: Crystal) -> Array:
    """Return the smallest supercell that meets `_MIN_IMAGE_DISTANCE`, or else the least crowded one."""
    bounds = (_IMAGE_CUTOFF // compute_cell_heights(primitive.lattice)).astype(int)
    vectors = np.indices(2 * bounds + 1).reshape(3, -1).T - bounds
    vectors = vectors[: len(vectors) // 2]  # drop the zero vector and the negated duplicates
    lengths = np.linalg.norm(vectors @ primitive.lattice, axis=1)
    vectors, lengths = vectors[lengths < _IMAGE_CUTOFF], lengths[lengths < _IMAGE_CUTOFF]
    best, best_cost = np.eye(3, dtype=int), np.inf
    max_repeats = min(_MAX_REPEAT_COUNT, _MAX_SUPERCELL_SITE_COUNT // len(primitive.numbers))
    for repeats in range(1, max_repeats + 1):
        matrices = _enumerate_sublattices(repeats)
        coords = vectors @ np.linalg.inv(matrices)
        is_image = (np.abs(coords - coords.round()) < 1e-6).all(axis=2)
        costs = is_image @ lengths**-8
        # Skip ties: they break the lattice's symmetry, and so need more perturbations.
        costs[np.isclose(costs[:, None], costs, 1e-9, 0).sum(axis=1) > 1] = np.inf
        if costs[index := costs.argmin()] < 0.999 * best_cost:
            best, best_cost = matrices[index], costs[index]
            if (lengths[is_image[index]] >= _MIN_IMAGE_DISTANCE).all():
                break
    return best


def build_phonon_supercell(primitive: Crystal) -> Crystal:
    """Repeat a small cell, whose zone center alone samples the Brillouin zone poorly.

    Sites are ordered by repeat, then as in `primitive`.
    """
    matrix = _select_supercell_matrix(primitive)
    shifts = np.indices(matrix.diagonal().tolist()).reshape(3, -1).T
    if len(shifts) == 1:
        return primitive
    coords = (shifts[:, None] + primitive.frac_coords) @ np.linalg.inv(matrix)
    numbers = np.tile(primitive.numbers, len(shifts))
    return _reduce_cell(Crystal.from_sites(numbers, coords, matrix @ primitive.lattice))
