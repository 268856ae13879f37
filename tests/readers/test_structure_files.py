"""Reading non-CIF structure files, directories, archives and in-memory objects."""

import gzip
import json
import zipfile
from pathlib import Path

import ase.build
import ase.io
import numpy as np
import pandas
import pytest
from pymatgen.core import Lattice, Molecule, Structure
from pymatgen.entries.computed_entries import ComputedStructureEntry

import harness
from harness.readers.dispatch import collect_inputs

RUTILE = Structure.from_spacegroup(
    136, Lattice.tetragonal(4.594, 2.959), ["Ti", "O"], [[0, 0, 0], [0.305, 0.305, 0]]
)
CIF, POSCAR = RUTILE.to(fmt="cif"), RUTILE.to(fmt="poscar")
ALLOY = Structure(Lattice.cubic(3), [{"Fe": 0.5, "Ni": 0.5}], [[0, 0, 0]])


def write_file(name, content):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def get_error_message(items):
    with pytest.raises(harness.InputError) as exc_info:
        harness.read_crystals(items)
    return str(exc_info.value)


def is_rutile(items):
    return all(
        row.composition == RUTILE.composition
        and np.allclose(row.distance_matrix, RUTILE.distance_matrix)
        for row in harness.read_crystals(items)[1].to_pymatgen()
    )


def make_poscar(
    title="x",
    scale="1",
    cell=RUTILE.lattice.matrix,
    names="Ti O\n",
    mode="Direct",
    coords=RUTILE.frac_coords,
    ending="",
):
    vectors = "".join(f"{x} {y} {z}\n" for x, y, z in cell)
    rows = "".join(
        f"{x} {y} {z} {ending.format(element)}\n"
        for (x, y, z), element in zip(coords, RUTILE.species, strict=True)
    )
    return f"{title}\n{scale}\n{vectors}{names}2 4\n{mode}\n{rows}"


POSCARS = {
    "three scales, Cartesian": make_poscar(
        scale="4.594 4.594 2.959", cell=np.eye(3), mode="Cartesian"
    ),
    "a volume": make_poscar(
        scale=-RUTILE.volume,
        cell=RUTILE.lattice.matrix / 2,
        mode="K",
        coords=RUTILE.cart_coords / 2,
    ),
    "comments": make_poscar(
        scale="1.0D0 scale", names="Ti_sv/4ab O_s ! kinds\n", mode="direct # x"
    ),
    "names after flags": make_poscar(
        names="", mode="Selective dynamics\nDirect", ending="T T F ! {}1"
    ),
    "names as the title": make_poscar(title="Ti O", names=""),
    "a formula as the title": make_poscar(title="TiO2", names=""),
    "empty lines above": "\n\n" + make_poscar(),
    "velocities": make_poscar() + "\n" + "0 0 0\n" * 6,
}


@pytest.mark.parametrize("name", POSCARS)
def test_reader_accepts_poscar_variants(name):
    assert is_rutile(write_file("POSCAR", POSCARS[name]))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (make_poscar(title="O2Ti", names=""), "no element names"),
        (make_poscar(names="Ti\n"), "1 element names but 2 counts"),
        (make_poscar().replace("2 4\n", "2 3\n"), "5 atoms but lists 6"),
    ],
)
def test_reader_rejects_inconsistent_poscar(text, expected_message):
    assert expected_message in get_error_message(write_file("POSCAR", text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252", "shift_jis", "mac_roman"])
def test_reader_accepts_comment_in_any_encoding(encoding):
    assert is_rutile(write_file("a.cif", f"# Å 、構造\n{CIF}".encode(encoding, "replace")))


def test_reader_accepts_json_entries_databases_and_mappings():
    atoms = RUTILE.to_ase_atoms()
    ase.io.write("database.json", [atoms, atoms])
    write_file("entry.json", ComputedStructureEntry(RUTILE, -1.0).to_json())
    write_file("named.json", json.dumps({"mp-1": RUTILE.as_dict(), "mp-2": RUTILE.as_dict()}))
    write_file("list.json.gz", gzip.compress(json.dumps([RUTILE.as_dict()]).encode()))
    files = ["database.json", "entry.json", "named.json", "list.json.gz"]
    ids = ["database:1", "database:2", "entry", "named:mp-1", "named:mp-2", "list"]
    assert harness.read_crystals(files)[0] == ids
    assert is_rutile([*files, atoms.todict()])


def test_reader_accepts_blank_line_between_xyz_frames():
    RUTILE.to_ase_atoms().write("one.xyz")
    write_file("two.xyz", "\n".join([Path("one.xyz").read_text()] * 2))
    assert harness.read_crystals("two.xyz")[0] == ["two:1", "two:2"]


def test_reader_rejects_structure_without_3d_periodicity():
    sheet, water = ase.build.graphene(vacuum=5), ase.build.molecule("H2O", vacuum=5)
    for name in ("sheet.extxyz", "sheet.xsf", "sheet.json"):
        sheet.write(name)
    slab = Structure(Lattice(np.eye(3) * 3, pbc=(True, True, False)), ["C"], [[0, 0, 0]])
    for item in (sheet, "sheet.extxyz", "sheet.xsf", "sheet.json", slab, slab.as_dict()):
        assert "a sheet, periodic in 2 of 3" in get_error_message(item)
    gas = Molecule(["He"], [[0, 0, 0]])
    for item in (water, gas, gas.as_dict(), write_file("gas.xyz", "1\nhelium\nHe 0 0 0\n")):
        assert "a molecule" in get_error_message(item)


def test_partial_occupancy_is_detected_in_every_format():
    ALLOY.to("alloy.json")
    ALLOY.to("alloy.cif")
    atoms = ase.io.read("alloy.cif")
    atoms.write("alloy.extxyz")
    parsed_rows = collect_inputs(
        [ALLOY, ALLOY.as_dict(), atoms, "alloy.json", "alloy.cif", "alloy.extxyz", "FeNi"]
    )
    assert {row.formula for row in parsed_rows.validate_crystals()} == {"Fe0.5Ni0.5", "FeNi"}
    is_disordered = [
        "partially occupied" in text for text in parsed_rows.describe_missing_structures().values()
    ]
    assert is_disordered == [True] * 6 + [False]


MIXED_FILES = {
    "B.CIF": CIF,
    "CONTCAR_1": POSCAR,
    "a.cif": CIF,
    "a.vasp": POSCAR,
    "deep/a.cif": CIF,
    "e.mcif": CIF,
    "f.cif.txt": CIF,
    **dict.fromkeys(["d.res", "POSCAR.png", ".hidden.cif", "settings.json"], "{}"),
    **dict.fromkeys([".DS_Store", "._a.cif"], "\0"),
}


@pytest.mark.parametrize("directory", ["set", "set.zip"])
def test_directory_files_are_read_or_listed_as_skipped(directory):
    with zipfile.ZipFile("set.zip", "w") as archive:
        for name, content in MIXED_FILES.items():
            archive.write(write_file(f"set/{name}", content))
    with pytest.warns(UserWarning, match="skipped") as caught:
        assert is_rutile(directory)
        ids = harness.read_crystals(directory)[0]
    assert ids == ["B", "CONTCAR_1", "a.cif", "a.vasp", "deep/a", "e", "f"]
    skipped = [line.strip().removeprefix("set/") for line in str(caught[0].message).split("\n")[1:]]
    assert skipped == [".hidden.cif", "POSCAR.png", "d.res", "settings.json"]


def test_symlinks_are_followed_without_cycles():
    write_file("elsewhere/a.cif", CIF)
    Path("set").mkdir()
    Path("set/link").symlink_to("../elsewhere")
    Path("set/loop").symlink_to(".")
    with pytest.warns(UserWarning, match="loop"):
        assert harness.read_crystals("set")[0] == ["link/a"]


def test_duplicate_file_names_use_paths_as_ids():
    files = [write_file(name, POSCAR) for name in ("x/POSCAR", "y/POSCAR", "z.vasp")]
    assert harness.read_crystals(files)[0] == ["x/POSCAR", "y/POSCAR", "z"]


def test_bad_rows_keep_their_indices():
    write_file(
        "set/a.cif", CIF + CIF.replace("data_TiO2", "data_bad").replace("_cell_length_b", "_b")
    )
    write_file("set/b.cif", "")
    write_file("set/c.vasp", POSCAR)
    parsed_rows = collect_inputs(["set", "Ti-6Al-4V", None, "NaCl"])
    crystals = parsed_rows.validate_crystals(skip_bad_rows=True)
    assert parsed_rows.ids == ["a:TiO2", "a:bad", "b", "c", "Ti-6Al-4V", "2", "NaCl"]
    assert [crystals[row].formula for row in parsed_rows.get_valid_rows()] == [
        "O4Ti2",
        "O4Ti2",
        "NaCl",
    ]
    assert sorted(parsed_rows.row_errors) == [1, 2, 4, 5]


def test_reader_accepts_dataframes_and_series():
    frame = pandas.DataFrame({"sample": ["p", "q"], "host": ["NaCl", "MgO"], "film": ["Si", "Ge"]})
    frame.to_csv("t.csv", index=False)
    for table in (frame, "t.csv"):
        ids, crystals = harness.read_crystals(table, formula="film", id="sample")
        assert (ids, [row.formula for row in crystals]) == (["p", "q"], ["Si", "Ge"])
    assert harness.read_crystals(frame["host"])[0] == ["NaCl", "MgO"]
    assert harness.read_crystals(frame.set_index("sample")["host"])[0] == ["p", "q"]
    assert is_rutile(pandas.Series([RUTILE, CIF]))


@pytest.mark.parametrize(
    "name",
    ["weights.safetensors", "a.cif", "POSCAR", "a.xyz", "a.xsf", "a.json", "a.zip", "a.cif.gz"],
)
def test_invalid_file_error_is_short_and_names_file(name):
    for content in (np.random.default_rng(0).bytes(200_000), b"x" * 200_000):
        message = get_error_message(write_file(name, content))
        assert name in message and len(message) < 600
