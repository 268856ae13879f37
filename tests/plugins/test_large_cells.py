"""The symmetry search of a large cell uses a reduced form, which must give the same result."""

import subprocess
import sys

import numpy as np
import pytest
from ase.build import bulk, make_supercell
from ase.spacegroup import crystal

import harness
from harness_features import symmetry

UNIT_CELLS = {
    "rock salt": bulk("NaCl", "rocksalt", a=5.6),
    "wurtzite": bulk("ZnO", "wurtzite", a=3.25, c=5.2, u=0.38),
    "monoclinic": crystal(
        "ZrO", [(0.27, 0.04, 0.21), (0.07, 0.33, 0.34)], spacegroup=14, cellpar=[5.1, 5.2, 5.3, 90, 99, 90]
    ),
}  # fmt: skip


def build_supercell(unit, change, size):
    atoms = make_supercell(
        UNIT_CELLS[unit], [[size, 0, 0], [0, size, 0], [0, size * (change == "none"), size]]
    )
    if change == "vacancy":
        del atoms[0]
    elif change == "antisites":
        last = [len(atoms) - 1, np.flatnonzero(atoms.numbers != atoms.numbers[-1])[-1]]
        atoms.numbers[last] = atoms.numbers[last[::-1]]
    elif change == "one atom moved":
        atoms.positions[1] += (0.2, 0, 0)
    elif change != "none":
        atoms.rattle({"rounding": 1e-4, "thermal noise": 0.05}[change])
    return harness.read_crystals([atoms])[1]


@pytest.mark.parametrize(
    "change", ["none", "rounding", "vacancy", "antisites", "one atom moved", "thermal noise"]
)
@pytest.mark.parametrize("unit", UNIT_CELLS)
def test_reduced_search_cell_preserves_symmetry(unit, change, monkeypatch):
    crystals = build_supercell(unit, change, size=3)
    expected = symmetry.SymmetryFeaturizer()(crystals)
    monkeypatch.setattr(symmetry, "_LARGE_CELL_SITE_COUNT", 0)
    np.testing.assert_allclose(symmetry.SymmetryFeaturizer()(crystals), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("change", "max_count"), [("rounding", 1), ("vacancy", 12), ("antisites", 12)]
)
def test_candidate_translation_count_is_bounded(change, max_count):
    """moyopy tests one translation per site of the rarest type."""
    (reduced,) = harness.reduce_cells(build_supercell("rock salt", change, size=10))
    assert np.bincount(symmetry._prepare_search_cell(reduced)[2]).min() <= max_count


def test_neighbor_search_leaves_torch_and_vesin_unimported():
    script = """
import sys, ase.build, harness
harness.neighbour_graphs(harness.read_crystals([ase.build.bulk("Cu")])[1])
assert not {"torch", "vesin"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
