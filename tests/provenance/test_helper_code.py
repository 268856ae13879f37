"""A run is not reused after a change to a plugin's helper module or script."""

import os
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.provenance import file_tracking
from helpers import read_run_predictions, write_plugin

# The names are computed, so that only the launch of the process reveals the script.
PYTHON_SCRIPT, SHELL_SCRIPT = "'shift' + os.extsep + 'py'", "'shift' + os.extsep + 'sh'"
RUN_PYTHON = f"subprocess.check_output([sys.executable, '-B', {PYTHON_SCRIPT}])"
SCRIPT_CASES = {
    "argument": (RUN_PYTHON, {"shift.py": "print(SHIFT)"}),
    "shell": (f"subprocess.getoutput('true;sh ' + {SHELL_SCRIPT})", {"shift.sh": "echo SHIFT"}),
    "os.system": (f"os.system('sh ' + {SHELL_SCRIPT}) >> 8", {"shift.sh": "exit SHIFT"}),
    "executable": ("subprocess.check_output('./shift')", {"shift": "#!/bin/sh\necho SHIFT"}),
    "on PATH": ("subprocess.check_output('shift-tool')", {"bin/shift-tool": "#!/bin/sh\necho SHIFT"}),
    "cwd": (
        f"subprocess.check_output(['sh', Path({SHELL_SCRIPT})], cwd='tools')",
        {"tools/shift.sh": "echo SHIFT"},
    ),
    "module": (
        "subprocess.check_output([sys.executable, '-B', '-m', 'tools'])",
        {"tools/__main__.py": "from . import value", "tools/value.py": "print(SHIFT)"},
    ),
    "imported by the script": (
        RUN_PYTHON,
        {"shift.py": "import tools.value", "tools/value.py": "print(SHIFT)"},
    ),
    "run by the script": (
        f"subprocess.check_output(['sh', {SHELL_SCRIPT}])",
        {"shift.sh": 'sh "$(dirname "$0")/inner.sh"', "inner.sh": "echo SHIFT"},
    ),
    "data argument": ("subprocess.check_output(['cat', 'shift.txt'])", {"shift.txt": "SHIFT"}),
    "runpy": ("runpy.run_path('shift.py')['value']", {"shift.py": "value = SHIFT"}),
}  # fmt: skip


def write_shifted_plugin(expression, imports="os"):
    write_plugin(
        ("import harness", f"import harness, os, runpy, subprocess, sys, {imports}"),
        ("import numpy", "from pathlib import Path\nimport numpy"),
        ("+ self.mean", f"+ self.mean + float({expression})"),
    )


def write_files(files, shift):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text.replace("SHIFT", str(shift)))
        Path(name).chmod(0o755)


def run_ridge(**arguments):
    options = {"per_atom": False}
    return harness.run("ridge", "demo-cv", plugins=["plugin.py"], options=options, **arguments)


def check_edit_invalidates_the_run(files):
    write_files(files, 0)
    before = read_run_predictions(run_ridge()[0])
    assert run_ridge()[0].reused
    write_files(files, 10)
    np.testing.assert_allclose(read_run_predictions(run_ridge()[0]), before + 10)


@pytest.mark.parametrize("name", ["harness_utils", "harnessing", "bench_plugin_utils"])
@pytest.mark.parametrize("source", ["constant", "file", "computed import"])
def test_helper_with_a_reserved_prefix_is_tracked(name, source):
    if source == "computed import":
        write_shifted_plugin(f"__import__({name!r}).get_shift()")
    else:
        write_shifted_plugin(f"{name}.get_shift()", name)
    value = "open('shift.txt').read()" if source == "file" else "SHIFT"
    files = {f"{name}.py": f"def get_shift(): return {value}", "shift.txt": "SHIFT"}
    check_edit_invalidates_the_run(files)


@pytest.mark.parametrize("case", SCRIPT_CASES)
def test_script_is_tracked(case, monkeypatch):
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    expression, files = SCRIPT_CASES[case]
    write_shifted_plugin(expression)
    check_edit_invalidates_the_run(files)


def test_project_below_a_system_directory_is_tracked(monkeypatch):
    monkeypatch.setattr(file_tracking, "_SYSTEM_PATH_PREFIXES", (f"{Path.cwd().parent}/",))
    write_shifted_plugin("Path('shift.txt').read_text()")
    check_edit_invalidates_the_run({"shift.txt": "SHIFT"})


def test_interpreter_and_output_files_are_not_tracked():
    script = "import os, sys; open(sys.argv[1], 'w').write(str(os.getpid())); print(0)"
    write_files({"shift.py": script}, 0)
    write_shifted_plugin(RUN_PYTHON.replace("])", ", 'output.txt'])"))
    first, second = run_ridge(seeds=[0, 1])
    assert list(first.record.provenance["fit"].opened) == ["shift.py"]
    assert first.record.code == second.record.code and run_ridge()[0].reused


def test_unscored_run_is_not_finished_after_its_script_changes():
    write_shifted_plugin(RUN_PYTHON)
    write_files({"shift.py": "print(SHIFT)"}, 0)
    run_ridge(score=False)
    write_files({"shift.py": "print(SHIFT)"}, 10_000)
    assert read_run_predictions(run_ridge()[0]).min() > 9000


def test_script_that_is_edited_during_a_run_invalidates_it():
    write_shifted_plugin(f"subprocess.check_output(['sh', {SHELL_SCRIPT}])")
    Path("shift.sh").write_text("echo 0; test -e edited || { touch edited; echo '' >> shift.sh; }")
    run_ridge()
    assert not run_ridge()[0].reused
    assert run_ridge()[0].reused
