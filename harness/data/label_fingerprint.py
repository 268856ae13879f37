"""A fingerprint for comparing label sets without storing them, tolerant of rounding errors."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from harness.utils.arrays import Array
from harness.utils.storage import compute_digest
from harness.utils.validation import FrozenConfig

LABEL_TOLERANCE = 1e-8  # relative; copies of a dataset differ in the last digits

_PHASES = np.sqrt([2.0, 3.0, 5.0])


class LabelFingerprint(FrozenConfig):
    """Weighted sums of the label magnitudes, which, unlike a hash, are stable under rounding."""

    pattern: str  # a hash of the ids, and of which labels are missing, zero or negative
    sums: tuple[float, ...]  # weighted sums of log(abs(label)), divided by sqrt(label count)

    @classmethod
    def from_labels(cls, ids: Sequence[str], values: Array) -> Self:
        order = sorted(range(len(ids)), key=ids.__getitem__)
        flat = values[order].ravel()
        signs = np.nan_to_num(np.sign(flat), nan=2).astype(np.int8)
        logarithms = np.log(np.where(np.abs(flat) > 0, np.abs(flat), 1))
        # Pseudo-random weights that do not depend on the version of a random number generator.
        weights = np.cos(np.outer(_PHASES, np.arange(1.0, len(flat) + 1) ** 2))
        sums = weights @ logarithms / np.sqrt(max(len(flat), 1))
        pattern = compute_digest(sorted(ids), signs.tobytes().hex())
        return cls(pattern=pattern, sums=tuple(sums.tolist()))

    @property
    def short_hash(self) -> str:
        """A 4-character hash that distinguishes label sets in a name."""
        return compute_digest(self.pattern, [round(value, 7) for value in self.sums])[:4]

    def matches(self, other: Self) -> bool:
        differences = (abs(a - b) for a, b in zip(self.sums, other.sums, strict=False))
        return self.pattern == other.pattern and all(x <= LABEL_TOLERANCE for x in differences)
