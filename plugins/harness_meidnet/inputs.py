"""Crystals as MEIDNet's zero-padded site slots."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import harness
from harness import Array, Crystals

SLOT_COUNT = 20
CELL_SCALE = np.array([20.0, 20.0, 20.0, 180.0, 180.0, 180.0])
_BOND_CUTOFF = 4.0  # Å


class PaddedCrystals(NamedTuple):
    """Crystals zero-padded to the largest site count, rather than to `SLOT_COUNT`."""

    elements: Tensor  # (rows, sites) atomic number minus 1; 0 for padding
    coords: Tensor  # (rows, sites, 3)
    site_mask: Tensor  # (rows, sites, 1)
    adjacency: Tensor  # (rows, sites, sites)
    cells: Tensor  # (rows, 6), scaled

    def take(self, rows: Array) -> "PaddedCrystals":
        index = harness.toolkit.on_device(rows, self.cells.device)
        return PaddedCrystals(*(tensor.index_select(0, index) for tensor in self))


def make_site_mask(site_counts: Array) -> Array:
    return np.asarray(np.arange(site_counts.max()) < site_counts[:, None])


def pad_crystals(crystals: Crystals, electronegativity: Array, device: str) -> PaddedCrystals:
    if too_large := np.flatnonzero(crystals.site_counts > SLOT_COUNT).tolist():
        message = f"MEIDNet supports at most {SLOT_COUNT} atoms per cell"
        raise harness.CrystalError(crystals, dict.fromkeys(too_large, message))
    mask, rows = make_site_mask(crystals.site_counts), crystals.site_rows
    alphabetical = np.argsort(np.argsort(harness.SYMBOLS))  # pymatgen's tie-break
    order = np.lexsort((alphabetical[crystals.numbers], electronegativity[crystals.numbers], rows))
    slot = np.argsort(order) - crystals.site_offsets[rows]
    elements, coords = np.zeros(mask.shape, np.int64), np.zeros((*mask.shape, 3))
    elements[rows, slot], coords[rows, slot] = crystals.numbers - 1, crystals.frac_coords % 1.0
    bonds = harness.neighbour_graphs(crystals, count=1000, cutoff=_BOND_CUTOFF)
    centers, adjacency = bonds.centres, np.zeros((*mask.shape, mask.shape[1]))
    adjacency[rows[centers], slot[centers], slot[bonds.neighbours]] = centers != bonds.neighbours
    cells = harness.compute_cell_parameters(crystals.lattices) / CELL_SCALE
    arrays = coords, mask[..., None], adjacency, cells
    floats = (torch.tensor(array, dtype=torch.float32, device=device) for array in arrays)
    return PaddedCrystals(torch.tensor(elements, device=device), *floats)
