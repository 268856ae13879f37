"""Dotted column names, such as `outputs.energy`, for the values inside dictionary cells."""

from collections.abc import Iterator
from typing import Any

from harness.crystals.convert import find_structure_dict, is_composition_dict

MISSING = object()


def get_nested_value(cell: Any, key_path: str) -> Any:
    """Return the value at the dotted `key_path`, or `MISSING`. A key may itself contain dots."""
    if not isinstance(cell, dict):
        return MISSING
    if key_path in cell:
        return cell[key_path]
    for key, child in cell.items():
        if key_path.startswith(prefix := f"{key}."):
            value = get_nested_value(child, key_path.removeprefix(prefix))
            if value is not MISSING:
                return value
    return MISSING


def iter_leaf_names(name: str, cell: Any) -> Iterator[str]:
    """Yield the dotted name of each value in `cell`. A structure or composition is one value."""
    if not isinstance(cell, dict) or find_structure_dict(cell) is cell or is_composition_dict(cell):
        yield name
        return
    for key, child in cell.items():
        yield from iter_leaf_names(f"{name}.{key}", child)
