"""A condition's unit is recorded, and another unit is converted or rejected."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import constants

import harness
from condition_models import FORMULAS, write_linear_plugin
from custom_tables import write_file

KELVINS = np.arange(len(FORMULAS)) * 20.0 + 300


def write_measurements(path="t.csv", header="T", unit="K", values=KELVINS, rows=slice(None)):
    """Write a table whose label is the temperature in K. `unit` goes in a units row."""
    lines = [f"{f},{x},{y}" for f, x, y in zip(FORMULAS, values, KELVINS, strict=True)][rows]
    units_row = [f",{unit},"] if unit else []
    return write_file("\n".join([f"formula,{header},y", *units_row, *lines]), path)


def train_model(header="T", unit="K", **arguments):
    arguments = {"data": write_measurements(header=header, unit=unit)} | arguments
    return harness.run(
        "linear", target="y", inputs=header, plugins=write_linear_plugin(), **arguments
    )[0]


def predict_results(run, items, **arguments):
    return harness.load_model(run, plugins=["linear.py"]).results(items, **arguments)


def test_predict_command_converts_celsius_in_units_row(bench):
    path = write_file("formula,T\n,°C\nZnO,327\n", "new.csv")
    result = bench("predict", train_model().path, path, "--plugin", "linear.py")
    row = pd.read_csv(io.StringIO(result.stdout)).iloc[0]
    assert (row["T"], row.prediction) == pytest.approx((600.15, 600.15))
    assert "from °C to K" in result.stderr


@pytest.mark.parametrize(
    ("trained", "table", "expected"),
    [
        (("T", "K"), "T (°C)/ZnO,327", 600.15),
        (("T (K)", ""), "T [℃]/ZnO,327", 600.15),
        (("T (K)", ""), "T/,deg C/ZnO,327", 600.15),
        (("T/K", ""), "T (F)/ZnO,100", constants.convert_temperature(100, "F", "K")),
        (("T ($^\\circ$C)", ""), "T (K)/ZnO,600", 326.85),
        (("P (MPa)", ""), "P (mPa)/ZnO,4e11", 400),
        (("P", "kPa"), "P/,atm/ZnO,4", 4 * constants.atm / 1000),
        (("d ($\\mu$m)", ""), "d (mm)/ZnO,0.4", 400),
        (("time", "min"), "time/,h/ZnO,10", 600),
        (("T", "K"), "T/ZnO,327", 327),
        (("x", "mol per kg"), "x/,molperkg/ZnO,327", 327),
    ],
)
def test_prediction_table_is_converted_to_training_unit(trained, table, expected):
    path = write_file("formula," + table.replace("/", "\n"), "new.csv")
    results = predict_results(train_model(*trained), path)
    assert results.columns["prediction"] == pytest.approx([expected])


@pytest.mark.parametrize(
    ("trained", "table", "pattern"),
    [
        (("T", "K"), "T/,GPa/ZnO,3", "'GPa'.*'K'"),
        (("x (wt%)", ""), "x (at%)/ZnO,3", "'at%'.*'wt%'"),
        (("ΔT", "K"), "ΔT/,°C/ZnO,3", "'°C'.*'K'"),
        (("content (K)", ""), "content (C)/ZnO,3", "'C'.*'K'"),
        (("T (K)", ""), "T (K)/,°C/ZnO,3", "'K'.*'°C'"),
        (("T", "K"), "T (°C),T (°F)/ZnO,3,4", r"T \(°C\).*T \(°F\)"),
    ],
)
def test_uncertain_conversion_is_rejected_with_both_units(trained, table, pattern):
    path = write_file("formula," + table.replace("/", "\n"), "new.csv")
    with pytest.raises(harness.InputError, match=pattern):
        predict_results(train_model(*trained), path, skip_bad_rows=True)


def test_at_values_are_converted_or_rejected():
    run = train_model()
    for at in ({"T": "327 °C"}, {"T (°C)": 327}, {"T": ["600.15K"]}, {"T": 600.15}):
        assert predict_results(run, "ZnO", at=at).columns["T"].tolist() == [600.15]
    for at, pattern in [
        ({"T": "3 GPa"}, "'GPa'.*'K'"),
        ({"T": ["25", "100 °C"]}, "every value"),
        ({"T (K)": "3 °C"}, "'K'.*'°C'"),
        ({"T": 300, "T (°C)": 27}, "more than once"),
    ]:
        with pytest.raises(harness.InputError, match=pattern):
            predict_results(run, "ZnO", at=at)


def test_run_without_unit_cannot_convert():
    run = train_model(unit="")
    with pytest.raises(harness.InputError, match="'°C'.*no unit"):
        predict_results(run, "ZnO", at={"T": "327 °C"})
    results = predict_results(run, write_file("formula,T\n,°C\nZnO,327\n", "new.csv"))
    assert any("°C" in message and "no unit" in message for message in results.messages)


def test_data_files_and_test_data_are_converted():
    fahrenheit = constants.convert_temperature(KELVINS, "K", "F")
    data = [
        write_measurements("a.csv", rows=slice(15)),
        write_measurements("b.csv", "T", "°C", KELVINS - 273.15, slice(15, 30)),
    ]
    test_data = write_measurements("c.csv", "T (°F)", "", fahrenheit, slice(30, None))
    run = train_model(data=data, test_data=test_data)
    assert run.metrics["mae"] == pytest.approx(0, abs=1e-6)
    assert run.record.conditions[0].unit == "K"
    assert not any("unused" in remark for remark in run.record.remarks)
    with pytest.raises(harness.InputError, match="d.csv.*no unit.*K.*°C"):
        train_model(data=data, test_data=write_measurements("d.csv", unit=""))
    with pytest.raises(harness.InputError, match="d.csv.*'eV'.*'K'"):
        train_model(data=data, test_data=write_measurements("d.csv", unit="eV"))


def test_run_is_not_reused_after_its_units_row_changes():
    train_model(unit="K")
    assert train_model(unit="K").reused
    assert train_model(unit="°C").record.conditions[0].unit == "°C"


@pytest.mark.parametrize("header", ["content (C)", "x (Fe/Ni)"])
def test_units_row_overrides_a_qualifier_in_the_name(header):
    assert train_model(header, "wt%").record.conditions[0].unit == "wt%"
