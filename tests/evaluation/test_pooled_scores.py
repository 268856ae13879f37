"""Scores over degenerate folds, which come from the pooled out-of-fold predictions."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest
from sklearn import metrics

import harness
from fold_tables import RARE_LABELS, read_pooled_predictions, write_classifier, write_labels
from helpers import write_plugin

GAPS = np.random.default_rng(0).uniform(0, 6, 12).round(3).tolist()


def compute_sklearn_scores(labels, columns):
    classes, predicted = sorted(set(labels)), columns["prediction"]
    table = np.column_stack([columns[f"p_{name}"] for name in classes])
    averaging = {"pos_label": classes[1]} if len(classes) == 2 else {"average": "macro"}
    areas = [metrics.roc_auc_score(labels == name, columns[f"p_{name}"]) for name in classes]
    return {
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "accuracy": metrics.accuracy_score(labels, predicted),
        "f1": metrics.f1_score(labels, predicted, **averaging),
        "rocauc": np.mean(areas[len(classes) == 2 :]),
        "log_loss": metrics.log_loss(labels, table),
    }


@pytest.mark.parametrize("seed", range(10))
def test_constant_model_is_never_above_chance_and_pooled_scores_match_sklearn(seed):
    rng = np.random.default_rng(seed)
    counts = rng.choice([1, 2, 3, 5, 6], size=rng.integers(2, 5))
    counts[0] += 4  # a table of singleton classes is rejected
    labels = rng.permutation(np.repeat(list("abcd")[: len(counts)], counts)).tolist()
    fold_count = len(labels) if seed % 4 == 0 else int(rng.integers(2, min(len(labels), 8) + 1))
    request = write_labels(labels) | {"folds": fold_count}
    for model in ("mean", "ridge"):
        runs = harness.run(model, plugins=[write_classifier()], **request)
        row = harness.rank_runs(runs).iloc[0]
        subsets = [runs] if counts.min() < fold_count else [[run] for run in runs]
        scores = [compute_sklearn_scores(*read_pooled_predictions(s, labels)) for s in subsets]
        expected = pandas.DataFrame(scores).mean().to_dict()
        if model == "mean":
            assert row.balanced_accuracy <= 1 / len(counts) + 1e-12
            expected["rocauc"] = 0.5
        assert row[list(expected)].to_dict() == pytest.approx(expected)
        assert row.pooled == (counts.min() < fold_count)


def test_rare_class_scores_at_chance_in_every_output(bench):
    request = write_labels(RARE_LABELS) | {"folds": 5}
    runs = harness.run("mean", **request)
    row = harness.rank_runs(runs).iloc[0]
    assert [row.score, row.low, row.high, row.rocauc] == pytest.approx([0.5] * 4)
    output = bench("run", "--model", "mean", *(f"--{k}={v}" for k, v in request.items())).stdout
    assert "0.5000" in output and "pooled" in output and "balanced_accuracy 1," not in output
    assert harness.rescore(runs)["metrics"]["balanced_accuracy"] == 0.5
    assert "pooled" in bench("leaderboard", "rescore", "runs").stdout
    harness.build_leaderboard(results="runs")
    (row,) = json.loads(Path("leaderboard/leaderboard.json").read_text())
    assert (row["balanced_accuracy"], row["pooled"]) == (0.5, True)
    assert "balanced_accuracy_fold_sd" not in row
    assert set(harness.error_against_size(runs).score) == {0.5}


def test_paired_test_uses_pooled_scores():
    request = write_labels(RARE_LABELS) | {"folds": 5}
    harness.run("mean", out="first", **request)
    runs = harness.run("ridge", plugins=[write_classifier()], out="second", **request)
    expected = compute_sklearn_scores(*read_pooled_predictions(runs, RARE_LABELS))["rocauc"]
    result = harness.compare("first", "second", metric="rocauc")
    assert (result.first_score, result.second_score) == pytest.approx((0.5, expected))
    assert result.interval[0] < expected - 0.5 < result.interval[1]
    assert result.pooled and "pooled" in str(result)


def test_leave_one_out_regression_matches_sklearn():
    runs = harness.run("mean", folds=12, **write_labels(GAPS))
    labels, columns = read_pooled_predictions(runs, GAPS)
    expected = {
        "mae": metrics.mean_absolute_error(labels, columns["prediction"]),
        "rmse": metrics.root_mean_squared_error(labels, columns["prediction"]),
        "r2": metrics.r2_score(labels, columns["prediction"]),
    }
    row = harness.rank_runs(runs).iloc[0]
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert row.low < row.score < row.high
    Path("task.toml").write_text('data = "table.csv"\ntarget = "label"\n')
    pandas.concat(run.to_frame() for run in runs).to_csv("predictions.csv")
    result = harness.score("task.toml", "predictions.csv", split=runs[0].record.split)
    assert {name: result["metrics"][name] for name in expected} == pytest.approx(expected)
    assert result["pooled"] and not result["fold_deviations"]


def test_sparse_target_is_scored_although_a_fold_has_no_label():
    request = write_labels(GAPS, second=[1, 2, 4, *[""] * 9]) | {"target": ["label", "second"]}
    row = harness.rank_runs(harness.run("mean", folds=4, **request)).iloc[0]
    assert row.pooled and np.isfinite([row.score, row.r2_second]).all()


def test_constant_model_with_another_constant_has_chance_roc_auc():
    plugin = write_classifier("np.tile(self.slopes.sum(axis=0), (len(crystals), 1))")
    runs = harness.run("ridge", plugins=[plugin], folds=5, **write_labels(RARE_LABELS))
    assert harness.rank_runs(runs).rocauc[0] == pytest.approx(0.5)


def test_leave_one_out_importance_permutes_across_folds():
    plugin = write_plugin(
        ("x = train.crystals.fraction_matrix()", "x = np.zeros((len(train.labels), 119))"),
        ("crystals.fraction_matrix() @ self.slopes + self.mean", "crystals.conditions[:, 0]"),
        ("needs=", "reads_conditions=True, needs="),
    )
    request = write_labels(GAPS, t=[gap + 0.01 for gap in GAPS])
    runs = harness.run("ridge", plugins=[plugin], inputs=["t"], folds=12, **request)
    assert harness.importance(runs, plugins=[plugin]).worsening[0] > 1


def test_single_split_with_one_test_class_has_no_balanced_accuracy(bench):
    request = write_labels(RARE_LABELS, split=["train"] * 50 + ["test"] * 22)
    (run,) = harness.run("mean", **request)
    assert run.metrics["balanced_accuracy"] is None and run.metrics["accuracy"] == 1
    output = bench("run", "--model", "mean", *(f"--{k}={v}" for k, v in request.items())).stdout
    assert "class yes" in output and "group" not in output
    assert harness.rank_runs([run])["rank"][0] is None
    with pytest.raises(harness.InputError, match="class yes"):
        harness.compare(run, run)
    harness.build_leaderboard(results="runs")
    assert "class yes" in bench("report", "runs", "--out", "paper").stdout


def test_stored_score_of_a_fold_with_one_class_still_verifies():
    runs = harness.run("mean", folds=5, **write_labels(RARE_LABELS))
    for path in (run.path / "record.json" for run in runs if run.metrics["rocauc"] is None):
        record = json.loads(path.read_text())
        record["metrics"] |= {"balanced_accuracy": 1.0, "f1": 0.0}
        path.write_text(json.dumps(record))
    assert harness.rank_runs(["runs"]).score[0] == 0.5


def test_target_without_test_labels_is_named(bench):
    gaps = np.arange(40.0).tolist()
    write_labels(gaps, second=gaps[:20] + [""] * 20, split=["train"] * 20 + ["test"] * 20)
    command = ("run", "--model", "mean", "--data", "table.csv", "--target", "label")
    output = bench(*command, "--target", "second", code=2).stderr
    assert "second has no test label" in output and "group" not in output
