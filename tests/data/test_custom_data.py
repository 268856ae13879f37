"""Training and prediction on custom tables and structure files."""

import csv
import gzip
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from ase.build import bulk
from pymatgen.core import Lattice, Structure

import harness
from custom_tables import write_file
from harness.utils import limits
from helpers import write_plugin

METALS = ["Li", "Na", "K", "Mg", "Ca", "Sr", "Ti", "Fe"]
FORMULAS = [
    "Na3N",
    "Fe0.5Ni0.5",
    *(f"{metal}{anion}" for metal in METALS for anion in ("O", "F2", "S")),
]
IDS = ["007", "1e5", "NA", "=1+1", *(f"m{row}" for row in range(len(FORMULAS) - 4))]
ROWS = [
    [name, formula, f"{1 + row * 0.37:.2f}"]
    for row, (name, formula) in enumerate(zip(IDS, FORMULAS, strict=True))
]
HEADER = ["id", "formula", "band gap"]
SALT = Structure.from_spacegroup(
    225, Lattice.cubic(5.64), ["Na", "Cl"], [[0, 0, 0], [0.5, 0.5, 0.5]]
)
ALLOY = Structure(Lattice.cubic(2.9), [{"Fe": 0.5, "Ni": 0.5}], [[0, 0, 0]])


def format_csv(rows, separator=",", end="\n"):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator, lineterminator=end).writerows(rows)
    return stream.getvalue()


def write_workbook():
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [["Measured gaps"], [], HEADER, *([a, b, float(c)] for a, b, c in ROWS)]:
        sheet.append(row)
    sheet["A7"].data_type = "s"
    book.save("t.xlsx")
    return "t.xlsx"


def write_dataframe(method, name, **kwargs):
    dataframe = pd.DataFrame(ROWS, columns=HEADER).astype({"band gap": float})
    getattr(dataframe, method)(name, **kwargs)
    return name


def train_ridge(path, target="band gap"):
    return harness.run("ridge", data=path, target=target, plugins=[write_plugin()])[0]


VARIANTS = {
    "BOM and CRLF": lambda: write_file("\ufeff" + format_csv([HEADER, *ROWS], end="\r\n")),
    "decimal commas": lambda: write_file(
        format_csv([HEADER, *([a, b, c.replace(".", ",")] for a, b, c in ROWS)], ";")
    ),
    "header case": lambda: write_file(format_csv([[" ID ", "Formula ", "Band_Gap"], *ROWS])),
    "blank rows": lambda: write_file(
        format_csv([[], HEADER, *ROWS[:5], ["", "", ""], [], *ROWS[5:], []])
    ),
    "title": lambda: write_file(format_csv([["Gaps, measured; 2026"], HEADER, *ROWS])),
    "other order": lambda: write_file(
        format_csv([HEADER[::-1], *(row[::-1] for row in reversed(ROWS))])
    ),
    "tabs, gzipped": lambda: write_file(
        gzip.compress(format_csv([HEADER, *ROWS], "\t").encode()), "t.tsv.gz"
    ),
    "xlsx": write_workbook,
    "parquet": lambda: write_dataframe("to_parquet", "t.parquet"),
    "json records": lambda: write_dataframe("to_json", "t.json", orient="records"),
    "json columns": lambda: write_dataframe("to_json", "t.json"),
    "json split": lambda: write_dataframe("to_json", "t.json", orient="split"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_predictions_are_independent_of_table_format(variant):
    reference = train_ridge(write_file(format_csv([HEADER, *ROWS]), "clean.csv"))
    run = train_ridge(VARIANTS[variant]())
    expected = reference.read_verified_text("predictions.csv")
    assert run.read_verified_text("predictions.csv") == expected
    assert sorted(name for subset in run.ids().values() for name in subset) == sorted(IDS)


def test_predict_keeps_ids_as_text_and_reports_unseen_elements(bench):
    run = train_ridge(write_file(format_csv([HEADER, *ROWS])))
    shutil.move(run.path, "copy")
    result = bench("predict", "--plugin", "plugin.py", "copy", "t.csv", "UO2")
    first_column = [line.split(",")[0] for line in result.stdout.splitlines()]
    assert first_column[:5] == ["id", "007", "1e5", "NA", "'=1+1"]
    assert re.search(r"UO2: .*\bU\b", result.stderr)
    assert harness.read_crystals("t.csv")[1][0].composition == {7: 1, 11: 3}


def test_copied_run_predicts_without_data_or_cache(monkeypatch, tmp_path):
    (run,) = harness.run("matminer-rf", "demo-cv", options={"trees": 5})
    atoms = bulk("AuCu", "cesiumchloride", 3.1)
    expected = harness.load_model(run).predict(atoms)
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "empty"))
    model = harness.load_model(shutil.copytree(run.path, "copy"))
    assert model.predict([atoms, Structure.from_ase_atoms(atoms)]) == pytest.approx([*expected] * 2)
    with pytest.raises(harness.InputError, match="AuCu: .*formula.*matminer-rf.*structure"):
        model.predict("AuCu")


def test_all_row_errors_are_reported_with_location(bench):
    SALT.to("salt.cif")
    write_file("data_x\nloop_\n_a\n_b\n1\n", "broken.cif")
    write_file("x\n1.0\n3 0 0\n0 3 0\n0 0 3\n1\nDirect\n0 0 0\n", "POSCAR")
    files = ["salt.cif", "salt.cif", "salt.cif", "gone.cif", "broken.cif", "POSCAR"]
    write_file(
        format_csv(
            [["id", "file", "y"], *zip("abacde", files, ["", "high", 1, 1, 1, 1], strict=True)]
        )
    )
    message = bench("run", "--model", "mean", "--data", "t.csv", "--target", "y", code=2).stderr
    patterns = ["y is empty", "y is 'high'", "id 'a'", "gone.cif.*missing", "broken.cif: .*CIF"]
    for row, pattern in enumerate([*patterns, "POSCAR: .*element"], start=2):
        assert re.search(f"t.csv, row {row}: .*{pattern}", message)


def test_partial_occupancy_is_rejected_only_for_structure_models(bench):
    rows = [["", SALT.copy().replace_species({"Na": m}).to(fmt="cif"), 1] for m in METALS]
    write_file(format_csv([["formula", "cif", "y"], *rows, ["", ALLOY.to(fmt="cif"), 2]]))
    assert train_ridge("t.csv", "y").record.coverage.is_partial is False
    result = bench("run", "--model", "matminer-rf", "--data", "t.csv", "--target", "y", code=2)
    assert re.search("t.csv, row 10: .*occup", result.stderr)


@pytest.mark.parametrize("suffix", ["", ".cif"], ids=["CGCNN", "ALIGNN"])
def test_id_prop_directory_is_loaded(suffix):
    Path("set").mkdir()
    for row, metal in enumerate(METALS):
        SALT.copy().replace_species({"Na": metal}).to(f"set/{row:03}.cif")
    write_file(
        format_csv([f"{row:03}{suffix}", row] for row in range(len(METALS))), "set/id_prop.csv"
    )
    ids = train_ridge("set", None).ids()
    expected = [f"{row:03}" for row in range(len(METALS))]
    assert sorted(name for subset in ids.values() for name in subset) == expected


def test_task_file_uses_split_column(bench):
    subsets = ["Test", "test", *["train"] * (len(ROWS) - 2)]
    Path("set").mkdir()
    rows = [[*row, subset] for row, subset in zip(ROWS, subsets, strict=True)]
    write_file(format_csv([[*HEADER, "Split"], *rows]), "set/t.csv")
    write_file('data = "t.csv"\ntarget = "band gap"\nunit = "eV"\n', "set/gaps.toml")
    summary = bench("run", "--model", "mean", "--task", "set/gaps.toml").stdout
    assert re.search(r"band_gap.*\beV\b", summary)
    (run,) = harness.run("mean", "set/gaps.toml")
    assert (run.record.task, run.ids()["test"]) == ("gaps", ["007", "1e5"])


def test_duplicate_formulas_stay_in_one_subset():
    rows = [[formula, y] for formula in FORMULAS for y in (1, 2)]
    ids = train_ridge(write_file(format_csv([["formula", "y"], *rows])), "y").ids()
    formulas_by_subset = [
        {name.partition("#")[0] for name in ids[subset]} for subset in ("train", "val", "test")
    ]
    assert sum(map(len, formulas_by_subset)) == len(FORMULAS)


def test_structure_formats_parse_to_same_crystal():
    from jarvis.core.atoms import pmg_to_atoms

    SALT.to("plain.cif")
    SALT.to("symmetric.cif", symprec=0.01)
    SALT.copy().add_oxidation_state_by_guess().to("charged.cif")
    SALT.to("POSCAR")
    SALT.to("pymatgen.json")
    SALT.to_ase_atoms().write("frames.extxyz")
    write_file(json.dumps(pmg_to_atoms(SALT).to_dict()), "jarvis.json")
    write_file(Path("plain.cif").read_bytes().replace(b"\n", b"\r\n"), "windows.CIF")
    ids, crystals = harness.read_crystals(".")
    expected = [
        "POSCAR",
        "charged",
        "frames",
        "jarvis",
        "plain",
        "pymatgen",
        "symmetric",
        "windows",
    ]
    assert ids == expected
    assert all(x.matches(SALT) and len(x) == 8 for x in crystals.to_pymatgen())


def test_cif_parser_preserves_cell_and_site_order():
    cell = Structure(
        Lattice.from_parameters(3, 11, 4, 70, 100, 50),
        ["O", "Li"],
        [[0.33333, 0, 0], [0.8, 0.5, 0.5]],
    )
    crystal = harness.parse_cif(cell.to(fmt="cif"))
    np.testing.assert_allclose(Lattice(crystal.lattice).parameters, cell.lattice.parameters)
    assert (crystal.numbers.tolist(), crystal.frac_coords[0, 0]) == ([8, 3], 0.33333)


def test_cif_block_names_appear_in_ids_and_errors():
    blocks = [SALT.to(fmt="cif").replace("data_NaCl", f"data_{name}") for name in "abc"]
    ids, _ = harness.read_crystals(write_file("".join(blocks), "many.cif"))
    assert ids == ["many:a", "many:b", "many:c"]
    blocks[1] = blocks[1].replace("_cell_length_b", "_other")
    with pytest.raises(harness.InputError, match="many.cif, block b: .*cell"):
        harness.read_crystals(write_file("".join(blocks), "many.cif"))


def test_poscar_reader_ignores_potcar():
    SALT.to("POSCAR")
    write_file("  PAW_PBE K 06Sep2000\n TITEL  = PAW_PBE K\n End of Dataset\n", "POTCAR")
    assert harness.read_crystals("POSCAR")[1][0].formula == "Na4Cl4"


def test_archive_over_unpacked_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100)
    for name in (
        write_file(gzip.compress(format_csv([HEADER, *ROWS]).encode()), "t.csv.gz"),
        write_workbook(),
    ):
        with pytest.raises(harness.InputError, match=f"{name}.* 0 GiB"):
            harness.read_crystals(name)
