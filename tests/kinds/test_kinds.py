"""Classes, conditions, multiple targets and transforms, from the table to the leaderboard."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

import harness
from harness.kinds.kind import TargetSchema, create_kind
from helpers import write_plugin, write_table

READS_CONDITIONS = (
    (
        "train.crystals.fraction_matrix()",
        "np.hstack([train.crystals.fraction_matrix(), train.crystals.conditions])",
    ),
    (
        "return crystals.fraction_matrix()",
        "return np.hstack([crystals.fraction_matrix(), crystals.conditions])",
    ),
    ("np.eye(119)", "1e-9 * np.eye(x.shape[1])"),
    ('"composition")', '"composition", reads_conditions=True)'),
)


def make_frame(rows=200):
    return pd.read_csv(write_table(row_count=rows))


def compute_scores(kind, target, outcomes, labels, counts):
    """Score a resample in which each row occurs `counts` times."""
    metrics = create_kind(TargetSchema(kind=kind, targets=(target,))).metrics.values()
    weights = np.array([counts, counts]) / counts.sum()
    for array in (*outcomes.values(), labels, weights):
        array.flags.writeable = False
    return {
        m.name: m.score_resamples(outcomes, labels[:, None], weights)[0]
        for m in metrics
        if m.can_score(outcomes)
    }


@given(st.integers(0, 10**6), st.integers(2, 50))
def test_regression_metrics_match_sklearn(seed, rows):
    rng = np.random.default_rng(seed)
    (predicted, true), counts = rng.normal(5, 3, (2, rows)), rng.integers(1, 4, rows)
    actual = compute_scores(
        "regression", harness.Target("y"), {"prediction": predicted}, true, counts
    )
    references = {
        "mae": sklearn.mean_absolute_error,
        "rmse": sklearn.root_mean_squared_error,
        "r2": sklearn.r2_score,
    }
    for name, metric in references.items():
        assert actual[name] == pytest.approx(metric(true, predicted, sample_weight=counts))


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_classification_metrics_match_sklearn(seed, classes):
    rng, names = np.random.default_rng(seed), np.array(list("abcd"[:classes]))
    true, counts = rng.permutation(np.arange(40) % classes), rng.integers(1, 4, 40)
    probabilities = rng.integers(1, 5, (40, classes))  # with many ties
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    predicted = probabilities.argmax(axis=1)
    outcomes = {"prediction": names[predicted]} | {
        f"p_{n}": p for n, p in zip(names, probabilities.T, strict=True)
    }
    actual = compute_scores(
        "classification",
        harness.Target("y", classes=tuple(names)),
        outcomes,
        true.astype(float),
        counts,
    )
    weights, is_binary = {"sample_weight": counts}, classes == 2
    assert actual == pytest.approx(
        {
            "accuracy": sklearn.accuracy_score(true, predicted, **weights),
            "balanced_accuracy": sklearn.balanced_accuracy_score(true, predicted, **weights),
            "f1": sklearn.f1_score(
                true, predicted, average="binary" if is_binary else "macro", **weights
            ),
            "rocauc": sklearn.roc_auc_score(
                true,
                probabilities[:, 1] if is_binary else probabilities,
                multi_class="ovr",
                **weights,
            ),
            "log_loss": sklearn.log_loss(true, probabilities, **weights),
        }
    )


def test_class_names_are_preserved_by_every_command(bench):
    table = make_frame()
    table["gap"] = pd.qcut(table["gap"], [0, 0.1, 0.5, 1], ["=metal", "semi, narrow", "wide"])
    table.to_csv("t.csv", index=False)
    Path("task.toml").write_text(
        'data = "t.csv"\ntarget = "gap"\nkind = "classification"\nfolds = 4'
    )
    runs = harness.run("composition-gbm", "task.toml", options={"rounds": 60, "boosters": 1})
    header = 'id,prediction,p_=metal,"p_semi, narrow",p_wide\n'
    assert runs[0].read_verified_text("predictions.csv").startswith(header)
    y_true = table.set_index("formula")["gap"]
    for run in runs:
        predicted = run.to_frame()["prediction"]
        assert (y_true[predicted.index] == "=metal").sum() == 5  # the folds are stratified
        assert run.metrics["accuracy"] == pytest.approx(
            (predicted == y_true[predicted.index]).mean()
        )
    scored = harness.score("task.toml", runs[0].path / "predictions.csv", ids_from=runs[0].path)
    assert scored["metrics"] == runs[0].metrics
    harness.run("mean", "task.toml", out="mean")
    assert (
        harness.compare("runs", "mean").better
        == harness.compare("runs", "mean", metric="rocauc").better
        == "runs"
    )
    bench("leaderboard", "build", "--results", "runs")
    assert "Balanced accuracy" in Path("leaderboard/leaderboard.md").read_text()
    assert set(harness.load_model("runs").predict(list(table["formula"]))) <= set(y_true)
    assert harness.audit("task.toml")["labels"]["gap (test)"]["=metal"] == 5


@pytest.mark.parametrize(
    ("values", "expected_rocauc"), [(("HIGH", "low"), False), ((1, 0), False), ((0.7, 0.4), True)]
)
def test_submission_has_rocauc_only_with_probabilities(values, expected_rocauc):
    from harness.data.dataset import Dataset

    ids = harness.run("mean", "demo-class")[0].ids()["test"]
    y_true = Dataset(harness.Registry().get_task("demo-class")).labels.get_values(ids)[:, 0]
    pd.DataFrame({"id": ids, "prediction": np.where(y_true, *values)}).to_csv("p.csv", index=False)
    metrics = harness.score("demo-class", "p.csv")["metrics"]
    assert (metrics["balanced_accuracy"], "rocauc" in metrics) == (
        pytest.approx(1),
        expected_rocauc,
    )


def make_condition_frame():
    table = make_frame(60).merge(
        pd.DataFrame({"T": [1.0, 2.0, 3.0, 5.0], "process": ["cast", "Annealed"] * 2}), how="cross"
    )
    table["gap"] = 2 * table["T"] + 7 * (table["process"] == "cast")
    return table


def test_model_receives_conditions_in_training_and_prediction(bench):
    plugins = [write_plugin(*READS_CONDITIONS)]
    (run,) = harness.run(
        "ridge", data=make_condition_frame(), target="gap", inputs=["T", "process"], plugins=plugins
    )
    assert run.metrics["mae"] < 1e-4
    Path("new.csv").write_text("formula,t\nFeO,10\nTiO2,\n")
    arguments = ("predict", "--plugin", "plugin.py", run.path, "new.csv")
    output = bench(*arguments, "--at", "T=1,2", "--at", "process=annealed").stdout
    rows = [
        (r["id"], float(r["T"]), round(float(r["prediction"]), 2))
        for r in csv.DictReader(io.StringIO(output))
    ]
    assert rows == [("FeO", 10, 20), ("TiO2", 1, 2), ("TiO2", 2, 4)]
    assert "--at process=" in bench(*arguments, "--at", "T=1", code=2).stderr
    assert "'process'" in bench(*arguments, "--at", "proces=cast", code=2).stderr
    assert "'forged'" in bench(*arguments, "--at", "T=1", "--at", "process=forged").stderr


def test_model_that_ignores_conditions_is_rejected():
    request = {
        "data": make_condition_frame(),
        "target": "gap",
        "inputs": "T",
        "plugins": [write_plugin()],
    }
    with pytest.raises(harness.InputError, match="reads_conditions"):
        harness.run("ridge", **request)
    assert "process" in " ".join(harness.run("mean", **request)[0].record.remarks)


def test_conformance_check_detects_false_reads_conditions(bench):
    report = bench(
        "plugin", "check", "ridge", "--plugin", write_plugin(READS_CONDITIONS[-1]), code=1
    ).stdout
    assert "FAILED   conditions" in report
    bench("plugin", "check", "ridge", "--plugin", write_plugin(*READS_CONDITIONS))


def make_two_target_frame():
    table = make_frame()
    return table.assign(cost=(1000 * table["gap"] ** 2).where(table.index % 3 > 0))


def test_each_target_is_fitted_on_its_labeled_rows_and_ranked_separately():
    table = make_two_target_frame()
    (run,) = harness.run("mean", data=table, target=["gap", "cost"])
    train, test = (table.set_index("formula").loc[run.ids()[part]] for part in ("train", "test"))
    assert harness.load_model(run).predict("FeO")[0] == pytest.approx(train.mean().to_numpy())
    errors, deviations = (test - train.mean()).abs().mean(), (test - test.mean()).abs().mean()
    assert [run.metrics["mae_gap"], run.metrics["mae_cost"]] == pytest.approx(errors.to_numpy())
    assert run.metrics["mae_over_mad"] == pytest.approx((errors / deviations).mean())
    assert list(run.to_frame()) == ["gap", "cost"]
    harness.build_leaderboard(results="runs")
    leaderboard = json.loads(Path("leaderboard/leaderboard.json").read_text())
    assert [row["ranked_by"] for row in leaderboard] == ["mae_over_mad", "mae_gap", "mae_cost"]


def test_joint_targets_model_is_fitted_once():
    plugins = [
        write_plugin(
            (
                "train.labels.mean()",
                "np.nanmean(train.labels, axis=0); open('fits', 'a').write('x')",
            ),
            ("(train.labels - self.mean)", "np.nan_to_num(train.labels - self.mean)"),
            ('"composition")', '"composition", joint_targets=True)'),
        )
    ]
    (run,) = harness.run(
        "ridge", data=make_two_target_frame(), target=["gap", "cost"], plugins=plugins
    )
    assert Path("fits").read_text() == "x" and run.metrics["mae_over_mad"] < 0.8
    harness.assert_conforms("ridge", plugins=plugins)


def test_log10_target_is_scored_in_log_space_and_predicted_in_original_unit(bench):
    table = make_frame().assign(gap=lambda rows: 10 ** -rows["gap"])
    table.to_csv("t.csv", index=False)
    summary = bench(
        "run", "--model", "mean", "--data", "t.csv", "--target", "gap", "--transform", "log10"
    ).stdout
    run = harness.Run.open(next(Path("runs").glob("t-gap/mean_*")))
    train, test = (
        np.log10(table.set_index("formula")["gap"][run.ids()[part]]) for part in ("train", "test")
    )
    assert "MAE (log10)" in summary and run.metrics["mae"] == pytest.approx(
        (test - train.mean()).abs().mean()
    )
    assert harness.load_model(run).predict("FeO") == pytest.approx(10 ** train.mean())


def test_api_accepts_and_returns_dataframes():
    table = make_frame()
    runs = harness.run("mean", data=table, target="gap", folds=3)
    assert harness.run("mean", data=table.copy(), target="gap", folds=3)[0].reused
    assert harness.to_frame(runs)[["fold", "mae"]].values.tolist() == [
        [r.record.fold, r.metrics["mae"]] for r in runs
    ]
    assert (
        harness.load_model(runs).results(table).to_frame().index.tolist()
        == table["formula"].tolist()
    )


def test_skip_bad_rows_preserves_row_order(bench):
    (run,) = harness.run("composition-gbm", "demo-cv", options={"rounds": 3})
    arguments = ("predict", run.path, "AuCu", "Og", "Xx2", "AgAu")
    assert "Xx2" in bench(*arguments, code=2).stderr
    rows = list(csv.DictReader(io.StringIO(bench(*arguments, "--skip-bad-rows").stdout)))
    assert [row["id"] for row in rows] == list(arguments[2:])
    assert [bool(row["prediction"]) for row in rows] == [True, False, False, True]


def test_rank_by_selects_the_ranking_metric_of_a_classification_task():
    def get_ranking_metrics(target_names, **scoring):
        targets = tuple(harness.Target(name, classes=("no", "yes")) for name in target_names)
        kind = create_kind(TargetSchema(kind="classification", targets=targets, scoring=scoring))
        return [metric.name for metric in kind.get_ranking_metrics()]

    assert get_ranking_metrics(["a"]) == ["balanced_accuracy"]
    assert get_ranking_metrics(["a"], rank_by="rocauc") == ["rocauc"]
    assert get_ranking_metrics(["a", "b"], rank_by="rocauc") == ["rocauc", "rocauc_a", "rocauc_b"]
    with pytest.raises(harness.InputError, match="rank_by.*roc_auc"):
        get_ranking_metrics(["a"], rank_by="roc_auc")
