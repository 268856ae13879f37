"""The manual's commands run, or at least parse, and its links resolve.

Other tests run the code of plugins.md, training.md, reports.md and architecture.md.
"""

import glob
import re
import shlex
from pathlib import Path

import pytest

import harness
from harness.cli import main
from harness.data.custom.task import read_task_file
from harness.sweeps.suite import read_suite
from helpers import PROJECT_ROOT

DOCS = PROJECT_ROOT / "docs"
each_page = pytest.mark.parametrize(
    "page",
    [PROJECT_ROOT / "README.md", *sorted(DOCS.glob("*.md"))],
    ids=lambda p: str(p.relative_to(PROJECT_ROOT)),
)


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def parse_commands(text):
    """Return the arguments of each `bench` command in `text`."""
    lines = re.findall(r"^(?:\w+=\S+ )*bench (.*?)&?$", text.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def run_commands(bench, text):
    """Run the commands in `text` with glob expansion, reducing the tree count for speed."""
    results = []
    for arguments in parse_commands(text):
        matches = [sorted(glob.glob(argument)) or [argument] for argument in arguments]  # noqa: PTH207
        arguments = [name for names in matches for name in names]
        speed_options = ["--set", "rounds=30", "--set", "boosters=1"] * (arguments[0] == "run")
        results.append(bench(*arguments, *speed_options))
    return results


def test_first_run_page_commands_work(bench):
    results = run_commands(bench, "".join(find_code_blocks(DOCS / "first-run.md", "sh")))
    *_, multi_model, compared, predicted, _, run_list = results
    assert "Reusing" in multi_model.stderr and "composition-gbm is better" in compared.stdout
    assert "unseen elements O U" in predicted.stdout.splitlines()[-1]
    assert Path("paper/report.md").exists() and Path("paper/repeat.sh").exists()
    assert run_list.stdout.count("finished") >= 2


def test_custom_leaderboard_example_builds(bench):
    run_commands(bench, find_code_blocks(DOCS / "leaderboard.md", "sh")[0])
    assert "composition-gbm" in Path("my-board/site/index.html").read_text()


@pytest.mark.data
def test_matbench_example_exports_and_scores(bench):
    *_, scored = run_commands(bench, find_code_blocks(DOCS / "matbench.md", "sh")[0])
    assert f" {harness.list_runs().score.mean():.4g} " in scored.stdout


def test_python_example_runs(capsys):
    exec(find_code_blocks(DOCS / "python.md", "python")[0], {})
    assert "runs/demo-cv/matminer-rf" in capsys.readouterr().out


@pytest.mark.parametrize(("page", "read"), [("sweeps", read_suite), ("own-data", read_task_file)])
def test_toml_examples_are_valid(page, read):
    Path("example.toml").write_text(find_code_blocks(DOCS / f"{page}.md", "toml")[0])
    assert read(Path("example.toml"))


@each_page
def test_commands_parse_and_use_registered_names(page):
    registry = harness.Registry()
    for arguments in parse_commands("".join(find_code_blocks(page, "sh"))):
        command = main
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        parameters = command.make_context("bench", arguments).params
        if parameters.get("plugins") or parameters.get("model") in ("all", "my-model"):
            continue
        for name in filter(None, (parameters.get("model") or "").split(",")):
            registry.get_model(name)
        if (task := parameters.get("task")) and not task.endswith(".toml"):
            registry.get_task(task)


def get_anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_resolve_to_pages_and_anchors(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in get_anchors(target)), f"{path}#{anchor}"


def test_every_page_is_in_the_table_of_contents():
    contents = (DOCS / "README.md").read_text() + "(README.md)"
    assert [page.name for page in DOCS.glob("*.md") if f"({page.name})" not in contents] == []
