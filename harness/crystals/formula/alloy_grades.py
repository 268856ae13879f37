"""Detection of alloy grades that parse as formulas, although their numbers are weight percentages."""

import re

from harness.crystals.formula.conventions import (
    get_supercell_sizes,
    is_electronegativity_order,
    is_index_order,
)

# The usual alloying elements of each base metal.
_SOLUTES = {
    base: frozenset(solutes.split())
    for base, solutes in {
        "Al": "Cu Mg Mn Si Zn",
        "Co": "Cr Mo Ni W",
        "Cu": "Al Fe Mn Ni Pb Sn Zn",
        "Fe": "Al Cr Mn Mo Ni",
        "Mg": "Al Mn Zn",
        "Ni": "Cr Fe Mo Nb W",
        "Sn": "Ag Cu",
        "Ti": "Al Cr Fe Mo Nb Sn Ta V Zr",
        "Zn": "Al Cu",
    }.items()
}
# No rule separates these from pymatgen's spelling of an 11-atom cell.
_GRADES_IN_FORMULA_ORDER = ("Ti6Al4V", "TiAl6V4")
_MAX_SOLUTE_PERCENTAGE = 55
_MIN_INTEGER_PERCENTAGE = 7  # of all solutes; intermetallics such as Ti3Al2Nb have smaller sums
_TERM_PATTERN = re.compile(r"([A-Z][a-z]?)(\d+(?:\.\d+)?)?")
_GRADE_PATTERN = re.compile(rf"(?:{'|'.join(_SOLUTES)})[\d.]*(?:[A-Z][a-z]?[\d.]*)+")


def find_alloy_grade(text: str) -> str | None:
    """Return an error message if `text` is more likely an alloy grade than a formula."""
    if text[:2] not in _SOLUTES or not _GRADE_PATTERN.fullmatch(text):
        return None
    terms = _TERM_PATTERN.findall(text)
    if text not in _GRADES_IN_FORMULA_ORDER and not _is_grade(terms):
        return None
    literal = "".join(symbol + (number or "1") for symbol, number in terms)
    return (
        "the numbers could be an alloy grade's percentages by weight, or atomic amounts. Write the "
        f"atomic percentages for the first (Ti6Al4V is Ti86.2Al10.2V3.6), or {literal} for the second"
    )


def _is_grade(terms: list[tuple[str, str]]) -> bool:
    """Return whether the (symbol, number) pairs are a base metal and percentages of its solutes."""
    symbols, numbers = [symbol for symbol, _ in terms], [number for _, number in terms]
    if not _SOLUTES[symbols[0]].issuperset(symbols[1:]):
        return False
    percentages = [float(number) for number in numbers if number]
    if not percentages or sum(percentages) > _MAX_SOLUTE_PERCENTAGE:
        return False
    if numbers[0]:  # ASTM style without dashes, each number before its solute: Ti6Al7Nb
        has_grade_syntax = len(terms) > 2 and all(numbers[:-1]) and not numbers[-1]
        has_grade_syntax &= percentages[0] >= 3 or symbols[0] == "Sn"
    else:  # EN style, each number after its solute, about in descending order: AlSi10Mg, TiAl6Nb7
        has_grade_syntax = bool(numbers[1]) and percentages[0] >= (4 if len(terms) > 2 else 14)
        has_grade_syntax &= max(percentages) <= percentages[0] + 1
    if not has_grade_syntax:
        return False
    # A cell's formula has integer amounts, and writes an amount of 1 always or never.
    if any("." in number or number == "1" for number in numbers):
        return True
    atom_count = round(sum(percentages)) + numbers.count("")
    is_supercell = atom_count % 2 == 0 and atom_count in get_supercell_sizes()
    is_cell = is_electronegativity_order(symbols) or (is_supercell and is_index_order(symbols))
    return not is_cell and sum(percentages) >= _MIN_INTEGER_PERCENTAGE
