"""A parser for chemical formulas in common notations.

pymatgen's parser is not used: it takes a second to import, and it silently picks one
interpretation of some ambiguous notations.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.crystals.elements import SYMBOLS, format_formula, get_atomic_number
from harness.crystals.formula.ambiguity import diagnose_parse_error, find_ambiguity
from harness.crystals.formula.normalization import normalize_formula
from harness.crystals.formula.organic_cations import (
    CATION_PATTERN,
    expand_cations,
    has_halide_deficit,
)

_MAX_FORMULA_LENGTH = 2_000  # characters; all 118 elements with ten digits each take 1,500
_MAX_QUOTED_LENGTH = 60
_AMOUNT_PATTERN = r"(?:\d+/[1-9]\d*|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)"
_TOKEN_PATTERN = re.compile(
    rf"\s*(?:([A-Z][a-z]*|[)\]}}])({_AMOUNT_PATTERN})?|({_AMOUNT_PATTERN})|(\S))"
)
_NORMALIZED_FORMULA_PATTERN = re.compile(r"(?:[A-Z][a-z]?(?:\d+(?:\.\d+)?)? ?)+")


@dataclass
class _FormulaComponent:
    """One compound of an adduct or a mixture."""

    coefficient: float | None = None  # the leading molar amount
    amounts: dict[int, float] = field(default_factory=dict)
    has_bracket_multiplier: bool = False  # as in (Li2S)75, which also gives a molar amount

    def add_amounts(self, amounts: dict[int, float], multiplier: float) -> None:
        for number, count in amounts.items():
            self.amounts[number] = self.amounts.get(number, 0) + count * multiplier


@dataclass
class _BracketGroup:
    """The top-level formula, or the contents of one pair of brackets."""

    components: list[_FormulaComponent] = field(default_factory=lambda: [_FormulaComponent()])
    is_mixture: bool = False  # the components are joined by - or +

    def sum_amounts(self) -> dict[int, float]:
        if len(self.components) == 1 and self.components[0].coefficient is None:
            return self.components[0].amounts
        if len(self.components) == 1:
            raise ValueError("a number before a single compound could be moles or a mass number")
        if not all(component.amounts for component in self.components):
            raise ValueError("a component is empty")
        if self.is_mixture and not self._has_molar_coefficients():
            raise ValueError("each component of a mixture needs a molar amount")
        total = _FormulaComponent()
        for component in self.components:
            total.add_amounts(
                component.amounts, 1 if component.coefficient is None else component.coefficient
            )
        return total.amounts

    def _has_molar_coefficients(self) -> bool:
        """Return whether all amounts are molar. An alloy such as 63Sn-37Pb is usually by weight."""
        return any(len(component.amounts) > 1 for component in self.components) and all(
            component.coefficient is not None or component.has_bracket_multiplier
            for component in self.components
        )


def parse_formula(formula: str) -> dict[int, float]:
    """Parse a formula such as Ca(OH)2, CuSO4·5H2O or 3Li2S-1P2S5 into amounts by atomic number."""
    try:
        if len(formula) > _MAX_FORMULA_LENGTH:
            raise ValueError(f"it exceeds the limit of {_MAX_FORMULA_LENGTH:,} characters")
        is_normalized = _NORMALIZED_FORMULA_PATTERN.fullmatch(formula)
        text = formula if is_normalized else normalize_formula(formula)
        expanded = expand_cations(text) if "MA" in text or "FA" in text else text
        try:
            total = Counter(parse_amounts(expanded))
        except ValueError as error:
            raise ValueError(diagnose_parse_error(expanded) or error) from None
        if not 0 < total.total() < 1e9:
            raise ValueError(f"the atom count must be above 0 and below 1e9, got {total.total():g}")
    except ValueError as error:
        raise ValueError(f"{_quote_formula(formula)} is not a formula: {error}") from None
    if expanded != text and has_halide_deficit(parse_amounts(CATION_PATTERN.sub("Cs", text))):
        raise ValueError(
            f"{_quote_formula(formula)} is ambiguous: it has too little halide for its cations, so it "
            "could be a name that may omit amounts, or a formula. Write every amount for the first "
            f"(Cs0.1FA0.9PbI3), or {expanded} for the second"
        )
    if ambiguity := find_ambiguity(expanded):
        raise ValueError(f"{_quote_formula(formula)} is ambiguous: {ambiguity}")
    return dict(+total)


def _quote_formula(formula: str) -> str:
    return repr(formula[:_MAX_QUOTED_LENGTH]) + ("..." if len(formula) > _MAX_QUOTED_LENGTH else "")


def _parse_amount(amount: str) -> float:
    numerator, _, denominator = amount.partition("/")
    return float(numerator or 1) / float(denominator or 1)


def parse_amounts(text: str) -> dict[int, float]:
    """Parse a normalized formula, without checking it for ambiguity."""
    stack = [_BracketGroup()]
    for name, amount, coefficient, sign in _TOKEN_PATTERN.findall(text):
        component = stack[-1].components[-1]
        if name.isalpha():
            component.add_amounts({get_atomic_number(name): 1.0}, _parse_amount(amount))
            component.has_bracket_multiplier = False
        elif name:
            if len(stack) == 1:
                raise ValueError("unmatched closing bracket")
            group_amounts = stack.pop().sum_amounts()
            component = stack[-1].components[-1]
            component.has_bracket_multiplier = bool(amount) and not component.amounts
            component.add_amounts(group_amounts, _parse_amount(amount))
        elif coefficient and component.coefficient is None and not component.amounts:
            component.coefficient = _parse_amount(coefficient)
        elif sign in ("(", "[", "{"):
            stack.append(_BracketGroup())
        elif sign in ("·", "-", "+"):
            stack[-1].components.append(_FormulaComponent())
            stack[-1].is_mixture |= sign != "·"
        else:
            raise ValueError(f"unexpected {sign or coefficient[:_MAX_QUOTED_LENGTH]!r}")
    if len(stack) > 1:
        raise ValueError("unclosed bracket")
    return stack[0].sum_amounts()


# Nonmetals and metalloids, in their conventional order after the metals.
_TRAILING_SYMBOLS = "B Si C Sb As P N H Te Se S O I Br Cl F"
_TRAILING_RANKS = {get_atomic_number(s): rank for rank, s in enumerate(_TRAILING_SYMBOLS.split())}


def format_unambiguous_formula(amounts: Mapping[int, float]) -> str:
    """Format `amounts` so that they round-trip: Al2O3, but "N1.0 I2.0" because NI2 is ambiguous."""
    order = sorted(amounts, key=lambda z: (_TRAILING_RANKS.get(z, -1), z))
    text = format_formula({z: amounts[z] for z in order})
    if text == "NaN" or find_ambiguity(text):
        return " ".join(f"{SYMBOLS[z]}{float(f'{amounts[z]:.10g}')}" for z in order)
    return text
