"""Do the startup work of `bench` once, in the fork server of fault_injection.py."""

import gc
import importlib

import fault_injection  # noqa: F401
from harness import Registry
from harness.provenance.fingerprint import CodeDependencies
from harness.rendering.figures import Chart
from harness.rendering.svg import render_svg

for name in (
    *("charset_normalizer", "filelock", "scipy.special", "harness.kinds.regression"),
    *("harness.tuning.api", "harness.report.api", "harness.exporters.export"),
    *("sklearn.metrics", "sklearn.model_selection"),
    *("harness.leaderboard.build", "harness.leaderboard.site.pages"),
    "harness.evaluation.model_summary",
):
    importlib.import_module(name)
Registry()
CodeDependencies(("harness.runs.training",)).compute_provenance()
render_svg(Chart("", lambda ax: None))
gc.freeze()
