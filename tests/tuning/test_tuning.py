"""`bench tune`, tested with a ridge regression that logs every call."""

import json
import os
import pickle
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import create_autospec

import numpy as np
import pandas
import pytest

import harness
from harness.evaluation.entries import build_reproduction_command
from harness.runs.run_directory import find_runs
from harness.sweeps.slurm import run_on_slurm
from helpers import start_bench_process, wait_until

PLUGIN = """
import json, os, time
from pathlib import Path
import numpy as np
import harness

class Options(harness.PropertyOptions):
    alpha: float = 30.0
    power: int = 1
    shape: list[int] = [1]

    def wants_validation(self):
        return False

def log_call(*fields):
    with open("calls.jsonl", "a") as log:
        log.write(json.dumps([os.getpid(), *fields]) + "\\n")

class Ridge(harness.PropertyModel):
    Options = Options
    search_space = {"alpha": harness.Range(1e-4, 1e3, log=True), "power": [1, 2]}

    def featurize(self, crystals):
        fractions = crystals.fraction_matrix() ** self.options.power
        return np.column_stack([fractions, crystals.conditions / 1000])

    def fit(self, train, val):
        log_call("fit", self.options.alpha, len(train), train.labels.sum())
        if self.options.alpha < 0:
            raise ArithmeticError("a negative penalty")
        if os.environ.get("STALL") and len(Path("calls.jsonl").read_text().splitlines()) > 42:
            Path("stalled").touch()
            time.sleep(100)
        x, self.mean = self.featurize(train.crystals), train.labels.mean()
        penalty = self.options.alpha * np.eye(x.shape[1])
        self.weights = np.linalg.solve(x.T @ x + penalty, x.T @ (train.labels - self.mean))

    def predict(self, crystals):
        log_call("predict", [crystal.formula for crystal in crystals])
        return self.featurize(crystals) @ self.weights + self.mean

    def save(self, directory):
        np.savez(directory / "fit.npz", weights=self.weights, mean=self.mean)

    def load(self, directory):
        vars(self).update(np.load(directory / "fit.npz"))

@harness.hookimpl
def bench_models():
    return [harness.ModelSpec("ridge", Ridge, needs="composition", reads_conditions=True)]
"""
RIDGE = ["--model", "ridge", "--plugin", "ridge.py"]
TABLE = ["--data", "t.csv", "--target", "y"]
TRIAL_COLUMNS = ["fold", "trial", "state", "score", "fits", "alpha", "power"]


@pytest.fixture(autouse=True)
def table():
    """Write binary alloys whose label is linear in the fractions, so that a small penalty is best."""
    Path("ridge.py").write_text(PLUGIN)
    rng, symbols = np.random.default_rng(0), harness.SYMBOLS[21:31]
    rows = {}
    while len(rows) < 100:
        (a, b), amount = sorted(rng.choice(10, 2, replace=False)), rng.integers(1, 10)
        label = (a * (amount + 1) + b * (11 - amount)) / 12 + rng.normal(0, 0.3)
        rows[f"{symbols[a]}{amount + 1}{symbols[b]}{11 - amount}"] = label
    pandas.DataFrame(rows.items(), columns=["formula", "y"]).to_csv("t.csv", index=False)


def tune(**request):
    defaults = {"data": "t.csv", "target": "y", "plugins": ["ridge.py"], "jobs": 1}
    return harness.tune("ridge", **defaults | request)


def read_calls(method):
    lines = map(json.loads, Path("calls.jsonl").read_text().splitlines())
    return [line for line in lines if line[1] == method]


def test_single_split_prints_command_with_best_options(bench):
    command = bench("tune", *RIDGE, *TABLE, "--trials", 12, "--jobs", 1).stdout.splitlines()[-1]
    predicted_formulas = {formula for call in read_calls("predict") for formula in call[2]}
    trials = tune(trials=12)
    assert not find_runs(Path("runs"))
    (record,) = json.loads(bench(*shlex.split(command)[1:], "--json").stdout)
    best, untuned = trials.iloc[0], trials.set_index("trial").loc[0]
    assert (record["trials"], record["options"]["alpha"]) == (12, best.alpha)
    assert best.chosen and best.score == trials.score.min() < 0.5 * untuned.score
    assert (untuned.alpha, untuned.state) == (30, "complete")
    ids = harness.Run.open(record["path"]).ids()
    assert predicted_formulas == set(ids["train"]) and len(ids["test"]) == 10


def test_poor_trials_are_pruned_and_larger_budget_resumes_search():
    first = tune(trials=10)
    pruned = first[first.state == "pruned"]
    assert len(pruned) >= 3 and set(pruned.fits) <= {2, 4} and pruned.score.isna().all()
    assert len(read_calls("fit")) == first.fits.sum()
    longer = tune(trials=14)
    assert len(read_calls("fit")) == longer.fits.sum()
    assert longer[TRIAL_COLUMNS].equals(tune(trials=14, out="uninterrupted")[TRIAL_COLUMNS])
    assert first[TRIAL_COLUMNS].equals(tune(trials=10)[TRIAL_COLUMNS])


def test_grid_scores_match_sklearn(bench):
    from sklearn.linear_model import Ridge

    grid = ["--grid", "alpha=0.01,1,-1", "--grid", "shape=[1,2],[3]"]
    trials = json.loads(bench("tune", *RIDGE, *TABLE, *grid, "--jobs", 1, "--json").stdout)[
        "trials"
    ]
    assert sorted((t["options"]["alpha"], t["options"]["shape"], t["state"]) for t in trials) == [
        (alpha, shape, "failed" if alpha < 0 else "complete")
        for alpha in (-1, 0.01, 1)
        for shape in ([1, 2], [3])
    ]
    assert trials[-1]["error"] == "ArithmeticError: a negative penalty"
    holdouts = [call[2] for call in read_calls("predict")[:5]]
    labels = pandas.read_csv("t.csv", index_col="formula").y

    def compute_mae(alpha, names):
        train_names = [name for part in holdouts if part is not names for name in part]
        x, new = (harness.read_crystals(part)[1].fraction_matrix() for part in (train_names, names))
        fit = Ridge(alpha, fit_intercept=False).fit(
            x, labels[train_names] - labels[train_names].mean()
        )
        return np.abs(fit.predict(new) + labels[train_names].mean() - labels[names]).mean()

    for trial in trials[:4]:
        errors = [compute_mae(trial["options"]["alpha"], names) for names in holdouts]
        assert trial["score"] == pytest.approx(np.mean(errors))


def test_folds_select_options_independently_and_form_one_entry(bench):
    trials = tune(folds=3, trials=6, seeds=[0, 1])
    runs = list(map(harness.Run.open, trials.attrs["runs"]))
    chosen = trials[trials.chosen].set_index("fold").alpha
    assert len(runs) == 6 and chosen.nunique() > 1
    for record in (run.record for run in runs):
        assert record.options["alpha"] == record.chosen_options["alpha"] == chosen[record.fold]
        assert (record.trials, record.changed_options) == (6, {})
    assert [call[2] for call in read_calls("fit")[-6:]] == [*chosen] * 2
    harness.run("ridge", data="t.csv", target="y", folds=3, plugins=["ridge.py"])
    assert harness.rank_runs(["runs"]).trials.tolist() == [6, 0]

    stored = harness.add_results(runs)
    assert len({path.parent for path in stored}) == 2
    command = shlex.split(
        build_reproduction_command(list(map(harness.Run.open, stored)), stored[0])
    )
    reproduced = json.loads(bench(*command[1:], "--jobs", 1, "--out", "again", "--json").stdout)[
        "runs"
    ]
    assert [record["metrics"] for record in reproduced] == [run.metrics for run in runs]

    fit_count = len(read_calls("fit"))
    harness.remove_runs(state="search", yes=True)
    assert "reused" in bench("tune", *RIDGE, *TABLE, "--folds", 3, "--trials", 6).stdout
    assert len(read_calls("fit")) == fit_count


@pytest.mark.data
def test_trials_do_not_depend_on_fold_test_labels():
    janaf = pandas.read_csv(Path(os.environ["BENCH_DATA"], "tables/nist-janaf/cp_train.csv"))
    janaf["row"] = range(len(janaf))

    def run_search(table, out):
        defaults = {"data": table, "target": "Cp", "inputs": ["T"], "id": "row", "folds": 3}
        trials = tune(**defaults, trials=10, out=out)
        by_fold = [
            trials[trials.fold == fold][TRIAL_COLUMNS].reset_index(drop=True) for fold in range(3)
        ]
        return by_fold, list(map(harness.Run.open, trials.attrs["runs"]))

    before, runs = run_search(janaf, "before")
    is_test = janaf.row.astype(str).isin(runs[0].ids()["test"])
    after, others = run_search(janaf.assign(Cp=janaf.Cp.mask(is_test, 500 - janaf.Cp)), "after")
    assert [run.ids() for run in runs] == [run.ids() for run in others]
    assert before[0].equals(after[0])
    assert runs[0].to_frame().equals(others[0].to_frame())
    assert runs[0].metrics != others[0].metrics
    assert not before[1].equals(after[1])  # fold 1 trains on the changed rows


def test_killed_search_repeats_only_the_interrupted_fit():
    arguments = ["tune", *RIDGE, *TABLE, "--trials", 10, "--jobs", 1]
    process = start_bench_process(*arguments, env=os.environ | {"STALL": "1"})
    wait_until(lambda: Path("stalled").exists() or process.poll() is not None)
    assert harness.list_runs().state.tolist() == ["running"]
    assert harness.remove_runs("runs", yes=True).empty
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    (journal,) = Path("runs").rglob("study.log")
    journal.write_bytes(journal.read_bytes() + b'{"op_co')  # a partial line, as from a full disk
    resumed = tune(trials=10)
    assert len(read_calls("fit")) == resumed.fits.sum() + 1
    assert resumed[TRIAL_COLUMNS].equals(tune(trials=10, out="uninterrupted")[TRIAL_COLUMNS])


def test_trial_fails_after_repeated_process_exits():
    Path("ridge.py").write_text(PLUGIN.replace("raise ArithmeticError", "raise SystemExit"))
    for _ in range(4):
        with pytest.raises(SystemExit):
            tune(grid={"alpha": [1, -1]})
    trials = tune(grid={"alpha": [1, -1]})
    assert trials.state.tolist() == ["complete", "failed"] and "4 times" in trials.error[1]


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, OSError])
def test_interrupt_or_os_error_does_not_count_toward_restart_limit(error_type):
    Path("ridge.py").write_text(
        PLUGIN.replace("raise ArithmeticError", f"raise {error_type.__name__}")
    )
    for _ in range(5):
        with pytest.raises(error_type):
            tune(grid={"alpha": [1, -1]})


def test_parallel_workers_run_each_trial_once():
    trials = tune(grid={"alpha": np.arange(1, 9)}, jobs=2)
    assert sorted(trials.alpha) == list(range(1, 9)) and len(read_calls("fit")) == 8 * 5
    assert os.getpid() not in {call[0] for call in read_calls("fit")}


def test_changed_labels_archive_and_restart_the_search(capsys):
    before = tune(trials=2)
    pandas.read_csv("t.csv").eval("y = 2 * y").to_csv("t.csv", index=False)
    assert tune(trials=2).score.tolist() == pytest.approx((2 * before.score).tolist(), nan_ok=True)
    assert "Moved the search" in capsys.readouterr().err
    assert sorted(harness.list_runs().state) == ["replaced", "search"]


def test_time_budget_accumulates_across_commands():
    trials = tune(minutes=1e-9)
    assert len(trials) == 1 and tune(minutes=1e-9).equals(trials)


def test_low_fidelity_fit_uses_quarter_of_rows_and_no_test_row():
    ids = [f"r{row}" for row in range(1400)]
    crystals = harness.read_crystals([f"Fe{row + 1}Ni1401" for row in range(1400)])[1]
    # Some official splits list a row on both sides.
    parts = {"train": ids[:1201], "val": ids[1300:], "test": ids[1200:1301]}
    values = np.where(np.isin(ids, parts["test"]), 1e9, np.arange(1400))
    task = harness.TaskSpec(
        "large",
        harness.Source(lambda paths: harness.Catalog(ids, crystals), ()),
        harness.Source(lambda paths: harness.Labels(ids, values, {"given": parts}), ()),
        {"y": ""},
        splits=("given",),
    )
    trials = harness.tune("ridge", task, trials=6, plugins=["ridge.py"])
    assert {call[3] for call in read_calls("fit")} == {300, 1200}
    assert max(call[4] for call in read_calls("fit")) < 1e9
    assert {len(call[2]) for call in read_calls("predict")} == {99}
    assert set(trials[trials.state == "pruned"].fits) == {1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--grid", "alpah=1,2"], "'alpha'"),
        (["--grid", "alpha=1,much"], "valid number"),
        (["--grid", "alpha=1,1"], "distinct values"),
        (["--grid", "alpha=1,2", "--set", "alpha=3"], "--set and --grid"),
        (["--set", "alpha=3", "--set", "power=2"], "search_space"),
        (["--trials", 3, "--minutes", 1], "--trials and --minutes"),
        (["--minutes", 0], "greater than 0"),
        (["--trials", 10**6], "10,000"),
        (["--slurm", "gpus=1"], "--executor slurm"),
    ],
)
def test_invalid_arguments_are_rejected_before_fitting(bench, arguments, message):
    assert message in bench("tune", *RIDGE, *TABLE, *arguments, code=2).stderr
    assert not Path("calls.jsonl").exists()


def test_search_reports_first_error_when_all_trials_fail(bench):
    failure = bench("tune", *RIDGE, *TABLE, "--grid", "alpha=-1,-2", "--jobs", 1, code=1)
    assert "2 trials" in failure.stderr.splitlines()[-1]
    assert "ArithmeticError: a negative penalty" in failure.stderr.splitlines()[-1]


def test_slurm_jobs_execute_trials_and_final_runs(monkeypatch):
    """Each worker is pickled, as submitit does, and executed in a subprocess."""
    submitted = []

    def run_in_subprocess(jobs, resources, logs, seconds, worker):
        submitted.append((len(jobs), resources.gpus))
        for job in jobs:
            script = "import pickle, sys; pickle.load(sys.stdin.buffer)(sys.argv[1])"
            command = [sys.executable, "-P", "-c", script, job.model_dump_json()]
            subprocess.run(command, input=pickle.dumps(worker), check=True)
            yield job, None

    monkeypatch.setattr(
        "harness.tuning.api.run_on_slurm",
        create_autospec(run_on_slurm, side_effect=run_in_subprocess),
    )
    remote = tune(folds=2, fold=1, trials=3, executor="slurm", slurm={"gpus": 1}, out="remote")
    assert submitted == [(1, 1), (1, 1)]
    assert os.getpid() not in {call[0] for call in read_calls("fit")}
    local = tune(folds=2, fold=1, trials=3)
    assert remote[TRIAL_COLUMNS].equals(local[TRIAL_COLUMNS])
    first, second = (harness.Run.open(trials.attrs["runs"][0]) for trials in (remote, local))
    assert first.metrics == second.metrics and first.record.trials == 3


def test_compare_distinguishes_tuned_and_untuned_entries(bench):
    command = shlex.split(tune(grid={"alpha": [0.01, 5]}).attrs["command"])
    bench(*command[1:])
    request = {"data": "t.csv", "target": "y"}
    (mean,) = harness.run("mean", **request)
    tuned = harness.compare(mean, "ridge", results="runs").second_score
    (untuned,) = harness.run("ridge", **request, plugins=["ridge.py"])
    scores = {
        name: harness.compare(mean, name, results="runs").to_frame().second_score[0]
        for name in ("ridge", "ridge:tuned", "ridge:alpha=0.01")
    }
    assert list(scores.values()) == pytest.approx([untuned.metrics["mae"], tuned, tuned])
    with pytest.raises(harness.InputError, match="ridge:alpha=0.01:tuned"):
        harness.compare(mean, "ridge:paper", results="runs")
