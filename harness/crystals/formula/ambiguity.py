"""Detection of ambiguous formula notations. Each message suggests unambiguous alternatives."""

import re
from itertools import islice, product

from harness.crystals.elements import SYMBOLS
from harness.crystals.formula.alloy_grades import find_alloy_grade
from harness.crystals.formula.short_names import (
    find_acronym,
    find_numbered_name,
    find_uppercase_variable,
)

_ELEMENT_SYMBOLS = frozenset(SYMBOLS[1:])
_SOLVENT_PATTERN = r"[HD]2O|H2O2|NH3|HF|HCl|CO2|CH3OH|C2H5OH|CH3CN"
# Uppercase text that parses as implausible one-letter elements, such as NIO as N, I and O.
_AMBIGUOUS_UPPERCASE_PATTERN = re.compile(
    r"T|[CNP]D|DY|^[KY]?(?:NI(?!3$)|CU|NB|SB|PB|PU|SC(?!N)|BI\d?[A-Z])"
    r"|^(?:SN[OS]2?|HFO2|COO|CO3O4|INP|IN2O3|CSI|SIC|SI3N4)$"
)
_VARIABLE_AMOUNT_PATTERN = re.compile(
    r"[δΔ]|[-+±] ?\d*(?:[xyzd]|delta)|(?<![A-Za-z])[xyzn]|(?<!D)y(?![a-z])|[xz](?![a-z])"
    # In uppercase or as a subscript: O7-Y, O4+D, Cu3OX, O_{n}.
    r"|\d ?[-+±] ?[XYZD]$|(?:\d|[a-z])O[XZ]$|(?:_\{?|<sub>)\d*[A-Za-z](?![a-z])"
)


def find_ambiguity(text: str) -> str | None:
    """Return an error message if a syntactically valid formula has a second interpretation."""
    return (
        find_notation_ambiguity(text)
        or find_numbered_name(text)
        or find_acronym(text)
        or find_uppercase_variable(text)
        or find_alloy_grade(text)
    )


def find_notation_ambiguity(text: str) -> str | None:
    """Check the case, periods, zeros and Roman numerals. Stored format-2 runs depend on the result."""
    # The conditions skip most pattern searches: this runs for every formula.
    return (
        (_find_uppercase_ambiguity(text) if text.isupper() else None)
        or (_find_period_ambiguity(text) if "." in text else None)
        or (_find_zero_oxygen_ambiguity(text) if "0" in text else None)
        or (_find_roman_numeral_ambiguity(text) if "(" in text else None)
    )


def diagnose_parse_error(text: str) -> str | None:
    """Return a specific error message if unparsable `text` uses a known unsupported notation."""
    suggestions = " or ".join(_suggest_capitalizations(text))
    if re.fullmatch(r"[A-Z]{2,}[- ]?\d*[A-Z]?|[A-Z][a-z]?-\d{3,}", text):
        return (
            "it may be an acronym, a short name or a grade. Write the full formula; the only "
            "supported abbreviations are MA and FA, as in MAPbI3"
        ) + (f". Symbols are case-sensitive. Did you mean {suggestions}?" if suggestions else "")
    if suggestions:
        return f"element symbols are case-sensitive. Did you mean {suggestions}?"
    has_long_word = re.search("[a-z]{4}", text.replace("delta", ""))
    if has_long_word or not re.match(r"[\d.(\[ ]*[A-Z]|\(1|[xy]", text):
        return None
    if match := re.search(r"[NY]([+-])(\d)$", text):
        return (
            "the last letter could be a variable amount (O2n+2), or an element before a charge. Write "
            f"the amount for the first, or {text[-60:-2]}^{match[2]}{match[1]} for the second"
        )
    if _VARIABLE_AMOUNT_PATTERN.search(text):
        return (
            "an amount is a variable with no value, so the compound may or may not be "
            "stoichiometric. Omit the variable if it is (O7), or write the amount (O6.93)"
        )
    if ":" in text:
        return (
            "the dopant could be substitutional or added, and given by mole or by weight. "
            "Write atomic amounts: Zn0.98Al0.02O if it is substitutional, or ZnOAl0.02 if it is added"
        )
    if "%" in text:
        return (
            "a percentage could be by weight or by mole. Write at% or mol%, as in Al-4 at% Cu "
            "or 90 mol% ZrO2 + 10 mol% Y2O3; convert weights to moles first"
        )
    if "," in text:
        return "comma-separated elements have no amounts. Write the fraction of each, as in (Mg0.9Fe0.1)2SiO4"
    if re.search(r"\d\.\d+[./]\d", text):
        return "a period could be a decimal point or a hydrate separator. Write the separator as · or *"
    if re.search(r"[+-]\d?$", text):
        return (
            "the last digit could be an amount or a charge. Write ^ before the charge "
            "(SO4^2-, VO2^+), or omit the charge"
        )
    if re.search(r"[A-Z]A(?![a-z])", text):
        return (
            "the only supported abbreviations are MA and FA, as in MAPbI3. Write the formula of "
            "any other organic cation, as in (C4H9NH3)2PbI4"
        )
    return _diagnose_mixture_notation(text)


def _diagnose_mixture_notation(text: str) -> str | None:
    if re.fullmatch(r"[\d.]* ?[A-Z][a-z]?(?: ?- ?[\d.]* ?[A-Z][a-z]?)+", text):
        return (
            "an alloy's numbers could be percentages by weight or by atoms. Write an atomic amount "
            "after every element: Ti-6Al-4V is Ti90Al6V4 by atoms, and Ti86.2Al10.2V3.6 by weight"
        )
    if re.search(r"[-+/@] ?[\d.]* ?[A-Z(\[]", text):
        return (
            "the text could be one compound, or a mixture with unspecified fractions. Write the compound "
            "without signs or charges, or a molar amount before every component, as in 75Li2S-25P2S5"
        )
    return None


def _suggest_capitalizations(text: str) -> list[str]:
    """Return up to 3 valid capitalizations of single-case `text`, two-letter symbols first."""
    if not (text.isupper() or text.islower()) or not re.fullmatch(r"[A-Za-z\d.() ]{1,40}", text):
        return []
    tokens = re.split("([A-Za-z]+)", text)
    choices = [_split_into_symbols(token) if token.isalpha() else [token] for token in tokens]
    suggestions = ("".join(choice) for choice in islice(product(*choices), 4))
    return [suggestion for suggestion in suggestions if suggestion != text][:3]


def _split_into_symbols(letters: str) -> list[str]:
    splits_by_start = {len(letters): [""]}
    for start in reversed(range(len(letters))):
        splits_by_start[start] = [
            symbol + rest
            for end in (start + 2, start + 1)
            if end in splits_by_start and (symbol := letters[start:end].title()) in _ELEMENT_SYMBOLS
            for rest in splits_by_start[end]
        ][:4]
    return splits_by_start[0]


def _find_uppercase_ambiguity(text: str) -> str | None:
    is_ambiguous = _AMBIGUOUS_UPPERCASE_PATTERN.search(text)
    if not (is_ambiguous and (suggestions := _suggest_capitalizations(text))):
        return None
    spaced = re.sub(r"(?<=[A-Z\d])(?=[A-Z])", " ", text)
    isotope = " (D is deuterium, and T tritium)" if re.search("[DT]", text) else ""
    return (
        f"the uppercase text could be {' or '.join(suggestions)}, or one element per letter{isotope}. "
        f"Write {suggestions[0]} for the first, or {spaced} for the last"
    )


def _find_period_ambiguity(text: str) -> str | None:
    """Detect a period before a solvent (CuSO4.5H2O) or a compound of the same anion (Al2O3.2SiO2)."""
    match = re.search(
        rf"([A-Z][a-z]?|[)\]])([1-9]\d*)?\.([1-9]\d*(?:/\d)?) ?(\(?(?:{_SOLVENT_PATTERN})\)?(?=$|[.·])"
        r"|(?:[A-Z][a-z]?\d*)+(?<=\D)\1\d*$)",
        text,
    )
    if match is None:
        return None
    dot = match.start(3) - 1
    decimal = f"{text[: match.end(3)]}·{text[match.end(3) :]}"
    return (
        "the period could be a hydrate or adduct separator, or a decimal point. "
        f"Write {text[:dot]}·{text[dot + 1 :]} (or with *) for the first, or {decimal} for the second"
    )


def _find_zero_oxygen_ambiguity(text: str) -> str | None:
    zero = re.search(r"[A-Za-z](0)[1-9]", text) or re.fullmatch(r"[A-Z][a-z]?[23](0)[3-5]", text)
    if zero is None:
        return None
    before, after = text[: zero.start(1)], text[zero.end(1) :]
    amount = f"{text}.0" if before[-1].isdigit() else before + after
    return (
        "the digit 0 could be a mistyped letter O or part of an amount. "
        f"Write {before}O{after} for the first, or {amount} for the second"
    )


def _find_roman_numeral_ambiguity(text: str) -> str | None:
    if numeral := re.search(r"[A-Za-z] ?\(([IV])\)", text):
        return (
            f"{numeral[1]} in parentheses could be an oxidation state or an element. "
            "Omit it for the first, or omit the parentheses for the second"
        )
    return None
