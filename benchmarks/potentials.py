"""The SevenNet-0 featurizers, compared with the upstream calculator and with JARVIS labels."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np
import torch

import sevennet_oracle
from harness.data.splitting.folds import Split
from harness_potentials import SUPPORTED_ELEMENTS
from harness_potentials.embeddings import CrystalEmbeddings, SiteEmbeddings
from harness_potentials.response import ResponseFeaturizer
from timing import load_dataset

_THREE_R = 24.943  # J/(mol K)


def _sample_training_rows(task, count):
    data = load_dataset(task)
    ids = data.filter_by_input_type(Split(data, data.task.splits[0]).folds[None].train, "structure")
    ids = np.random.default_rng(0).choice(ids, count, replace=False).tolist()
    crystals = data.get_crystals(ids)
    assert np.isin(crystals.elements, SUPPORTED_ELEMENTS).all()
    return crystals, data.labels.get_values(ids)[:, 0]


def _time_single_threaded(featurizer, crystals):
    """Return the CPU seconds after a warm-up, and the features. Small batches avoid subprocesses."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    featurizer(crystals.take(range(5)))
    parts = [crystals.take(rows) for rows in np.array_split(np.arange(len(crystals)), 15)]
    start_time = time.process_time()
    values = np.vstack(list(map(featurizer, parts)))
    seconds = time.process_time() - start_time
    torch.set_num_threads(threads)
    return seconds, values


def to_atoms(crystal):
    return ase.Atoms(
        crystal.numbers, scaled_positions=crystal.frac_coords, cell=crystal.lattice, pbc=True
    )


def _run_calculator(interpreter, crystals):
    """Return the arrays of `sevennet_oracle.time_structures`, computed by `interpreter`."""
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input.traj"), Path(directory, "output.npz")
        ase.io.write(input_path, list(map(to_atoms, crystals)))
        options = ["--structures", input_path, "--output", output_path]
        subprocess.run([interpreter, sevennet_oracle.__file__, *options], check=True)
        with np.load(output_path) as arrays:
            return dict(arrays)


def compare_with_calculator():
    """Compare time and outputs. Like the calculator, `sevennet` computes forces and stress."""
    if not (interpreter := os.environ.get("SEVENNET_PYTHON")):
        yield (
            "skipped: set SEVENNET_PYTHON to an interpreter that has the dependencies in the header "
            "of tests/support/sevennet_oracle.py; see docs/potentials.md"
        )
        return
    crystals = _sample_training_rows("jarvis-bulk", 300)[0]
    reference = _run_calculator(interpreter, crystals)
    sites, stresses, forces = (
        [reference[f"{index}/{name}"] for index in range(len(crystals))]
        for name in ("sites", "stress", "forces")
    )
    reference_seconds, expected = float(reference["cpu_seconds"]), np.vstack(sites)
    atoms, actual = len(crystals.numbers), {}
    yield f"The calculator uses {reference['versions']}; the featurizers use torch {torch.__version__}"
    yield f"{len(crystals)} structures, {atoms:,} atoms. The calculator: {1e3 * reference_seconds / atoms:.2f} ms an atom"
    for name, featurizer in {
        "sevennet": CrystalEmbeddings,
        "sevennet-sites": SiteEmbeddings,
    }.items():
        seconds, actual[name] = _time_single_threaded(featurizer(), crystals)
        yield f"{name}: {1e3 * seconds / atoms:.3f} ms an atom, {reference_seconds / seconds:.0f} times"
    column = dict(zip(CrystalEmbeddings.labels, actual["sevennet"].T, strict=True))
    differences = {
        "site embeddings": (actual["sevennet-sites"] - expected)[:, :-1],
        "energy, eV/atom": column["energy"] - [table[:, -1].mean() for table in sites],
        "pressure, GPa": column["pressure"]
        + [160.21766 * stress[:3].mean() for stress in stresses],
        "largest force, eV/Å": column["largest force"]
        - [np.linalg.norm(vectors, axis=1).max() for vectors in forces],
    }
    for name, difference in differences.items():
        yield f"largest difference in {name}: {np.abs(difference).max():.1e}"
        assert np.abs(difference).max() < 1e-2


def evaluate_responses():
    """Compare response features directly with the labels, without fitting a model."""
    columns = {
        "jarvis-bulk": "relaxed bulk Voigt",
        "jarvis-shear": "relaxed shear Voigt",
        "jarvis-cv": "heat capacity 300 K",
    }
    for task, label in columns.items():
        crystals, labels = _sample_training_rows(task, 300)
        seconds, table = _time_single_threaded(ResponseFeaturizer(), crystals)
        values = table[:, ResponseFeaturizer.labels.index(label)]
        if task == "jarvis-cv":
            values = values * _THREE_R * crystals.count_basis_atoms("formula-unit")
        errors = values - labels
        yield (
            f"{task}, {label}: MAE {np.abs(errors).mean():.1f}, median {np.median(np.abs(errors)):.1f}, "
            f"median signed {np.median(errors):+.1f}; {1e3 * seconds / len(crystals):.0f} ms a structure"
        )
