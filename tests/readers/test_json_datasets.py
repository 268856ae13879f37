"""OPTIMADE responses, nested columns, composition dictionaries, and tables with no header."""

import json
from pathlib import Path

import pandas as pd
import pytest
from matminer.utils.io import store_dataframe_as_json
from pymatgen.core import Composition
from pymatgen.io.ase import AseAtomsAdaptor

import harness
from custom_tables import write_file
from dataset_files import assert_same_structures, make_frames, read_rows

FRAMES = make_frames()
GAPS = [atoms.info["gap"] for atoms in FRAMES]


def write_json(content, name="set.json"):
    return write_file(json.dumps(content), name)


def make_entry(index, **overrides):
    atoms = FRAMES[index]
    attributes = {
        "chemical_formula_reduced": "".join(sorted(atoms.symbols)),
        "lattice_vectors": atoms.cell.tolist(),
        "cartesian_site_positions": atoms.positions.tolist(),
        "species_at_sites": ["A", "B"],
        "species": [
            {"name": name, "chemical_symbols": [symbol], "concentration": [1.0]}
            for name, symbol in zip("AB", atoms.symbols, strict=True)
        ],
        "dimension_types": [1, 1, 1],
        "_lab_gap": GAPS[index],
        "_lab_results": {"pbe": {"gap": GAPS[index]}},
    }
    return {"id": f"e{index}", "type": "structures", "attributes": attributes | overrides}


ENTRIES = [make_entry(index) for index in range(24)]
REFERENCE = {"id": "r", "type": "references", "attributes": {"year": "2020"}}
OPTIMADE_FILES = {
    "response.json": json.dumps({"data": ENTRIES, "included": [REFERENCE], "meta": {}}),
    "list.json": json.dumps(ENTRIES),
    "lines.jsonl": "\n".join(
        map(json.dumps, [{"x-optimade": {}}, {"type": "info"}, REFERENCE, *ENTRIES])
    ),
}


@pytest.mark.parametrize("name", OPTIMADE_FILES)
def test_optimade_entries_are_rows(name):
    rows = read_rows(write_file(OPTIMADE_FILES[name], name), ["_lab_gap", "_lab_results.pbe.gap"])
    assert rows.label_values.T.tolist() == [GAPS, GAPS]
    ids, crystals = harness.read_crystals(name)
    assert ids == rows.parsed_rows.ids == [entry["id"] for entry in ENTRIES]
    assert_same_structures(crystals, FRAMES)


def test_optimade_single_entry_and_directory_of_responses():
    Path("pages").mkdir()
    path = write_json({"data": ENTRIES[0], "meta": {"more_data_available": False}}, "pages/a.json")
    assert_same_structures(harness.read_crystals([path, ENTRIES[1]])[1], FRAMES[:2])
    write_json({"data": ENTRIES[1:3], "meta": {}}, "pages/b.json")
    assert harness.read_crystals("pages")[0] == ["a", "b:e1", "b:e2"]


def test_optimade_page_of_a_longer_result_has_a_warning():
    path = write_json({"data": ENTRIES, "meta": {"more_data_available": True}})
    assert any(
        "more_data_available" in text for text in read_rows(path, "_lab_gap").iter_warnings()
    )


def make_species(**fields):
    oxygen = {"name": "B", "chemical_symbols": ["O"], "concentration": [1]}
    return {"species": [oxygen | {"name": "A"} | fields, oxygen]}


@pytest.mark.parametrize(
    ("overrides", "formula"),
    [
        (make_species(chemical_symbols=["Fe", "vacancy"], concentration=[0.9, 0.1]), "OFe0.9"),
        (make_species(chemical_symbols=["Li", "Na"], concentration=[0.5, 0.5]), "Li0.5ONa0.5"),
        (make_species(chemical_symbols=["C"], attached=["H"], nattached=[3]), "H3CO"),
        ({"cartesian_site_positions": None, "species_at_sites": None}, "LiO"),
        ({"lattice_vectors": None, "chemical_formula_reduced": "NaN"}, "NNa"),
        ({"structure_features": ["implicit_atoms"], "chemical_formula_reduced": "HLiO"}, "HLiO"),
        (
            {"assemblies": [{"sites_in_groups": [[0], [1]], "group_probabilities": [0.3, 0.7]}]},
            "Li0.3O0.7",
        ),
    ],
)
def test_optimade_entry_without_an_ordered_structure_counts_as_composition(overrides, formula):
    crystals = harness.read_crystals(write_json({"data": [make_entry(0, **overrides)]}))[1]
    assert (crystals[0].formula, crystals.site_counts[0]) == (formula, 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"dimension_types": [1, 1, 0]}, "a sheet"),
        ({"dimension_types": None, "nperiodic_dimensions": 0}, "a molecule"),
        (make_species(chemical_symbols=["X"]), "'X' is not an element"),
        ({"species_at_sites": ["A"]}, "1 sites, but cartesian_site_positions has 2"),
    ],
)
def test_invalid_optimade_entry_is_a_bad_row(overrides, message):
    with pytest.raises(harness.InputError, match=f"row 2: .*{message}"):
        harness.read_crystals(write_json({"data": [ENTRIES[1], make_entry(0, **overrides)]}))


RECORDS = [
    {
        "formula": atoms.get_chemical_formula(),
        "inputs": {"kelvin": atoms.info["kelvin"]},
        "outputs": {"pbe": {"gap": atoms.info["gap"]}, "converged": True},
    }
    for atoms in FRAMES
]
WRITERS = {
    "records.json": lambda frame, name: frame.to_json(name, orient="records"),
    "columns.json": lambda frame, name: frame.to_json(name),
    "split.json": lambda frame, name: frame.to_json(name, orient="split"),
    "lines.jsonl": lambda frame, name: frame.to_json(name, orient="records", lines=True),
    "structs.parquet": lambda frame, name: frame.to_parquet(name),
}


@pytest.mark.parametrize("name", WRITERS)
def test_nested_values_equal_those_of_json_normalize(name):
    WRITERS[name](pd.DataFrame(RECORDS), name)
    rows, expected = (
        read_rows(name, "outputs.pbe.gap", inputs="inputs.kelvin"),
        pd.json_normalize(RECORDS),
    )
    assert rows.label_values[:, 0].tolist() == expected["outputs.pbe.gap"].tolist()
    assert rows.conditions["inputs.kelvin"].values.tolist() == expected["inputs.kelvin"].tolist()
    assert "unused: outputs.converged." in " ".join(rows.iter_warnings())


def test_run_and_predict_take_nested_columns_of_a_dataframe():
    frame = pd.DataFrame(RECORDS)
    runs = harness.run("mean", data=frame, target="outputs.pbe.gap", inputs="inputs.kelvin")
    results = harness.load_model(runs).results(frame).to_frame()
    assert results["inputs.kelvin"].tolist() == [atoms.info["kelvin"] for atoms in FRAMES]


def test_nested_label_with_a_structure_and_nested_crystal_column():
    structures = [AseAtomsAdaptor.get_structure(atoms).to_json() for atoms in FRAMES]
    pairs = zip(map(json.loads, structures), GAPS, strict=True)
    path = write_json([{"job": {"final": s}, "outputs": {"gap": gap}} for s, gap in pairs])
    with pytest.raises(harness.InputError, match="--formula: job.final, outputs.gap"):
        read_rows(path, "outputs.gap")
    rows = read_rows(path, "outputs.gap", formula="job.final")
    assert_same_structures(rows.parsed_rows.to_crystals(), FRAMES)


def test_nested_label_errors_name_the_column():
    path = write_json([*RECORDS, {"formula": "NaCl", "outputs": None}])
    with pytest.raises(harness.InputError, match="row 25: outputs.pbe.gap is empty"):
        read_rows(path, "outputs.pbe.gap")
    with pytest.raises(harness.InputError, match="Did you mean 'outputs.pbe.gap'"):
        read_rows(path, "outputs.gap")


@pytest.mark.parametrize("column", ["composition", "material"])
def test_matminer_composition_column(column):
    compositions = [Composition(c) for c in ("Fe2O3", "Na1N1", {"Fe2+": 1, "Fe3+": 2, "O2-": 4})]
    frame = pd.DataFrame({column: compositions, "gap": [1.0, 2.0, 3.0]})
    store_dataframe_as_json(frame, "set.json", compression="gz", pbar=False)
    for flags in ({}, {"formula": column}):
        rows = read_rows("set.json.gz", **flags)
        assert [c.formula for c in rows.parsed_rows.to_crystals()] == ["O3Fe2", "NNa", "O4Fe3"]
        assert rows.parsed_rows.ids[0] == "Fe2O3"
        assert not any(rows.parsed_rows.is_structure_input)


def test_formula_column_has_priority_over_composition_dictionaries():
    record = {"composition": {"Na": 4, "Cl": 4}, "formula_pretty": "NaCl", "gap": 8.5}
    assert read_rows(write_json([record])).parsed_rows.to_crystals().atom_counts.tolist() == [2]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("LiO,pure,4.9,1\nLiS,pure,4.8,1\nLiF,pure,3.3,1\n", {"formula": "1", "target": "3"}),
        ("NaCl,8.5\nMgO,7.8\nZnO,3.3\n", {"formula": "NaCl", "target": "8.5"}),
        ("NaCl,8.5\nMgO,7.8\nZnO,3.3\n", {}),
        ("1;Fe;0,1\n2;MgO;7,8\n3;ZnO;3,3\n", {}),
        ("a\tNaCl\tyes\nb\tMgO\tno\nc\tZnO\tno\n", {}),
    ],
)
def test_table_with_no_header_gets_that_cause(text, flags):
    with pytest.raises(harness.InputError, match="has no header row.*Add one"):
        read_rows(write_file(text), **flags)


def test_numeric_column_names_are_a_header():
    rows = read_rows(write_file("0,1\nNaCl,8.5\nMgO,7.8\n"), "1", formula="0")
    assert rows.label_values[:, 0].tolist() == [8.5, 7.8]


@pytest.mark.parametrize("entry_type", [None, "Structures"])
def test_optimade_entry_with_an_invalid_type_is_not_dropped(entry_type):
    path = write_json({"data": [ENTRIES[0] | {"type": entry_type}, ENTRIES[1]]})
    assert harness.read_crystals(path)[0] == ["e0", "e1"]


def test_null_amount_in_a_serialized_composition_is_a_bad_row():
    composition = {"@class": "Composition", "Li": None, "O": 1}
    with pytest.raises(harness.InputError, match="the amount of Li is None"):
        read_rows(write_json([{"composition": composition, "gap": 1}]))


def test_headerless_table_with_an_invalid_first_formula_gets_a_hint():
    with pytest.raises(harness.InputError, match="contains numbers.*no header row"):
        read_rows(write_file("salt,8.5\nMgO,7.8\nZnO,3.3\n"))
