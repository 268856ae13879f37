"""A crystal's space group and conventional cell."""

import contextlib
import logging

import numpy as np

from harness import (
    Array,
    Crystal,
    CrystalError,
    Crystals,
    compute_cell_parameters,
    map_parallel,
    reduce_cells,
    split_into_chunks,
)

# Å. The libraries' much tighter default lowers the symmetry of a third of relaxed DFT cells.
SYMPREC = 0.01
_SITES_PER_JOB = 2500
_LARGE_CELL_SITE_COUNT = 500


class SymmetryFeaturizer:
    """Space group and conventional cell. moyopy matches spglib on 99.8% of JARVIS, 20 times faster."""

    labels = ("space group", "a", "b", "c", "alpha", "beta", "gamma")

    def __call__(self, crystals: Crystals) -> Array:
        chunks = split_into_chunks(crystals.site_offsets, _SITES_PER_JOB)
        table = np.vstack(list(map_parallel(_featurize_chunk, list(map(crystals.take, chunks)))))
        if failed := np.flatnonzero(table[:, 0] == 0).tolist():
            message = f"no space group found at symprec={SYMPREC} Å"
            raise CrystalError(crystals, dict.fromkeys(failed, message))
        return table


def _prepare_search_cell(crystal: Crystal) -> tuple[Array, Array, Array]:
    """Return a lattice, fractional coordinates and site types with the symmetry of `crystal`."""
    if len(crystal.numbers) <= _LARGE_CELL_SITE_COUNT:
        return crystal.lattice, crystal.frac_coords, crystal.numbers
    from harness_features.large_cells import assign_site_types, find_repeating_unit

    # Both ends of a distance can deviate by SYMPREC, and moyopy can increase the tolerance.
    unit = find_repeating_unit(crystal, SYMPREC / 2)
    return unit.lattice, unit.frac_coords, assign_site_types(unit, 5 * SYMPREC)


def _featurize_chunk(crystals: Crystals) -> Array:
    """Return (rows, 7) features. Space group 0 marks a failed search."""
    import moyopy

    # Silence moyopy's warning that a supercell lacks some operations, which are not used here.
    logging.getLogger("moyo").setLevel(logging.ERROR)
    groups, cells = np.zeros(len(crystals)), crystals.lattices.copy()
    for row, crystal in enumerate(reduce_cells(crystals)):
        cell = moyopy.Cell(*(values.tolist() for values in _prepare_search_cell(crystal)))
        with contextlib.suppress(ValueError):
            dataset = moyopy.MoyoDataset(cell, symprec=SYMPREC, setting=moyopy.Setting.standard())
            groups[row], cells[row] = dataset.number, dataset.std_cell.basis
    return np.column_stack([groups, compute_cell_parameters(cells)])
