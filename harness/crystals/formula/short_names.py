"""Detection of short names, acronyms and uppercase variables that also parse as formulas."""

import re

from harness.crystals.elements import SYMBOLS
from harness.crystals.formula.conventions import (
    get_supercell_sizes,
    is_electronegativity_order,
    is_index_order,
)

_RARE_EARTHS = "|".join(["Y", *SYMBOLS[57:72]])
_NUMBERED_NAME_PATTERN = re.compile(
    # A superconductor: its distinguishing metal, then one digit per cation, as in Bi2212.
    rf"(?:{_RARE_EARTHS}|K|Ca|Sr|Ba|Ru|Hg|Tl|Pb|Bi)(?P<digits>[1-3][1-5][1-8]|[1-4][1-4][0-4][0-8])"
    # An alloy: its base metal (In for Inconel), then a grade number, as in Al6061.
    r"|(?:Al|Ti|Ni|In)(?P<grade>[1-9]\d{3}|[6-9]\d\d|(?<=Al)3[1-9]\d)"
)
_LETTERED_GRADE_PATTERN = re.compile(r"([A-Z]+)([1-9]\d+)(?:[A-Z][a-z]?)?")
# One-letter elements that form a solid, and so can be the host of a doped supercell such as BC127.
_HOST_SYMBOLS = "BCKPSUVWY"
# A whole formula, a component of a mixture, or the contents of brackets.
_UPPERCASE_WORD_PATTERN = re.compile(
    rf"(?:^|(?<=[-+·(\[{{]))[\d./ ]*([A-Z]{{2,}}|(?=[A-Z][a-z][A-Z]{{3}})(?:{_RARE_EARTHS})[A-Z]+O)"
    r"([1-9]\d+)?(?= ?(?:$|[-+·)\]}]))"
)
# Formulas with D or T and no amounts: water, deuteroxides, and acids such as DCN.
_ISOTOPE_FORMULA_PATTERN = re.compile(r"[HDT]{2}O?|[^T]D|[^T]*OD|D[^DT]+")
# Formulas that follow the bonds, and ABX3 perovskites with three different anions.
# A final CCO abbreviates a cuprate, as in NCCO.
_STRUCTURAL_FORMULA_PATTERN = re.compile(
    r"(?!.*CCO$)(?:.*(?:H|CN|NC|OO).*|[CNO]+|F.O|(?=.*O)(?=.*F)(?=.*N).{5})"
)
_SYMBOL_PATTERN = re.compile("[A-Z][a-z]?")


def find_numbered_name(text: str) -> str | None:
    """Return an error message if the number in `text` is more likely a code than an atom count."""
    if match := _NUMBERED_NAME_PATTERN.fullmatch(text):
        is_name = int(match["digits"] or match["grade"]) not in get_supercell_sizes()
        literal = f"{text}.0"
    elif match := _LETTERED_GRADE_PATTERN.fullmatch(text):
        is_name = _is_lettered_grade(match[1], int(match[2]))
        literal = " ".join(match[1]) + text[match.end(1) :] if match[1][1:] else f"{text}.0"
    else:
        return None
    if not is_name:
        return None
    return (
        "the text could be a short name or grade, or a formula with that many atoms. Write the full "
        f"formula for the first (Bi2212 is Bi2Sr2CaCu2O8), or {literal} for the second"
    )


def _is_lettered_grade(letters: str, number: int) -> bool:
    if len(letters) == 1:
        return letters == "T"
    if len(set(letters)) < len(letters):
        return True
    is_doped_supercell = letters[-1] in _HOST_SYMBOLS and not get_supercell_sizes().isdisjoint(
        (number, number + len(letters) - 1)
    )
    return number >= 100 and not is_doped_supercell


def find_acronym(text: str) -> str | None:
    """Return an error message if `text`, or a component of it, is more likely an acronym."""
    matches = [m for m in _UPPERCASE_WORD_PATTERN.finditer(text) if _is_acronym(m[1], m[2])]
    if not matches:
        return None
    literal = text
    for match in reversed(matches):
        spaced = " ".join(_SYMBOL_PATTERN.findall(match[1]))
        literal = literal[: match.start(1)] + spaced + literal[match.end(1) :]
    word = matches[0][1]
    isotope = " (D is deuterium, and T tritium)" if re.search("[DT](?![a-z])", word) else ""
    return (
        f"{word[:20]} could be an acronym, or one element per letter{isotope}. "
        f"Write the full formula for the first (BTO is BaTiO3), or {literal} for the second"
    )


def _is_acronym(letters: str, number: str | None) -> bool:
    letters = re.sub("^[A-Z][a-z]", "Y", letters)  # any rare earth: GdBCO is analogous to YBCO
    if "T" in letters or "D" in letters:
        return not _ISOTOPE_FORMULA_PATTERN.fullmatch(letters)
    if number or _STRUCTURAL_FORMULA_PATTERN.fullmatch(letters):
        return False
    symbols = list(letters)
    if len(set(symbols)) < len(symbols):  # KNN, BSCCO
        return True
    if letters.endswith("O"):  # YBCO has too little oxygen, and BFO is not in a formula's order
        return len(symbols) > 3 or (len(symbols) == 3 and not is_electronegativity_order(symbols))
    return len(symbols) > 3 and not (is_electronegativity_order(symbols) or is_index_order(symbols))


def find_uppercase_variable(text: str) -> str | None:
    """Return an error message if a trailing Y is more likely an anion's amount than yttrium."""
    if not text.endswith(("OY", "NY", "SY")):
        return None
    # Generated formulas such as ClOY are sorted, and omit every amount of 1.
    has_explicit_one = re.search(r"[A-Za-z]1(?![\d.])", text)
    if is_index_order(_SYMBOL_PATTERN.findall(text)) and not has_explicit_one:
        return None
    return (
        f"the trailing Y could be a variable amount of {text[-2]}, or yttrium. "
        f"Write the amount for the first ({text[-2]}6.93), or {text}1 for the second"
    )
