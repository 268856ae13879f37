import ast
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness.cli import main
from harness.registry import hookspecs, manager
from helpers import BENCH_COMMAND, PROJECT_ROOT, RIDGE_PLUGIN_SOURCE, write_plugin

PREDICTION = "crystals.fraction_matrix() @ self.slopes"
STRUCTURE_EDIT = ('"composition"', '"structure"')
PICKLE_WRITER = (
    "import harness",
    "import harness\n"
    "def save_with_pickle(path, **arrays):\n"
    "    np.ones(2).dump(path.with_name('a'))\n"
    "    np.savez(path, **arrays)",
)


def test_a_minimal_plugin_is_under_25_lines_and_conforms(bench):
    assert len(RIDGE_PLUGIN_SOURCE.strip().splitlines()) < 25
    assert "FAILED" not in bench("plugin", "check", "ridge", "--plugin", write_plugin()).stdout


@pytest.mark.parametrize(
    ("edits", "check", "hint"),
    [
        ([("train.labels.mean()", "np.random.default_rng().normal()")], "seeding", "context.seed"),
        (
            [STRUCTURE_EDIT, (PREDICTION, "crystals.numbers[crystals.site_offsets[:-1]]")],
            "atom order",
            "Pool over",
        ),
        (
            [STRUCTURE_EDIT, (PREDICTION, "crystals.lattices[:, 0, 0]")],
            "rotation",
            "distances and angles",
        ),
        ([(PREDICTION, "crystals.atom_counts")], "supercell", "per atom"),
        ([('fit.npz"))', 'fit.npz"), mean=0)')], "save and load", "scalers"),
        (
            [("        x = ", "        train.labels[:] -= 1\n        x = ")],
            "unchanged inputs",
            "Copy",
        ),
        (
            [
                (
                    "        return crystals",
                    "        crystals.amounts[:] *= 2\n        return crystals",
                )
            ],
            "unchanged inputs",
            "Copy",
        ),
        ([(PREDICTION, "np.nan * crystals.atom_counts")], "shapes and finite outputs", "NaN"),
        ([(PREDICTION, "np.arange(len(crystals))")], "batch order", "other rows"),
        ([("np.savez(", "save_with_pickle("), PICKLE_WRITER], "save and load", "pickle"),
    ],
)
def test_conformance_check_detects_an_injected_fault(bench, edits, check, hint):
    report = bench("plugin", "check", "ridge", "--plugin", write_plugin(*edits), code=1).stdout
    assert re.search(f"FAILED +{check}: .*{hint}", report)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("bench_models", "bench_modles"), "plugin.py.*Did you mean 'bench_models'"),
        (("@harness.hookimpl", ""), "no hook"),
        (('"ridge"', '"mean"'), "'mean'.*baselines and plugin.py"),
        (("import numpy", "import absent_module"), "plugin.py.*absent_module"),
    ],
)
def test_registration_error_names_the_plugin(edit, message):
    with pytest.raises(harness.InputError, match=message):
        harness.run("mean", "demo-cv", plugins=[write_plugin(edit)])


def test_plugin_load_error_is_listed_and_other_plugins_work(bench, monkeypatch):
    entry_points = [
        *manager._load_entry_points(),
        importlib.metadata.EntryPoint("native", "absent_module", "matharness"),
    ]
    monkeypatch.setattr(manager, "_load_entry_points", lambda: entry_points)
    assert re.search("native.*ModuleNotFoundError", bench("list").stdout)
    bench("run", "--model", "mean", "--task", "demo-cv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model meen --task demo-cv", "Did you mean 'mean'"),
        ("--model mean --task demo-cv --split chemsis", "Did you mean 'chemsys'"),
        ("--model mean --task demo-cv --preset paper", "Unknown preset"),
        ("--model matminer-rf --task demo-cv --set tres=3", "Did you mean 'trees'"),
        ("--model matminer-rf --task demo-cv --set trees=-3", "greater than 0"),
        ("--model meidnet --task demo-cv", "alignment"),
        ("--model mean --task demo-cv --seeds 1,1", "--seeds|distinct|unique|duplicate"),
        ("--model mean", "--task"),
    ],
)
def test_invalid_request_exits_with_code_2(bench, arguments, message):
    assert re.search(message, bench("run", *arguments.split(), code=2).stderr)


def test_cuda_without_a_gpu_is_rejected(bench, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    result = bench("run", "--model", "mean", "--task", "demo-cv", "--device", "cuda", code=2)
    assert re.search("--device cuda.*GPU", result.stderr)


@pytest.mark.parametrize(
    ("cuda_version", "driver", "message"),
    [
        ("13.0", "535.104.05", "driver 580"),
        (None, "580.65", "CPU-only build"),
        ("12.8", "535.1", "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_unusable_gpu_is_diagnosed(monkeypatch, capsys, cuda_version, driver, message):
    from harness.models import devices

    Path("nvidia-smi").write_text(f"#!/bin/sh\necho 'NVIDIA A100-SXM4-40GB, {driver}'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", cuda_version)
    devices._warn_cpu_fallback_once.cache_clear()
    assert harness.Context().device == "cpu" and message in capsys.readouterr().err
    with pytest.raises(harness.InputError, match=message):
        harness.run("mean", "demo-cv", device="cuda")


def test_conformance_check_reports_the_plugin_line_number(bench):
    report = bench(
        "plugin", "check", "ridge", "--plugin", write_plugin(("np.eye(119)", "-x.T @ x")), code=1
    ).stdout
    assert "Singular matrix') at plugin.py:9" in report


def test_the_released_tutorial_still_runs(bench):
    page = (PROJECT_ROOT / "tests/fixtures/plugins-0.1.md").read_text()
    run_tutorial(bench, page.replace("TorchRegressor", "TorchModel"))  # as the changelog instructs


def test_info_shows_model_and_task_metadata(bench):
    assert "translation: " in bench("info", "meidnet").stdout
    assert "formula-unit" in bench("info", "jarvis-cv").stdout


def get_imported_packages(*arguments):
    """Return the top-level packages that `bench` imports, in its worker processes too."""
    environment = os.environ | {
        "PYTHONPROFILEIMPORTTIME": "1",
        "BENCH_CACHE": str(Path("empty-cache").resolve()),
    }
    result = subprocess.run(
        [*BENCH_COMMAND, *arguments], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-2000:]
    return set(re.findall(r"^import time:.*\| +(\w+)", result.stderr, re.MULTILINE))


@pytest.mark.parametrize("word", ["--help", "list"])
def test_help_and_list_import_no_heavy_library(word):
    imported = get_imported_packages(word)
    assert "click" in imported
    assert not imported & {"torch", "transformers", "jarvis", "numpy", "pydantic", "pymatgen"}


def test_composition_gbm_imports_no_torch_transformers_or_jarvis():
    arguments = "run --model composition-gbm --task demo-cv --set rounds=5"
    imported = get_imported_packages(*arguments.split())
    assert "lightgbm" in imported
    assert not imported & {"torch", "transformers", "jarvis"}


@pytest.mark.parametrize("kind", ["regression", "classification"])
def test_scaffold_passes_its_generated_tests(bench, monkeypatch, kind):
    bench("plugin", "new", "my-model", "--kind", kind)
    for module in ("bench_my_model", "bench_my_model.model"):
        sys.modules.pop(module, None)
    monkeypatch.syspath_prepend(Path("my-model/src").resolve())
    entry_points = [
        *manager._load_entry_points(),
        importlib.metadata.EntryPoint("custom", "bench_my_model", "matharness"),
    ]
    monkeypatch.setattr(manager, "_load_entry_points", lambda: entry_points)
    tests = {}
    exec(Path("my-model/tests/test_model.py").read_text(), tests)
    tests["test_model_conforms"]()
    tests["test_model_outperforms_mean_baseline"](Path("runs"))
    bench("plugin", "new", "../escape", code=2)


def test_tutorial_code_runs(bench):
    run_tutorial(bench, (PROJECT_ROOT / "docs/plugins.md").read_text())


def run_tutorial(bench, page):
    for name, code in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(code)
    commands = re.findall(r"^bench (.*--plugin .*)$", page, re.MULTILINE)
    assert len(commands) >= 6
    for command in commands:
        bench(*command.split())


def test_every_hook_command_and_flag_is_documented():
    assert all(
        name in (PROJECT_ROOT / "docs/plugins.md").read_text()
        for name in dir(hookspecs)
        if name.startswith("bench_")
    )
    reference = (PROJECT_ROOT / "docs/commands.md").read_text()
    for name, group in main.commands.items():
        for subcommand, command in getattr(group, "commands", {"": group}).items():
            assert f"bench {name} {subcommand}".strip() in reference
            assert [
                flag
                for p in command.params
                for flag in p.opts
                if flag[0] == "-" and flag not in reference
            ] == []


def test_core_packages_import_only_lower_layers():
    table = (PROJECT_ROOT / "docs/architecture.md").read_text().partition("| Package |")[2]
    layers = re.findall(r"^\| `(\w+)`", table.partition("\n\n")[0], re.MULTILINE)
    for path in PROJECT_ROOT.glob("harness/*/**/*.py"):
        layer_index = layers.index(path.relative_to(PROJECT_ROOT).parts[1])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("harness"):
                assert layers.index(node.module.split(".")[1]) <= layer_index, (
                    f"{path} imports {node.module}"
                )


def test_dependencies_have_lower_bounds_only():
    assert not [
        requirement
        for requirement in importlib.metadata.requires("matharness")
        if re.search("==|<|~=", requirement.split(";")[0])
    ]
