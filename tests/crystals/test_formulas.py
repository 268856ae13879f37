"""Formula parsing: supported, rejected and ambiguous notations."""

import csv
import gzip
import json
import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Composition

import harness
from harness.crystals.elements import format_formula
from harness.crystals.formula.parser import parse_formula

# Expected composition, in pymatgen's notation: equivalent formulas.
VALID_FORMULAS = {
    "Li3NiMnCoO6": [
        "Li3(Ni1/3Mn1/3Co1/3O2)3",
        "(LiNi⅓Mn⅓Co⅓O₂)₃",
        "(Li Ni 1/3 Mn 1/3 Co 1/3 O 2 )3",
    ],
    "CuSO9H10": [
        *(f"CuSO4{dot}5H2O" for dot in ("·", "•", "∙", "⋅", "*", " · ", " ", "-", "x", ". ")),
        "CuSO4·5 H2O",
        "CuSO4·5(H2O)",
    ],
    "NaClH4O2": ["NaCl 2 H2O"],
    "CaSO4.5H": ["CaSO4·½H2O", "CaSO4·1/2H2O", "CaSO4·0.5H2O", "CaSO4.5·H"],
    "Ca3Al2O6": ["3CaO·Al2O3", "3CaO.Al2O3"],
    "Fe2O3": [
        *(f"{phase}Fe2O3" for phase in ("α-", "γ ", "β''-", "alpha-", "Alpha ")),
        *("Fe2O3(s)", "Fe2O3 (cubic)", "Fe$_2$O$_3$", "Fe_{2}O_{3}", "Fe<sub>2</sub>O<sub>3</sub>"),
        *("Fe 2 O 3", "\u200bFe2O3\xa0", "Ｆｅ２Ｏ３", "Fe(III)2O3", "Fe³⁺₂O²⁻₃", "Fe3+2 O2-3"),
    ],
    "MoS2": ["2H-MoS2", "1T′-MoS2"],
    "C3N4": ["g-C3N4"],
    "Na0.5MnO2": ["P2-Na1/2MnO2", "Na0,5MnO2", "Na.5□.5MnO2"],
    "Li150P50S200": [
        "75Li2S-25P2S5",
        "75 Li2S – 25 P2S5",
        "(Li2S)75-(P2S5)25",
        "75Li2S+25P2S5 (mol%)",
    ],
    "Li132P48S176I20": ["80(0.7Li2S·0.3P2S5)·20LiI", "80(0.7Li2S-0.3P2S5)-20LiI"],
    "ZnFe0.00001": ["ZnFe1e-05", "ZnFe1E-5", "ZnFe0.1e-4"],
    "SO4": ["SO4^2-", "SO₄²⁻", "SO4 2-", "SO4(2-)", "[SO4]2-", "SO4^{2-}", "SO4^-2"],
    "Fe": ["Fe3+", "Fe³⁺", "Fe+3"],
    "NH4": ["NH4+", "N D4"],
    "H2O": ["D2O", "T2O"],
    "LiF": ["⁷LiF"],
}
# Formula: substrings expected in the error, which name the interpretations or suggest a fix.
INVALID_FORMULAS = {
    "Ti6Al4V": ["by weight", "Ti86.2Al10.2V3.6", "Ti6Al4V1"],
    "AlSi10Mg": ["by weight"],
    "Ti-6Al-4V": ["Ti90Al6V4 by atoms", "Ti86.2Al10.2V3.6 by weight"],
    "63Sn–37Pb": ["by weight or by atoms"],
    "Al-4wt%Cu": ["by weight or by mole"],
    "ZnO:2%Al": ["Zn0.98Al0.02O", "ZnOAl0.02"],
    "Y2O3:Eu3+": ["dopant"],
    "YBa2Cu3O7-δ": ["(O7)", "(O6.93)"],
    "Cd1−xZnxTe": ["variable"],
    "SiOx": ["variable"],
    "Fe2O3·nH2O": ["variable"],
    "Li2S-P2S5": ["mixture", "75Li2S-25P2S5"],
    "Al2O3-10ZrO2": ["mixture"],
    "TiO2/SiO2": ["mixture"],
    "CaSO4.0.5H2O": ["decimal point", "hydrate"],
    "(Mg,Fe)2SiO4": ["(Mg0.9Fe0.1)2SiO4"],
    "SO42-": ["an amount or a charge"],
    "VO2+": ["an amount or a charge"],
    "Cu(I)Cl": ["oxidation state or an element"],
    "Fe²O³": ["an amount or an isotope"],
    "SRTIO3": ["Did you mean SrTiO3?"],
    "fe2o3": ["Did you mean Fe2O3?"],
    "Li1/0": ["unexpected '/'"],
}
# Formula: the expected compositions of the two notations that the error suggests.
AMBIGUOUS_FORMULAS = {
    "CuSO4.5H2O": ("CuSO9H10", "CuSO5.5H2"),
    "Al2(SO4)3.18H2O": ("Al2S3O30H36", "Al2S3.18O13.72H2"),
    "NaCl.2H2O": ("NaClH4O2", "NaCl0.2H2O"),
    "Al2O3.2SiO2": ("Al2Si2O7", "Al2SiO5.2"),
    "TIO2": ("TiO2", "HIO2"),
    "CDS": ("CdS", "CHS"),
    "NIO": ("NiO", "N1I1O1"),
    "Al203": ("Al2O3", "Al203"),
    "CaC03": ("CaCO3", "CaC3"),
}


def make_expected_amounts(expected):
    return pytest.approx({element.Z: n for element, n in Composition(expected).items()})


def get_error_message(text):
    with pytest.raises(harness.InputError) as exc_info:
        harness.read_crystals(text)
    return str(exc_info.value)


@pytest.mark.parametrize("expected", VALID_FORMULAS)
def test_parser_accepts_unambiguous_notations(expected):
    for text in VALID_FORMULAS[expected]:
        assert harness.read_crystals(text)[1][0].composition == make_expected_amounts(expected), (
            text
        )


@pytest.mark.parametrize("text", INVALID_FORMULAS)
def test_error_explains_unsupported_notation(text):
    with pytest.raises(ValueError) as exc_info:
        parse_formula(text)
    assert all(fragment in str(exc_info.value) for fragment in INVALID_FORMULAS[text]), (
        exc_info.value
    )


@pytest.mark.parametrize("text", AMBIGUOUS_FORMULAS)
def test_both_suggested_notations_parse(text):
    match = re.search(r"Write (\S+) .*for the first, or (.+) for the", get_error_message(text))
    for suggestion, expected in zip(match.groups(), AMBIGUOUS_FORMULAS[text], strict=True):
        assert parse_formula(suggestion) == make_expected_amounts(expected)


@given(st.dictionaries(st.integers(1, 118), st.floats(1e-9, 1e6), min_size=2, max_size=6))
def test_formatted_formula_round_trips(composition):
    assert parse_formula(format_formula(composition)) == pytest.approx(composition)


def test_missing_file_is_not_parsed_as_formula():
    assert all(
        "no such file" in get_error_message(name) for name in ("NaCl.CIF", "cells/Si", "Si.txt")
    )


def test_error_truncates_long_input():
    assert len(get_error_message("Fe2O3?" * 40_000)) < 400


@pytest.mark.data
def test_published_formulas_parse_as_in_pymatgen():
    data, formulas = Path(os.environ["BENCH_DATA"]), set()
    for task in ("expt_gap", "expt_is_metal", "glass", "steels"):
        with gzip.open(data / "matbench" / f"matbench_{task}.json.gz") as stream:
            formulas |= {row[0] for row in json.load(stream)["data"]}
    for table, column in (
        ("perov_5/val.csv", "formula"),
        ("tables/obelix/all.csv", "Reduced Composition"),
        ("tables/obelix/all.csv", "True Composition"),
        ("tables/nist-janaf/cp_data_demo.csv", "FORMULA"),
    ):
        with (data / table).open() as stream:
            formulas |= {row[column] for row in csv.DictReader(stream) if row[column]}
    for formula in formulas:
        assert parse_formula(formula) == make_expected_amounts(formula.replace("*", "")), formula
