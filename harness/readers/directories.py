"""Reading directories and zip archives of structure files, with unique ids."""

import os
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.readers.parsed_rows import ParsedRows
from harness.readers.structures.reader import (
    NO_STRUCTURE_MESSAGE,
    SUPPORTED_FORMATS_TEXT,
    ParseResult,
    is_structure_file,
    is_structure_name,
    parse_structures,
    strip_extension,
)
from harness.readers.tables.crystal_tables import ROWS_PER_JOB
from harness.readers.tables.frame_tables import add_structure_rows
from harness.utils import storage
from harness.utils.errors import InputError, format_error_list, format_truncated_list
from harness.utils.parallel import map_parallel

_OS_METADATA_NAMES = (".DS_Store", "Thumbs.db", "desktop.ini", "__MACOSX")


class StructureFile(NamedTuple):
    path: Path
    id: str
    content: bytes | None = None  # set for an archive member
    skip_if_no_structure: bool = False  # set for JSON files in a directory or archive


def read_structure_files(files: Sequence[StructureFile]) -> tuple[ParsedRows, list[Path]]:
    """Return the parsed rows, and the paths of files skipped for containing no structure."""
    parsed_rows, skipped = ParsedRows(), []
    for file in files:
        results = parse_structures(file.path, file.content)
        if file.skip_if_no_structure and results == {"": ParseResult(NO_STRUCTURE_MESSAGE)}:
            skipped.append(file.path)
        else:
            add_structure_rows(parsed_rows, file.path, file.id, results)
    parsed_rows.pack_pending_rows()
    return parsed_rows, skipped


def is_structure_archive(path: Path) -> bool:
    """Return whether `path` is a zipped directory of structures, rather than one zipped file."""
    if path.suffix.lower() != ".zip":
        return False
    with storage.wrap_read_errors(path), storage.open_archive(path) as archive:
        names = list(map(Path, _list_archive_members(archive)))
    if len(names) == 1 and (names[0].suffix.lower() == ".json" or is_structure_file(path)):
        return False
    return any(map(is_structure_file, names))


def read_directory(directory: Path) -> ParsedRows:
    """Read a directory or zip archive of structure files. One warning lists the skipped entries."""
    files, skipped = _scan_directory(directory) if directory.is_dir() else _scan_archive(directory)
    parsed_rows = ParsedRows()
    jobs = [files[start : start + ROWS_PER_JOB] for start in range(0, len(files), ROWS_PER_JOB)]
    for chunk, skipped_paths in map_parallel(read_structure_files, jobs):
        parsed_rows.extend(chunk)
        skipped += [path.relative_to(directory).as_posix() for path in skipped_paths]
    if not parsed_rows.ids:
        detail = f", only {format_truncated_list(sorted(skipped))}" if skipped else ""
        raise InputError(f"{directory}: the directory contains no structure files{detail}")
    if skipped:
        title = f"{directory}: skipped these entries (supported formats: {SUPPORTED_FORMATS_TEXT})"
        warnings.warn(format_error_list(title, sorted(skipped)), stacklevel=2)
    return parsed_rows


def _is_os_metadata(name: str) -> bool:
    return name in _OS_METADATA_NAMES or name.startswith("._")


def _scan_directory(directory: Path) -> tuple[list[StructureFile], list[str]]:
    names, skipped = list[str](), list[str]()
    for name, is_directory in _walk_directory(directory, "", {directory.resolve()}):
        is_readable = not is_directory and is_structure_name(name.rpartition("/")[2])
        (names if is_readable else skipped).append(name)
    pairs = zip(names, _generate_unique_ids(names), strict=True)
    return [_make_structure_file(directory, name, id) for name, id in pairs], skipped


def _walk_directory(
    directory: Path, prefix: str, ancestors: set[Path]
) -> Iterator[tuple[str, bool]]:
    """Yield (relative path, is_directory) for files, hidden directories and cyclic symlinks."""
    with storage.wrap_read_errors(directory), os.scandir(directory) as iterator:
        entries = sorted(iterator, key=lambda entry: entry.name)
    for entry in entries:
        if _is_os_metadata(entry.name):
            continue
        resolved = Path(entry.path).resolve() if entry.is_dir() else None
        if resolved is None or resolved in ancestors or entry.name.startswith("."):
            yield prefix + entry.name, resolved is not None
        else:
            child_prefix = f"{prefix}{entry.name}/"
            yield from _walk_directory(directory / entry.name, child_prefix, ancestors | {resolved})


def _scan_archive(path: Path) -> tuple[list[StructureFile], list[str]]:
    with storage.wrap_read_errors(path), storage.open_archive(path) as archive:
        members = _list_archive_members(archive)
        names = list(filter(_is_readable_structure_member, members))
        if any(members[name].flag_bits & 1 for name in names):
            raise InputError(f"{path}: the archive is encrypted. Pass the extracted directory.")
        # Strip the root directory that zipping a directory adds to every member's name.
        roots = {"".join(name.partition("/")[:2]) for name in names}
        root = roots.pop() if len(roots) == 1 and "/" in names[0] else ""
        ids = _generate_unique_ids([name.removeprefix(root) for name in names])
        files = [
            _make_structure_file(path, name, id, archive.read(members[name]))
            for name, id in zip(names, ids, strict=True)
        ]
    return files, [name for name in members if not _is_readable_structure_member(name)]


def _list_archive_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Return the files in directory traversal order. Of duplicate names, the last takes precedence."""
    paths = [(m.filename.replace("\\", "/").lstrip("/").split("/"), m) for m in archive.infolist()]
    return {
        "/".join(parts): member
        for parts, member in sorted(paths, key=lambda pair: pair[0])
        if parts[-1] and not any(map(_is_os_metadata, parts))
    }


def _is_readable_structure_member(member: str) -> bool:
    is_hidden_or_compressed = re.search(r"(?:^|/)\.[^./]|\.(?:gz|zip)$", member, re.IGNORECASE)
    return not is_hidden_or_compressed and is_structure_name(member.rpartition("/")[2])


def _make_structure_file(
    directory: Path, name: str, id: str, content: bytes | None = None
) -> StructureFile:
    return StructureFile(directory / name, id, content, ".json" in name[-9:].lower())


def _generate_unique_ids(names: Sequence[str]) -> list[str]:
    """Strip the extensions from `names`, except where ids would collide, as for a.cif and a.vasp."""
    stems = list(map(strip_extension, names))
    counts = Counter([*stems, *(name for name, id in zip(names, stems, strict=True) if name != id)])
    return [id if counts[id] == 1 else name for name, id in zip(names, stems, strict=True)]
