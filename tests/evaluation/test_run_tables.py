"""Listings with one row per run, when the folds are pooled."""

import json
from pathlib import Path

import pandas

import harness
from fold_tables import RARE_LABELS, write_labels


def test_listings_show_the_pooled_score(bench):
    request = write_labels(RARE_LABELS) | {"folds": 5}
    frame = harness.to_frame(harness.run("mean", **request))
    assert frame.balanced_accuracy.tolist() == [0.5] * 5 and frame.rocauc.tolist() == [0.5] * 5
    assert frame.pooled.all()
    flags = [f"--{name}={value}" for name, value in request.items()]
    records = json.loads(bench("run", "--model", "mean", *flags, "--json").stdout)
    assert [record["metrics"]["rocauc"] for record in records] == [0.5] * 5
    assert all(record["pooled"] and "pooled" in record["caveats"][0] for record in records)
    assert records[-1]["fold_metrics"]["balanced_accuracy"] is None
    assert harness.list_runs().score.tolist() == [0.5] * 5
    assert bench("runs", "list").stdout.count("balanced_accuracy 0.5 (pooled)") == 5
    Path("table.csv").unlink()
    assert "Cannot pool" in bench("runs", "list").stderr


def test_score_command_says_that_it_pools(bench):
    runs = harness.run("mean", folds=5, **write_labels(RARE_LABELS))
    Path("task.toml").write_text('data = "table.csv"\ntarget = "label"\nkind = "classification"\n')
    pandas.concat(run.to_frame() for run in runs).to_csv("predictions.csv")
    flags = ("--task", "task.toml", "--split", runs[0].record.split)
    assert "pooled" in bench("score", "predictions.csv", *flags).stdout
