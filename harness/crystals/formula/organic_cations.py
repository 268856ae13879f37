"""The abbreviations of hybrid perovskites: MA is methylammonium, and FA formamidinium."""

import re
from collections.abc import Mapping

from harness.crystals.elements import get_atomic_number

CATION_PATTERN = re.compile(r"[MF]A(?![a-z])")
_CATION_FORMULAS = {"MA": "(CH6N)", "FA": "(CH5N2)"}
_CHARGES = {
    get_atomic_number(symbol): charge
    for charge, symbols in ((1, "K Rb Cs"), (2, "Ge Sn Pb"), (-1, "F Cl Br I"))
    for symbol in symbols.split()
}
_MIN_CHARGE_RATIO = 0.8  # of anions to cations; allows for halide vacancies


def expand_cations(text: str) -> str:
    """Replace MA and FA by their formulas, except in acronyms such as MAPI, FAU and MA956."""
    if text.isupper() and not re.fullmatch(r"[MF]A(?:I|SCN|BF4|PF6)", text):
        return text
    return CATION_PATTERN.sub(lambda match: _CATION_FORMULAS[match[0]], text)


def has_halide_deficit(amounts: Mapping[int, float]) -> bool:
    """Return whether a halide, with Cs in place of MA and FA, has too few anions for its cations."""
    if not amounts.keys() <= _CHARGES.keys():
        return False
    charges = [_CHARGES[number] * amount for number, amount in amounts.items()]
    anion_charge = -sum(charge for charge in charges if charge < 0)
    return anion_charge < _MIN_CHARGE_RATIO * sum(charge for charge in charges if charge > 0)
