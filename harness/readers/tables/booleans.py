"""Matching of the representations of a boolean: ASE writes True as T in extended XYZ."""

from collections.abc import Iterable

_WORDS_BY_LETTER = {"t": "true", "f": "false"}
_WORDS_BY_SYNONYM = {"yes": "true", "1": "true", "no": "false", "0": "false"}
_WORDS = frozenset(_WORDS_BY_LETTER.values())
_TOKENS = _WORDS.union(_WORDS_BY_LETTER, _WORDS_BY_SYNONYM)
_XYZ_BOOLEANS = {"T": "True", "F": "False"}


def get_boolean_synonyms(column_keys: Iterable[str]) -> dict[str, str]:
    """Map the tokens that are booleans in a column of lowercase keys to "true" or "false".

    F is also fluorine, so it is false only with T or True, or without any other value.
    """
    keys = set(column_keys) - {""}
    has_letters = keys & {"t", "true"} or keys <= {"f", "false"}
    return (_WORDS_BY_LETTER if has_letters else {}) | (
        _WORDS_BY_SYNONYM if keys <= _TOKENS else {}
    )


def get_xyz_booleans(column_values: Iterable[str]) -> dict[str, str]:
    """Map T and F to True and False, or return {} if they are codes, as in the column F, N, T."""
    keys = {value.casefold() for value in column_values}
    is_boolean = keys <= _WORDS_BY_LETTER.keys() or keys & _WORDS
    return _XYZ_BOOLEANS if is_boolean and "f" in get_boolean_synonyms(keys) else {}
