"""Intervals are calibrated only on rows that do not duplicate a training row."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk

import harness
from harness.runs.run_directory import compute_checksums
from helpers import make_options_edit, write_plugin
from spy_model import ANIONS, CATIONS, make_spy_table, read_and_clear_spy_log, write_spy_plugin

NEAREST_NEIGHBOR_PLUGIN = """
import numpy as np
import harness
from scipy.spatial import KDTree

class Nearest(harness.RegressionModel):
    class Options(harness.RegressionOptions):
        def wants_validation(self):
            return False

    def fit(self, train, val):
        self.x, self.y = train.crystals.fraction_matrix(), train.labels

    def predict(self, crystals):
        return self.y[KDTree(self.x).query(crystals.fraction_matrix())[1]]

    def save(self, directory):
        np.savez(directory / "fit.npz", x=self.x, y=self.y)

    def load(self, directory):
        vars(self).update(np.load(directory / "fit.npz"))

@harness.hookimpl
def bench_models():
    return [harness.ModelSpec("nearest", Nearest, needs="composition")]
"""


@pytest.fixture
def compounds():
    """1,000 distinct compositions with labels that are pure noise."""
    rng = np.random.default_rng(0)
    formulas = rng.permutation(
        [f"{c}{n}{a}7" for c in CATIONS for a in ANIONS for n in range(1, 6)]
    )
    return pd.DataFrame({"formula": formulas, "y": rng.normal(size=len(formulas))})


def predict_after_run(new_rows, **arguments):
    Path("nearest.py").write_text(NEAREST_NEIGHBOR_PLUGIN)
    runs = harness.run("nearest", target="y", plugins=["nearest.py"], **arguments)
    return harness.load_model(runs, plugins=["nearest.py"]).results(list(new_rows.formula))


def compute_coverage(results, labels):
    return np.mean((results.columns["lower"] <= labels) & (labels <= results.columns["upper"]))


def test_duplicate_test_rows_do_not_narrow_the_interval(compounds):
    train, new = compounds[:300], compounds[450:]
    results = predict_after_run(
        new, data=train, test_data=pd.concat([train] * 5 + [compounds[300:450]])
    )
    expected = predict_after_run(new, data=train, test_data=compounds[300:450])
    widths = [r.columns["upper"] - r.columns["lower"] for r in (results, expected)]
    np.testing.assert_allclose(*widths)
    assert compute_coverage(results, new.y) > 0.8  # 150 calibration rows give ± 0.03


def test_duplicates_in_other_groups_do_not_narrow_the_interval(compounds):
    table, new = pd.concat([compounds[:150]] * 3 + [compounds[150:300]]), compounds[300:]
    table = table.assign(paper=range(len(table))).reset_index(drop=True)
    results = predict_after_run(new, data=table, group="paper", folds=5)
    assert compute_coverage(results, new.y) > 0.8


@pytest.mark.parametrize("novel_count", [0, 8])
def test_too_few_novel_rows_give_no_interval_and_the_reason(compounds, novel_count):
    test_rows = compounds[200 : 300 + novel_count]
    results = predict_after_run(compounds[500:], data=compounds[:300], test_data=test_rows)
    assert "lower" not in results.columns
    assert "100 held-out rows duplicate a training row" in results.messages[0]


def test_formula_that_repeats_a_training_structure_is_a_duplicate():
    train = pd.DataFrame({"structure": [bulk("Cu"), bulk("Ag"), bulk("Au")], "y": range(3)})
    test = pd.DataFrame({"formula": ["Cu", "Au", "Pt"], "y": range(3)})
    assert harness.run("mean", data=train, test_data=test, target="y")[0].record.copies.count == 2


@pytest.mark.parametrize("novel_count", [0, 5])
def test_model_validates_only_on_novel_rows(novel_count):
    table = make_spy_table(0).drop_duplicates("composition")
    train, novel = table[:60].assign(split="train"), table[60:80]
    val = pd.concat([train[:20], novel[:novel_count]]).assign(split="val")
    table = pd.concat([train, val, table[80:].assign(split="test")])[["formula", "y", "split"]]
    harness.run("spy", data=table.reset_index(drop=True), target="y", plugins=[write_spy_plugin()])
    (entry,) = read_and_clear_spy_log()
    assert len(entry["val"]) == (novel_count or 6) and not set(entry["val"]) & set(entry["train"])


def test_model_groups_join_duplicate_structures_but_not_polymorphs():
    cells = [bulk("Cu", a=3.6), bulk("Cu", a=3.601, cubic=True), bulk("Cu", "bcc", a=2.857)]
    table = pd.DataFrame(
        {"structure": cells, "y": range(3), "paper": list("abc"), "id": list("abc")}
    )
    plugin = write_plugin(
        (
            "        x = ",
            "        self.context.notes['groups'] = train.groups.tolist()\n        x = ",
        ),
        make_options_edit("def wants_validation(self): return False"),
    )
    (run,) = harness.run(
        "ridge", data=table, target="y", group="paper", fit_all=True, plugins=[plugin]
    )
    groups = dict(zip(run.ids()["train"], run.record.notes["groups"], strict=True))
    first, duplicate, polymorph = (groups[name] for name in sorted(groups))
    assert first == duplicate != polymorph


def test_intervals_of_auto_cover_new_rows_when_duplicates_span_groups(compounds):
    table, new = pd.concat([compounds[:120]] * 4, ignore_index=True), compounds[300:]
    table["paper"] = table.index
    runs = harness.run(
        "auto",
        data=table,
        target="y",
        group="paper",
        fit_all=True,
        options={"learners": ["kernel"]},
    )
    assert compute_coverage(harness.load_model(runs).results(list(new.formula)), new.y) > 0.8


def test_stored_intervals_that_were_calibrated_on_duplicates_give_a_warning(compounds):
    (run,) = harness.run("mean", data=compounds[:300], test_data=compounds[200:400], target="y")
    expected = harness.load_model(run).results("NaCl")
    sketches = json.loads((run.path / "held-out-errors.json").read_text())
    del sketches["y"]["duplicates"]
    (run.path / "held-out-errors.json").write_text(json.dumps(sketches))
    record = run.record.model_copy(update={"files": compute_checksums(run.path)})
    (run.path / "record.json").write_text(record.model_dump_json())
    results = harness.load_model(run.path).results("NaCl")
    assert results.columns["lower"] == expected.columns["lower"]
    assert "too narrow" in results.messages[0] and "too narrow" not in str(expected.messages)


def test_rows_that_the_parent_run_trained_on_do_not_calibrate(compounds):
    plugins = [write_plugin(("    def fit", "    fine_tunes = True\n\n    def fit"))]
    (parent,) = harness.run("ridge", data=compounds[:100], target="y", plugins=plugins)
    tables = {"data": compounds[100:200], "target": "y"}
    tables["test_data"] = compounds[compounds.formula.isin(parent.ids()["train"])]
    runs = harness.run("ridge", **tables, init_from=parent, plugins=plugins)
    results = harness.load_model(runs, plugins=plugins).results("NaCl")
    assert "lower" not in results.columns and "80 held-out rows duplicate" in results.messages[0]
