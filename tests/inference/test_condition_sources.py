"""A condition or class has the same value in every file format and in `--at`."""

import io
import json

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from ase.data import chemical_symbols

import harness
from condition_models import FORMULAS, write_linear_plugin
from custom_tables import write_file


def write_frames(path, values, first_index=0):
    """Write frames whose label `y` is 10 if `doped` is True, and 0 otherwise."""
    frames = []
    for index, value in enumerate(values, start=first_index):
        atoms = bulk(chemical_symbols[20 + index], "sc", a=3)
        atoms.info = {"y": 10.0 * (value is True)} | ({} if value is None else {"doped": value})
        frames.append(atoms)
    ase.io.write(path, frames)
    return path


def train_model(data, inputs="doped", **arguments):
    plugins = write_linear_plugin()
    return harness.run(
        "linear", data=data, target="y", inputs=inputs, plugins=plugins, **arguments
    )[0]


def predict_results(run, items, **arguments):
    return harness.load_model(run, plugins=["linear.py"]).results(items, **arguments)


def write_categories(path, values, rows=slice(None)):
    """Write a table whose label is 10 for the first of `values`, and 0 for the others."""
    indices = [index % len(values) for index in range(len(FORMULAS))]
    lines = [f"{f},{values[i]},{10 * (i == 0)}" for f, i in zip(FORMULAS, indices, strict=True)]
    return write_file("\n".join(["formula,doped,y", *lines[rows]]), path)


@pytest.mark.parametrize("values", [[True, False], [True, False, "N"]])
@pytest.mark.parametrize("names", [("a.extxyz", "b.traj"), ("a.traj", "b.extxyz")])
def test_boolean_condition_has_one_category_per_truth_value(names, values):
    run = train_model(
        write_frames(names[0], values * 6), test_data=write_frames(names[1], values, 30)
    )
    assert len(run.record.conditions[0].categories) == len(values)
    assert run.record.metrics["mae"] == pytest.approx(0, abs=1e-3)
    results = predict_results(run, "Fe", at={"doped": [True, "T", np.False_, "F"]})
    assert results.columns["prediction"] == pytest.approx([10, 10, 0, 0], abs=1e-3)
    assert not any("doped" in flags for flags in results.columns["flags"])


@pytest.mark.parametrize("values", [("T", "F"), ("yes", "no"), ("1", "0")])
def test_boolean_condition_matches_across_tables(values):
    data = write_categories("a.csv", ("True", "False"), slice(-4))
    run = train_model(data, test_data=write_categories("b.csv", values, slice(-4, None)))
    assert run.record.metrics["mae"] == pytest.approx(0, abs=1e-3)
    column = predict_results(run, "ZnO", at={"doped": values}).columns["doped"]
    assert (column.dtype, column.tolist()) == (bool, [True, False])


@pytest.mark.parametrize("values", [("F", "Cl", "False"), ("F", "no"), ("F", "N", "T")])
def test_letters_that_are_not_booleans_stay_distinct(values):
    run = train_model(write_categories("a.csv", values))
    assert set(run.record.conditions[0].categories) == set(values)


@pytest.mark.parametrize(
    ("training_values", "test_name", "test_values", "expected"),
    [
        ([True, False], "b.extxyz", [True, False], {True, False}),
        ([True, False], "b.traj", [True, False], {True, False}),
        (["T", "F", "N"], "b.extxyz", ["T", "F"], {"T", "F", "N"}),
        (["Cl", "F"], "b.extxyz", ["F", "F"], {"Cl", "F"}),
        ([True, False, "mixed"], "b.traj", [True, False], {"True", "False", "mixed"}),
    ],
)
def test_extended_xyz_classes_are_booleans_only_without_other_classes(
    training_values, test_name, test_values, expected
):
    data = write_frames("a.extxyz", training_values * 6)
    test_data = write_frames(test_name, test_values, 30)
    (run,) = harness.run(
        "mean", data=data, test_data=test_data, target="doped", kind="classification"
    )
    assert set(run.record.goal.targets[0].classes) == set(map(str, expected))
    assert harness.load_model(run).predict("Fe").item() in expected


def test_at_fills_category_of_frame_without_the_key():
    run = train_model(write_frames("a.extxyz", [True, False] * 8))
    results = predict_results(run, write_frames("b.extxyz", [False, None]), at={"doped": True})
    assert results.columns["doped"].tolist() == [False, True]


@pytest.mark.parametrize("value", ["NA", " n/a ", "", None, np.nan, pd.NA])
def test_missing_value_in_at_is_the_empty_category(value):
    run = train_model(write_categories("a.csv", ("NA", "cast", "none")))
    results = predict_results(run, FORMULAS[0], at={"doped": [value, "none"]})
    assert results.columns["doped"].tolist() == ["", "none"]
    assert results.columns["prediction"] == pytest.approx([10, 0], abs=1e-3)
    assert not any("doped" in flags for flags in results.columns["flags"])


def write_nested(path, key, offset=0.0, rows=slice(None)):
    """Write records whose label is the temperature in K, stored under `key` minus `offset`."""
    records = [
        {"formula": formula, "inputs": {key: 300 + 20 * i - offset}, "y": 300 + 20 * i}
        for i, formula in enumerate(FORMULAS)
    ]
    return write_file(json.dumps(records[rows]), path)


def test_nested_condition_is_converted_in_test_data():
    test_data = write_nested("b.json", "T (°C)", 273.15, slice(-4, None))
    data = write_nested("a.json", "T (K)", rows=slice(-4))
    run = train_model(data, "inputs.T (K)", test_data=test_data)
    assert run.record.metrics["mae"] == pytest.approx(0, abs=1e-3)


def test_nested_condition_is_converted_and_takes_precedence_over_at():
    run = train_model(write_nested("a.json", "T (K)"), "inputs.T (K)")
    records = [{"formula": "ZnO", "inputs": {"note": "x"}}] * 250  # more than a column's sample
    records.append({"formula": "ZnO", "inputs": {"T (°C)": 327}})
    path = write_file(json.dumps(records), "b.json")
    results = predict_results(run, path, at={"inputs.T (K)": 400})
    assert results.columns["inputs.T (K)"][-2:].tolist() == [400, 600.15]


def test_at_converts_a_value_under_the_training_column_name(bench):
    run = train_model(write_nested("a.json", "T (K)"), "inputs.T (K)")
    at = "inputs.T (K)=327 °C,300"
    result = bench("predict", run.path, "ZnO", "--at", at, "--plugin", "linear.py")
    assert pd.read_csv(io.StringIO(result.stdout))["inputs.T (K)"].tolist() == [600.15, 300]
    with pytest.raises(harness.InputError, match="'°C', but a value has 'K'"):
        predict_results(run, "ZnO", at={"inputs.T (°C)": "300 K"})
