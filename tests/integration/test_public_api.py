"""Every exported name is in the manual, and its docstring describes its parameters and result."""

import ast
import dataclasses
import inspect
import re
import textwrap

import pytest
from pydantic import BaseModel

import harness
from helpers import PROJECT_ROOT

EXPORTS = [
    (package, name)
    for package in (harness, harness.toolkit)
    for name in package.__all__
    if name != "toolkit"
]
each_export = pytest.mark.parametrize(
    ("package", "name"), EXPORTS, ids=[name for _, name in EXPORTS]
)


def is_project_code(item):
    return getattr(item, "__module__", "").startswith("harness")


def find_missing_entries(docstring, names):
    return [name for name in names if not re.search(rf"^\s+\**{name}:", docstring, re.MULTILINE)]


def find_function_omissions(function, docstring):
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    parameters = [node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
    omissions = find_missing_entries(docstring, sorted(set(parameters) - {"self", "cls"}))
    if ast.unparse(definition.returns) != "None" and not re.search("Returns:|Yields:", docstring):
        omissions.append("Returns")
    raises = any(isinstance(node, ast.Raise) for node in ast.walk(definition))
    return omissions + ["Raises"] * (raises and "Raises:" not in docstring)


def iter_omissions(item):
    """Yield (qualified name, what its docstring omits) for a function, or a class and its members."""
    docstring = item.__doc__ or ""
    if not docstring:
        yield item.__qualname__, ["docstring"]
    elif not inspect.isclass(item):
        yield item.__qualname__, find_function_omissions(inspect.unwrap(item), docstring)
    if not inspect.isclass(item):
        return
    if dataclasses.is_dataclass(item) or issubclass(item, tuple | BaseModel):
        fields = [name for name in inspect.get_annotations(item) if not name.startswith("_")]
        yield item.__qualname__, find_missing_entries(docstring, fields)
    elif "__init__" in vars(item) and is_project_code(item.__init__):
        yield item.__qualname__, find_function_omissions(item.__init__, docstring)
    for name, member in vars(item).items():
        function = getattr(member, "__func__", member)
        is_override = any(hasattr(base, name) for base in item.__bases__ if is_project_code(base))
        if name.startswith("_") or is_override:
            continue
        if inspect.isfunction(function) and is_project_code(function):
            yield from iter_omissions(function)
        elif hasattr(member, "fget") or hasattr(member, "func"):
            yield f"{item.__qualname__}.{name}", [] if member.__doc__ else ["docstring"]


@each_export
def test_docstring_is_complete(package, name):
    item = getattr(package, name)
    if (inspect.isclass(item) or inspect.isroutine(item)) and is_project_code(item):
        omissions = {key: missing for key, missing in iter_omissions(item) if missing}
        assert not omissions, item.__module__


@each_export
def test_name_is_in_the_manual(package, name):
    manual = "".join(path.read_text() for path in PROJECT_ROOT.glob("docs/*.md"))
    assert re.search(rf"`(harness\.)?(toolkit\.)?{name}[`(.]", manual)
