"""Complete commands, each in a new process. Runs are stored in BENCH_RUNS (default: runs)."""

import csv
import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import harness
from harness.runs.run_directory import find_runs
from helpers import BENCH_COMMAND, sample_structures
from timing import load_dataset, measure_median_process, measure_process

RUNS = Path(os.environ.get("BENCH_RUNS", "runs"))
MODEL_TASKS = {
    **dict.fromkeys(
        ["composition-gbm", "matminer-rf", "matinformer", "de-matinformer", "alignn", "hybrid"],
        "jarvis-cv",
    ),
    **dict.fromkeys(["meidnet", "crystal-clip"], "perov5-alignment"),
}


def _measure_cold_command(*arguments):
    with tempfile.TemporaryDirectory() as cache:
        return measure_process(*BENCH_COMMAND, *arguments, BENCH_CACHE=cache, NUMBA_CACHE_DIR=cache)


def time_cold_run(model):
    command = f"run --model {model} --task {MODEL_TASKS[model]} --partial --force --json"
    measurement = _measure_cold_command(*command.split(), "--out", RUNS)
    (record,) = json.loads(measurement.output)
    yield f"{measurement}; by phase {record['seconds']}"


def _get_trained_run(model):
    """Return the model's run with default options, training it unless `time_cold_run` has."""
    for run in map(harness.Run.open, find_runs(RUNS / MODEL_TASKS[model])):
        record = run.record
        is_default = (record.preset, record.seed, record.changed_options) == ("fast", 0, {})
        if record.model == model and is_default:
            return run
    return harness.run(model, MODEL_TASKS[model], partial=True, out=RUNS)[0]


def time_folds():
    """Time five folds in one command, without cached features, against the time of their fits."""
    with tempfile.TemporaryDirectory() as cache:
        command = [*BENCH_COMMAND, "run", "--model", "matminer-rf"]
        measure_process(*command, "--task", "demo-cv", "--out", cache, BENCH_CACHE=cache)
        flags = ("--task", "matbench-dielectric", "--force", "--json", "--out", RUNS)
        measurement = measure_process(*command, *flags, BENCH_CACHE=cache)
    phases = [record["seconds"] for record in json.loads(measurement.output)]
    fits, featurization = (sum(fold[name] for fold in phases) for name in ("train", "featurise"))
    ratio = measurement.wall_seconds / fits
    yield f"{measurement}; fits {fits:.1f} s, {ratio:.2f} times; featurization {featurization:.1f} s"


def time_startup():
    with tempfile.TemporaryDirectory() as output_directory:
        yield f"bench --help: {measure_median_process(*BENCH_COMMAND, '--help', repeat_count=5)}"
        mean = [
            "run",
            "--model",
            "mean",
            "--task",
            "jarvis-cv",
            "--force",
            "--out",
            output_directory,
        ]
        yield f"mean on jarvis-cv, warm cache: {measure_median_process(*BENCH_COMMAND, *mean)}"
        yield f"bench list: {measure_median_process(*BENCH_COMMAND, 'list', repeat_count=5)}"
        for model in ("mean", "matinformer"):
            overrides = ["--set", "epochs=1", "--set", "pretrain_rows=200"] * (model != "mean")
            command = f"run --model {model} --task jarvis-cv --partial"
            arguments = [*BENCH_COMMAND, *command.split(), "--out", output_directory, *overrides]
            measure_process(*arguments)
            yield f"{model} on jarvis-cv, reused: {measure_median_process(*arguments, repeat_count=5)}"
        demo = ["run", "--model", "matinformer", "--task", "demo-cv", "--out", output_directory]
        yield f"the demo, cold cache: {_measure_cold_command(*demo)}"


def time_prediction():
    crystals = sample_structures(load_dataset("jarvis-cv"), 5000, seed=2027)
    with tempfile.TemporaryDirectory() as directory:
        cif_path, table = Path(directory, "one.cif"), Path(directory, "many.csv")
        crystals[0].to_pymatgen().to(cif_path)
        yield f"importing torch: {measure_median_process(sys.executable, '-c', 'import torch')}"
        for model in ("composition-gbm", "matminer-rf", "matinformer"):
            yield f"{model}, one CIF: {measure_median_process(*BENCH_COMMAND, 'predict', _get_trained_run(model).path, cif_path)}"
        texts = [structure.to(fmt="cif") for structure in crystals.to_pymatgen()]
        for copies in (1, 10):
            # Perturb each copy's cell, so that no two rows share cached features.
            cells = [
                text.replace("\n_cell_length_b", f"{copy}\n_cell_length_b")
                for copy in range(copies)
                for text in texts
            ]
            with table.open("w", newline="") as stream:
                csv.writer(stream).writerows([("id", "cif"), *enumerate(cells)])
            with tempfile.TemporaryDirectory() as cache:
                measure_process(*BENCH_COMMAND, "featurize", cif_path, BENCH_CACHE=cache)
                path = _get_trained_run("matminer-rf").path
                measurement = measure_process(
                    *BENCH_COMMAND, "predict", path, table, BENCH_CACHE=cache
                )
            yield f"matminer-rf, {len(cells):,} CIFs: {measurement}"


def time_retrieval():
    script = (
        "import numpy as np; from harness.kinds.alignment.retrieval import *; r = np.random.default_rng(0)\n"
        "latents = [normalize_latents(r.normal(size=(n, 160))) for n in (18928, 903)]\n"
        "compute_retrieval_outcomes(*latents, r.integers(903, size=18928))"
    )
    yield f"18,928 materials: {measure_process(sys.executable, '-c', script)}"


def time_upstream_file():
    """Read a synthetic file of the JARVIS file's size: 75,993 entries with 60 extra fields each."""
    rng = np.random.default_rng(0)
    extra = {f"field_{n}": "na" if n % 2 else rng.random() for n in range(57)}
    extra |= {
        "modes": rng.random(30).tolist(),
        "elastic_tensor": rng.random((6, 6)).tolist(),
        "raw_files": ["x" * 110] * 8,
    }
    atoms = {
        "lattice_mat": (7 * np.eye(3) + rng.random((3, 3))).tolist(),
        "coords": rng.random((11, 3)).tolist(),
        "elements": ["Si"] * 11,
        "cartesian": False,
    }
    tail = json.dumps({"formula": "Si", "atoms": atoms, **extra})[1:]
    text = "[" + ",".join(f'{{"jid": "JVASP-{n}", {tail}' for n in range(75_993)) + "]"
    with tempfile.NamedTemporaryFile(suffix=".json.zip") as file:
        with zipfile.ZipFile(file.name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("all.json", text)
        script = f"from harness_jarvis.reader import *; p = Path({file.name!r}); check_structures(p); read_structures([p])"
        yield f"{len(text) >> 20} MB of JSON: {measure_process(sys.executable, '-c', script)}"


def measure_invariance():
    """Measure the fraction of test structures whose prediction changes by under 1e-4 of the MAD."""
    for model, task in MODEL_TASKS.items():
        run, data = _get_trained_run(model), load_dataset(task)
        ids = data.filter_by_input_type(run.ids()["test"], "structure")[:400]
        crystals, labels = data.get_crystals(ids), data.labels.get_values(ids)
        trained_model = harness.load_model(run)
        limit = 1e-4 * np.abs(labels - labels.mean(axis=0)).mean(axis=0)
        expected, fractions = trained_model.predict(crystals).reshape(len(ids), -1), []
        for transform in ("atom order", "rotation", "translation", "supercell"):
            predicted = trained_model.predict(
                harness.apply_equivalent_transform(crystals, transform)
            )
            change = np.abs(predicted.reshape(len(ids), -1) - expected)
            fractions.append(f"{transform} {(change <= limit).all(axis=1).mean():.2%}")
        yield f"{model}: {', '.join(fractions)}"
