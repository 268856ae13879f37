"""Arrays under BENCH_CACHE, computed once and shared between processes.

Each entry stores the provenance of the code that computed it, and is invalid once that changes.
"""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from harness.provenance.fingerprint import CodeDependencies, Provenance, get_module_name
from harness.utils import settings, storage
from harness.utils.arrays import Array, Arrays
from harness.utils.logging import logger

PROVENANCE_KEY = "__provenance__"

_tracked_entries: ContextVar[set[Path] | None] = ContextVar("tracked_entries", default=None)
_unwritable_directories: set[Path] = set()  # each is warned about once


def pack_json(value: Any) -> Array:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpack_json(array: Array) -> Any:
    return json.loads(array.tobytes())


def write_arrays(path: Path, arrays: Arrays) -> None:
    with storage.write_atomically(path) as partial, partial.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def read_arrays(path: Path, names: Sequence[str] | None = None) -> Arrays | None:
    """Return the arrays in `path`, or None if it is missing or corrupt (including a bad CRC)."""
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
            return {name: archive[name] for name in names or archive.files}
    except storage.CORRUPT_FILE_ERRORS:
        logger.warning(f"The cache entry {path} is corrupt and will be recomputed")
        with suppress_write_errors():
            path.unlink(missing_ok=True)
    except OSError:
        pass
    return None


def get_cache_path(namespace: str, key: str) -> Path:
    directory = settings.get_cache_directory() / storage.make_slug(namespace)
    return directory / f"{storage.make_slug(key)}.npz"


@contextmanager
def suppress_write_errors() -> Iterator[None]:
    """Turn an OSError from a full or read-only cache into a warning, except in `track_entries`."""
    try:
        yield
    except OSError as error:
        if _tracked_entries.get() is not None:
            raise
        if (cache := settings.get_cache_directory()) not in _unwritable_directories:
            _unwritable_directories.add(cache)
            logger.warning(f"Skipping writes to the cache {cache}: {error.strerror or error}")


@contextmanager
def track_entries() -> Iterator[set[Path]]:
    """Yield the set of entry paths used in this context, in which cache write errors propagate."""
    token = _tracked_entries.set(paths := set[Path]())
    try:
        yield paths
    finally:
        _tracked_entries.reset(token)


def record_entry_use(path: Path) -> None:
    if (paths := _tracked_entries.get()) is not None:
        paths.add(path)


@contextmanager
def acquire_lock(lock_path: Path, description: str) -> Iterator[None]:
    """Hold a file lock in the cache, or no lock if the cache is not writable."""
    with contextlib.ExitStack() as stack:
        with suppress_write_errors():
            stack.enter_context(storage.acquire_file_lock(lock_path, description))
        yield


def save_entry(path: Path, arrays: Arrays, dependencies: CodeDependencies) -> None:
    record_entry_use(path)
    with suppress_write_errors():
        provenance = dataclasses.asdict(dependencies.compute_provenance())
        write_arrays(path, arrays | {PROVENANCE_KEY: pack_json(provenance)})


def is_entry_valid(
    arrays: Arrays, dependencies: CodeDependencies, *, ignore_library_versions: bool = False
) -> bool:
    try:
        provenance = Provenance(**unpack_json(arrays[PROVENANCE_KEY]))
    except (KeyError, TypeError):
        return False  # another release wrote it
    return not dependencies.describe_code_change(provenance) and (
        ignore_library_versions or not provenance.describe_library_change()
    )


def load_entry(
    path: Path, dependencies: CodeDependencies, *, ignore_library_versions: bool = False
) -> Arrays | None:
    """Return the entry at `path`, or None if it is missing or `dependencies` have changed."""
    arrays = read_arrays(path)
    if arrays is None or not is_entry_valid(
        arrays, dependencies, ignore_library_versions=ignore_library_versions
    ):
        return None
    record_entry_use(path)
    del arrays[PROVENANCE_KEY]
    return arrays


def cached_arrays(
    group: str,
    key: str,
    compute: Callable[[], Arrays],
    keep: Callable[[], bool] = lambda: True,
    stage: CodeDependencies | None = None,
) -> Arrays:
    """Load arrays from the cache, or compute and store them under an inter-process lock.

    An entry is invalidated when the module of `compute`, or a module or library that it imports,
    changes. Nothing is cached if that module has no source file.

    Args:
        group: The cache namespace, which names a subdirectory of BENCH_CACHE.
        key: The entry's name. It must identify all the data that `compute` depends on.
        compute: Returns the arrays by name. Object arrays are not supported.
        keep: Called after `compute`. The result is stored only if this returns True.
        stage: The code whose changes invalidate the entry. Defaults to the module of `compute`.

    Returns:
        The arrays by name.

    Raises:
        ImportError: `compute` needs a missing library, and there is no entry to fall back on.
            The fallback ignores library versions.
    """
    stage = stage or CodeDependencies((get_module_name(getattr(compute, "func", compute)),))
    if stage.signature is None:
        return compute()
    path = get_cache_path(group, key)
    if (arrays := load_entry(path, stage)) is not None:
        return arrays
    with acquire_lock(path.with_suffix(".lock"), f"computing {group}"):
        if (arrays := load_entry(path, stage)) is not None:
            return arrays
        try:
            with stage.track_imports():
                arrays = compute()
        except ImportError:
            # A compute node may lack some libraries and have different versions of others.
            if (arrays := load_entry(path, stage, ignore_library_versions=True)) is None:
                raise
            return arrays
        if keep():
            save_entry(path, arrays, stage)
    return arrays
