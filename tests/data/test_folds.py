"""Cross-validation folds, groups and validation holdouts."""

import csv
import dataclasses
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.data.splitting.assignment import (
    assign_folds,
    compute_chemical_system_keys,
    compute_composition_keys,
)
from harness.evaluation.entries import build_reproduction_command
from harness.runs.run_directory import compute_checksums
from helpers import make_options_edit, read_run_predictions, write_plugin, write_table

RIDGE_COMMAND = ("run", "--plugin", "plugin.py", "--model", "ridge", "--task", "demo-cv")


@given(st.integers(0, 10**6), st.integers(2, 7))
def test_folds_are_grouped_and_stratified(seed, fold_count):
    rng = np.random.default_rng(seed)
    groups = rng.integers(120, size=300)
    classes = np.digitize(groups, [15, 50])
    folds = assign_folds(groups, fold_count, classes)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    for rows in (folds[classes == index] for index in range(3)):
        assert np.ptp(np.bincount(rows, minlength=fold_count)) <= np.bincount(groups).max()
    order = rng.permutation(300)
    assert np.array_equal(assign_folds(groups[order], fold_count, classes[order]), folds[order])


@pytest.mark.parametrize(
    ("split", "compute_keys"),
    [(None, compute_composition_keys), ("chemsys", compute_chemical_system_keys)],
)
def test_folds_partition_rows_without_group_leakage(demo, split, compute_keys):
    runs = harness.run("ridge", "demo-cv", plugins=[write_plugin()], split=split, folds=4)
    assert sorted(name for run in runs for name in run.ids()["test"]) == sorted(demo.labels.ids)
    for ids in (run.ids() for run in runs):
        train, val, test = (
            set(compute_keys(demo.get_crystals(ids[subset]))) for subset in ("train", "val", "test")
        )
        assert val and not (train & val or train & test or val & test)


def test_run_command_reuses_finished_folds_and_prints_std(bench):
    write_plugin(("        x = ", "        open('fits', 'a').write('x')\n        x = "))
    assert re.search(r"fold 1 \(?of 3", bench(*RIDGE_COMMAND, "--folds", 3, "--fold", 1).stdout)
    summary = bench(*RIDGE_COMMAND, "--folds", 3).stdout
    records = json.loads(bench(*RIDGE_COMMAND, "--folds", 3, "--json").stdout)
    errors = [record["metrics"]["mae"] for record in records]
    assert ([record["fold"] for record in records], Path("fits").read_text()) == ([0, 1, 2], "xxx")
    assert f"{np.mean(errors):.4f} ± {np.std(errors):.4f}" in summary
    assert "no fold 3" in bench(*RIDGE_COMMAND, "--folds", 3, "--fold", 3, code=2).stderr


def test_predict_averages_folds_and_rejects_incompatible_runs(bench):
    plugins = [write_plugin()]
    runs = harness.run("ridge", "demo-cv", plugins=plugins, folds=3)
    predictions = [harness.load_model(run, plugins=plugins).predict("AuCu3")[0] for run in runs]
    for paths in ([runs[0].path.parent], [run.path for run in runs]):
        result = bench("predict", *paths, "AuCu3", "--plugin", "plugin.py")
        (row,) = csv.DictReader(io.StringIO(result.stdout))
        assert float(row["prediction"]) == pytest.approx(np.mean(predictions)) != predictions[0]
    harness.run("ridge", "demo-cv", plugins=plugins)
    result = bench("predict", "runs", "AuCu3", "--plugin", "plugin.py", code=2)
    assert re.search("seed.*fold", result.stderr)


def test_folds_form_one_reproducible_leaderboard_entry(bench):
    runs = harness.run("mean", "demo-cv", folds=3, seeds=[0, 1])
    harness.run("mean", "demo-cv", folds=3, fold=0, seeds=[2])
    added = harness.add_results(["runs"])
    harness.build_leaderboard()
    all_folds, *single_folds = json.loads(Path("leaderboard/leaderboard.json").read_text())
    assert (all_folds["folds"], all_folds["seeds"]) == (3, [0, 1])
    assert {row["folds"] for row in single_folds} == {1}
    assert all_folds["mae"] == pytest.approx(
        np.mean([run.metrics["mae"] for run in runs]), rel=1e-5
    )
    arguments = shlex.split(build_reproduction_command(runs, added[0]))[1:]
    records = json.loads(bench(*arguments, "--out", "again", "--json").stdout)
    assert [record["metrics"] for record in records] == [run.metrics for run in runs]


def test_out_of_fold_file_scores_match_run_metrics():
    runs = harness.run("mean", "demo-cv", folds=3)
    tables = [run.read_verified_text("predictions.csv").partition("\n") for run in runs]
    Path("all.csv").write_text("id,prediction\n" + "".join(rows for _, _, rows in tables))
    report = harness.score("demo-cv", "all.csv", split="3-fold")
    assert report["folds"] == [run.metrics for run in runs]


@pytest.mark.parametrize("split", ["composition", "chemsys", "element"])
def test_leaderboard_rejects_derived_split_with_group_leakage(bench, demo, split):
    (run,) = harness.run("mean", "demo-cv", split=split)
    ids, record = run.ids(), json.loads((run.path / "record.json").read_text())
    keys = compute_composition_keys(demo.get_crystals(ids["test"]))
    leaked_id = next(
        name for name, key in zip(ids["test"], keys, strict=True) if keys.count(key) > 1
    )
    # A valid run on a split with the same name, in which one group spans train and test.
    leaky_split = {
        "train": [*ids["train"], leaked_id],
        "test": [name for name in ids["test"] if name != leaked_id],
    }
    labels = harness.Labels(demo.labels.ids, demo.labels.values, {split: leaky_split})
    task = dataclasses.replace(
        demo.task, name="leaky", labels=harness.Source(lambda paths: labels, ())
    )
    (leaky_run,) = harness.run("mean", task, split=split, out="other")
    forged = shutil.copytree(leaky_run.path, Path("forged"))
    forged_record = json.loads((forged / "record.json").read_text())
    forged_record |= {key: record[key] for key in ("task", "origin", "split_recipe")}
    forged_record["files"] = compute_checksums(forged)
    (forged / "record.json").write_text(json.dumps(forged_record))
    message = bench("leaderboard", "add", forged, code=1).stderr
    assert split in message and "group" in message


def test_validation_rows_are_held_out_only_on_request():
    with_val, without_val = (
        harness.run(model, "demo-cv", plugins=[write_plugin()])[0].ids()
        for model in ("ridge", "mean")
    )
    assert with_val["val"] and not without_val["val"] and with_val["test"] == without_val["test"]
    assert sorted(with_val["train"] + with_val["val"]) == without_val["train"]


def test_evaluation_only_validation_rows_are_not_passed_to_fit():
    no_validation = make_options_edit("def wants_validation(self): return False")
    plugin = write_plugin(
        no_validation, ("        x = ", "        assert not len(val)\n        x = ")
    )
    assert harness.run("ridge", "demo-cv", plugins=[plugin], evaluate="val")[0].record.val_metrics


def test_fit_all_trains_on_all_rows_and_reports_no_score(bench):
    command = ("run", "--model", "mean", "--data", write_table(), "--target", "gap", "--fit-all")
    assert "no test score" in bench(*command).stdout
    labels = np.loadtxt("gaps.csv", delimiter=",", skiprows=1, usecols=1)
    assert harness.load_model("runs").predict("FeO") == pytest.approx(labels.mean())
    assert "--fit-all" in bench("leaderboard", "add", "runs", code=2).stderr
    bench(*command, "--folds", 3, code=2)


def test_features_are_computed_once_for_all_folds(monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", "cache")
    Path("plugin.py").write_text(
        "import harness\nfrom sklearn.linear_model import Ridge\n"
        "class Fractions:\n    labels = harness.SYMBOLS\n"
        "    def __call__(self, crystals):\n"
        "        print(len(crystals), file=open('rows', 'a'))\n        return crystals.fraction_matrix()\n"
        "@harness.hookimpl\ndef bench_featurizers():\n"
        "    return [harness.FeaturizerSpec('fractions', Fractions, needs='composition')]\n"
        "@harness.hookimpl\ndef bench_models(): return [harness.sklearn_model('line', Ridge(), 'fractions')]\n"
    )
    harness.run(
        "line", data=write_table(row_count=400), target="gap", folds=5, plugins=["plugin.py"]
    )
    assert Path("rows").read_text() == "400\n"


def test_seeds_of_single_core_model_run_in_parallel(monkeypatch):
    monkeypatch.setattr("harness.utils.settings.get_cpu_count", lambda: 2)
    record_pid = "self.context.notes['process'] = __import__('os').getpid()"
    plugin = write_plugin(
        ("    def fit", "    fills_cores = False\n\n    def fit"),
        ("        x = ", f"        {record_pid}\n        x = "),
    )
    request = {"data": write_table(row_count=2400), "target": "gap", "plugins": [plugin]}
    parallel_runs = harness.run("ridge", seeds=[0, 1], **request)
    (serial_run,) = harness.run("ridge", seeds=[2], **request)
    assert serial_run.record.notes not in [run.record.notes for run in parallel_runs]
    assert [(run.record.seed, run.reused) for run in parallel_runs] == [(0, False), (1, False)]
    np.testing.assert_allclose(
        read_run_predictions(parallel_runs[1]), read_run_predictions(serial_run)
    )
