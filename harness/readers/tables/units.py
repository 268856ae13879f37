"""Units of conditions: parsing them from a column name, and exact conversions between them."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np

from harness.utils.arrays import Array
from harness.utils.errors import InputError


class _Unit(NamedTuple):
    dimension: str
    scale: float
    offset: float = 0.0  # the value in the dimension's base unit is scale * value + offset


_PREFIXES = {"p": -12, "n": -9, "μ": -6, "u": -6, "m": -3, "c": -2, "h": 2, "k": 3, "M": 6, "G": 9}


def _define_units(
    dimension: str, symbol: str, prefixes: str, others: dict[str, float]
) -> dict[str, _Unit]:
    scales = {symbol: 1.0} | {p + symbol: 10.0 ** _PREFIXES[p] for p in prefixes} | others
    return {name: _Unit(dimension, scale) for name, scale in scales.items()}


_CELSIUS, _FAHRENHEIT = _Unit("temperature", 1, 273.15), _Unit("temperature", 5 / 9, 459.67 * 5 / 9)
_PASCALS = {"bar": 1e5, "mbar": 100, "kbar": 1e8, "atm": 101325, "psi": 6894.757293168}
_PASCALS |= {"Torr": 101325 / 760, "mTorr": 101.325 / 760}
_UNITS = {
    **_define_units("temperature", "K", "m", {}),
    **dict.fromkeys(("°C", "C"), _CELSIUS),
    **dict.fromkeys(("°F", "F"), _FAHRENHEIT),
    **_define_units("pressure", "Pa", "mhkMG", _PASCALS),
    **_define_units("length", "m", "pnμumc", {"Å": 1e-10}),
    **_define_units("time", "s", "pnμum", {"min": 60, "h": 3600, "day": 86400}),
    **_define_units("frequency", "Hz", "mkMG", {"THz": 1e12}),
    **_define_units("energy", "eV", "mkM", {}),
    **_define_units("voltage", "V", "mk", {}),
    **_define_units("flux density", "T", "m", {}),
    **_define_units("mass", "g", "μumk", {}),
}
_SYMBOLS_BY_WORD = {
    word: symbol
    for symbol, words in {
        "K": "kelvin °k",
        "°C": "celsius °celsius °c",
        "°F": "fahrenheit °fahrenheit °f",
        "Å": "angstrom ångström",
        "μm": "micron microns",
        "Torr": "torr",
        "s": "sec second seconds",
        "min": "mins minute minutes",
        "h": "hr hrs hour hours",
        "day": "days",
    }.items()
    for word in words.split()
}
_BRACKETED_NAME_PATTERN = re.compile(r"(.+?)[\s_]*(?:\(([^()]+)\)|\[([^\[\]]+)\])")
_UNLISTED_UNIT_PATTERN = re.compile(r"[/%°^]|-\d|pp[mb]")  # K/min, wt%, s-1, wppm
_DIFFERENCE_PATTERN = re.compile(
    r"[δ∆]|delta|diff(?!us|ra)|\bd_?t\b|rise|change|drop|span|range|width|interval|offset"
    r"|(?:under|super)(?:cool|heat)",
    re.IGNORECASE,
)
_TEMPERATURE_PATTERN = re.compile(r"(?i:temp)|(?<![A-Za-z])T(?:[cgms]?(?![a-z]))")


def normalize_unit(text: str) -> str:
    """Return one spelling for ℃, deg C and their LaTeX form. Case is kept: mPa is not MPa."""
    text = re.sub(r"\^?\{?\\circ|º|˚|^(?i:deg(?:rees?)?)\.?|^o(?=[CF]$)", "°", text.strip())
    text = unicodedata.normalize("NFKC", text.replace("\\mu", "μ"))
    text = re.sub(r"[\s${}]", "", text)
    return _SYMBOLS_BY_WORD.get(text.casefold(), text)


def split_column_name(name: str) -> tuple[str, str]:
    """Split `T (K)`, `T [K]` or `T/K` into the quantity and the unit, which is "" if absent."""
    if match := _BRACKETED_NAME_PATTERN.fullmatch(name):
        unit = (match[2] or match[3]).strip()
        if normalize_unit(unit) in _UNITS or _UNLISTED_UNIT_PATTERN.search(normalize_unit(unit)):
            return match[1], unit
    quantity, _, unit = map(str.strip, name.partition("/"))
    return (quantity, unit) if normalize_unit(unit) in _UNITS else (name, "")


def is_same_unit(first: str, second: str) -> bool:
    first, second = normalize_unit(first), normalize_unit(second)
    return _UNITS.get(first, first) == _UNITS.get(second, second)


def has_same_dimension(first: str, second: str) -> bool:
    source, target = (_UNITS.get(normalize_unit(unit)) for unit in (first, second))
    return source is not None and target is not None and source.dimension == target.dimension


def convert_values(
    values: Array, source_unit: str, target_unit: str, name: str, location: str
) -> Array:
    """Convert the `values` of the condition `name`, or raise `InputError` if that is uncertain."""
    if is_same_unit(source_unit, target_unit):
        return values
    symbols = [normalize_unit(source_unit), normalize_unit(target_unit)]
    quantity = split_column_name(name)[0]
    if not has_same_dimension(source_unit, target_unit):
        reason = "no conversion between them is known"
    elif {"C", "F"}.intersection(symbols) and not _TEMPERATURE_PATTERN.search(quantity):
        reason = "without a degree sign, C and F may not be temperature units"
    elif len({_UNITS[symbol].offset for symbol in symbols}) > 1 and _DIFFERENCE_PATTERN.search(
        quantity
    ):
        reason = "its name suggests a temperature difference, which converts without the offset"
    else:
        source, target = (_UNITS[symbol] for symbol in symbols)
        converted = (values * source.scale + source.offset - target.offset) / target.scale
        # Remove the rounding error, so that 26.85 °C equals a training row's 300 K.
        converted = converted.round(10) if source.offset != target.offset else converted
        return np.array([float(f"{value:.12g}") for value in converted.tolist()])
    raise InputError(
        f"{location}: {quantity} is in {source_unit!r}, but the training data is in "
        f"{target_unit!r}, and {reason}. Convert the values to {target_unit}."
    )
