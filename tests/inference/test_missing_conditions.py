"""Missing numeric conditions are imputed from the training rows, with an indicator column."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import harness
from condition_models import FORMULAS, write_linear_plugin


def make_table(seed=0, missing_fraction=0.3):
    rng, count = np.random.default_rng(seed), len(FORMULAS)
    size = np.where(rng.random(count) < missing_fraction, np.nan, rng.lognormal(2, 1, count))
    columns = {"formula": FORMULAS, "d": size, "y": rng.normal(size=count)}
    return pd.DataFrame(columns, pd.Index([f"r{row}" for row in range(count)], name="id"))


def train_models(table, **arguments):
    plugins = write_linear_plugin()
    return harness.run("linear", data=table, target="y", inputs="d", plugins=plugins, **arguments)


def predict_results(runs, items, **arguments):
    return harness.load_model(runs, plugins=["linear.py"]).results(items, **arguments)


@pytest.mark.parametrize("seed", range(3))
def test_each_fold_matches_scikit_learn_pipeline(seed):
    table = make_table(seed)
    for run in train_models(table, folds=3):
        train, test = table.loc[run.ids()["train"]], table.loc[run.to_frame().index]
        imputer = SimpleImputer(strategy="median", add_indicator=True)
        pipeline = make_pipeline(imputer, LinearRegression()).fit(train[["d"]], train.y)
        expected = pipeline.predict(test[["d"]])
        assert run.record.conditions[0].fill_value == pytest.approx(imputer.statistics_[0])
        np.testing.assert_allclose(run.to_frame().prediction, expected)
        results = predict_results(run, test)
        np.testing.assert_allclose(results.columns["prediction"], expected)
        assert not any("missing" in flag for flag in results.columns["flags"])


def test_missing_value_is_flagged_if_training_had_none():
    table = make_table(missing_fraction=0)
    (run,) = train_models(table, fit_all=True)
    assert run.record.conditions[0].column_names == ["d"]
    inputs = pd.DataFrame({"formula": "LiO", "d": [None, table.d[run.ids()["train"]].median()]})
    results = predict_results(run, inputs)
    assert results.columns["flags"].tolist() == ["missing d", ""]
    assert results.columns["prediction"][0] == pytest.approx(results.columns["prediction"][1])
    assert "median" in results.messages[0]


def test_absent_column_requires_at_which_accepts_a_missing_value(bench):
    (run,) = train_models(make_table())
    arguments = ("predict", run.path, "LiO", "--plugin", "linear.py")
    assert "--at d=" in bench(*arguments, code=2).stderr
    lines = bench(*arguments, "--at", "d=NA,5").stdout.splitlines()
    assert [line.split(",")[1] for line in lines] == ["d", "", "5.0"]
    assert np.isnan(predict_results(run, "LiO", at={"d": None}).columns["d"]).all()
    inputs = pd.DataFrame({"formula": "LiO", "d": [None, 2]})
    assert predict_results(run, inputs, at={"d": 5}).columns["d"].tolist() == [5, 2]


def test_condition_without_training_value_is_ignored_and_flagged():
    table = make_table(missing_fraction=0).assign(split=["train"] * 30 + ["test"] * 10)
    table.loc[table.split == "train", "d"] = np.nan
    (run,) = train_models(table)
    np.testing.assert_allclose(run.to_frame().prediction, table.y[run.ids()["train"]].mean())
    assert predict_results(run, "LiO", at={"d": 5}).columns["flags"].tolist() == ["unseen d"]


def test_run_that_skipped_missing_values_still_verifies_and_rejects_them():
    table = make_table().assign(split=["train"] * 25 + ["test"] * 15)
    table.dropna().to_csv("t.csv")
    (run,) = train_models("t.csv", skip_bad_rows=True)
    table.to_csv("t.csv")
    record = json.loads((run.path / "record.json").read_text())
    record["conditions"] = [{"name": "d", "span": record["conditions"][0]["span"]}]
    (run.path / "record.json").write_text(json.dumps(record))
    scores = harness.results_table(run.path, plugins=["linear.py"]).score
    assert scores.tolist() == pytest.approx([run.metrics["mae"]])
    with pytest.raises(harness.InputError, match="d is missing"):
        predict_results(run.path, table)


@pytest.mark.data
def test_mpea_keeps_rows_without_grain_size(bench):
    path = Path(os.environ["BENCH_DATA"], "tables/mpea/MPEA_dataset.csv")
    if not path.is_file():
        pytest.skip("BENCH_DATA has no mpea table")
    table, target = pd.read_csv(path), "PROPERTY: YS (MPa)"
    inputs = [name for name in table if "grain size" in name or "Test temperature" in name]
    settings = {"data": path, "target": target, "inputs": inputs, "skip_bad_rows": True}
    (run,) = harness.run("composition-gbm", preset="fast", **settings)
    assert sum(map(len, run.ids().values())) == table[target].notna().sum() == 1067
    assert run.record.conditions[0].column_names == [inputs[0], f"{inputs[0]} is missing"]
    (baseline,) = harness.run("mean", **settings)
    assert run.metrics["mae"] < 0.7 * baseline.metrics["mae"]
    predicted = harness.load_model(run).predict(table[table[target].notna()])
    assert np.isfinite(predicted).all()
    assert harness.audit(**settings)["skipped"]["count"] == table[target].isna().sum()
