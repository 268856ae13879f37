import json
import re
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import harness
from helpers import write_plugin
from leaderboards import PLUGINS, UNSAFE_MODEL_NAME, build_sample_leaderboard

END_MARKER = "<!-- /leaderboard -->"


def format_block(request, inline=False):
    return f"<!-- leaderboard: {request} -->{'old' if inline else chr(10)}{END_MARKER}"


def write_page(text, name="docs/page.md"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode())
    return Path(name)


def test_blocks_are_rendered_and_checked(leaderboard):
    example = f"`{format_block('nonsense', inline=True)}`\r\n```\r\n<!-- leaderboard -->\r\n```\r\n"
    inline = format_block("score alloys ridge per_atom=false", inline=True)
    table = format_block("option alloys per_atom=false").replace("\n", "\r\n")
    page = write_page(f"{example}It scores {inline}.\r\n{table}\r\n")
    with pytest.raises(harness.RunError, match="page.md"):
        build_sample_leaderboard(docs="docs", check=True)
    build_sample_leaderboard(docs="docs")
    build_sample_leaderboard(docs="docs", check=True)
    text = page.read_bytes().decode()
    score = f"{leaderboard.find_rows(model='ridge', options='per_atom=false')[0]['mae']:#.4g}"
    assert text.startswith(example) and f"-->{score}{END_MARKER}.\r\n" in text
    assert f"{score} (1 seed)" in text and text.count("\n") == text.count("\r\n")


def test_leads_block_matches_compare(leaderboard):
    page = write_page(format_block("leads ridge mean"))
    build_sample_leaderboard(docs="docs")
    (mean,) = Path("runs/alloys").glob("mean_*")
    for baseline, conclusion in (("Ridge", "ahead"), (mean, "better score (one seed)")):
        comparison = harness.compare("ridge", baseline, task="alloys", plugins=PLUGINS)
        low, high = comparison.interval
        assert (
            f"{comparison.difference:.3f} ({low:.3f} to {high:.3f}): {conclusion}"
            in page.read_text()
        )


def test_grid_block_contains_default_scores_by_model(leaderboard):
    page = write_page(format_block("grid allo*"))
    build_sample_leaderboard(docs="docs")
    columns, _, cells = (
        re.split(r" *(?<!\\)\| *", line) for line in page.read_text().split("\n")[1:-1]
    )
    row = dict(zip(columns, cells, strict=True))
    for model in ("mean", "ridge"):
        runs = harness.list_runs("runs", task="alloys", model=model).path.map(harness.Run.open)
        default_scores = [run.metrics["mae"] for run in runs if not run.record.changed_options]
        assert float(row[model]) == pytest.approx(
            sum(default_scores) / len(default_scores), rel=1e-3
        )
    assert row["Task"] == "alloys" and "Ridge" not in row  # Ridge is a published model


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_block("scor alloys ridge"), "score"),
        (format_block("score alloys"), "model"),
        (format_block("grid steel*"), r"matches steel\*"),
        (format_block("score alloys ridge alpha=2"), ": ridge alpha=2 .*alloys"),
        (f"<!-- leaderboard -->\nMy own words.\n{format_block('leaders')}", "end marker"),
    ],
)
def test_invalid_block_is_reported_and_page_is_unchanged(leaderboard, text, message):
    page = write_page(text)
    with pytest.raises(harness.InputError, match=f"page.md.*{message}"):
        build_sample_leaderboard(docs="docs")
    assert page.read_text() == text


def test_markdown_leaderboard_starts_with_leaders_table(shared_leaderboard):
    preamble = (
        (shared_leaderboard.directory / "leaderboard/leaderboard.md")
        .read_text()
        .partition("\n## ")[0]
    )
    rendered = MarkdownIt().enable("table").render(preamble)
    assert "<td>Heat capacity of alloys</td>" in rendered and "<script>" not in rendered


def test_changes_lists_added_removed_and_reranked_rows(bench, leaderboard):
    shutil.copy("leaderboard/leaderboard.json", "before.json")
    assert bench("leaderboard", "changes", "before.json").stdout.endswith("Nothing.\n")
    shutil.rmtree(next(Path("leaderboard/results/alloys").glob("script*")))
    shutil.rmtree(next(Path("leaderboard/results/alloys").glob("ridge*seed1")))
    harness.add_results(harness.run("mean", "demo-class", split="chemsys"))
    build_sample_leaderboard()
    lines = bench("leaderboard", "changes", "before.json").stdout.replace(r"\|", "").splitlines()
    changes = [tuple(map(str.strip, line.split("|")[1:3])) for line in lines if "(rank" in line]
    assert {("mean fast per_atom=false", "up"), ("ridge fast per_atom=true", "new score")} < {
        *changes
    }
    assert ("mean fast", "new") in changes and UNSAFE_MODEL_NAME not in "".join(lines)
    assert [change for name, change in changes if "script" in name] == ["removed"]
    assert "llm" not in dict(changes)
    Path("other.json").write_text(json.dumps({"a": 1}))
    assert (
        "other.json is not a leaderboard.json"
        in bench("leaderboard", "changes", "other.json", code=2).stderr
    )


def test_headline_reports_external_data_score_separately(leaderboard):
    page = write_page(format_block("headline"))
    build_sample_leaderboard(docs="docs")
    assert "outside data" not in page.read_text()
    external_data_edit = ('"ridge", Ridge,', '"pretrained", Ridge, outside_data=("the web",),')
    plugins = [
        *PLUGINS,
        write_plugin(external_data_edit, ("np.eye(119)", "np.eye(119) / 9"), name="more.py"),
    ]
    (run,) = harness.run("pretrained", "alloys", plugins=plugins)
    harness.add_results([run], plugins=plugins)
    harness.build_leaderboard(plugins=plugins, docs="docs")
    (line,) = [line for line in page.read_text().splitlines() if line.startswith("| alloys")]
    best_local, *_, pretrained = map(str.strip, line.split("|")[4:-1])
    assert (
        best_local.endswith("(ridge)") and pretrained == f"{run.metrics['mae']:#.4g} (pretrained)"
    )
    assert "With outside data: pretrained" in leaderboard.parse_page("index.html").get_text()
