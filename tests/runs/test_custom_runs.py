"""End-to-end runs on custom data, through the CLI and the Python API."""

import io
import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk

import harness
from condition_models import FORMULAS, METALS, write_linear_plugin
from custom_tables import write_file
from harness.data.custom import task as task_module
from harness.data.custom.config import CustomDatasetConfig
from harness.data.custom.task import build_custom_task
from harness.readers.tables.class_labels import read_classes
from helpers import write_plugin, write_table

CONDUCTIVITY = "Ionic conductivity (S cm-1)"


@pytest.fixture
def table():
    """Each compound at two temperatures. y = 6 x(O) + T / 100, and 2 more for a film."""
    rows = pd.DataFrame([(f, t) for f in FORMULAS for t in (300, 500)], columns=["formula", "T"])
    oxygen_fraction = rows.formula.map(lambda f: 2 / 3 if f.endswith("O2") else f.endswith("O") / 2)
    rows["route"] = np.random.default_rng(0).choice(["film", "bulk"], len(rows))
    rows["y"] = 6 * oxygen_fraction + rows["T"] / 100 + 2 * (rows.route == "film")
    rows["oxide"] = np.where(oxygen_fraction > 0, "Yes", "no")
    rows["lab"] = np.repeat(METALS, 8)
    rows.to_csv("t.csv", index=False)
    write_linear_plugin(use_oxygen_fraction=True)
    return rows


@pytest.fixture
def run_linear(bench):
    """Return a function that runs the linear model with `flags` and returns the records."""

    def run_command(flags):
        arguments = (
            f"run --model linear --plugin linear.py --inputs T --inputs route --json {flags}"
        )
        return json.loads(bench(*arguments.split()).stdout)

    return run_command


@pytest.fixture
def predict(bench):
    def run_predict(*arguments, code=0):
        result = bench("predict", "--plugin", "linear.py", *arguments, code=code)
        return result.stderr if code else pd.read_csv(io.StringIO(result.stdout))

    return run_predict


def test_conditions_are_learned_and_required_for_prediction(table, run_linear, predict):
    (record,) = run_linear("--data t.csv --target y --fit-all")
    predicted = predict(record["path"], "ZnO", "--at", "T=100,900", "--at", "route=Film")
    assert (predicted["T"].tolist(), predicted.prediction.tolist()) == (
        [100, 900],
        pytest.approx([6, 14]),
    )
    assert predict(record["path"], "t.csv").prediction.tolist() == pytest.approx(table.y.tolist())
    assert "--at T=" in predict(record["path"], "ZnO", code=2)


def test_run_reports_unused_columns(table, bench):
    result = bench("run", "--model", "mean", "--data", "t.csv", "--target", "y", "--inputs", "T")
    assert "route, oxide, lab" in result.output


def test_folds_test_each_row_once_and_do_not_split_groups(table, run_linear):
    records = run_linear("--data t.csv --target y --group lab --folds 5")
    test_ids = [harness.Run.open(record["path"]).ids()["test"] for record in records]
    assert sorted(sum(test_ids, [])) == sorted(f"{f}#{n}" for f in FORMULAS for n in (1, 2))
    labs = dict(zip(table.formula, table.lab, strict=True))
    assert [len({labs[name[:-2]] for name in ids}) for ids in test_ids] == [2] * 5


def test_multiple_files_and_test_data_with_log_transform(table, run_linear, predict):
    table["y"] = 10**-table.y
    table[:30].to_csv("a.csv", index=False)
    table[30:72][table.columns[::-1]].to_excel("b.xlsx", index=False)
    table[72:].assign(y=table.y * 100).to_json("c.json", orient="records", double_precision=15)
    (record,) = run_linear(
        "--data a.csv --data b.xlsx --test-data c.json --target y --transform log10"
    )
    assert record["metrics"]["mae"] == pytest.approx(2, rel=1e-4)
    assert predict(record["path"], "a.csv").prediction.tolist() == pytest.approx(
        table.y[:30].tolist(), rel=1e-9, abs=0
    )


def test_multiple_targets_with_missing_labels(table, run_linear, predict):
    table.assign(z=(-table.y).where(table.index % 3 > 0)).to_csv("t.csv", index=False)
    (record,) = run_linear("--data t.csv --target y --target z")
    assert [record["metrics"][name] for name in ("mae_y", "mae_z")] == pytest.approx(
        [0, 0], abs=1e-9
    )
    assert predict(record["path"], "t.csv").z.tolist() == pytest.approx((-table.y).tolist())


def test_class_labels_preserve_their_original_case(table, bench, predict):
    table.loc[::7, "oxide"] = table.oxide[::7].str.upper()
    table.to_csv("t.csv", index=False)
    arguments = [
        "run",
        "--model",
        "composition-gbm",
        "--data",
        "t.csv",
        "--target",
        "oxide",
        "--json",
    ]
    assert "--kind classification" in bench(*arguments, code=2).stderr
    (record,) = json.loads(bench(*arguments, "--kind", "classification").stdout)
    predicted = predict(record["path"], "MgO", "MgF2")
    assert list(predicted)[:4] == ["id", "prediction", "p_no", "p_Yes"]
    assert predicted.prediction.tolist() == ["Yes", "no"]


def test_skipped_rows_are_listed_and_keep_their_index_in_predictions(
    table, bench, run_linear, predict
):
    invalid = table.astype(object)
    invalid.loc[1, "formula"], invalid.loc[2, "T"], invalid.loc[3, "y"] = "Xx", "hot", "<3"
    invalid.to_csv("t.csv", index=False)
    arguments = ["run", "--model", "mean", "--data", "t.csv", "--target", "y", "--inputs", "T"]
    assert "3 of 80" in bench(*arguments, code=2).stderr
    summary = bench(*arguments, "--skip-bad-rows", "--censored", "bound").stdout
    assert re.search(r"\b2\b.*skipped-rows\.txt", summary)
    path = run_linear("--data t.csv --target y --skip-bad-rows")[0]["path"]
    skipped = Path(path, "skipped-rows.txt").read_text().splitlines()
    assert [line.partition(": ")[0] for line in skipped] == [f"t.csv, row {n}" for n in (3, 4, 5)]
    assert "--skip-bad-rows" in predict(path, "t.csv", code=2)
    predicted = predict(path, "t.csv", "--skip-bad-rows").prediction
    np.testing.assert_allclose(predicted, table.y.where(~table.index.isin([1, 2])))


@pytest.mark.parametrize(
    ("basis", "per", "atoms"), [("cell", "Al2Cl6", 8), ("formula-unit", "AlCl3", 4)]
)
def test_prediction_reports_its_basis(table, bench, predict, basis, per, atoms):
    table.assign(y=25 * harness.read_crystals("t.csv")[1].atom_counts).to_csv("t.csv", index=False)
    (run,) = harness.run("linear", data="t.csv", target="y", basis=basis, plugins=["linear.py"])
    predicted = predict(run.path, "Al2Cl6")
    assert (predicted.per[0], predicted.prediction[0]) == (per, pytest.approx(25 * atoms))


def test_perfect_predictions_for_repeated_formulas_have_zero_error():
    rows = "NaCl,30,test\nNaCl,10,test\nNaCl,20,test\nMgO,1,train\n"
    write_file(f"formula,y,split\n{rows}")
    write_file("id,prediction\nNaCl#1,30\nNaCl#2,10\nNaCl#3,20\n", "mine.csv")
    task = write_file('data = "t.csv"\ntarget = "y"', "task.toml")
    assert harness.score(task, "mine.csv")["metrics"]["mae"] == 0


def test_task_file_and_flags_produce_the_same_folds(table, run_linear):
    task = write_file(
        'data = "t.csv"\ntarget = "y"\ninputs = ["T", "route"]\nfolds = 3', "task.toml"
    )
    from_flags = [
        harness.Run.open(r["path"]) for r in run_linear("--data t.csv --target y --folds 3")
    ]
    from_file = harness.run("linear", task, plugins=["linear.py"])
    assert [run.ids() for run in from_file] == [run.ids() for run in from_flags]


def test_api_accepts_and_returns_dataframes(table):
    settings = {"target": "y", "inputs": ["T", "route"], "folds": 2, "plugins": ["linear.py"]}
    runs = harness.run("linear", data=table, **settings)
    rerun = harness.run("linear", data=table.copy(), **settings)
    assert [run.path for run in rerun] == [run.path for run in runs]
    inputs = pd.DataFrame({"T": [100], "route": "bulk", "cell": None}, index=["mine"])
    inputs.at["mine", "cell"] = bulk("MgO", "rocksalt", 4.2)
    predicted = harness.load_model(runs, plugins=["linear.py"]).results(inputs).to_frame()
    assert predicted.prediction.to_dict() == pytest.approx({"mine": 4})


@pytest.fixture
def tables_directory():
    directory = Path(os.environ["BENCH_DATA"], "tables")
    if not directory.is_dir():
        pytest.skip("BENCH_DATA has no tables")
    return directory


@pytest.mark.data
def test_obelix_workbook_and_csv_match_pandas(tables_directory):
    expected = pd.read_csv(tables_directory / "obelix/all.csv", dtype=str).sort_values("ID")
    labels = expected[CONDUCTIVITY].str.lstrip("<").astype(float).tolist()
    crystals = harness.read_crystals(expected["Reduced Composition"].tolist())[1]
    for name in ("all.csv", "all.xlsx"):
        flags = {"formula": "Reduced Composition", "target": CONDUCTIVITY, "censored": "bound"}
        task = build_custom_task(
            CustomDatasetConfig(data=str(tables_directory / "obelix" / name), **flags)
        )
        catalog = task.crystals.read([])
        assert (catalog.ids, catalog.crystals.compute_fingerprint()) == (
            list(expected.ID),
            crystals.compute_fingerprint(),
        )
        assert task.labels.read([]).values[:, 0].tolist() == pytest.approx(labels, rel=1e-12, abs=0)


@pytest.mark.data
def test_nist_janaf_skipped_rows_match_pandas(tables_directory):
    path = tables_directory / "nist-janaf/cp_data_demo.csv"
    frame = pd.read_csv(path)
    _, temperature, heat_capacity = frame.columns
    (run,) = harness.run(
        "mean",
        data=path,
        target=heat_capacity,
        inputs=temperature,
        basis="cell",
        minimum=0,
        skip_bad_rows=True,
    )
    invalid = frame.drop(columns=temperature).isna().any(axis=1) | (frame[heat_capacity] < 0)
    skipped = [
        line.partition(": ")[0] for line in run.read_verified_text("skipped-rows.txt").splitlines()
    ]
    assert skipped == [f"{path}, row {row + 2}" for row in frame.index[invalid]]


def test_table_is_parsed_once_per_command(bench, monkeypatch):
    calls, read_rows = [], task_module.CustomRows
    monkeypatch.setattr(
        task_module, "CustomRows", lambda config: calls.append(1) or read_rows(config)
    )
    arguments = ("--data", "gaps.csv", "--target", "gap", "--plugin", write_plugin())
    for count, factor in enumerate([1, 2], start=1):
        write_table(label_scale=factor)
        bench("run", "--model", "mean,ridge", *arguments)
        assert len(calls) == count


def test_table_can_be_a_symlink_to_a_different_file_name(bench):
    Path("gaps.csv").symlink_to(write_table("store/7f3a.csv"))
    bench("run", "--model", "mean", "--data", "gaps.csv", "--target", "gap")
    bench("leaderboard", "add", "runs")


@pytest.mark.parametrize("signs", [["-", "0", "+"], ["negative", "0", "positive"]])
def test_three_sign_classes_are_not_parsed_as_booleans(signs):
    assert sorted(read_classes(signs * 2).names) == sorted(signs)
