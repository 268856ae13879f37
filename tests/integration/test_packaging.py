"""The declared dependencies, the pinned versions and the Makefile's choice of interpreter."""

import ast
import importlib.metadata
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from helpers import PROJECT_ROOT

PROJECT = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
PYTHON_VERSION = (PROJECT_ROOT / ".python-version").read_text().strip()
SOURCE_PATTERNS = ("harness/**/*.py", "plugins/**/*.py", "tasks/**/*.py")


def get_requirements(extras):
    groups = [PROJECT["dependencies"], *map(PROJECT["optional-dependencies"].get, extras)]
    requirements = [Requirement(line) for group in groups for line in group]
    return {canonicalize_name(r.name): r for r in requirements if r.name != PROJECT["name"]}


def find_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    declared = get_requirements(PROJECT["optional-dependencies"].keys() - {"dev"}).keys()
    distributions = importlib.metadata.packages_distributions()
    undeclared = {
        package: str(path.relative_to(PROJECT_ROOT))
        for pattern in SOURCE_PATTERNS
        for path in PROJECT_ROOT.glob(pattern)
        for package in find_imported_packages(path)
        if package not in sys.stdlib_module_names
        and not package.startswith("harness")
        and declared.isdisjoint(map(canonicalize_name, [package, *distributions.get(package, [])]))
    }
    assert undeclared == {}


def test_every_requirement_has_a_lower_bound_and_a_pin_that_satisfies_it():
    lines = (PROJECT_ROOT / "constraints.txt").read_text().splitlines()
    pins = (line.split("==") for line in lines if not line.startswith("#"))
    versions = {canonicalize_name(name): version for name, version in pins}
    for name, requirement in get_requirements(PROJECT["optional-dependencies"]).items():
        assert [specifier.operator for specifier in requirement.specifier] == [">="], name
        assert versions[name] in requirement.specifier, name


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_mock_interpreter(path, version):
    """Write a script that prints `version` for -c, and logs any other arguments."""
    write_script(
        path, f'if [ "$1" = -c ]; then echo {version}; else echo {version} "$@" >> log; fi'
    )


def write_mock_venv(version):
    write_mock_interpreter(Path(".venv/bin/python"), version)
    write_script(Path(".venv/bin/pip"), 'echo pip "$@" >> log')


@pytest.fixture
def run_make():
    """Run make in the test's directory. Every interpreter on its PATH is a mock in bin/."""
    if not (make := shutil.which("make")):
        pytest.skip("make is not installed")
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(PROJECT_ROOT / name, name)
    write_mock_interpreter(Path("bin/python3"), "3.99")
    for tool in ("cat", "touch"):
        Path("bin", tool).symlink_to(shutil.which(tool))
    environment = {"PATH": str(Path("bin").resolve())}
    return lambda *arguments: subprocess.run(
        [make, *arguments], env=environment, capture_output=True, text=True
    )


def test_make_creates_the_venv_with_the_pinned_interpreter(run_make):
    write_mock_interpreter(Path(f"bin/python{PYTHON_VERSION}"), PYTHON_VERSION)
    assert run_make("check-venv").returncode == 0
    assert Path("log").read_text() == f"{PYTHON_VERSION} -m venv .venv\n"


def test_make_explains_how_to_install_a_missing_interpreter(run_make):
    result = run_make("demo")
    assert result.returncode != 0 and not Path("log").exists()
    assert f"uv python install {PYTHON_VERSION}" in result.stderr.splitlines()[0]


def test_make_rejects_an_installed_venv_of_another_version(run_make):
    write_mock_interpreter(Path(f"bin/python{PYTHON_VERSION}"), PYTHON_VERSION)
    write_mock_venv("3.11")
    Path(".venv/installed").touch()
    result = run_make("demo")
    assert result.returncode != 0 and not Path("log").exists()
    assert "found: 3.11" in result.stderr and "rm -rf .venv" in result.stderr


def test_make_installs_only_wheels_and_only_once(run_make):
    write_mock_venv(PYTHON_VERSION)
    for _ in range(2):
        assert run_make(".venv/installed").returncode == 0
    (command,) = Path("log").read_text().splitlines()
    assert "--only-binary :all:" in command and "-c constraints.txt" in command
