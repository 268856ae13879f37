"""Compute the demo data: harmonic heat capacities of fcc-based alloys with ASE's EMT potential.

Run `python -m harness_demo.generate` to regenerate `alloys.json`. EMT is a toy potential, so the
labels are suitable for demonstrations only, and do not describe real alloys.
"""

import json
import math
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.build import bulk, make_supercell, niggli_reduce
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from ase.phonons import Phonons
from scipy.constants import gas_constant

# Å
FCC_LATTICE_CONSTANTS = {
    "Al": 3.99,
    "Ni": 3.49,
    "Cu": 3.59,
    "Pd": 3.88,
    "Ag": 4.06,
    "Pt": 3.92,
    "Au": 4.06,
}
STRUCTURE_COUNT = 600
TEMPERATURE = 100.0  # K; at room temperature all these metals are close to the classical limit
MIN_SUPERCELL_LENGTH = 8.0  # Å
Q_GRID_SIZE = 6


def generate_random_alloy(rng: np.random.Generator) -> Atoms:
    """Return a random decoration of a random fcc superlattice with 2 to 6 sites."""
    site_count = int(rng.integers(2, 7))
    metal_count = int(rng.integers(2, min(site_count, 4) + 1))
    metals = rng.choice(list(FCC_LATTICE_CONSTANTS), size=metal_count, replace=False)
    symbols = rng.permutation(
        [*metals, *rng.choice(metals, size=site_count - len(metals))]
    ).tolist()
    normal_form = np.array(
        [[1, 0, rng.integers(site_count)], [0, 1, rng.integers(site_count)], [0, 0, site_count]]
    )
    lattice_constant = float(np.mean([FCC_LATTICE_CONSTANTS[symbol] for symbol in symbols]))
    atoms: Atoms = make_supercell(bulk("Cu", a=lattice_constant), normal_form)
    atoms.symbols = symbols
    niggli_reduce(atoms)
    return atoms


def compute_phonon_energies(atoms: Atoms) -> np.ndarray:
    """Return mode energies in eV, with shape (q points, 3 * atoms). Unstable modes are negative."""
    repeats = tuple(math.ceil(MIN_SUPERCELL_LENGTH / length) for length in atoms.cell.lengths())
    axis = (np.arange(Q_GRID_SIZE) + 0.5) / Q_GRID_SIZE - 0.5
    q_points = np.stack(np.meshgrid(axis, axis, axis), axis=-1).reshape(-1, 3)
    with tempfile.TemporaryDirectory() as directory:
        phonons = Phonons(atoms, EMT(), supercell=repeats, delta=0.01, name=f"{directory}/forces")
        phonons.run()
        phonons.read(acoustic=True)
        return np.asarray(phonons.band_structure(q_points, verbose=False))


def compute_heat_capacity_per_atom(energies: np.ndarray) -> float:
    """Return the heat capacity in J/(mol K) per atom: 3R times the modes' mean Einstein function."""
    x = energies / (2 * units.kB * TEMPERATURE)
    return float(3 * gas_constant * np.mean((x / np.sinh(x)) ** 2))


def generate_entries() -> list[dict[str, Any]]:
    rng = np.random.default_rng(0)
    entries: list[dict[str, Any]] = []
    fingerprints = set()
    while len(entries) < STRUCTURE_COUNT:
        atoms = generate_random_alloy(rng)
        atoms.calc = EMT()
        # Equal energies before relaxing mean the same crystal in another cell.
        fingerprint = (
            frozenset(atoms.symbols),
            round(atoms.get_potential_energy() / len(atoms), 6),
        )
        if fingerprint in fingerprints:
            continue
        fingerprints.add(fingerprint)
        relaxation = BFGS(FrechetCellFilter(atoms), logfile=None)
        if not relaxation.run(fmax=0.005, steps=60):
            continue
        energies = compute_phonon_energies(atoms)
        if energies.min() <= 0:
            continue
        formula_atoms = len(atoms) // math.gcd(*Counter(atoms.symbols).values())
        entries.append(
            {
                "id": f"emt-{len(entries):03d}",
                "heat_capacity": round(formula_atoms * compute_heat_capacity_per_atom(energies), 4),
                "numbers": atoms.numbers.tolist(),
                "lattice": atoms.cell.array.round(5).tolist(),
                "frac_coords": atoms.get_scaled_positions().round(6).tolist(),
            }
        )
    return entries


if __name__ == "__main__":
    lines = ",\n".join(json.dumps(entry, separators=(",", ":")) for entry in generate_entries())
    Path(__file__).with_name("alloys.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")
