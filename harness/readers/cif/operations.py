"""Symmetry operations as arrays: parsing, group closure, orbits and lattice compatibility."""

import re
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property, lru_cache

import numpy as np

from harness.readers.cif.blocks import quote_value, strip_quotes
from harness.utils.arrays import Array

_TRANSLATION_GRID_SIZE = 720  # translations are compared on a grid of this many steps per axis
_CONSTANT_TERM_PATTERN = re.compile(r"(?:^|[+-])(?:\d+/[1-9]\d*|\d+\.?\d*|\.\d+)(?=[+-]|$)")


class SymmetryOperations:
    """Distinct operations x' = Rx + t, with the identity first."""

    def __init__(self, rotations: Array, translations: Array) -> None:
        rotations = np.concatenate([[np.eye(3)], rotations])
        translations = np.concatenate([np.zeros((1, 3)), translations])
        self._index_by_key: dict[bytes, int] = {}
        distinct: list[int] = []
        for row, key in enumerate(_compute_operation_keys(rotations, translations)):
            if key not in self._index_by_key:
                self._index_by_key[key] = len(distinct)
                distinct.append(row)
        self.rotations = rotations[distinct]  # (operations, 3, 3)
        self.translations = translations[distinct]  # (operations, 3)
        self._stacked_rotations = self.rotations.reshape(-1, 3).T.copy()
        self._orbit_masks: dict[bytes, Array] = {}

    def __len__(self) -> int:
        return len(self.rotations)

    def is_subset_of(self, other: "SymmetryOperations") -> bool:
        return self._index_by_key.keys() <= other._index_by_key.keys()

    def compose_with(self, other: "SymmetryOperations") -> "SymmetryOperations":
        """Return all products that apply an operation of `self`, then one of `other`."""
        rotations = other.rotations[:, None] @ self.rotations
        translations = self.translations @ other.rotations.mT + other.translations[:, None]
        return SymmetryOperations(rotations.reshape(-1, 3, 3), translations.reshape(-1, 3))

    def compute_images(self, coords: Array) -> Array:
        """Map `coords` of shape (sites, 3) to their images, shape (sites, operations, 3)."""
        rotated = (coords @ self._stacked_rotations).reshape(len(coords), -1, 3)
        return np.asarray(rotated + self.translations)

    @cached_property
    def is_group(self) -> bool:
        """Whether the operations are closed under composition.

        Only products with generators are computed; each one at least doubles the generated subgroup.
        """
        if (np.abs(np.abs(np.linalg.det(self.rotations)) - 1) > 1e-6).any():
            return False
        generators: list[Array] = []
        is_generated = np.arange(len(self)) == 0
        while not is_generated.all():
            generators.append(self._compute_product_indices(int(is_generated.argmin())))
            if generators[-1].min() < 0:
                return False
            is_generated = _find_orbit_representatives(generators) == 0
        return True

    def get_orbit_mask(self, stabilizer_mask: Array) -> Array:
        """Return a mask of one operation per distinct image of a site with the given stabilizer."""
        key = stabilizer_mask.tobytes()
        if key not in self._orbit_masks:
            stabilizer = np.flatnonzero(stabilizer_mask).tolist()
            products = list(map(self._compute_product_indices, stabilizer))
            self._orbit_masks[key] = _find_orbit_representatives(products) == np.arange(len(self))
        return self._orbit_masks[key]

    def compute_lattice_mismatch(self, lattice: Array) -> float:
        """Return the largest change of the metric tensor under a rotation, relative to cell lengths."""
        metric = lattice @ lattice.T
        change = (self._metric_changes @ metric.ravel()).reshape(-1, 3, 3)
        lengths = np.sqrt(metric.diagonal())
        return float(np.abs(change / lengths / lengths[:, None]).max())

    @cached_property
    def _metric_changes(self) -> Array:
        """The linear map from a flattened metric G to R'GR - G, for each distinct rotation R."""
        rotations = {rotation.tobytes(): rotation for rotation in self.rotations}.values()
        stack = np.array(list(rotations))
        transforms = np.einsum("nki,nlj->nijkl", stack, stack).reshape(-1, 9, 9)
        return np.asarray(transforms - np.eye(9)).reshape(-1, 9)

    def _compute_product_indices(self, first_index: int) -> Array:
        """Return the index of each operation applied after `first_index`, or -1 if it is absent."""
        keys = _compute_operation_keys(
            self.rotations @ self.rotations[first_index],
            self.rotations @ self.translations[first_index] + self.translations,
        )
        return np.array([self._index_by_key.get(key, -1) for key in keys])


def _compute_operation_keys(rotations: Array, translations: Array) -> list[bytes]:
    # An offset of 0.4937 instead of 0.5 keeps common decimals away from the bin boundaries.
    steps = np.floor(translations * _TRANSLATION_GRID_SIZE + 0.4937) % _TRANSLATION_GRID_SIZE
    rows = np.hstack([np.rint(rotations.reshape(-1, 9) * 24), steps]).astype(np.int16)
    keys: list[bytes] = rows.view("V24").ravel().tolist()
    return keys


def _find_orbit_representatives(permutations: Sequence[Array]) -> Array:
    """Return, for each index, the lowest index in its orbit under `permutations`."""
    lowest = np.arange(len(permutations[0]))
    for _ in range(len(lowest)):
        previous = lowest
        for permutation in permutations:
            lowest = np.minimum(lowest, lowest[permutation])
        if (lowest == previous).all():
            break
    return lowest


@lru_cache(maxsize=2048)
def parse_operations(triplets: tuple[str, ...]) -> SymmetryOperations:
    matrices = np.array(list(map(_parse_triplet, triplets))).reshape(-1, 3, 4)
    return SymmetryOperations(matrices[:, :, :3], matrices[:, :, 3])


@lru_cache(maxsize=8192)
def _parse_triplet(triplet: str) -> Array:
    """Return a (3, 4) affine matrix. gemmi parses only the rotation: its translations are 24ths."""
    import gemmi

    parts = re.sub(r"\s", "", strip_quotes(triplet).lower()).split(",")
    if len(parts) == 4 and parts[3] in ("+1", "-1", "1"):  # a magnetic moment's sign
        parts.pop()
    try:
        terms = (_CONSTANT_TERM_PATTERN.sub("", part) for part in parts)
        linear = re.sub(r"(\d)([xyz])", r"\1*\2", ",".join(terms))
        rotation = np.array(gemmi.Op(linear).rot) / gemmi.Op.DEN
    except (RuntimeError, ValueError):
        raise ValueError(f"{quote_value(triplet)} is not a symmetry operation") from None
    # A supercell can have translations that are not 24ths, such as fifths.
    constants = map(_CONSTANT_TERM_PATTERN.findall, parts)
    return np.column_stack([rotation, [sum(map(_parse_translation, c)) for c in constants]])


def _parse_translation(text: str) -> float:
    """Parse a translation, snapping rounded decimals to fractions: 0.33 to 1/3, 0.143 to 1/7."""
    exact, digits = Fraction(text), len(text.partition(".")[2])
    simple = exact.limit_denominator(6 if digits == 2 else 24)
    return float(simple if digits > 1 and abs(simple - exact) < 0.7 * 10**-digits else exact)
