"""Reading JARVIS and Perov-5 files in their upstream formats."""

import csv
import http.server
import json
import math
import re
import threading
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.data import download
from harness.registry.specs import resolve_callable
from harness.utils import settings
from harness_jarvis.reader import read_structures
from synthetic_data import make_jarvis_entry, write_jarvis

SMALL_MODEL_OPTIONS = ["epochs=1", "pretrain_epochs=1", "width=16", "feed_forward=16"]


def drop_key(entry, key):
    return {name: value for name, value in entry.items() if name != key}


def make_invalid_entries():
    """Return (entry, pattern of its error message) pairs."""
    incomplete = make_jarvis_entry("no-lattice")
    del incomplete["atoms"]["cartesian"]
    return [
        (make_jarvis_entry("overlap", coords=[[0, 0, 0], [0.01, 0, 0]]), "atoms 1 and 2 overlap"),
        (
            make_jarvis_entry("flat", lattice_mat=[[4, 0, 0], [0, 4, 0], [4, 4, 0]]),
            "flat|degenerate|volume",
        ),
        (
            make_jarvis_entry("thin", lattice_mat=np.diag([4, 4, 1e-3]).tolist()),
            "flat|degenerate|volume",
        ),
        (make_jarvis_entry("nan", coords=[[0, 0, 0], [math.nan, 0, 0]]), "finite"),
        (make_jarvis_entry("empty", coords=[], elements=[]), ""),
        (make_jarvis_entry("short", coords=[[0, 0, 0]]), ""),
        (make_jarvis_entry("null", elements=None), ""),
        (make_jarvis_entry("na") | {"atoms": "na"}, "no atoms"),
        (drop_key(make_jarvis_entry("absent"), "atoms"), "no atoms"),
        (incomplete, ""),
        (
            make_jarvis_entry("dropped-1", elements=["Xx", "Cl"]) | {"formula": "XxCl"},
            "'Xx'",
        ),
        (
            make_jarvis_entry("dropped-2", elements=["Og", "Cl"]) | {"formula": "OgCl"},
            "data for Og",
        ),
        ({"jid": "dropped-3"}, "no atoms"),
    ]


def test_invalid_jarvis_entries_do_not_affect_valid_entries():
    valid = [make_jarvis_entry("good"), drop_key(make_jarvis_entry("no-formula"), "formula")]
    without_id = [drop_key(make_jarvis_entry("x"), "jid"), None, {"jid": None}]
    write_jarvis(
        path := Path("all.json.zip"), [*(e for e, _ in make_invalid_entries()), *without_id, *valid]
    )
    catalog = read_structures([path])
    assert len(catalog.without_structure) == len(make_invalid_entries())
    for entry, pattern in make_invalid_entries():
        assert catalog.without_structure[entry["jid"]].startswith(entry["jid"])
        assert re.search(
            pattern, catalog.without_structure[entry["jid"]].removeprefix(entry["jid"])
        )
        assert (entry["jid"] in catalog.ids) != entry["jid"].startswith("dropped")
    assert {row.formula for row in catalog.crystals} == {harness.to_crystal("NaCl").formula}
    assert np.array(catalog.ids)[catalog.crystals.site_counts > 0].tolist() == [
        "good",
        "no-formula",
    ]


def create_jarvis_data(monkeypatch, task, row_count, invalid_index=None):
    """Create a data directory with synthetic structures for the first `row_count` ids of each subset."""
    spec = harness.Registry().get_task(task)
    labels, directory = download.fetch_file(spec.labels.files[0]), Path("data").resolve()
    (copy := directory / spec.labels.files[0].path).parent.mkdir(parents=True)
    copy.write_bytes(labels.read_bytes())
    with zipfile.ZipFile(labels) as archive:
        subsets = json.loads(archive.read(archive.namelist()[0]))
    # A heat capacity needs enough atoms to stay within its bound.
    entries = [
        make_jarvis_entry(name, 1 + int(label / 20) if task == "jarvis-cv" else 1 + index % 3)
        for subset in subsets.values()
        for index, (name, label) in enumerate(list(subset.items())[:row_count])
    ]
    if invalid_index is not None:
        entries[invalid_index]["atoms"]["coords"][1] = [0, 0, 0]
    write_jarvis(
        directory / spec.crystals.files[0].path, entries + [e for e, _ in make_invalid_entries()]
    )
    monkeypatch.setenv("BENCH_DATA", str(directory))
    return entries


def run_matinformer(bench, task, *arguments, code=0):
    flags = [argument for assignment in SMALL_MODEL_OPTIONS for argument in ("--set", assignment)]
    return bench("run", "--model", "matinformer", "--task", task, *flags, *arguments, code=code)


@pytest.mark.data
def test_matinformer_ignores_unlabeled_invalid_entries(bench, monkeypatch):
    create_jarvis_data(monkeypatch, "jarvis-exfoliation", None)
    assert "mae" in run_matinformer(bench, "jarvis-exfoliation", "--json").stdout


@pytest.mark.data
def test_labeled_invalid_entry_is_reported_and_skipped_with_partial(bench, monkeypatch):
    invalid_id = create_jarvis_data(monkeypatch, "jarvis-cv", 40, invalid_index=7)[7]["jid"]
    message = run_matinformer(bench, "jarvis-cv", code=2).stderr
    assert f"{invalid_id}: atoms 1 and 2 overlap" in message and "dropped-1" not in message
    run_matinformer(bench, "jarvis-cv", "--partial")
    (run,) = Path("runs/jarvis-cv").glob("matinformer*")
    assert len(harness.Run.open(run).ids()["train"]) == 39


@pytest.mark.data
def test_perov5_is_fetched_from_a_mirror(bench, monkeypatch, tmp_path):
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=settings.get_data_directory())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.delenv("BENCH_OFFLINE")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("BENCH_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("BENCH_DATA", str(tmp_path / "data"))
        try:
            bench("data", "fetch", "perov5-heat")
        finally:
            server.shutdown()
    assert {path.stem for path in Path("data/perov_5").glob("*.csv")} == {"train", "val", "test"}


@pytest.mark.data
@pytest.mark.parametrize("part", [1, 2], ids=["val", "test"])
def test_perov5_content_check_ignores_only_unused_columns(part, monkeypatch, tmp_path):
    file = harness.Registry().get_task("perov5-heat").labels.files[part]
    with download.fetch_file(file).open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    monkeypatch.setenv("BENCH_DATA", str(tmp_path))
    (copy := tmp_path / file.path).parent.mkdir()

    def write_with_changed(column, delta):
        rows[0][column] = float(rows[0][column]) + delta
        with copy.open("w", newline="") as stream:
            writer = csv.DictWriter(stream, rows[0])
            writer.writeheader()
            writer.writerows(rows)

    write_with_changed("heat_ref", 1e-15)
    assert download.fetch_file(file) == copy
    write_with_changed("heat_all", 0.02)
    with pytest.raises(harness.RunError, match=f"(?s){copy.name}.*digest"):
        download.fetch_file(file)


@pytest.mark.data
def test_builtin_task_labels_are_within_bounds(jarvis, demo):
    checked = []
    for spec in (entry.spec for entry in harness.Registry().list_entries("task")):
        target, files = spec.target_list[0], spec.labels.files
        if target.bounds == (None, None) or not all(
            isinstance(file, Path) or download.find_local_copies(file) for file in files
        ):
            continue
        paths = [file if isinstance(file, Path) else download.fetch_file(file) for file in files]
        labels = resolve_callable(spec.labels.read)(paths, *spec.labels.arguments)
        values = np.ravel(labels.values)
        if target.basis != "intensive":
            data = {"jarvis-cv": jarvis, "demo-cv": demo}[spec.name]
            ids = data.filter_by_input_type(labels.ids, "composition")
            values = np.ravel(labels.get_values(ids)) / data.get_crystals(ids).count_basis_atoms(
                target.basis
            )
        low, high = target.bounds
        assert values.min() >= low and (high is None or values.max() <= high), spec.name
        checked.append(spec.name)
    assert {"jarvis-cv", "jarvis-gap", "jarvis-mbj-gap", "matbench-dielectric"} <= set(checked)


def test_published_predictions_are_pinned_to_the_revisions_that_match_their_checksums():
    default_revisions = {
        "JARVIS-DFT": "/atomgptlab/jarvis_leaderboard/ba25c37",
        "Matbench": "/materialsproject/matbench/102cff4",
    }
    revision_overrides = {
        "atomgpt_model": "/usnistgov/jarvis_leaderboard/57afc55",
        "Darwin": "/materialsproject/matbench/936176d",
        "TPOT-Mat": "/materialsproject/matbench/936176d",
    }
    for task in (entry.spec for entry in harness.Registry().list_entries("task")):
        for entry in task.published:
            expected = revision_overrides.get(entry.name, default_revisions[task.collection])
            assert expected in entry.file.url
            assert entry.file.url.endswith(entry.file.path.partition("/")[2])


@pytest.mark.data
def test_every_upstream_prediction_file_is_registered_with_its_checksum():
    tasks = [entry.spec for entry in harness.Registry().list_entries("task")]
    registered = {download.fetch_file(entry.file) for task in tasks for entry in task.published}
    assert registered == {
        *settings.get_data_directory().glob("jarvis/contributions/*/AI-SinglePropertyPrediction-*"),
        *settings.get_data_directory().glob("matbench/benchmarks/*/results.json.gz"),
    }
