# /// script
# requires-python = "==3.12.*"
# dependencies = [
#     "ase==3.30.0",
#     "e3nn==0.6.0",
#     "matscipy==1.3.1",
#     "numpy==2.5.2",
#     "scipy==1.18.1",
#     "sevenn==0.13.0",
#     "torch==2.11.0",
#     "torch-geometric==2.8.1",
# ]
# ///
"""Compute reference values with SevenNet-0's upstream ASE calculator.

`uv run tests/support/sevennet_oracle.py` regenerates tests/fixtures/sevennet.npz. The calculator needs
`torch.jit.script`, which torch 2.16 lacks, so this script has its own pinned environment. It
imports nothing from matharness.
"""

import argparse
import tempfile
import time
import warnings
from importlib.metadata import version
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.spacegroup import crystal

REFERENCE_PATH = Path(__file__).parents[1] / "fixtures" / "sevennet.npz"


def apply_random_displacements(atoms, std=0.1):
    atoms.rattle(std, seed=1)
    return atoms


def build_quartz():
    """Build quartz, which is chiral, has screw axes, and has symmetry-allowed forces."""
    sites = [(0.4697, 0, 2 / 3), (0.4135, 0.2669, 0.7858)]
    return crystal(["Si", "O"], sites, spacegroup=154, cellpar=[4.92, 4.92, 5.41, 90, 90, 120])


WURTZITE = bulk("ZnO", "wurtzite", a=3.25, c=5.2, u=0.37)
SILICON = bulk("Si", a=5.46)
MAGNESIA = bulk("MgO", "rocksalt", a=4.25)
ALUMINUM = bulk("Al", a=4.04)
STRUCTURES = [
    build_quartz(),
    WURTZITE,
    bulk("NaCl", "rocksalt", a=5.5, cubic=True),
    bulk("Pu", "fcc", a=4.6) * (3, 1, 1),
    apply_random_displacements(bulk("LiH", "rocksalt", a=4.0) * (2, 1, 1)),
    Atoms("O", cell=[12, 12, 12], pbc=True),
    # Only inversion relates its sites, and the potential is not equivariant under inversion.
    crystal(
        ["Ti", "O"], [(0, 0, 0), (0.3, 0.4, 0.2)], spacegroup=2, cellpar=[3, 3.4, 3.9, 80, 95, 70]
    ),
]


def create_upstream_calculator():
    with warnings.catch_warnings(action="ignore"):
        from sevenn.calculator import SevenNetCalculator

        return SevenNetCalculator("7net-0", device="cpu")


def compute_upstream_site_features(atoms, calculator):
    """Return the `sevennet-sites` columns, captured from the upstream model with forward hooks."""
    columns = []

    def record_states(module, inputs, data):
        scalars, *others = np.split(data["x"].detach().numpy().copy(), [128, 320], axis=1)
        columns.append(scalars)
        for values, components in zip(others, (3, 5), strict=True):
            columns.append(np.linalg.norm(values.reshape(len(atoms), -1, components), axis=2))

    gates = [calculator.model.get_submodule(f"{layer}_equivariant_gate") for layer in range(5)]
    hooks = [gate.register_forward_hook(record_states) for gate in gates]
    calculator.calculate(atoms)
    for hook in hooks:
        hook.remove()
    return np.column_stack([*columns, calculator.results["energies"]])


def copy_with_calculator(atoms, calculator):
    atoms = atoms.copy()
    atoms.calc = calculator
    return atoms


def compute_elastic_constants(atoms, calculator, relax):
    """Return elastic constants in GPa by central differences; with `relax`, relax the positions."""
    from ase.optimize import BFGS

    def compute_stress(strain):
        strained = copy_with_calculator(atoms, calculator)
        strained.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
        if relax:
            BFGS(strained, logfile=None, alpha=10).run(fmax=2e-5, steps=20)
        return strained.get_stress() / units.GPa

    columns = []
    for i, j in [(0, 0), (1, 2)] if relax else [(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]:
        strain = np.zeros((3, 3))
        strain[i, j] += 5e-4
        strain[j, i] += 5e-4
        columns.append((compute_stress(strain) - compute_stress(-strain)) / 2e-3)
    return np.array(columns)


def compute_wavenumbers(atoms, calculator):
    from ase.vibrations import Vibrations

    with tempfile.TemporaryDirectory() as directory:
        vibrations = Vibrations(copy_with_calculator(atoms, calculator), name=directory, delta=1e-3)
        vibrations.run()
        return np.sort(vibrations.get_frequencies().real)[3:]


def evaluate_structures(structures, calculator):
    """Return each structure's geometry and results, under the keys "INDEX/NAME"."""
    arrays = {}
    for index, atoms in enumerate(structures):
        values = {
            "numbers": atoms.numbers,
            "positions": atoms.positions,
            "cell": atoms.cell[:],
            "sites": compute_upstream_site_features(atoms, calculator),
            **{name: calculator.results[name] for name in ("energy", "forces", "stress")},
        }
        arrays |= {f"{index}/{name}": value for name, value in values.items()}
    return arrays


def compute_reference(calculator):
    """Return the contents of `REFERENCE_PATH`."""
    elements = sorted(calculator.type_map)
    shifts = calculator.model.rescale_atomic_energy.shift.detach().numpy()
    return evaluate_structures(STRUCTURES, calculator) | {
        "structure_count": len(STRUCTURES),
        "elements": elements,
        "shifts": shifts[[calculator.type_map[number] for number in elements]],
        "wurtzite_clamped_constants": compute_elastic_constants(WURTZITE, calculator, relax=False),
        "silicon_relaxed_constants": compute_elastic_constants(SILICON, calculator, relax=True),
        "magnesia_wavenumbers": compute_wavenumbers(MAGNESIA, calculator),
        "aluminium_supercell_wavenumbers": compute_wavenumbers(ALUMINUM * (2, 2, 2), calculator),
    }


def time_structures(structures, calculator):
    """Return `evaluate_structures`, with its CPU time after a warm-up as "cpu_seconds"."""
    evaluate_structures(structures[:5], calculator)
    start_time = time.process_time()
    arrays = evaluate_structures(structures, calculator)
    return arrays | {"cpu_seconds": time.process_time() - start_time}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--structures", type=Path, help="time the structures in this ASE file")
    parser.add_argument("--output", type=Path, help="the .npz to write; default: the fixture")
    arguments = parser.parse_args()
    if arguments.structures and not arguments.output:
        parser.error("--structures requires --output")

    import torch

    torch.set_num_threads(1)
    calculator = create_upstream_calculator()
    if arguments.structures:
        arrays = time_structures(ase.io.read(arguments.structures, ":"), calculator)
    else:
        arrays = compute_reference(calculator)
    versions = ", ".join(f"{name} {version(name)}" for name in ("sevenn", "e3nn", "torch"))
    np.savez_compressed(arguments.output or REFERENCE_PATH, versions=versions, **arrays)


if __name__ == "__main__":
    main()
