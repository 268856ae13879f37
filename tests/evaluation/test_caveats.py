"""Every output renders the same list of caveats."""

import json
from pathlib import Path

import pytest

import harness
from fold_tables import write_labels
from helpers import write_plugin

EXPECTED_TEXTS = (
    "duplicate a training row",
    "Without them, MAE is",
    "Invalid rows skipped: 1",
    "conditions pressure",
    "also trained on the web",
    "1 of 3 folds",
)


def test_every_output_has_every_caveat(bench):
    formulas = [f"Fe{row % 16 + 2}O" for row in range(23)] + ["Xx"]
    write_labels(list(range(24)), formula=formulas, pressure=[1, 2] * 12, paper=range(24))
    Path("task.toml").write_text(
        'data = "table.csv"\ntarget = "label"\ninputs = ["pressure"]\nskip_bad_rows = true\n'
        'group = "paper"\n'
    )
    plugin = write_plugin(("needs=", 'outside_data=("the web",), reads_conditions=True, needs='))
    flags = ("--task", "task.toml", "--folds", 3, "--fold", 0, "--plugin", plugin)
    outputs = {"terminal": bench("run", "--model", "ridge", *flags).stdout}
    outputs["compare"] = bench("compare", "runs", "runs").stdout
    outputs["rescore"] = bench("leaderboard", "rescore", "runs").stdout
    outputs["rank_runs"] = " ".join(harness.rank_runs(["runs"]).caveats[0])
    bench("report", "runs", "--out", "paper", "--explain", "none")
    harness.build_leaderboard(results="runs")
    patterns = ["paper/table.*", "leaderboard/leaderboard.*"]
    patterns += [f"leaderboard/site/{name}/*" for name in ("tasks", "entries", "models")]
    outputs |= {str(p): p.read_text() for pattern in patterns for p in Path().glob(pattern)}
    assert len(outputs) == 14
    missing = [(k, text) for k, v in outputs.items() for text in EXPECTED_TEXTS if text not in v]
    assert not missing

    from harness.evaluation.caveats import describe_run_caveats
    from harness.evaluation.verification import RunVerifier

    results = RunVerifier().verify_all(path.parent for path in Path("runs").rglob("record.json"))
    assert " ".join(describe_run_caveats(results)) == outputs["rank_runs"]


def test_external_data_footnote_survives_a_row_of_the_same_name():
    request = write_labels(list(range(40)))
    external = write_plugin(("needs=", 'outside_data=("the web",), needs='), name="external.py")
    harness.run("ridge", plugins=[external], out="runs/a", **request)
    worse = write_plugin(("+ self.mean", "+ self.mean + 99"))
    harness.run("ridge", plugins=[worse], out="runs/b", **request)
    harness.build_leaderboard(results="runs")
    for suffix in ("md", "tex"):
        text = Path(f"leaderboard/leaderboard.{suffix}").read_text()
        assert "ridge (rank 1): The model was also trained on the web" in text


def test_score_without_duplicates_is_pooled():
    labels, formulas = [1.0, 3.0, 4.0, 8.0, 14.0], ["FeO", "FeO", "NiO", "ZnO", "CuO"]
    request = write_labels(labels, formula=formulas, paper=list("abccd"))
    runs = harness.run("mean", group="paper", folds=4, **request)
    # The training means are 6 for NiO and ZnO, and 4 for CuO.
    assert "Without them, MAE is 4.667." in " ".join(harness.rank_runs(runs).caveats[0])


@pytest.mark.parametrize("suffix", ["md", "tex"])
def test_committed_tables_explain_every_external_data_marker(suffix):
    directory = Path(__file__).parents[2] / "leaderboard"
    separator = {"md": "\n## ", "tex": "\\begin{table}"}[suffix]
    tables = (directory / f"leaderboard.{suffix}").read_text().split(separator)[1:]
    rows = json.loads((directory / "leaderboard.json").read_text())
    for table, key in zip(tables, dict.fromkeys(row["test_set"] for row in rows), strict=True):
        sources = {s for row in rows if row["test_set"] == key for s in row["outside_data"]}
        assert all(source.split(",")[0] in table for source in sources)


def test_grid_block_marks_external_data():
    plugin = write_plugin(("needs=", 'outside_data=("the web",), needs='))
    harness.run("ridge", plugins=[plugin], **write_labels(list(range(40))))
    Path("page.md").write_text("<!-- leaderboard: grid * -->\n<!-- /leaderboard -->\n")
    harness.build_leaderboard(results="runs", readme="page.md")
    assert Path("page.md").read_text().count("†") == 2
