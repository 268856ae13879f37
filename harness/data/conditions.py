"""Encoding of conditions, such as a temperature or a process, as numeric model inputs."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from harness.crystals.container import Crystals
from harness.readers.tables.units import is_same_unit, split_column_name
from harness.readers.tables.variants import match_variants
from harness.utils.arrays import Array, Arrays
from harness.utils.errors import InputError
from harness.utils.validation import FrozenConfig

MAX_CATEGORY_COUNT = 1000


class Condition(FrozenConfig):
    """The categories or statistics of one condition in the training rows. Stored with every run."""

    name: str
    categories: tuple[str, ...] | None = None  # None for a numeric condition
    span: tuple[float, float] | None = None  # (minimum, maximum); None without a numeric value
    unit: str = ""
    fill_value: float | None = None  # the median; None in a run that predates imputation
    has_missing_values: bool = False  # adds an indicator column

    @model_validator(mode="before")
    @classmethod
    def _default_to_header_unit(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and not fields.get("unit") and fields.get("categories") is None:
            return fields | {"unit": split_column_name(str(fields.get("name")))[1]}
        return fields

    @classmethod
    def from_training(cls, name: str, values: Array, unit: str = "") -> Self:
        if values.dtype.kind not in "UO":
            present = values[~np.isnan(values)].astype(float)
            return cls(
                name=name,
                span=(present.min(), present.max()) if len(present) else None,
                unit=unit,
                fill_value=float(np.median(present)) if len(present) else 0.0,
                has_missing_values=len(present) < len(values),
            )
        categories = tuple(sorted(set(values.tolist())))
        if len(categories) > MAX_CATEGORY_COUNT:
            raise InputError(
                f"{name} has {len(categories):,} categories, above the limit of {MAX_CATEGORY_COUNT:,}"
            )
        return cls(name=name, categories=categories)

    @property
    def column_names(self) -> list[str]:
        if self.categories is None:
            return [self.name, *[f"{self.name} is missing"] * self.has_missing_values]
        return [f"{self.name}={category}" for category in self.categories]

    def has_same_encoding(self, other: Self) -> bool:
        has_same_unit = not (self.unit and other.unit) or is_same_unit(self.unit, other.unit)
        return has_same_unit and self.column_names == other.column_names

    def encode(self, values: Array) -> Array:
        """Encode `values` as (rows, columns). Categories are one-hot; an unseen one is all zeros."""
        if self.categories is None:
            numbers = np.asarray(values, float)
            # Without a training value, the model can only treat every value as missing.
            is_missing = np.isnan(numbers) | (self.span is None)
            if self.fill_value is not None:
                numbers = np.where(is_missing, self.fill_value, numbers)
            return np.column_stack([numbers, is_missing][: len(self.column_names)])
        texts = list(map(str, values))
        matches = match_variants(texts, self.categories)
        indices = {x: self.categories.index(m[0]) if m else -1 for x, m in matches.items()}
        row_indices = np.array([indices[text] for text in texts], np.int64)
        return np.asarray(row_indices[:, None] == np.arange(len(self.categories)), float)


def add_encoded_conditions(
    crystals: Crystals, conditions: Sequence[Condition], values: Arrays
) -> Crystals:
    columns = [condition.encode(values[condition.name]) for condition in conditions]
    names = [name for condition in conditions for name in condition.column_names]
    return crystals.replace_conditions(np.hstack([np.zeros((len(crystals), 0)), *columns]), names)
