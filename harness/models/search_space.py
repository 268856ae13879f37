"""Hyperparameter search spaces, which a model can declare without importing Optuna."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.utils.errors import InputError


@dataclass(frozen=True)
class Range:
    """A closed interval from which `bench tune` samples an option.

    Attributes:
        low: The minimum. If `low` and `high` are both integers, only integers are sampled.
        high: The maximum.
        log: Whether to sample on a logarithmic scale.

    Raises:
        InputError: `low` is not less than `high`, or `log` is set and `low` is not positive.
    """

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise InputError(f"{self} requires low < high, and low > 0 if log=True")


SearchSpace = Mapping[str, Range | Sequence[Any]]  # by option: a range, or categorical choices
