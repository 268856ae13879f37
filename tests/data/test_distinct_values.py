"""Variants of one value are merged, and distinct values are not."""

import re

import pandas as pd
import pytest

import harness
from condition_models import FORMULAS, write_linear_plugin
from custom_tables import write_file
from harness.data.custom.config import CustomDatasetConfig
from harness.data.custom.rows import CustomRows


def read_column(cells, role):
    """Return the number of distinct values of a column in `role`, and the warnings."""
    lines = [f"Si,1,{cell}" for cell in cells.split() * 3]
    settings = {"target": "y", role: "x"}
    if role == "target":
        settings["kind"] = "classification"
    rows = CustomRows(
        CustomDatasetConfig(data=write_file("\n".join(["formula,y,x", *lines])), **settings)
    )
    values = {"target": rows.label_values[:, 0], "group": rows.groups}
    if role == "inputs":
        values["inputs"] = rows.conditions["x"].values
    warnings = [message for message in rows.iter_warnings() if "unused" not in message]
    return len(set(values[role])), warnings


@pytest.mark.parametrize("role", ["target", "inputs", "group"])
@pytest.mark.parametrize(
    ("cells", "expected_count", "is_ambiguous"),
    [
        ("CO Co Ni", 3, True),
        ("SiN SIn", 2, True),
        ("mPa MPa", 2, True),
        ("NO No CO", 3, True),
        ("yes Yes YES no No NO", 2, False),
        ("BCC bcc Bcc FCC", 2, False),
        ("TiO2 tio2 TIO2 ZnO", 2, False),
        ("a A b", 2, True),
    ],
)
def test_case_is_ignored_unless_it_changes_the_meaning(role, cells, expected_count, is_ambiguous):
    count, warnings = read_column(cells, role)
    assert (count, bool(warnings)) == (expected_count, is_ambiguous)


@pytest.mark.parametrize(
    ("cells", "expected_count", "is_ambiguous"),
    [
        ("F N T", 3, True),
        ("F N Y", 3, True),
        ("F N", 2, True),
        ("pass fail no", 3, True),
        ("T F Y N", 2, True),
        ("yes TRUE 1 no", 2, False),
        ("Y yes N no", 2, False),
        ("T false", 2, False),
    ],
)
def test_boolean_synonyms_are_merged_only_in_pairs(cells, expected_count, is_ambiguous):
    count, warnings = read_column(cells, "target")
    assert (count, bool(warnings)) == (expected_count, is_ambiguous)


@pytest.mark.parametrize("role", ["target", "inputs", "group"])
def test_variant_that_matches_two_values_is_rejected(role):
    with pytest.raises(harness.InputError, match="x .*'co'.*'CO'.*'Co'"):
        read_column("CO Co co", role)


def test_numeric_groups_are_compared_exactly():
    assert read_column("12345678901234567 12345678901234568 1 1.0", "group") == (3, [])
    count, (warning,) = read_column("1.1 1.10 2", "group")
    assert count == 2 and "'1.1', '1.10'" in warning


def test_ids_are_compared_exactly():
    ids = ["CO", "Co", "co", "7", "007", "7.0"]
    (run,) = harness.run(
        "mean", data=pd.DataFrame({"id": ids, "formula": FORMULAS[:6], "y": 1.0}), target="y"
    )
    assert sorted(sum(run.ids().values(), [])) == sorted(ids)


def test_categories_stay_distinct_at_prediction():
    table = pd.DataFrame({"formula": FORMULAS, "x": ["CO", "Co", "Sn", "air"] * 10})
    table["y"], plugins = [1.0, 2.0, 3.0, 4.0] * 10, write_linear_plugin()
    runs = harness.run("linear", data=table, target="y", inputs="x", plugins=plugins)
    model = harness.load_model(runs, plugins=plugins)
    columns = model.results("LiO", at={"x": ["CO", "Co", "sn", "AIR", "SN"]}).columns
    assert columns["prediction"][:4] == pytest.approx([1, 2, 3, 4])
    assert ["unseen x" in flags for flags in columns["flags"]] == [False] * 4 + [True]
    with pytest.raises(harness.InputError, match="'co'.*'CO'.*'Co'"):
        model.results("LiO", at={"x": "co"})


def test_score_keeps_classes_that_differ_in_case():
    rows = "a,Si,CO,test\nb,C,Co,test\nc,Ge,CO,train\nd,Sn,Co,train\n"
    write_file(f"id,formula,y,split\n{rows}")
    task = write_file('data = "t.csv"\ntarget = "y"\nkind = "classification"', "task.toml")
    path = write_file("id,prediction\na,CO\nb,Co\n", "mine.csv")
    assert harness.score(task, path)["metrics"]["accuracy"] == 1


def test_audit_counts_skipped_rows_by_cause(bench):
    lines = [f"{formula},{row}" for row, formula in enumerate(FORMULAS)]
    lines += ["Si,"] * 900 + [f"Si,<{row}" for row in range(80)] + [","] + ["Xx,"]
    path = write_file("\n".join(["formula,y", *lines]))
    output = bench("data", "audit", "--data", path, "--target", "y", "--skip-bad-rows").stdout
    assert len(output.splitlines()) < 40 and "--json" in output
    assert re.search(r"(?s)\b981\b.*\b901 +y is empty.*\b80 +y is '<0'", output)
    skipped = harness.audit(data=path, target="y", skip_bad_rows=True)["skipped"]
    assert skipped["count"] == len(skipped["rows"]) == 981
