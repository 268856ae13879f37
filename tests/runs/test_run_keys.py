"""Runs on different rows or labels are distinct in storage, comparisons and leaderboards."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from helpers import PROJECT_ROOT, write_plugin, write_table


def update_training_label(run):
    name = run.ids()["train"][0]
    lines = Path("gaps.csv").read_text().splitlines()
    Path("gaps.csv").write_text(
        "\n".join(f"{name},1000" if x.startswith(f"{name},") else x for x in lines)
    )


def test_edited_labels_archive_the_previous_run_and_log_the_reason(bench):
    command = ("run", "--model", "mean", "--data", write_table(), "--target", "gap", "--json")
    (old,) = json.loads(bench(*command).stdout)
    update_training_label(harness.Run.open(old["path"]))
    assert "the labels differ" in bench(*command).stderr
    (archived,) = Path("runs/_replaced").rglob("mean_*")
    (current,) = Path("runs").glob("gaps-gap/mean_*")
    assert harness.Run.open(archived).metrics == old["metrics"] != harness.Run.open(current).metrics
    assert harness.load_model(archived).predict("FeO") < harness.load_model(current).predict("FeO")


def test_added_rows_archive_the_previous_run():
    for rows in (60, 70):
        harness.run("mean", data=write_table(row_count=rows), target="gap")
    assert (
        len(list(Path("runs").glob("gaps-gap/mean_*")))
        == len(list(Path("runs/_replaced").rglob("mean_*")))
        == 1
    )


def test_format_1_run_is_archived_when_rerun():
    old = shutil.copytree(
        PROJECT_ROOT / "tests/fixtures/format-1/mean",
        Path("runs/demo-cv/mean_fast_composition_0123abcd_seed0"),
    )
    (new,) = harness.run("mean", "demo-cv")
    assert list(old.parent.iterdir()) == [new.path] and list(Path("runs/_replaced").rglob(old.name))


def build_leaderboard_rows():
    harness.build_leaderboard(results="runs")
    return json.loads(Path("leaderboard/leaderboard.json").read_text())


def test_seeds_on_different_labels_have_separate_leaderboard_rows():
    request = {"data": write_table(), "target": "gap"}
    update_training_label(harness.run("mean", **request)[0])
    harness.run("mean", seeds=[1], **request)
    assert sorted(row["seeds"] for row in build_leaderboard_rows()) == [[0], [1]]


def test_seeds_of_different_code_have_separate_leaderboard_rows():
    write_plugin()
    harness.run("ridge", "demo-cv", plugins=["plugin.py"], seeds=[0, 1])
    write_plugin(("np.eye", "9 * np.eye"))
    harness.run("ridge", "demo-cv", plugins=["plugin.py"], seeds=[2])
    rows = build_leaderboard_rows()
    assert (
        sorted(row["seeds"] for row in rows) == [[0, 1], [2]]
        and rows[0]["version"] != rows[1]["version"]
    )


def test_label_rounding_error_does_not_prevent_reuse():
    assert not harness.run("mean", data=write_table(), target="gap")[0].reused
    assert harness.run("mean", data=write_table(label_scale=1 + 1e-12), target="gap")[0].reused
    assert harness.add_results(["runs"])


@given(st.integers(0, 10**6), st.sampled_from([1e-30, 1, 1e200]), st.sampled_from([3, 5000]))
def test_label_fingerprint_detects_edits_and_swaps_but_ignores_rounding(seed, unit, rows):
    from harness.data.label_fingerprint import LabelFingerprint

    rng = np.random.default_rng(seed)
    ids, labels = list(map(str, range(rows))), unit * rng.lognormal(0, 5, (rows, 1))
    fingerprint, (index, other_index) = (
        LabelFingerprint.from_labels(ids, labels),
        rng.choice(rows, 2, replace=False),
    )
    assert fingerprint.matches(
        LabelFingerprint.from_labels(ids[::-1], (labels * rng.normal(1, 1e-10, (rows, 1)))[::-1])
    )
    edited, swapped = labels.copy(), labels.copy()
    edited[index] *= 1.001
    swapped[[index, other_index]] = labels[[other_index, index]]
    assert not any(
        fingerprint.matches(LabelFingerprint.from_labels(ids, changed))
        for changed in (edited, swapped)
    )


def test_runs_on_different_files_of_the_same_name_are_not_comparable(bench):
    pbe, hse = (
        harness.run("mean", data=write_table(f"{name}/gaps.csv", label_scale=factor), target="gap")[
            0
        ]
        for name, factor in (("pbe", 1), ("hse", 1.5))
    )
    assert "labels" in bench("compare", pbe.path, hse.path, code=2).stderr
    assert len({row["test_set"] for row in build_leaderboard_rows()}) == 2


def test_custom_data_leaderboard_is_relocatable():
    Path("project").mkdir()
    os.chdir("project")
    harness.add_results(harness.run("mean", data=write_table(), target="gap"))
    os.chdir("..")
    Path("project").rename("moved")
    assert harness.build_leaderboard("moved/leaderboard") and harness.build_leaderboard(
        results="moved/runs"
    )
    assert "project" not in "".join(
        path.read_text() for path in Path("moved/leaderboard/results").rglob("*.json")
    )


def test_format_1_run_with_label_ordered_ids_verifies_and_reproduces():
    shutil.copytree(PROJECT_ROOT / "tests/fixtures/format-1-own-data", ".", dirs_exist_ok=True)
    old = harness.Run.open("run")
    assert any("#" in name for name in old.ids()["test"]) and harness.add_results([old])
    (rerun,) = harness.run("mean", data="repeats.csv", target="gap", ids_from="run")
    assert rerun.metrics == pytest.approx(old.metrics)
    assert harness.compare(old, rerun).difference == pytest.approx(0)


def test_external_predictions_with_row_ordered_ids_have_zero_error():
    shutil.copytree(PROJECT_ROOT / "tests/fixtures/format-1-own-data", ".", dirs_exist_ok=True)
    Path("task.toml").write_text('data = "repeats.csv"\ntarget = "gap"')
    test_ids = harness.run("mean", "task.toml")[0].ids()["test"]
    rows = [line.split(",") for line in Path("repeats.csv").read_text().splitlines()[1:]]
    predictions = [
        (f"{f}#{[r[0] for r in rows[: n + 1]].count(f)}", gap) for n, (f, gap) in enumerate(rows)
    ]
    Path("p.csv").write_text(
        "id,prediction\n" + "".join(f"{n},{gap}\n" for n, gap in predictions if n in test_ids)
    )
    assert harness.score("task.toml", "p.csv")["metrics"]["mae"] == 0
