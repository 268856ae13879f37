"""Per-site and per-crystal features from one evaluation of the potential."""

from collections.abc import Iterator
from itertools import tee

import numpy as np

from harness import Array, Crystals
from harness_potentials.angular import CHANNELS
from harness_potentials.cells import SymmetryReducedCell
from harness_potentials.network import (
    GPA_PER_EV_PER_CUBIC_ANGSTROM,
    PotentialOutputs,
    SevenNet,
    featurize_in_parallel,
)
from harness_potentials.weights import LAYER_COUNT

_SITES_PER_JOB = 1_500
# Smaller values are rounding errors of symmetry-forbidden terms, which scaling would amplify.
_MIN_STATE, _MIN_FORCE, _MIN_STRESS = 1e-5, 1e-4, 1e-3

_EMBEDDING_BLOCKS = [
    (f"layer {layer} {kind}", channels)
    for layer in range(1, LAYER_COUNT + 1)
    for kind, channels in zip(("scalar", "vector", "tensor"), CHANNELS, strict=True)
    if layer < LAYER_COUNT or kind == "scalar"
]
_EMBEDDING_GROUPS = tuple(block for block, channels in _EMBEDDING_BLOCKS for _ in range(channels))
_EMBEDDING_LABELS = tuple(
    f"{block} {channel}" for block, channels in _EMBEDDING_BLOCKS for channel in range(channels)
)
_PHYSICAL_LABELS = (
    "energy",
    "energy less shifts",
    "pressure",
    "von Mises stress",
    "rms force",
    "largest force",
)


class SiteEmbeddings:
    """Each layer's scalars and the norms of its vectors and tensors, and the site's energy in eV."""

    labels = (*_EMBEDDING_LABELS, "site energy")
    groups = (*_EMBEDDING_GROUPS, "site energy")

    def __init__(self, device: str = "cpu") -> None:
        self._device = device

    def __call__(self, crystals: Crystals) -> Array:
        return featurize_in_parallel(_featurize_sites, crystals, self._device, _SITES_PER_JOB)


class CrystalEmbeddings(SiteEmbeddings):
    """Mean embeddings, the last layer's std over sites, energies (eV/atom), stresses (GPa), forces (eV/Å)."""

    labels = (
        *_EMBEDDING_LABELS,
        *(f"deviation {channel}" for channel in range(CHANNELS[0])),
        *_PHYSICAL_LABELS,
    )
    groups = (*_EMBEDDING_GROUPS, *["deviation"] * CHANNELS[0], *_PHYSICAL_LABELS)

    def __call__(self, crystals: Crystals) -> Array:
        return featurize_in_parallel(_featurize_crystals, crystals, self._device, _SITES_PER_JOB)


def _suppress_noise(threshold: float, values: Array) -> Array:
    return np.asarray(values * (np.abs(values) >= threshold))


def _evaluate_crystals(
    network: SevenNet, crystals: Crystals, compute_forces: bool
) -> Iterator[tuple[SymmetryReducedCell, PotentialOutputs]]:
    cells, inputs = tee(map(SymmetryReducedCell.from_crystal, crystals))
    outputs = network.evaluate(inputs, compute_embeddings=True, compute_forces=compute_forces)
    return zip(cells, outputs, strict=True)


def _featurize_sites(network: SevenNet, crystals: Crystals) -> Array:
    tables = []
    for cell, outputs in _evaluate_crystals(network, crystals, compute_forces=False):
        energies = (outputs.energies + network.energy_shifts[cell.numbers]).astype(np.float32)
        table = np.column_stack([_suppress_noise(_MIN_STATE, outputs.embeddings), energies])
        tables.append(table[cell.orbit_indices])
    return np.vstack(tables)


def _featurize_crystals(network: SevenNet, crystals: Crystals) -> Array:
    rows, evaluated = [], _evaluate_crystals(network, crystals, compute_forces=True)
    for (cell, outputs), volume in zip(evaluated, crystals.volumes, strict=True):
        weights = np.bincount(cell.orbit_indices) / len(cell.orbit_indices)
        states = _suppress_noise(_MIN_STATE, outputs.embeddings)
        mean = weights @ states
        deviation = np.sqrt(weights @ (states[:, -CHANNELS[0] :] - mean[-CHANNELS[0] :]) ** 2)
        energy = weights @ outputs.energies
        stress = outputs.virial * (GPA_PER_EV_PER_CUBIC_ANGSTROM / volume)
        pressure = -stress.trace() / 3
        von_mises = np.sqrt(1.5 * np.square(stress + pressure * np.eye(3)).sum())
        squares = np.square(outputs.forces).sum(axis=1)
        physical = (
            [energy + weights @ network.energy_shifts[cell.numbers], energy],
            _suppress_noise(_MIN_STRESS, np.array([pressure, von_mises])),
            _suppress_noise(_MIN_FORCE, np.sqrt([squares.mean(), squares.max()])),
        )
        rows.append(np.concatenate([mean, _suppress_noise(_MIN_STATE, deviation), *physical]))
    return np.array(rows)
