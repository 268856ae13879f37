"""The warning about plugin code that has changed since training."""

import warnings

import pytest

import harness
from format2_runs import FIXTURE_DIRECTORY
from harness.runs.run_directory import open_runs
from helpers import write_plugin


def test_built_in_model_predicts_without_warning_after_code_change():
    (run,) = open_runs([FIXTURE_DIRECTORY / "classes"])
    dependencies = harness.Registry().get_dependencies("model", run.record.model)
    assert run.record.format == 2
    assert dependencies.describe_code_change(run.record.provenance["fit"])
    with warnings.catch_warnings(action="error"):
        assert harness.load_model(run).predict("Fe2O").shape == (1,)


def test_user_plugin_warns_only_after_code_change():
    plugins = [write_plugin()]
    (run,) = harness.run("ridge", "demo-cv", plugins=plugins)
    with warnings.catch_warnings(action="error"):
        harness.load_model(run, plugins=plugins)
    write_plugin(("np.eye", "2 * np.eye"))
    with pytest.warns(UserWarning, match="plugin of ridge"):
        harness.load_model(run, plugins=plugins)
