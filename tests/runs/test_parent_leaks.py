"""What a fine-tuned run inherits from its parent: validation rows, labels and condition units."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest
from test_fine_tuning import FROZEN_OPTIONS, load_weights, run_bag_model, write_compound_table

import harness

# A benchmark whose test rows are those of test.csv.
TASK_PLUGIN_SOURCE = """
import numpy as np
import harness

@harness.hookimpl
def bench_tasks():
    test = open("test.csv").read().split()
    train = [f"Cs{count}O7" for count in range(1, 13)]
    ids = [*train, *test]
    labels = harness.Labels(ids, np.arange(len(ids)), {"given": {"train": train, "test": test}})
    return [
        harness.TaskSpec(
            "oxides",
            harness.Source(lambda paths: harness.Catalog(ids, harness.read_crystals(ids)[1]), ()),
            harness.Source(lambda paths: labels, ()),
            {"y": ""},
            splits=("given",),
            export_names={"matbench": "matbench_oxides", "jarvis": "oxides"},
        )
    ]
"""
PLUGINS = ["bag.py", "task.py"]
VALIDATION_OPTIONS = {"spare_validation": True}


def train_parent():
    data = write_compound_table("old.csv", "Li Na K Fe Co Ni")
    return run_bag_model(data, options=VALIDATION_OPTIONS)


def train_child(parent, test_formulas):
    Path("test.csv").write_text("\n".join(test_formulas))
    Path("task.py").write_text(TASK_PLUGIN_SOURCE)
    return harness.run("bag", "oxides", plugins=PLUGINS, init_from=parent, out="child")[0]


def assert_rejected_everywhere(pattern):
    for publish_runs in (
        lambda: harness.add_results(["child"], board="output", plugins=PLUGINS),
        lambda: harness.build_leaderboard("output", results="child", plugins=PLUGINS),
        lambda: harness.export("child", "jarvis", out="output", plugins=PLUGINS),
        lambda: harness.export("child", "matbench", out="output", plugins=PLUGINS),
    ):
        with pytest.raises(harness.RunError, match=pattern):
            publish_runs()
    assert not Path("output").exists()


@pytest.mark.parametrize("has_intermediate_run", [False, True])
@pytest.mark.parametrize(("subset", "verb"), [("train", "trained"), ("val", "validated")])
def test_test_rows_that_an_ancestor_used_are_rejected(subset, verb, has_intermediate_run):
    parent = train_parent()
    leaked_formulas = parent.ids()[subset][:2]
    if has_intermediate_run:
        parent = run_bag_model(write_compound_table("between.csv", "Mg Ca"), init_from=parent)
    child = train_child(parent, [*leaked_formulas, "CuO"])
    assert not child.record.is_free_of_parent_overlap
    assert_rejected_everywhere(f"{verb} on 2 of the scored crystals")


def test_test_rows_of_the_parent_are_accepted():
    parent = train_parent()
    child = train_child(parent, parent.ids()["test"])
    assert harness.add_results([child], plugins=PLUGINS)


@pytest.mark.parametrize("subset", ["val", "test"])
def test_stored_run_without_a_validation_count_is_checked_against_its_parent(subset):
    parent = train_parent()
    path = train_child(parent, parent.ids()[subset][:2]).path / "record.json"
    record = json.loads(path.read_bytes())
    record["parent"].pop("validation_overlap", None)
    path.write_text(json.dumps(record))
    if subset == "val":
        assert_rejected_everywhere("validated on 2 of the scored crystals")
    else:
        assert harness.add_results(["child"], plugins=PLUGINS)


def test_rows_that_scored_the_search_of_the_parent_are_rejected():
    train_parent()
    table = pandas.read_csv("old.csv").assign(split=["train"] * 28 + ["val"] * 4 + ["test"] * 4)
    table.to_csv("old.csv", index=False)
    request = {"data": "old.csv", "target": "y", "plugins": ["bag.py"]}
    trials = harness.tune("bag", **request, grid={"learning_rate": [0.1, 0.01]}, jobs=1)
    parent = run_bag_model("old.csv", options=trials.attrs["options"], after_trials=2)
    train_child(parent, table.formula[table.split == "val"])
    assert_rejected_everywhere("validated on 4 of the scored crystals")


@pytest.mark.parametrize(("unit", "is_inherited"), [("K", True), ("°C", False)])
def test_condition_layers_are_inherited_only_with_the_same_unit(unit, is_inherited):
    def write_table(name, metals, table_unit):
        table = pandas.read_csv(write_compound_table(name, metals))[["formula", "T", "y"]]
        header, rows = table.to_csv(index=False).split("\n", 1)
        Path(name).write_text(f"{header}\n,{table_unit},\n{rows}", encoding="utf-8")
        return name

    parent = run_bag_model(write_table("old.csv", "Li Na K", "K"), inputs=["T"])
    data = write_table("new.csv", "Fe Co Ni", unit)
    child = run_bag_model(data, inputs=["T"], init_from=parent, options=FROZEN_OPTIONS)
    parent_weights, child_weights = load_weights(parent), load_weights(child)
    name = "network.conditions.layers.2.weight"
    assert child.record.conditions[0].unit == unit and np.abs(parent_weights[name]).max() > 1e-6
    assert np.allclose(child_weights[name], parent_weights[name] * is_inherited, atol=1e-9)
    name = "network.hidden.weight"
    assert np.allclose(child_weights[name], parent_weights[name])
