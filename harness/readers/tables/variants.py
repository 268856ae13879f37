"""Matching of the variants of a class, category or group: Yes is YES, but CO is not Co."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from harness.crystals.elements import SYMBOLS
from harness.readers.tables.booleans import get_boolean_synonyms
from harness.readers.tables.cells import format_cell, normalize_text
from harness.utils.errors import InputError, format_truncated_list

_ELEMENT_SYMBOLS = frozenset(SYMBOLS)
_MAX_UNIT_LENGTH = 3  # mPa and MPa
_MAX_CODE_LENGTH = 2  # a and A may be distinct codes; bcc and BCC are one word


def format_variants(texts: Iterable[str]) -> str:
    return format_truncated_list(list(map(format_cell, sorted(texts))))


def _extract_letters(text: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKC", text)))


def _get_case_signature(text: str, column_keys: Collection[str]) -> str:
    """Return the letters of `text` if their case is significant, as in a formula or a unit."""
    letters = _extract_letters(text)
    if letters.casefold() == "no" and any(key in column_keys for key in ("yes", "y", "true")):
        return ""
    is_formula = _ELEMENT_SYMBOLS.issuperset(re.findall("[A-Z][a-z]*|.", letters))
    is_regular = letters.islower() or letters.isupper() or letters.istitle()
    return letters if is_formula or (len(letters) <= _MAX_UNIT_LENGTH and not is_regular) else ""


def _is_ambiguous_merge(key: str, variants: Collection[str]) -> bool:
    """Return whether `variants` may be distinct codes, such as a and A, or 1.1 and 1.10."""
    if not any(map(str.isalpha, key)):
        return len({re.sub(r"^\+|[.,]0?$", "", normalize_text(text)) for text in variants}) > 1
    letters = set(map(_extract_letters, variants))
    return len(letters) > 1 and max(map(len, letters)) <= _MAX_CODE_LENGTH and key != "no"


def assign_value_keys(
    texts: Iterable[str], normalize: Callable[[str], str], column_name: str
) -> tuple[dict[str, str], list[str]]:
    """Return a key for each text that is equal for variants of one value, and any warnings."""
    keys, variants_by_key = {text: normalize(text) for text in set(texts)}, defaultdict(list)
    for text, key in keys.items():
        variants_by_key[key].append(text)
    merged, separated = [], []
    for key, variants in sorted(item for item in variants_by_key.items() if len(item[1]) > 1):
        signatures = {text: _get_case_signature(text, variants_by_key) for text in variants}
        significant = [text for text in variants if signatures[text]]
        if len({signatures[text] for text in significant}) > 1:
            if others := set(variants).difference(significant):
                raise InputError(describe_ambiguous_value(column_name, min(others), significant))
            keys |= {text: f"{key}\0{signatures[text]}" for text in variants}
            separated.append(variants)
        elif _is_ambiguous_merge(key, variants):
            merged.append(variants)
    return keys, describe_ambiguous_variants(column_name, merged, separated)


def describe_ambiguous_variants(
    column_name: str, merged: Sequence[Iterable[str]], separated: Sequence[Iterable[str]]
) -> list[str]:
    return [
        f"Variants in {column_name} read as {reading}: "
        f"{format_truncated_list([f'({format_variants(texts)})' for texts in groups])}. {remedy}"
        for groups, reading, remedy in (
            (merged, "one value", "If they are distinct, rename one."),
            (separated, "distinct values", "If they are one value, use one of them throughout."),
        )
        if groups
    ]


def describe_ambiguous_value(column_name: str, text: str, matches: Iterable[str]) -> str:
    return (
        f"{column_name} has the value {format_cell(text)}, which matches the distinct values "
        f"{format_variants(matches)}. Use the exact case of one of them"
    )


def match_variants(texts: Iterable[str], names: Sequence[str]) -> dict[str, list[str]]:
    """Return the `names` that each text may be a variant of. Several matches are ambiguous."""
    names_by_key = defaultdict(list)
    for name in names:
        names_by_key[normalize_text(name)].append(name)
    synonyms = get_boolean_synonyms(names_by_key)

    def find_matches(text: str) -> list[str]:
        key = normalize_text(text)
        if key not in names_by_key:
            word = synonyms.get(key, key)
            keys = [word, *(token for token in synonyms if synonyms[token] == word)]
            return [name for synonym in keys for name in names_by_key.get(synonym, ())]
        candidates = names_by_key[key]
        if text in candidates:
            return [text]
        signature = _get_case_signature(text, names_by_key)
        return [
            name
            for name in candidates
            if not signature or _get_case_signature(name, names_by_key) in ("", signature)
        ]

    return {text: find_matches(text) for text in set(texts)}
