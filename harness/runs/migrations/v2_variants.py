"""The matching of classes, categories and groups in format 2, which merged CO with Co, and F with N."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping

import numpy as np

from harness.readers.tables.cells import is_missing_value, map_to_canonical_forms, normalize_text
from harness.readers.tables.class_labels import ClassColumn, sort_class_keys

_FALSE_TOKENS = frozenset({"no", "n", "false", "f", "0", "negative", "neg", "-", "off", "fail"})
_TRUE_TOKENS = frozenset({"yes", "y", "true", "t", "1", "positive", "pos", "+", "on", "pass"})
_MINUS_TOKENS = frozenset({"negative", "neg", "-"})


def normalize_format2_name(text: str) -> str:
    text = normalize_text(text)
    if re.fullmatch(r"[+-]?\d+(?:[.,]\d*)?", text):
        return f"{float(text.replace(',', '.')):.15g}"
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", "", text)


def read_format2_classes(texts: list[str]) -> ClassColumn:
    distinct = set(texts)
    reserved = {"none", "-"} if "+" in distinct else {"none"}
    labels = (x for x in distinct if not is_missing_value(x) or x.casefold() in reserved)
    keys = {text: normalize_format2_name(text) for text in labels}
    tokens = set(keys.values())
    are_signs = "0" in tokens and "1" not in tokens and bool(tokens & _MINUS_TOKENS)
    if tokens <= _FALSE_TOKENS | _TRUE_TOKENS and not are_signs:
        keys = {text: str(int(key in _TRUE_TOKENS)) for text, key in keys.items()}
    order = sort_class_keys(set(keys.values()))
    canonical = map_to_canonical_forms((text for text in texts if text in keys), keys.__getitem__)
    names = {keys[text]: name for text, name in canonical.items()}
    index_by_key = {key: index for index, key in enumerate(order)}
    indices = np.array([index_by_key[keys[x]] if x in keys else np.nan for x in texts], float)
    return ClassColumn(tuple(names[key] for key in order), indices, [])


def find_merged_variants(
    stored_keys: Mapping[str, Hashable], current_keys: Mapping[str, Hashable]
) -> list[list[str]]:
    """Return the groups of texts that have one stored key but several current keys.

    A text that `current_keys` lacks is distinct from every other.
    """
    texts_by_key = defaultdict(list)
    for text, key in sorted(stored_keys.items()):
        texts_by_key[key].append(text)
    return [g for g in texts_by_key.values() if len({current_keys.get(x, x) for x in g}) > 1]
