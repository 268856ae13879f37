"""Fingerprints of the code, libraries and files that computed a stored result."""

import functools
import hashlib
import importlib.metadata
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.provenance.file_tracking import (
    is_edited_since_launch,
    list_files_read,
    track_file_reads,
)
from harness.provenance.import_graph import (
    PLUGIN_MODULE_PREFIX,
    get_module_source,
    get_top_level_name,
    is_builtin_module,
    is_installed,
    is_plugin_file_module,
    is_user_module,
    iter_imported_modules,
)
from harness.utils.errors import InputError
from harness.utils.storage import compute_digest, compute_file_sha256

# By signature: modules imported by a computed name, which static analysis cannot find.
_dynamic_imports: dict[str | None, set[str]] = defaultdict(set)
# The keys of `sys.modules` at the start of each active `track_imports` context.
_module_snapshots: dict["CodeDependencies", set[str]] = {}


@dataclass(frozen=True)
class Provenance:
    signature: str | None  # `CodeDependencies.signature`
    sources: dict[str, str] = field(default_factory=dict)  # module -> source hash
    libraries: dict[str, str] = field(default_factory=dict)  # distribution -> version
    opened: dict[str, str] = field(default_factory=dict)  # path of a file read -> hash

    def describe_library_change(self) -> str | None:
        """Describe a changed version. A missing library is ignored: another machine may have it."""
        for name, version in self.libraries.items():
            if (installed := _get_installed_version(name)) not in (None, version):
                return f"{name} was {version} and is now {installed}"
        return None


@dataclass(frozen=True, eq=False)
class CodeDependencies:
    """The code and files that one stage of a run, such as parsing or fitting, depends on."""

    entry_points: tuple[Any, ...]  # classes, functions, and names such as "module" or "module:name"
    referenced_objects: tuple[Any, ...] = ()  # other classes and functions, possibly from libraries
    files: tuple[str | Path, ...] = ()  # declared input files

    @cached_property
    def signature(self) -> str | None:
        """A hash of the entry points and files; None for a closure or a class without a file."""
        names = list(map(_get_qualified_name, (*self.entry_points, *self.referenced_objects)))
        if None in names:
            return None
        hashes = list(map(_hash_module_source, filter(self._should_hash_source, self._modules)))
        if None in hashes:
            return None
        file_hashes = [_hash_declared_files(Path(file)) for file in self.files]
        return compute_digest(names, hashes, file_hashes)

    @cached_property
    def _modules(self) -> list[str]:
        return list(map(get_module_name, (*self.entry_points, *self.referenced_objects)))

    def _should_hash_source(self, module: str) -> bool:
        """Hash user code, and harness and plugin packages even if installed: versions are too coarse."""
        packages = map(get_top_level_name, self._modules[: len(self.entry_points)])
        is_entry_package = get_top_level_name(module) in packages
        return is_builtin_module(module) or is_entry_package or not is_installed(module)

    def compute_provenance(self) -> Provenance:
        """Collect the source files, libraries and data files reachable from the entry points."""
        self._record_new_modules()
        pending, sources, libraries = [*self._modules, *_dynamic_imports[self.signature]], {}, {}
        visited = set(pending)
        while pending:
            module = pending.pop()
            if not self._should_hash_source(module):
                libraries.update(_get_distribution_versions(get_top_level_name(module)))
            elif digest := _hash_module_source(module):
                # A plugin file is identified by its content in the signature, not by its path.
                sources.update({} if is_plugin_file_module(module) else {module: digest})
                pending += (imports := set(iter_imported_modules(module)) - visited)
                visited |= imports
        opened = {path: _hash_read_file(Path(path)) for m in visited for path in list_files_read(m)}
        mappings = (dict(sorted(mapping.items())) for mapping in (sources, libraries, opened))
        return Provenance(self.signature, *mappings)

    @contextmanager
    def track_imports(self) -> Iterator[None]:
        """Record the user modules imported and the files read in this context, for the provenance."""
        self.compute_provenance()  # reads the sources before they can be edited during a long run
        _module_snapshots[self] = set(sys.modules)
        has_user_code = not all(map(is_builtin_module, self._modules))
        try:
            with track_file_reads() if has_user_code else nullcontext():
                yield
        finally:
            self._record_new_modules()
            _module_snapshots.pop(self, None)

    def _record_new_modules(self) -> None:
        if self in _module_snapshots:
            modules = set(sys.modules) - _module_snapshots[self]
            packages = set(filter(is_user_module, set(map(get_top_level_name, modules))))
            user_modules = {m for m in modules if get_top_level_name(m) in packages}
            _dynamic_imports[self.signature] |= user_modules

    def describe_code_change(
        self, previous: Provenance, ignored_package: str | None = None
    ) -> str | None:
        """Describe the first change since `previous`, except in the modules of `ignored_package`."""
        if self.signature is None:
            return "its code is a closure or has no source file, so it cannot be fingerprinted"
        if self.signature != previous.signature:
            return "its code, or a file that it declares, has changed"
        for module, digest in previous.sources.items():
            is_edited = _hash_module_source(module) != digest and self._should_hash_source(module)
            if is_edited and get_top_level_name(module) != ignored_package:
                return f"the module {module} has changed"
        for name, digest in previous.opened.items():
            # A missing file is ignored: it may exist on the machine that computed the result.
            if Path(name).is_file() and _hash_file(Path(name)) != digest:
                return f"the file {name} has changed"
        return None


def get_module_name(item: Any) -> str:
    if isinstance(item, str):
        return item.partition(":")[0]
    return getattr(item, "__module__", "") or ""


def _get_qualified_name(item: Any) -> str | None:
    """Return "module:name", or None if that does not resolve to `item`, as for a closure."""
    if isinstance(item, str):
        return PLUGIN_MODULE_PREFIX if is_plugin_file_module(get_module_name(item)) else item
    module, name = get_module_name(item), getattr(item, "__qualname__", "<none>")
    resolved: Any = sys.modules.get(module)
    for attribute in name.split("."):
        resolved = getattr(resolved, attribute, None)
    # Each load of a plugin file creates new objects, so those are matched by name only.
    if resolved is None or (resolved != item and not is_plugin_file_module(module)):
        return None
    return f"{_get_qualified_name(module)}:{name}"


def _hash_module_source(module: str) -> str | None:
    source = get_module_source(module)
    return None if source is None else hashlib.sha256(source).hexdigest()[:12]


def _hash_file(path: Path) -> str:
    return compute_file_sha256(path)[:12]


def _hash_read_file(path: Path) -> str:
    """Hash `path`. A script that has changed since it was launched gets a hash that never matches."""
    return "edited" if is_edited_since_launch(path) else _hash_file(path)


def _hash_declared_files(path: Path) -> list[str]:
    if not path.exists():
        raise InputError(f"{path}, which a plugin declares in `files`, is missing")
    files = [file for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
    return list(map(_hash_file, files))


@functools.cache
def _get_installed_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except (importlib.metadata.PackageNotFoundError, ValueError):
        return None


_get_distributions_by_module = functools.cache(importlib.metadata.packages_distributions)


def _get_distribution_versions(top_level_name: str) -> dict[str, str]:
    if top_level_name in sys.stdlib_module_names:
        return {}
    # Most distributions are named after their module, which avoids scanning all installed ones.
    if version := _get_installed_version(top_level_name):
        return {top_level_name: version}
    names = _get_distributions_by_module().get(top_level_name, [])
    return {name: version for name in names if (version := _get_installed_version(name))}
