"""Conversion of stated atomic and mole percentages to molar amounts."""

import math
import re

from harness.crystals.elements import ATOMIC_NUMBERS

_NUMBER = r"\d+(?:\.\d+)?"
_UNIT = r"(?:[Aa]t(?:om(?:ic)?)?|[Mm]ol(?:e|ar)?)\.? ?%"
_UNIT_PATTERN = re.compile(_UNIT)
# A unit for all components, optionally with their percentages: (at%), (66-34 mol%).
_SHARED_UNIT_PATTERN = re.compile(
    rf"(.+?) ?(?:[(\[](?:in )?({_NUMBER}(?:[-:/]{_NUMBER})+)? ?{_UNIT}[)\]]|{_UNIT})"
)
_COMPOUND = r"(?P<compound>[A-Z(\[][^%:]*?)"
_LEADING_PERCENTAGE_PATTERN = re.compile(rf"(?P<percentage>{_NUMBER}) ?{_UNIT} ?{_COMPOUND}")
_TRAILING_PERCENTAGE_PATTERN = re.compile(
    rf"{_COMPOUND}(?: | ?\()(?P<percentage>{_NUMBER}) ?{_UNIT}\)?"
)
_COEFFICIENT_PATTERN = re.compile(rf"(?P<percentage>{_NUMBER})? ?{_COMPOUND}")
_ELEMENT_AMOUNT_PATTERN = re.compile(rf"([A-Z][a-z]?) ?({_NUMBER})?")
_SEPARATOR_PATTERN = re.compile(r" ?[-+·,;] ?(?![^(]*\))")
_SUM_TOLERANCE = 0.015  # relative; allows for rounded percentages

_Component = tuple[str, float | None]  # a compound and its percentage, which is None if omitted


def convert_percentages(text: str) -> str:
    """Rewrite at% or mol% as amounts: Fe-30 at% Cr becomes (Fe)70(Cr)30. Keep other text as is."""
    units = _UNIT_PATTERN.findall(text)
    if not units:
        return text
    is_atomic = any(unit[0] in "Aa" for unit in units)
    parts = _SEPARATOR_PATTERN.split(text)
    shared = _SHARED_UNIT_PATTERN.fullmatch(text) if len(units) == 1 else None
    if shared is None or (not shared[2] and _TRAILING_PERCENTAGE_PATTERN.fullmatch(parts[-1])):
        components = _parse_components(parts)
        return _format_mixture(components, is_atomic) if components else text

    body, parts = shared[1], _SEPARATOR_PATTERN.split(shared[1])
    if not (components := _parse_components(parts)):
        return text
    if shared[2]:
        percentages = [float(number) for number in re.findall(_NUMBER, shared[2])]
        if len(percentages) != len(parts) or any(p is not None for _, p in components):
            raise ValueError(
                f"expected one percentage for each of the {len(parts)} components, got {shared[2]}"
            )
        return _format_mixture(list(zip(parts, percentages, strict=True)), is_atomic)
    if all(percentage is None for _, percentage in components):
        return _validate_amounts(body, parts)
    has_compound = any(compound not in ATOMIC_NUMBERS for compound, _ in components)
    if has_compound and not is_atomic and all(p is not None for _, p in components):
        return body  # molar amounts, whose sum exceeds 100 if a dopant is added
    return _format_mixture(components, is_atomic)


def _parse_components(parts: list[str]) -> list[_Component] | None:
    components = []
    for part in parts:
        match = (
            _LEADING_PERCENTAGE_PATTERN.fullmatch(part)
            or _TRAILING_PERCENTAGE_PATTERN.fullmatch(part)
            or _COEFFICIENT_PATTERN.fullmatch(part)
        )
        if match is None:
            return None
        percentage = float(match["percentage"]) if match["percentage"] else None
        components.append((match["compound"], percentage))
    return components


def _validate_amounts(body: str, parts: list[str]) -> str:
    """Return the formula whose subscripts are the percentages: Fe70Cr30 or (LiF)66(BeF2)34."""
    if re.search(r"[(\[]", body):
        return body
    has_amounts = all(re.fullmatch(rf"[A-Z][a-z]?{_NUMBER}", part) for part in parts)
    if not has_amounts and (len(parts) > 1 or body.isalpha()):
        raise ValueError("the components have no percentages. Write them as in Fe-30Cr (at%)")
    total = sum(float(number or 1) for _, number in _ELEMENT_AMOUNT_PATTERN.findall(body))
    if not math.isclose(total, 1, rel_tol=_SUM_TOLERANCE):  # fractions are often labelled at%
        _validate_total(total)
    return "".join(parts)


def _validate_total(total: float) -> None:
    if not math.isclose(total, 100, rel_tol=_SUM_TOLERANCE):
        raise ValueError(
            f"the percentages must sum to 100, got {total:g}. Give every component's percentage "
            "(Fe70Cr30 (at%)), name the balance (Fe-30 at% Cr), or omit the unit if they are ratios"
        )


def _format_mixture(components: list[_Component], is_atomic: bool) -> str:
    """Return the sum of `components`. One without a percentage is the balance to 100."""
    balance = [compound for compound, percentage in components if percentage is None]
    if len(balance) > 1:
        raise ValueError(
            f"{len(balance)} components have no percentage; only the balance may omit it, "
            "as in Ti-6Al-4V (at%)"
        )
    is_element = [compound in ATOMIC_NUMBERS for compound, _ in components]
    has_compound_host = bool(balance) and balance[0] not in ATOMIC_NUMBERS
    if (is_atomic and not all(is_element)) or (has_compound_host and any(is_element)):
        raise ValueError(
            "the percentage could count atoms, sites or formula units, and a dopant could be "
            "substitutional or added. Write atomic amounts, as in Zn0.98Al0.02O or ZnOAl0.02"
        )
    total = sum(percentage or 0 for _, percentage in components)
    if not balance:
        _validate_total(total)
    elif total > 100:
        raise ValueError(f"the percentages must sum to 100, got {total:g} without the balance")
    return "".join(
        f"({compound}){100 - total if percentage is None else percentage:.10g}"
        for compound, percentage in components
    )
