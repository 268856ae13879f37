"""Faults while folds, or the members of an ensemble, train in worker processes."""

import json
import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest

from harness.utils import settings
from helpers import (
    read_run_predictions,
    restore_sigint_handler,
    start_bench_process,
    wait_until,
    write_table,
)

PLUGIN_SOURCE = """
import functools, os, pathlib, time
import numpy as np, torch, harness
from harness.runs import api
from harness.toolkit import Team, fit_teams, member_context, predict_together
from harness.toolkit.training import ensemble

api._MIN_ROW_COUNT_FOR_PARALLEL_RUNS = ensemble.MIN_PARALLEL_STEP_COUNT = 0

class Network(torch.nn.Linear):
    def forward(self, fractions):
        if os.path.exists("block") and list(pathlib.Path("runs").rglob("train.safetensors")):
            pathlib.Path(f"{os.getpid()}.blocked").touch()
            time.sleep(600)
        return super().forward(fractions)[:, :1]

class Single(harness.TorchModel):
    class Options(harness.TorchOptions):
        epochs: int = 3

    def build(self):
        return Network(119, 500)

    def batches(self, crystals):
        return self.tensor(crystals.fraction_matrix()).__getitem__

class Pair(harness.RegressionModel):
    Options = Single.Options

    @functools.cached_property
    def members(self):
        return [Single(self.options, member_context(self.context, n)) for n in range(2)]

    def fit(self, train, val):
        fit_teams([Team(self.members, np.arange(len(train)))], train, self.context)

    def predict(self, crystals):
        return np.mean(predict_together(self.members, crystals), axis=0)

    def save(self, directory):
        [member.save(directory / str(n)) for n, member in enumerate(self.members)]

    def load(self, directory):
        [member.load(directory / str(n)) for n, member in enumerate(self.members)]

@harness.hookimpl
def bench_models():
    return [harness.ModelSpec(c.__name__.lower(), c, needs="composition") for c in (Single, Pair)]
"""
REQUEST = ("--plugin", "plugin.py", "--data", "gaps.csv", "--target", "gap")
JOBS = {"folds": ("--model", "single", "--folds", "2"), "members": ("--model", "pair")}
# Each takes the process ids of the command and of one of its workers.
SIGNALS = {
    "kill": lambda parent, worker: os.kill(parent, signal.SIGKILL),
    "ctrl-c": lambda parent, worker: os.killpg(parent, signal.SIGINT),
    "killed worker": lambda parent, worker: os.kill(worker, signal.SIGKILL),
}
MAX_FILE_BYTES = 100_000  # larger than the cached tables, smaller than the weights


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))


@pytest.fixture(autouse=True)
def two_core_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    if settings.get_cpu_count() < 2:
        pytest.skip("one core starts no workers")
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    write_table()


def run_and_inject_fault(command, fault):
    """Return the exit code and stderr. The pipes close only after every worker has exited."""
    if fault == "full disk":
        process = start_bench_process(*command, preexec_fn=limit_file_size)
    else:
        Path("block").touch()
        process = start_bench_process(
            *command, preexec_fn=restore_sigint_handler, start_new_session=True
        )
        wait_until(lambda: list(Path().glob("*.blocked")) or process.poll() is not None)
        assert process.poll() is None, process.communicate()[1]
        worker = int(next(Path().glob("*.blocked")).stem)
        assert worker != process.pid
        SIGNALS[fault](process.pid, worker)
    log = process.communicate(timeout=60)[1]
    Path("block").unlink(missing_ok=True)  # any earlier, a worker could finish before it is killed
    return process.returncode, log


@pytest.mark.parametrize("fault", [*SIGNALS, "full disk"])
@pytest.mark.parametrize("job", JOBS)
def test_command_exits_cleanly_and_resumes(job, fault, bench, monkeypatch):
    command = ("run", *REQUEST, *JOBS[job], "--json")
    status, log = run_and_inject_fault(command, fault)
    assert status == (-signal.SIGKILL if fault == "kill" else 1) and "Traceback" not in log, log
    assert {"killed worker": "killed", "full disk": "File too large"}.get(fault, "") in log
    assert not list(Path("runs").rglob("record.json"))

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    # The plugin changes these limits, so monkeypatch must restore them for other tests.
    monkeypatch.setattr("harness.runs.api._MIN_ROW_COUNT_FOR_PARALLEL_RUNS", 0)
    monkeypatch.setattr("harness.toolkit.training.ensemble.MIN_PARALLEL_STEP_COUNT", 0)
    resumed, uninterrupted = bench(*command), bench(*command, "--out", "uninterrupted")
    assert ("Resuming" in resumed.stderr) == (fault != "full disk")
    for pair in zip(json.loads(resumed.stdout), json.loads(uninterrupted.stdout), strict=True):
        np.testing.assert_array_equal(*(read_run_predictions(record["path"]) for record in pair))
    remaining = [path for path in Path("temporary").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in remaining) < 1000, remaining
