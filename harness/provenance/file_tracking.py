"""Tracking of the files that user code reads or runs, such as undeclared weights and scripts."""

import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from harness.provenance.import_graph import (
    get_module_source,
    is_builtin_module,
    is_installed,
    is_plugin_file_module,
    list_builtin_packages,
    locate_module,
)
from harness.provenance.scripts import (
    SCRIPT_SUFFIXES,
    find_command_paths,
    is_readable_file,
    is_script,
    iter_script_dependencies,
)
from harness.utils import settings

_CODE_SUFFIXES = (".py", ".pyc", ".so", ".nbi", ".nbc")  # the last two are numba's
# Installed libraries, and the work directories of unfinished runs.
_IGNORED_DIRECTORY_NAMES = {"site-packages", "dist-packages", "_unfinished"}
_SYSTEM_PATH_PREFIXES = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/bin/", "/sbin/")
_NATIVE_SUFFIXES = ("safetensors", "h5", "hdf5", "nc", "onnx", "ubj", "cbm", "parquet", "gguf")
_QUOTED_FILE_PATTERN = re.compile(
    rf"""["']([^"'\n]+\.(?:{"|".join((*_NATIVE_SUFFIXES, *SCRIPT_SUFFIXES))}))["']""".encode()
)
# The index of the command among the arguments of each audit event that starts a process.
_COMMAND_INDICES = {"subprocess.Popen": 1, "os.system": 0, "os.posix_spawn": 1, "os.spawn": 2}

_active_trackers: list[None] = []
_read_paths: dict[str, set[Path]] = defaultdict(set)  # by module
_written_paths: set[Path] = set()
# The files of subprocesses, with their modification times at the first launch since tracking began.
_launch_mtimes: dict[Path, int | None] = {}


def _find_calling_module() -> str | None:
    """Return the nearest user module on the call stack, or None if a harness module is nearer."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        module = frame.f_globals.get("__name__", "")
        if is_builtin_module(module):
            return None
        if is_plugin_file_module(module) or (module in sys.modules and not is_installed(module)):
            return str(module)
        frame = frame.f_back
    return None


def _is_ignored(path: Path) -> bool:
    """Return whether `path` belongs to a library, the system, the cache or an unfinished run."""
    if _IGNORED_DIRECTORY_NAMES & {*path.parts} or path.parent == Path(sys.executable).parent:
        return True
    # A project may be below a system directory, as /usr/src/app is in many containers.
    is_in_project = len((cwd := Path.cwd()).parts) > 2 and path.is_relative_to(cwd)
    is_system = str(path).startswith(_SYSTEM_PATH_PREFIXES) and not is_in_project
    return is_system or path.is_relative_to(settings.get_cache_directory().absolute())


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active_trackers:
        return
    if event == "open" and isinstance(arguments[0], str | os.PathLike):
        path = Path(os.fsdecode(arguments[0])).absolute()
        is_write = arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (path.suffix in _CODE_SUFFIXES and not is_write) or _is_ignored(path):
            return
        if is_write:
            _written_paths.add(path)
        elif module := _find_calling_module():
            _read_paths[module].add(path)
    elif event in _COMMAND_INDICES and (module := _find_calling_module()):
        cwd, environment = arguments[2:] if event == "subprocess.Popen" else (None, None)
        directory = Path(os.fsdecode(cwd or ".")).absolute()
        search_path = (environment or {}).get("PATH")
        paths = find_command_paths(arguments[_COMMAND_INDICES[event]], directory, search_path)
        for path in _add_script_dependencies(paths, directory):
            _launch_mtimes.setdefault(path, _get_mtime(path))
            _read_paths[module].add(path)


def _add_script_dependencies(paths: set[Path], working_directory: Path) -> set[Path]:
    """Return the tracked `paths`, and the existing files that their scripts import or run."""
    tracked = {path for path in paths if not _is_ignored(path)}
    pending = list(tracked)
    while pending:
        if is_script(script := pending.pop()):
            files = filter(is_readable_file, iter_script_dependencies(script, working_directory))
            added = {path for path in files if not _is_ignored(path)} - tracked
            tracked |= added
            pending += added
    return tracked


def _get_mtime(path: Path) -> int | None:
    return path.stat().st_mtime_ns if is_readable_file(path) else None


def is_edited_since_launch(path: Path) -> bool:
    path = path.absolute()
    return path in _launch_mtimes and _launch_mtimes[path] != _get_mtime(path)


def _record_subprocess_outputs() -> None:
    """Treat a command's file as its output if it was created, or is modified and not a script."""
    for path, mtime in list(_launch_mtimes.items()):
        if is_edited_since_launch(path) and (mtime is None or not is_script(path)):
            _written_paths.add(path)


@functools.cache
def _install_audit_hook() -> None:
    list_builtin_packages()  # it opens files, so it must be cached before the hook calls it
    sys.addaudithook(_handle_audit_event)  # an audit hook cannot be removed


@contextmanager
def track_file_reads() -> Iterator[None]:
    _install_audit_hook()
    if not _active_trackers:
        _launch_mtimes.clear()
    _active_trackers.append(None)
    try:
        yield
    finally:
        _record_subprocess_outputs()
        _active_trackers.pop()


def _find_referenced_files(module: str) -> set[Path]:
    """Return paths in the module's source that native code or a worker may use without an event."""
    names = map(os.fsdecode, _QUOTED_FILE_PATTERN.findall(get_module_source(module) or b""))
    file = (locate_module(module) or Path()).absolute()
    paths = {(directory / name).absolute() for name in names for directory in (Path(), file.parent)}
    scripts = {path for path in paths if path.suffix[1:] in SCRIPT_SUFFIXES}
    return (paths - scripts | _add_script_dependencies(scripts - {file}, Path.cwd())) - {file}


def list_files_read(module: str) -> list[str]:
    """Return the files that a user module has read or run, or that its source names.

    Paths below the working directory are relative to it, so that a project can be moved.
    """
    if is_builtin_module(module) or (module not in _read_paths and is_installed(module)):
        return []
    if _active_trackers:
        _record_subprocess_outputs()
    candidates = (_read_paths.get(module, set()) | _find_referenced_files(module)) - _written_paths
    cwd, paths = Path.cwd(), filter(is_readable_file, candidates)
    return [str(path.relative_to(cwd) if path.is_relative_to(cwd) else path) for path in paths]
