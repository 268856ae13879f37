"""Short names, grades and variables that resemble formulas, and the notations of published tables."""

import re
import time
from itertools import product

import numpy as np
import pytest
from ase.formula import Formula
from pymatgen.core import Composition, Element

import harness
from harness.crystals import elements
from harness.crystals.formula.parser import format_unambiguous_formula, parse_formula

SHORT_NAMES = """
Bi2212 Bi2223 Bi2201 Y123 Y124 Y211 Y247 Nd123 Gd123 Hg1223 Tl2212 La214 La327 Ba122 Sm1111
Al6061 Al7075 Al2024 Al3003 Al5083 Al356 Ti6242 Ti5553 Ti811 Ni718 In718
IN718 IN625 IN100 IN738C SS304 SS316 SS316Ti SS420 SUS304 T91
""".split()  # noqa: SIM905
ACRONYMS = """
ITO STO BTO FTO BST BNT BT CNT BST50 YBCO BSCCO BSCF BFO BVO KNN PVDF KDP PVP GdBCO DyBCO NCCO
0.94BNT-0.06BT 0.7BiFeO3-0.3BTO (KNN)0.9(BaTiO3)0.1
""".split()  # noqa: SIM905
ALLOY_GRADES = """
Ti6Al4V Ti6Al7Nb Ti3Al2.5V Ti5Al2.5Sn Ti5Al2.5Fe Ti13Nb13Zr TiAl6V4 Ti6Al2Sn4Zr2Mo Ti6Al2Sn4Zr6Mo
TiAl6Nb7 AlSi10Mg AlSi7Mg AlSi9Cu3 Sn3Ag0.5Cu Sn3.0Ag0.5Cu Co28Cr6Mo CoCr28Mo6
Ti10V2Fe3Al Ti35Nb7Zr5Ta Ti8Al1Mo1V Sn3.8Ag0.7Cu Sn1Ag0.5Cu AlSi7Mg0.3 AlZn5.5MgCu Mg9Al1Zn
Al7Si0.3Mg CuZn37 CuZn39Pb3 CuAl10Ni5Fe4 NiCr22Mo9Nb Fe18Cr8Ni Fe20Cr5Al ZnAl4Cu1
""".split()  # noqa: SIM905
LITERAL_FORMULAS = """
C60 C70 C540 S8 B105 Si64 Si215 Si1000 Au102 Fe127 Al108 Al107 Al4000 Al211 Ni309 Y199 LaFO Ti96 Ti149 Y128 Bi162
YBa2Cu3O7 Ba2Cu3O7Y FOY ClOY KC60 BC127 HW128 CsMg149 KOH KOD HCN KSCN KCNO KNCO HCOOH HCOOK VOOH
OCS YOF FNO BBOFN Fe(SCN)3 Co(ONO)2 Ti2AlC Ti2AlNb Ti3Al Al2CuMg Al7Cu2Fe Mg3Zn6Y Mg97Zn1Y2
Ti12Nb3Mo Al0.5CoCrFeNi Co2MnSi Ni2MnGa Nd2Fe14B AlMg15 AlMg4Si6 WBNOF BFKNO FAs FAl
""".split()  # noqa: SIM905
# Expected composition, in pymatgen's notation: equivalent formulas.
NOTATIONS = {
    "Na1.2S1.4Ge0.4": [
        f"{opening}(Na2S)0.6 (GeS2)0.4{closing}"
        for opening, closing in ('""', "''", "“”", "‘’", ('""', '""'), ('" ', ' "'))
    ],
    "Ca0.5Sr0.5TiO3": [
        "Ca_0.5Sr_0.5TiO_3",
        "Ca_1/2Sr_.5TiO_3",
        "(Ca_0.5Sr_0.5)TiO_3",
        "Ca$_{0.5}$Sr$_{0.5}$TiO$_3$",
        r"$\mathrm{Ca_{0.5}Sr_{0.5}TiO_3}$",
        r"\text{Ca}_{0.5}\text{Sr}_{\frac{1}{2}}{\rm TiO}_{\mathrm{3}}",
        r"\ce{Ca_{0.5}Sr_{0.5}TiO3}",
        r"Ca\textsubscript{0.5}Sr\textsubscript{0.5}TiO\textsubscript{3}",
    ],
    "CuSO9H10": [r"CuSO$_4\cdot 5$H$_2$O", "CuSO_4·5H_2O"],
    "Fe2O3": [r"$\alpha$-Fe$_2$O$_3$", r"Fe_2\,O_3", "'α-Fe2O3'"],
    "K4FeC6N6": ["K_4[Fe(CN)_6]"],
    "CH3NH3PbI3": ["MAPbI3", "(MA)PbI3", "MAPbI₃", "MA1 Pb1 I3", "α-MAPbI_3"],
    "HC(NH2)2SnBr3": ["FASnBr3"],
    "CH3NH3I": ["MAI"],
    "(CH3NH3)2SnI6": ["MA2SnI6"],
    "CsCH3NH3Pb2I6": ["CsMAPb2I6"],
    "(C4H9NH3)2CH3NH3Pb2I7": ["(C4H9NH3)2MAPb2I7"],
    "Cs0.1(HC(NH2)2)0.9PbI3": ["Cs0.1FA0.9PbI3"],
    "Cs0.05((CH3NH3)0.17(HC(NH2)2)0.83)0.95PbI2.49Br0.51": [
        "Cs0.05(MA0.17FA0.83)0.95Pb(I0.83Br0.17)3"
    ],
    "(HC(NH2)2PbI3)0.85(CH3NH3PbBr3)0.15": ["(FAPbI3)0.85(MAPbBr3)0.15", "0.85FAPbI3-0.15MAPbBr3"],
    "Sc3NC80": ["Sc3N@C80", "Sc₃N@C₈₀", "Sc_3N@C_{80}", "Sc3N@Ih-C80", "Sc3N@D5h(6)-C80"],
    "GdC82O22H22": ["Gd@C82(OH)22"],
    "LiC60": ["Li@C60", "Li+@C60"],
    "Fe70Cr30": [
        *(f"Fe70Cr30{unit}" for unit in (" (at%)", "(at.%)", " at. %", " [at%]", " (atomic %)")),
        *("Fe-30Cr (at%)", "Fe–30 at.% Cr", "Fe-30at%Cr", "70Fe-30Cr (at%)", "Fe70-Cr30 (at%)"),
        *("Fe 70 at%, Cr 30 at%", "70 at% Fe + 30 at% Cr", "Fe-30Cr (mol%)"),
    ],
    "Ti48Al48Cr2Nb2": ["Ti-48Al-2Cr-2Nb (at.%)"],
    "Ti90Al6V4": ["Ti-6Al-4V (at%)"],
    "Li66Be34F134": [
        *("66 mol% LiF + 34 mol% BeF2", "66mol%LiF-34mol%BeF2", "LiF-34 mol% BeF2"),
        *("LiF-BeF2 (66-34 mol%)", "LiF (66 mol%) + BeF2 (34 mol%)", "66LiF-34BeF2 mol.%"),
        *("(LiF)66(BeF2)34 (mol%)", "(LiF)66-(BeF2)34 (mol%)", "34 mol% BeF2 - LiF"),
    ],
    "Li132P48S176I20": ["80(0.7Li2S-0.3P2S5)-20LiI (mol%)"],
    "Si60Na80Er2O163": ["60SiO2-40Na2O-1Er2O3 (mol%)"],
}
# Text: a substring of the error.
INVALID_NOTATIONS = {
    **dict.fromkeys(["YBa2Cu3O7-Y", "La2CuO4+D", "YBa2Cu3OX", "Li2S_{n}", "CuO_Y"], "variable"),
    **dict.fromkeys(["Bi-2212", "NMC811", "LLZO", "PZT", "YSZ", "MAPI", "MA956"], "short name"),
    **dict.fromkeys(["CsFAMAPbI3", "FAMAPbI3", "MAPbBr"], "omit amounts"),
    **dict.fromkeys(["Fe3O4@SiO2", "Au@Pt", "Si@C", "Si@C700"], "mixture"),
    **dict.fromkeys(["FeCr30 (at%)", "Ti6Al4V (at%)", "66 mol% LiF + 24 mol% BeF2"], "sum to 100"),
    **dict.fromkeys(["ZnO-2 at% Al", "ZnO-2 mol% Al", "ZnO:2 at% Al"], "substitutional"),
    **dict.fromkeys(["Fe-30Cr (wt%)", "Fe-30%Cr", "Fe-3 at% Cr-2 wt% Al"], "by weight"),
    **dict.fromkeys(["Fe-Cr-5Al (at%)", "LiF-BeF2 (66-30-4 mol%)"], "percentage"),
    **dict.fromkeys(["Fe-130Cr (at%)", "0.5 at% Cu + 0.5 at% Mg"], "sum to 100"),
    "Fe (at%)": "no percentages",
    "@C60": "unexpected '@'",
    "90 mol% ITO + 10 mol% ZnO": "acronym",
    "PEA2PbI4": "MA and FA",
    "MAPBI3": "MA and FA",
    "TiO2_1": "unexpected '_'",
    '"NaN"': "unexpected",
    '"Fe2O3': "unexpected",
}


def parse_with_pymatgen(text):
    text = re.sub("[DT](?![a-z])", "H", text)
    return pytest.approx({element.Z: amount for element, amount in Composition(text).items()})


def get_literal_notation(text, cause):
    """Assert that `text` is rejected with `cause`, and return the suggested literal notation."""
    with pytest.raises(ValueError, match=cause) as exc_info:
        parse_formula(text)
    return re.search(r", or ([^,]+) for the second", str(exc_info.value))[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *product(SHORT_NAMES, ["short name or grade"]),
        *product(ACRONYMS, ["acronym"]),
        *product(ALLOY_GRADES, ["by weight"]),
        *product(["Bi2Sr1.7La0.3Cu1OY", "YBa2Cu3OY", "Ba2Cu1OY", "SiNY"], ["variable"]),
    ],
)
def test_rejection_suggests_literal_notation(text, cause):
    literal = re.sub(r"(?:^|-)([\d.]+)([^-]+)", r"(\2)\1", text)
    assert parse_formula(get_literal_notation(text, cause)) == parse_with_pymatgen(literal)


@pytest.mark.parametrize(
    ("text", "cause", "literal"),
    [
        ("Hg1Ba2Ca2Cu3O2N+2", "variable", "HgBa2Ca2Cu3O2N"),
        ("Sr3Ti2O3N+1", "variable", "Sr3Ti2O3N"),
        ("CsFAPbI3", "omit amounts", "CsCH5N2PbI3"),
        ('"Y123"', "short name", "Y123"),
        ("SS 304", "short name", "S305"),
    ],
)
def test_rejection_of_other_notations_suggests_literal_notation(text, cause, literal):
    assert parse_formula(get_literal_notation(text, cause)) == parse_with_pymatgen(literal)


def test_formulas_that_resemble_names_parse_as_in_pymatgen():
    for text in [*LITERAL_FORMULAS, "HTO", "UT3", "HDO", "DCN"]:
        assert parse_formula(text) == parse_with_pymatgen(text), text


@pytest.mark.parametrize(
    ("text", "expected"), [(text, key) for key, texts in NOTATIONS.items() for text in texts]
)
def test_notation_is_parsed(text, expected):
    assert harness.read_crystals(text)[1][0].composition == parse_with_pymatgen(expected)


@pytest.mark.parametrize("text", INVALID_NOTATIONS)
def test_error_names_cause(text):
    with pytest.raises(ValueError, match=INVALID_NOTATIONS[text]):
        parse_formula(text)


def test_long_input_is_rejected_quickly():
    start = time.process_time()
    for text in ('"' * 1999 + "x", '"' + " " * 1990 + "x", "Fe (" + "1-" * 990 + "%at%"):
        with pytest.raises(ValueError, match="is not a formula"):
            parse_formula(text)
    assert time.process_time() - start < 1


def test_electronegativity_order_matches_pymatgen():
    symbols = list(elements.ELECTRONEGATIVITY_RANKS)
    assert symbols == [element.symbol for element in sorted(map(Element, symbols))]


def test_elemental_supercells_parse():
    symbols = ["Si", "C", "Al", "Ti", "Ni", "Y", "Bi", "La", "Ba"]
    for symbol, basis, a, c in product(symbols, (1, 2, 4, 8), range(1, 9), range(1, 14)):
        count = basis * a * a * c
        assert parse_formula(f"{symbol}{count}") == {Element(symbol).Z: count}


def test_library_notations_of_random_cells_parse():
    rng = np.random.default_rng(0)
    symbols = ["Ti", "Al", "V", "Nb", "Zr", "Mg", "Si", "Cu", "Co", "Cr", "Mo", "Y", "O", "Sn"]
    for _ in range(1000):
        selected = rng.choice(symbols, rng.integers(2, 5), replace=False).tolist()
        probabilities = rng.dirichlet(np.ones(len(selected)))
        counts = 1 + rng.multinomial(rng.choice([16, 32, 54, 108]) - len(selected), probabilities)
        cell = dict(zip(selected, counts.tolist(), strict=True))
        composition = Composition(cell)
        for text in (
            composition.formula,
            composition.formula.replace(" ", ""),
            composition.reduced_formula,
            composition.alphabetical_formula,
            composition.hill_formula,
            Formula.from_dict(cell).format("hill"),
            format_unambiguous_formula({element.Z: n for element, n in composition.items()}),
        ):
            assert parse_formula(text) == parse_with_pymatgen(text), text


def test_formatted_literal_compositions_round_trip():
    for text in [*SHORT_NAMES, *ALLOY_GRADES, "YBCO", "BVO", "Bi2CuOY"]:
        amounts = parse_with_pymatgen(text).expected
        assert parse_formula(format_unambiguous_formula(amounts)) == pytest.approx(amounts)
