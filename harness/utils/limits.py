"""Input size limits. Each is well above the sizes in real datasets; larger input is rejected."""

from pathlib import Path

from harness.utils.errors import InputError

MAX_ATOMS_PER_CELL = 20_000
MAX_NEIGHBORS_PER_ATOM = 1_000  # in a neighbor graph
MAX_CELL_LENGTH = 1_000.0  # Å
MAX_TABLE_ROWS = 10_000_000
MAX_FILE_BYTES = 2 * 1024**3
MAX_UNPACKED_BYTES = 2 * 1024**3

MIN_ATOM_DISTANCE = 0.25  # Å; a third of the shortest real bond, that of H2
MIN_VOLUME_PER_ATOM = 0.5  # Å³; diamond has 5.7

TOO_MANY_ATOMS_MESSAGE = f"more atoms than the limit of {MAX_ATOMS_PER_CELL:,} per cell"
_TOO_MANY_ROWS_MESSAGE = "more rows than the limit of {:,} per table"


def check_file_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB per file")


def check_row_count(path: Path, row_count: int) -> None:
    if row_count > MAX_TABLE_ROWS:
        raise InputError(f"{path}: {_TOO_MANY_ROWS_MESSAGE.format(MAX_TABLE_ROWS)}")


def check_frame_count(frame_count: int) -> None:
    """Raise ValueError if a structure file has more frames than a table may have rows."""
    if frame_count > MAX_TABLE_ROWS:
        raise ValueError(_TOO_MANY_ROWS_MESSAGE.format(MAX_TABLE_ROWS))


def check_atom_count(atom_count: float) -> None:
    """Raise ValueError above the limit. Readers check a declared count before allocating for it."""
    if atom_count > MAX_ATOMS_PER_CELL:
        raise ValueError(TOO_MANY_ATOMS_MESSAGE)


def check_unpacked_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_UNPACKED_BYTES:
        limit_gib = MAX_UNPACKED_BYTES >> 30
        raise InputError(f"{path}: unpacks to more than the limit of {limit_gib} GiB")
