"""Table parsing: each input yields the expected rows, or an error that names the cause."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from custom_tables import make_cubic_poscar, write_file
from harness.data.custom.config import CustomDatasetConfig
from harness.data.custom.task import build_custom_task
from harness.readers.tables import row_counts
from harness.readers.tables.crystal_tables import open_crystal_table
from harness.utils import limits, storage

BAND_GAPS = {"MgO": 7.8, "NaCl": 8.5, "ZnO": 3.25}


def read_labels(path, **flags):
    """Return the label of each row, by id."""
    config = CustomDatasetConfig(data=str(path), **{"target": "gap"} | flags)
    labels = build_custom_task(config).labels.read([])
    return dict(zip(labels.ids, labels.values[:, 0].tolist(), strict=True))


def get_error_message(path, **flags):
    with pytest.raises(harness.InputError) as exc_info:
        read_labels(path, **flags)
    return str(exc_info.value)


def write_workbook(name="t.xlsx", hidden=(), merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(name)
    return name


# A slash represents a newline.
VALID_TABLES = {
    "structure type column": "formula,gap,Structure/NaCl,8.5,rocksalt/MgO,7.8,rocksalt/ZnO,3.25,wurtzite",
    "atom count column": "atoms,formula,gap/2,NaCl,8.5/2,MgO,7.8/4,ZnO,3.25",
    "spectrum file column": "File,formula,gap/a.xy,NaCl,8.5/b.xy,MgO,7.8/c.xy,ZnO,3.25",
    "boolean cif column": "formula,cif,gap/NaCl,yes,8.5/MgO,no,7.8/ZnO,no,3.25",
    "free-text composition column": "composition,salt,gap/nominal,NaCl,8.5/nominal,MgO,7.8/EDX,ZnO,3.25",
    "Materials Project column name": "formula_pretty,gap/NaCl,8.5/MgO,7.8/ZnO,3.25",
    "substrate column": "substrate,formula,gap/Al2O3,NaCl,8.5/Al2O3,MgO,7.8/SrTiO3,ZnO,3.25",
    "arbitrary column name": "Gaps of salts/Verbindung;gap/NaCl;8,5/MgO;7,8/ZnO;3,25",
    "formulas in name column": "name,gap/NaCl,8.5/MgO,7.8/ZnO,3.25",
    "sparse name column": "name,formula,gap/halite,NaCl,8.5/,MgO,7.8/,ZnO,3.25",
    "formula-like codes": "no,ok,sg,salt,gap/S1,Y,P1,NaCl,8.5/S2,N,C2,MgO,7.8/S3,Y,P1,ZnO,3.25",
    "column name in a cell": ",salt,gap,from/0,NaCl,8.5,cif/1,MgO,7.8,file/2,ZnO,3.25,a structure b",
    "column name in a title": "Composition,nominal/formula,gap,a,b/NaCl,8.5,x,x/MgO,7.8,x,x/ZnO,3.25,x,x",
    "numeric column name": "salt,gap,300/NaCl,8.5,1/MgO,7.8,1/ZnO,3.25,1",
    "omitted trailing cell": "formula,gap,note/NaCl,8.5/MgO,7.8,bulk/ZnO,3.25",
    "multiline cell": 'formula,gap,note/NaCl,8.5,"at 300 K,/then, twice, in air"/MgO,7.8,/ZnO,3.25,',
    "multiline cell before label": 'formula,note,gap/NaCl,"one/two, three",8.5/MgO,,7.8/ZnO,,3.25',
    "literal quotes": 'formula,gap,note/NaCl,8.5,2" wafer/MgO,7.8,4" wafer/ZnO,3.25,"as grown" film',
    "space-aligned": "# formula  gap/NaCl       8.5/MgO        7.8/ZnO        3.25",
    "units row": "formula,gap/-,[eV]/NaCl,8.5/MgO,7.8/ZnO,3.25",
    "units row with missing values": "formula,gap,note/n.a.,eV,NA/NaCl,8.5/MgO,7.8/ZnO,3.25",
    "dimensionless units row": "formula,gap/,-/NaCl,8.5/MgO,7.8/ZnO,3.25",
    "powers of ten": "formula,gap/NaCl,85×10⁻¹/MgO,0.78 x 10^1/ZnO,3.25D0",
}  # fmt: skip


@pytest.mark.parametrize("case", VALID_TABLES)
def test_valid_table_is_parsed(case):
    assert read_labels(write_file(VALID_TABLES[case].replace("/", "\n"))) == BAND_GAPS


AMBIGUOUS_TABLES = [
    ('formula,gap,note/NaCl,8.5,"as grown/MgO,7.8,x', "line 2: a quote.*never closed"),
    ('formula,gap,note/NaCl,8.5,film/KCl,8.4,"/MgO,7.8,"/ZnO,3.3,x', "line 3: a quote"),
    ('note;formula;gap/film;NaCl;8,5/";KCl;8,4/x;Si;1,1/";MgO;7,8', "line 3: a quote"),
    ('formula,gap,a,b/NaCl,8.5,"thin,x/KCl,8.4,x,x/Si,1.1,"thick",x', "line 2: a quote"),
    ('formula,gap,a,b,c/Si,1,x,x,x/NaCl,8.5,"/KCl,8.4,"', "line 3: a quote"),
    ("formula,gap,eform/NaCl,-1.5/MgO,7.8,-3.1", "row 2: 2 cells.* 3 columns"),
    ("formula,gap,eform,note/MgO,7.8,-3,x/Si,1,0,x/NaCl,-1.5,film", "row 4: 3 cells.* 4 columns"),
    ("formula,a,b,gap,c,d/Si,x,x,1,no,yes/C,x,x,5,yes", "row 3: 5 cells.* 6 columns"),
    ("formula gap eform/Si 1.1 0  /NaCl   -1.5   ", "row 3: 2 cells.* 3 columns"),
    ("formula;gap/NaCl;1,250/MgO;987", "row 2: gap .*'1,250'.*comma.*thousands"),
    ("formula,gap/NaCl,8,5", "row 2: 3 cells.* 2 columns"),
    ("formula,gap,note/MgO,7.8,/NaCl,8,5,/Si,1.1,", "row 3: 4 cells.* 3 columns"),
    ("formula;gap/NaCl;1.250/MgO;987", "row 2: gap .*'1.250'.*point.*thousands"),
    ("formula\tgap/NaCl\t987/MgO\t1.250", "row 3: gap .*'1.250'.*point.*thousands"),
    ("formula;gap;T/NaCl;1.250;20,5/MgO;2.100;1", "point.*thousands"),
    ('formula,gap/NaCl,"1,234"/KCl,7', "row 2: gap .*'1,234'.*comma.*thousands"),
    ('formula,gap/NaCl,1.5/KCl,"2,5"', r"row 3: gap .*'2,5'.*'\.'.*decimal"),
    ("formula;gap/NaCl;8,5/MgO;7,8/Si;1.107", "row 4: gap .*'1.107'.*','.*decimal"),
    ("formula,gap/NaN,1/MgO,7.8", "'NaN'.*missing value.*Na1N1"),
    ("formula,gap/,high/MgO,7.8/Si,n.d.", "row 4: gap .*'n.d.'.*missing value"),
    ("formula,gap/NaCl,<1E-10/MgO,7.8", "--censored bound"),
    ("reduced,true,gap/NaCl,Na4Cl4,8.5/MgO,Mg4O4,7.8", "multiple columns.*--formula: reduced, true"),
    ("formula,salt,gap/F1,NaCl,8.5/F2,MgO,7.8", "multiple columns.*--formula: formula, salt"),
    ("formula,substrate,gap/Ti-6Al-4V,MgO,0/ZnO:2%Al,MgO,3", "--formula: formula, substrate"),
    ("sample,T,gap/a,5,1/b,5,2", "no column.*--formula: sample, T, gap"),
    ('gap,formula/8.5,"NaCl/KCl"', "multiple lines"),
    ("NaCl,8.5/MgO,7.8", "no header"),
    ("formula,gap", "no rows"),
    ("", "the file is empty"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "pattern"), AMBIGUOUS_TABLES)
def test_ambiguous_table_error_names_cause(text, pattern):
    assert re.search(pattern, get_error_message(write_file(text.replace("/", "\n"))))


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("formula;gap\nMgO;2.078\nNaCl;3.649", [2.078, 3.649]),
        ("formula;gap\nMgO;2.078\nNaCl;0", [2.078, 0]),
        ("formula,gap\nMgO,1.250\nNaCl,987", [1.25, 987]),
        ("formula;gap;T\nMgO;1.250;0.5\nNaCl;987;1", [1.25, 987]),
        ("formula;gap;T\nMgO;1.250;1.234,5\nNaCl;987;1", [1250, 987]),
        ("formula;gap\nMgO;1.250\nNaCl;987,5", [1250, 987.5]),
    ],
)
def test_decimal_separator_is_inferred_from_file(text, labels):
    assert list(read_labels(write_file(text)).values()) == labels


def test_skip_bad_rows_does_not_suppress_ambiguous_separator():
    path = write_file("formula;gap\nNaCl;1.250\nMgO;987\nSi;650")
    assert "thousands separator" in get_error_message(path, skip_bad_rows=True)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_excel_encodings_are_decoded(encoding):
    text = "id\tformula\tgap\r\nMüller, 25 °C\tNaCl\t8.5\r\nÅngström\tMgO\t7.8\r\n"
    path = write_file(text.encode(encoding), "t.txt")
    assert read_labels(path) == {"Müller, 25 °C": 8.5, "Ångström": 7.8}


@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")), st.booleans())
def test_utf8_round_trips(text, has_bom):
    assert storage.decode_text(text.encode("utf-8-sig" if has_bom else "utf-8")) == text


@given(
    st.lists(st.tuples(st.floats(-1e9, 1e9), st.text('ab ,;"\n\t')), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
)
def test_csv_writer_output_round_trips(rows, separator):
    stream = io.StringIO()
    cells = [[f"Fe{n + 1}O", f"{x:.17e}", note] for n, (x, note) in enumerate(rows)]
    csv.writer(stream, delimiter=separator).writerows([["formula", "gap", "note"], *cells])
    assert list(read_labels(write_file(stream.getvalue())).values()) == [x for x, _ in rows]


@pytest.mark.parametrize("orient", ["columns", "records", "split", "table", "index"])
def test_pandas_json_layouts_are_parsed(orient):
    frame = pd.DataFrame(
        {"formula": list(BAND_GAPS), "gap": BAND_GAPS.values()}, index=list(BAND_GAPS)
    )
    frame.to_json("t.json", orient=orient)
    assert read_labels("t.json") == BAND_GAPS


def test_json_columns_are_joined_by_key():
    content = {
        "formula": {"a": "NaCl", "b": "MgO", "c": "ZnO"},
        "gap": {"c": 3.25, "b": 7.8, "a": 8.5},
    }
    assert read_labels(write_file(json.dumps(content), "t.json")) == BAND_GAPS
    del content["gap"]["b"]
    assert "row 2: gap is empty" in get_error_message(write_file(json.dumps(content), "t.json"))


def test_hidden_sheet_is_read_only_by_name():
    header = ["formula", "gap"]
    path = write_workbook(hidden=["old"], old=[header, ["Si", 9]], new=[header, *BAND_GAPS.items()])
    assert read_labels(path) == BAND_GAPS
    assert read_labels(path, sheet="Old") == {"Si": 9}
    assert re.search("'neww'.*'new'", get_error_message(path, sheet="neww"))
    path = write_workbook(a=[header, ["Si", 9]], b=[header, ["C", 5]])
    (warning,) = open_crystal_table(Path(path)).warnings
    assert "sheet 'a'" in warning and "--sheet" in warning


def test_merged_cell_is_repeated_in_each_row():
    rows = [["formula", "gap"], [None, "eV"], ["NaCl", 8.5], [None, 8.4], ["MgO", 7.8]]
    path = write_workbook(merged=["A1:A2", "A3:A4"], data=rows)
    assert read_labels(path) == {"MgO": 7.8, "NaCl#1": 8.5, "NaCl#2": 8.4}
    assert build_custom_task(CustomDatasetConfig(data=path, target="gap")).targets[0].unit == "eV"


def test_hidden_rows_are_read_and_counted():
    book = openpyxl.load_workbook(write_workbook(data=[["formula", "gap"], *BAND_GAPS.items()]))
    book.active.row_dimensions[3].hidden = True
    book.save("t.xlsx")
    assert read_labels("t.xlsx") == BAND_GAPS
    (warning,) = open_crystal_table(Path("t.xlsx")).warnings
    assert re.search(r"Hidden rows.*t\.xlsx.* 1\b", warning)


def test_formula_and_id_flags_select_columns():
    path = write_file("no,reduced,true,gap\n007,NaCl,Na4Cl4,8.5\n1e5,MgO,Mg4O4,7.8")
    assert read_labels(path, formula="True") == {"Mg4O4": 7.8, "Na4Cl4": 8.5}
    assert read_labels(path, formula="true", id="no") == {"007": 8.5, "1e5": 7.8}
    assert re.search("'reducd'.*'reduced'", get_error_message(path, formula="reducd"))


def test_structure_column_is_detected_by_content():
    for lattice_constant in (3, 4):
        Path(str(lattice_constant)).mkdir()
        write_file(make_cubic_poscar(lattice_constant), f"{lattice_constant}/POSCAR")
    ids, crystals = harness.read_crystals(write_file("formula,relaxed\nCu,3/POSCAR\nCu,4/POSCAR"))
    assert (ids, crystals.lattices[:, 0, 0].tolist()) == (["3/POSCAR", "4/POSCAR"], [3, 4])


def test_headerless_list_keeps_first_row():
    assert harness.read_crystals(write_file("NaCl\nMgO\n", "t.txt"))[0] == ["NaCl", "MgO"]
    assert harness.read_crystals(write_file("Salts\nNaCl\nMgO\n", "t.txt"))[0] == ["NaCl", "MgO"]
    with pytest.raises(harness.InputError):
        harness.read_crystals(write_file("Xx2O\nNaCl\nMgO\nZnO\n", "t.txt"))


def test_error_summary_groups_errors_by_cause():
    rows = ["NaCl,"] * 300 + ["MgO,1"] * 900 + [f"Si,{'x' * 9000}{n}" for n in range(41)] + [",1"]
    message = get_error_message(write_file("\n".join(["formula,gap", *rows])))
    assert re.match(r"342 .* 342 of 1,242 rows", message)
    for pattern in (r"\.\.\. 300 ", r"\.\.\. 41 ", "row 1243: .*no structure", "--skip-bad-rows"):
        assert re.search(pattern, message)
    assert len(message) < 1500


@pytest.mark.parametrize("name", ["model.txt", "model.json", "model.bin"])
def test_non_table_file_error_is_truncated(name):
    weights = np.random.default_rng(0).random(10_000)
    content = {
        "model.txt": "tree\nleaf_value=" + " ".join(map(str, weights)),
        "model.json": json.dumps({str(x): [x] for x in weights}),
        "model.bin": weights.tobytes(),
    }
    assert len(get_error_message(write_file(content[name], name))) < 1500


@pytest.mark.parametrize("name", ["csv", "jsonl", "records.json", "columns.json", "split.json"])
def test_row_limit_is_checked_before_parsing(name, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_ROWS", 20)
    monkeypatch.setattr(row_counts, "_BLOCK_BYTES", 7)

    def write_table(row_count):
        frame = pd.DataFrame({"formula": "Si", "gap": range(row_count), "note": "a,\n[b],\nc"})
        if name == "csv":
            return write_file(frame.to_csv(index=False, lineterminator="\r\n"))
        orient = name.partition(".")[0].replace("jsonl", "records")
        return write_file(frame.to_json(orient=orient, lines=name == "jsonl"), f"t.{name}")

    assert len(read_labels(write_table(20))) == 20
    monkeypatch.delattr(storage, "read_text")
    assert re.search(r"(?=.*\brows?\b).*\b20\b", get_error_message(write_table(21)))
