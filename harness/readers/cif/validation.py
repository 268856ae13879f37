"""Validation of an expanded cell against a CIF's declared formula, multiplicities and density."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from harness.crystals.convert import FULL_OCCUPANCY
from harness.crystals.elements import ATOMIC_NUMBERS, format_formula
from harness.crystals.formula.parser import parse_formula
from harness.readers.cif.blocks import CifBlock, parse_numbers, quote_value
from harness.readers.cif.expansion import ExpandedCell
from harness.readers.cif.sites import CifSites

_SOLVENT_MASK_TAGS = ("_platon_squeeze_void_nr", "_smtbx_masks_void_nr")
_DENSITY_CONVERSION_FACTOR = 1.66054  # from Da/Å³ to g/cm³
_FORMULA_TOLERANCE = 0.05  # fraction of atoms; allows for solvent and dopants with no site
_ROUNDED_FORMULA_TOLERANCE = 0.25  # fraction of atoms, for a nominal or rounded formula


class CifFormula(NamedTuple):
    """The declared formula. `amounts` is empty if it is missing or unparsable."""

    amounts: Mapping[int, float]
    unit_count: float  # Z, or 0 if undeclared

    @property
    def can_be_cell_composition(self) -> bool:
        """Whether `amounts` may cover the full cell: pymatgen writes that with the reduced formula's Z."""
        count = self.unit_count
        return count <= 1 or not any(amount % count for amount in self.amounts.values())

    def is_cell_composition(self, composition: Mapping[int, float]) -> bool:
        return composition == self.amounts and self.can_be_cell_composition

    def __str__(self) -> str:
        suffix = f" with Z = {self.unit_count:g}" if self.unit_count else ""
        return format_formula(self.amounts) + suffix


class CifConstraints(NamedTuple):
    block: CifBlock
    formula: CifFormula
    multiplicities: list[float]  # one per site, or empty if undeclared

    def find_violation(self, cell: ExpandedCell) -> str | None:
        if violation := _find_formula_violation(cell, self.formula, self.block):
            return violation
        # A formula with Z fixes the atom count, and overrides the often unreliable multiplicities.
        if self.formula.unit_count:
            return None
        if self.multiplicities and not _is_expanded_to_p1(cell, self.multiplicities):
            return find_multiplicity_violation(cell, self.multiplicities)
        if cell.inexactly_merged_site is None or self.formula.amounts:
            return None
        label = quote_value(cell.sites.labels[cell.inexactly_merged_site])
        return (
            f"the symmetry images of the site {label} are too close to be distinct atoms and too "
            "far apart to merge. Check the space group's origin, or give the occupancy of a split site"
        )


def read_formula(block: CifBlock) -> CifFormula:
    amounts = _parse_amounts(block.get_text("_chemical_formula_sum"))
    if not amounts:
        return CifFormula({}, 0)
    (unit_count,) = parse_numbers([block.get_text("_cell_formula_units_z") or "0"])
    return CifFormula(amounts, unit_count if 0 < unit_count < math.inf else 0)


@lru_cache(maxsize=4096)
def _parse_formula_token(token: str) -> tuple[int, float]:
    symbol = token.rstrip("0123456789.")
    return ATOMIC_NUMBERS[symbol], float(token[len(symbol) :] or 1)


def _parse_amounts(text: str) -> dict[int, float]:
    amounts: dict[int, float] = {}
    try:
        for number, amount in map(_parse_formula_token, text.split()):
            amounts[number] = amounts.get(number, 0) + amount
    except (KeyError, ValueError):
        # Old files use uppercase symbols, separated by spaces as the standard requires.
        is_uppercase = re.fullmatch(r"(?:[A-Z]{1,2}[\d.]* +)+[A-Z]{1,2}[\d.]*", text)
        try:
            return parse_formula(text.title() if is_uppercase else text)
        except ValueError:
            return {}
    return amounts if 0 < sum(amounts.values()) < math.inf else {}


def read_multiplicities(block: CifBlock, sites: CifSites) -> list[float]:
    """Return the declared multiplicity of each site, or [] if the column is absent or all ones."""
    raw_values = block.get_column(
        "_atom_site_site_symmetry_multiplicity",
        "_atom_site_symmetry_multiplicity",
        "_atom_site_site_symmetry_order",
    )
    if not raw_values:
        symbols = block.get_column("_atom_site_wyckoff_symbol", "_atom_site_wyckoff_label")
        raw_values = [re.sub(r"\D", "", symbol) for symbol in symbols]
    # Magnetic CIFs give multiplicities for the standard cell, which may not be the listed cell.
    if len(raw_values) <= sites.rows[-1] or block.get_column(
        "_space_group_symop_magn_operation_xyz"
    ):
        return []
    declared = parse_numbers(raw_values)
    return [declared[row] for row in sites.rows] if any(value > 1 for value in declared) else []


def compute_formula_mismatch(cell: ExpandedCell, formula: CifFormula) -> float:
    """Return the fraction of atoms that differ from `formula`, ignoring (often unlocated) hydrogen."""
    return min((mismatch for mismatch, _ in _compute_mismatches(cell, formula)), default=0)


def _find_formula_violation(cell: ExpandedCell, formula: CifFormula, block: CifBlock) -> str | None:
    if not formula.amounts or formula.is_cell_composition(cell.composition):
        return None
    if _is_consistent_with_formula(cell, formula):
        return None
    if block.get_column(*_SOLVENT_MASK_TAGS) and _is_missing_only_solvent(cell, formula):
        return None
    # Z is often entered manually or refers to another cell, whereas the density is computed.
    has_matching_ratio = _is_consistent_with_formula(cell, CifFormula(formula.amounts, 0))
    if has_matching_ratio and _has_declared_density(cell, block):
        return None
    return (
        f"the sites expand to {format_composition(cell)}, but the declared formula is {formula}. "
        "Check the symmetry and the sites, or correct _chemical_formula_sum and _cell_formula_units_Z"
    )


def format_composition(cell: ExpandedCell) -> str:
    return format_formula({z: round(n, 3) for z, n in cell.composition.items()})


def _is_consistent_with_formula(cell: ExpandedCell, formula: CifFormula) -> bool:
    return any(
        mismatch <= _FORMULA_TOLERANCE or _is_within_rounding_error(cell, formula, unit_count)
        for mismatch, unit_count in _compute_mismatches(cell, formula)
        if mismatch <= _ROUNDED_FORMULA_TOLERANCE
    )


def _drop_hydrogen(amounts: Mapping[int, float]) -> Mapping[int, float]:
    return {z: n for z, n in amounts.items() if z != 1 and n} or amounts


def _compute_mismatches(cell: ExpandedCell, formula: CifFormula) -> list[tuple[float, float]]:
    """Return (mismatch, Z) for each candidate number of formula units Z."""
    if not formula.amounts:
        return []
    actual, declared = _drop_hydrogen(cell.composition), _drop_hydrogen(formula.amounts)
    total = sum(declared.values())
    if not formula.unit_count:
        scale = sum(actual.values()) / total
        unit_counts = [scale, *(actual[z] / declared[z] for z in actual.keys() & declared.keys())]
    elif formula.can_be_cell_composition:
        unit_counts = [formula.unit_count, 1]
    else:
        unit_counts = [formula.unit_count]
    elements = actual.keys() | declared.keys()
    return [
        (sum(abs(actual.get(z, 0) / n - declared.get(z, 0)) for z in elements) / total, n)
        for n in unit_counts
    ]


def _is_within_rounding_error(cell: ExpandedCell, formula: CifFormula, unit_count: float) -> bool:
    """Compare amounts, with a wider tolerance for partial occupancies and fractional amounts."""
    actual, declared = _drop_hydrogen(cell.composition), _drop_hydrogen(formula.amounts)
    occupancies = zip(cell.sites.numbers, cell.sites.occupancies, strict=True)
    inexact = {z for z, occupancy in occupancies if occupancy < FULL_OCCUPANCY}
    inexact |= {z for z, amount in declared.items() if amount % 1}
    for z in actual.keys() | declared.keys():
        amount = declared.get(z, 0)
        tolerance = _FORMULA_TOLERANCE * amount
        if z in inexact:
            tolerance = max(0.5, _ROUNDED_FORMULA_TOLERANCE * amount)
        if abs(actual.get(z, 0) / unit_count - amount) > tolerance:
            return False
    return True


def _is_missing_only_solvent(cell: ExpandedCell, formula: CifFormula) -> bool:
    """Return whether masked solvent, which is in the formula but has no sites, explains the deficit."""
    actual, declared = _drop_hydrogen(cell.composition), _drop_hydrogen(formula.amounts)
    if not formula.unit_count or not actual.keys() <= declared.keys():
        return False
    max_ratio = max(actual[z] / formula.unit_count / declared[z] for z in actual)
    if abs(max_ratio - 1) < _FORMULA_TOLERANCE:  # at least one element is complete
        return True
    return max_ratio < 1 and compute_formula_mismatch(cell, formula) < 1 / 3


def _has_declared_density(cell: ExpandedCell, block: CifBlock) -> bool:
    import gemmi

    (declared,) = parse_numbers([block.get_text("_exptl_crystal_density_diffrn") or "0"])
    mass = sum(gemmi.Element(z).weight * n for z, n in cell.composition.items())
    density = _DENSITY_CONVERSION_FACTOR * mass / abs(np.linalg.det(cell.lattice))
    return bool(abs(density - declared) < 0.1 * declared)


def find_multiplicity_violation(
    cell: ExpandedCell, declared_multiplicities: list[float]
) -> str | None:
    """Return an error message if a declared multiplicity differs from that in `cell`."""
    pairs = zip(declared_multiplicities, cell.multiplicities, strict=False)
    # SHELXL-97 writes the site symmetry order under the multiplicity tag.
    if all(declared * actual == cell.group_order for declared, actual in pairs if declared >= 1):
        return None
    for site, declared in enumerate(declared_multiplicities):
        if declared >= 1 and declared != (actual := cell.multiplicities[site]):
            return (
                f"the site {quote_value(cell.sites.labels[site])} has a multiplicity of {actual}, "
                f"but the file declares {declared:g}. Check the symmetry and the site's coordinates"
            )
    return None


def _is_expanded_to_p1(cell: ExpandedCell, declared_multiplicities: list[float]) -> bool:
    """Return whether `cell` may be a P 1 expansion that retains its original multiplicities."""
    numbers = cell.sites.numbers
    site_counts = {z: numbers.count(z) for z in set(numbers)}
    return cell.group_order == 1 and not any(
        declared > site_counts[z]
        for z, declared in zip(numbers, declared_multiplicities, strict=True)
    )
