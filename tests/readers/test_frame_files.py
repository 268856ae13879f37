"""Extended XYZ files, ASE databases and ASE trajectories as data sets."""

import gzip
import os
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase.io.extxyz import key_val_dict_to_str, key_val_str_to_dict
from hypothesis import given, settings
from hypothesis import strategies as st
from jarvis.core.atoms import ase_to_atoms

import harness
from custom_tables import write_file
from dataset_files import assert_same_structures, make_frames, read_rows, write_frames
from harness.utils import limits

FRAMES = make_frames()
GAPS = [atoms.info["gap"] for atoms in FRAMES]
FILE_NAMES = ["set.extxyz", "set.db", "set.traj", "set.json"]
LATTICE = 'Lattice="4 0 0 0 4 0 0 0 4"'


def write_xyz(*comments, name="set.xyz"):
    return write_file("".join(f"1\n{comment}\nCu 0 0 0\n" for comment in comments), name)


@pytest.mark.parametrize("name", FILE_NAMES)
def test_structures_values_and_calculator_results_equal_those_written(name):
    rows = read_rows(write_frames(name, FRAMES), ["gap", "energy"], inputs="kelvin")
    assert_same_structures(rows.parsed_rows.to_crystals(), FRAMES)
    assert rows.label_values.T.tolist() == [GAPS, [a.get_potential_energy() for a in FRAMES]]
    assert rows.conditions["kelvin"].values.tolist() == [atoms.info["kelvin"] for atoms in FRAMES]


@pytest.mark.parametrize("name", FILE_NAMES[:3])
def test_compressed_files_are_read(name):
    content = Path(write_frames(name, FRAMES)).read_bytes()
    write_file(gzip.compress(content), f"{name}.gz")
    with zipfile.ZipFile(f"{name}.zip", "w") as archive:
        archive.write(name)
    for path in (f"{name}.gz", f"{name}.zip"):
        assert read_rows(path).label_values[:, 0].tolist() == GAPS
        assert harness.read_crystals(path)[0] == [f"set:{n}" for n in range(1, 25)]


@pytest.mark.parametrize("suffix", [".xyz", ".db", ".traj", ".json"])
def test_run_and_predict_take_conditions_from_frames(suffix):
    train, test = (write_frames(n + suffix, f) for n, f in (("a", FRAMES[:18]), ("b", FRAMES[18:])))
    runs = harness.run("mean", data=train, test_data=test, target="gap", inputs="kelvin")
    frame = harness.load_model(runs).results(test).to_frame().reset_index()
    assert frame["id"].tolist() == [f"b:{n}" for n in range(1, 7)]
    assert frame["kelvin"].tolist() == [atoms.info["kelvin"] for atoms in FRAMES[18:]]
    assert frame["prediction"].tolist() == pytest.approx([np.mean(GAPS[:18])] * 6)


@pytest.mark.parametrize("name", ["set.db", "set.json"])
def test_database_data_is_a_nested_column(name):
    rows = read_rows(write_frames(name, FRAMES), "data.dft.gap")
    assert rows.label_values[:, 0].tolist() == GAPS


def test_id_flag_selects_a_key_and_keeps_its_text():
    path = write_xyz(*(f"{LATTICE} mp_id=x sample={name} gap=1" for name in ("007", "1e5", "F")))
    assert read_rows(path).parsed_rows.ids == ["set:1", "set:2", "set:3"]
    assert read_rows(path, id="sample").parsed_rows.ids == ["007", "1e5", "F"]
    assert harness.read_crystals(path, id="sample")[0] == ["007", "1e5", "F"]
    with pytest.warns(UserWarning, match="--id 'sampel' is not a key"):
        harness.read_crystals(path, id="sampel")


@pytest.mark.parametrize(
    "comment",
    [
        f"gap=1.250 {LATTICE}",
        f'{LATTICE} note="" gap = "1.25"',
        f"{LATTICE} note= gap= 1.25",
        f"{LATTICE} author=O'Neil gap=1.25 converged",
        f'{LATTICE} stress="1 2 3 4 5 6" gap=1.25',
        'lattice="4 0 0 0 4 0 0 0 4" properties=species:S:1:pos:R:3 Gap=1.25',
        "Lattice=[[4, 0, 0], [0, 4, 0], [0, 0, 4]] pbc=[T, T, T] gap=1.25",
    ],
)
def test_comment_line_dialects(comment):
    rows = read_rows(write_xyz(comment, comment.replace("1.250", "987").replace("1.25", "987")))
    assert rows.label_values[:, 0].tolist() == [1.25, 987]
    assert rows.parsed_rows.to_crystals().volumes == pytest.approx([64, 64])


@settings(derandomize=True, max_examples=200)
@given(
    st.dictionaries(
        st.from_regex(r"k[a-z_ -]{0,4}z", fullmatch=True),
        st.from_regex(r"""x[a-z =,"'\[\]{}]{0,8}y""", fullmatch=True),
        min_size=1,
    )
)
def test_comment_parser_equals_that_of_ase(values):
    from harness.readers.structures.xyz import parse_comment

    comment = key_val_dict_to_str(values)
    assert parse_comment(comment) == key_val_str_to_dict(comment)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (f"1\n{LATTICE}\nCu 0 0 0\n", "gap is empty"),
        (f'1\n{LATTICE} gap="1 234"\nCu 0 0 0\n', "not a finite number"),
        (f"1\n{LATTICE} gap=1 gap=2\nCu 0 0 0\n", "gap is '1 or 2'"),
        (f'1\n{LATTICE} gap=1 pbc="T T F"\nCu 0 0 0\n', "a sheet"),
        ('1\nLattice="4 4 4" gap=1\nCu 0 0 0\n', "Lattice must have 9 numbers"),
        (f"1\n{LATTICE} gap=1\nQq 0 0 0\n", "Qq"),
        (f"2\n{LATTICE} gap=1\nCu 0 0 0\n", "declares 2 atoms but lists 1"),
    ],
)
def test_invalid_frame_is_one_bad_row(frame, message):
    path = write_file(Path(write_frames("a.xyz", FRAMES)).read_text() + frame, "set.xyz")
    with pytest.raises(harness.InputError, match=f"set.xyz, frame 25: .*{message}"):
        read_rows(path)
    assert len(read_rows(path, skip_bad_rows=True).to_labels().ids) == 24


def test_unknown_target_lists_the_keys():
    with pytest.raises(harness.InputError, match="Choose from: energy, gap, kelvin"):
        read_rows(write_frames("set.xyz", FRAMES), "bandgap")
    with pytest.raises(harness.InputError, match="no frame has a value.*id_prop.csv"):
        read_rows(write_xyz(LATTICE, name="bare.xyz"))


def test_jarvis_xyz_files_keep_their_cell():
    Path("set").mkdir()
    for index, atoms in enumerate(FRAMES):
        ase_to_atoms(atoms).write_xyz(f"set/{index}.xyz")
    write_file("".join(f"{n}.xyz,{gap}\n" for n, gap in enumerate(GAPS)), "set/id_prop.csv")
    assert_same_structures(read_rows("set").parsed_rows.to_crystals(), FRAMES)


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_TABLE_ROWS", 23, "more rows than the limit"),
        ("MAX_ATOMS_PER_CELL", 1, "more atoms than the limit"),
        ("MAX_UNPACKED_BYTES", 1000, "unpacks to more than the limit"),
    ],
)
def test_limits_hold(name, limit, value, message, monkeypatch):
    path = write_file(gzip.compress(Path(write_frames(name, FRAMES)).read_bytes()), f"{name}.gz")
    monkeypatch.setattr(limits, limit, value)
    for read in (read_rows, harness.read_crystals):
        with pytest.raises(harness.InputError, match=message):
            read(path)


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
@pytest.mark.parametrize("name", ["set.db", "a@1?mode=rw#%41.db", "postgresql://set.db"])
def test_database_is_read_by_file_name_without_any_write(name, journal_mode):
    with closing(sqlite3.connect(write_frames("source.db", FRAMES))) as connection:
        connection.execute(f"PRAGMA journal_mode={journal_mode}")
    Path(name).parent.mkdir(exist_ok=True)
    path = Path("source.db").rename(name)
    path.chmod(0o444)
    os.utime(path.parent, ns=(0, 0))  # creating or deleting a journal would update it
    content = path.read_bytes()
    assert read_rows(name).label_values[:, 0].tolist() == GAPS
    assert path.read_bytes() == content and path.parent.stat().st_mtime_ns == 0


def test_database_with_rows_in_its_write_ahead_log_is_rejected():
    with closing(sqlite3.connect(write_frames("set.db", FRAMES))) as connection:
        connection.execute("PRAGMA journal_mode=wal")
        connection.execute("DELETE FROM systems WHERE id = 1")
        connection.commit()
        with pytest.raises(harness.InputError, match="set.db-wal"):
            read_rows("set.db")
    assert read_rows("set.db").parsed_rows.ids[0] == "set:2"


def test_other_files_are_rejected_and_missing_ones_are_not_created():
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("CREATE TABLE samples (x)")
    for path, message in [
        ("other.db", "not an ASE database"),
        (write_file("formula,gap\n", "text.db"), "not an ASE database"),
        (write_file("formula,gap\n", "text.traj"), "not an ASE trajectory"),
        (write_file("", "empty.db"), "no structure"),
        ("missing.db", "(?i)no such file"),
    ]:
        for read in (read_rows, harness.read_crystals):
            with pytest.raises(harness.InputError, match=message):
                read(path)
    assert not Path("missing.db").exists()


def test_partial_occupancy_in_a_database_counts_as_composition():
    atoms = ase.Atoms("Fe", cell=[3, 3, 3], pbc=True)
    with ase.db.connect("alloy.db") as database:
        database.write(atoms, data={"occupancy": {"0": {"Fe": 0.5, "Ni": 0.5}}})
    assert harness.read_crystals("alloy.db")[1][0].formula == "Fe0.5Ni0.5"


def test_keys_define_groups_and_the_split():
    pairs = [("a", "train"), ("a", "train"), ("b", "val"), ("c", "test")]
    path = write_xyz(*(f"{LATTICE} gap=1 paper={paper} split={split}" for paper, split in pairs))
    labels = read_rows(path, group="paper").to_labels()
    assert list(labels.groups) == ["a", "a", "b", "c"]
    assert labels.splits["given"]["test"] == ["set:4"]
