"""Synthetic labeled structures, and their readers, for tests of data set formats."""

import itertools

import ase.db
import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from harness.data.custom.config import CustomDatasetConfig
from harness.data.custom.rows import CustomRows

CATIONS, ANIONS = ("Li", "Na", "K", "Mg", "Ca", "Zn"), ("O", "S", "F", "Cl")


def make_frames(frame_count=24, seed=0, repeat=1):
    """Return triclinic `Atoms` with `gap` and `kelvin` in `info`, and a calculator's `energy`."""
    rng, frames = np.random.default_rng(seed), []
    for symbols in itertools.islice(
        itertools.cycle(itertools.product(CATIONS, ANIONS)), frame_count
    ):
        cell = 4 * np.eye(3) + rng.uniform(-0.4, 0.4, (3, 3))
        positions = [[0, 0, 0], rng.uniform(0.4, 0.6, 3)]
        atoms = Atoms(symbols, cell=cell, scaled_positions=positions, pbc=True).repeat(repeat)
        atoms.info = {"gap": round(rng.uniform(1, 6), 3), "kelvin": int(rng.choice([300, 600]))}
        forces = rng.normal(size=(len(atoms), 3))
        atoms.calc = SinglePointCalculator(atoms, energy=-rng.uniform(5, 9), forces=forces)
        frames.append(atoms)
    return frames


def write_frames(path, frames):
    """Write `frames` with ASE, in the format of the extension of `path`."""

    if str(path).endswith((".db", ".json")):
        with ase.db.connect(path) as database:
            for atoms in frames:
                database.write(atoms, key_value_pairs=atoms.info, data={"dft": dict(atoms.info)})
    else:
        ase.io.write(path, frames)
    return str(path)


def read_rows(path, target="gap", **flags):
    """Return the validated rows of a data set."""
    rows = CustomRows(CustomDatasetConfig(data=str(path), target=target, **flags))
    assert rows.parsed_rows.ids
    return rows


def assert_same_structures(crystals, frames):
    assert len(crystals) == len(frames)
    for crystal, atoms in zip(crystals, frames, strict=True):
        assert crystal.numbers.tolist() == atoms.numbers.tolist()
        np.testing.assert_allclose(crystal.lattice, atoms.cell.array, atol=1e-8)
        np.testing.assert_allclose(
            crystal.frac_coords @ crystal.lattice, atoms.positions, atol=1e-5
        )
