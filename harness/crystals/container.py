"""`Crystal` and `Crystals`: compositions and structures stored in flat arrays."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from harness.crystals.elements import SYMBOLS, format_formula
from harness.registry.specs import Basis, InputType
from harness.utils.arrays import (
    Array,
    Arrays,
    compute_batch_index,
    compute_offsets,
    concatenate_offsets,
    gather_ragged,
)

if TYPE_CHECKING:
    from pymatgen.core import Composition, Structure


_CONTENT_FIELDS = (
    "elements",
    "amounts",
    "element_offsets",
    "numbers",
    "frac_coords",
    "site_offsets",
    "lattices",
)


@dataclass(frozen=True, eq=False)
class Crystal:
    """A composition, with an optional ordered periodic structure.

    Attributes:
        composition: The amount of each element, keyed by atomic number.
        numbers: Atomic numbers, shape (sites,). Empty if there is no structure.
        frac_coords: Fractional coordinates, shape (sites, 3).
        lattice: Lattice vectors as rows, shape (3, 3), in Å. Zeros if there is no structure.
    """

    composition: Mapping[int, float]
    numbers: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    frac_coords: Array = field(default_factory=lambda: np.zeros((0, 3)))
    lattice: Array = field(default_factory=lambda: np.zeros((3, 3)))

    @classmethod
    def from_sites(cls, numbers: ArrayLike, frac_coords: ArrayLike, lattice: ArrayLike) -> Self:
        """Create a crystal from fractional coordinates.

        Args:
            numbers: Atomic numbers, shape (sites,).
            frac_coords: Fractional coordinates, shape (sites, 3).
            lattice: Lattice vectors as rows, shape (3, 3), in Å.

        Returns:
            The crystal, with the element counts of the cell as its composition.

        Raises:
            ValueError: `numbers` is empty or has a value outside 1 to 118, or an array has the
                wrong size.
        """
        numbers = np.asarray(numbers, np.int64)
        if not len(numbers):
            raise ValueError("the structure has no atoms")
        composition = Counter(numbers.tolist())
        if invalid := [number for number in composition if not 0 < number < len(SYMBOLS)]:
            raise ValueError(f"atomic number {invalid[0]} is not an element (expected 1 to 118)")
        coords = np.asarray(frac_coords, float).reshape(len(numbers), 3)
        return cls(composition, numbers, coords, np.asarray(lattice, float).reshape(3, 3))

    @classmethod
    def from_cartesian(cls, numbers: ArrayLike, positions: ArrayLike, lattice: ArrayLike) -> Self:
        """Create a crystal from Cartesian coordinates.

        Args:
            numbers: Atomic numbers, shape (sites,).
            positions: Cartesian coordinates, shape (sites, 3), in Å.
            lattice: Lattice vectors as rows, shape (3, 3), in Å.

        Returns:
            The crystal, with `positions` converted to fractional coordinates.

        Raises:
            ValueError: `lattice` is singular, or `from_sites` rejects the arguments.
        """
        try:
            inverse = np.linalg.inv(np.asarray(lattice, float))
        except np.linalg.LinAlgError:
            raise ValueError(
                "the cell is flat or missing: its lattice matrix is singular"
            ) from None
        return cls.from_sites(numbers, np.asarray(positions, float) @ inverse, lattice)

    @property
    def formula(self) -> str:
        """The unreduced formula, with elements in the order of `composition`."""
        return format_formula(self.composition)

    def to_pymatgen(self) -> "Structure | Composition":
        """Convert to a pymatgen object.

        Returns:
            A `Structure`, or a `Composition` if the crystal has no sites.
        """
        from pymatgen.core import Composition, Structure

        if not len(self.numbers):
            return Composition({SYMBOLS[z]: n for z, n in self.composition.items()})
        return Structure(self.lattice, [SYMBOLS[z] for z in self.numbers], self.frac_coords)


@dataclass(frozen=True, eq=False)
class Crystals:
    """A batch of crystals in flat arrays, without ids or labels.

    Indexing and iteration yield `Crystal` objects. The sites of row `i` are
    `site_offsets[i]:site_offsets[i + 1]`, and `element_offsets` delimits its elements likewise.

    Attributes:
        elements: Atomic numbers of the compositions, ascending within a row, shape (entries,).
        amounts: The amount of each entry of `elements` in the cell, or in the formula as
            written, shape (entries,).
        element_offsets: Row offsets into `elements` and `amounts`, shape (rows + 1,).
        numbers: Atomic numbers of the sites, shape (sites,).
        frac_coords: Fractional coordinates, shape (sites, 3).
        site_offsets: Row offsets into `numbers` and `frac_coords`, shape (rows + 1,).
        lattices: Lattice vectors, shape (rows, 3, 3), in Å. Zeros for a row with no structure.
        conditions: Additional inputs, shape (rows, len(condition_names)). Numeric conditions,
            such as a temperature, are unscaled, and categorical ones are one-hot encoded.
        condition_names: The name of each column of `conditions`.
    """

    elements: Array
    amounts: Array
    element_offsets: Array
    numbers: Array
    frac_coords: Array
    site_offsets: Array
    lattices: Array
    conditions: Array = field(default_factory=lambda: np.zeros((0, 0)))
    condition_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.condition_names:
            object.__setattr__(self, "conditions", np.zeros((len(self), 0)))

    @classmethod
    def from_rows(cls, crystals: Iterable[Crystal]) -> Self:
        """Pack individual crystals into a batch.

        Args:
            crystals: The rows, in order.

        Returns:
            A batch with no conditions.
        """
        rows = list(crystals)
        pairs = [pair for row in rows for pair in sorted(row.composition.items())]
        elements, amounts = np.array(pairs, float).reshape(-1, 2).T
        return cls(
            elements=elements.astype(np.int64),
            amounts=amounts.copy(),
            element_offsets=compute_offsets([len(row.composition) for row in rows]),
            numbers=np.concatenate([np.zeros(0, np.int64), *(row.numbers for row in rows)]),
            frac_coords=np.concatenate([np.zeros((0, 3)), *(row.frac_coords for row in rows)]),
            site_offsets=compute_offsets([len(row.numbers) for row in rows]),
            lattices=np.array([row.lattice for row in rows], float).reshape(-1, 3, 3),
        )

    @classmethod
    def concatenate(cls, chunks: Sequence["Crystals"]) -> Self:
        """Concatenate batches row-wise.

        Args:
            chunks: One or more batches with the same `condition_names`.

        Returns:
            A batch with the rows of all `chunks`, in order.
        """

        def concatenate_field(name: str) -> Array:
            arrays = [getattr(chunk, name) for chunk in chunks]
            return concatenate_offsets(arrays) if "offsets" in name else np.concatenate(arrays)

        fields = {name: concatenate_field(name) for name in (*_CONTENT_FIELDS, "conditions")}
        return cls(**fields, condition_names=chunks[0].condition_names)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Rebuild a batch from the output of `to_arrays`.

        Args:
            arrays: Arrays keyed by field name. Other keys are ignored.

        Returns:
            A batch with no conditions.
        """
        fields: dict[str, Any] = {name: arrays[name] for name in _CONTENT_FIELDS}
        return cls(**fields)

    def to_arrays(self) -> Arrays:
        """Return the composition and structure arrays.

        Returns:
            Arrays keyed by field name. Conditions are excluded, so they are not cached or hashed.
        """
        return {name: getattr(self, name) for name in _CONTENT_FIELDS}

    def replace_conditions(self, values: Array, names: Sequence[str]) -> Self:
        """Return the same crystals with other conditions.

        Args:
            values: The new `conditions`, shape (rows, len(names)).
            names: The new `condition_names`.

        Returns:
            A batch that shares its other arrays with this one.
        """
        return replace(self, conditions=values, condition_names=tuple(names))

    def to_pymatgen(self) -> list[Any]:
        """Convert the rows to pymatgen objects.

        Returns:
            A `Structure` for each row with sites, and a `Composition` for each other row.
        """
        return [row.to_pymatgen() for row in self]

    def __len__(self) -> int:
        return len(self.lattices)

    def __getitem__(self, row: int) -> Crystal:
        row = range(len(self))[row]
        entries = slice(self.element_offsets[row], self.element_offsets[row + 1])
        sites = slice(self.site_offsets[row], self.site_offsets[row + 1])
        elements, amounts = self.elements[entries].tolist(), self.amounts[entries].tolist()
        composition = dict(zip(elements, amounts, strict=True))
        numbers, coords = self.numbers[sites], self.frac_coords[sites]
        return Crystal(composition, numbers, coords, self.lattices[row])

    def __iter__(self) -> Iterator[Crystal]:
        return (self[row] for row in range(len(self)))

    def take(self, rows: ArrayLike) -> Self:
        """Select rows.

        Args:
            rows: An array of row indices, or a boolean mask of shape (rows,).

        Returns:
            A copy of the selected rows, with their conditions.
        """
        selection = np.asarray(rows)
        indices = np.arange(len(self))[selection] if selection.size else np.zeros(0, np.int64)
        entries, element_offsets = gather_ragged(self.element_offsets, indices)
        sites, site_offsets = gather_ragged(self.site_offsets, indices)
        return type(self)(
            self.elements[entries],
            self.amounts[entries],
            element_offsets,
            self.numbers[sites],
            self.frac_coords[sites],
            site_offsets,
            self.lattices[indices],
            self.conditions[indices],
            self.condition_names,
        )

    @property
    def site_counts(self) -> Array:
        """The number of sites in each row, shape (rows,). It is 0 for a row with no structure."""
        return np.diff(self.site_offsets)

    @property
    def element_counts(self) -> Array:
        """The number of distinct elements in each row, shape (rows,)."""
        return np.diff(self.element_offsets)

    @property
    def site_rows(self) -> Array:
        """The row index of each site, shape (sites,)."""
        return compute_batch_index(self.site_offsets)

    @property
    def element_rows(self) -> Array:
        """The row index of each entry of `elements`, shape (entries,)."""
        return compute_batch_index(self.element_offsets)

    @property
    def atom_counts(self) -> Array:
        """The sum of `amounts` in each row, shape (rows,). It may be fractional."""
        return np.bincount(self.element_rows, self.amounts, len(self))

    @property
    def fractions(self) -> Array:
        """The atomic fraction of each entry of `elements`, shape (entries,)."""
        return np.asarray(self.amounts / self.atom_counts[self.element_rows])

    @property
    def volumes(self) -> Array:
        """The cell volumes, shape (rows,), in Å³. It is 0 for a row with no structure."""
        return np.asarray(np.abs(np.linalg.det(self.lattices)))

    def fraction_matrix(self) -> Array:
        """Return the compositions as a dense matrix.

        Returns:
            Atomic fractions, shape (rows, 119). The column index is the atomic number.
        """
        matrix = np.zeros((len(self), len(SYMBOLS)))
        matrix[self.element_rows, self.elements] = self.fractions
        return matrix

    def get_input_type_mask(self, input_type: InputType) -> Array:
        """Return a mask of the rows that provide an input type.

        Args:
            input_type: "nothing", "composition" or "structure".

        Returns:
            A boolean array, shape (rows,).
        """
        if input_type == "nothing":
            return np.ones(len(self), bool)
        return (self.site_counts if input_type == "structure" else self.element_counts) > 0

    def count_basis_atoms(self, basis: Basis) -> Array:
        """Count the atoms that each row's label refers to.

        A formula unit is the amounts divided by their greatest common divisor, so O2 reduces to O.
        A formula with fractional amounts is not reduced.

        Args:
            basis: "intensive" (one atom), "cell" or "formula-unit".

        Returns:
            Atom counts as floats, shape (rows,).
        """
        if basis == "intensive":
            return np.ones(len(self))
        if basis == "cell":
            return self.atom_counts
        rounded = np.rint(self.amounts)
        counts = np.where(np.abs(self.amounts - rounded) < 1e-6, rounded, 1).astype(np.int64)
        divisors = np.zeros(len(self), np.int64)
        np.gcd.at(divisors, self.element_rows, counts)
        return np.asarray(self.atom_counts / np.maximum(divisors, 1))

    def drop_structures(self) -> Self:
        """Discard the sites and lattices.

        Returns:
            A batch with only the compositions and conditions.
        """
        return replace(
            self,
            numbers=self.numbers[:0],
            frac_coords=self.frac_coords[:0],
            site_offsets=np.zeros_like(self.site_offsets),
            lattices=np.zeros_like(self.lattices),
        )

    def compute_fingerprint(self) -> str:
        """Hash the compositions and structures of all rows, in order.

        Returns:
            A digest of 32 hexadecimal digits. It does not depend on the conditions.
        """
        hasher = hashlib.sha256()
        for array in self.to_arrays().values():
            hasher.update(np.ascontiguousarray(array).tobytes())
        return hasher.hexdigest()[:32]

    def compute_row_keys(self) -> list[str]:
        """Hash the composition and structure of each row.

        Returns:
            A digest of 24 hexadecimal digits for each row. It does not depend on the conditions.
        """
        entries = np.column_stack([self.elements, self.amounts])
        sites = np.column_stack([self.numbers, self.frac_coords])
        entry_starts, site_starts = self.element_offsets.tolist(), self.site_offsets.tolist()
        return [
            hashlib.blake2b(
                entries[entry_starts[row] : entry_starts[row + 1]].tobytes()
                + lattice.tobytes()
                + sites[site_starts[row] : site_starts[row + 1]].tobytes(),
                digest_size=12,
            ).hexdigest()
            for row, lattice in enumerate(self.lattices)
        ]
