"""An output directory that may also contain user files, which are never overwritten or deleted."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.utils import storage
from harness.utils.errors import raise_for_errors
from harness.utils.logging import logger

_BACKUP_DIRECTORY = "_replaced"


def _compute_checksum(content: bytes) -> str:
    # git may convert line endings on checkout.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


@dataclass(frozen=True)
class ManagedDirectory:
    """A directory with a manifest of the (relative path, checksum) of each generated file."""

    path: Path
    manifest_name: str
    flag: str  # the command-line flag that selects `path`, for error messages
    # Files that appear generated, but have no checksum. Each is backed up before it is replaced.
    adopted_names: Collection[str] = ()

    def _read_manifest(self) -> set[tuple[str, str]]:
        if not (manifest := self.path / self.manifest_name).is_file():
            return set()
        with storage.wrap_read_errors(manifest):
            entries = json.loads(manifest.read_bytes())
            if isinstance(entries, dict):  # reports of version 0.2: path -> full SHA-256 digests
                return {(name, digest) for name in entries for digest in entries[name]}
            return {(name, checksum) for name, checksum in entries}

    def _write_manifest(self, entries: Iterable[tuple[str, str]]) -> None:
        storage.write_text(self.path / self.manifest_name, json.dumps(sorted(entries)))

    def _find_managed_files(self) -> dict[str, str]:
        """Return the checksum of each generated file that is unmodified, by relative path."""
        entries, root, checksums = self._read_manifest(), self.path.resolve(), {}
        for name in {name for name, _ in entries} | {*self.adopted_names}:
            path = self.path / name
            if path.is_file() and not path.is_symlink() and path.resolve().is_relative_to(root):
                checksum = _compute_checksum(content := path.read_bytes())
                if (
                    (name, checksum) in entries
                    or (name, hashlib.sha256(content).hexdigest()) in entries
                    or name in self.adopted_names
                ):
                    checksums[name] = checksum
        return checksums

    def _has_content(self, name: str, checksum: str) -> bool:
        path = self.path / name
        is_regular_file = path.is_file() and not path.is_symlink()
        return is_regular_file and _compute_checksum(path.read_bytes()) == checksum

    def check_no_overwrite(self, names: Iterable[str]) -> dict[str, str]:
        """Raise InputError if a user's file blocks one of `names`; return the managed checksums."""
        managed, conflicts = self._find_managed_files(), set()
        for path in (self.path / name for name in names if name not in managed):
            conflicts |= {parent for parent in path.parents if parent.is_file()}
            if path.exists() or path.is_symlink():
                conflicts.add(path)
        message = f"was not made by matharness, or was modified. Move or delete it, or change {self.flag}."
        raise_for_errors([f"{path} {message}" for path in sorted(conflicts)])
        return managed

    def check_replaceable(self, files: Mapping[str, bytes]) -> dict[str, str]:
        """Like `check_no_overwrite`, but accept a file that already has its content in `files`."""
        return self.check_no_overwrite(
            name for name in files if not self._has_content(name, _compute_checksum(files[name]))
        )

    def _save_adopted_files(self, new_checksums: Mapping[str, str]) -> None:
        for name in self.adopted_names:
            checksum = _compute_checksum(content := (self.path / name).read_bytes())
            if checksum != new_checksums.get(name):
                backup = self.path / _BACKUP_DIRECTORY / f"{checksum}-{name}"
                with storage.write_atomically(backup) as partial:
                    partial.write_bytes(content)
                logger.info(f"Saved {self.path / name} as {backup}, since it had no checksum")

    def replace_files(self, files: Mapping[str, bytes]) -> None:
        """Write `files` in order, and delete the managed files that are not among them."""
        previous = self.check_replaceable(files)
        current = {name: _compute_checksum(content) for name, content in files.items()}
        self._save_adopted_files(current)
        storage.remove_partial_files(self.path, "pages")
        # Every file is staged before any is moved, so a full disk leaves the old output complete.
        staging = self.path / ".pages.new.partial"
        staged = {name: staging / f"{name}.partial" for name in files}
        try:
            for name, content in files.items():
                staged[name].parent.mkdir(parents=True, exist_ok=True)
                staged[name].write_bytes(content)
            # With both versions listed, every file is still managed if this process is killed.
            self._write_manifest(previous.items() | current.items())
            for name, content in files.items():
                if name not in previous or (self.path / name).read_bytes() != content:
                    storage.replace_atomically(staged[name], self.path / name)
        finally:
            storage.remove_path(staging)
        for name in previous.keys() - current.keys():
            (self.path / name).unlink(missing_ok=True)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):
                    (self.path / parent).rmdir()
        self._write_manifest(current.items())
