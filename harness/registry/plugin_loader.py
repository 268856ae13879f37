"""Loading of single-file plugins and their sibling modules, always from the current source."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from harness.provenance.file_tracking import track_file_reads
from harness.provenance.import_graph import (
    PLUGIN_MODULE_PREFIX,
    get_module_source,
    get_top_level_name,
    is_user_module,
    locate_module,
)
from harness.utils.errors import InputError
from harness.utils.storage import compute_digest

_added_directories: set[str] = set()  # appended to `sys.path`
_imported_user_modules: set[str] = set()  # top-level user modules imported by plugin files


def reset_plugin_imports() -> None:
    """Unload the user modules that plugin files imported, so that a reload sees edits to them."""
    for package in set(map(get_top_level_name, sys.modules)) if _added_directories else ():
        file = locate_module(package)
        directory = file and (file.parent.parent if file.name == "__init__.py" else file.parent)
        if str(directory) in _added_directories and is_user_module(package):
            _imported_user_modules.add(package)
    for module in list(sys.modules):
        if get_top_level_name(module) in _imported_user_modules:
            del sys.modules[module]
    sys.path[:] = [entry for entry in sys.path if entry not in _added_directories]
    _added_directories.clear()
    _imported_user_modules.clear()
    importlib.invalidate_caches()


def import_plugin_file(path: Path) -> ModuleType:
    import cloudpickle

    # The name is unique to the path, so a user's `tasks.py` cannot shadow a real module.
    name = f"{PLUGIN_MODULE_PREFIX}{compute_digest(str(path.resolve()))[:8]}"
    spec = importlib.util.spec_from_file_location(name, path.absolute())
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError("no such Python file")
    if (directory := str(path.resolve().parent)) not in sys.path:
        sys.path.append(directory)  # appended last, so that it shadows nothing
        _added_directories.add(directory)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    cloudpickle.register_pickle_by_value(module)  # a worker process cannot import it by this name
    previous_modules, previous_bytecode_flag = set(sys.modules), sys.dont_write_bytecode
    # Cached bytecode misses an edit made within the same second.
    sys.dont_write_bytecode = True
    try:
        with track_file_reads():
            code = compile(get_module_source(name) or b"", path, "exec", dont_inherit=True)
            exec(code, vars(module))
    finally:
        sys.dont_write_bytecode = previous_bytecode_flag
        new_modules = set(sys.modules) - previous_modules
        _imported_user_modules.update(m for m in new_modules if "." not in m and is_user_module(m))
    return module
