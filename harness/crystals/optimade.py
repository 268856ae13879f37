"""The sites and formula in the attributes of an OPTIMADE structure entry."""

import re
from collections.abc import Mapping
from typing import Any

Occupancies = list[tuple[str, float]]  # (element symbol, occupancy) pairs


def has_complete_sites(attributes: Mapping[str, Any]) -> bool:
    """Return whether the cell and every site are known. Any OPTIMADE attribute may be null."""
    keys = ("species_at_sites", "cartesian_site_positions", "lattice_vectors")
    features = attributes.get("structure_features") or ()
    return all(attributes.get(key) for key in keys) and "implicit_atoms" not in features


def get_reduced_formula(attributes: Mapping[str, Any]) -> str:
    """Return `chemical_formula_reduced` with explicit amounts, which rule out any ambiguity."""
    formula = str(attributes.get("chemical_formula_reduced") or "")
    return re.sub(r"([A-Z][a-z]?)(\d*)", lambda m: f"{m[1]}{m[2] or 1}.0 ", formula).strip()


def get_pbc(attributes: Mapping[str, Any]) -> list[bool]:
    periodic_count = attributes.get("nperiodic_dimensions")
    default = [periodic_count is None or axis < periodic_count for axis in range(3)]
    return list(map(bool, attributes.get("dimension_types") or default))


def list_site_occupancies(attributes: Mapping[str, Any]) -> list[Occupancies]:
    """Return the elements of each site, including attached atoms and excluding vacancies."""
    names, positions = attributes["species_at_sites"], attributes["cartesian_site_positions"]
    if len(names) != len(positions):
        raise ValueError(
            f"species_at_sites has {len(names)} sites, but cartesian_site_positions has {len(positions)}"
        )
    species = {item["name"]: _list_occupancies(item) for item in attributes.get("species") or ()}
    probabilities = {
        site: probability
        for assembly in attributes.get("assemblies") or ()
        for sites, probability in zip(
            assembly["sites_in_groups"], assembly["group_probabilities"], strict=True
        )
        for site in sites
    }
    # Without `species`, a site's name is its element symbol.
    return [
        [(symbol, n * probabilities.get(site, 1)) for symbol, n in species.get(name, [(name, 1)])]
        for site, name in enumerate(names)
    ]


def _list_occupancies(species: Mapping[str, Any]) -> Occupancies:
    pairs = [
        *zip(species["chemical_symbols"], species["concentration"], strict=True),
        *zip(species.get("attached") or (), species.get("nattached") or (), strict=True),
    ]
    return [(symbol, amount) for symbol, amount in pairs if symbol != "vacancy" and amount > 0]
