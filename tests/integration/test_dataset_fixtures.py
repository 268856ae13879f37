"""Every case of fixtures/datasets/expected.json, through the command line."""

import json
import re
from pathlib import Path

import numpy as np
import pandas
import pytest

import harness
from harness.data.dataset import Dataset

FIXTURES = Path(__file__).parents[1] / "fixtures/datasets"
CASES = json.loads((FIXTURES / "expected.json").read_bytes())  # model-labelled
# The error for each case whose `refusal` or `also_right` describes one.
ERROR_PATTERNS = {
    "target-without-test-labels.csv": "second has no test label",
    "shorthand.csv": "short name or grade",
    "acronym.csv": "acronym.*tritium",
    "capital-variable.csv": "variable amount",
    "no-header.csv": "no header row.*Add one",
}


def assert_same_fractions(crystals, compositions):
    expected = np.zeros((len(compositions), len(harness.SYMBOLS)))
    for row, composition in zip(expected, compositions, strict=True):
        row[list(map(harness.SYMBOLS.index, composition))] = list(composition.values())
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(crystals.fraction_matrix(), expected, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_dataset_has_the_expected_result(name, bench, tmp_path, monkeypatch):
    case = CASES[name]
    monkeypatch.chdir(FIXTURES)
    arguments = [*case["args"], "--out", tmp_path, "--json"]
    if "refusal" in case or "output_must" in case:
        message = bench(*arguments, code=2).stderr
        assert re.search(ERROR_PATTERNS[name], message) and "groups" not in message
        if ids := case.get("refusal", {}).get("ids"):
            table = pandas.read_csv(name)
            rows = [int(number) - 2 for number in re.findall(r", row (\d+):", message)]
            assert table.id[rows].tolist() == ids
        return
    document = json.loads(bench(*arguments).stdout)[0]
    run = harness.Run.open(document["path"])
    assert sum(map(len, run.ids().values())) == case["rows"]
    for metric in case.keys() & {"balanced_accuracy", "f1", "mae", "rmse", "r2"}:
        assert document["metrics"][metric] == pytest.approx(case[metric], abs=1e-4)
    dataset = Dataset(run.record.origin.load_task(harness.Registry()))
    compositions = case.get("compositions")
    if isinstance(compositions, dict):
        assert_same_fractions(dataset.get_crystals(list(compositions)), list(compositions.values()))
    elif compositions:
        # The data set is sorted by id, so pair the rows by their labels, which are distinct.
        ids = sorted(
            dataset.labels.ids, key=lambda row_id: dataset.labels.get_values([row_id]).item()
        )
        np.testing.assert_allclose(dataset.labels.get_values(ids)[:, 0], sorted(case["labels"]))
        expected = [compositions[index] for index in np.argsort(case["labels"])]
        assert_same_fractions(dataset.get_crystals(ids), expected)
