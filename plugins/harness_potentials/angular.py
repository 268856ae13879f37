"""Spherical harmonics up to degree 2, their rotations, and their Clebsch-Gordan coefficients.

Each component is represented by a 3 x 3 matrix: the identity for degree 0, an antisymmetric matrix
for degree 1, and a symmetric traceless matrix for degree 2. Order and normalization follow e3nn.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np

from harness import Array

CHANNELS = (128, 64, 32)  # of SevenNet-0's states, by degree


def _build_basis_matrices() -> list[Array]:
    x, y, z = np.eye(3)
    pairs = [np.outer(a, b) + np.outer(b, a) for a, b in ((x, z), (x, y), (y, z))]
    forms = np.array([*pairs[:2], np.diag([-1, 2, -1]), pairs[2], np.diag([-1, 0, 1])])
    bases = np.eye(3)[None], np.cross(np.eye(3)[:, None], np.eye(3)), forms
    return [basis / np.linalg.norm(basis, axis=(1, 2), keepdims=True) for basis in bases]


_BASIS_MATRICES = _build_basis_matrices()
# (9, 5): maps the outer product of a unit vector with itself to the harmonics of degree 2.
QUADRATIC_FORMS = 7.5**0.5 * _BASIS_MATRICES[2].reshape(5, 9).T


def compute_tensor_rotations(rotations: Array) -> Array:
    """Convert (n, 3, 3) `rotations` to their (n, 5, 5) Wigner matrices of degree 2."""
    rotated = rotations[:, None] @ _BASIS_MATRICES[2] @ rotations[:, None].swapaxes(2, 3)
    return np.asarray(_BASIS_MATRICES[2].reshape(5, 9) @ rotated.reshape(-1, 5, 9).swapaxes(1, 2))


class CouplingPath(NamedTuple):
    """A tensor product path that couples a neighbor's state and an edge's harmonics into a message."""

    state_degree: int
    edge_degree: int
    message_degree: int
    coupling: Array  # (state, edge, message) Clebsch-Gordan coefficients, scaled to a maximum of 1
    weight_start: int  # offset of its channels in the radial weights
    message_start: int  # offset of its channels in the messages of its degree


@cache
def build_coupling_paths(
    state_degree_count: int, message_degree_count: int
) -> tuple[CouplingPath, ...]:
    """Return a layer's tensor product paths, sorted by (message, state, edge) degree."""
    paths: list[CouplingPath] = []
    for message, state, edge in itertools.product(
        range(message_degree_count), range(state_degree_count), range(3)
    ):
        if abs(state - edge) <= message <= state + edge:
            bases = (_BASIS_MATRICES[degree] for degree in (state, edge, message))
            traces = np.einsum("aij,bjk,cki->abc", *bases)
            coupling = (traces / np.abs(traces).max()).round(12)
            weight_start = sum(CHANNELS[path.state_degree] for path in paths)
            same_degree = [path for path in paths if path.message_degree == message]
            message_start = sum(CHANNELS[path.state_degree] for path in same_degree)
            paths.append(CouplingPath(state, edge, message, coupling, weight_start, message_start))
    return tuple(paths)


def get_message_widths(paths: tuple[CouplingPath, ...]) -> list[int]:
    """Return the channel count of the messages of each degree."""
    widths = {p.message_degree: p.message_start + CHANNELS[p.state_degree] for p in paths}
    return list(widths.values())
