"""The formula parser of format 2, which accepted grades and acronyms, and fewer notations.

The patterns are frozen: they define which rows a stored run had.
"""

import re
from collections import Counter

from harness.crystals.formula.ambiguity import find_notation_ambiguity
from harness.crystals.formula.normalization import normalize_typography
from harness.crystals.formula.parser import parse_amounts

_MAX_FORMULA_LENGTH = 2_000
_NORMALIZED_FORMULA_PATTERN = re.compile(r"(?:[A-Z][a-z]?(?:\d+(?:\.\d+)?)? ?)+")
_REJECTED_GRADES = {
    *("Ti6Al4V", "Ti6Al7Nb", "Ti3Al2.5V", "Ti5Al2.5Sn", "Ti5Al2.5Fe", "Ti13Nb13Zr", "TiAl6V4"),
    *("Ti6Al2Sn4Zr2Mo", "Ti6Al2Sn4Zr6Mo", "TiAl6Nb7", "AlSi10Mg", "AlSi7Mg", "AlSi9Cu3"),
    *("Sn3Ag0.5Cu", "Sn3.0Ag0.5Cu", "Co28Cr6Mo", "CoCr28Mo6"),
}
_PHASE_PATTERN = (
    "alpha|beta|gamma|delta|epsilon|kappa|theta|fcc|bcc|hcp|amorphous|cubic|tetragonal|hexagonal|"
    "trigonal|rhombohedral|orthorhombic|monoclinic|triclinic|anatase|rutile|brookite|wurtzite|"
    "zinc ?blende|rock ?salt|spinel|perovskite|quartz|graphite|diamond"
)
_CHARGE_PATTERN = r"(?:\d?[+-]|[+-]\d)"
_ION_PATTERN = r"([A-Z][a-z]?)\d?[+-]([\d.]*)"
# (pattern, replacement) pairs, applied in order.
_SUBSTITUTIONS = [
    (r"<sub>([^<]*)</sub>|_\{([^{}]*)\}|_(?=\d+(?:[A-Z()\s]|$))", r"\1\2"),
    (rf"^(?:[α-ω]'* ?-?|(?i:{_PHASE_PATTERN})'*[ -]|[acghmortw]-) ?(?=[A-Z(\[])", ""),
    (r"^(?:\d{1,2}[HRT]|3C)'*-(?=[A-Z])|^[OP]'?[23]'?-(?=Na|Li|K)", ""),
    (rf" ?\((?:(?i:{_PHASE_PATTERN})|[α-ω]|s|l|g|aq|cr|am|mol ?%)\)$| (?i:{_PHASE_PATTERN})$", ""),
    (rf"\^?[(\[{{]{_CHARGE_PATTERN}[)\]}}]|\^[+-]\d$|\^\d?[+-]|<sup>{_CHARGE_PATTERN}</sup>", ""),
    (r"(?<=[A-Za-z]) ?\((?:II|III|IV|VI|VII|VIII)\)", ""),
    (r" \d?[+-]$|(?<=\])\d?[+-]$|(?<=\S)\+\d$", ""),
    (r"^([A-Z][a-z]?|\([^()]*\))\d?[+-]$", r"\1"),
    (r"(?<=[A-Za-z)])(?:(\d)-|([4-9])\+|[+-])$", r"\1\2"),
    (r"(?:(?<=[A-Za-z\d)\]]) +| ?- ?| x |(?<=\d)x)(?=\d[\d./]* ?H2O$)", "·"),
    (r"(?<=\d),(?=\d)", "."),
    (r"\((\d+/\d+)\)", r"\1"),
    (r"(?<=[A-Za-z)\]]) +(?=\d(?:[\d./]*(?:$|[ )\]·])))", ""),
    (r"□[\d./]*", ""),
    (r"(?<=\S)\.(?=[A-Z(\[])|(?<=\S) ?\. (?=\S)", "·"),
]


def _normalize_formula(formula: str) -> str:
    text = normalize_typography(formula.strip())
    if re.fullmatch(rf"{_ION_PATTERN}(?: {_ION_PATTERN})+", text):
        return re.sub(_ION_PATTERN, r"\1\2", text)
    for pattern, replacement in _SUBSTITUTIONS:
        text = re.sub(pattern, replacement, text)
    return text.strip()


def parse_format2_formula(formula: str) -> dict[int, float]:
    """Return the amounts by atomic number, or raise `ValueError` if format 2 rejected `formula`."""
    if len(formula) <= _MAX_FORMULA_LENGTH:
        is_normalized = _NORMALIZED_FORMULA_PATTERN.fullmatch(formula)
        text = formula if is_normalized else _normalize_formula(formula)
        amounts = Counter(parse_amounts(text))
        is_ambiguous = text in _REJECTED_GRADES or find_notation_ambiguity(text)
        if 0 < amounts.total() < 1e9 and not is_ambiguous:
            return dict(+amounts)
    raise ValueError("the formula is invalid or ambiguous in format 2")
