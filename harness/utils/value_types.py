"""Conversion of ids and class names, which are stored as text, to the types of the user's table."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from harness.utils.arrays import Array

ID_COLUMN = "id"

_INTEGER_ID_PATTERN = re.compile(r"0|-?[1-9][0-9]*")  # `str(int(text))` equals `text`
_NUMBER_PATTERN = re.compile(r"[+-]?(?:0|[1-9][0-9]*)(\.[0-9]+)?")  # no leading zero
_BOOLEANS = {"true": True, "false": False}
_MAX_INTEGER_LENGTH = 20  # digits of an unsigned 64-bit integer


def are_integer_ids(ids: Iterable[str]) -> bool:
    return all(len(x) <= _MAX_INTEGER_LENGTH and _INTEGER_ID_PATTERN.fullmatch(x) for x in ids)


def parse_ids(ids: Sequence[str]) -> list[Any]:
    """Return `ids` as integers if all of them are, and unchanged otherwise."""
    return list(map(int, ids)) if are_integer_ids(ids) else list(ids)


def parse_names(names: Iterable[str]) -> dict[str, Any]:
    """Map each name to a boolean or a number. Return {} unless all names are of one such type."""
    names = set(names)
    if all(name.casefold() in _BOOLEANS for name in names):
        return {name: _BOOLEANS[name.casefold()] for name in names}
    if all(len(x) <= _MAX_INTEGER_LENGTH and _NUMBER_PATTERN.fullmatch(x) for x in names):
        parse = float if any("." in name for name in names) else int
        return {name: parse(name) for name in names}
    return {}


def convert_names(texts: Array, values_by_name: dict[str, Any]) -> Array:
    """Apply the result of `parse_names`. An empty text becomes NaN, in an object array."""
    if not values_by_name:
        return texts
    values = [values_by_name[text] if text else np.nan for text in texts.tolist()]
    return np.array(values, object if (texts == "").any() else None)
