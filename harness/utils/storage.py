"""Atomic file writes, file locks, hashes and size-limited reads."""

import glob
import gzip
import hashlib
import json
import math
import os
import re
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from harness.utils import limits
from harness.utils.errors import InputError
from harness.utils.logging import logger

if TYPE_CHECKING:
    from harness.utils.locks import ProcessLock

# Raised when reading a truncated, overwritten or too deeply nested file.
CORRUPT_FILE_ERRORS = (
    ValueError,
    KeyError,
    EOFError,
    RecursionError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
)
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def compute_digest(*parts: Any) -> str:
    """Compute a hash that is stable across processes and machines.

    Args:
        *parts: JSON-serializable values. The order of dictionary keys is ignored.

    Returns:
        The first 32 hexadecimal digits of a SHA-256 digest.
    """
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def compute_file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def make_slug(name: str) -> str:
    """Return a safe file name for `name`. A modified name gets a hash suffix to stay unique."""
    slug = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:60]
    return name if slug and slug == name else f"{slug or 'x'}-{compute_digest(name)[:6]}"


@contextmanager
def acquire_file_lock(path: Path, description: str) -> Iterator["ProcessLock"]:
    """Hold an inter-process lock, which is recovered if the process dies."""
    from harness.utils.locks import ProcessLock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = ProcessLock(path)
    if not lock.acquire(timeout_seconds=1):
        logger.info(f"Waiting for another process that is {description}")
        lock.acquire()
    try:
        yield lock
    finally:
        lock.release()


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def replace_atomically(source: Path, target: Path) -> None:
    """Flush the file or directory `source` to disk, then rename it to `target`."""
    for path in [source, *source.rglob("*")]:
        if path.is_file():
            with path.open("rb") as stream:
                os.fsync(stream.fileno())
    target.parent.mkdir(parents=True, exist_ok=True)
    if not (source.is_dir() and target.is_dir()):
        source.replace(target)
        return
    # A directory cannot be renamed over another, so `target` is first renamed to a backup.
    backup = _get_backup_path(target)
    remove_path(backup)
    target.rename(backup)
    try:
        source.rename(target)
    finally:
        recover_interrupted_replace(target)


def _get_backup_path(target: Path) -> Path:
    return target.with_name(f".{target.name}.previous")


def is_orphaned_backup(path: Path) -> bool:
    """Return whether `path` is the backup of a directory whose replacement is missing."""
    name = path.name.removeprefix(".").removesuffix(".previous")
    return path.name == f".{name}.previous" and not (path.parent / name).exists()


def recover_interrupted_replace(target: Path) -> None:
    """Roll back or complete an interrupted replacement of the directory `target`."""
    if target.is_dir():
        remove_path(_get_backup_path(target))
    elif not target.exists() and _get_backup_path(target).is_dir():
        _get_backup_path(target).rename(target)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` on success.

    Partial files of killed writers are deleted, so writers of one `target` must not run
    concurrently. If `target` is a symlink, its destination is replaced.
    """
    target = target.resolve() if target.is_symlink() else target
    target.parent.mkdir(parents=True, exist_ok=True)
    recover_interrupted_replace(target)
    remove_partial_files(target.parent, glob.escape(target.name))
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        if target.is_file():
            shutil.copymode(target, partial)
        replace_atomically(partial, target)
    finally:
        remove_path(partial)


def remove_partial_files(directory: Path, pattern: str = "*") -> None:
    for partial in directory.glob(f".{pattern}.*.partial"):
        remove_path(partial)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically, gzipped if `path` ends in .gz. The bytes are deterministic."""
    content = text.encode()
    with write_atomically(path) as partial:
        partial.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)


def open_archive(path: Path) -> zipfile.ZipFile:
    """Open a zip file and check its declared size, past which `zipfile` never reads."""
    archive = zipfile.ZipFile(path)
    limits.check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
    return archive


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open an uncompressed file, a .gz file, or the single member of a .zip file.

    Args:
        path: The file. Its suffix selects the decompression.

    Yields:
        A binary stream of the decompressed content.

    Raises:
        InputError: The file or its decompressed content exceeds 2 GiB, or a .zip file does not
            contain exactly one file.
        OSError: The file cannot be opened.
    """
    limits.check_file_size(path)
    if path.suffix.lower() == ".zip":
        with open_archive(path) as archive:
            names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
            if len(names) != 1:
                raise InputError(f"{path}: expected one file in the archive, found {len(names)}")
            with archive.open(names[0]) as member:
                yield member
    elif path.suffix.lower() == ".gz":
        with gzip.open(path) as unpacked:
            # gzip's size field is unreliable, so measure by seeking, which discards the data.
            limits.check_unpacked_size(path, unpacked.seek(limits.MAX_UNPACKED_BYTES + 1))
            unpacked.seek(0)
            yield unpacked  # type: ignore[misc]
    else:
        with path.open("rb") as stream:
            yield stream


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252. Raise UnicodeError for any other content."""
    import charset_normalizer

    # The library's language heuristics score formulas and numbers as noise, and would reject valid
    # UTF-8. A one-byte sample and an infinite threshold disable them.
    match = charset_normalizer.from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise UnicodeError("not text in a known encoding. Save the file as UTF-8.")
    return str(match)


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions of a missing or corrupt file to an InputError that names `path`."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except CORRUPT_FILE_ERRORS as error:
        raise InputError(f"{path}: the file is corrupt ({error})") from error


def read_text(path: Path) -> str:
    with wrap_read_errors(path), open_bytes(path) as stream:
        return decode_text(stream.read())
