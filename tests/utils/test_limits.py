"""Input that exceeds a limit is rejected within a fixed memory and CPU time budget."""

import gzip
import itertools
import json
import os
import resource
import sys
import zipfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import harness
from harness.utils import limits
from helpers import start_bench_process, write_plugin

MEMORY_BYTES, CPU_SECONDS = 1 << 30, 20
TOO_MANY_ROWS = limits.MAX_TABLE_ROWS + 1
CELL = "".join(f"_cell_length_{x} 90\n" for x in "abc") + "".join(
    f"_cell_angle_{x} 90\n" for x in ("alpha", "beta", "gamma")
)
SITES = "loop_\n_atom_site_label\n_atom_site_fract_x\n_atom_site_fract_y\n_atom_site_fract_z\n"
LATTICE = 'Lattice="90 0 0 0 90 0 0 0 90"'


def run_with_resource_limits(*arguments):
    def set_limits():
        if sys.platform == "linux":  # macOS rejects a limit below a process's initial usage
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    process = start_bench_process(*arguments, preexec_fn=set_limits, env=os.environ | threads)
    output, log = process.communicate(timeout=120)
    return process.returncode, output, log


def make_grid(side, step):
    return step * np.array(list(itertools.product(range(side), repeat=3)), float)


def make_cif(coords, symmetry=""):
    sites = "".join(f"C{n} {a} {b} {c}\n" for n, (a, b, c) in enumerate(coords))
    return f"data_x\n{CELL}{symmetry}{SITES}{sites}"


def make_poscar(count, coords=()):
    sites = "".join(f"{a} {b} {c}\n" for a, b, c in coords)
    return f"x\n1\n90 0 0\n0 90 0\n0 0 90\nC\n{count}\nDirect\n{sites}"


def make_writer(get_content):
    return lambda path: path.write_text(get_content())


def write_sparse_file(path):
    with path.open("wb") as stream:
        stream.truncate(limits.MAX_FILE_BYTES + 1)


def write_gzip_bomb(path):
    path.write_bytes(gzip.compress(bytes(1 << 24)) * 200)


def write_zip_bomb(path):
    """Declare a 3 GiB member. `zipfile` never decompresses more than the declared size."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.xml", "formula")
        archive.infolist()[0].file_size = 3 << 30


def write_parquet_bomb(path):
    block = pyarrow.table({"formula": ["Si"] * 1_000_000})
    pyarrow.parquet.write_table(pyarrow.concat_tables([block] * 40), path)


FCC_SYMMETRY = "_symmetry_space_group_name_H-M 'F m -3 m'\n"
OVERSIZED_FILES = {
    "many.cif": (make_writer(lambda: make_cif(make_grid(28, 1 / 28))), "20,000"),
    "symmetric.cif": (
        make_writer(lambda: make_cif(np.random.default_rng(0).random((19_000, 3)), FCC_SYMMETRY)),
        "20,000",
    ),
    "declared.vasp": (make_writer(lambda: make_poscar(2_000_000_000, [(0, 0, 0)])), "20,000"),
    "declared.xyz": (make_writer(lambda: f"2000000000\n{LATTICE}\nC 0 0 0\n"), "20,000"),
    "plain.xyz": (make_writer(lambda: "2000000000\ntitle\nC 0 0 0\n"), "20,000"),
    "heap.cif": (make_writer(lambda: make_cif(np.zeros((20_000, 3)))), "overlap"),
    "long.vasp": (
        make_writer(lambda: make_poscar(1, [(0, 0, 0)]).replace("0 0 90", "0 0 9000")),
        "1,000 Å",
    ),
    "nested.json": (make_writer(lambda: "[" * 1_000_000), "nested.json"),
    "nested.jsonl": (make_writer(lambda: "[" * 1_000_000), "nested.jsonl"),
    "long.csv": (make_writer(lambda: "formula,y\n" + '"Si",1\n' * TOO_MANY_ROWS), "10,000,000"),
    "long.jsonl": (make_writer(lambda: '{"a":1}\n' * TOO_MANY_ROWS), "10,000,000"),
    "long.json": (make_writer(lambda: "[" + "{}," * TOO_MANY_ROWS + "{}]"), "10,000,000"),
    "large.csv": (write_sparse_file, "2 GiB per file"),
    "large.cif": (write_sparse_file, "2 GiB per file"),
    "bomb.csv.gz": (write_gzip_bomb, "unpacks"),
    "bomb.cif.gz": (write_gzip_bomb, "unpacks"),
    "bomb.csv.zip": (write_zip_bomb, "unpacks"),
    "bomb.xlsx": (write_zip_bomb, "unpacks"),
    "bomb.parquet": (write_parquet_bomb, "10,000,000"),
}


@pytest.fixture(scope="module")
def mean_run(tmp_path_factory):
    return harness.run("mean", "demo-cv", out=tmp_path_factory.mktemp("runs"))[0].path


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_file_exceeding_a_limit_is_rejected(name, mean_run):
    write, expected = OVERSIZED_FILES[name]
    write(Path(name))
    code, _, log = run_with_resource_limits("predict", mean_run, name)
    Path(name).unlink()  # pytest retains temporary directories, and these files are large
    assert code == 2 and expected in log and name in log and "Traceback" not in log, log


DEGREE_FEATURIZER_SOURCE = """
class Degrees:
    labels = ("min degree",)

    def __call__(self, crystals):
        return [[np.diff(harness.neighbour_graphs(crystals).edge_offsets).min()]]

@harness.hookimpl
def bench_featurizers():
    return [harness.FeaturizerSpec("degrees", Degrees)]

class Ridge"""


@pytest.mark.parametrize(
    ("step", "code", "expected"),
    [(1 / 27, 0, "cell,1"), (0.3 / 90, 2, "1,000 neighbo")],
)
def test_largest_cell_is_accepted_unless_it_exceeds_the_neighbor_limit(step, code, expected):
    Path("cell.cif").write_text(make_cif(make_grid(27, step)))
    plugin = write_plugin(("\nclass Ridge", DEGREE_FEATURIZER_SOURCE))
    status, output, log = run_with_resource_limits(
        "featurize", "--featurizer", "degrees", "--plugin", plugin, "cell.cif"
    )
    assert status == code and expected in output + log, log


def test_ids_names_and_archive_members_cannot_cause_path_traversal(bench, tmp_path, monkeypatch):
    (working_directory := tmp_path / "a" / "b" / "c" / "home").mkdir(parents=True)
    monkeypatch.chdir(working_directory)
    rows = "".join(f"../../escape{n},Fe{n}O,{n}\n" for n in range(1, 40))
    with zipfile.ZipFile("table.csv.zip", "w") as archive:
        archive.writestr("../../escape.csv", f"id,formula,y\n{rows}")
    Path("task.toml").write_text('data = "table.csv.zip"\ntarget = "y"\nname = "../../escape"\n')
    plugin = ("--plugin", write_plugin(('"ridge"', '"../../../escape"')))
    result = bench("run", "--model", "../../../escape", "--task", "task.toml", "--json", *plugin)
    record_path = Path(json.loads(result.stdout)[0]["path"], "record.json")
    record = json.loads(record_path.read_text())
    record_path.write_text(json.dumps(record | {"preset": str(tmp_path / "escape")}))
    bench("leaderboard", "add", "runs")
    bench("leaderboard", "build")
    bench("plugin", "new", "../escape", code=2)
    paths = list(tmp_path.rglob("*escape*"))
    assert paths and all(
        path.relative_to(working_directory).parts[0] in ("runs", "leaderboard") for path in paths
    )
