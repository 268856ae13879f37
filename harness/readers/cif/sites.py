"""Parsing of a CIF's atom sites: elements, coordinates and occupancies."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from harness.crystals.elements import ATOMIC_NUMBERS, SYMBOLS
from harness.readers.cif.blocks import CifBlock, parse_numbers, quote_value, strip_quotes
from harness.utils import limits
from harness.utils.arrays import Array

MAX_OCCUPANCY = 1.1  # a refined occupancy may exceed 1 within its uncertainty
_FRACTIONAL_TAGS = [f"_atom_site_fract_{axis}" for axis in "xyz"]
_CARTESIAN_TAGS = [f"_atom_site_cartn_{axis}" for axis in "xyz"]
_MAX_LABEL_ATOMIC_NUMBER = 99  # so that NO1, NH2 and OG1 are not parsed as No, Nh and Og
_WATER_PATTERN = re.compile(r"[HD][23]O(?![a-z])")
_OCCUPANCY_TERM_PATTERN = re.compile(r"(\d*\.?\d+)(?:\(\d+\))?\s*([A-Z][^+]*)")


class CifSites(NamedTuple):
    """The atom sites of a block. A mixed site has one entry per element."""

    rows: list[int]  # row indices in the _atom_site loop
    labels: list[str]
    numbers: list[int]  # atomic numbers
    coords: Array  # (sites, 3), fractional
    occupancies: list[float]


def has_sites(block: CifBlock) -> bool:
    has_coordinates = bool(block.get_column(*_FRACTIONAL_TAGS, *_CARTESIAN_TAGS))
    return has_coordinates or "." in block.values.get(_FRACTIONAL_TAGS[0], ())


def read_sites(block: CifBlock, lattice: Array, declared_elements: Collection[int]) -> CifSites:
    """Parse the sites. `declared_elements`, from the formula, disambiguates labels such as HO1."""
    is_cartesian = block.get_column(_CARTESIAN_TAGS[0]) and not block.get_column(*_FRACTIONAL_TAGS)
    tags = _CARTESIAN_TAGS if is_cartesian else _FRACTIONAL_TAGS
    raw_coordinates = [block.values.get(tag, []) for tag in tags]
    count = len(raw_coordinates[0])
    limits.check_atom_count(count)
    symbols = block.get_column("_atom_site_type_symbol")
    labels = block.get_column("_atom_site_label") or symbols
    raw_occupancies = block.get_column("_atom_site_occupancy")
    columns = (*raw_coordinates, labels, symbols or labels, raw_occupancies or labels)
    if not count or any(len(column) != count for column in columns):
        raise ValueError("expected a list of atom sites, each with a label and 3 coordinates")
    coords = np.array(parse_numbers([*chain(*raw_coordinates)])).reshape(3, count).T
    if is_cartesian:
        coords = _to_fractional(block, coords, lattice)
    occupancies = _parse_occupancies(raw_occupancies, labels) if raw_occupancies else [1.0] * count
    flags = block.get_column("_atom_site_calc_flag")
    numbers = list(map(_parse_simple_label, symbols or labels))
    sites = CifSites(list(range(count)), labels, numbers, coords, occupancies)
    has_known_elements = all(numbers) and (
        symbols or not declared_elements or set(numbers) <= set(declared_elements)
    )
    if not (has_known_elements and all(occupancies)) or "dum" in "".join(flags).lower():
        elements = set(declared_elements) or _read_atom_types(block)
        sites = _resolve_site_elements(sites, symbols, flags, elements)
    if not math.isfinite(sites.coords.sum()):
        sites = _drop_unlocated_hydrogens(sites, raw_coordinates)
    if min(sites.occupancies) < 1:
        _check_total_occupancy(sites)
    return sites


def _check_total_occupancy(sites: CifSites) -> None:
    """Reject overfilled positions. Hydrogen is excluded, as OH and NH4 may be listed on one site."""
    totals: dict[tuple[float, ...], float] = defaultdict(float)
    for site, position in enumerate(map(tuple, sites.coords.tolist())):
        totals[position] += sites.occupancies[site] * (sites.numbers[site] > 1)
        if totals[position] > MAX_OCCUPANCY:
            raise ValueError(
                f"the occupancies at the site {quote_value(sites.labels[site])} sum to "
                f"{totals[position]:g}; the maximum is 1"
            )


def _to_fractional(block: CifBlock, positions: Array, lattice: Array) -> Array:
    """Convert with the block's matrix if it has one, else with a along x and b in the xy plane."""
    for template, power in (
        ("fract_tran_matrix_{}{}", 1),
        ("fract_transf_matrix[{}][{}]", 1),
        ("cartn_tran_matrix_{}{}", -1),
    ):
        tags = [f"_atom_sites_{template.format(i, j)}" for i in "123" for j in "123"]
        cells = list(map(block.get_text, tags))
        if all(cells):
            matrix = np.reshape(parse_numbers(cells), (3, 3))
            return np.asarray(positions @ np.linalg.matrix_power(matrix, power).T)
    return np.asarray(positions @ np.linalg.inv(lattice))


def _parse_occupancies(raw_values: list[str], labels: list[str]) -> list[float]:
    values = parse_numbers(raw_values)
    if min(values) >= 0 and max(values) <= 1 and sum(values) >= 0:  # the sum detects NaN
        return values
    for row, value in enumerate(values):
        if raw_values[row] in ("?", "."):
            value = 1
        elif not 1 - MAX_OCCUPANCY <= value <= MAX_OCCUPANCY:
            raise ValueError(
                f"the site {quote_value(labels[row])} has an occupancy of {quote_value(raw_values[row])}; "
                "expected a number from 0 to 1"
            )
        values[row] = min(max(value, 0), 1)
    return values


@lru_cache(maxsize=8192)
def _parse_simple_label(name: str) -> int:
    """Return the atomic number of a label such as Fe, Fe1, Fe3+ or O2-, or 0 for any other form."""
    match = re.fullmatch(r"(?!T\d|T$|[HD][23]O)([A-Z][a-z]?)[-+\d]*", name)
    number = ATOMIC_NUMBERS.get(match[1], 0) if match else 0
    return number if number <= _MAX_LABEL_ATOMIC_NUMBER or name == SYMBOLS[number] else 0


def _read_atom_types(block: CifBlock) -> set[int]:
    symbols = (re.sub(r"[^A-Za-z]", "", value) for value in block.get_column("_atom_type_symbol"))
    return {ATOMIC_NUMBERS.get(symbol.title(), 0) for symbol in symbols} - {0}


def _resolve_site_elements(
    sites: CifSites, symbols: list[str], flags: list[str], declared_elements: set[int]
) -> CifSites:
    """Drop dummy and zero-occupancy sites, and infer the elements of the others from their names."""
    dummies = {row for row, flag in enumerate(flags) if strip_quotes(flag).lower() == "dum"}
    rows = [row for row in sites.rows if sites.occupancies[row] and row not in dummies]
    types = {row: strip_quotes(symbols[row]).strip("?.") if symbols else "" for row in rows}
    names = {row: types[row] or strip_quotes(sites.labels[row]) for row in rows}
    ambiguous = _find_ambiguous_prefixes(list(names.values())) if not declared_elements else set()
    # If labels such as H1O exist, H2O denotes the second hydrogen of an oxygen, not water.
    has_hydrogens = any(re.match(r"[HD](?![a-z]|[23]O)", name) for name in names.values())
    atoms = []
    for row, name in names.items():
        if types[row]:
            species = _parse_type_symbol(name)
        elif _WATER_PATTERN.match(name) and not has_hydrogens:
            species = [(ATOMIC_NUMBERS["O"], 1.0)]
        else:
            species = [(_infer_element(name, declared_elements, ambiguous), 1.0)]
        atoms += [(row, number, fraction * sites.occupancies[row]) for number, fraction in species]
    if not atoms:
        raise ValueError("the structure has no atoms")
    rows, numbers, occupancies = map(list, zip(*atoms, strict=True))
    labels = [sites.labels[row] for row in rows]
    return CifSites(rows, labels, numbers, sites.coords[rows], occupancies)


def _parse_type_symbol(symbol: str) -> list[tuple[int, float]]:
    """Return (atomic number, fraction) pairs. The Pauling File writes `0.65(4)Mn + 0.35(4)Fe`."""
    parts = re.split(r"\+(?=\s*\.?\d+[.(A-Z])", symbol)
    terms = [_OCCUPANCY_TERM_PATTERN.fullmatch(part.strip()) for part in parts]
    pairs = [(term[2], float(term[1])) for term in terms if term] if all(terms) else [(symbol, 1.0)]
    return [
        (ATOMIC_NUMBERS["O"] if _WATER_PATTERN.match(name) else _infer_element(name, (), ()), n)
        for name, n in pairs
    ]


def _find_ambiguous_prefixes(names: list[str]) -> set[str]:
    """Return the uppercase prefixes that may be one element plus a suffix: HO, or CA next to CB."""
    pairs = {name[:2] for name in names if re.match("[A-Z]{2}", name)}
    suffixed = {pair[0] for pair in pairs if not _lookup_atomic_number(pair)}
    suffixed &= {"C", "H", "N", "O"}
    return {pair for pair in pairs if pair[0] in suffixed or pair == "HO"} - {"CL"}


def _lookup_atomic_number(letters: str) -> int:
    number = ATOMIC_NUMBERS.get(letters.title(), 0) if letters.title() != "T" else 0
    return number if number <= _MAX_LABEL_ATOMIC_NUMBER else 0


def _infer_element(
    name: str, declared_elements: Collection[int], ambiguous_prefixes: Collection[str]
) -> int:
    """Return the atomic number of the element symbol that starts `name`."""
    if name.lower().startswith("wat"):
        return ATOMIC_NUMBERS["O"]
    letters = re.sub(r"[^A-Za-z].*", "", name)
    two_letter = _lookup_atomic_number(letters[:2]) if len(letters) > 1 else 0
    one_letter = _lookup_atomic_number(letters[:1])
    oxygen = ATOMIC_NUMBERS["O"]
    if letters == "W" and oxygen in declared_elements and one_letter not in declared_elements:
        return oxygen  # water
    if re.search(r"[/,+]\s*[\d.]*[A-Z]", name):
        raise ValueError(f"the site {quote_value(name)} names several elements without occupancies")
    if two_letter and one_letter and letters[:2] in ambiguous_prefixes:
        raise ValueError(
            f"the site {quote_value(name)} could be {SYMBOLS[two_letter]} or {SYMBOLS[one_letter]}. "
            "Add _atom_site_type_symbol or _chemical_formula_sum."
        )
    if one_letter in declared_elements and two_letter not in declared_elements:
        return one_letter
    if two_letter:
        return two_letter
    if one_letter and (len(letters) == 1 or letters[1].isupper() or letters[0] in "CHNOF"):
        return one_letter
    raise ValueError(f"the site {quote_value(name)} names no element")


def _drop_unlocated_hydrogens(sites: CifSites, raw_coordinates: list[list[str]]) -> CifSites:
    """Drop hydrogen sites with no coordinates, and reject any other missing coordinate."""
    unknown = ~np.isfinite(sites.coords)
    for site, axis in np.argwhere(unknown).tolist():
        if sites.numbers[site] != 1 or not unknown[site].all() or unknown.all():
            value = raw_coordinates[axis][sites.rows[site]]
            hint = ", which could mean zero or missing" if value == "." else ""
            raise ValueError(
                f"the site {quote_value(sites.labels[site])} has {quote_value(value)} for {'xyz'[axis]}{hint}. "
                "Write a number."
            )
    indices = np.flatnonzero(~unknown[:, 0]).tolist()
    return CifSites(
        [sites.rows[site] for site in indices],
        [sites.labels[site] for site in indices],
        [sites.numbers[site] for site in indices],
        sites.coords[indices],
        [sites.occupancies[site] for site in indices],
    )
