"""After a fault, no finished result is lost, no partial one is accepted, and a rerun succeeds."""

import errno
import gzip
import itertools
import json
import os
import re
import shutil
import signal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import harness
from fault_injection import FAULTS, run_with_fault
from harness.runs.run_directory import find_runs
from helpers import (
    SMALL_MATINFORMER_OPTIONS,
    make_options_edit,
    read_run_predictions,
    restore_sigint_handler,
    start_bench_process,
    wait_until,
    write_plugin,
    write_table,
)
from synthetic_data import generate_random_structures, write_matbench

PLUGIN_EDITS = (
    ("train.crystals.fraction_matrix()", "self.context.features('fractions', train.crystals)"),
    ('needs="composition")]', 'featurizers=("fractions",))]'),
    make_options_edit("alpha: float = 1.0"),
    ("np.eye(119)", "self.options.alpha * np.eye(119)"),
    ("        self.mean = train", "        print('<fit>')\n        self.mean = train"),
    (
        "\nclass Ridge",
        """
CHUNK = 10**6

class FractionFeaturizer:
    labels = harness.SYMBOLS

    def __call__(self, crystals):
        print("<chunk>")
        return crystals.fraction_matrix()

@harness.hookimpl
def bench_featurizers():
    return [harness.FeaturizerSpec("fractions", FractionFeaturizer, sites_per_chunk=CHUNK)]

@harness.hookimpl
def bench_tasks():
    read, files = "harness_matbench.reader:read_", (__import__("pathlib").Path("jdft2d.json.gz"),)
    return [
        harness.TaskSpec(
            "matbench-like",
            harness.Source(f"{read}crystals", files, ("jdft2d", "20")),
            harness.Source(f"{read}labels", files, ("jdft2d",)),
            (harness.Target("energy"),),
            splits=("official",),
            export_names={"matbench": "matbench_jdft2d"},
        )
    ]

class Ridge""",
    ),
)
NO_RENDER_PLUGIN_SOURCE = """
import harness.report.builder

harness.report.builder.render_chart = lambda chart, file_format: b""
bench_models = harness.hookimpl(lambda: [])
"""
RIDGE = ("--plugin", "plugin.py", "--model", "ridge")
RUN = ("run", *RIDGE, "--task", "demo-cv", "--json")
ADD, BUILD = ("leaderboard", "add", "runs"), ("leaderboard", "build")
FOLDS = (*RUN, "--folds", "2")
SEARCH = ("tune", *FOLDS[1:], "--fold", "0", "--grid", "alpha=0.1,9", "--jobs", "1")
REPORT = ("report", "runs", "--out", "paper", "--explain", "none", "--plugin", "no_render.py")
NON_TABLE_FILE_PATTERN = r"figures|error-by|\.(tex|md|bib|sh|lock)"
FILL_CACHE = (*FOLDS, "--out", "_replaced")
# The files inside a run, which "first run" covers. rmtree passes names without a directory.
RUN_FILE_PATTERN = r"/staged/|/scratch/|^[^/]+$"


class FaultCase(NamedTuple):
    setup_commands: list
    command: tuple
    phases: list  # substrings that must each occur in the path of some step
    excluded_pattern: str = ""  # matches the steps that another case covers
    work_marker: str = "<fit>"  # logged once per unit of work; at most one unit may be lost


CASES = {
    "first run": FaultCase([], RUN, ["prepared", "features", "fit.npz", "answers", "record.json"]),
    "replacing a run": FaultCase([RUN], (*RUN, "--force"), [".previous"], "_unfinished"),
    "adding to the leaderboard": FaultCase([RUN, ADD], ADD, [".previous", "predictions.csv.gz"]),
    "building the leaderboard": FaultCase(
        [RUN, ADD, BUILD], BUILD, ["index.html", "leaderboard.md"]
    ),
    "folds": FaultCase([FILL_CACHE], FOLDS, ["fold0", "fold1"], RUN_FILE_PATTERN),
    "several models": FaultCase(
        [FILL_CACHE],
        ("run", *RIDGE[:-1], "mean,ridge", "--task", "demo-cv", "--json"),
        ["mean_", "ridge_"],
        f"{RUN_FILE_PATTERN}|_unfinished|^cache",
    ),
    "a search": FaultCase(
        [FILL_CACHE],
        SEARCH,
        ["study.log", "trial1", "fold0"],
        f"{RUN_FILE_PATTERN}|_unfinished|study.lock|^cache",
    ),
    "featurizing": FaultCase(
        [("data", "prepare", "demo-cv")],
        ("data", "prepare", "demo-cv", *RIDGE),
        ["features"],
        "^cache/models",
        "<chunk>",
    ),
    "an export": FaultCase(
        [("run", *RIDGE, "--task", "matbench-like")],
        ("export", "runs", "--format", "matbench", "--out", "submission", "--plugin", "plugin.py"),
        ["results.json.gz", "info.json", "run.py"],
    ),
    "a report": FaultCase(
        [RUN], REPORT, ["report.json", "table.csv", "worst-rows"], NON_TABLE_FILE_PATTERN
    ),
}


def collect_results():
    """Return the top directory, options and predictions of everything that `find_runs` accepts."""
    runs = [harness.Run.open(path) for path in find_runs(Path())]
    for run in runs:
        run.ids(), run.curve()
        if run.path.parts[0] == "runs":
            run.verify_checksums()
    return {
        (
            run.path.parts[0],
            str(run.record.chosen_options),
            run.read_verified_text("predictions.csv"),
        )
        for run in runs
    }


def read_without_timestamp(path):
    """Read a file, omitting the timestamp if it is a Matbench submission."""
    content = path.read_bytes()
    return str(json.loads(gzip.decompress(content))["tasks"]) if path.suffix == ".gz" else content


def capture_state():
    tables = [*Path("leaderboard").glob("leaderboard.*"), *Path("paper").rglob("*.csv")]
    return collect_results() | {
        (path, read_without_timestamp(path)) for path in [*tables, *Path().glob("submission/*")]
    }


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", CASES)
def test_command_recovers_from_a_fault_at_every_write(name, fault, bench, tmp_path, monkeypatch):
    case = CASES[name]
    monkeypatch.setenv("BENCH_CACHE", "cache")
    (initial_directory := tmp_path / "start").mkdir()
    os.chdir(initial_directory)
    write_plugin(*PLUGIN_EDITS, *[("10**6", "800")] * (case.work_marker == "<chunk>"))
    # Rendering would dominate the run time. The plugin disables it in the child process.
    monkeypatch.setattr("harness.report.builder.render_chart", None)
    Path("no_render.py").write_text(NO_RENDER_PLUGIN_SOURCE)
    write_matbench(
        "jdft2d.json.gz", zip(generate_random_structures(20), range(20), strict=True), 20
    )
    for arguments in case.setup_commands:
        bench(*arguments)
    before = capture_state()
    os.chdir(shutil.copytree(initial_directory, tmp_path / "undisturbed"))
    expected_work_count, after, steps = (
        bench(*case.command).output.count(case.work_marker),
        capture_state(),
        [],
    )
    for step in itertools.count():
        os.chdir(shutil.copytree(initial_directory, tmp_path / f"step{step}"))
        if (result := run_with_fault(case.command, fault, step, case.excluded_pattern)) is None:
            break
        steps.append(result.path)
        assert "Traceback" not in result.log, result
        # A fault during cleanup may leave the work finished.
        assert (before if result.exit_code else after) <= capture_state() <= after, result
        expected_code = (
            2 * Path("submission").exists()
        )  # a complete submission is never overwritten
        rerun = bench(*case.command, code=expected_code)
        work_count = result.log.count(case.work_marker) + rerun.output.count(case.work_marker)
        assert capture_state() == after, result
        cache_write_failed = re.search(f"cache.*{os.strerror(errno.ENOSPC)}", result.log)
        assert work_count <= expected_work_count + 1 or cache_write_failed, result
        assert not [*Path().rglob("*.partial"), *Path().rglob("*.previous")], result
    assert all(any(phase in path for path in steps) for phase in case.phases)


def test_full_disk_fails_a_report_instead_of_omitting_figures(bench):
    write_plugin(
        (
            "        self.mean = t",
            "        if len(train) < 200: raise OSError(28, 'No space')\n        self.mean = t",
        )
    )
    bench(*RUN)
    failed = bench("report", "runs", "--out", "paper", "--plugin", "plugin.py", code=1)
    assert "No space" in failed.stderr and not Path("paper").exists()


def test_concurrent_runs_fill_a_cold_cache_once(monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", "cache")
    slow_source = "open('calls', 'a').write('x'), __import__('time').sleep(1.5)\n        return crystals.fraction_matrix()\n"
    write_plugin(*PLUGIN_EDITS, ("return crystals.fraction_matrix()\n", slow_source))
    processes = [start_bench_process(*RUN, "--out", out) for out in ("first", "second")]
    first, second = (json.loads(process.communicate()[0])[0] for process in processes)
    assert first["metrics"] == second["metrics"]
    assert Path("calls").read_text() == "x"


@pytest.mark.parametrize("name", ["record.json", "predictions.csv", "model/fit.npz"])
def test_truncated_run_is_not_reused(name):
    write_plugin()
    (run,) = harness.run("ridge", "demo-cv", plugins=["plugin.py"])
    (run.path / name).write_bytes((run.path / name).read_bytes()[:50])
    (rerun,) = harness.run("ridge", "demo-cv", plugins=["plugin.py"])
    assert not rerun.reused and rerun.metrics == run.metrics


def test_truncated_cache_file_is_recomputed(monkeypatch, tmp_path):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    (run,) = harness.run("composition-gbm", "demo-cv", options={"rounds": 5})
    for path in (tmp_path / "cache").rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:-40])
    assert (
        harness.run("composition-gbm", "demo-cv", options={"rounds": 5}, force=True)[0].metrics
        == run.metrics
    )


@pytest.mark.parametrize("interruption", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_interrupted_run_resumes_to_the_same_predictions(interruption):
    settings = [
        argument
        for key, value in SMALL_MATINFORMER_OPTIONS.items()
        for argument in ("--set", f"{key}={value}")
    ]
    command = ["run", "--model", "matinformer", "--task", "demo-cv", "--json", *settings]
    process = start_bench_process(*command, preexec_fn=restore_sigint_handler)
    wait_until(lambda: list(Path("runs").rglob("train.safetensors")))
    process.send_signal(interruption)
    assert process.wait() != 0 and not list(Path("runs").rglob("record.json"))
    output, log = start_bench_process(*command).communicate()
    assert "Resuming" in log
    (uninterrupted,) = harness.run(
        "matinformer", "demo-cv", options=SMALL_MATINFORMER_OPTIONS, out="uninterrupted"
    )
    assert np.array_equal(
        read_run_predictions(json.loads(output)[0]["path"]), read_run_predictions(uninterrupted)
    )


def test_truncated_checkpoint_restarts_training(tmp_path):
    import torch

    def train_network():
        harness.toolkit.seed_torch(0)
        network = torch.nn.Linear(2, 1)
        context = harness.Context(requested_device="cpu", scratch=tmp_path)
        harness.train(
            network,
            lambda *_: network(torch.ones(2)).square().sum(),
            4,
            harness.TrainingOptions(epochs=3),
            context,
        )
        return network.weight.tolist()

    expected, checkpoint = train_network(), tmp_path / "train.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-8])
    assert train_network() == expected


@pytest.mark.parametrize("rows", [70, 1100])
def test_prediction_works_with_an_unwritable_cache(monkeypatch, rows):
    (run,) = harness.run("composition-gbm", "demo-cv", options={"rounds": 3})
    table = write_table(row_count=rows)
    expected = harness.load_model(run).results(table).columns["prediction"]
    Path("file").touch()
    monkeypatch.setenv("BENCH_CACHE", "file/cache")  # unwritable even for root
    assert np.array_equal(harness.load_model(run).results(table).columns["prediction"], expected)
    with pytest.raises(OSError):
        harness.prepare_data("demo-cv")


@pytest.mark.parametrize(
    "trigger",
    ["atexit.register(raise_sigint)", "InterruptingFinalizer()"],
    ids=["at exit", "in a finalizer"],
)
def test_late_sigint_prints_no_traceback(trigger):
    preamble = (
        "import atexit, signal, time, harness\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def raise_sigint(*_): signal.raise_signal(signal.SIGINT)\n"
        "class InterruptingFinalizer: __del__ = raise_sigint\n"
    )
    write_plugin(
        ("import harness\n", preamble),
        ("        np.savez", f"        {trigger}; time.sleep(0.3); np.savez"),
    )
    process = start_bench_process(
        "run", "--plugin", "plugin.py", "--model", "ridge", "--task", "demo-cv"
    )
    log = process.communicate()[1]
    assert "Traceback" not in log
    assert (
        process.returncode
        == (0 if list(Path("runs").rglob("record.json")) else 1)
        == ("InterruptingFinalizer" in trigger)
    )
