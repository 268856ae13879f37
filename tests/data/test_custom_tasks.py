"""Conversion of a custom table and flags to targets, labels, conditions, groups and splits."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from pymatgen.core import Composition, Lattice, Structure

import harness
from custom_tables import make_cubic_poscar, write_file
from harness.data.conditions import Condition
from harness.data.custom.config import CustomDatasetConfig
from harness.data.custom.format1_ids import map_format1_ids
from harness.data.custom.rows import CustomRows
from harness.data.custom.task import build_custom_task, load_task_from_toml
from harness.inference.condition_inputs import ConditionReader
from harness.readers.tables import crystal_tables
from harness.readers.tables.crystal_tables import open_crystal_table, read_crystal_table
from harness.readers.tables.dataframes import convert_dataframe, save_dataframe

ALLOY = Structure(Lattice.cubic(2.9), [{"Fe": 0.5, "Ni": 0.5}], [[0, 0, 0]])


def write_lines(text, name="t.csv"):
    return write_file(text.replace("/", "\n"), name)


def load_task(data, **flags):
    task = build_custom_task(CustomDatasetConfig(data=data, **{"target": "y"} | flags))
    return task, task.labels.read([]), task.crystals.read([])


def get_error_message(data, **flags):
    with pytest.raises(harness.InputError) as exc_info:
        load_task(data, **flags)
    return str(exc_info.value)


def write_label_column(cells):
    return write_lines(
        "formula,y/" + "/".join(f"Fe{n + 1}O,{x}" for n, x in enumerate(cells.split(",")))
    )


def test_files_are_concatenated_by_column_name_with_subsets():
    first = write_lines("formula,y/NaCl,1/MgO,2", "a.csv")
    second = write_lines("Y;Split;Formula/3;val;Si/4;train;NaCl", "b.csv")
    task, labels, _ = load_task([first, second], test_data=write_lines("y,formula/5,C", "c.csv"))
    assert (task.name, task.splits) == ("a-y", ("given",))
    expected = {"NaCl#1": 1, "MgO": 2, "Si": 3, "NaCl#2": 4, "C": 5}
    assert dict(zip(labels.ids, labels.values[:, 0], strict=True)) == expected
    expected = {"train": ["MgO", "NaCl#1", "NaCl#2"], "val": ["Si"], "test": ["C"]}
    assert labels.splits["given"] == expected


def test_inconsistent_files_are_rejected():
    first = write_lines("id,formula,y/,,eV/1,NaCl,1/2,MgO,2", "a.csv")
    same_ids = write_lines("id,formula,y/1,Si,1/3,C,5", "b.csv")
    assert re.search(
        "id '1'.*a.csv", get_error_message(first, test_data=same_ids, skip_bad_rows=True)
    )
    in_mev = write_lines("formula,y/,meV/Si,1100")
    assert re.search(" eV in a.csv.* meV in t.csv", get_error_message([first, in_mev]))
    assert re.search(
        "t.csv: .*column 'y'", get_error_message([first, write_lines("formula,z/Si,1")])
    )
    assert re.search("a.csv.*twice", get_error_message(first, test_data=first))
    with_split = write_lines("formula,y,split/Si,1,test")
    assert re.search("'test'.*--test-data", get_error_message(with_split, test_data=first))


def test_multiple_targets_allow_missing_labels_and_overrides():
    path = write_lines("formula,Gap,rho/,eV,Ω m/MgO,7.8,/NaCl,n.d.,1e9/Si,1.1,640")
    config = CustomDatasetConfig(
        data=path, target="gap", minimum=0, targets={"rho": {"transform": "log10"}}
    )
    task = build_custom_task(CustomDatasetConfig.model_validate_json(config.model_dump_json()))
    assert [(t.name, t.unit, t.bounds, t.transform) for t in task.targets] == [
        ("gap", "eV", (0, None), None),
        ("rho", "Ω m", (0, None), "log10"),
    ]
    np.testing.assert_equal(task.labels.read([]).values, [[7.8, np.nan], [np.nan, 1e9], [1.1, 640]])
    assert "row 3: it has no label" in get_error_message(
        write_lines("formula,a,b/C,1,2/Si,,-"), target=["a", "b"]
    )


@pytest.mark.parametrize(
    ("target", "names"), [((), ["target_1", "target_2"]), (["a", "b"], ["a", "b"])]
)
def test_id_prop_supports_multiple_targets(target, names):
    Path("set").mkdir()
    for lattice_constant in (3, 4):
        write_file(make_cubic_poscar(lattice_constant), f"set/POSCAR-{lattice_constant}.vasp")
    write_lines("POSCAR-3.vasp,1.5,-2/POSCAR-4.vasp,2.5,-3", "set/id_prop.csv")
    task, labels, _ = load_task("set", target=target)
    assert [target.name for target in task.targets] == names
    assert labels.values.tolist() == [[1.5, -2], [2.5, -3]]
    assert load_task("set", target="target_2")[1].values.tolist() == [[-2], [-3]]


@pytest.mark.parametrize(
    ("cells", "classes", "indices"),
    [
        ("yes,Yes, YES,no,yes", ("no", "yes"), [1, 1, 1, 0, 1]),
        ("TRUE,true,1.0,FALSE,TRUE,0,FALSE", ("FALSE", "TRUE"), [1, 1, 1, 0, 1, 0, 0]),
        ("1,0,1.0,1", ("0", "1"), [1, 0, 1, 1]),
        ("metal,non-metal,Nonmetal,non-metal", ("non-metal", "metal"), [1, 0, 0, 0]),
        ("stable,unstable,stable", ("unstable", "stable"), [1, 0, 1]),
        ("FM,none,AFM,FM", ("AFM", "FM", "none"), [1, 2, 0, 1]),
        ("10,2,-1,2", ("-1", "2", "10"), [2, 1, 0, 1]),
        ("Na,K,Na", ("K", "Na"), [1, 0, 1]),
    ],
)
def test_class_labels_are_normalized(cells, classes, indices):
    task, labels, _ = load_task(write_label_column(cells), kind="classification")
    assert (task.targets[0].classes, labels.values[:, 0].tolist()) == (classes, indices)


@pytest.mark.parametrize(
    ("cells", "flags", "pattern"),
    [
        ("yes,no,yes", {}, "pass --kind classification"),
        (
            "1.5,2.5,3.1,0.2,7",
            {"kind": "classification"},
            "5 distinct numbers.*--kind classification",
        ),
        ("yes,YES", {"kind": "classification"}, "at least 2 classes"),
        ("yes,no,N.A.", {"kind": "classification"}, "row 4: y is 'N.A.'.*missing value"),
        ("1,0,2", {"transform": "log10"}, "row 3: y is 0.*positive"),
        ("1,-1e-20", {"minimum": 0}, "row 3: y is -1e-20.*minimum of 0"),
        ("6,12", {"maximum": 3, "basis": "cell"}, "row 3: y is 4 per atom.*maximum of 3"),
        ("1,2", {"minimum": 3, "maximum": 1}, r"(?=.*minimum\D*3)(?=.*maximum\D*1)"),
        ("1,2", {"inputs": "Y"}, "y is a target.*input"),
    ],
)
def test_invalid_labels_are_rejected(cells, flags, pattern):
    assert re.search(pattern, get_error_message(write_label_column(cells), **flags))


def test_formula_unit_basis_rejects_fractional_formula():
    path = write_lines("formula,y/Fe0.5Ni0.5,24/Fe2O3,104")
    assert "--basis cell" in get_error_message(path, basis="formula-unit")
    assert load_task(path, basis="cell")[2].crystals.count_basis_atoms("cell").tolist() == [1, 5]


def test_conditions_are_numeric_or_categorical():
    path = write_lines(
        "id,formula,y,T,phase,doi/a,Si,1,300,2H,x/a,Si,2,1e3,3R,x/b,C,3,4,2h,x/c,C,4,5,,x"
    )
    _, labels, catalog = load_task(path, inputs=["t", "phase"])
    assert catalog.ids == ["a#1", "a#2", "b", "c"]
    assert {name: values.tolist() for name, values in catalog.conditions.items()} == {
        "T": [300, 1000, 4, 5],
        "phase": ["2H", "3R", "2H", ""],
    }
    variant_warning, warning = labels.remarks
    assert "'2H', '2h'" in variant_warning
    assert "unused: doi." in warning and "--inputs" in warning


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["300", "400", "RT"], "row 4: T is 'RT'"),
        (["300 K", "25 °C", "4 K"], "row 2: T is '300 K'"),
    ],
)
def test_numeric_condition_rejects_invalid_cell(cells, expected):
    path = write_lines("formula,y,T/" + "/".join(f"Si,1,{x}" for x in cells))
    assert expected in get_error_message(path, inputs="T")


def test_inference_conditions_are_parsed_per_row():
    inputs = read_crystal_table(open_crystal_table(Path(write_lines("formula/C", "a.csv"))))
    path = Path(write_lines("formula,t/Si,300/Ge,/Sn,hot"))
    inputs.extend(read_crystal_table(open_crystal_table(path)))
    reader = ConditionReader(inputs, [Condition.from_training("T", np.array([1.0]))])
    assert reader.expand_rows({"T": 5})[1]["T"].tolist() == [5, 300, 5, 5]
    assert len(inputs.validate_crystals(skip_bad_rows=True)) == 4
    (error,) = inputs.describe_bad_rows()
    assert re.match("t.csv, row 4: t is 'hot'.*number", error)


def test_group_column_is_normalized_and_selects_group_split():
    path = write_lines("formula,y,lab/C,1,Oslo/Ge,2,OSLO/Si,3,Rome/Sn,4,Oslo")
    task, labels, _ = load_task(path, group="lab")
    assert (task.splits, list(labels.groups)) == (("group",), ["Oslo", "Oslo", "Rome", "Oslo"])
    assert not load_task("t.csv")[1].groups


def test_skipping_bad_rows_preserves_ids():
    path = write_lines("formula,y/NaCl,/NaCl,<1e-10/Xx,2/NaCl,3")
    _, labels, catalog = load_task(path, skip_bad_rows=True, censored="bound")
    assert labels.ids == catalog.ids == ["NaCl#2", "NaCl#3"]
    assert labels.values.tolist() == [[1e-10], [3]]
    locations = [error.partition(": ")[0] for error in labels.skipped]
    assert locations == ["t.csv, row 2", "t.csv, row 4"]
    (warning,) = labels.remarks
    assert re.search(r"\by\b.*bounds.* 1\b", warning)


def test_duplicates_are_numbered_in_row_order_and_format1_ids_map():
    path = write_lines("formula,y/NaCl,3/MgO,9/NaCl,1/NaCl,2")
    _, labels, _ = load_task(path)
    assert labels.get_values(["NaCl#1", "NaCl#2", "NaCl#3"])[:, 0].tolist() == [3, 1, 2]
    id_map = map_format1_ids(CustomRows(CustomDatasetConfig(data=path, target="y")))
    ids = [id_map[old_id] for old_id in ("NaCl#1", "NaCl#2", "NaCl#3", "MgO")]
    assert labels.get_values(ids)[:, 0].tolist() == [1, 2, 3, 9]


def test_labels_load_without_parsing_crystals(monkeypatch):
    pd.DataFrame({"id": ["a"], "cif": [ALLOY.to(fmt="cif")], "y": [1]}).to_csv("t.csv", index=False)
    with monkeypatch.context() as patch:
        patch.delattr(crystal_tables, "_parse_chunk")
        labels = build_custom_task(CustomDatasetConfig(data="t.csv", target="y")).labels.read([])
    (warning,) = labels.remarks
    assert re.search(r"Disordered.* 1\b", warning)


def test_task_file_accepts_flags_as_keys():
    Path("set").mkdir()
    write_lines("salt,y,T/NaCl,1,300/MgO,2,300", "set/a.csv")
    toml_text = (
        'data = ["a.csv"]\ninputs = "T"\nfolds = 5\nsummary = "Salts"\n[targets.y]\nunit = "eV"'
    )
    task = load_task_from_toml(Path(write_file(toml_text, "set/salts.toml")))
    assert (task.name, task.splits[0], task.summary) == ("salts", "5-fold", "Salts")
    assert task.targets[0].unit == "eV"
    with pytest.raises(harness.InputError, match="--fit-all.*--folds"):
        load_task_from_toml(Path(write_file("fit_all = true\n" + toml_text, "set/salts.toml")))


def test_saved_dataframe_matches_converted_dataframe():
    from jarvis.core.atoms import ase_to_atoms

    copper = bulk("Cu", a=3.6)
    objects = [copper, Structure.from_ase_atoms(copper), ase_to_atoms(copper), ALLOY, None]
    frame = pd.DataFrame(
        {"y": [0.1, 2, 3, 4, 1 / 3], "formula": Composition("NaN").formula},
        index=pd.Index(list("abcde"), name="sample"),
    )
    frame["relaxed"] = pd.Series(dict(zip("abcde", [0] * 5, strict=True)), dtype=object)
    for name, item in zip("abcde", objects, strict=True):
        frame.at[name, "relaxed"] = item
    path = save_dataframe(frame, Path("frames"))
    _, labels, catalog = load_task(str(path))
    assert catalog.ids == list("abcde") and labels.values[:, 0].tolist() == frame.y.tolist()
    assert [row.formula for row in catalog.crystals] == ["Cu", "Cu", "Cu", "Fe0.5Ni0.5", "NNa"]
    np.testing.assert_allclose(catalog.crystals.volumes[:3], copper.get_volume())
    converted = read_crystal_table(convert_dataframe(frame)).validate_crystals()
    assert converted.compute_fingerprint() == catalog.crystals.compute_fingerprint()
    assert save_dataframe(frame.copy(), Path("frames")) == path
    assert save_dataframe(frame[1:], Path("frames")) != path


def test_saved_dataframe_resolves_file_paths():
    write_file(make_cubic_poscar(3), "a.vasp")
    path = save_dataframe(pd.DataFrame({"file": ["a.vasp"], "y": [1]}), Path("frames"))
    catalog = load_task(str(path))[2]
    assert (catalog.ids, catalog.crystals.volumes.round(9).tolist()) == (["a"], [27])


def test_structure_dicts_round_trip_through_pandas_csv():
    copper = Structure.from_ase_atoms(bulk("Cu", a=3.6))
    pd.DataFrame({"structure": [copper.as_dict()], "y": [1]}).to_csv("t.csv")
    assert load_task("t.csv")[2].crystals.volumes == pytest.approx([copper.volume])
    pd.DataFrame({"structure": [str(copper)], "y": [1]}).to_csv("t.csv")
    assert re.search("pymatgen structure.*rounded", get_error_message("t.csv"))
