"""Stored format-2 runs can be opened, listed, verified and used for prediction."""

import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest

import harness
from format2_runs import FIXTURE_DIRECTORY, TABLE_NAME
from harness.runs.run_directory import open_runs

RECORD_CHECKS = {
    "folds": lambda record: record.folds == 2,
    "classes": lambda record: record.goal.targets[0].classes == ("black", "brown", "red"),
    "conditions": lambda record: [len(c.column_names) for c in record.conditions] == [1, 2],
    "several-targets": lambda record: [t.transform for t in record.goal.targets] == [None, "log10"],
    "tuned": lambda record: record.trials == 2 and list(record.chosen_options) == ["shrinkage"],
    "auto": lambda record: list(record.notes["auto"]["shares"]) == ["networks", "trees", "kernel"],
    "fine-tuned": lambda record: record.outside_data == ["demo-class"] and record.parent.overlap,
}


@pytest.fixture(autouse=True)
def copied_fixtures():
    shutil.copytree(FIXTURE_DIRECTORY, "elsewhere")
    for directory in [path for path in Path("elsewhere").rglob("*") if path.is_dir()]:
        (directory / ".DS_Store").touch()  # macOS Finder creates this file


@pytest.mark.filterwarnings("ignore:.*plugin")  # any edit to the plugin triggers this warning
@pytest.mark.parametrize("variant", RECORD_CHECKS)
def test_stored_run_verifies_and_reproduces_its_predictions(variant, demo):
    table = (
        pandas.read_csv(FIXTURE_DIRECTORY / TABLE_NAME)
        .set_index("formula", drop=False)
        .rename_axis(None)
    )
    runs = open_runs([f"elsewhere/{variant}"])
    for run in runs:
        assert run.record.format == 2 and RECORD_CHECKS[variant](run.record)
        ids, stored = run.predictions()
        items = table.loc[ids] if run.record.origin.own else demo.get_crystals(ids)
        predicted = harness.load_model(run).results(items).columns
        for name, values in stored.items():
            if values.dtype.kind == "f":
                np.testing.assert_allclose(predicted[name], values, rtol=1e-4)
            else:
                assert list(predicted[name]) == list(values)
    (entry,) = harness.rank_runs(runs).itertuples()
    assert entry.score == pytest.approx(np.mean([run.metrics[entry.metric] for run in runs]))


def test_stored_runs_are_listed():
    frame = harness.list_runs("elsewhere")
    assert len(frame) == 11 and set(frame.state) == {"finished"} and frame.score.notna().all()


def test_stored_leaderboard_result_builds_and_matches_its_run(bench):
    stored = [run.path for run in open_runs(["elsewhere/board/results"])]
    assert harness.add_results(["elsewhere/tuned"], board="elsewhere/board") == stored
    shutil.copytree(FIXTURE_DIRECTORY / "board", "elsewhere/board", dirs_exist_ok=True)
    bench("leaderboard", "build", "--board", "elsewhere/board")
    (row,) = pandas.read_json("elsewhere/board/leaderboard.json").itertuples()
    scores = [run.metrics["mae"] for run in open_runs(stored)]
    assert (row.trials, row.mae) == (2, pytest.approx(np.mean(scores), rel=1e-4))
