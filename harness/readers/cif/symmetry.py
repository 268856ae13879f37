"""Candidate symmetries of a CIF block, from its listed operations, symbols and lattice."""

from typing import NamedTuple

from harness.readers.cif.blocks import OPERATION_TAGS, CifBlock, quote_value
from harness.readers.cif.operations import SymmetryOperations, parse_operations
from harness.readers.cif.settings import (
    SpaceGroupCandidates,
    SpaceGroupSetting,
    parse_hall_symbol,
    read_space_group_candidates,
)
from harness.utils import limits
from harness.utils.arrays import Array

# Thresholds for `SymmetryOperations.compute_lattice_mismatch`.
_STRICT_LATTICE_TOLERANCE = 1e-4
_LOOSE_LATTICE_TOLERANCE = 0.03  # a relaxed cell's lengths may deviate by 1%
_MAX_MONOCLINIC_NUMBER = 15
_SYMMETRY_PREFIXES = (
    "_space_group_symop",
    "_space_group_ssg",
    "_space_group_magn",
    "_symmetry_equiv",
)
_CENTERING_TAGS = (
    "_space_group_symop_magn_centering_xyz",
    "_magnetic_space_group_symop_centering_xyz",
)


class CifSymmetry(NamedTuple):
    explicit_operations: SymmetryOperations | None  # listed, or given as a Hall symbol
    settings: list[SpaceGroupSetting]  # from the symbol or number; alternatives to the above


def read_symmetry(block: CifBlock, lattice: Array) -> CifSymmetry:
    candidates = read_space_group_candidates(block)
    listed = _read_listed_operations(block) or _read_hall_operations(block)
    if listed is None:
        return _infer_symmetry_from_name(block, candidates, lattice)
    if not listed.is_group:
        # Some files list only generators, or omit the centering and inversion of the symbol.
        settings = _select_compatible_settings(candidates, lattice)
        if supergroups := [s for s in settings if listed.is_subset_of(s.operations)]:
            return CifSymmetry(None, supergroups)
        raise ValueError(
            "the symmetry operations do not form a group, so one is incorrect or missing. "
            "Correct the list, or remove it and give the space group symbol."
        )
    if len(listed) > 1 and listed.compute_lattice_mismatch(lattice) > _LOOSE_LATTICE_TOLERANCE:
        raise ValueError("the cell parameters are incompatible with the symmetry operations")
    return CifSymmetry(listed, _find_alternative_settings(listed, candidates, lattice))


def _read_listed_operations(block: CifBlock) -> SymmetryOperations | None:
    triplets = block.get_column(*OPERATION_TAGS)
    if not triplets:
        return None
    centerings = block.get_column(*_CENTERING_TAGS)
    limits.check_atom_count(len(triplets) * max(len(centerings), 1))
    listed = parse_operations(tuple(triplets))
    return listed.compose_with(parse_operations(tuple(centerings))) if centerings else listed


def _read_hall_operations(block: CifBlock) -> SymmetryOperations | None:
    hall = block.get_text("_space_group_name_hall", "_symmetry_space_group_name_hall")
    try:
        return parse_hall_symbol(hall) if hall else None
    except (RuntimeError, ValueError):
        if read_space_group_candidates(block).settings:
            return None
        raise ValueError(
            f"the Hall symbol {quote_value(hall)} is unknown, and no operations are listed"
        ) from None


def _infer_symmetry_from_name(
    block: CifBlock, candidates: SpaceGroupCandidates, lattice: Array
) -> CifSymmetry:
    if not candidates.raw_text:
        if any(
            tag.startswith(_SYMMETRY_PREFIXES) and block.get_column(tag) for tag in block.values
        ):
            raise ValueError("the symmetry is magnetic or modulated, with no x, y, z operations")
        return CifSymmetry(parse_operations(("x,y,z",)), [])
    if not candidates.settings:
        raise ValueError(
            f"the space group {quote_value(candidates.raw_text)} is unknown, and no operations are listed"
        )
    if not (settings := _select_compatible_settings(candidates, lattice)):
        symbol = candidates.settings[0].symbol
        raise ValueError(f"the cell parameters are incompatible with the space group {symbol}")
    return CifSymmetry(None, settings)


def _select_compatible_settings(
    candidates: SpaceGroupCandidates, lattice: Array
) -> list[SpaceGroupSetting]:
    """Filter by `lattice`, which determines rhombohedral or hexagonal axes and the unique axis."""
    mismatches = {s: s.operations.compute_lattice_mismatch(lattice) for s in candidates.settings}
    exact = [s for s in mismatches if mismatches[s] < _STRICT_LATTICE_TOLERANCE]
    compatible = exact or [s for s in mismatches if mismatches[s] < _LOOSE_LATTICE_TOLERANCE]
    # If the lattice allows it, a short symbol such as P 21/c has b as its unique axis.
    unique_b = [s for s in compatible if s.number <= _MAX_MONOCLINIC_NUMBER and "b" in s.axes]
    return unique_b if candidates.is_matched_by_symbol and unique_b else compatible


def _find_alternative_settings(
    explicit_operations: SymmetryOperations, candidates: SpaceGroupCandidates, lattice: Array
) -> list[SpaceGroupSetting]:
    """Return the named settings that are supergroups of the operations, or have the other origin."""
    other_origins = (s.operations for s in candidates.other_origins if s.origin in "12")
    if any(_are_operations_equal(explicit_operations, other) for other in other_origins):
        return _select_compatible_settings(candidates, lattice)
    if all(len(setting.operations) <= len(explicit_operations) for setting in candidates.settings):
        return []
    compatible = _select_compatible_settings(candidates, lattice)
    if any(len(setting.operations) <= len(explicit_operations) for setting in compatible):
        return []
    return [s for s in compatible if explicit_operations.is_subset_of(s.operations)]


def _are_operations_equal(first: SymmetryOperations, second: SymmetryOperations) -> bool:
    return len(first) == len(second) and first.is_subset_of(second)
