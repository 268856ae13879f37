"""Error analyses, permutation importance, retraining, and the public plot functions."""

import dataclasses
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import harness
from harness.inference.saved_model import SavedModel
from harness.report.feature_groups import FeatureColumn, group_columns
from harness.report.learning_curve import sample_nested_subset
from helpers import PROJECT_ROOT, write_plugin
from report_samples import PLUGINS, make_compound_table


def test_errors_by_row_and_by_group_agree_with_pandas(heat_request):
    runs = harness.run("ridge", **heat_request, folds=3)
    rows = pd.concat(run.to_frame() for run in runs).join(
        make_compound_table().set_index("formula")
    )
    rows["error"] = (rows.prediction - rows.Cp).abs()
    worst = harness.worst_rows(runs, 5)
    assert list(worst.id) == list(rows.error.nlargest(5).index)
    np.testing.assert_allclose(worst.label, rows.Cp[worst.id])
    assert list(worst.formula) == [name.replace("1", "") for name in worst.id]
    by_element = harness.error_by(runs, "element").set_index("group")
    assert by_element.error.is_monotonic_decreasing
    for symbol in ("O", "F", "Fe"):
        element_rows = rows[rows.index.str.contains(rf"{symbol}\d")]
        expected = [
            len(element_rows),
            element_rows.error.mean(),
            (element_rows.prediction - element_rows.Cp).mean(),
        ]
        assert list(by_element.loc[symbol, ["rows", "error", "bias"]]) == pytest.approx(expected)
    expected = rows.error.groupby(pd.qcut(rows.Cp, 5), observed=True).mean()
    np.testing.assert_allclose(harness.error_by(runs, "label").error, expected)
    (count_row,) = harness.error_by(runs, "element-count").itertuples()
    assert (count_row.group, count_row.rows, count_row.error) == (
        "2",
        120,
        pytest.approx(rows.error.mean()),
    )
    with pytest.raises(harness.InputError, match="Did you mean 'element'"):
        harness.error_by(runs, "elements")


def test_error_analysis_uses_labeled_rows_and_class_names():
    table = make_compound_table().assign(other=lambda f: f.Cp.where(f.index % 2 == 0))
    runs = harness.run("mean", data=table, target=["Cp", "other"], folds=2)
    assert harness.error_by(runs, "label").groupby("target").rows.sum().to_dict() == {
        "cp": 120,
        "other": 60,
    }
    table["kind"] = np.where(table.index < 30, "rare", "common")
    runs = harness.run("mean", data=table, target="kind", kind="classification", folds=2)
    by_class = harness.error_by(runs, "label").set_index("group")
    assert by_class.error.to_dict() == {"common": 0, "rare": 1}
    assert set(harness.worst_rows(runs).label) == {"rare"}


class FractionFeaturizer:
    labels = ("mean oxygen", "twice oxygen", "iron fraction", "constant")

    def __call__(self, crystals):
        return crystals.fraction_matrix()[:, [8, 8, 26, 100]] * [1, 2, 1, 1]


FRACTION_SPEC = harness.FeaturizerSpec("fractions", FractionFeaturizer, needs="composition")


def run_estimator(estimator, on_demand=False):
    model = harness.sklearn_model("linear", estimator, featurizer="fractions")
    plugins = [model, dataclasses.replace(FRACTION_SPEC, on_demand=on_demand)]
    table = make_compound_table(250)
    request = {"data": table, "target": "Cp", "inputs": ["T", "noise"], "plugins": plugins}
    return harness.run(model, folds=2, **request), plugins, table


@pytest.mark.parametrize("on_demand", [False, True])
def test_importance_ranks_informative_inputs_first(on_demand):
    runs, plugins, table = run_estimator(LinearRegression(), on_demand)
    importances = harness.importance(runs, plugins=plugins).set_index("input")
    assert list(importances.index[:2]) == ["oxygen", "T"]
    assert set(importances.index[2:]) == {"noise", "iron fraction"}
    assert importances.worsening.iloc[2:].abs().max() < 0.05
    assert importances["columns"]["oxygen"] == 2
    # Permuting T adds the difference of two samples of T / 100 to the noise.
    random = np.random.default_rng(0)
    noise, samples = random.normal(0, 0.5, 10**5), random.choice(table["T"] / 100, (2, 10**5))
    expected = np.abs(noise + samples[0] - samples[1]).mean() - np.abs(noise).mean()
    assert importances.worsening["T"] == pytest.approx(expected, rel=0.1)


def test_importance_limits_the_predicted_row_count(monkeypatch):
    runs, plugins, _ = run_estimator(LinearRegression())
    sizes, predict = [], SavedModel.predict
    monkeypatch.setattr("harness.report.importance._MAX_PREDICTED_ROW_COUNT", 120)
    monkeypatch.setattr("harness.report.importance._MIN_ROWS_PER_PERMUTATION", 1)
    monkeypatch.setattr(
        SavedModel, "predict", lambda *args: sizes.append(len(args[1])) or predict(*args)
    )
    importances = harness.importance(runs, plugins=plugins)
    assert list(importances.input[:2]) == ["oxygen", "T"]
    assert sum(sizes) == 120 * (len(importances) + 1)  # one pass is unshuffled


def test_features_are_grouped_by_name_unless_there_are_too_many():
    def count_group_columns(labels):
        groups = group_columns(
            [FeatureColumn("f", n, label, None) for n, label in enumerate(labels)]
        )
        return {name: len(columns) for name, columns in groups.items()}

    labels = [
        "2-norm",
        "10-norm",
        "frac s valence electrons",
        "frac p valence electrons",
        "x_0",
        "x_1",
    ]
    assert count_group_columns(labels) == {"norm": 2, "valence electrons": 2, "x": 2}
    assert count_group_columns([f"fraction {s}" for s in harness.SYMBOLS[1:40]]) == {
        "single elements": 39
    }
    assert count_group_columns([f"{a}{b}z" for a in "abcdefghij" for b in "abcdefghij"]) == {
        "f": 100
    }


def test_retraining_uses_nested_training_rows_and_fixed_evaluation_rows(heat_request):
    log = "\n        open('fits', 'a').write(repr([train.labels.tolist(), val.labels.tolist()]) + '\\n')"
    write_plugin(("def fit(self, train, val):", "def fit(self, train, val):" + log))
    (run,) = harness.run("ridge", **heat_request)
    curve = harness.error_against_size(run, plugins=PLUGINS)
    fits = [
        [set(subset) for subset in eval(line)] for line in Path("fits").read_text().splitlines()
    ]
    (full_train, val), *subsampled = fits
    assert subsampled[0][0] < subsampled[1][0] < subsampled[2][0] < full_train
    assert all(fit[1] == val for fit in subsampled)
    assert (
        list(curve.training_rows) == [12, 24, 48, 96] == [len(f[0]) for f in (*subsampled, fits[0])]
    )
    assert curve.score.iloc[-1] == run.metrics["mae"] < curve.score.iloc[0]
    pd.testing.assert_frame_equal(harness.error_against_size(run, plugins=PLUGINS), curve)
    assert len(Path("fits").read_text().splitlines()) == 4


def test_training_size_is_skipped_if_fit_fails():
    runs, plugins, _ = run_estimator(KNeighborsRegressor(20))
    assert list(harness.error_against_size(runs, plugins=plugins).training_rows) == [32, 63, 125]


def test_nested_subsets_keep_groups_together():
    groups = np.random.default_rng(0).integers(50, size=2000)
    quarter, half = (sample_nested_subset(groups, fraction, seed=3) for fraction in (0.25, 0.5))
    assert not set(groups[half]) & set(groups[~half])
    assert half[quarter].all() and half.mean() == pytest.approx(0.5, abs=0.03)


def test_the_documented_plot_example_draws_the_runs(heat_request):
    runs = harness.run("ridge", **heat_request, folds=2, out="runs/tuned")
    page, namespace = (PROJECT_ROOT / "docs/reports.md").read_text(), {}
    exec(re.search(r"## Plots.*?```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    namespace["plt"].close(namespace["figure"])
    rows = pd.concat(run.to_frame() for run in runs).join(
        make_compound_table().set_index("formula")
    )
    points = namespace["left"].lines[0].get_xydata()
    np.testing.assert_allclose(
        sorted(points.tolist()), sorted(rows[["Cp", "prediction"]].values.tolist())
    )
    expected = harness.error_by(runs, "element").error.head(10)
    np.testing.assert_allclose([bar.get_width() for bar in namespace["right"].patches], expected)
    assert Path("errors.pdf").exists()


def test_plot_functions_draw_on_the_ax_argument():
    def draw(plot, data):
        ax = Figure().subplots()
        assert plot(data, ax=ax, **({"plugins": plugins} if data is runs else {})) is ax
        return ax

    runs, plugins, _ = run_estimator(LinearRegression())
    importance = harness.importance(runs, plugins=plugins)
    bars = draw(harness.plot_importance, importance).patches
    assert [bar.get_width() for bar in bars] == list(importance.worsening)
    sizes = harness.error_against_size(runs, [0.5], plugins=plugins)
    line = draw(harness.plot_error_against_size, sizes).lines[0]
    np.testing.assert_allclose(line.get_xydata(), sizes[["training_rows", "score"]])
    assert len(draw(harness.plot_residuals, runs).lines[0].get_xdata()) == 250
    assert draw(harness.plot_cost, runs).lines[0].get_ydata() == pytest.approx(sizes.score.iloc[-1])
    options = {"rounds": 8, "boosters": 1}
    runs = harness.run("composition-gbm", "demo-class", options=options)
    for plot in (harness.plot_roc, harness.plot_calibration):
        assert len(draw(plot, runs).lines[-1].get_xdata()) > 1
    steps = draw(harness.plot_learning_curve, runs).lines[0].get_xdata()
    assert list(steps) == [point["epoch"] for point in runs[0].curve()]


def test_plot_functions_reject_ambiguous_input(heat_request):
    runs = harness.run("mean", data="heat.csv", target=["Cp", "T"])
    ax = harness.plot_parity(runs, target="t")
    sys.modules["matplotlib.pyplot"].close(ax.figure)
    assert ax.lines[0].get_xdata().min() >= 300
    frame, both = harness.error_by(runs, "label"), runs + harness.run("ridge", **heat_request)
    for plot, data, message in [
        (harness.plot_parity, runs, "target.*cp, t"),
        (harness.plot_parity, both, "one model.*ridge"),
        (harness.plot_cost, both, "one test set"),
        (harness.plot_roc, runs, "classification"),
        (harness.plot_learning_curve, runs, "no learning curve"),
        (harness.plot_error_by, frame, "one target"),
        (harness.plot_error_by, frame.head(0), "one row"),
        (harness.plot_importance, frame, "worsening"),
    ]:
        with pytest.raises(harness.InputError, match=message):
            plot(data)
