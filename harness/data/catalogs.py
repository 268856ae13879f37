"""Construction of a catalog from a large source file, tolerating invalid entries."""

from collections.abc import Callable, Iterable
from itertools import batched
from typing import Any

from harness.crystals.container import Crystal, Crystals
from harness.crystals.geometry import find_geometry_errors
from harness.data.sources import Catalog

_BATCH_SIZE = 4096  # entries; limits the memory use of the geometry check
_PARSE_ERRORS = (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError)

CrystalParser = Callable[[Any], Crystal]


def build_catalog(
    entries: Iterable[tuple[str, Any]],
    parse_structure: CrystalParser,
    parse_composition: CrystalParser,
) -> Catalog:
    """Build a catalog from a stream of raw entries, without keeping the entries in memory.

    An entry whose structure cannot be parsed or has invalid geometry keeps only its composition.
    If the composition cannot be parsed either, the entry is skipped. A parser signals an invalid
    entry with `ValueError`, `TypeError`, `KeyError`, `IndexError`, `AttributeError` or
    `OverflowError`; other exceptions propagate.

    Args:
        entries: (id, entry) pairs, iterated once. An entry is any object that the parsers accept.
        parse_structure: Converts an entry to a `Crystal` with a structure.
        parse_composition: Converts an entry to a composition-only `Crystal`. Called only if
            `parse_structure` fails.

    Returns:
        The catalog, in the order of `entries`. Its `without_structure` has the error message of
        every composition-only or skipped entry.
    """
    errors: dict[str, str] = {}

    def parse(name: str, entry: Any) -> Crystal | None:
        for parser in (parse_structure, parse_composition):
            try:
                return parser(entry)
            except _PARSE_ERRORS as error:
                message = f"missing field {error}" if isinstance(error, KeyError) else error
                errors.setdefault(name, f"{name}: {message}")
        return None

    parsed = ((name, row) for name, entry in entries if (row := parse(name, entry)) is not None)
    ids, chunks = list[str](), [Crystals.from_rows([])]
    for batch in batched(parsed, _BATCH_SIZE):
        names, rows = [name for name, _ in batch], [row for _, row in batch]
        chunk = Crystals.from_rows(rows)
        geometry_errors = find_geometry_errors(chunk)
        for index, message in geometry_errors.items():
            errors[names[index]] = f"{names[index]}: {message}"
            rows[index] = Crystal(rows[index].composition)
        ids += names
        chunks.append(Crystals.from_rows(rows) if geometry_errors else chunk)
    return Catalog(ids, Crystals.concatenate(chunks), errors)
