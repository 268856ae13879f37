"""The leaderboard and every exporter reject the same leaked runs."""

import json
from pathlib import Path

import pytest

import harness
from helpers import write_plugin

MPTRJ = "SevenNet-0, trained on MPtrj (Materials Project)"
TASK_PLUGIN_SOURCE = """
import dataclasses
import harness

@harness.hookimpl
def bench_tasks():
    demo, steels = map(harness.Registry().get_task, ("demo-cv", "matbench-steels"))
    return [
        dataclasses.replace(
            steels, name="alloys", crystals=demo.crystals, labels=demo.labels, targets=demo.targets,
            splits=demo.splits, published=(), quoted=(), given_away_by=("AlloyDB",),
            export_names={"matbench": "matbench_alloys", "jarvis": "alloys"},
        )
    ]
"""
PLUGINS = ["plugin.py", "task.py"]
DESTINATIONS = ["add", "build", "jarvis", "matbench"]


def create_run(*outside_data):
    write_plugin(('needs="composition"', f'needs="composition", outside_data={outside_data}'))
    Path("task.py").write_text(TASK_PLUGIN_SOURCE)
    return harness.run("ridge", "alloys", plugins=PLUGINS)[0]


def publish_runs(destination):
    if destination == "add":
        return harness.add_results(["runs"], board="output", plugins=PLUGINS)
    if destination == "build":
        return harness.build_leaderboard("output", results="runs", plugins=PLUGINS)
    return harness.export("runs", destination, out="output", plugins=PLUGINS)


@pytest.mark.parametrize("destination", DESTINATIONS)
@pytest.mark.parametrize("overlap", [3, None])
def test_parent_overlap_is_rejected_everywhere(destination, overlap):
    path = create_run().path / "record.json"
    parent = {"path": "parent", "task": "alloys", "weights": "0", "elements": []}
    parent |= {"overlap": overlap, "shared_compositions": overlap}
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"parent": parent}))
    with pytest.raises(harness.RunError, match="parent may have trained on"):
        publish_runs(destination)
    assert not Path("output").exists()


@pytest.mark.parametrize("destination", DESTINATIONS)
@pytest.mark.parametrize("source", ["AlloyDB 2.1", "alloydb"])
def test_data_that_contains_the_labels_is_rejected_everywhere(destination, source):
    create_run(source)
    with pytest.raises(harness.RunError, match=f"{source} contains the labels of alloys"):
        publish_runs(destination)
    assert not Path("output").exists()


@pytest.mark.parametrize("source", [MPTRJ, "MPTrj"])
def test_mptrj_is_marked_on_the_leaderboard_and_rejected_by_matbench(source):
    create_run(source)
    with pytest.raises(harness.RunError, match="Matbench does not accept.*MP[tT]rj"):
        publish_runs("matbench")
    publish_runs("jarvis")
    harness.add_results(["runs"], plugins=PLUGINS)
    harness.build_leaderboard(plugins=PLUGINS)
    assert "ridge †" in Path("leaderboard/leaderboard.md").read_text()


def test_other_external_data_is_disclosed_in_a_matbench_export():
    create_run("a text corpus")
    assert "a text corpus" in (publish_runs("matbench") / "info.json").read_text()


def test_every_matbench_task_has_the_pretraining_rule():
    tasks = [entry.spec for entry in harness.Registry().list_entries("task")]
    rules = [task.export_rejected_data for task in tasks if "matbench" in task.export_names]
    assert len(rules) == 13 and all("MPtrj" in rule["matbench"] for rule in rules)


def test_rejected_run_does_not_stop_a_sweep():
    create_run("AlloyDB")
    Path("suite.toml").write_text(
        f'board = "board"\nplugins = {PLUGINS}\n'
        '[[runs]]\nmodels = ["ridge", "mean"]\ntasks = ["alloys"]'
    )
    harness.run("mean", "alloys", plugins=PLUGINS)
    leaked, clean = harness.sweep("suite.toml")
    assert (leaked.status, clean.status) == ("failed", "skipped") and "AlloyDB" in leaked.detail
    assert harness.list_runs("board").model.tolist() == ["mean"]
