"""Small synthetic crystals and labels, on which any model trains in seconds."""

import numpy as np

from harness.crystals.container import Crystal, Crystals
from harness.kinds.kind import DataSubset, TargetSchema, get_kind_class

_CATIONS, _ANIONS = (3, 12, 20, 22, 26, 29, 38), (7, 8, 9, 16)
_FCC = np.array([[0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]])
_TETRAGONAL_SITES = [[0, 0, 0], [0, 0, 0.5], [0.5, 0.5, 0.2], [0.5, 0.5, 0.8]]
_PROTOTYPES = (  # cell, fractional coordinates, and each site's index into (cation, cation, anion)
    (4.4 * _FCC, [[0, 0, 0], [0.5, 0.5, 0.5]], [0, 2]),  # rock salt
    (5.2 * _FCC, [[0, 0, 0], [0.25, 0.25, 0.25], [0.75, 0.75, 0.75]], [0, 2, 2]),  # fluorite
    (4.0 * np.eye(3), [[0, 0, 0], [0.5, 0.5, 0.5], *_FCC], [0, 1, 2, 2, 2]),  # perovskite
    (np.diag([3.0, 3.0, 7.0]), _TETRAGONAL_SITES, [0, 1, 2, 2]),
)


def create_sample_schema(kind: str) -> TargetSchema:
    return TargetSchema(kind=kind, targets=get_kind_class(kind).sample_targets)


def _generate_crystal(rng: np.random.Generator) -> Crystal:
    """Sample a prototype crystal. Half are distorted; the others have equidistant neighbors."""
    cell, coords, species_indices = _PROTOTYPES[rng.integers(len(_PROTOTYPES))]
    elements = np.array([*rng.choice(_CATIONS, 2), rng.choice(_ANIONS)])
    noise = 0.02 * rng.integers(2)
    lattice = rng.uniform(0.92, 1.1) * cell @ (np.eye(3) + rng.normal(0, noise, (3, 3)))
    positions = (np.array(coords) + rng.normal(0, noise, (len(species_indices), 3))) % 1
    return Crystal.from_sites(elements[species_indices], positions, lattice)


def generate_sample_subset(
    schema: TargetSchema, row_count: int, seed: int, *, with_conditions: bool = False
) -> DataSubset:
    """Generate synthetic crystals and labels for the conformance check.

    If `with_conditions` is set, each row has a temperature on which its labels depend.
    """
    rng = np.random.default_rng(seed)
    crystals = Crystals.from_rows(_generate_crystal(rng) for _ in range(row_count))
    mean_number = np.bincount(crystals.element_rows, crystals.elements * crystals.fractions)
    per_atom = [mean_number + crystals.volumes / crystals.site_counts, np.sqrt(mean_number)]
    if with_conditions:
        temperatures = rng.uniform(100, 900, (row_count, 1))
        crystals = crystals.replace_conditions(temperatures, ["temperature"])
        per_atom = [values * (0.5 + crystals.conditions[:, 0] / 1000) for values in per_atom]
    columns = []
    for values, target in zip(per_atom, schema.targets, strict=False):
        ranks = values.argsort().argsort()
        quantity = values * crystals.count_basis_atoms(target.basis)
        columns.append(ranks * len(target.classes) // row_count if target.classes else quantity)
    labels = np.column_stack(columns).astype(float)
    return DataSubset(crystals, labels, np.arange(row_count), labels)
