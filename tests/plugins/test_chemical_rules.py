import numpy as np
import pytest

import harness
from harness_features.rules import ChemicalRules

FORMULAS = [
    "NaCl",
    "Fe3O4",
    "Cu50Zr50",
    "Si",
    "TiNiSn",
    "CaTiO3",
    "LiFePO4",
    "Al20Co20Cr20Fe20Ni20",
]


def featurize_formulas(formulas):
    return ChemicalRules()(harness.read_crystals(formulas)[1])


def compute_feature(formula, label):
    return featurize_formulas([formula])[0, ChemicalRules.labels.index(label)]


@pytest.mark.parametrize(
    ("formula", "label", "expected"),
    [
        ("CaTiO3", "least charge, common states", 0),
        ("Na2Cl", "least signed charge, common states", 1 / 3),
        ("NaCl", "group electrons per anion", 8),
        ("GaAs", "group electrons per atom", 4),
        ("TiNiSn", "group electrons per anion", 18),
        ("VO2", "odd electrons per formula unit", 1),
        ("Ti2O4", "odd electrons per formula unit", 0),
        ("CuZr", "mixing enthalpy", -23),  # the tabulated pair enthalpy
        ("AlCoCrFeNi", "mixing entropy", np.log(5)),
    ],
)
def test_features_match_known_values(formula, label, expected):
    assert compute_feature(formula, label) == pytest.approx(expected)


@pytest.mark.parametrize("formula", ["NaCl", "CaTiO3", "GaAs", "ZnS", "Cu2O"])
def test_frontier_orbitals_match_pymatgen(formula):
    from pymatgen.core.molecular_orbitals import MolecularOrbitals

    edges = MolecularOrbitals(formula).band_edges
    assert compute_feature(formula, "highest full level's energy") == pytest.approx(
        edges["HOMO"][2]
    )
    assert compute_feature(formula, "lowest empty level's energy") == pytest.approx(
        edges["LUMO"][2]
    )


def test_features_are_invariant_to_batching_and_formula_scale():
    unbatched = np.vstack([featurize_formulas([formula]) for formula in FORMULAS])
    np.testing.assert_allclose(featurize_formulas(FORMULAS), unbatched, atol=1e-12)
    np.testing.assert_allclose(featurize_formulas(["Fe6O8", "CuZr"]), unbatched[1:3], atol=1e-12)


def test_every_element_has_finite_values():
    assert np.isfinite(
        featurize_formulas([f"{symbol}2S" for symbol in harness.SYMBOLS[1:104]])
    ).all()
