"""Grouping of feature columns that are permuted together."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from harness.crystals.elements import SYMBOLS

_MAX_GROUP_COUNT = 80  # above this, each featurizer is one group
_MAX_ELEMENT_GROUP_COUNT = 20


class FeatureColumn(NamedTuple):
    featurizer: str
    column_index: int
    label: str
    group: str | None  # from the featurizer's optional `groups` attribute


def _tokenize_label(label: str) -> list[str]:
    """Split `label` into words, without a numeric prefix or suffix as in "3-norm" or "shell 2"."""
    return re.sub(r"^\d+[-_ ]|[-_ ]?\d+$", "", label).split() or [label]


def _find_common_suffix(columns: Sequence[FeatureColumn]) -> str:
    """Return the trailing words that all labels of `columns` share."""
    reversed_labels = [reversed(_tokenize_label(column.label)) for column in columns]
    suffix: list[str] = []
    for tokens in zip(*reversed_labels, strict=False):
        if len(set(tokens)) > 1:
            break
        suffix.insert(0, tokens[0])
    return " ".join(suffix)


def group_columns(columns: Sequence[FeatureColumn]) -> Mapping[str, list[FeatureColumn]]:
    """Group `columns` by their `group`, or else by the last word of their labels.

    The mean, range and maximum of one property are correlated, so permuting only one of them would
    underestimate its importance.
    """
    groups, by_word, by_featurizer = (defaultdict[str, list[FeatureColumn]](list) for _ in range(3))
    for column in columns:
        if column.group:
            groups[column.group].append(column)
        else:
            by_word[_tokenize_label(column.label)[-1]].append(column)
        by_featurizer[column.featurizer].append(column)
    if len(symbols := [word for word in by_word if word in SYMBOLS]) > _MAX_ELEMENT_GROUP_COUNT:
        groups["single elements"] += [column for word in symbols for column in by_word.pop(word)]
    for members in by_word.values():
        groups[members[0].label if len(members) == 1 else _find_common_suffix(members)] += members
    return groups if len(groups) <= _MAX_GROUP_COUNT else by_featurizer
