import csv
import gzip
import hashlib
import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest

import harness
from harness.evaluation.entries import build_reproduction_command
from helpers import PROJECT_ROOT, write_plugin

UNSAFE_NAME = "<script>|=1+1_%"
# A structure model's run on a copy of JARVIS that has structures for 898 of the 1,205 test ids.
PARTIAL_RUN = (
    PROJECT_ROOT / "leaderboard/results/jarvis-cv/matminer-rf_fast_official_64642335_seed0"
)


@pytest.fixture
def result_paths():
    plugins = [
        write_plugin(('"ridge"', repr(UNSAFE_NAME))),
        write_plugin(('"ridge"', '"=copy"'), name="copy.py"),
    ]
    for model in (UNSAFE_NAME, "=copy", "mean"):
        harness.run(model, "demo-cv", seeds=[0, 1], plugins=plugins)
    harness.run("mean", "demo-cv", split="chemsys")
    return harness.add_results(["runs"])


def read_leaderboard_rows():
    return json.loads(Path("leaderboard/leaderboard.json").read_text())


def test_build_is_deterministic_and_check_detects_stale_files(bench, result_paths):
    def build_and_read_files():
        bench("leaderboard", "build")
        return {
            path: path.read_bytes() for path in Path("leaderboard").rglob("*") if path.is_file()
        }

    bench("leaderboard", "build", "--check", code=1)
    assert build_and_read_files() == build_and_read_files()
    bench("leaderboard", "build", "--check")
    shutil.rmtree(result_paths[0])
    assert "leaderboard.md" in bench("leaderboard", "build", "--check", code=1).stderr
    assert not list(Path("leaderboard").rglob("model"))


def test_ranks_ties_and_separate_test_sets(result_paths):
    harness.build_leaderboard(results="runs")
    assert [
        (r["split"], r["rank"], r["model"], r["tied_with_leader"]) for r in read_leaderboard_rows()
    ] == [
        ("composition", 1, UNSAFE_NAME, False),
        ("composition", 2, "=copy", True),
        ("composition", 3, "mean", False),
        ("chemsys", 1, "mean", False),
    ]


@pytest.mark.parametrize("update_checksum", [False, True])
@pytest.mark.parametrize("modified_field", ["score", "prediction", "row"])
def test_build_rejects_modified_results(bench, result_paths, modified_field, update_checksum):
    record = json.loads((result_paths[0] / "record.json").read_text())
    table = result_paths[0] / "predictions.csv.gz"
    lines = gzip.decompress(table.read_bytes()).splitlines(keepends=True)
    if modified_field == "score":
        record["metrics"]["mae"] *= 0.999
    else:
        lines[1] = b"" if modified_field == "row" else lines[1].split(b",")[0] + b",50.0\n"
    if update_checksum:
        record["files"]["predictions.csv"] = hashlib.sha256(b"".join(lines)).hexdigest()
    table.write_bytes(gzip.compress(b"".join(lines)))
    (result_paths[0] / "record.json").write_text(json.dumps(record))
    assert result_paths[0].name in bench("leaderboard", "build", code=1).stderr


def test_model_name_is_escaped_in_every_format(result_paths):
    from markdown_it import MarkdownIt

    harness.build_leaderboard()
    rendered = MarkdownIt().enable("table").render(Path("leaderboard/leaderboard.md").read_text())
    assert "<td>&lt;script&gt;|=1+1_%</td>" in rendered
    assert (
        r"\textless{}script\textgreater{}\textbar{}=1+1\_\%"
        in Path("leaderboard/leaderboard.tex").read_text()
    )
    names = [
        row["model"]
        for row in csv.DictReader(Path("leaderboard/leaderboard.csv").read_text().splitlines())
    ]
    assert names[:2] == [UNSAFE_NAME, "'=copy"]
    assert not any(
        UNSAFE_NAME in page.read_text() for page in Path("leaderboard/site").rglob("*.html")
    )


def test_reproduction_command_gives_identical_metrics(bench, result_paths):
    run = next(
        run for run in map(harness.Run.open, result_paths) if run.record.model == UNSAFE_NAME
    )
    arguments = shlex.split(build_reproduction_command([run], run.path))[1:]
    assert (
        json.loads(bench(*arguments, "--out", "again", "--json").stdout)[0]["metrics"]
        == run.metrics
    )


def test_build_preserves_user_files_in_site_directory(bench, result_paths):
    bench("leaderboard", "build")
    user_files = [Path("leaderboard/site", name) for name in ("CNAME", "about.html")]
    for path in user_files:
        path.write_text("custom")
    bench("leaderboard", "build")
    assert [path.read_text() for path in user_files] == ["custom", "custom"]
    Path("leaderboard/site/index.html").write_text("custom")
    assert "site/index.html" in bench("leaderboard", "build", code=2).stderr


def test_readme_update_preserves_symlink_line_endings_and_mode(bench, result_paths):
    markers = "\ufeffÅ\r\n<!-- leaderboard -->\r\n".encode(), b"<!-- /leaderboard -->\r\nend"
    Path("real.md").write_bytes(b"old\r\n".join(markers))
    Path("real.md").chmod(0o640)
    Path("README.md").symlink_to("real.md")
    bench("leaderboard", "build", "--readme", "README.md")
    bench("leaderboard", "build", "--readme", "README.md", "--check")
    text = Path("real.md").read_bytes()
    assert Path("README.md").is_symlink() and Path("real.md").stat().st_mode & 0o777 == 0o640
    assert text.startswith(markers[0]) and text.endswith(markers[1]) and b"old" not in text
    assert text.count(b"\n") == text.count(b"\r\n")


@pytest.mark.data
def test_score_on_training_data_is_unranked():
    harness.build_leaderboard(
        results=min(PROJECT_ROOT.glob("leaderboard/results/perov5-alignment/*_all_*"))
    )
    assert {row["rank"] for row in read_leaderboard_rows()} == {None}


@pytest.mark.data
def test_published_random_forest_and_xgboost_tie(bench):
    result = json.loads(
        bench("compare", "matminer_rf", "matminer_xgboost", "--task", "jarvis-cv", "--json").stdout
    )
    assert (round(result["difference"], 2), result["tie"]) == (0.19, True)
    assert result["interval"] == pytest.approx([-0.2, 0.6], abs=0.06)


def test_compare_accepts_runs_names_and_files(result_paths):
    assert harness.compare(result_paths[-1], "=copy").tie
    mean = next(Path("runs/demo-cv").glob("mean_fast_composition*"))
    assert harness.compare(mean / "predictions.csv", "=copy", task="demo-cv").better == "=copy"


@pytest.mark.data
def test_partial_ranking_rescores_covering_entries_and_omits_quoted_scores(bench):
    (complete,) = harness.run("mean", "jarvis-cv")
    (partial,) = harness.run("ridge", "jarvis-cv", ids_from=PARTIAL_RUN, plugins=[write_plugin()])
    harness.build_leaderboard(results="runs")
    partial_rows = {row["model"]: row for row in read_leaderboard_rows() if row["test_rows"] == 898}
    assert (round(partial_rows["matminer_rf"]["mae"], 3), partial_rows["mean"]["source"]) == (
        6.272,
        "run here, rescored",
    )
    assert {row["test_rows"] for row in read_leaderboard_rows() if row["source"] == "quoted"} == {
        1205
    }

    assert "307 of 1,205" in bench("export", partial.path, "--format", "jarvis", code=2).stderr
    directory = harness.export(complete)
    name = "AI-SinglePropertyPrediction-ph_heat_capacity-dft_3d-test-mae.csv"
    assert zipfile.ZipFile(directory / f"{name}.zip").namelist() == [name]
    assert (directory / "run.sh").is_file()
    assert harness.score("jarvis-cv", directory / f"{name}.zip")["metrics"] == complete.metrics
    assert set(json.loads((directory / "metadata.json").read_text())) == {
        *("model_name", "team_name", "author_email", "project_url", "git_url", "date_submitted"),
        *("time_taken_seconds", "software_used", "hardware_used", "notes"),
    }


@pytest.mark.data
def test_main_ranking_is_the_largest_with_a_structure_model():
    plugins = [write_plugin(('needs="composition"', 'needs="structure"'))]
    page = Path("docs/page.md")
    page.parent.mkdir()
    blocks = ["scored-ids jarvis-cv", "scored-ids jarvis-cv@898", "score jarvis-cv@898 matminer-rf"]
    page.write_text("".join(f"<!-- leaderboard: {b} --><!-- /leaderboard -->\n" for b in blocks))

    def add_and_render(runs):
        harness.add_results(runs, plugins=plugins)
        harness.build_leaderboard(docs="docs", plugins=plugins)
        return re.findall(r"-->(.+)<!--", page.read_text())

    partial = ["898 of 1,205 test ids", f"{harness.Run.open(PARTIAL_RUN).metrics['mae']:.3f}"]
    assert add_and_render([PARTIAL_RUN, *harness.run("mean", "jarvis-cv")]) == [
        partial[0],
        *partial,
    ]
    complete_runs = harness.run("ridge", "jarvis-cv", plugins=plugins)
    assert add_and_render(complete_runs) == ["all 1,205 test ids", *partial]
    assert [
        row["test_rows"] for row in read_leaderboard_rows() if row["model"] == "matminer-rf"
    ] == [898]
