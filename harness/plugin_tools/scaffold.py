"""Generation of a plugin package from templates."""

import re
from pathlib import Path
from string import Template

from harness.registry.manager import Registry
from harness.utils import storage
from harness.utils.errors import InputError, make_unknown_name_error
from harness.utils.paths import parse_path

DEMO_TASKS = {"regression": "demo-cv", "classification": "demo-class"}

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_TEMPLATE_DESTINATIONS = {
    "pyproject.toml.txt": "pyproject.toml",
    "README.md.txt": "README.md",
    "init.py.txt": "src/$package/__init__.py",
    "$kind.py.txt": "src/$package/model.py",
    "test.py.txt": "tests/test_model.py",
}


def new_plugin(name: str, out: str | Path = ".", kind: str = "regression") -> Path:
    """Create an installable plugin package with a working model and its tests.

    Args:
        name: The name of the model and of the new directory. It starts with a letter, and has only
            letters, digits and single hyphens or underscores between them.
        out: The parent directory.
        kind: "regression" or "classification".

    Returns:
        The package's directory, `out/name`.

    Raises:
        InputError: `name` or `kind` is invalid, or the model name or the directory already exists.
    """
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise InputError(
            f"Invalid package name {name!r}. Use letters, digits and single hyphens, as in my-model."
        )
    if kind not in DEMO_TASKS:
        raise make_unknown_name_error("kind", kind, DEMO_TASKS)
    if name in [entry.spec.name for entry in Registry().list_entries("model")]:
        raise InputError(f"A model named {name!r} is already registered")
    directory = parse_path(out, "out") / name
    if directory.exists():
        raise InputError(f"{directory} already exists")
    # The prefix keeps a name such as `torch` or `json` from shadowing a real module.
    substitutions = {"name": name, "package": f"bench_{name.lower().replace('-', '_')}"}
    substitutions |= {"kind": kind, "task": DEMO_TASKS[kind]}
    with storage.write_atomically(directory) as partial:
        for template, destination in _TEMPLATE_DESTINATIONS.items():
            text = storage.read_text(
                _TEMPLATE_DIRECTORY / Template(template).substitute(substitutions)
            )
            path = partial / Template(destination).substitute(substitutions)
            storage.write_text(path, Template(text).substitute(substitutions))
    return directory
