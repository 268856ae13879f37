"""Conversion of formulas and of pymatgen, ASE, JARVIS and OPTIMADE objects to `Crystal`."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from harness.crystals import optimade
from harness.crystals.container import Crystal
from harness.crystals.elements import ATOMIC_NUMBERS, get_atomic_number
from harness.crystals.formula.parser import parse_formula

FULL_OCCUPANCY = 0.9999
# Keys that identify a pymatgen structure, a JARVIS one, an ASE one, a pymatgen molecule, and
# the attributes of an OPTIMADE entry.
_STRUCTURE_KEYS = (
    ("sites", "lattice"),
    ("lattice_mat",),
    ("numbers", "positions"),
    ("sites", "spin_multiplicity"),
    ("species_at_sites",),
)
_ENTRY_KEYS = ("atoms", "structure", "final_structure", "output", "attributes")
_SPECIES_PATTERN = re.compile(r"([A-Z][a-z]?)(?:[\d.]*[+-])?(?:,spin=.*)?")  # Fe, Fe3+, Fe2+,spin=4


def is_instance(item: Any, module: str, class_name: str) -> bool:
    # An instance can exist only if `module` is already imported, so this never imports it.
    return module in sys.modules and isinstance(item, getattr(sys.modules[module], class_name))


def to_crystal(item: Any) -> Crystal:
    """Convert one in-memory object to a `Crystal`.

    Args:
        item: A formula; a pymatgen `Structure` or `Composition`; ASE or JARVIS `Atoms`; the
            dictionary of a structure or a `Composition`, or a database or OPTIMADE entry that
            contains a structure; or a `Crystal`, which is returned unchanged.

    Returns:
        The crystal. A structure with partial occupancy yields only its composition.

    Raises:
        ValueError: `item` has an unsupported type, is an invalid or ambiguous formula, has no
            atoms or an unknown element, or is not periodic in three directions.
    """
    if isinstance(item, Crystal):
        return item
    if isinstance(item, str):
        return Crystal(parse_formula(item))
    if is_instance(item, "pymatgen.core", "IMolecule"):
        _require_periodic([False] * 3)
    if is_instance(item, "pymatgen.core", "IStructure"):
        _require_periodic(item.lattice.pbc)
        if not item.is_ordered:
            return to_crystal(item.composition)
        numbers = [get_atomic_number(species.symbol) for species in item.species]
        return Crystal.from_sites(numbers, item.frac_coords, item.lattice.matrix)
    if is_instance(item, "pymatgen.core", "Composition"):
        return from_occupancies([(species.symbol, amount) for species, amount in item.items()])
    if is_instance(item, "ase", "Atoms"):
        return _from_ase(item)
    if is_instance(item, "jarvis.core.atoms", "Atoms"):
        return _from_dict(item.to_dict())
    if isinstance(item, Mapping):  # after Composition, which is also a Mapping
        return _from_dict(item)
    raise ValueError(f"expected a structure or a formula, got {type(item).__name__}")


def is_structure(item: Any) -> bool:
    """Return whether `item` is a structure, including one with partial occupancy."""
    return hasattr(item, "cart_coords") or hasattr(item, "pbc") or bool(find_structure_dict(item))


def find_structure_dict(entry: Any) -> Mapping[str, Any] | None:
    """Return `entry` if it is a structure dictionary, else the one nested in it, else None."""
    if not isinstance(entry, Mapping) or is_instance(entry, "pymatgen.core", "Composition"):
        return None
    if any(all(key in entry for key in keys) for keys in _STRUCTURE_KEYS):
        return entry
    return next(filter(None, (find_structure_dict(entry.get(key)) for key in _ENTRY_KEYS)), None)


def is_composition_dict(item: Any) -> bool:
    """Return whether `item` is a serialized `Composition`, or maps element symbols to amounts."""
    if not isinstance(item, dict) or not item:
        return False
    return item.get("@class") == "Composition" or all(
        _get_species_symbol(key) in ATOMIC_NUMBERS and isinstance(amount, int | float | None)
        for key, amount in item.items()
    )


def _get_species_symbol(species: Any) -> str:
    match = _SPECIES_PATTERN.fullmatch(str(species))
    return match[1] if match else str(species)


def _from_composition_dict(composition: Mapping[str, Any]) -> Crystal:
    amounts = {key: n for key, n in composition.items() if not str(key).startswith("@")}
    if "@class" not in composition:  # Parquet stores every element in every row, if only as null
        amounts = {key: n for key, n in amounts.items() if n is not None}
    for species, amount in amounts.items():
        if not isinstance(amount, int | float) or not 0 <= amount < float("inf"):
            raise ValueError(f"the amount of {species} is {amount!r}; expected a number from 0 up")
    return from_occupancies([(_get_species_symbol(key), n) for key, n in amounts.items()])


def _require_periodic(pbc: Iterable[bool]) -> None:
    if (axis_count := sum(map(bool, pbc))) < 3:
        shape = ("a molecule", "a wire", "a sheet")[axis_count]
        raise ValueError(
            f"the structure is {shape}, periodic in {axis_count} of 3 directions according to pbc. "
            "If it is a crystal, define its cell and set pbc to true on all 3 axes; otherwise pass its formula."
        )


def from_occupancies(sites: list[tuple[str, float]]) -> Crystal:
    """Create a composition-only crystal by summing site occupancies per element.

    Args:
        sites: (element symbol, occupancy) pairs. Occupancies that are not positive are ignored.

    Returns:
        A crystal with no structure.

    Raises:
        ValueError: A symbol is not an element, or no occupancy is positive.
    """
    amounts: dict[int, float] = Counter()  # type: ignore[assignment]
    for symbol, occupancy in sites:
        if occupancy > 0:
            amounts[get_atomic_number(symbol)] += occupancy
    if not amounts:
        raise ValueError("the composition has no atoms")
    return Crystal(amounts)


def _from_ase(atoms: Any) -> Crystal:
    fields = {"cell": atoms.cell.array, "pbc": atoms.pbc, "info": atoms.info}
    return from_ase_fields(atoms.arrays | fields)


def from_ase_fields(fields: Mapping[str, Any]) -> Crystal:
    """Convert the decoded fields of ASE `Atoms` or of a database row."""
    _require_periodic(fields["pbc"])
    # An ASE database row stores `Atoms.info` under the key "data".
    occupancy = (fields.get("info") or fields.get("data") or {}).get("occupancy")
    occupancy = occupancy if isinstance(occupancy, Mapping) else {}  # a number is a label
    if any(fraction < FULL_OCCUPANCY for site in occupancy.values() for fraction in site.values()):
        sites = {str(tag): fractions for tag, fractions in occupancy.items()}
        tags = fields.get("spacegroup_kinds", fields.get("tags"))
        tags = [0] * len(fields["numbers"]) if tags is None else tags
        return from_occupancies([pair for tag in tags for pair in sites[str(tag)].items()])
    return Crystal.from_cartesian(fields["numbers"], fields["positions"], fields["cell"])


def _from_optimade(attributes: Mapping[str, Any]) -> Crystal:
    _require_periodic(optimade.get_pbc(attributes))
    if not optimade.has_complete_sites(attributes):
        return to_crystal(optimade.get_reduced_formula(attributes))
    sites = optimade.list_site_occupancies(attributes)
    if any(len(site) != 1 or site[0][1] < FULL_OCCUPANCY for site in sites):
        return from_occupancies([pair for site in sites for pair in site])
    numbers = [get_atomic_number(site[0][0]) for site in sites]
    positions, lattice = attributes["cartesian_site_positions"], attributes["lattice_vectors"]
    return Crystal.from_cartesian(numbers, positions, lattice)


def _from_dict(entry: Mapping[str, Any]) -> Crystal:
    structure = find_structure_dict(entry)
    if structure is None and is_composition_dict(entry):
        return _from_composition_dict(entry)
    if structure is None:
        raise ValueError(
            "the dictionary does not describe a pymatgen, ASE or JARVIS structure, or a composition"
        )
    if "species_at_sites" in structure:
        return _from_optimade(structure)
    if "lattice_mat" in structure:
        numbers = [get_atomic_number(symbol) for symbol in structure["elements"]]
        build = Crystal.from_cartesian if structure["cartesian"] else Crystal.from_sites
        return build(numbers, structure["coords"], structure["lattice_mat"])
    if "positions" in structure:
        return _from_ase_dict(structure)
    from pymatgen.core import Molecule, Structure

    pymatgen_class = Structure if "lattice" in structure else Molecule
    try:
        return to_crystal(pymatgen_class.from_dict(dict(structure)))
    except TypeError as error:
        raise ValueError(
            f"a value in the pymatgen dictionary has the wrong type ({error})"
        ) from None


def _from_ase_dict(structure: Mapping[str, Any]) -> Crystal:
    """Convert the output of `Atoms.todict`, or ASE's JSON form with its encoded arrays."""
    from ase import Atoms
    from ase.io import jsonio

    fields = jsonio.decode(jsonio.encode(dict(structure)))
    keys = ("numbers", "positions", "cell", "pbc", "tags")
    atoms = Atoms(**{key: fields.get(key) for key in keys})
    return from_ase_fields(fields | atoms.arrays | {"cell": atoms.cell.array, "pbc": atoms.pbc})
