"""CIF parsing with consistency checks. The cell and the sites are not standardized."""

from harness.crystals.container import Crystal
from harness.readers.cif.blocks import CifBlock, read_blocks
from harness.readers.cif.cell import CELL_TAGS, parse_lattice, parse_p1_block
from harness.readers.cif.distances import are_cells_equivalent, summarize_contacts
from harness.readers.cif.expansion import ExpandedCell, expand_sites
from harness.readers.cif.operations import SymmetryOperations
from harness.readers.cif.sites import CifSites, has_sites, read_sites
from harness.readers.cif.symmetry import CifSymmetry, read_symmetry
from harness.readers.cif.validation import (
    CifConstraints,
    compute_formula_mismatch,
    find_multiplicity_violation,
    format_composition,
    read_formula,
    read_multiplicities,
)
from harness.utils.arrays import Array

_MAX_LISTED_CANDIDATES = 3


def parse_cif(text: str) -> Crystal:
    """Parse a CIF that contains one crystal.

    Symmetry is expanded, and the result is checked against the declared formula and multiplicities.

    Args:
        text: The contents of the CIF.

    Returns:
        The crystal in the cell as written. A structure with partial occupancy yields only its
        composition.

    Raises:
        ValueError: `text` is malformed, inconsistent or ambiguous, exceeds 20,000 atoms, or does
            not contain exactly one crystal.
    """
    blocks = read_crystal_blocks(text)
    if len(blocks) != 1:
        raise ValueError(f"expected a CIF with one crystal, found {len(blocks)}")
    return parse_crystal_block(blocks[0])


def read_crystal_blocks(text: str) -> list[CifBlock]:
    """Return the blocks that describe a crystal, skipping those with only references or a cell."""
    blocks = read_blocks(text)
    crystals = list(filter(has_sites, blocks))
    if len(crystals) == 1:
        return crystals
    # The Pauling File gives one crystal in up to three cells.
    names = {block.name for block in crystals}
    return [
        block
        for block in crystals
        if not block.name.endswith("-published_cell")
        or block.name.replace("-published_cell", "-standardized_unitcell") not in names
    ] or [block for block in blocks if block.get_column(CELL_TAGS[0])]


def parse_crystal_block(block: CifBlock) -> Crystal:
    lattice = parse_lattice(block)
    return parse_p1_block(block, lattice) or resolve_symmetry(block, lattice)


def resolve_symmetry(block: CifBlock, lattice: Array) -> Crystal:
    """Expand each candidate symmetry, and return the one crystal that is consistent with `block`."""
    formula = read_formula(block)
    sites = read_sites(block, lattice, formula.amounts)
    constraints = CifConstraints(block, formula, read_multiplicities(block, sites))
    candidates = _expand_candidates(sites, lattice, read_symmetry(block, lattice), constraints)
    valid = [cell for cell in candidates if not constraints.find_violation(cell)]
    if not valid:
        prefix = f"no space group setting is consistent with the file. With {candidates[0].name}, "
        violation = constraints.find_violation(candidates[0])
        raise ValueError(f"{prefix if len(candidates) > 1 else ''}{violation}.")
    return (valid[0] if len(valid) == 1 else _select_candidate(valid, constraints)).to_crystal()


def _expand_candidates(
    sites: CifSites, lattice: Array, symmetry: CifSymmetry, constraints: CifConstraints
) -> list[ExpandedCell]:
    def expand_cell(name: str, operations: SymmetryOperations) -> ExpandedCell:
        return expand_sites(name, sites, lattice, operations, constraints.multiplicities)

    setting_cells = (expand_cell(s.symbol, s.operations) for s in symmetry.settings)
    if symmetry.explicit_operations is None:
        return list(setting_cells)
    explicit_cell = expand_cell("the listed operations", symmetry.explicit_operations)
    try:
        alternatives = list(setting_cells)
    except ValueError:  # too many atoms, so the sites are not an asymmetric unit
        alternatives = []
    if alternatives and not constraints.find_violation(explicit_cell):
        alternatives = [c for c in alternatives if _is_plausible_alternative(c, explicit_cell)]
    return [explicit_cell, *alternatives]


def _is_plausible_alternative(alternative: ExpandedCell, explicit_cell: ExpandedCell) -> bool:
    """Return False if the sites seem to be a full cell, which the named group duplicates or overfills."""
    if are_cells_equivalent(explicit_cell, alternative):
        return False
    contacts = summarize_contacts(alternative)
    return contacts.has_valid_bonds or not (
        contacts.has_clash or summarize_contacts(explicit_cell).has_valid_bonds
    )


def _select_candidate(candidates: list[ExpandedCell], constraints: CifConstraints) -> ExpandedCell:
    """Select one candidate by multiplicities, then formula mismatch, then interatomic distances."""
    declared = constraints.multiplicities
    matches = [cell for cell in candidates if not find_multiplicity_violation(cell, declared)]
    mismatches = {
        c: compute_formula_mismatch(c, constraints.formula) for c in matches or candidates
    }
    threshold = min(mismatches.values()) + 0.01
    candidates = _deduplicate_candidates([c for c in mismatches if mismatches[c] < threshold])
    if len(candidates) > 1:
        contacts = {cell: summarize_contacts(cell) for cell in candidates}
        candidates = [cell for cell in candidates if not contacts[cell].has_overlap] or candidates
        clash_free = [cell for cell in candidates if not contacts[cell].has_clash]
        if len(clash_free) == 1 and contacts[clash_free[0]].has_valid_bonds:
            candidates = clash_free
    if len(candidates) > 1:
        raise ValueError(_format_ambiguity_error(candidates))
    return candidates[0]


def _deduplicate_candidates(candidates: list[ExpandedCell]) -> list[ExpandedCell]:
    distinct: list[ExpandedCell] = []
    for cell in candidates:
        if not any(are_cells_equivalent(other, cell) for other in distinct):
            distinct.append(cell)
    return distinct


def _format_ambiguity_error(candidates: list[ExpandedCell]) -> str:
    listed = [f"{format_composition(c)} with {c.name}" for c in candidates[:_MAX_LISTED_CANDIDATES]]
    suffix = ", among others" if len(candidates) > len(listed) else ""
    return (
        f"the space group's origin or setting is ambiguous: the sites expand to {' and '.join(listed)}{suffix}. "
        "Give the full symbol of the intended setting, or list all of its operations and no other symbol."
    )
