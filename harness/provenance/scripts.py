"""Static analysis of the files that a subprocess command runs."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness.provenance.import_graph import extract_dotted_names

SCRIPT_SUFFIXES = ("py", "sh", "bash", "jl", "R", "pl", "js")

_SCRIPT_NAME_PATTERN = re.compile(rf"[\w./-]+\.(?:{'|'.join(SCRIPT_SUFFIXES)})\b")


def is_readable_file(path: Path) -> bool:
    # Before Python 3.14, `Path.is_file` raises for a name that is too long, as an argument may be.
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113


def is_script(path: Path) -> bool:
    if not is_readable_file(path):
        return False
    if path.suffix[1:] in SCRIPT_SUFFIXES:
        return True
    with path.open("rb") as stream:
        return stream.read(2) == b"#!"


def _split_words(argument: str) -> list[str]:
    """Split an argument that may be a shell command, or have the form --name=value."""
    lexer = shlex.shlex(argument, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return [word.rpartition("=")[2] for word in lexer]
    except ValueError:  # an unbalanced quote
        return []


def _iter_module_files(dotted_name: str, roots: Iterable[Path]) -> Iterator[Path]:
    """Yield the candidate files of a module and of its parent packages."""
    for path in roots:
        for name in dotted_name.split("."):
            path /= name
            yield from (path / "__init__.py", Path(f"{path}.py"))


def find_command_paths(command: Any, working_directory: Path, search_path: str | None) -> set[Path]:
    """Return every path that `command` may name. It is a string or a sequence of arguments."""
    items = [command] if isinstance(command, str | bytes | os.PathLike) else command
    arguments = [os.fsdecode(item) for item in items if isinstance(item, str | bytes | os.PathLike)]
    words = [word for argument in arguments for word in _split_words(argument)]
    paths = {working_directory / word for word in (*arguments, *words)}
    programs = (shutil.which(word, path=search_path) for word in words if os.sep not in word)
    paths.update(filter(is_script, (Path(name).absolute() for name in programs if name)))
    for flag, module in pairwise(words):
        if flag == "-m":
            paths.update(_iter_module_files(f"{module}.__main__", _get_roots(working_directory)))
    return {Path(os.path.normpath(path)) for path in paths}


def _get_roots(directory: Path) -> list[Path]:
    """Return the directories in which a Python subprocess finds user modules."""
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return [directory, *(Path(entry).absolute() for entry in entries)]


def iter_script_dependencies(script: Path, working_directory: Path) -> Iterator[Path]:
    """Yield the candidate files of the scripts that `script` names and the modules that it imports."""
    source = script.read_bytes()
    for name in _SCRIPT_NAME_PATTERN.findall(source.decode(errors="replace")):
        # In a name like $DIR/a.sh, only the last component is known.
        paths = (working_directory / name, script.parent / name, script.parent / Path(name).name)
        yield from (Path(os.path.normpath(path)) for path in paths)
    # In this placeholder package, the number of components that remain gives a relative import's level.
    package = ".".join(["_"] * len(script.parts))
    for name in extract_dotted_names(source, package):
        if depth := len(name) - len(remainder := re.sub(r"^(_\.)+", "", name)):
            yield from _iter_module_files(
                remainder, [script.parents[len(script.parts) - depth // 2]]
            )
        else:
            yield from _iter_module_files(name, [script.parent, *_get_roots(working_directory)])
