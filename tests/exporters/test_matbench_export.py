"""Scoring and exporting Matbench submissions."""

import csv
import gzip
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import harness
from harness.data import download
from harness.exporters.matbench_results import compute_fold_scores
from harness.utils import settings
from harness_matbench.reader import build_row_ids
from helpers import PROJECT_ROOT, write_plugin

pytestmark = pytest.mark.data

DUMMY = "matbench_v0.1_dummy"
INTERVAL_EDIT = (
    "return crystals.fraction_matrix() @ self.slopes + self.mean",
    "center = crystals.fraction_matrix() @ self.slopes + self.mean\n"
    "        return harness.Interval(center, center - 164.485, center + 164.485)",
)
# Runs under MATBENCH_PYTHON, because the matbench package's pins conflict with this environment.
RESCORE_SCRIPT = """
import gzip, json, sys
from matbench.bench import MatbenchBenchmark

open("uncompressed.json", "wb").write(gzip.open(sys.argv[1]).read())
exported = MatbenchBenchmark.from_file("uncompressed.json")
assert exported.is_valid
rescored = MatbenchBenchmark(autoload=True, subset=[task.dataset_name for task in exported.tasks])
for task in rescored.tasks:
    for number, fold in task.folds_map.items():
        predictions = exported.tasks_map[task.dataset_name].results[fold].data
        task.record(number, [predictions[name] for name in task.validation[fold].test])
rescored.to_file("rescored.json")
"""


def get_data_path(name):
    return settings.get_data_directory() / "matbench" / name


def read_published_scores():
    """Return (mean, std) by data set and submission."""
    with get_data_path("published_scores.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    return {
        (row["task"], row["submission"]): (float(row["mean"]), float(row["std"])) for row in rows
    }


def compute_main_score(dataset, path):
    result = harness.score(dataset.replace("_", "-"), path)
    metric = "mae" if "mae" in result["metrics"] else "balanced_accuracy"
    return round(result["metrics"][metric], 4), round(result["fold_deviations"][metric], 4)


def read_gzip_json(path):
    return json.loads(gzip.decompress(Path(path).read_bytes()))


@pytest.mark.parametrize(
    "name", ["steels", "expt_gap", "phonons", "jdft2d", "dielectric", "perovskites"]
)
def test_mean_model_matches_published_dummy_mae(name):
    runs = harness.run("mean", f"matbench-{name}".replace("_", "-"))
    mae = np.mean([run.metrics["mae"] for run in runs])
    assert (len(runs), round(mae, 4)) == (5, read_published_scores()[f"matbench_{name}", DUMMY][0])


def test_published_predictions_reproduce_published_scores():
    files, scores = sorted(get_data_path("published").glob("*/*.csv.gz")), read_published_scores()
    assert len(files) == 85
    for path in files:
        dataset = path.name.removesuffix(".csv.gz")
        assert compute_main_score(dataset, path) == scores[dataset, path.parent.name], path


def test_roc_auc_requires_probabilities():
    def compute_roc_auc(submission):
        path = get_data_path(f"published/{submission}/matbench_expt_is_metal.csv.gz")
        return harness.score("matbench-expt-is-metal", path)["metrics"].get("rocauc")

    assert round(compute_roc_auc("matbench_v0.1_modnet_v0.1.12"), 4) == 0.9725
    original = get_data_path("benchmarks/matbench_v0.1_darwin/results.json.gz")
    assert harness.score("matbench-expt-is-metal", original)["metrics"].get("rocauc") is None


@pytest.mark.parametrize("submission, tasks", [("darwin", 4), ("TPOT", 1)])
def test_upstream_file_reproduces_scores_with_and_without_gzip(submission, tasks):
    path = get_data_path(f"benchmarks/matbench_v0.1_{submission}/results.json.gz")
    (uncompressed := Path(path.name)).write_bytes(gzip.decompress(path.read_bytes()))
    assert len(read_gzip_json(path)["tasks"]) == tasks
    for dataset in read_gzip_json(path)["tasks"]:
        expected = read_published_scores()[dataset, path.parent.name]
        assert (
            compute_main_score(dataset, path)
            == compute_main_score(dataset, uncompressed)
            == expected
        )


def move_to_fold_1(folds):
    name, value = folds["fold_0"]["data"].popitem()
    folds["fold_1"]["data"][name] = value


def make_constant_edit(value):
    return lambda folds: folds["fold_2"].update(data=dict.fromkeys(folds["fold_2"]["data"], value))


@pytest.mark.parametrize(
    "task, edit, message",
    [
        ("steels", move_to_fold_1, "fold 1: 1 ids are not in its test set"),
        ("steels", lambda folds: folds.pop("fold_4"), "fold 4: 62 of 62 test ids are missing"),
        (
            "steels",
            make_constant_edit(float("nan")),
            "fold 2: 62 predictions are not a finite number",
        ),
        ("steels", make_constant_edit(True), "not a finite number"),
        ("glass", make_constant_edit(1.5), "not true, false or a probability"),
        ("glass", lambda folds: folds.update(fold_0=[]), "not Matbench results"),
        ("phonons", None, "matbench_phonons, only for matbench_expt_gap"),
    ],
)
def test_score_rejects_invalid_results_file(bench, task, edit, message):
    document = read_gzip_json(get_data_path("benchmarks/matbench_v0.1_darwin/results.json.gz"))
    if edit:
        edit(document["tasks"][f"matbench_{task}"]["results"])
    Path("results.json").write_text(json.dumps(document))
    assert message in bench("score", "--task", f"matbench-{task}", "results.json", code=2).stderr


def test_score_rejects_truncated_file_and_non_matbench_task(bench):
    path = get_data_path("benchmarks/matbench_v0.1_darwin/results.json.gz")
    assert "not a Matbench benchmark" in bench("score", "--task", "demo-cv", path, code=2).stderr
    Path("truncated.json.gz").write_bytes(path.read_bytes()[:20_000])
    assert (
        "cannot be read"
        in bench("score", "--task", "matbench-glass", "truncated.json.gz", code=2).stderr
    )


def test_export_matches_runs_and_its_script_reproduces_it(bench):
    runs = harness.run("ridge", "matbench-steels", plugins=[write_plugin(INTERVAL_EDIT)])
    result = bench("export", "runs", "--format", "matbench", "--team", "A. Author")
    directory = Path(result.stdout.strip())
    assert directory.name == "matbench_v0.1_ridge" and "add plugin.py" in result.stderr
    info, document = (
        json.loads((directory / "info.json").read_text()),
        read_gzip_json(directory / "results.json.gz"),
    )
    assert all(info.values()) and info["authors"] == "A. Author"
    assert document.pop("hash") == hashlib.sha256(json.dumps(document).encode()).hexdigest()
    folds = document["tasks"]["matbench_steels"]["results"]
    for run, fold in zip(runs, folds.values(), strict=True):
        assert fold["scores"]["mae"] == pytest.approx(run.metrics["mae"])
        for name, center in fold["data"].items():
            expected = {"ci_lower": center - 196, "ci_upper": center + 196, "std": 100}
            assert fold["uncertainty"][name] == pytest.approx(expected, abs=0.01)
    subprocess.run([sys.executable, directory / "run.py"], check=True)
    assert read_gzip_json("repeated/results.json.gz")["tasks"] == document["tasks"]


def test_export_requires_all_folds_of_one_model_and_seed(bench):
    def get_error(*runs):
        message = bench("export", *runs, "--format", "matbench", code=2).stderr
        assert not list(Path().glob("*matbench_v0.1*"))
        return message

    runs = harness.run("mean", "matbench-steels", seeds=[0, 1])
    assert "fold 1, 2, 3, 4" in get_error(runs[0].path)
    assert "one seed" in get_error("runs")
    (other,) = harness.run("ridge", "demo-cv", plugins=[write_plugin()])
    assert "one model" in get_error("runs")
    assert "not a Matbench benchmark" in get_error(other.path)


@pytest.mark.skipif("MATBENCH_PYTHON" not in os.environ, reason="MATBENCH_PYTHON is not set")
def test_the_matbench_package_loads_an_export_and_computes_the_same_scores():
    options = {"rounds": 20, "boosters": 1}
    datasets = ["matbench_steels", "matbench_expt_gap", "matbench_glass"]
    for dataset in datasets:
        assert get_data_path(f"{dataset}.json.gz").is_file()  # or the package would download it
        harness.run("composition-gbm", dataset.replace("_", "-"), options=options)
    ridge = harness.run("ridge", "matbench-steels", plugins=[write_plugin(INTERVAL_EDIT)], out="b")
    for runs in ("runs", ridge):
        path = harness.export(runs, "matbench") / "results.json.gz"
        subprocess.run(
            [os.environ["MATBENCH_PYTHON"], "-I", "-c", RESCORE_SCRIPT, path],
            env=os.environ | {"MATMINER_DATA": str(get_data_path(""))},
            check=True,
        )
        rescored = json.loads(Path("rescored.json").read_text())["tasks"]
        for dataset, task in read_gzip_json(path)["tasks"].items():
            for name, fold in task["results"].items():
                # Release 0.6 computes rocauc from thresholded predictions.
                expected = rescored[dataset]["results"][name]["scores"]
                if "rocauc" in expected:
                    expected["rocauc"] = fold["scores"]["rocauc"]
                assert fold["scores"] == pytest.approx(expected)
            assert compute_main_score(dataset, "rescored.json") == compute_main_score(dataset, path)


def load_labels(dataset):
    rows = read_gzip_json(get_data_path(f"{dataset}.json.gz"))["data"]
    return dict(
        zip(
            build_row_ids(dataset.removeprefix("matbench_"), len(rows)),
            (row[1] for row in rows),
            strict=True,
        )
    )


def test_a_classification_export_has_float_probabilities_and_scikit_learns_scores():
    """`class_weights` makes the model's class labels differ from `probability > 0.5`."""
    plugin = write_plugin(
        ('needs="composition"', 'needs="composition", kinds=("classification",)'),
        ("    def fit(", "    class_weights = np.array([0.7, 0.3])\n\n    def fit("),
        (
            INTERVAL_EDIT[0],
            "true = (crystals.fraction_matrix() @ self.slopes + self.mean).clip(0, 1)\n"
            "        return np.column_stack([1 - true, true])",
        ),
    )
    runs = harness.run("ridge", "matbench-glass", plugins=[plugin])
    harness.export(runs, "matbench", out="sent", plugins=[plugin])
    (path,) = Path("sent").rglob("results.json.gz")
    labels = load_labels("matbench_glass")
    folds = read_gzip_json(path)["tasks"]["matbench_glass"]["results"]
    for run, fold in zip(runs, folds.values(), strict=True):
        assert {type(value) for value in fold["data"].values()} == {float}
        probabilities = np.array(list(fold["data"].values()))
        y_true, y_pred = [labels[name] for name in fold["data"]], probabilities > 0.5
        assert probabilities.min() >= 0 and probabilities.max() <= 1
        expected = {
            "accuracy": metrics.accuracy_score(y_true, y_pred),
            "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred),
            "f1": metrics.f1_score(y_true, y_pred),
            "rocauc": metrics.roc_auc_score(y_true, probabilities),
        }
        assert fold["scores"] == pytest.approx(expected, abs=1e-8)
        assert run.metrics["rocauc"] == pytest.approx(expected["rocauc"], abs=1e-8)
        assert run.metrics["accuracy"] != pytest.approx(expected["accuracy"])


@pytest.mark.parametrize("dataset", ["matbench_steels", "matbench_expt_is_metal", "matbench_glass"])
def test_export_scores_equal_those_stored_in_an_accepted_submission(dataset):
    labels = load_labels(dataset)
    document = read_gzip_json(get_data_path("benchmarks/matbench_v0.1_XStack/results.json.gz"))
    for fold in document["tasks"][dataset]["results"].values():
        scores = compute_fold_scores(
            np.array(list(fold["data"].values())),
            np.array([labels[name] for name in fold["data"]], float),
            is_classification="rocauc" in fold["scores"],
        )
        assert scores == pytest.approx(fold["scores"], abs=1e-8)


def test_every_rescored_submission_reproduces_its_leaderboard_scores():
    registry, comparison_count = harness.Registry(), 0
    for task in (entry.spec for entry in registry.list_entries("task")):
        if task.collection != "Matbench" or not download.find_local_copies(task.labels.files[0]):
            continue
        quoted = {score.name: score for score in task.quoted}
        for entry in task.published:
            scores = harness.score(task.name, download.fetch_file(entry.file))["metrics"]
            for metric, expected in quoted[entry.name].metrics.items():
                assert round(scores[metric], 4) == expected, (task.name, entry.name)
            comparison_count += 1
    assert comparison_count >= 21


def test_classification_runs_and_rescored_submissions_are_ranked_by_roc_auc():
    harness.build_leaderboard(
        results=min(PROJECT_ROOT.glob("leaderboard/results/matbench-glass/auto_*"))
    )
    rows = json.loads(Path("leaderboard/leaderboard.json").read_bytes())
    by_model = {row["model"]: row for row in rows}
    assert len(by_model) == len(rows) and {row["ranked_by"] for row in rows} == {"rocauc"}
    ranked_rows = [row for row in rows if row["rank"]]
    assert {row["model"] for row in ranked_rows} == {"auto", "XStack", "TabPFN-MatSelect-HYD"}
    scores = [row["rocauc"] for row in ranked_rows]
    assert scores == sorted(scores, reverse=True) and all(
        row["interval_low"] for row in ranked_rows
    )
    assert (rows[0]["model"], rows[0]["source"]) == ("MODNet (v0.1.12)", "quoted")
    # Darwin's predictions are booleans, which have no ROC-AUC.
    assert by_model["Darwin"]["source"] == "published, rescored"
    assert round(by_model["Darwin"]["balanced_accuracy"], 4) == 0.7668
    assert "groups" not in Path("leaderboard/leaderboard.md").read_text().partition("\n## ")[2]


def test_a_submission_is_quoted_if_its_file_is_unavailable(bench, monkeypatch, tmp_path):
    def get_xstack_line():
        output = bench("run", "--model", "mean", "--task", "matbench-steels").stdout
        (line,) = (line for line in output.splitlines() if "XStack" in line)
        return line

    assert "rescored" in get_xstack_line()
    (tmp_path / "matbench").mkdir()
    shutil.copy(get_data_path("matbench_steels.json.gz"), tmp_path / "matbench")
    monkeypatch.setenv("BENCH_DATA", str(tmp_path))
    assert "quoted" in get_xstack_line()
