"""A new task kind, implemented as in docs/architecture.md, works with every command."""

import json
import sys
from pathlib import Path

import pytest
from scipy.stats import somersd

import harness
from harness.kinds import kind
from helpers import PROJECT_ROOT, write_plugin, write_table


@pytest.fixture(autouse=True)
def ordering_kind(monkeypatch):
    page = (PROJECT_ROOT / "docs/architecture.md").read_text()
    Path("ordering.py").write_text(page.partition("```python\n")[2].partition("```")[0])
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(kind.KINDS, "ordering", "ordering:Ordering")
    __import__("ordering")
    write_plugin(
        ("class Ridge(harness.RegressionModel)", "class Ridge(__import__('ordering').Sorter)"),
        ("def predict", "def merit"),
        ("self.slopes + self.mean", "self.slopes[:, 0]"),
        ("needs=", "kinds=('ordering',), needs="),
    )
    Path("task.toml").write_text(f'data = "{write_table()}"\ntarget = "gap"\nkind = "ordering"\n')
    yield
    sys.modules.pop("ordering", None)


PLUGIN_FLAGS = ("--plugin", "plugin.py")


def test_new_kind_supports_run_leaderboard_and_predict(bench):
    command = ("run", "--model", "ridge", "--task", "task.toml", "--folds", 2, *PLUGIN_FLAGS)
    assert "Concordance" in bench(*command).stdout
    run = harness.Run.open(json.loads(bench(*command, "--json").stdout)[0]["path"])
    ids, outcomes = run.predictions()
    gaps = dict(line.split(",") for line in Path("gaps.csv").read_text().splitlines())
    expected = (1 + somersd([float(gaps[name]) for name in ids], outcomes["merit"]).statistic) / 2
    assert run.metrics == {"concordance": pytest.approx(expected)} and expected > 0.8
    assert harness.compare("runs", "runs").tie
    bench("leaderboard", "add", "runs")
    bench("leaderboard", "build")
    assert "Concordance" in Path("leaderboard/leaderboard.md").read_text()
    assert bench("predict", "runs", "FeO", *PLUGIN_FLAGS).stdout.startswith("id,merit")


def test_new_kind_supports_conformance_check_and_audit(bench):
    assert "FAILED" not in bench("plugin", "check", "ridge", *PLUGIN_FLAGS).stdout
    assert "gap (train)" in bench("data", "audit", "task.toml").stdout
    error = bench("run", "--model", "mean", "--task", "task.toml", code=2).stderr
    assert all(name in error for name in ("mean", "regression", "ordering"))
