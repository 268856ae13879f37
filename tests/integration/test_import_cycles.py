"""The import graph of the project's modules is acyclic."""

import ast
import graphlib
import importlib.util

from helpers import PROJECT_ROOT


def find_modules():
    """Return the path of each module, by its dotted name."""
    return {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for root in (PROJECT_ROOT, PROJECT_ROOT / "plugins", PROJECT_ROOT / "tasks")
        for path in root.glob("harness*/**/*.py")
    }


def find_imports(node, package, modules):
    """Yield the modules that `node` imports, in functions too, but not under `TYPE_CHECKING`."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        names = (f"{parent}.{alias.name}" for alias in node.names)
        yield from (name if name in modules else parent for name in names)
    is_typing_only = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if is_typing_only else ast.iter_child_nodes(node):
        yield from find_imports(child, package, modules)


def build_import_graph():
    """Return the modules that each module imports. Lazy packages' `.pyi` stubs are not read."""
    modules, graph = find_modules(), {}
    for name, path in modules.items():
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        imported = find_imports(ast.parse(path.read_text()), package, modules)
        graph[name] = modules.keys() & set(imported)
    return graph


def find_cycle(graph):
    """Return one cycle, in which each module imports the next, or None."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None


def test_modules_have_no_import_cycle():
    graph = build_import_graph()
    assert "harness_alignn.kernels" in graph["harness_alignn.network"]  # a function-level import
    assert find_cycle(graph) is None
