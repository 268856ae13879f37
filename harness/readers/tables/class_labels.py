"""Parsing of class label columns, with normalization of label variants."""

import re
from collections import defaultdict
from decimal import Context, Decimal
from typing import NamedTuple

import numpy as np

from harness.readers.tables.cells import is_missing_value, map_to_canonical_forms, normalize_text
from harness.readers.tables.variants import assign_value_keys, describe_ambiguous_variants
from harness.utils.arrays import Array

# The (false, true) tokens of each convention for booleans.
_BOOLEAN_CONVENTIONS = (
    ({"no", "false", "0"}, {"yes", "true", "1"}),
    ({"no", "n"}, {"yes", "y"}),
    ({"false", "f"}, {"true", "t"}),
    ({"negative", "neg", "-"}, {"positive", "pos", "+"}),
    ({"off"}, {"on"}),
    ({"fail"}, {"pass"}),
)
_TRUTH_VALUES = {
    token: str(value)
    for convention in _BOOLEAN_CONVENTIONS
    for value, tokens in enumerate(convention)
    for token in tokens
}
_NUMBER_PATTERN = re.compile(r"[+-]?\d+(?:[.,]\d*)?")
_NEGATION_PATTERN = re.compile("non|not|no|un|in")


class ClassColumn(NamedTuple):
    names: tuple[str, ...]  # the most frequent variant of each label
    indices: Array  # (rows,) class indices; NaN where the label is missing
    warnings: list[str]  # for variants that may or may not be one class


def normalize_class_name(text: str) -> str:
    """Return a key that is equal for Yes and YES, non-metal and Nonmetal, and 1 and 1.0."""
    text = normalize_text(text)
    if _NUMBER_PATTERN.fullmatch(text):
        return f"{Decimal(text.replace(',', '.')).normalize(Context(len(text))):f}"
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", "", text)


def read_classes(texts: list[str], column_name: str = "the target") -> ClassColumn:
    """Return the class names in `texts` and the class index of each row.

    With two classes, the positive one has index 1: yes, true, 1, or metal (versus non-metal).
    """
    distinct = set(texts)
    reserved = {"none", "-"} if "+" in distinct else {"none"}  # class labels, not missing values
    labels = (x for x in distinct if not is_missing_value(x) or x.casefold() in reserved)
    keys, warnings = assign_value_keys(labels, normalize_class_name, column_name)
    synonym_keys, synonym_warnings = _merge_boolean_synonyms(keys, column_name)
    keys = {text: synonym_keys.get(key, key) for text, key in keys.items()}
    order = sort_class_keys(set(keys.values()))
    canonical = map_to_canonical_forms((text for text in texts if text in keys), keys.__getitem__)
    names = {keys[text]: name for text, name in canonical.items()}
    index_by_key = {key: index for index, key in enumerate(order)}
    indices = np.array([index_by_key[keys[x]] if x in keys else np.nan for x in texts], float)
    return ClassColumn(tuple(names[key] for key in order), indices, warnings + synonym_warnings)


def _merge_boolean_synonyms(
    keys: dict[str, str], column_name: str
) -> tuple[dict[str, str], list[str]]:
    """Return the new key of each boolean token among the `keys` by text, and any warnings.

    Tokens are synonyms within one convention, or across conventions that occur with both of their
    values. So N is false beside T, F and Y, but a third class beside only T and F.
    """
    tokens = set(keys.values())
    if not tokens <= _TRUTH_VALUES.keys():
        return {}, []
    paired = [
        token
        for false, true in _BOOLEAN_CONVENTIONS
        if tokens & false and tokens & true
        for token in false | true
    ]
    synonyms = [tokens & side for convention in _BOOLEAN_CONVENTIONS for side in convention]
    across = [{x for x in tokens.intersection(paired) if _TRUTH_VALUES[x] == v} for v in "01"]
    classes = {token: token for token in tokens}
    for group in synonyms + across:
        members = {classes[token] for token in group}
        classes = {x: min(members) if key in members else key for x, key in classes.items()}
    texts_by_value = defaultdict(list)
    for text, token in keys.items():
        texts_by_value[_TRUTH_VALUES[token]].append(text)
    merged, separated = [], []
    for _, texts in sorted(texts_by_value.items()):
        side = {keys[text] for text in texts}
        if len({classes[token] for token in side}) > 1:
            separated.append(texts)
        elif side not in synonyms:
            merged.append(texts)
    warnings = describe_ambiguous_variants(column_name, merged, separated)
    return classes if separated else _TRUTH_VALUES, warnings


def sort_class_keys(keys: set[str]) -> list[str]:
    if all(map(_NUMBER_PATTERN.fullmatch, keys)):
        return sorted(keys, key=float)
    order = sorted(keys)
    if len(order) == 2:
        first, second = order
        prefix = second.removesuffix(first)
        if (second.endswith(first) and _NEGATION_PATTERN.fullmatch(prefix)) or second == "none":
            order.reverse()
    return order
