"""Code paths for large inputs: worker processes, the parsed-table cache and chunked output."""

import csv
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from custom_tables import make_cubic_poscar
from harness.readers import directories
from harness.readers.tables import crystal_tables
from harness.utils import csv_io, settings
from helpers import restore_sigint_handler


@pytest.fixture
def cubic_cells(monkeypatch):
    """Write 20 cubic cells with lattice constants 3 to 22, parsed in chunks of 2."""
    for module in (crystal_tables, directories):
        monkeypatch.setattr(module, "ROWS_PER_JOB", 2)
    Path("cells").mkdir()
    for lattice_constant in range(3, 23):
        Path(f"cells/{lattice_constant:02}.vasp").write_text(make_cubic_poscar(lattice_constant))
    Path("table.csv").write_text("file\n" + "".join(f"cells/{n:02}.vasp\n" for n in range(3, 23)))


def read_lattice_constants(source):
    return harness.read_crystals(source)[1].lattices[:, 0, 0].tolist()


def test_table_cache_is_invalidated_when_table_or_files_change(cubic_cells, monkeypatch):
    assert read_lattice_constants("table.csv") == list(range(3, 23))
    with monkeypatch.context() as patch:
        patch.delattr(crystal_tables, "_parse_chunk")
        assert read_lattice_constants("table.csv") == list(range(3, 23))
    Path("cells/22.vasp").write_text(make_cubic_poscar(40))
    assert read_lattice_constants("table.csv")[-1] == 40
    Path("table.csv").write_text(Path("table.csv").read_text().replace("03", "04"))
    assert read_lattice_constants("table.csv")[:2] == [4, 4]
    Path("cells/10.vasp").unlink()
    for _ in range(2):
        with pytest.raises(harness.InputError, match="row 9: .*cells/10.vasp.*missing"):
            read_lattice_constants("table.csv")


def test_workers_preserve_row_order_and_working_directory(cubic_cells, monkeypatch):
    monkeypatch.setattr(settings, "get_cpu_count", lambda: 2)
    assert (
        read_lattice_constants("cells") == read_lattice_constants("table.csv") == list(range(3, 23))
    )
    os.chdir("cells")
    assert read_lattice_constants(".") == list(range(3, 23))


WORKER_POOL_SCRIPT = """
import os, time
from harness.utils import parallel, settings
settings.get_cpu_count = lambda: 2
list(parallel.map_parallel(lambda _: (print(flush=True), time.sleep(600)), range(8)))
"""


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_workers_terminate_with_parent_process(signal_number):
    parent = subprocess.Popen(
        [sys.executable, "-c", WORKER_POOL_SCRIPT],
        stdout=subprocess.PIPE,
        preexec_fn=restore_sigint_handler,
    )
    parent.stdout.readline()
    parent.send_signal(signal_number)
    parent.communicate(timeout=60)  # returns once every process has closed the pipe
    assert parent.returncode == -signal_number


def test_killed_worker_raises_run_error(monkeypatch):
    monkeypatch.setattr("harness.utils.settings.get_cpu_count", lambda: 2)
    with pytest.raises(harness.RunError, match="worker process"):
        list(harness.map_parallel(os._exit, [9] * 8))


def test_neighbor_search_does_not_import_torch():
    """On macOS, importing torch would crash a model that uses LightGBM."""
    script = (
        "import sys, harness\n"
        "copper = harness.Crystal.from_sites([29], [[0, 0, 0]], [[3, 0, 0], [0, 3, 0], [0, 0, 3]])\n"
        "graphs = harness.neighbour_graphs(harness.Crystals.from_rows([copper]), 6)\n"
        "print(len(graphs.neighbours), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "6 False\n"


@given(st.lists(st.tuples(st.text(), st.floats(), st.floats()), min_size=1, max_size=7))
def test_ids_and_floats_round_trip_through_csv(rows):
    ids, first, second = zip(*rows, strict=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_io, "_ROWS_PER_BLOCK", 3)
        text = "".join(csv_io.iter_csv_chunks(ids, {"a": np.array(first), "b": np.array(second)}))
    header, *parsed = csv.reader(io.StringIO(text, newline=""))
    assert header == ["id", "a", "b"]
    actual = [(csv_io.unescape_cell(n), *(x and float(x) for x in cells)) for n, *cells in parsed]
    assert actual == [(n, *(x if np.isfinite(x) else "" for x in values)) for n, *values in rows]
