"""Results do not depend on the unit, and predictions respect the bounds and state their basis."""

import csv
import dataclasses
import io
import re
from pathlib import Path

import numpy as np
import pytest

import harness
from helpers import read_run_predictions, write_plugin, write_table

REGISTRY = harness.Registry()
REGRESSORS = [e.spec.name for e in REGISTRY.list_entries("model") if "regression" in e.spec.kinds]
FAST_OPTIONS = {
    "epochs": 3,
    "pretrain": False,
    "networks": 2,
    "rounds": 40,
    "boosters": 1,
    "trees": 10,
}


def make_scaled_task(demo, factor):
    ids = np.random.default_rng(0).choice(demo.labels.ids, 200, replace=False).tolist()
    labels = harness.Labels(ids, factor * demo.labels.get_values(ids))
    source, bounds = harness.Source(lambda paths: labels, ()), (0, factor * demo.task.bounds[1])
    return dataclasses.replace(demo.task, name=f"times {factor}", labels=source, bounds=bounds)


@pytest.mark.parametrize("model", REGRESSORS)
def test_relative_error_is_invariant_to_label_scale(demo, model):
    from harness.registry.specs import resolve_callable

    fields = resolve_callable(REGISTRY.get_model(model).load).Options.model_fields
    options = {key: value for key, value in FAST_OPTIONS.items() if key in fields}
    baseline, *others = (
        harness.run(model, make_scaled_task(demo, factor), options=options)[0].metrics[
            "mae_over_mad"
        ]
        for factor in (1, 1e-12, 1e12, 1e200)
    )
    assert others == pytest.approx([baseline] * 3, rel=0.05)


@pytest.mark.parametrize("factor", [1e-200, 1e-14, 1e-6, 1e200])
def test_printed_scores_and_comparisons_scale_with_labels(bench, factor):
    def compute_scores(unit):
        path = write_table(f"{unit}/gaps.csv", row_count=300, label_scale=unit)
        data = ("--data", path, "--target", "gap")
        for model in ("ridge", "mean"):
            flags = ("--plugin", write_plugin(), "--out", f"{unit}/{model}")
            summary = bench("run", "--model", model, *data, *flags)
        bench("leaderboard", "build", "--results", unit, "--board", f"board{unit}")
        bench("data", "audit", *data)
        printed_score = float(re.search(r"^1 +mean +(\S+)", summary.stdout, re.MULTILINE)[1])
        comparison = harness.compare(f"{unit}/ridge", f"{unit}/mean")
        assert not comparison.tie
        return np.array([printed_score, *comparison.interval]) / unit

    assert compute_scores(factor) == pytest.approx(compute_scores(1), rel=2e-3)


def write_task_file(*lines):
    write_table()
    Path("task.toml").write_text("\n".join(['data = "gaps.csv"', 'target = "gap"', *lines]))
    return "task.toml"


@pytest.mark.parametrize(
    ("bounds", "pattern"),
    [
        ("minimum = 3\nmaximum = 1", r"(?=.*minimum)(?=.*maximum)(?=.*\b3\b)"),
        ("maximum = 0.5", r"0\.5"),
    ],
)
def test_inverted_bounds_and_out_of_bounds_labels_are_rejected(bench, bounds, pattern):
    result = bench("run", "--model", "mean", "--task", write_task_file(bounds), code=2)
    assert re.search(pattern, result.stderr)


def test_plugin_task_with_out_of_bounds_labels_is_rejected(demo):
    with pytest.raises(harness.InputError, match=r"bounds.*\b18\b"):
        harness.run("mean", dataclasses.replace(demo.task, name="tight", bounds=(0, 18)))


def test_predictions_are_clipped_to_bounds():
    plugins = [write_plugin(("@ self.slopes", "@ self.slopes * 100"))]
    (run,) = harness.run("ridge", write_task_file("minimum = 0", "maximum = 9"), plugins=plugins)
    values = read_run_predictions(run)
    assert (values.min(), values.max()) == (0, 9)


def test_extensive_prediction_reports_its_formula_unit(bench):
    (run,) = harness.run("ridge", "demo-cv", plugins=[write_plugin()])
    arguments = ("predict", "--plugin", "plugin.py", run.path)
    equiatomic, off_stoichiometric = csv.DictReader(
        io.StringIO(bench(*arguments, "Ni50Cu50", "Ni49Cu51").stdout)
    )
    assert (equiatomic["per"], off_stoichiometric["per"]) == ("NiCu", "Ni49Cu51")
    assert float(off_stoichiometric["prediction"]) == pytest.approx(
        50 * float(equiatomic["prediction"]), rel=0.01
    )
    assert re.search("Ni0.5Cu0.5.*--basis cell", bench(*arguments, "Ni0.5Cu0.5", code=2).stderr)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("--task jarvis-cv --task demo-cv", "--task"),
        ("--task demo-cv --seeds 0 --seeds 1", "--seeds"),
        ("--task demo-cv --set epochs=1 --set epochs=2", "epochs"),
    ],
)
def test_repeated_flag_is_rejected(bench, arguments, name):
    error = bench("run", "--model", "mean", *arguments.split(), code=2).stderr
    assert name in error and re.search(r"twice|once|repeat|duplicate|\b2\b", error)


def test_task_with_two_targets_scores_both(demo):
    labels = harness.Labels(demo.labels.ids, demo.labels.values * [1, 0.5])
    source = harness.Source(lambda paths: labels, ())
    task = dataclasses.replace(
        demo.task, name="two", labels=source, targets={"full": "", "half": ""}
    )
    metrics = harness.run("mean", task)[0].metrics
    assert metrics["mae_half"] == pytest.approx(metrics["mae_full"] / 2)
