"""Runs of release 0.2.0 verify on the tables that it misread, and leaked runs are marked."""

import shutil
from pathlib import Path

import pandas
import pytest

import harness
from harness.runs.run_directory import open_runs
from released_table_runs import FIXTURE_DIRECTORY

MISREAD_CAVEATS = {
    "grades": "read as literal formulas: 'Al6061', 'ITO'",
    "grades-skipped": "read as literal formulas: 'Al6061', 'ITO'",
    "detected-column": "read as literal formulas: 'ITO'",
    "now-readable": "skipped as invalid formulas: 'MAPbI3'",
    "classes": "Values of phase that an earlier release merged: ('F', 'N')",
    "categories": "Values of gas that an earlier release merged: ('CO', 'Co', 'co')",
    "groups": "Values of site that an earlier release merged: ('CO', 'Co')",
}
LEAK_CAVEATS = {
    "leaked-group": "groups of --group paper in both the training and the test rows",
    "leaked-test-data": "rows that --test-data holds out. Repeat the run without --split",
    "leaked-given": "Move each group's rows to one subset",
}
CAVEATS = MISREAD_CAVEATS | LEAK_CAVEATS


@pytest.fixture(autouse=True)
def copied_fixtures():
    shutil.copytree(FIXTURE_DIRECTORY, ".", dirs_exist_ok=True)


def build_rows(board):
    harness.build_leaderboard(board, project_url="")
    return pandas.read_json(Path(board, "leaderboard.json"))


@pytest.mark.parametrize("name", CAVEATS)
def test_stored_result_ranks_and_compares_with_a_caveat(name):
    (run,) = open_runs(name)
    (row,) = harness.rank_runs([run]).itertuples()
    assert run.record.format == 2 and row.score == pytest.approx(run.metrics[row.metric])
    assert CAVEATS[name] in str(harness.compare(run, run))
    assert CAVEATS[name] in " ".join(build_rows(name).caveats[0])


@pytest.mark.parametrize("name", ["grades", "classes", "leaked-group"])
def test_report_has_the_caveat(name, bench):
    bench("report", name, "--out", "report")
    assert any(CAVEATS[name] in path.read_text() for path in Path("report").rglob("*.md"))


@pytest.mark.parametrize("name", MISREAD_CAVEATS)
def test_misread_run_can_be_added(name):
    assert len(harness.add_results([name], board="board")) == 1


def test_task_file_is_read_with_the_rules_of_the_stored_run():
    Path("readable.toml").write_text('data = "grades.csv"\ntarget = "gap"\nname = "grades-gap"\n')
    (run,) = open_runs("grades")
    assert harness.compare(run, run, task="readable.toml").difference == 0
    ids, columns = run.predictions()
    pandas.DataFrame({"id": ids, **columns}).to_csv("predictions.csv", index=False)
    result = harness.score("readable.toml", "predictions.csv", ids_from=run.path)
    assert result["metrics"]["mae"] == pytest.approx(run.metrics["mae"])


def test_new_run_uses_the_current_rules_on_a_board_with_a_stored_run():
    (run,) = harness.run("mean", data="oxides.csv", target="phase", kind="classification")
    harness.add_results([run], board="classes")
    assert run.record.format == 3 and run.record.goal.targets[0].classes == ("F", "N", "T")
    caveats = [" ".join(row) for row in build_rows("classes").caveats]
    assert sorted("earlier release" in text for text in caveats) == [False, True]
    with pytest.raises(harness.InputError, match="Al6061"):
        harness.run("mean", data="grades.csv", target="gap")


def test_edited_labels_still_fail_verification():
    table = pandas.read_csv("grades.csv")
    table.assign(gap=table.gap + 1).to_csv("grades.csv", index=False)
    with pytest.raises(harness.RunError, match="other labels"):
        build_rows("grades")


@pytest.mark.parametrize("name", LEAK_CAVEATS)
def test_leaked_run_is_rejected_by_add_and_export(name):
    with pytest.raises(harness.RunError, match=LEAK_CAVEATS[name]):
        harness.add_results([name], board="board")
    with pytest.raises(harness.RunError, match=LEAK_CAVEATS[name]):
        harness.export(name, "matbench")
    assert not Path("board").exists()


def test_leaked_table_of_the_default_split_is_not_the_main_table():
    runs = harness.run("mean", data="train.csv", target="gap", group="paper", split="chemsys")
    harness.add_results(runs, board="leaked-given")
    rows = build_rows("leaked-given")
    assert list(rows.split) == ["chemsys-group", "given"]
    assert "may be too good" not in " ".join(rows.caveats[0])
