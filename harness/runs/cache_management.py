"""List and clear the cache."""

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.provenance.cache import PROVENANCE_KEY
from harness.utils import settings, storage
from harness.utils.errors import make_unknown_name_error

if TYPE_CHECKING:
    from pandas import DataFrame

DOWNLOADS_DIRECTORY = "downloads"  # holds source files if BENCH_DATA is read-only


@dataclass(frozen=True)
class CacheNamespace:
    name: str
    files: list[Path]
    size_bytes: int

    def to_json(self) -> dict[str, Any]:
        return {"group": self.name, "files": len(self.files), "bytes": self.size_bytes}


def _is_cache_entry(path: Path) -> bool:
    """Check for the provenance key, since BENCH_CACHE may also contain unrelated files."""
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{PROVENANCE_KEY}.npy" in archive.namelist()
    except (OSError, *storage.CORRUPT_FILE_ERRORS):
        return False


def _is_download(path: Path) -> bool:
    """Check for the lock file that a download leaves beside its destination."""
    return path.is_file() and path.with_name(f".{path.name}.lock").exists()


def list_cache_namespaces() -> list[CacheNamespace]:
    namespaces = []
    for directory in sorted(settings.get_cache_directory().glob("*/")):
        if directory.name == DOWNLOADS_DIRECTORY:
            files = list(filter(_is_download, directory.rglob("*")))
        else:
            candidates = [*directory.glob("*.npz"), *directory.glob("*/*.npz")]
            files = list(filter(_is_cache_entry, candidates))
        if files:
            size_bytes = sum(path.stat().st_size for path in files)
            namespaces.append(CacheNamespace(directory.name, files, size_bytes))
    return namespaces


def clear_cache_namespaces(names: Iterable[str] = ()) -> list[CacheNamespace]:
    """Remove `names`. The default excludes the downloads, which need a network to restore."""
    existing = {namespace.name: namespace for namespace in list_cache_namespaces()}
    names = list(dict.fromkeys(names)) or [name for name in existing if name != DOWNLOADS_DIRECTORY]
    if unknown := set(names) - existing.keys():
        raise make_unknown_name_error("cache group", min(unknown), existing)
    for name in names:
        for path in existing[name].files:
            path.unlink(missing_ok=True)
    return [existing[name] for name in names]


def _to_frame(namespaces: Iterable[CacheNamespace]) -> "DataFrame":
    import pandas

    return pandas.DataFrame([n.to_json() for n in namespaces], columns=["group", "files", "bytes"])


def list_cache() -> "DataFrame":
    """List the groups of cached files.

    Returns:
        One row per group, with the columns `group` (its name), `files` (a count) and `bytes`.
    """
    return _to_frame(list_cache_namespaces())


def clear_cache(*groups: str) -> "DataFrame":
    """Remove groups of cached files.

    Args:
        *groups: Group names from `list_cache`. The default is every group except "downloads".

    Returns:
        The removed groups, with the columns of `list_cache`.

    Raises:
        InputError: A name in `groups` is not in the cache.
    """
    return _to_frame(clear_cache_namespaces(groups))
