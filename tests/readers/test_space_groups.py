"""Round trip of a crystal in every space group setting through several CIF symmetry notations.

The reference operations come from spglib's tables, whereas the reader uses gemmi's.
"""

from fractions import Fraction

import gemmi
import numpy as np
import pytest
import spglib
from scipy.spatial import KDTree

import harness

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SETTINGS = list(gemmi.spacegroup_table_itb())  # in the order of spglib's Hall numbers
CELL_TAGS = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]


def generate_cell(rotations, rng):
    """Return the cell parameters of a random metric tensor averaged over `rotations`."""
    vectors = np.diag(rng.uniform(22, 30, 3)) + rng.uniform(2, 5, (3, 3))
    metric = (rotations.mT @ vectors @ vectors.T @ rotations).mean(axis=0)
    lengths = np.sqrt(metric.diagonal())
    cosines = (metric / lengths / lengths[:, None])[[1, 0, 0], [2, 2, 1]]
    return [*lengths, *np.degrees(np.arccos(cosines))]


def generate_crystal(rotations, translations, rng):
    """Return sites and orbits: O in a general position, Mg at eighths and Fe at sixths.

    Special positions lie at those fractions.
    """
    while True:
        sites = {
            "O": rng.random(3).round(6),
            "Mg": rng.integers(0, 8, 3) / 8,
            "Fe": rng.integers(0, 6, 3) / 6,
        }
        orbits = {
            symbol: np.unique(((rotations @ site + translations) % 1).round(7) % 1, axis=0)
            for symbol, site in sites.items()
        }
        if not KDTree(np.concatenate(list(orbits.values())), boxsize=1).query_pairs(0.04):
            return sites, orbits


def format_triplet(rotation, translation):
    return ", ".join(
        "".join(f"{'+' if r > 0 else '-'}{x}" for r, x in zip(row, "xyz", strict=True) if r)
        + f"+{Fraction(shift).limit_denominator(12)}"
        for row, shift in zip(rotation, translation, strict=True)
    )


def make_cif(cell, sites, *symmetry):
    return "\n".join(
        [
            "data_x",
            *(f"_cell_{tag} {value:.6f}" for tag, value in zip(CELL_TAGS, cell, strict=True)),
            *symmetry,
            "loop_ _atom_site_label _atom_site_fract_x _atom_site_fract_y _atom_site_fract_z",
            *(f"{symbol}1 {x:.6f} {y:.6f} {z:.6f}" for symbol, (x, y, z) in sites.items()),
        ]
    )


def has_expected_orbits(crystal, orbits):
    for symbol, orbit in orbits.items():
        coords = crystal.frac_coords[crystal.numbers == harness.SYMBOLS.index(symbol)]
        if (
            len(coords) != len(orbit)
            or KDTree(coords % 1 % 1, boxsize=1).query(orbit)[0].max() > 1e-4
        ):
            return False
    return True


def test_every_setting_round_trips_or_is_reported_ambiguous():
    rng, resolved_count = np.random.default_rng(230), 0
    assert {setting.number for setting in SETTINGS} == set(range(1, 231))
    for hall_number, setting in enumerate(SETTINGS, start=1):
        group = spglib.get_symmetry_from_database(hall_number)
        rotations, translations = group["rotations"], group["translations"]
        cell = generate_cell(rotations, rng)
        sites, orbits = generate_crystal(rotations, translations, rng)
        rows = [f"'{format_triplet(*pair)}'" for pair in zip(rotations, translations, strict=True)]
        operation_loop = "\n".join(
            ["loop_ _space_group_symop_operation_xyz", *rng.permutation(rows)]
        )
        symbol = f"_space_group_name_H-M_alt '{setting.hm}'"
        number = f"_space_group_IT_number {setting.number}"
        code = spglib.get_spacegroup_type(hall_number).choice
        code += "abc" if 16 <= setting.number <= 74 and len(code) < 2 else ""
        formula = " ".join(f"{element}{len(orbit)}" for element, orbit in orbits.items())
        formula = f"_chemical_formula_sum '{formula}'\n_cell_formula_units_Z 1"
        for complete_tags in (
            [operation_loop],
            [operation_loop, symbol, number, formula],
            [f"_space_group_name_H-M_alt '{setting.xhm()}'"],
            [f"_space_group_name_Hall '{setting.hall}'\n", symbol],
            [number, f"_space_group_IT_coordinate_system_code {code or '?'}"],
        ):
            crystal = harness.parse_cif(make_cif(cell, sites, *complete_tags))
            assert has_expected_orbits(crystal, orbits), (setting.xhm(), complete_tags[-1])
        for partial_tags in ([symbol], [symbol, formula], [number], [number, formula]):
            try:
                crystal = harness.parse_cif(make_cif(cell, sites, *partial_tags))
            except ValueError as error:
                assert "origin or setting is ambiguous" in str(error), setting.xhm()
                assert setting.ext in "12" or number in partial_tags, setting.xhm()
            else:
                assert has_expected_orbits(crystal, orbits), (setting.xhm(), partial_tags)
                resolved_count += setting.ext in "12"
    assert resolved_count > 50  # CIFs with an unspecified origin choice that the reader resolved
