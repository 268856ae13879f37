"""The `ward` featurizer: a comparison with matminer, and scaling with the cell size."""

import os
import tempfile
import time
from unittest import mock

import numpy as np
from ase.build import bulk
from joblib import Parallel, delayed

import harness
from harness_features.symmetry import SymmetryFeaturizer
from harness_features.ward.featurizers import Ward
from helpers import compute_matminer_descriptors, is_close, sample_structures
from timing import load_dataset, time_call, time_interleaved


def compare_with_matminer():
    """Time both on all cores, after imports and without cached features."""
    yield from _compare_on_task("jarvis-cv", 500)
    yield from _compare_on_task("perov5-alignment", 30)


def _compare_on_task(task, count):
    ward, cores = Ward(), harness.get_cpu_count()
    crystals = sample_structures(load_dataset(task), count, seed=2027)
    parts = [crystals.take(rows) for rows in np.array_split(np.arange(count), 10 * cores)]
    with Parallel(cores) as workers:
        workers(delayed(compute_matminer_descriptors)(crystals.take([row])) for row in range(cores))
        reference_seconds, expected = time_call(
            lambda: np.vstack(workers(map(delayed(compute_matminer_descriptors), parts)))
        )
    (seconds,) = time_interleaved([lambda: ward(crystals)], repeat_count=3)
    actual = ward(crystals)
    matches = is_close(actual, expected)
    times = f"{seconds:.3f} s against {reference_seconds:.1f} s, {reference_seconds / seconds:.0f} times"
    yield f"{task}: {matches.all(axis=1).sum()} of {count} agree; {times}"
    for row in np.flatnonzero(~matches.all(axis=1)):
        worst = np.abs(actual[row] - expected[row]).argmax()
        yield (
            f"  row {row}, {crystals[row].formula}: {(~matches[row]).sum()} columns differ, such as "
            f"{Ward.labels[worst]}, {actual[row, worst]:.8g} against {expected[row, worst]:.8g}"
        )


def measure_scaling():
    ward, rng = Ward(), np.random.default_rng(0)
    for repeats in (1, 2, 5, 10):
        cells = [
            bulk("NaCl", "rocksalt", 5.6).repeat(repeats) for _ in range(4000 // repeats**3 // 2)
        ]
        for atoms in cells:
            atoms.rattle(0.1, rng=rng)
        crystals = harness.read_crystals(cells)[1]
        (seconds,) = time_interleaved([lambda: ward(crystals)], repeat_count=3)  # noqa: B023
        yield f"{2 * repeats**3:,} atoms a cell: {1e6 * seconds / len(crystals.numbers):.0f} µs an atom"
    crystals = load_dataset("jarvis-cv").catalog.crystals
    crystals = crystals.take(crystals.get_input_type_mask("structure"))
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, BENCH_CACHE=cache):
        for state in ("cold", "warm"):
            seconds = time_call(lambda: harness.featurize("ward", crystals))[0]
            yield f"{len(crystals):,} structures, {state} cache: {seconds:.1f} s"


def time_supercell_symmetry():
    symmetry = SymmetryFeaturizer()
    for repeats in (7, 10, 21):  # the first only warms up
        perfect = bulk("NaCl", "rocksalt", 5.6).repeat(repeats)
        rattled, swapped = perfect.copy(), perfect.copy()
        rattled.rattle(0.05)
        swapped.numbers[-2:] = swapped.numbers[:-3:-1].copy()
        cells = {
            "perfect": perfect,
            "vacancy": perfect[1:],
            "antisites": swapped,
            "rattled": rattled,
        }
        for name, atoms in cells.items():
            crystals, start_time = harness.read_crystals([atoms])[1], time.process_time()
            group = symmetry(crystals)[0, 0]
            if repeats > 7:
                yield f"{len(atoms):,} atoms, {name}: group {group:.0f}, {time.process_time() - start_time:.2f} CPU s"
