"""The entries of JSON files: structures, ASE databases and OPTIMADE responses."""

import json
from functools import partial
from typing import Any

from harness.crystals import optimade
from harness.crystals.convert import find_structure_dict, to_crystal
from harness.readers.structures.ase_files import extract_row_values
from harness.readers.structures.lazy_structure import LazyStructure, LazyStructures
from harness.utils import limits

_OTHER_OPTIMADE_TYPES = ("info", "links", "references", "calculations", "files", "trajectories")
_OPTIMADE_STRUCTURE_KEYS = (
    "lattice_vectors",
    "cartesian_site_positions",
    "species_at_sites",
    "species",
    "assemblies",
    "dimension_types",
)


def iter_json_structures(text: str) -> LazyStructures:
    content = json.loads(text)
    entries = extract_json_entries(content)
    limits.check_frame_count(len(entries))
    for name, entry in entries.items():
        values = extract_row_values(entry) if _is_ase_database(content) else {}
        yield LazyStructure(name, partial(to_crystal, entry), values)


def extract_json_entries(content: Any) -> dict[str, Any]:
    """Return entries by name from one structure, a list, or a dictionary such as an ASE database."""
    if optimade_entries := _find_optimade_entries(content):
        ids = [str(entry.get("id")) for entry in optimade_entries]
        names = ids if len(set(ids)) == len(ids) else map(str, range(1, len(ids) + 1))
        entries = dict(zip(names, optimade_entries, strict=True))
    elif isinstance(content, list):
        entries = {str(index): entry for index, entry in enumerate(content, start=1)}
    elif not isinstance(content, dict) or find_structure_dict(content):
        entries = {"1": content}
    else:
        entries = {k: v for k, v in content.items() if k not in ("ids", "nextid", "metadata")}
    return entries if any(map(find_structure_dict, entries.values())) else {}


def extract_database_records(content: Any) -> list[dict[str, Any]]:
    """Return a table record for each entry of an OPTIMADE response or ASE database, else []."""
    if _is_ase_database(content):
        rows = extract_json_entries(content).values()
        return [extract_row_values(row) | {"structure": row} for row in rows]
    return list(map(_to_optimade_record, _find_optimade_entries(content)))


def _is_ase_database(content: Any) -> bool:
    return isinstance(content, dict) and "nextid" in content and "ids" in content


def _find_optimade_entries(content: Any) -> list[dict[str, Any]]:
    """Return the structure entries of a response, or of a list such as a JSON Lines file."""
    data = content.get("data", content) if isinstance(content, dict) else content
    entries = [x for x in (data if isinstance(data, list) else [data]) if isinstance(x, dict)]
    if not any(x.get("type") == "structures" and "attributes" in x for x in entries):
        return []
    return [
        entry
        for entry in entries
        if entry.get("type") not in _OTHER_OPTIMADE_TYPES and entry.keys() & {"id", "attributes"}
    ]


def _to_optimade_record(entry: dict[str, Any]) -> dict[str, Any]:
    attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}
    return {
        "id": entry.get("id"),
        "structure": attributes if optimade.has_complete_sites(attributes) else None,
        "formula": optimade.get_reduced_formula(attributes),
        **{key: value for key, value in attributes.items() if key not in _OPTIMADE_STRUCTURE_KEYS},
    }
