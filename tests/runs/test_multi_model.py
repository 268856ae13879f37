"""`bench run --model A,B`, and the summary table of a sweep."""

import json
from pathlib import Path

import pytest

import harness
from helpers import write_plugin

FAILING_PLUGIN_EDITS = (
    ("self.mean = train.labels.mean()", "self.mean = 1 / 0"),
    ('"ridge"', '"broken"'),
)


def test_summary_ranks_models_and_reports_incompatible_and_failed_ones(bench):
    plugins = [write_plugin(), write_plugin(*FAILING_PLUGIN_EDITS, name="broken.py")]
    models = "broken,mean, ridge,meidnet"
    frame = harness.run_models(models, "demo-cv", evaluate="val", plugins=plugins)
    assert dict(zip(frame.model, frame.status, strict=True)) == {
        "ridge": "done",
        "mean": "done",
        "meidnet": "unfit",
        "broken": "failed",
    }
    assert frame.model.tolist()[:2] == ["ridge", "mean"]
    for row in frame[:2].itertuples():
        record = harness.Run.open(row.runs[0]).record
        assert (
            row.low < row.score == pytest.approx(record.val_metrics["mae"]) and not record.metrics
        )
    flags = [argument for plugin in plugins for argument in ("--plugin", plugin)]
    arguments = ["run", "--model", models, "--task", "demo-cv", "--eval", "val", *flags]
    text = bench(*arguments, code=1).stdout
    assert text.count("95% interval") == 1 and "Seconds" in text
    assert text.index("ridge") < text.index("mean") < text.index("meidnet")
    assert "meidnet: is a model for alignment tasks" in text
    assert "broken: ZeroDivisionError" in text


def test_all_selects_every_compatible_model(bench, monkeypatch):
    from harness.registry import manager

    entry_points = [e for e in manager._load_entry_points() if e.name in ("demo", "meidnet")]
    monkeypatch.setattr(manager, "_load_entry_points", lambda: entry_points)
    plugins = [
        "--plugin",
        write_plugin(),
        "--plugin",
        write_plugin(('"ridge"', '"twin"'), name="b.py"),
    ]
    arguments = ["run", "--model", "all", "--task", "demo-cv", *plugins]
    result = bench(*arguments, "--json")
    assert [record["model"] for record in json.loads(result.stdout)] == ["ridge", "twin"]
    assert "Not run: meidnet" in result.stderr
    assert harness.rank_runs(["runs"]).ties.tolist() == [[2], [1]]


def test_option_is_passed_only_to_models_that_define_it():
    options_source = (
        "    class Options(harness.PropertyOptions):\n        alpha: float = 1\n\n    def fit("
    )
    arguments = {"plugins": [write_plugin(("    def fit(", options_source))]}
    frame = harness.run_models(["mean", "ridge"], "demo-cv", options={"alpha": 2}, **arguments)
    assert ["alpha=2.0" in options for options in frame.options] == [True, False]
    with pytest.raises(harness.InputError, match="Did you mean 'alpha'"):
        harness.run_models(["mean", "ridge"], "demo-cv", options={"alpah": 2}, **arguments)


def test_invalid_request_is_reported_once(bench):
    arguments = ["run", "--task", "demo-cv", "--plugin", write_plugin(), "--model"]
    assert "Did you mean 'ridge'" in bench(*arguments, "mean,rigde", code=2).stderr
    assert not Path("runs").exists()
    failure = bench(*arguments, "mean,ridge,meidnet", "--split", "nope", code=2)
    assert failure.stderr.count("nope") == 1


def test_sweep_prints_the_same_summary_table(bench):
    plugin = write_plugin()
    table = bench("run", "--model", "mean,ridge", "--task", "demo-cv", "--plugin", plugin).stdout
    Path("suite.toml").write_text(
        f'device = "cpu"\nplugins = ["{plugin}"]\n[[runs]]\nmodels = ["mean", "ridge"]\ntasks = ["demo-cv"]\n'
    )
    assert bench("sweep", "suite.toml").stdout.endswith(table)
