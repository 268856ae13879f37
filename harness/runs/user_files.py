"""Preserving the files that a user added to a run directory or to a work directory."""

import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from harness.runs import run_directory as layout
from harness.runs.record import RunRecord
from harness.utils import storage

STAGING_DIRECTORY, SCRATCH_DIRECTORY, RAW_OUTPUTS_FILE = "staged", "scratch", "answers.npz"
JOURNAL_FILE = "study.log"

_WORK_NAMES = (STAGING_DIRECTORY, SCRATCH_DIRECTORY, RAW_OUTPUTS_FILE, JOURNAL_FILE)
# A search's trial directories and locks, and the temporary files of atomic writes.
_WORK_NAME_PATTERN = re.compile(r"trial\d+|(trial\d+|study)\.lock(\.lease.*)?|\..+\.partial")


def list_work_paths(work_directory: Path) -> list[Path]:
    """List the top-level paths that an unfinished run or a search wrote, with the record first."""
    paths = [
        path
        for path in work_directory.glob("*")
        if path.name in _WORK_NAMES or _WORK_NAME_PATTERN.fullmatch(path.name)
    ]
    return [work_directory / layout.PENDING_RECORD_FILE, *paths]


def remove_work_directory(work_directory: Path) -> None:
    """Remove the work files, and `work_directory` unless it contains user files."""
    for path in list_work_paths(work_directory):
        storage.remove_path(path)
    with suppress(OSError):
        work_directory.rmdir()


def list_run_file_names(directory: Path, record: RunRecord) -> set[str]:
    """List the relative paths that the run wrote. A leaderboard result's tables are gzipped."""
    names = {name if (directory / name).exists() else f"{name}.gz" for name in record.files}
    return {layout.RECORD_FILE, layout.WORKING_DIRECTORY_FILE, *names}


def copy_user_files(directory: Path, staging: Path, managed_names: Collection[str]) -> bool:
    """Copy all but `managed_names` from `directory` to `staging`, which will replace it.

    Return False, and copy nothing, if a user's path conflicts with one in `staging`.
    """
    names = [path.relative_to(directory) for path in sorted(directory.rglob("*"))]
    managed_directories = {parent for name in managed_names for parent in Path(name).parents}
    user_names = [
        name
        for name in names
        if name.as_posix() not in managed_names
        and not (_is_real_directory(directory / name) and name in managed_directories)
    ]
    for name in user_names:
        is_mergeable = _is_real_directory(directory / name) and (staging / name).is_dir()
        if os.path.lexists(staging / name) and not is_mergeable:
            return False
    for name in user_names:
        _copy_path(directory / name, staging / name)
    return True


def _is_real_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _copy_path(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if _is_real_directory(source):
        target.mkdir(exist_ok=True)
        return
    try:
        # A hard link needs no space, and keeps receiving the writes of a process that has it open.
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)
