"""The Hessian of the energy with respect to strain and displacement, by finite differences.

A perturbation strains the cell and displaces every atom at once. Each symmetry operation maps a
perturbation and its gradient to another such pair, so about (3 * sites + 3) / operations suffice.
Coordinates are six Mandel strains (times `STRAIN_LENGTH`), then three per site, all in Å.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from harness import Array, Crystal
from harness_potentials.cells import EdgeList, SymmetryGroup, SymmetryReducedCell
from harness_potentials.network import PotentialOutputs
from harness_potentials.weights import CUTOFF

STRAIN_COUNT = 6
STRAIN_LENGTH = 3.0  # Å; scales strains to change bond lengths about as much as displacements do
# RMS of a perturbation, in Å. It balances rounding error against anharmonicity.
_FINITE_DIFFERENCE_STEP = 0.0006
_SKIN = 0.1  # Å; exceeds the largest change of a bond length under a perturbation
_MAX_SITE_COUNT, _MAX_SITE_EVALUATIONS = 200, 5_000  # evaluations = sites * perturbations


def _build_mandel_basis() -> Array:
    """Return (6, 9) orthonormal strains, in the order xx, yy, zz, yz, xz, xy."""
    basis = np.zeros((STRAIN_COUNT, 3, 3))
    for strain, (i, j) in zip(basis, [(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)], strict=True):
        strain[i, j] = strain[j, i] = 1 if i == j else 0.5**0.5
    return basis.reshape(STRAIN_COUNT, 9)


_MANDEL_BASIS = _build_mandel_basis()


def _apply_symmetry(symmetry: SymmetryGroup, vectors: Array) -> Array:
    """Map (n, coordinates) `vectors` to (n * operations, coordinates). Site coordinates are optional."""
    rotations, count = symmetry.rotations, len(vectors) * len(symmetry.rotations)
    strains = (vectors[:, :STRAIN_COUNT] @ _MANDEL_BASIS).reshape(-1, 1, 3, 3)
    parts = [(rotations.swapaxes(1, 2) @ strains @ rotations).reshape(count, 9) @ _MANDEL_BASIS.T]
    if vectors.shape[1] > STRAIN_COUNT:
        displacements = vectors[:, STRAIN_COUNT:].reshape(len(vectors), -1, 3)
        parts.append((displacements[:, symmetry.images] @ rotations).reshape(count, -1))
    return np.hstack(parts)


def _generate_perturbations(
    symmetry: SymmetryGroup, displaced_site_count: int, max_count: int
) -> Array | None:
    """Return a minimal set of perturbations, or None if more than `max_count` are required.

    They are scaled so that the outer products of their symmetry images sum to the projection onto
    all coordinates except the three rigid translations.
    """
    size = STRAIN_COUNT + 3 * displaced_site_count
    rank = size - 3 if displaced_site_count else size
    min_count = -(-rank // len(symmetry.rotations))
    if min_count > max_count:
        return None
    # Random vectors are in general position.
    vectors = np.random.default_rng(0).normal(size=(min(max_count, rank), size))
    for axis in range(STRAIN_COUNT, min(size, STRAIN_COUNT + 3)):
        vectors[:, axis::3] -= vectors[:, axis::3].mean(axis=1, keepdims=True)
    count = min_count
    while count <= len(vectors):
        images = _apply_symmetry(symmetry, vectors[:count])
        eigenvalues, basis = np.linalg.eigh(images.T @ images)
        is_nonzero = eigenvalues > 1e-11 * eigenvalues[-1]
        if (deficit := rank - int(is_nonzero.sum())) <= 0:
            eigenvalues, basis = eigenvalues[-rank:], basis[:, -rank:]
            return np.asarray(vectors[:count] @ (basis / np.sqrt(eigenvalues)) @ basis.T)
        # A further perturbation adds at most the mean rank of the previous ones.
        count += -(-deficit * count // (rank - deficit))
    return None


class FiniteDifferenceHessian:
    """Generates perturbed copies of a reduced cell, and computes the Hessian from their outputs.

    Above `_MAX_SITE_COUNT` or `_MAX_SITE_EVALUATIONS`, only the strains are perturbed.
    """

    def __init__(self, crystal: Crystal) -> None:
        self._crystal, self._symmetry = crystal, SymmetryGroup.from_crystal(crystal)
        site_count, perturbations = len(crystal.numbers), None
        if site_count <= _MAX_SITE_COUNT:
            max_count = _MAX_SITE_EVALUATIONS // site_count
            perturbations = _generate_perturbations(self._symmetry, site_count, max_count)
        if perturbations is None:
            perturbations = _generate_perturbations(self._symmetry, 0, STRAIN_COUNT)
        assert perturbations is not None
        self._perturbations = perturbations
        self._step_sizes = _FINITE_DIFFERENCE_STEP / np.sqrt(np.square(perturbations).mean(axis=1))
        steps = np.kron(perturbations * self._step_sizes[:, None], [[1], [-1]])
        strains = steps[:, :STRAIN_COUNT] @ _MANDEL_BASIS / STRAIN_LENGTH
        self._deformation_gradients = np.eye(3) + strains.reshape(-1, 3, 3)
        self._displacements = steps[:, STRAIN_COUNT:]

    def __len__(self) -> int:
        return len(self._deformation_gradients)

    def iter_cells(self) -> Iterator[SymmetryReducedCell]:
        numbers, bonds = self._crystal.numbers, EdgeList.from_crystal(self._crystal, CUTOFF + _SKIN)
        trivial_group = SymmetryGroup.make_trivial(len(numbers))
        for gradient, shift in zip(self._deformation_gradients, self._displacements, strict=True):
            vectors, by_site = bonds.vectors, shift.reshape(-1, 3)
            if len(by_site):
                vectors = vectors + by_site[bonds.source_index] - by_site[bonds.target_index]
            deformed = bonds._replace(vectors=vectors @ gradient)
            yield SymmetryReducedCell.from_bonds(numbers, deformed, trivial_group)

    def compute_hessian(self, outputs: Sequence[PotentialOutputs]) -> Array:
        """Return the Hessian in eV/Å² from the `outputs` of `iter_cells`. Strain terms use true stress."""
        virials = np.array([output.virial.ravel() for output in outputs])
        volume_ratios = np.linalg.det(self._deformation_gradients)[:, None]
        gradients = virials @ _MANDEL_BASIS.T / (STRAIN_LENGTH * volume_ratios)
        if self._displacements.size:
            gradients = np.hstack([gradients, [-output.forces.ravel() for output in outputs]])
        differences = (gradients[::2] - gradients[1::2]) / (2 * self._step_sizes[:, None])
        perturbations = _apply_symmetry(self._symmetry, self._perturbations)
        matrix = _apply_symmetry(self._symmetry, differences).T @ perturbations
        return np.asarray((matrix + matrix.T) / 2)
