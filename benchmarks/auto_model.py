"""The `auto` model: a comparison with CrabNet, ablations, and fit times against the budget."""

import json
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas

import harness
from harness.data.splitting.folds import Split
from helpers import BENCH_COMMAND, PROJECT_ROOT
from timing import load_dataset, measure_process

# Runs under the CRABNET_PYTHON interpreter, since CrabNet requires an older Python.
_CRABNET_SCRIPT = """
import sys
import numpy as np
import pandas
from crabnet.crabnet_ import CrabNet

model = CrabNet(epochs=int(sys.argv[1]), losscurve=False, learningcurve=False, save=False, random_state=0)
model.fit(pandas.read_csv("train.csv", keep_default_na=False))
np.savetxt("predicted.txt", model.predict(pandas.read_csv("test.csv", keep_default_na=False)))
"""
_FEATURE_ABLATIONS = {
    ("matbench-expt-gap", "fast"): ("composition", "rules"),
    ("matbench-expt-is-metal", "fast"): ("composition", "rules"),
    ("matbench-phonons", "fast"): ("composition", "rules", "geometry"),
    ("matbench-phonons", "pretrained"): ("embeddings", "physics"),
    ("matbench-jdft2d", "pretrained"): ("embeddings", "physics"),
}


class _BudgetCase(NamedTuple):
    row_count: int
    class_count: int = 0
    condition_count: int = 0
    element_count: int = 4
    site_grid: tuple[int, int, int] | None = None  # of a cell without symmetry
    minutes: float | None = 0.2
    preset: str = "fast"


_BUDGET_CASES = {
    "100,000 formulas": _BudgetCase(100_000),
    "100,000 formulas, 1 minute": _BudgetCase(100_000, minutes=1),
    "100,000 formulas, 2 classes": _BudgetCase(100_000, 2),
    "100,000 formulas, 100 classes": _BudgetCase(100_000, 100),
    "2,000 formulas, 100 classes": _BudgetCase(2000, 100),
    "2,000 formulas, 100 classes, default budget": _BudgetCase(2000, 100, minutes=None),
    "5,000 formulas, 1,000 classes": _BudgetCase(5000, 1000),
    "5,000 formulas, 1,000 conditions": _BudgetCase(5000, condition_count=1000),
    "5,000 formulas of 20 elements": _BudgetCase(5000, element_count=20),
    "5,000 structures of 8 sites": _BudgetCase(5000, site_grid=(2, 2, 2)),
    "600 structures of 96 sites": _BudgetCase(600, site_grid=(6, 4, 4)),
    "300 structures, pretrained": _BudgetCase(300, site_grid=(2, 2, 1), preset="pretrained"),
}


def compare_with_crabnet():
    """Time both commands on fold 0, with an empty cache for `auto`. CrabNet defaults to 300 epochs."""
    data, epochs = load_dataset("matbench-expt-gap"), os.environ.get("CRABNET_EPOCHS", "300")
    fold = Split(data, "official").folds[0]
    with tempfile.TemporaryDirectory() as directory:
        for name, ids in (("train", fold.train), ("test", fold.test)):
            formulas = [crystal.formula for crystal in data.get_crystals(ids)]
            labels = data.labels.get_values(ids)[:, 0] * (name == "train")
            table = pandas.DataFrame({"formula": formulas, "target": labels})
            table.to_csv(Path(directory, f"{name}.csv"), index=False)
        arguments = ["run", "--model", "auto", "--task", "matbench-expt-gap", "--fold", 0, "--json"]
        measurement = measure_process(
            *BENCH_COMMAND, *arguments, cwd=directory, BENCH_CACHE=f"{directory}/cache"
        )
        yield f"auto: MAE {json.loads(measurement.output)[0]['metrics']['mae']:.4f}, {measurement}"
        reference = measure_process(
            os.environ["CRABNET_PYTHON"], "-c", _CRABNET_SCRIPT, epochs, cwd=directory
        )
        errors = (
            np.loadtxt(Path(directory, "predicted.txt")) - data.labels.get_values(fold.test)[:, 0]
        )
        yield f"CrabNet, {epochs} epochs: MAE {np.abs(errors).mean():.4f}, {reference}"


def _format_change(error, baseline):
    return f"{error / baseline - 1:+.1%}"


def report_learner_ablation():
    """Read each run's held-out error without each learner from the leaderboard's records."""
    notes = defaultdict(list)
    for path in sorted(PROJECT_ROOT.glob("leaderboard/results/*/auto_*/**/record.json")):
        record = json.loads(path.read_bytes())
        notes[record["task"], record["preset"]].append(record["notes"]["auto"])
    for (task, preset), folds in notes.items():
        baseline = fmean(fold["error"] for fold in folds)
        changes = (
            f"{name} {_format_change(fmean(fold['error_without'][name] for fold in folds), baseline)}"
            for name in folds[0]["error_without"]
        )
        yield f"{task}, {preset}: {baseline:.4g}; without {', '.join(changes)}"


def run_feature_ablation():
    """Score the trees and the kernel on inner folds of fold 0, without each feature group."""

    def compute_inner_cv_error(task, preset, without):
        options = {"learners": ["trees", "kernel"], "without": without, "rounds": 200}
        with tempfile.TemporaryDirectory() as directory:
            (run,) = harness.run(
                "auto", task, preset=preset, options=options, fold=0, evaluate="val", out=directory
            )
            return run.record.notes["auto"]["error"]

    for (task, preset), feature_groups in _FEATURE_ABLATIONS.items():
        baseline = compute_inner_cv_error(task, preset, [])
        changes = (
            f"{group} {_format_change(compute_inner_cv_error(task, preset, [group]), baseline)}"
            for group in feature_groups
        )
        yield f"{task}, {preset}: {baseline:.4g}; without {', '.join(changes)}"


def _make_examples(case):
    from pymatgen.core import Lattice, Structure

    rng, inputs = np.random.default_rng(0), []
    for _ in range(case.row_count):
        numbers = rng.choice(np.r_[19:36, 37:54], case.element_count, replace=False)
        if case.site_grid:
            points = np.array(list(np.ndindex(case.site_grid)))
            coordinates = rng.normal(points, 0.08) / case.site_grid
            lattice = Lattice(np.diag(case.site_grid) * rng.uniform(2.6, 3.2))
            inputs.append(Structure(lattice, rng.choice(numbers, len(points)), coordinates))
        else:
            inputs.append("".join(f"{harness.SYMBOLS[z]}{rng.integers(1, 9)}" for z in numbers))
    conditions = rng.normal(size=(case.row_count, case.condition_count))
    names = list(map(str, range(case.condition_count)))
    crystals = harness.read_crystals(inputs)[1].replace_conditions(conditions, names)
    fractions = crystals.fraction_matrix()
    labels = np.exp(rng.normal(fractions @ rng.normal(size=fractions.shape[1]), 0.1))
    if case.class_count:
        labels = labels.argsort().argsort() * case.class_count // case.row_count
    return harness.Examples(crystals, labels, np.ones(case.row_count))


def _time_fit(case):
    """Fit `case`; return its seconds without featurization, and the planned budget."""
    from harness_auto.model import Auto

    train = _make_examples(case)
    options = Auto.Options(minutes=case.minutes, **Auto.presets.get(case.preset, {}))
    featurizers = harness.Registry().get_model("auto").featurizers
    featurizers += options.chosen_featurizers(bool(case.site_grid))
    problem = harness.ProblemShape(case.class_count, case.condition_count)
    context = harness.Context(0, "cpu", featurizers=featurizers, problem=problem)
    with context.phase("train"):
        Auto(options, context).fit(train, train.take(np.arange(0)))
    return context.seconds["train"], context.notes["auto"]["budget"]


def measure_budget():
    """Fit each synthetic case in a new process, so that its time includes the imports."""
    for name in _BUDGET_CASES:
        process = measure_process(
            sys.executable, __file__, name, PYTHONPATH=os.pathsep.join(sys.path)
        )
        seconds, budget = json.loads(process.output)
        budget_seconds = 60 * budget.pop("minutes")
        ratio = seconds / budget_seconds
        yield f"{name}: fit {seconds:.1f} s, budget {budget_seconds:.0f} s, {ratio:.2f}x; {budget}"


if __name__ == "__main__":
    print(json.dumps(_time_fit(_BUDGET_CASES[sys.argv[1]])))
