"""CIF parsing: fixture files, synthetic variants and experimental structures."""

import json
import os
import zipfile
from pathlib import Path

import gemmi
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Composition, Lattice, Structure

import harness
from cif_samples import INVALID_CIFS, VALID_CIFS, format_space_group, make_cif
from harness.crystals.geometry import build_lattices
from harness.readers.cif.cell import parse_lattice, parse_p1_block
from harness.readers.cif.reader import read_crystal_blocks, resolve_symmetry

FIXTURES = Path(__file__).parents[1] / "fixtures" / "structures"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())  # model-labelled


def assert_crystal_matches(crystal, composition, distance):
    amounts = {harness.SYMBOLS[z]: amount for z, amount in crystal.composition.items()}
    assert amounts == pytest.approx(Composition(composition).get_el_amt_dict(), rel=1e-4)
    if distance is None:
        assert len(crystal.numbers) == 0
    else:
        distances = crystal.to_pymatgen().get_neighbor_list(distance + 1)[3]
        assert distances.min() == pytest.approx(distance, abs=0.02)


@pytest.mark.parametrize("name", EXPECTED)
def test_fixture_files_match_expected_results(name):
    expected = EXPECTED[name]
    if "refusal" in expected:
        with pytest.raises(harness.InputError, match=expected["refusal"]):
            harness.read_crystals(FIXTURES / name)
    else:
        (crystal,) = harness.read_crystals(FIXTURES / name)[1]
        assert_crystal_matches(crystal, expected["composition"], expected.get("min_distance"))


@pytest.mark.parametrize("name", VALID_CIFS)
def test_parser_accepts_valid_cif(name):
    text, composition, distance = VALID_CIFS[name]
    assert_crystal_matches(harness.parse_cif(text), composition, distance)


@pytest.mark.parametrize("name", INVALID_CIFS)
def test_parser_rejects_invalid_cif(name):
    text, expected_message = INVALID_CIFS[name]
    with pytest.raises(ValueError) as exc_info:
        harness.parse_cif(text)
    assert expected_message in str(exc_info.value)


@given(st.integers(0, 2**32 - 1))
def test_p1_fast_path_matches_symmetry_resolution(seed):
    rng = np.random.default_rng(seed)
    parameters = np.round([*rng.uniform(3, 9, 3), *rng.uniform(70, 110, 3)], 8)
    elements = rng.choice(["Fe", "O", "Li"], 6).tolist()
    structure = Structure(Lattice.from_parameters(*parameters), elements, rng.random((6, 3)) * 0.99)
    (block,) = read_crystal_blocks(structure.to(fmt="cif"))
    lattice = parse_lattice(block)
    np.testing.assert_allclose(lattice, build_lattices(parameters[None])[0], atol=1e-12)
    results = [parse_p1_block(block, lattice), resolve_symmetry(block, lattice)]
    assert len(set(harness.Crystals.from_rows(results).compute_row_keys())) == 1


def test_parser_rejects_p1_cell_with_missing_site():
    text = Structure(Lattice.cubic(4), ["Cs", "Cl"], [[0, 0, 0], [0.5, 0.5, 0.5]]).to(fmt="cif")
    with pytest.raises(ValueError, match="Cs, .*formula is CsCl"):
        harness.parse_cif(text[: text.rindex("Cl  Cl")])


def test_duplicate_sites_are_merged_in_large_cell():
    sites = [
        f"C {x / 12} {y / 12} {z / 12}" for x in range(12) for y in range(12) for z in range(12)
    ]
    crystal = harness.parse_cif(make_cif(24, ";".join(sites), format_space_group("P -1")))
    assert crystal.formula == "C1728"


@pytest.mark.data
def test_experimental_cifs_match_declared_formulas():
    path = Path(os.environ["BENCH_DATA"], "tables", "obelix", "all_cifs.zip")
    ids, crystals = harness.read_crystals(path)
    assert len(ids) == 321
    with zipfile.ZipFile(path) as archive:
        for name, crystal in zip(ids, crystals, strict=True):
            block = gemmi.cif.read_string(archive.read(f"all_randomized_cifs/{name}.cif"))[0]
            declared = Composition(gemmi.cif.as_string(block.find_value("_chemical_formula_sum")))
            assert crystal.composition == pytest.approx({e.Z: n for e, n in declared.items()}), name
