"""A trial's inner folds are pooled by the same rule as a run's folds."""

import json
import os
import signal
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, mean_absolute_error

import harness
from fold_tables import write_labels
from helpers import start_bench_process, wait_until

PLUGIN_SOURCE = """
import json, os, time
from pathlib import Path
import numpy as np
import harness

class Options(harness.PropertyOptions):
    threshold: float = 10.5

    def wants_validation(self):
        return False

class Threshold(harness.PropertyModel):
    Options = Options
    search_space = {"threshold": harness.Range(0.5, 30.5)}

    def fit(self, train, val):
        log = Path("calls.jsonl")
        if os.environ.get("STALL") and log.exists() and len(log.read_text().splitlines()) == 8:
            Path("stalled").touch()
            time.sleep(100)

    def predict(self, crystals):
        fractions = crystals.fraction_matrix()
        rows = (4 * (np.rint(1 / fractions[:, 8]) - 3) + fractions[:, [26, 22, 28, 29]].argmax(1))
        with open("calls.jsonl", "a") as log:
            log.write(json.dumps(rows.astype(int).tolist()) + "\\n")
        if self.context.problem.classes:
            return np.eye(2)[(rows < self.options.threshold).astype(int)]
        return rows + self.options.threshold

    def save(self, directory):
        pass

    def load(self, directory):
        pass

@harness.hookimpl
def bench_models():
    kinds = ("regression", "classification")
    return [harness.ModelSpec("threshold", Threshold, kinds=kinds, needs="composition")]
"""
RARE_LABELS = ["yes" if row in (1, 2, 22, 33) else "no" for row in range(40)]
FLAGS = ["--model", "threshold", "--plugin", "threshold.py", "--data", "table.csv", "--jobs", 1]
FLAGS += ["--target", "label"]


@pytest.fixture(autouse=True)
def write_threshold_plugin():
    Path("threshold.py").write_text(PLUGIN_SOURCE)


def run_search(request, **arguments):
    return harness.tune("threshold", plugins=["threshold.py"], jobs=1, **request, **arguments)


def read_scored_rows():
    return [np.array(json.loads(line)) for line in Path("calls.jsonl").read_text().splitlines()]


def test_inner_folds_without_a_class_are_pooled():
    trials = run_search(write_labels(RARE_LABELS), grid={"threshold": [2.5, 10.5, 25.5]})
    rows = np.concatenate(read_scored_rows()[:5])
    is_positive = np.array(RARE_LABELS)[rows] == "yes"
    for trial in trials.itertuples():
        expected = balanced_accuracy_score(is_positive, rows < trial.threshold)
        assert trial.score == pytest.approx(expected)


def test_inner_fold_with_one_row_is_pooled():
    labels = np.arange(8.0) ** 2
    (score,) = run_search(write_labels(labels.tolist()), grid={"threshold": [1]}).score
    folds = read_scored_rows()
    assert set(map(len, folds)) == {1, 2}
    rows = np.concatenate(folds)
    assert score == pytest.approx(mean_absolute_error(labels[rows], rows + 1))


def test_regular_inner_folds_are_averaged():
    labels = np.arange(41.0) ** 2
    (score,) = run_search(write_labels(labels.tolist()), grid={"threshold": [1]}).score
    folds = read_scored_rows()
    assert len(set(map(len, folds))) > 1  # so that the pooled score differs
    expected = fmean(mean_absolute_error(labels[rows], rows + 1) for rows in folds)
    assert score == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("repeated_fit_count", [0, 3], ids=["intact", "outputs-deleted"])
def test_killed_pooled_search_resumes(repeated_fit_count):
    request, columns = write_labels(RARE_LABELS), ["trial", "state", "score", "fits", "threshold"]
    grid = {"threshold": [2.5, 10.5]}
    arguments = ["tune", *FLAGS, "--kind", "classification", "--grid", "threshold=2.5,10.5"]
    process = start_bench_process(*arguments, env=os.environ | {"STALL": "1"})
    wait_until(lambda: Path("stalled").exists() or process.poll() is not None)
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    for path in list(Path("runs").rglob("*.npz")) if repeated_fit_count else ():
        path.unlink()
    resumed = run_search(request, grid=grid)
    assert len(read_scored_rows()) == 10 + repeated_fit_count
    assert resumed[columns].equals(run_search(request, grid=grid, out="uninterrupted")[columns])


def test_pooled_search_prunes_trials():
    trials = run_search(write_labels(RARE_LABELS), trials=12)
    assert set(trials.state) == {"complete", "pruned"}


def test_json_output_has_pooled_trial_and_run_scores(bench):
    write_labels(RARE_LABELS)
    flags = ["--kind", "classification", "--folds", 5, "--grid", "threshold=10.5", "--json"]
    result = json.loads(bench("tune", *FLAGS, *flags).stdout)
    is_positive, rows = np.array(RARE_LABELS) == "yes", np.arange(40)
    assert len(result["runs"]) == 5
    for run, trial in zip(result["runs"], result["trials"], strict=True):
        expected = balanced_accuracy_score(is_positive, rows < 10.5)
        assert run["pooled"] and run["metrics"]["balanced_accuracy"] == pytest.approx(expected)
        train = np.array([int(name[1:]) for name in harness.Run.open(run["path"]).ids()["train"]])
        expected = balanced_accuracy_score(is_positive[train], train < 10.5)
        assert trial["score"] == pytest.approx(expected)
