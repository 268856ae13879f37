import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.runs.run_directory import find_runs
from harness.sweeps.executors import allocate_resources
from harness.sweeps.suite import iter_run_specs, read_suite
from helpers import (
    PROJECT_ROOT,
    read_run_predictions,
    restore_sigint_handler,
    start_bench_process,
    wait_until,
    write_plugin,
)

SUITE = 'device = "cpu"\nplugins = ["plugin.py"]\n{}\n[[runs]]\nmodels = ["ridge"]\ntasks = ["demo-cv"]\nseeds = [0, 1, 2]\n'


def write_suite(fit_code, extra_toml=""):
    write_plugin(
        ("        x = ", f"        {fit_code}\n        x = "),
        ("import harness", "import os, harness"),
    )
    Path("suite.toml").write_text(SUITE.format(extra_toml))
    return "suite.toml"


def run_sweep(**settings):
    return [result.status for result in harness.sweep("suite.toml", **settings)]


def test_failed_or_killed_run_is_isolated_and_retried(bench):
    write_suite(
        "os.path.exists('faulty') and [lambda: 0, lambda: 1 / 0, lambda: os.kill(os.getpid(), 9)][self.context.seed]()"
    )
    Path("faulty").touch()
    report = bench("sweep", "suite.toml", code=1).stdout
    assert "ZeroDivisionError" in report and "SIGKILL" in report
    assert len(find_runs(Path("runs"))) == 1
    Path("faulty").unlink()
    assert run_sweep() == ["skipped", "done", "done"]


def test_concurrent_sweeps_execute_each_run_once():
    write_suite("open('fits', 'a').write(str(self.context.seed)); __import__('time').sleep(0.5)")
    processes = [start_bench_process("sweep", "suite.toml", "--jobs", 2) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert sorted(Path("fits").read_text()) == ["0", "1", "2"]
    assert len(harness.add_results(["runs"])) == 3


def test_sweep_adds_results_to_leaderboard_and_skips_existing_ones():
    harness.sweep(write_suite("pass", 'board = "board"'))
    assert len(find_runs(Path("board/results"))) == 3
    assert set(run_sweep(out="elsewhere")) == {"skipped"}


def test_sweep_reruns_truncated_result_and_stale_result_only_with_refresh():
    Path(write_suite("pass", 'board = "board"')).write_text(
        SUITE.format('board = "board"').replace(", 1, 2", "")
    )
    run_sweep()
    (table,) = Path("board").rglob("predictions.csv.gz")
    table.write_bytes(table.read_bytes()[:-20])
    assert run_sweep(out="second") == ["done"] and harness.build_leaderboard("board")
    write_plugin(("np.eye", "2 * np.eye"))
    assert (run_sweep(out="third"), run_sweep(out="third", refresh=True)) == (["skipped"], ["done"])
    assert (
        len(find_runs(Path("board/results")))
        == len(list(Path("third/_replaced").rglob("record.json")))
        == 1
    )


def test_timeout_leaves_unfinished_runs_missing():
    write_suite("self.context.seed and __import__('time').sleep(600)")
    harness.run("ridge", "demo-cv", plugins=["plugin.py"])
    assert run_sweep(minutes=0.01) == ["skipped", "missing", "missing"]


def test_unscored_run_is_scored_by_next_sweep_without_refitting():
    Path(write_suite("open('fits', 'a').write('x')")).write_text(
        SUITE.format("").replace(", 1, 2", "")
    )
    assert run_sweep(score=False) == ["predicted"]
    assert run_sweep() == ["done"]
    assert Path("fits").read_text() == "x"


@pytest.mark.data
def test_a_packed_suite_runs_on_a_node_without_sources_or_crystal_libraries(bench):
    Path("suite.toml").write_text(
        '[[runs]]\nmodels = ["matminer-rf"]\ntasks = ["jarvis-exfoliation"]\noptions = {trees = 2}'
    )
    bench("data", "pack", "suite.toml")
    shutil.unpack_archive("bench-cache.tar.gz", filter="data")
    Path("node").mkdir()
    for library in ("pymatgen", "matminer", "jarvis", "moyopy", "numba", "gemmi"):
        Path("node", f"{library}.py").write_text("raise ModuleNotFoundError")
    # Another version of a library that every stage uses.
    Path("node/numpy-99.dist-info").mkdir()
    Path("node/numpy-99.dist-info/METADATA").write_text("Name: numpy\nVersion: 99\n")
    node_env = {
        "BENCH_DATA": "none",
        "BENCH_CACHE": "bench-cache",
        "PYTHONPATH": os.pathsep.join(["node", *sys.path]),
    }
    process = start_bench_process("sweep", "suite.toml", "--no-score", env=os.environ | node_env)
    assert "predicted" in process.communicate()[0], [
        p.read_text() for p in Path("runs/_logs").iterdir()
    ]
    assert run_sweep() == ["done"]
    assert harness.Run.open(find_runs(Path("runs"))[0]).record.versions["numpy"] == "99"


def test_a_false_sbatch_option_is_not_passed_as_a_value():
    from harness.sweeps.slurm import build_sbatch_options
    from harness.sweeps.suite import SlurmConfig

    config = SlurmConfig(sbatch={"requeue": False, "exclusive": False, "nice": 0})
    assert (build_sbatch_options(config), build_sbatch_options(SlurmConfig())) == (
        {"no-requeue": True, "nice": 0},
        {"requeue": True},
    )


def test_each_fold_is_a_job():
    Path("suite.toml").write_text('[[runs]]\nmodels = ["mean"]\ntasks = ["demo-cv"]\nfolds = 3\n')
    harness.run("mean", "demo-cv", folds=3, fold=1)
    assert run_sweep() == ["done", "skipped", "done"]
    assert all(run.reused for run in harness.run("mean", "demo-cv", folds=3))


def test_format_1_leaderboard_result_is_skipped():
    shutil.copytree(PROJECT_ROOT / "tests/fixtures/format-1", "board/results")
    Path("suite.toml").write_text(
        'board = "board"\n[[runs]]\nmodels = ["mean"]\ntasks = ["demo-cv"]\nseeds = [0, 1]\n'
    )
    assert run_sweep(dry_run=True) == ["skipped", "missing"]


@pytest.mark.parametrize(
    ("cores", "gpus", "max_concurrency", "expected"),
    [
        (2, [], None, ["2"]),
        (8, [], None, ["2"] * 4),
        (2, [], 9, ["1"] * 2),
        (16, ["3", "5"], None, ["8"] * 2),
        (16, ["3", "5"], 4, ["4"] * 4),
    ],
)
def test_cores_and_gpus_are_not_oversubscribed(cores, gpus, max_concurrency, expected):
    slots = allocate_resources(cores, gpus, max_concurrency, job_count=100)
    assert [slot["OMP_NUM_THREADS"] for slot in slots] == expected
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots if gpus] == gpus * (len(slots) // 2)


@pytest.mark.parametrize(
    "path", sorted(PROJECT_ROOT.glob("leaderboard/*.toml")), ids=lambda path: path.name
)
def test_committed_suites_reference_valid_models_options_and_tasks(path):
    from harness.runs.model_config import load_model_class

    registry = harness.Registry()
    for job, _ in iter_run_specs(read_suite(path)):
        spec = registry.get_model(job.model)
        assert registry.get_task(job.origin.task).kind in spec.kinds
        load_model_class(spec).resolve_options(job.preset, job.options, job.model)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm/slurm.conf"))
    script = ["bash", PROJECT_ROOT / "tests/support/one_node_slurm.sh"]
    try:
        subprocess.run([*script, "start", tmp_path / "slurm"], check=True)
        yield
    finally:
        subprocess.run([*script, "stop", tmp_path / "slurm"])


@pytest.mark.slurm
def test_slurm_predictions_match_local_after_requeue(slurm, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    Path("suite.toml").write_text(
        'device = "cpu"\n[slurm]\ncpus = 1\nmemory_gb = 1\nminutes = 20\n[[runs]]\nmodels = ["matinformer"]\n'
        'tasks = ["demo-cv"]\nseeds = [0, 1]\noptions = {pretrain = false, epochs = 60, width = 32}\n'
    )
    sweep = start_bench_process("sweep", "suite.toml", "--executor", "slurm", "--out", "remote")
    wait_until(lambda: list(Path("remote").glob("**/*seed0/**/train.safetensors")))
    subprocess.run(["scontrol", "requeue", "1_0"], check=True)
    # By default, Slurm delays a requeued job by two minutes.
    wait_until(
        lambda: not subprocess.run(["scontrol", "update", "job=1_0", "starttime=now"]).returncode
    )
    output, log = sweep.communicate(timeout=400)
    assert sweep.returncode == 0, output + log
    assert any("Resuming" in path.read_text() for path in Path("remote/_logs").rglob("*.err"))
    harness.sweep("suite.toml", out="local")
    for remote, local in zip(find_runs(Path("remote")), find_runs(Path("local")), strict=True):
        assert np.array_equal(read_run_predictions(remote), read_run_predictions(local))


def list_queued_jobs():
    return subprocess.check_output(
        ["squeue", "--noheader", "--array", "--format=%i"], text=True
    ).split()


@pytest.mark.slurm
def test_slurm_without_accounting_reports_killed_job_and_sigint_cancels_array(slurm, monkeypatch):
    write_suite(
        "open('started', 'a'); __import__('time').sleep(600)", "[slurm]\ncpus = 1\nmemory_gb = 1"
    )
    sweep = start_bench_process(
        "sweep", "suite.toml", "--executor", "slurm", preexec_fn=restore_sigint_handler
    )
    wait_until(Path("started").exists)
    subprocess.run(["scancel", "1_2"], check=True)
    assert any("was cancelled" in line for line in sweep.stderr)
    sweep.send_signal(signal.SIGINT)
    assert "Cancelled Slurm job 1" in sweep.communicate(timeout=60)[1]
    wait_until(lambda: not list_queued_jobs())
