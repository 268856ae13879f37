"""Parsing JARVIS-DFT's structure file and the leaderboard's label files."""

import json
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness import (
    SYMBOLS,
    Catalog,
    Crystal,
    InputError,
    Labels,
    build_catalog,
    open_bytes,
    to_crystal,
)

_RETAINED_FIELDS = ("jid", "formula", "atoms")
_MAX_ATOMIC_NUMBER = 103  # no model has descriptors or an embedding beyond lawrencium


def _read_entries(path: Path) -> dict[str, dict[str, Any]]:
    """Return the entries by id, with only `_RETAINED_FIELDS` of their roughly 60 fields."""

    def select_fields(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: fields.get(key) for key in _RETAINED_FIELDS} if "jid" in fields else fields

    with open_bytes(path) as stream:
        # Streaming JSON parsers reject a bare NaN, which this file may contain.
        entries = json.load(stream, object_hook=select_fields)
    by_id = {
        entry["jid"]: entry
        for entry in entries
        if isinstance(entry, dict) and isinstance(entry.get("jid"), str)
    }
    if not by_id:
        raise InputError(f"{path}: the file is not a list of JARVIS entries")
    return by_id


def check_structures(path: Path) -> None:
    """Raise an error unless `path` is an intact zip of JARVIS entries, unlike an error page or a truncated file."""
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        has_entries = members and b'"jid"' in archive.open(members[0]).read(1 << 20)
        if not has_entries or archive.testzip():
            raise ValueError("the archive does not contain a complete list of JARVIS entries")


def _parse_crystal_field(key: str, expected_type: type, entry: dict[str, Any]) -> Crystal:
    # JARVIS writes "na" for a missing value.
    if not isinstance(entry[key], expected_type) or entry[key] == "na":
        raise ValueError(f"its entry has no {key}")
    crystal = to_crystal(entry[key])
    if (max_number := max(crystal.composition)) > _MAX_ATOMIC_NUMBER:
        raise ValueError(f"there is no element data for {SYMBOLS[max_number]}")
    return crystal


def read_structures(paths: list[Path]) -> Catalog:
    parse_structure = partial(_parse_crystal_field, "atoms", dict)
    parse_formula = partial(_parse_crystal_field, "formula", str)
    return build_catalog(_read_entries(paths[0]).items(), parse_structure, parse_formula)


def read_labels(paths: list[Path]) -> Labels:
    with open_bytes(paths[0]) as stream:
        subsets = json.load(stream)
    labels = {**subsets["train"], **subsets["val"], **subsets["test"]}
    split = {subset: list(members) for subset, members in subsets.items()}
    return Labels(list(labels), np.array(list(labels.values()), float), {"official": split})
