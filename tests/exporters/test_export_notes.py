"""The caveats in a submission's notes, and the link between tasks that share their labels."""

import json
from pathlib import Path

import pytest

import harness
from helpers import write_plugin

# The first two of the four test rows duplicate training rows.
TASK_PLUGIN_SOURCE = """
import numpy as np
import harness

@harness.hookimpl
def bench_tasks():
    formulas = [f"Fe{count}O" for count in [*range(1, 21), 1, 2, 21, 22]]
    ids = [f"r{row}" for row in range(24)]
    catalog = harness.Catalog(ids, harness.read_crystals(formulas)[1])
    labels = harness.Labels(ids, np.arange(24), {"given": {"train": ids[:20], "test": ids[20:]}})
    return [
        harness.TaskSpec(
            "oxides",
            harness.Source(lambda paths: catalog, ()),
            harness.Source(lambda paths: labels, ()),
            {"y": ""},
            splits=("given",),
            export_names={"matbench": "matbench_oxides", "jarvis": "oxides"},
            given_away_by=LINKED_NAMES,
        )
    ]
"""
PLUGINS = ["plugin.py", "task.py"]
METADATA_FILES = {"matbench": "info.json", "jarvis": "metadata.json"}


def create_run(*outside_data, given_away_by=()):
    write_plugin(("needs=", f"outside_data={outside_data}, needs="))
    Path("task.py").write_text(TASK_PLUGIN_SOURCE.replace("LINKED_NAMES", repr(given_away_by)))
    return harness.run("ridge", "oxides", plugins=PLUGINS)[0]


def export_notes(run, format_name):
    directory = harness.export(run, format_name, plugins=PLUGINS)
    return json.loads((directory / METADATA_FILES[format_name]).read_bytes())["notes"]


@pytest.mark.parametrize("format_name", METADATA_FILES)
def test_notes_count_duplicates_of_training_rows(format_name):
    notes = export_notes(create_run(), format_name)
    assert "2 of 4 test rows duplicate a training row. Without them, MAE is" in notes
    assert ("Outside data: none." in notes) == (format_name == "matbench")


@pytest.mark.parametrize("format_name", METADATA_FILES)
def test_notes_name_external_data_once(format_name):
    notes = export_notes(create_run("a text corpus"), format_name)
    assert "The model was also trained on a text corpus." in notes
    assert notes.count("a text corpus") == 1 and "Outside data" not in notes


@pytest.mark.parametrize(
    ("task_name", "source"),
    [
        # A fine-tuned run lists its parent's task as external data.
        ("matbench-perovskites", "perov5-heat"),
        ("matbench-perovskites", "perov5-alignment"),
        ("matbench-perovskites", "Perov-5 (Castelli et al.)"),
        ("matbench-perovskites", "cdvae/perov_5"),
        ("perov5-heat", "matbench-perovskites"),
        ("perov5-alignment", "matbench-perovskites"),
        ("perov5-heat", "matbench_perovskites"),
    ],
)
def test_perov5_and_matbench_perovskites_reject_each_other(task_name, source):
    run = create_run(source, given_away_by=harness.Registry().get_task(task_name).given_away_by)
    with pytest.raises(harness.RunError, match="contains the labels of"):
        harness.add_results([run], plugins=PLUGINS)
    with pytest.raises(harness.RunError, match="contains the labels of"):
        export_notes(run, "matbench")
