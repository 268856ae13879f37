"""Matbench's tasks: their files, ids, folds and quoted scores."""

import csv
import gzip
import hashlib
import json
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pymatgen.core import Composition, Structure

import harness
from harness.data import download
from harness.utils import limits, settings
from harness_matbench import reader, rows
from helpers import PROJECT_ROOT
from synthetic_data import generate_random_structures, make_pymatgen_dict, write_matbench

FIXTURES = PROJECT_ROOT / "tests/fixtures/matbench"
FOLD_HASHES = json.loads((FIXTURES / "fold_hashes.json").read_text())
LARGE_DATASETS = ["log_gvrh", "log_kvrh", "mp_gap", "mp_is_metal", "mp_e_form"]
SMALL_DATASETS = [dataset for dataset in FOLD_HASHES if dataset not in LARGE_DATASETS]


def get_task(dataset):
    return harness.Registry().get_task(f"matbench-{dataset}".replace("_", "-"))


def get_source_file(dataset):
    return get_task(dataset).labels.files[0]


def hash_folds(folds):
    for fold in folds:
        assert not {*fold["train"]} & {*fold["test"]}
        assert len(fold["train"]) + len(fold["test"]) == sum(len(f["test"]) for f in folds)
    return hashlib.sha256("\n".join(",".join(fold["test"]) for fold in folds).encode()).hexdigest()


@pytest.mark.data
@pytest.mark.parametrize("dataset", SMALL_DATASETS)
def test_folds_match_official_folds(dataset):
    labels = reader.read_labels([download.fetch_file(get_source_file(dataset))], dataset)
    assert hash_folds(labels.splits["official"]) == FOLD_HASHES[dataset]


@pytest.mark.parametrize("dataset", LARGE_DATASETS)
def test_large_task_folds_match_official_folds(dataset):
    """Stratified folds depend on the labels. The fixture's synthetic labels were derived from the
    official folds and the number of metals, which is possible only with the correct splitter.
    """
    count = int(get_task(dataset).crystals.arguments[1])
    labels = np.zeros(count)
    if get_task(dataset).kind == "classification":
        labels = np.unpackbits(np.load(FIXTURES / f"{dataset}_stand_in.npy"), count=count) == 1
    folds = reader.build_official_folds(reader.build_row_ids(dataset, count), labels)
    assert hash_folds(folds) == FOLD_HASHES[dataset]


@pytest.mark.data
@pytest.mark.parametrize("dataset", SMALL_DATASETS)
def test_parsed_rows_match_pymatgen(dataset):
    path = download.fetch_file(get_source_file(dataset))
    catalog = reader.read_crystals([path], *get_task(dataset).crystals.arguments)
    table = json.loads(gzip.decompress(path.read_bytes()))
    assert (len(catalog.ids), catalog.without_structure) == (len(table["data"]), {})
    assert table["columns"][1] == get_task(dataset).target_list[0].name
    has_formulas = table["columns"][0] == "composition"
    for row in range(0, len(catalog.ids), 1 if has_formulas else 97):
        entry, actual = table["data"][row][0], catalog.crystals[row]
        if has_formulas:
            assert actual.composition == pytest.approx(
                {e.Z: n for e, n in Composition(entry).items()}
            )
        else:
            expected = Structure.from_dict(entry)
            assert actual.numbers.tolist() == list(expected.atomic_numbers)
            np.testing.assert_allclose(
                actual.frac_coords @ actual.lattice, expected.cart_coords, atol=1e-9
            )


@pytest.mark.data
def test_local_copy_is_validated_by_content_digest(monkeypatch, tmp_path):
    text = gzip.decompress(download.fetch_file(get_source_file("steels")).read_bytes())
    monkeypatch.setenv("BENCH_DATA", str(tmp_path))
    (copy := tmp_path / get_source_file("steels").path).parent.mkdir()
    copy.write_bytes(gzip.compress(text.replace(b"2411.5]", b"2411.50000000001]")))
    assert download.fetch_file(get_source_file("steels")) == copy
    for invalid_content in (
        gzip.compress(text.replace(b"2411.5]", b"2411.6]")),
        gzip.compress(text.replace(b"Fe0.620", b"Fe0.621")),
        gzip.compress(text[:-50]),
        gzip.compress(b'{"data": [[1, null]]}'),
        b"<html>",
    ):
        copy.write_bytes(invalid_content)
        with pytest.raises(harness.RunError, match="(?s)matbench_steels.json.gz.*content"):
            download.fetch_file(get_source_file("steels"))


def test_reader_streams_files_larger_than_the_input_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    monkeypatch.setattr(rows, "_CHUNK_LENGTH", 40_000)
    structures = list(generate_random_structures(200, magmom=math.nan))
    structures[3] = make_pymatgen_dict(["Hg"], np.zeros((1, 3)), 30 * np.eye(3))
    structures[5] = make_pymatgen_dict(["Fe", "O"], np.zeros((2, 3)), 4 * np.eye(3))
    structures[7]["sites"][0]["species"][0]["occu"] = 0.5
    path = Path("large.json.gz")
    write_matbench(path, zip(structures, range(200), strict=True), 200)
    catalog = reader.read_crystals([path], "mp_gap", "200")
    errors = catalog.without_structure
    assert errors.keys() == {"mb-mp-gap-006", "mb-mp-gap-008"}
    assert re.match(r"mb-mp-gap-006: .*1 and 2 overlap.*0\.00 Å", errors["mb-mp-gap-006"])
    assert re.match(r"mb-mp-gap-008: .*partly occupied", errors["mb-mp-gap-008"])
    site_counts = np.array([len(structure["sites"]) for structure in structures])
    assert np.flatnonzero(catalog.crystals.site_counts != site_counts).tolist() == [5, 7]
    assert catalog.crystals.get_input_type_mask("composition").all()
    assert reader.read_labels([path], "mp_gap").values.tolist() == list(range(200))


def test_reading_structures_needs_no_pymatgen():
    write_matbench(
        "a.json.gz", [[structure, 1.0] for structure in generate_random_structures(3)], 3
    )
    script = (
        "import sys; sys.modules['pymatgen'] = None\n"
        "from harness_matbench.reader import read_crystals\n"
        "assert read_crystals(['a.json.gz'], 'mp_gap', '3').crystals.site_counts.all()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.data
def test_quoted_scores_match_upstream_leaderboard():
    with (settings.get_data_directory() / "matbench/leaderboard_2026-12-26.csv").open() as stream:
        published = list(csv.DictReader(stream))
    quoted = {
        (f"matbench_{name}", q.name): q for name in FOLD_HASHES for q in get_task(name).quoted
    }
    assert len(quoted) == 225
    assert sum(len(score.metrics) for score in quoted.values()) == len(published)
    for row in published:
        score, metric = quoted[row["task"], row["algorithm"]], row["metric"]
        assert score.metrics[metric] == float(row["mean"])
        assert score.fold_deviations[metric] == float(row["std"])
        assert bool(score.outside_data) == (score.name in ("AlchemBERT", "Darwin", "gptchem"))
