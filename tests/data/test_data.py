"""Splits, scores, audits and prepared caches of the built-in datasets."""

import csv
import io
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Structure

import harness
from harness.crystals.formula.parser import format_unambiguous_formula
from harness.data.dataset import Dataset
from harness.data.splitting.assignment import (
    compute_chemical_system_keys,
    compute_composition_keys,
    select_holdout_groups,
)
from harness.data.splitting.folds import Split
from harness.data.splitting.selection import add_unlabeled_pool, select_rows
from helpers import PROJECT_ROOT

RANDOM_FOREST_PREDICTIONS = (
    "jarvis/contributions/matminer_rf/"
    "AI-SinglePropertyPrediction-ph_heat_capacity-dft_3d-test-mae.csv.zip"
)


def get_data_path(path):
    return Path(os.environ["BENCH_DATA"], path)


@given(seed=st.integers(0, 10**6), name=st.sampled_from(["composition", "chemsys"]))
def test_group_holdout_is_independent_of_row_order(demo, seed, name):
    rng = np.random.default_rng(seed)
    crystals = demo.catalog.crystals.take(rng.permutation(600)[:200])
    compute_keys = (
        compute_composition_keys if name == "composition" else compute_chemical_system_keys
    )
    keys = compute_keys(crystals)
    holdout = select_holdout_groups(keys, ["test", "val"])
    subsets = [holdout.get(key) for key in keys]
    assert 20 <= subsets.count("test") <= 60 and 20 <= subsets.count("val") <= 60
    assert select_holdout_groups(rng.permutation(keys).tolist(), ["test", "val"]) == holdout


@pytest.mark.data
@pytest.mark.parametrize("name", ["chemsys", "element"])
def test_pool_excludes_held_out_systems_and_elements(jarvis, name):
    split = Split(jarvis, name)
    fold = split.folds[None]
    selection = select_rows(split, fold, "structure", requires_validation=True)
    selection = add_unlabeled_pool(split, fold, selection, "structure")
    train_crystals = jarvis.get_crystals([*selection.ids["train"], *selection.ids["pool"]])
    test_crystals = jarvis.get_crystals(selection.ids["test"])
    assert not set(compute_chemical_system_keys(train_crystals)) & set(
        compute_chemical_system_keys(test_crystals)
    )
    holdout = list(map(harness.SYMBOLS.index, selection.split_parameters.get("test_elements", [])))
    assert (
        bool(holdout) == (name == "element") and not np.isin(train_crystals.elements, holdout).any()
    )


@pytest.mark.data
def test_all_90_published_scores_are_reproduced():
    tasks = {e.spec.target_list[0].name: e.spec for e in harness.Registry().list_entries("task")}
    rows = list(
        csv.DictReader(get_data_path("jarvis/published_scores.csv").read_text().splitlines())
    )
    assert len(rows) == 90
    for row in rows:
        task = tasks[row["property"]]
        (entry,) = (entry for entry in task.published if entry.name == row["contribution"])
        mae = harness.score(task.name, get_data_path(entry.file.path))["metrics"]["mae"]
        assert round(mae, 4) == float(row["published_mae"])


@pytest.mark.data
def test_score_command_reports_mad(bench):
    report = json.loads(
        bench(
            "score", "--task", "jarvis-cv", get_data_path(RANDOM_FOREST_PREDICTIONS), "--json"
        ).stdout
    )
    assert round(report["metrics"]["mad"], 3) == 40.314


@pytest.mark.parametrize(
    ("edit", "pattern"),
    [
        (lambda lines: lines[:-1], "1 of 60 test ids"),
        (lambda lines: [*lines, "emt-999,1"], "row 62: .*'emt-999'"),
        (lambda lines: [*lines, lines[1]], r"row 62: .*row 2\b"),
        (
            lambda lines: [*lines[:-1], lines[-1].split(",")[0] + ",NaN"],
            "row 61: prediction.*'NaN'",
        ),
    ],
)
def test_score_rejects_invalid_submission(bench, edit, pattern):
    (run,) = harness.run("mean", "demo-cv")
    lines = run.read_verified_text("predictions.csv").splitlines()
    Path("p.csv").write_text("\n".join(edit(lines)))
    assert re.search(pattern, bench("score", "--task", "demo-cv", "p.csv", code=2).stderr)


@pytest.mark.data
def test_heldout_split_matches_published_split(perov):
    split = perov.labels.splits["heldout"]
    assert sorted(map(int, split["test"]))[:5] == [11, 14, 20, 29, 41]
    train_mean = perov.labels.get_values(split["train"]).mean(axis=0)
    errors = np.abs(perov.labels.get_values(split["test"]) - train_mean).mean(axis=0)
    assert errors == pytest.approx([0.5625940568, 0.1668590591], abs=1e-10)


@pytest.mark.data
def test_perovskite_structures_match_pymatgen(perov):
    for row in list(csv.DictReader(io.StringIO(get_data_path("perov_5/test.csv").read_text())))[
        :40
    ]:
        (actual,) = perov.get_crystals([row["material_id"]])
        expected = Structure.from_str(row["cif"], "cif")
        assert actual.numbers.tolist() == list(expected.atomic_numbers)
        np.testing.assert_allclose(
            actual.to_pymatgen().distance_matrix, expected.distance_matrix, atol=1e-3
        )


@pytest.mark.data
def test_audit_reports_duplicate_ids_and_basis(bench):
    report = harness.audit("jarvis-eform")
    assert len(report["shared"]["train and test"]["ids"]) == 2
    assert report["basis"]["suggested"] == "intensive"
    assert re.search("(?i)suggest.*formula-unit", bench("data", "audit", "jarvis-cv").stdout)


@pytest.mark.data
@pytest.mark.parametrize(
    ("task", "per_cell", "basis"),
    [
        *((f"jarvis-{name}", False, "intensive") for name in ("gap", "mbj-gap", "bulk", "eform")),
        ("jarvis-cv", False, "formula-unit"),
        ("jarvis-bulk", True, "cell"),
    ],
)
def test_audit_suggests_correct_basis_for_small_tables(task, per_cell, basis):
    dataset = Dataset(harness.Registry().get_task(task))
    # Use the rows of a committed run, which every copy of the data contains.
    run_path = min(PROJECT_ROOT.glob(f"leaderboard/results/{task}/hybrid_fast_official*"))
    run_ids = harness.Run.open(run_path).ids()
    available_ids = {*run_ids["train"], *run_ids["val"], *run_ids["test"]}
    ids, rng = (
        [name for name in dataset.labels.ids if name in available_ids],
        np.random.default_rng(0),
    )
    # Modulus times atom count is a noisy extensive label, so detecting it requires more rows.
    for size in (2000, 4000) if per_cell else (50, 150, 200, 400, 2000):
        sample_ids = rng.choice(ids, size, replace=False).tolist()
        crystals = dataset.get_crystals(sample_ids)
        labels = dataset.labels.get_values(sample_ids)[:, 0] * (
            crystals.atom_counts if per_cell else 1
        )
        rows = "".join(
            f"{format_unambiguous_formula(row.composition)},{y}\n"
            for row, y in zip(crystals, labels, strict=True)
        )
        Path("custom.csv").write_text(f"formula,y\n{rows}")
        assert harness.audit(data="custom.csv", target="y")["basis"]["suggested"] == basis


def test_audit_detects_supercell_duplicate(demo):
    rows = demo.catalog.crystals.take(np.arange(30))
    supercell = harness.apply_equivalent_transform(rows.take([4]), "supercell")
    rows = harness.Crystals.concatenate([rows, supercell])
    records = [
        {
            "id": f"r{i}",
            "structure": s.as_dict(),
            "y": len(s),
            "split": "train" if i < 28 else "test",
        }
        for i, s in enumerate(rows.to_pymatgen())
    ]
    Path("custom.json").write_text(json.dumps(records))
    report = harness.audit(data="custom.json", target="y")
    assert report["shared"]["train and test"]["structures"] == ["r30"]
    assert report["basis"]["suggested"] == "cell"


def test_jarvis_reader_accepts_extra_fields_and_na():
    from harness_jarvis.reader import check_structures, read_structures

    atoms = {
        "lattice_mat": np.diag([4, 4, 8]).tolist(),
        "coords": [[2, 2, 2]],
        "elements": ["Po"],
        "cartesian": True,
    }
    extra = {
        "modes": "na",
        "elastic_tensor": [[1.0] * 6] * 6,
        "epsx": float("nan"),
        "masses": {"p": "na"},
    }
    with zipfile.ZipFile("all.zip", "w") as archive:
        entries = [
            {"jid": "A", "formula": "Po", "atoms": atoms, **extra},
            {"jid": "B", "formula": "NaN", "atoms": "na"},
        ]
        archive.writestr("all.json", json.dumps(entries))
    check_structures(Path("all.zip"))
    first, second = read_structures([Path("all.zip")]).crystals
    assert (first.frac_coords.tolist(), second.composition) == ([[0.5, 0.5, 0.25]], {7: 1, 11: 1})


@pytest.mark.data
def test_prepared_cache_needs_no_sources_or_crystal_libraries():
    options = {"epochs": 1, "pretrain_epochs": 1, "pretrain_rows": 100, "width": 16}
    harness.prepare_data("jarvis-exfoliation", "de-matinformer", options=options)
    script = (
        "import sys, harness\n"
        "sys.modules.update(dict.fromkeys(['pymatgen', 'matminer', 'jarvis', 'moyopy', 'numba', 'gemmi']))\n"
        f"harness.run('de-matinformer', 'jarvis-exfoliation', options={options}, score=False)"
    )
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"BENCH_DATA": "none"}, check=True
    )
    (run,) = harness.run("de-matinformer", "jarvis-exfoliation", options=options)
    assert "pymatgen" not in run.record.versions
