"""The † marker of external training data in generated Markdown blocks."""

from pathlib import Path

import harness
from helpers import write_plugin
from leaderboards import PLUGINS

FOOTNOTE = "† Uses external training data."


def render_blocks(*requests):
    """Add a model with external data to the leaderboard, and return the text of each block."""
    edit = ('"ridge", Ridge,', '"pretrained", Ridge, outside_data=("the web",),')
    plugins = [*PLUGINS, write_plugin(edit, name="more.py")]
    for options in ({}, {"per_atom": False}):
        runs = harness.run("pretrained", "alloys", options=options, plugins=plugins)
        harness.add_results(runs, plugins=plugins)
    end_marker = "<!-- /leaderboard -->\n"
    blocks = (f"<!-- leaderboard: {request} -->\n{end_marker}" for request in requests)
    Path("page.md").write_text("".join(blocks))
    harness.build_leaderboard(plugins=plugins, readme="page.md")
    return Path("page.md").read_text().split(end_marker)[:-1]


def find_marked_cells(block):
    """Return the (first cell, column header) of each table cell with the marker."""
    lines = [line.strip("|") for line in block.splitlines() if line.startswith("|")]
    headers, _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    return {
        (row[0], header)
        for row in rows
        for header, cell in zip(headers, row, strict=True)
        if cell.endswith("†")
    }


def test_leads_block_marks_the_model_and_baselines(leaderboard):
    model, baselines, unmarked = render_blocks(
        "leads pretrained mean", "leads ridge pretrained llm mean", "leads ridge mean"
    )
    assert find_marked_cells(model) == {("alloys", "pretrained")}
    expected = {("alloys", "Lead over pretrained"), ("alloys", "Lead over llm")}
    assert find_marked_cells(baselines) == expected
    assert FOOTNOTE in model and FOOTNOTE in baselines and "†" not in unmarked


def test_option_block_marks_both_scores(leaderboard):
    (block,) = render_blocks("option alloys per_atom=false")
    marked_cells = find_marked_cells(block.replace("\\_", "_"))
    assert marked_cells == {("pretrained", "Default"), ("pretrained", "per_atom=false")}
    assert FOOTNOTE in block and "| ridge " in block
