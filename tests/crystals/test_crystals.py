import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Composition, Element, Lattice

import harness
from harness import Crystal, Crystals
from harness.crystals.formula.parser import format_unambiguous_formula, parse_formula
from harness.crystals.geometry import build_lattices, find_geometry_errors
from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset

seeds = st.integers(0, 10**6)
compositions = st.dictionaries(st.integers(1, 103), st.integers(1, 24), min_size=1, max_size=5)


def make_samples(seed, count=6):
    return generate_sample_subset(create_sample_schema("regression"), count, seed).crystals


def test_symbols_match_pymatgen():
    assert harness.SYMBOLS[1:] == [Element.from_Z(z).symbol for z in range(1, 119)]


@pytest.mark.parametrize(
    "text", ["Fe2O3", "Ca(OH)2", "Fe0.5Ni0.5", "NaN", "K4[Fe(CN)6]", "Li1 Fe1 P1 O4", "CH3COOH"]
)
def test_formulas_parse_as_in_pymatgen(text):
    expected = {element.Z: amount for element, amount in Composition(text).items()}
    assert parse_formula(text) == expected


def test_parser_accepts_hydrates_and_subscripts():
    assert parse_formula("CuSO₄·5H₂O") == {29: 1, 16: 1, 8: 9, 1: 10}


@pytest.mark.parametrize("text", ["", "Xx2", "fe2o3", "Ca(OH", "Fe)2", "Fe-2", "Fe0", "2"])
def test_parser_rejects_invalid_formula(text):
    with pytest.raises(ValueError, match="is not a formula"):
        parse_formula(text)


@given(seeds)
def test_conversion_and_permutation_round_trip(seed):
    crystals = Crystals.concatenate([make_samples(seed), harness.read_crystals(["Fe0.5Ni0.5"])[1]])
    fingerprint, keys = crystals.compute_fingerprint(), crystals.compute_row_keys()
    assert harness.read_crystals(crystals.to_pymatgen())[1].compute_fingerprint() == fingerprint
    order = np.random.default_rng(seed).permutation(len(crystals))
    assert crystals.take(order).take(np.argsort(order)).compute_fingerprint() == fingerprint
    assert crystals.take(order).compute_row_keys() == [keys[row] for row in order]


@given(compositions, st.integers(1, 6))
def test_basis_atom_counts_match_composition(composition, multiplier):
    cell = Crystals.from_rows([Crystal({z: n * multiplier for z, n in composition.items()})])
    total = sum(composition.values())
    assert cell.count_basis_atoms("formula-unit") == total / math.gcd(*composition.values())
    assert cell.count_basis_atoms("cell") == total * multiplier
    assert cell.count_basis_atoms("intensive") == 1


def test_formula_unit_reduces_only_integer_amounts():
    crystals = harness.read_crystals(["Li2O2", "O2", "Li0.5Co2O4"])[1]
    assert crystals.count_basis_atoms("formula-unit").tolist() == [2, 1, 6.5]


@given(seeds)
def test_cell_reduction_preserves_structure(seed):
    (crystal,) = make_samples(seed, 1)
    shear = np.eye(3) + np.tril(np.random.default_rng(seed).integers(-9, 10, (3, 3)), -1)
    skewed = Crystal.from_sites(
        crystal.numbers, crystal.frac_coords @ np.linalg.inv(shear), shear @ crystal.lattice
    )
    (reduced,) = harness.reduce_cells(Crystals.from_rows([skewed]))
    assert StructureMatcher(1e-3, 1e-3, 0.1, primitive_cell=False).fit(
        crystal.to_pymatgen(), reduced.to_pymatgen()
    )
    assert sum(Lattice(reduced.lattice).abc) < 1.01 * sum(Lattice(crystal.lattice).abc)


@given(seeds)
def test_cell_parameters_match_pymatgen_and_round_trip(seed):
    lattices = make_samples(seed).lattices
    parameters = harness.compute_cell_parameters(lattices)
    np.testing.assert_allclose(parameters, [Lattice(matrix).parameters for matrix in lattices])
    np.testing.assert_allclose(
        harness.compute_cell_parameters(build_lattices(parameters)), parameters
    )


def test_graph_includes_tied_neighbors():
    from ase.build import bulk

    graphs = harness.neighbour_graphs(
        harness.read_crystals(bulk("Fe", "bcc", 2.87).repeat((2, 1, 1)))[1], 12
    )
    assert np.diff(graphs.edge_offsets).tolist() == [14, 14]


@given(seeds)
def test_overlap_detection_matches_pymatgen_distances(seed):
    rng = np.random.default_rng(seed)
    crystals = Crystals.from_rows(
        Crystal.from_sites(
            [1] * size,
            rng.normal(size=(size, 3)),
            np.diag(rng.uniform(3, 5, 3)) + rng.normal(0, 0.3, (3, 3)),
        )
        for size in rng.integers(1, 12, 30)
    )
    errors = find_geometry_errors(crystals)
    for row, structure in enumerate(crystals.to_pymatgen()):
        distances = structure.distance_matrix + np.eye(len(structure))
        assert (row in errors) == (distances.min() < 0.25)
        if row in errors:
            first, second = (int(token) - 1 for token in errors[row].split()[1:4:2])
            assert distances[first, second] < 0.25


def test_atom_and_neighbor_limits_are_enforced():
    oversized = Crystal.from_sites(
        [1] * 20_001, np.random.default_rng(0).random((20_001, 3)), 90 * np.eye(3)
    )
    assert "limit of 20,000" in find_geometry_errors(Crystals.from_rows([oversized]))[0]
    with pytest.raises(harness.InputError, match="count.*1,000.*1001"):
        harness.neighbour_graphs(make_samples(0), 1001)


def test_unambiguous_formula_round_trips():
    rng = np.random.default_rng(0)
    one_letter = [z for z, symbol in enumerate(harness.SYMBOLS) if z and len(symbol) == 1]
    assert format_unambiguous_formula({8: 3, 13: 2}) == "Al2O3"
    for _ in range(3000):
        elements = rng.choice([*one_letter, 11, 13, 26], rng.integers(1, 5), replace=False).tolist()
        amounts = {z: rng.choice([1, 1, 2, 3, 4.5, 203, 1e-5]).item() for z in elements}
        assert parse_formula(format_unambiguous_formula(amounts)) == amounts
