"""Reading CIFs as pymatgen writes them, and data sets of frames as ASE writes them."""

import csv
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from dataset_files import make_frames, write_frames
from timing import load_dataset, measure_process

DISTINCT_COUNT, CIF_COUNT = 2_000, 50_000
READ_SCRIPT = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import harness
ids, _ = harness.read_crystals(sys.argv[1])
print(len(ids))
"""
FRAME_COUNT = 20_000
# Each script prints the row count, and the CPU seconds after its imports.
FRAME_SCRIPTS = {
    "ASE": """
import sys, time, ase.db.sqlite, ase.io, ase.io.extxyz
start_time = time.process_time()
frames = ase.io.read(sys.argv[1], ":")
energies = [atoms.calc.results["energy"] for atoms in frames]
print(len(energies), time.process_time() - start_time)
""",
    "harness": """
import sys, time, ase.db.sqlite, ase.io, ase.io.extxyz
from harness.data.custom.config import CustomDatasetConfig
from harness.data.custom.task import build_custom_task
start_time = time.process_time()
task = build_custom_task(CustomDatasetConfig(data=sys.argv[1], target="energy"))
catalog, labels = task.crystals.read([]), task.labels.read([])
print(len(labels.ids), time.process_time() - start_time)
""",
}


def generate_cif_texts():
    data = load_dataset("jarvis-eform")
    ids = np.random.default_rng(2027).choice(
        data.filter_by_input_type(data.labels.ids, "structure"), DISTINCT_COUNT
    )
    structures = data.get_crystals(ids.tolist()).to_pymatgen()
    with warnings.catch_warnings(action="ignore"):
        yield "P 1", [structure.to(fmt="cif") for structure in structures]
        yield "with symmetry", [structure.to(fmt="cif", symprec=0.01) for structure in structures]


def write_inputs(directory, texts, count):
    (files := directory / "files").mkdir(exist_ok=True)
    rows = [(row, texts[row % len(texts)]) for row in range(count)]
    for row, text in rows:
        (files / f"{row}.cif").write_text(text)
    with (directory / "table.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("id", "cif"), *rows])
    return {"directory": files, "table": directory / "table.csv"}


def time_cif_reading():
    """Time each input format in a new process with an empty cache."""
    for kind, texts in generate_cif_texts():
        with tempfile.TemporaryDirectory() as directory:
            for layout, path in write_inputs(Path(directory), texts, CIF_COUNT).items():
                measurement = measure_process(
                    sys.executable,
                    "-c",
                    READ_SCRIPT,
                    path,
                    BENCH_CACHE=f"{directory}/{layout}-cache",
                )
                assert int(measurement.output) == CIF_COUNT
                yield f"{CIF_COUNT:,} CIFs {kind}, as a {layout}: {measurement}"


def time_frame_reading():
    """Compare a data set's parsing and validation with `ase.io.read`, in new processes."""
    for repeat in (1, (2, 2, 4)):
        frames = make_frames(FRAME_COUNT, repeat=repeat)
        for name in ("frames.extxyz", "frames.db"):
            with tempfile.TemporaryDirectory() as directory:
                path, seconds, details = write_frames(Path(directory, name), frames), {}, []
                for reader, script in FRAME_SCRIPTS.items():
                    measurement = measure_process(sys.executable, "-c", script, path)
                    row_count, seconds[reader] = map(float, measurement.output.split())
                    assert row_count == FRAME_COUNT
                    details.append(f"{reader} {seconds[reader]:.2f} CPU s (process: {measurement})")
            yield (
                f"{FRAME_COUNT:,} frames of {len(frames[0])} atoms in {name}: "
                f"ratio {seconds['harness'] / seconds['ASE']:.2f}; {'; '.join(details)}"
            )
