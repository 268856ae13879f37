"""Static analysis of a module's imports, without executing it."""

import ast
import functools
import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

PLUGIN_MODULE_PREFIX = "bench_plugin_"  # a plugin file's module name is this plus a path hash

_loaded_sources: dict[str, tuple[object, bytes]] = {}  # module -> (spec, source at first read)


def get_top_level_name(module: str) -> str:
    return module.partition(".")[0]


@functools.cache
def list_builtin_packages() -> frozenset[str]:
    """List the core and the built-in plugins. A user's module may have the same prefix."""
    distributions = importlib.metadata.distributions(name="matharness")
    modules = (entry.module for item in distributions for entry in item.entry_points)
    return frozenset({"harness", *map(get_top_level_name, modules)})


def is_builtin_module(module: str) -> bool:
    return get_top_level_name(module) in list_builtin_packages()


def is_plugin_file_module(module: str) -> bool:
    return re.fullmatch(f"{PLUGIN_MODULE_PREFIX}[0-9a-f]{{8}}", module) is not None


def locate_module(module: str) -> Path | None:
    """Return the file of `module`, without importing it."""
    if (loaded := sys.modules.get(module)) is not None:
        file = vars(loaded).get("__file__")
        return Path(file) if file else None
    package, *submodules = module.split(".")
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    if spec is None or not submodules:
        return Path(spec.origin) if spec and spec.origin and spec.has_location else None
    stems = [Path(directory, *submodules) for directory in spec.submodule_search_locations or ()]
    files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]
    return next(filter(Path.is_file, files), None)


def is_installed(module: str) -> bool:
    """Return whether `module` belongs to the standard library or to an installed distribution."""
    if (package := get_top_level_name(module)) in sys.stdlib_module_names:
        return True
    # A namespace package, such as pymatgen, has directories but no file.
    file = locate_module(package)
    paths = [file] if file else map(Path, _get_package_directories(package))
    return any(not {"site-packages", "dist-packages"}.isdisjoint(path.parts) for path in paths)


def _get_package_directories(top_level_name: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(top_level_name)
    except (ImportError, ValueError):
        return []
    return list(spec.submodule_search_locations or ()) if spec else []


def is_user_module(top_level_name: str) -> bool:
    """Return whether a top-level module is user Python source other than a plugin file."""
    is_dunder = top_level_name.startswith("__") and top_level_name.endswith("__")
    if is_dunder or is_builtin_module(top_level_name) or is_plugin_file_module(top_level_name):
        return False
    file = None if is_installed(top_level_name) else locate_module(top_level_name)
    return file is not None and file.suffix == ".py"


def get_module_source(module: str) -> bytes | None:
    """Return the source of `module`. For an imported module, edits after the first call are ignored."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    if spec is not None and module in _loaded_sources and _loaded_sources[module][0] is spec:
        return _loaded_sources[module][1]
    file = locate_module(module)
    if file is None or not file.is_file():
        return None
    source = file.read_bytes()
    if spec is not None:
        _loaded_sources[module] = spec, source
    return source


def iter_imported_modules(module: str) -> Iterator[str]:
    """Yield candidate names of the modules that `module` imports, also inside functions."""
    file, source = locate_module(module), get_module_source(module)
    if file is None or source is None or file.suffix != ".py":
        return
    is_package = file.name == "__init__.py"
    is_core = get_top_level_name(module) == "harness"
    find_modules = _find_core_imported_modules if is_core else _find_imported_modules
    yield from find_modules(source, module if is_package else module.rpartition(".")[0])
    if not is_package and (loaded := sys.modules.get(module)):
        # Module-valued globals include the results of `importlib.import_module`.
        yield from (v.__name__ for v in vars(loaded).values() if type(v) is ModuleType)


def _find_imported_modules(source: bytes, package: str) -> frozenset[str]:
    names = extract_dotted_names(source, package)
    return frozenset(module for name in names for module in _iter_module_prefixes(name))


@functools.cache
def _find_core_imported_modules(source: bytes, package: str) -> frozenset[str]:
    """Find the imports of a core module. Unlike user modules, these are fixed, so they are cached."""
    modules = _find_imported_modules(source, package)
    return frozenset(m for m in modules if get_top_level_name(m) != "harness" or locate_module(m))


@functools.cache
def extract_dotted_names(source: bytes, package: str) -> frozenset[str]:
    """Return the imported names in `source` and their accessed attributes, such as `harness.train`."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return frozenset()  # the import itself reports the error
    imports: list[tuple[str, str]] = []
    for node in nodes:
        if isinstance(node, ast.Import):
            imports += [(alias.asname or alias.name, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            imports += [(a.asname or a.name, f"{parent}.{a.name}") for a in node.names]
    bindings = {get_top_level_name(name): get_top_level_name(name) for name, _ in imports}
    bindings.update(imports)
    paths = (_resolve_attribute_path(n, bindings) for n in nodes if isinstance(n, ast.Attribute))
    return frozenset([*(name for _, name in imports), *filter(None, paths)])


def _resolve_attribute_path(node: ast.expr, bindings: dict[str, str]) -> str | None:
    if isinstance(node, ast.Attribute):
        prefix = _resolve_attribute_path(node.value, bindings)
        return prefix and f"{prefix}.{node.attr}"
    return bindings.get(node.id) if isinstance(node, ast.Name) else None


def _iter_module_prefixes(dotted_name: str) -> Iterator[str]:
    """Yield a, a.b and a.b.c for "a.b.c". A lazy export yields its defining module."""
    module, *attributes = dotted_name.split(".")
    yield module
    if module != "harness" and is_installed(module):
        return
    for attribute in attributes:
        exports = _read_lazy_exports(locate_module(module), module)
        module = exports.get(attribute) or f"{module}.{attribute}"
        yield module


@functools.cache
def _read_lazy_exports(file: Path | None, package: str) -> dict[str, str]:
    """Map each name in a lazily loaded package's stub file to its defining module."""
    if file is None or file.name != "__init__.py" or not file.with_suffix(".pyi").is_file():
        return {}
    names = extract_dotted_names(file.with_suffix(".pyi").read_bytes(), package)
    pairs = (name.rpartition(".")[::2] for name in names)
    return {name: module for module, name in pairs if module != package}
