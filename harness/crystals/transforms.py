"""Transforms between equivalent representations of a crystal, for invariance tests."""

from collections.abc import Callable

import numpy as np

from harness.crystals.container import Crystal, Crystals
from harness.registry.specs import Invariance


def _shuffle_sites(crystal: Crystal, rng: np.random.Generator) -> Crystal:
    order = rng.permutation(len(crystal.numbers))
    return Crystal.from_sites(crystal.numbers[order], crystal.frac_coords[order], crystal.lattice)


def _rotate_lattice(crystal: Crystal, rng: np.random.Generator) -> Crystal:
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    lattice = crystal.lattice @ rotation * np.sign(np.linalg.det(rotation))
    return Crystal.from_sites(crystal.numbers, crystal.frac_coords, lattice)


def _translate_sites(crystal: Crystal, rng: np.random.Generator) -> Crystal:
    coords = (crystal.frac_coords + rng.random(3)) % 1.0
    return Crystal.from_sites(crystal.numbers, coords, crystal.lattice)


def _make_supercell(crystal: Crystal, rng: np.random.Generator) -> Crystal:
    step = np.eye(3)[rng.integers(3)]
    coords = np.vstack([crystal.frac_coords, crystal.frac_coords + step]) / (1 + step)
    lattice = crystal.lattice * (1 + step[:, None])
    return Crystal.from_sites(np.tile(crystal.numbers, 2), coords, lattice)


TRANSFORMS: dict[Invariance, Callable[[Crystal, np.random.Generator], Crystal]] = {
    "atom order": _shuffle_sites,
    "rotation": _rotate_lattice,
    "translation": _translate_sites,
    "supercell": _make_supercell,
}


def apply_equivalent_transform(
    crystals: Crystals, invariance: Invariance, seed: int = 0
) -> Crystals:
    """Apply a random transform that leaves each crystal physically unchanged.

    Args:
        crystals: The batch to transform. Rows with no structure are unchanged.
        invariance: "atom order" permutes the sites, "rotation" rotates the lattice, "translation"
            shifts the origin, and "supercell" doubles the cell along one axis.
        seed: The random seed.

    Returns:
        The transformed crystals, with the same conditions.
    """
    rng = np.random.default_rng(seed)
    rows = (TRANSFORMS[invariance](row, rng) if len(row.numbers) else row for row in crystals)
    transformed = Crystals.from_rows(rows)
    return transformed.replace_conditions(crystals.conditions, crystals.condition_names)
