import csv
import io
import warnings

import numpy as np
import pytest
from ase.build import bulk, graphene, make_supercell, mx2
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Composition

import harness
from harness import Crystal, Crystals
from harness_features.ward.featurizers import Ward
from helpers import (
    compute_matminer_descriptors,
    create_matminer_featurizers,
    is_close,
    sample_structures,
)

ROCK_SALT = bulk("NaCl", "rocksalt", 5.6)


def featurize_ward(items):
    return np.column_stack(list(harness.featurize("ward", items).columns.values()))


def make_periodic(atoms):
    atoms.pbc = True
    return atoms


def test_labels_match_matminer():
    with warnings.catch_warnings(action="ignore"):
        expected = [
            name
            for group in create_matminer_featurizers()
            for f in group
            for name in f.feature_labels()
        ]
    assert list(Ward.labels) == expected
    assert len(expected) == 273


@pytest.mark.parametrize(
    "atoms",
    [
        bulk("Cu", "fcc", 3.6),
        bulk("Fe", "bcc", 2.87),
        bulk("Po", "sc", 3.3),
        bulk("Cu", "fcc", 3.6, cubic=True),
        bulk("CsCl", "cesiumchloride", 4.1),
        make_supercell(ROCK_SALT, [[1, 0, 0], [4, 1, 0], [-3, 5, 1]]),
        make_periodic(mx2(vacuum=4.0)),
        make_periodic(graphene("BN", vacuum=5.0)),
    ],
    ids=["fcc", "bcc", "one atom", "fcc cube", "bcc compound", "skewed", "MoS2", "wide gap"],
)
def test_edge_case_cells_match_matminer(atoms):
    crystals = harness.read_crystals(atoms)[1]
    assert is_close(featurize_ward(crystals), compute_matminer_descriptors(crystals)).all()


@pytest.mark.data
@pytest.mark.parametrize("dataset", ["jarvis", "perov"])
def test_dataset_structures_match_matminer(dataset, request):
    crystals = sample_structures(request.getfixturevalue(dataset), 8, seed=1)
    assert is_close(featurize_ward(crystals), compute_matminer_descriptors(crystals)).all()


@pytest.mark.parametrize(
    "formula", ["Fe2O3", "Fe0.5Ni0.5", "He", "NeF2", "Fe3O4", "Li0.5CoO2", "CoCrFeMnNi"]
)
def test_composition_descriptors_match_matminer(formula):
    with warnings.catch_warnings(action="ignore"):
        expected = [
            v for f in create_matminer_featurizers()[1] for v in f.featurize(Composition(formula))
        ]
    (actual,) = featurize_ward(formula)
    assert np.isnan(actual[:128]).all()
    assert is_close(actual[128:], np.array(expected, float)).all()


@given(
    st.integers(0, 10**6), st.sampled_from(["atom order", "rotation", "translation", "supercell"])
)
def test_descriptors_are_invariant_to_equivalent_transforms(seed, transform):
    rng = np.random.default_rng(seed)
    coords = (np.array([[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0, 0]]) + rng.normal(0, 0.05, (3, 3))) % 1
    lattice = np.diag(rng.uniform(3, 12, 3)) + rng.normal(0, 0.4, (3, 3))
    crystals = Crystals.from_rows([Crystal.from_sites(rng.integers(1, 84, 3), coords, lattice)])
    assert is_close(
        featurize_ward(harness.apply_equivalent_transform(crystals, transform, seed)),
        featurize_ward(crystals),
    ).all()


def test_voronoi_volumes_sum_to_cell_volume_with_vacuum():
    from harness_features.ward.structure import _compute_tessellations

    crystals = harness.reduce_cells(harness.read_crystals(make_periodic(mx2(vacuum=30.0)))[1])
    faces = _compute_tessellations(crystals)[0]
    assert (faces[:, 2] * faces[:, 3] / 6).sum() == pytest.approx(crystals.volumes[0], rel=1e-9)


def test_large_supercell_matches_unit_cell():
    assert is_close(featurize_ward(ROCK_SALT.repeat(7)), featurize_ward(ROCK_SALT)).all()


@pytest.mark.parametrize(
    ("crystal", "pattern"),
    [
        (
            Crystal.from_sites([8, 8], [[0, 0, 0], [0.999, 0, 0]], 4 * np.eye(3)),
            r"(?=.*overlap).*\b1 and 2\b",
        ),
        (
            Crystal.from_sites([8], [[0, 0, 0]], [[4, 0, 0], [0, 4, 0], [4, 4, 1e-6]]),
            "(flat|degenerate|singular|coplanar)",
        ),
        (Crystal.from_sites([118], [[0, 0, 0]], 4 * np.eye(3)), r"\bOg\b"),
        (Crystal.from_sites([8], [[0, 0, np.nan]], 4 * np.eye(3)), "finite"),
        (Crystal.from_sites([8], [[0, 0, 0]], np.diag([0.8, 0.8, 999])), "neighbor limit"),
        (
            Crystal.from_sites([8], [[0, 0, 0]], np.diag([3, 3, 1e5])),
            "(longer|length).*(limit|maximum)",
        ),
    ],
)
def test_invalid_structure_error_identifies_item(crystal, pattern):
    with pytest.raises(harness.InputError, match=f"item 1.*{pattern}"):
        featurize_ward([ROCK_SALT, crystal])


def test_features_are_cached_by_row(demo, monkeypatch):
    crystals = demo.catalog.crystals
    expected = featurize_ward(crystals.take(np.arange(100)))
    monkeypatch.setattr(Ward, "__call__", lambda *_: pytest.fail("cache miss"))
    assert np.array_equal(featurize_ward(crystals.take(np.arange(90, 10, -1))), expected[90:10:-1])


def test_featurize_prints_csv(bench):
    ROCK_SALT.write("salt.cif")
    header, salt, oxide = csv.reader(io.StringIO(bench("featurize", "salt.cif", "TiO2").stdout))
    assert header == ["id", *Ward.labels]
    assert (salt[0], float(salt[1])) == ("salt", pytest.approx(6))
    assert oxide[:2] == ["TiO2", ""]
