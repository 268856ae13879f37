"""ASE's SQLite databases and trajectories, parsed from bytes so that ASE never opens the file."""

import io
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness.crystals.convert import from_ase_fields, to_crystal
from harness.readers.structures.lazy_structure import LazyStructure, LazyStructures
from harness.utils import limits

_STRUCTURE_FIELDS = ("numbers", "positions", "cell", "pbc", "tags")
_RESULT_FIELDS = ("energy", "free_energy", "magmom")
_DATABASE_COLUMNS = ("id", *_STRUCTURE_FIELDS, *_RESULT_FIELDS, "key_value_pairs")
_SQLITE_SIGNATURE = b"SQLite format 3\0"
_SQLITE_JOURNAL_MODE_BYTES = slice(18, 20)


def extract_row_values(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the key-value pairs, scalar calculator results and `data` of a database row."""
    values = {key: fields[key] for key in _RESULT_FIELDS if fields.get(key) is not None}
    values |= fields.get("key_value_pairs") or {}
    return values | {"data": fields["data"]} if fields.get("data") else values


def iter_database_structures(path: Path, content: bytes) -> LazyStructures:
    import sqlite3

    from ase.db.sqlite import SQLite3Database

    if not content.startswith(_SQLITE_SIGNATURE):
        raise ValueError("not an ASE database: it is not an SQLite file")
    _check_no_pending_journal(path)
    with closing(sqlite3.connect(":memory:")) as connection:
        image = bytearray(content)
        image[_SQLITE_JOURNAL_MODE_BYTES] = b"\1\1"  # an in-memory database has no WAL mode
        connection.deserialize(image)
        del image
        query = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = 'systems'"
        if not connection.execute(query).fetchone():
            raise ValueError("not an ASE database: the SQLite file has no table 'systems'")
        database = SQLite3Database(serial=True)
        database.connection, database.change_count = connection, 0  # as `__enter__` sets them
        limits.check_frame_count(database.count())
        for row in database.select(columns=_DATABASE_COLUMNS):
            fields = {key: row.get(key) for key in (*_DATABASE_COLUMNS, "data")}
            parse = partial(from_ase_fields, fields)
            yield LazyStructure(str(row.id), parse, extract_row_values(fields))


def _check_no_pending_journal(path: Path) -> None:
    """Reject a database that is incomplete without its write-ahead log or rollback journal."""
    for journal in (Path(f"{path.resolve()}{suffix}") for suffix in ("-wal", "-journal")):
        if journal.is_file():
            with journal.open("rb") as stream:
                if any(stream.read(8)):
                    raise ValueError(
                        f"{journal.name} contains pending changes. Close the program that is "
                        "writing the database; if it crashed, open the database once with `ase db`"
                    )


def iter_trajectory_structures(path: Path, content: bytes) -> LazyStructures:
    from ase.io.trajectory import TrajectoryReader

    try:
        trajectory = TrajectoryReader(io.BytesIO(content))
    except OSError as error:
        raise ValueError(f"not an ASE trajectory: {error}") from None
    limits.check_frame_count(len(trajectory))
    for number, atoms in enumerate(trajectory, start=1):
        values = atoms.info | (atoms.calc.results if atoms.calc else {})
        scalars = {k: v for k, v in values.items() if not isinstance(v, np.ndarray) or not v.ndim}
        yield LazyStructure(str(number), partial(to_crystal, atoms), scalars)
