"""Lattice parsing, and a fast path for CIF blocks in space group P 1."""

import math

import numpy as np

from harness.crystals.container import Crystal
from harness.crystals.elements import ATOMIC_NUMBERS
from harness.readers.cif.blocks import CifBlock, parse_numbers
from harness.readers.cif.expansion import can_span_cell
from harness.readers.cif.validation import read_formula
from harness.utils import limits
from harness.utils.arrays import Array

CELL_TAGS = [f"_cell_length_{axis}" for axis in "abc"]
CELL_TAGS += [f"_cell_angle_{angle}" for angle in ("alpha", "beta", "gamma")]
_SITE_TAGS = [f"_atom_site_{x}" for x in ("type_symbol", "fract_x", "fract_y", "fract_z")]
_ONE_LITERALS = {"1", "1.0", "1.00", "1.000", "1.0000"}
_P1_SYMBOLS, _IDENTITY_TRIPLETS = {"'P 1'", '"P 1"', "P1"}, {"'x, y, z'", "'x,y,z'", "x,y,z"}
# Values that the fast path accepts. A tag in neither table requires `resolve_symmetry`.
_P1_TAG_VALUES = {
    "_symmetry_space_group_name_h-m": _P1_SYMBOLS,
    "_space_group_name_h-m_alt": _P1_SYMBOLS,
    "_symmetry_int_tables_number": _ONE_LITERALS,
    "_space_group_it_number": _ONE_LITERALS,
    "_symmetry_equiv_pos_as_xyz": _IDENTITY_TRIPLETS,
    "_space_group_symop_operation_xyz": _IDENTITY_TRIPLETS,
    "_atom_site_occupancy": _ONE_LITERALS,
    "_atom_site_symmetry_multiplicity": _ONE_LITERALS,
}
_P1_UNCONSTRAINED_TAGS = {
    *CELL_TAGS,
    *_SITE_TAGS,
    "_atom_site_label",
    "_cell_volume",
    "_cell_formula_units_z",
    "_chemical_formula_sum",
    "_symmetry_equiv_pos_site_id",
}


def parse_lattice(block: CifBlock) -> Array:
    """Return the (3, 3) lattice of `block`, in Å.

    This is a scalar version of `geometry.build_lattices`, whose NumPy overhead would dominate the
    parsing time of a small file.
    """
    a, b, c, *angles = parse_numbers([block.values.get(tag, "?")[0] for tag in CELL_TAGS])
    if min(a, b, c) > 1e-6 and math.isfinite(a + b + c + sum(angles)):
        alpha, beta, gamma = map(math.radians, angles)
        cos_beta, cos_gamma, sin_gamma = math.cos(beta), math.cos(gamma), math.sin(gamma)
        c_y = (math.cos(alpha) - cos_beta * cos_gamma) / sin_gamma if sin_gamma else math.inf
        if (c_z_squared := math.sin(beta) * math.sin(beta) - c_y * c_y) >= 0:
            c_vector = (cos_beta * c, c_y * c, math.sqrt(c_z_squared) * c)
            return np.array(((a, 0.0, 0.0), (cos_gamma * b, sin_gamma * b, 0.0), c_vector))
    raise ValueError("the _cell_length_* and _cell_angle_* values are missing or invalid")


def parse_p1_block(block: CifBlock, lattice: Array) -> Crystal | None:
    """Parse a P 1 block whose sites match its formula exactly, or return None for any other block.

    pymatgen and ASE write this form, and large data sets use it. `resolve_symmetry` would take
    twice as long.
    """
    values = block.values
    for tag in values.keys() - _P1_UNCONSTRAINED_TAGS:
        if tag not in _P1_TAG_VALUES or not _P1_TAG_VALUES[tag].issuperset(values[tag]):
            return None
    try:
        symbols, x, y, z = map(values.__getitem__, _SITE_TAGS)
        numbers = list(map(ATOMIC_NUMBERS.__getitem__, symbols))
        coords = list(map(float, x + y + z))
    except (KeyError, ValueError):
        return None
    if not 0 < len(numbers) == len(x) == len(y) == len(z) <= limits.MAX_ATOMS_PER_CELL:
        return None
    if "T" in symbols or not math.isfinite(sum(coords)) or can_span_cell(min(coords), max(coords)):
        return None
    composition = {number: numbers.count(number) for number in dict.fromkeys(numbers)}
    formula = read_formula(block)
    if formula.amounts and not formula.is_cell_composition(composition):
        return None
    return Crystal(composition, np.array(numbers), np.array(coords).reshape(3, -1).T, lattice)
