"""A stored result is reused only while the code and files that computed it are unchanged."""

import dataclasses
import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import harness
from helpers import (
    PROJECT_ROOT,
    make_options_edit,
    read_run_predictions,
    start_bench_process,
    write_plugin,
    write_table,
)

HELPER_EDITS = (
    ("import harness", "import harness, helper"),
    ("+ self.mean", "+ self.mean + helper.SHIFT"),
)
FEATURIZER_SOURCE = """
import harness

class Featurizer:
    labels = ["value"]

    def __call__(self, crystals):
        {body}

@harness.hookimpl
def bench_featurizers():
    return [harness.FeaturizerSpec("custom", Featurizer, needs="composition"{arguments})]
"""
FORMULAS = [f"Fe{n}O" for n in range(2, 72)]  # enough rows to be cached


def run_ridge(**settings):
    return harness.run("ridge", "demo-cv", plugins=["plugin.py"], **settings)[0]


def compute_first_feature():
    return harness.featurize("custom", FORMULAS, plugins=["plugin.py"]).columns["value"][0]


def run_in_subprocess(*arguments, **environment):
    process = start_bench_process(*arguments, env=os.environ | environment)
    output, log = process.communicate()
    assert process.returncode == 0, log
    return output, log


def test_editing_an_imported_module_invalidates_the_run():
    write_plugin(*HELPER_EDITS)
    Path("helper.py").write_text("SHIFT = 0")
    before = read_run_predictions(run_ridge(options={"per_atom": False}))
    assert run_ridge(options={"per_atom": False}).reused
    Path("helper.py").write_text("SHIFT = 9")
    after = run_ridge(options={"per_atom": False})
    assert not after.reused
    np.testing.assert_allclose(read_run_predictions(after), before + 9)


@pytest.mark.parametrize(
    "body",
    [
        "from helper import SIZE; return SIZE * crystals.atom_counts[:, None]",
        "return __import__('hel' + 'per').SIZE * crystals.atom_counts[:, None]",
    ],
    ids=["imported inside a function", "imported by a computed name"],
)
def test_editing_an_imported_module_invalidates_cached_features(body):
    Path("plugin.py").write_text(FEATURIZER_SOURCE.format(body=body, arguments=""))
    for size in (1, 22):
        Path("helper.py").write_text(f"SIZE = {size}")
        assert compute_first_feature() == 3 * size


@pytest.mark.parametrize(
    ("expression", "arguments"),
    [
        ("np.loadtxt('weights.txt')", ""),
        ("__import__('subprocess').getoutput('cat weights.txt')", ", files=('weights.txt',)"),
    ],
    ids=["tracked", "declared"],
)
def test_editing_a_weights_file_invalidates_cached_features(expression, arguments):
    body = f"import numpy as np; return float({expression}) * crystals.atom_counts[:, None]"
    Path("plugin.py").write_text(FEATURIZER_SOURCE.format(body=body, arguments=arguments))
    for weight in (1, 2):
        Path("weights.txt").write_text(str(weight))
        assert compute_first_feature() == 3 * weight


def test_editing_weights_opened_by_native_code_invalidates_the_run():
    expression = "safetensors.numpy.load_file('penalty.safetensors')['size']"
    write_plugin(
        ("import harness", "import harness, safetensors.numpy"),
        ("np.eye", f"{expression} * np.eye"),
    )
    for size in (1, 2):
        safetensors.numpy.save_file({"size": np.full(1, size)}, "new.safetensors")
        Path("new.safetensors").replace("penalty.safetensors")
        assert [run_ridge().reused, run_ridge().reused] == [False, True]


def test_editing_a_file_read_at_import_invalidates_the_run():
    write_plugin(
        ("import harness", "import harness\nPENALTY = np.load('penalty.npy')"),
        ("np.eye", "PENALTY * np.eye"),
    )
    np.save("penalty.npy", 1)
    assert [run_ridge().reused, run_ridge().reused] == [False, True]
    np.save("penalty.npy", 2)
    assert not run_ridge().reused


def test_changed_bounds_replace_the_run_and_target_settings_round_trip(bench):
    for bound in (20, 30):
        Path("task.toml").write_text(f'data = "{write_table()}"\ntarget = "gap"\nmaximum = {bound}')
        harness.run("mean", "task.toml")
    assert len(list(Path("runs/task").iterdir())) == 1
    (run,) = harness.run("mean", data="gaps.csv", targets={"gap": {"transform": "log10"}})
    command = run.record.spec.format_command([run.record.seed], run.record.fold)
    assert "Reusing" in bench(*shlex.split(command)[1:]).stderr


def test_editing_the_harness_invalidates_only_dependent_runs():
    shutil.copytree(
        PROJECT_ROOT / "harness", "copy/harness", ignore=shutil.ignore_patterns("__pycache__")
    )
    path = os.pathsep.join(["copy", *sys.path])

    def is_reused():
        arguments = ("run", "--model", "mean", "--task", "demo-cv", "--json")
        return "Reusing" in run_in_subprocess(*arguments, PYTHONPATH=path)[1]

    assert not is_reused()
    for module, reused in (("leaderboard/build.py", True), ("crystals/container.py", False)):
        with Path("copy/harness", module).open("a") as stream:
            stream.write("# edited\n")
        assert is_reused() == reused


def test_library_upgrade_invalidates_the_run_but_removal_does_not():
    def install(version):
        shutil.rmtree("site-packages", ignore_errors=True)
        Path(f"site-packages/gadget-{version}.dist-info").mkdir(parents=True)
        Path(f"site-packages/gadget-{version}.dist-info/METADATA").write_text(
            f"Name: gadget\nVersion: {version}\n"
        )
        Path("site-packages/gadget.py").touch()

    def run_and_get_log():
        arguments = (
            "run",
            "--plugin",
            "plugin.py",
            "--model",
            "ridge",
            "--task",
            "demo-cv",
            "--json",
        )
        return run_in_subprocess(
            *arguments, PYTHONPATH=os.pathsep.join(["site-packages", *sys.path])
        )[1]

    write_plugin(("        x = ", "        import gadget\n        x = "))
    install("1.0")
    run_and_get_log()
    install("2.0")
    assert re.search(r"gadget.*1\.0.*2\.0", run_and_get_log())
    shutil.rmtree("site-packages")
    assert "Reusing" in run_and_get_log()


def test_gpu_run_is_scored_but_not_reused_on_a_cpu(monkeypatch):
    import torch

    write_plugin(
        ("        x = ", "        self.context.device, open('fits', 'a').write('x')\n        x = ")
    )
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "get_device_name", lambda: "A GPU")
        assert (
            harness.run("ridge", "demo-cv", plugins=["plugin.py"], device="cuda", score=False) == []
        )
    assert (run_ridge(device="cpu").record.hardware.gpu, Path("fits").read_text()) == ("A GPU", "x")
    assert (run_ridge(device="cpu").record.hardware.gpu, Path("fits").read_text()) == (None, "xx")


def test_predict_warns_if_plugin_code_changed(bench):
    write_plugin(*HELPER_EDITS)
    Path("helper.py").write_text("SHIFT = 0")
    arguments = ("predict", run_ridge().path, "AuCu", "--plugin", "plugin.py")
    assert bench(*arguments).stderr == ""
    Path("helper.py").write_text("SHIFT = 1")
    assert "module helper" in bench(*arguments).stderr


def test_reusing_a_run_imports_no_model_library():
    script = (
        "import sys, harness\n"
        "(run,) = harness.run('composition-gbm', 'demo-cv', options={'rounds': 3})\n"
        "print(run.reused, 'lightgbm' in sys.modules or 'harness_baselines.boosting' in sys.modules)"
    )
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert outputs == ["False True\n", "True False\n"]


def test_closure_readers_do_not_reuse_cached_labels(demo):
    Path("source.txt").touch()

    def make_task(factor):
        labels = harness.Labels(demo.labels.ids, factor * demo.labels.values)
        source = harness.Source(lambda paths: labels, (Path("source.txt"),))
        return dataclasses.replace(
            demo.task, name=f"times-{factor}", labels=source, bounds=(None, None)
        )

    once, twice = (harness.run("mean", make_task(factor))[0].metrics["mae"] for factor in (1, 2))
    assert twice == pytest.approx(2 * once)


def test_run_of_a_local_class_is_never_reused():
    base = importlib.import_module("harness_baselines.mean").MeanBaseline

    def make_shifted_spec(shift):
        class Shifted(base):
            def predict(self, crystals):
                return super().predict(crystals) + shift

        return harness.ModelSpec("shifted", Shifted, needs="nothing")

    first, second = (
        read_run_predictions(harness.run(make_shifted_spec(shift), "demo-cv")[0])
        for shift in (0, 5)
    )
    np.testing.assert_allclose(second, first + 5)


def test_run_with_an_unserializable_option_is_never_reused():
    write_plugin(
        make_options_edit("change: object = None"),
        (
            "crystals.fraction_matrix() @ self.slopes + self.mean",
            "self.options.change(crystals.atom_counts)",
        ),
    )
    first, second = (
        read_run_predictions(run_ridge(options={"change": f}))
        for f in (np.zeros_like, np.ones_like)
    )
    assert not first.any() and second.all()


def test_nested_estimators_affect_the_run_key():
    from sklearn.ensemble import BaggingRegressor
    from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

    def run(tree):
        spec = harness.sklearn_model(
            "bag", BaggingRegressor(tree(splitter="best", max_features=None), 2), "ward-composition"
        )
        return harness.run(spec, "demo-cv")[0]

    first, second = run(DecisionTreeRegressor), run(ExtraTreeRegressor)
    assert first.path != second.path and not second.reused and run(ExtraTreeRegressor).reused
