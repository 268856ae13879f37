import csv
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urldefrag

import pytest

import harness
from harness.leaderboard.site.project import to_web_url
from helpers import PROJECT_ROOT, write_plugin
from leaderboards import (
    PLUGINS,
    PROJECT_URL,
    UNSAFE_MODEL_NAME,
    LeaderboardReader,
    build_sample_leaderboard,
)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_site_has_no_broken_links_or_unlinked_files(shared_leaderboard):
    pages = {
        path: shared_leaderboard.parse_page(path)
        for path in shared_leaderboard.site_directory.rglob("*.html")
    }
    linked_paths = {shared_leaderboard.site_directory / ".matharness-files.json"}
    for path, page in pages.items():
        assert {tag["href"] for tag in page.select("link")} <= {"data:,", "site.css", "../site.css"}
        for tag in page.select("[href], [src]"):
            url, anchor = urldefrag(tag.get("href") or tag["src"])
            if ":" in url:
                assert url == "data:," or (tag.name, url[:19]) == ("a", PROJECT_URL[:19])
                continue
            linked_paths.add(target := (path.parent / url).resolve() if url else path)
            assert not anchor or pages[target].find(id=anchor), f"{path.name}: #{anchor}"
    assert linked_paths == set(read_files(shared_leaderboard.site_directory))
    assert len({str(path).lower() for path in linked_paths}) == len(
        linked_paths
    )  # ridge, and Ridge


def test_downloads_match_their_table(shared_leaderboard):
    section = shared_leaderboard.parse_page("tasks/alloys.html").section
    models = [link.text for link in section.select("tbody th > a")]
    files = {
        a.text: (shared_leaderboard.site_directory / "tasks" / a["href"]).read_text()
        for a in section("a", download=True)
    }
    assert [row["model"] for row in json.loads(files["JSON"])] == models
    assert [row["model"] for row in csv.DictReader(files["CSV"].splitlines())] == models
    assert files["LaTeX"].count(r"\\" + "\n") == 1 + len(models) and UNSAFE_MODEL_NAME in models


def get_displayed_score(card):
    score = card.select_one("[data-metric]")
    return score["data-metric"], score.text


def check_scoring_commands(bench, page):
    for card in page.select(".card"):
        output = bench(*shlex.split(card.code.text)[1:]).stdout
        assert "\n{} {}".format(*get_displayed_score(card)) in output, card.code.text
    return {card.select_one(".headline .tag").text for card in page.select(".card")}


def test_scoring_commands_reproduce_displayed_scores(bench, leaderboard):
    pages = map(leaderboard.parse_page, leaderboard.site_directory.glob("entries/*"))
    sources = set().union(*(check_scoring_commands(bench, page) for page in pages))
    assert sources == {"run here", "run here, rescored", "published, rescored"}


@pytest.mark.parametrize(
    "filters",
    [
        {"model": "ridge", "task": "alloys"},
        {"model": "ridge", "options": "per_atom=false"},
        {"model": UNSAFE_MODEL_NAME},
        {"model": "ridge", "folds": 3},
        {"model": "mean", "task": "demo-cv"},
        {"task": "demo-class"},
    ],
)
def test_training_command_reproduces_displayed_score(bench, leaderboard, filters):
    page = leaderboard.parse_page(leaderboard.get_entry_page_path(**filters))
    arguments = shlex.split(page.select_one("#train code").text)[1:]
    records = json.loads(bench(*arguments, "--out", "again", "--json").stdout)
    metric, text = get_displayed_score(page.select_one(".card"))
    mean, digits = sum(r["metrics"][metric] for r in records) / len(records), text.split()[0]
    assert f"{mean:.{len(digits.partition('.')[2])}f}" == digits
    assert not page.select("#train .caution")


def test_rescored_fold_matches_recorded_score(shared_leaderboard):
    (row,) = shared_leaderboard.find_rows(source="run here, rescored")
    runs = map(harness.Run.open, shared_leaderboard.directory.glob("runs/demo-cv/ridge_*/fold1"))
    assert row["mae"] == pytest.approx(sum(run.metrics["mae"] for run in runs) / 2, rel=1e-5)


@pytest.mark.data
def test_scoring_commands_of_committed_results(bench):
    for model in ("composition-gbm_fast_official_5d67d328", "matminer-rf_paper_official_3467fdba"):
        for run in (PROJECT_ROOT / "leaderboard/results/jarvis-cv").glob(f"{model}*"):
            shutil.copytree(run, Path("leaderboard/results", run.name))
    harness.build_leaderboard()
    leaderboard = LeaderboardReader(Path.cwd())
    local, published, legacy = (
        leaderboard.parse_page(leaderboard.get_entry_page_path(model=m))
        for m in ("composition-gbm", "matminer_rf", "matminer-rf")
    )
    assert check_scoring_commands(bench, local) == {"run here", "run here, rescored"}
    assert check_scoring_commands(bench, published) == {"published, rescored"}
    assert [get_displayed_score(card)[1] for card in published.select(".card")][0] == "6.272"
    assert "may give another number" in legacy.select_one("#train .caution").text
    assert "898 of 1,205" in leaderboard.parse_page("tasks/jarvis-cv.html").h2.text
    assert "Validation MAE [J/(mol K)]" in local.select("figure")[1].text


def test_rescore_rejects_invalid_entries_and_ids(bench, leaderboard):
    def get_error(*arguments):
        return bench("leaderboard", "rescore", *arguments, "--plugin", "task.py", code=2).stderr

    (alloys,), (fold,) = (Path().glob(f"runs/{task}/mean_*") for task in ("alloys", "demo-cv"))
    assert "one entry" in get_error("runs/alloys")
    assert f"--ids-from {fold}" in get_error(alloys, "--ids-from", fold)
    assert "Ridge" in get_error("--published", "Ridg", "--ids-from", alloys)
    assert "--ids-from" in get_error("--published", "Ridge")


def test_entry_key_is_independent_of_rank_and_seeds(leaderboard):
    before = {row["entry"]: row["rank"] for row in leaderboard.find_rows(task="alloys")}
    better = write_plugin(('"ridge"', '"better"'), ("np.eye(119)", "np.eye(119) / 99"))
    runs = harness.run("better", "alloys", plugins=[better, *PLUGINS])
    runs += harness.run("mean", "alloys", seeds=[7], plugins=PLUGINS)
    harness.add_results(runs, plugins=PLUGINS)
    after = {
        row["entry"]: row["rank"] for row in build_sample_leaderboard().find_rows(task="alloys")
    }
    assert before.keys() < after.keys() and any(before[key] != after[key] for key in before)


def test_build_replaces_only_generated_files(bench, leaderboard):
    first = read_files(leaderboard.directory / "leaderboard")
    assert read_files(build_sample_leaderboard().directory / "leaderboard") == first
    user_files = [
        leaderboard.site_directory / name for name in ("CNAME", ".git/HEAD", "entries/custom.html")
    ]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("custom")
    removed_page = leaderboard.site_directory / leaderboard.get_entry_page_path(task="demo-class")
    user_files.append(next(leaderboard.site_directory.glob("downloads/demo-class*.tex")))
    user_files[-1].write_text("custom")
    shutil.rmtree("leaderboard/results/demo-class")
    build_sample_leaderboard()
    assert (
        not removed_page.exists()
        and list(leaderboard.site_directory.rglob("demo-class*")) == user_files[-1:]
    )
    assert [path.read_text() for path in user_files] == ["custom"] * 4

    user_files[-1].rename(removed_page)
    harness.add_results(["runs/demo-class"])
    before = read_files(leaderboard.directory / "leaderboard")
    with pytest.raises(harness.InputError, match=removed_page.name):
        build_sample_leaderboard()
    assert read_files(leaderboard.directory / "leaderboard") == before


def test_main_ranking_contains_all_folds(shared_leaderboard):
    titles = [
        h2.text.strip()
        for h2 in shared_leaderboard.parse_page("tasks/demo-cv.html").select("section h2")
    ]
    assert titles[0] == "Main table 3-fold split, all 600 test ids in 3 folds"
    assert "of fold 1 (of 3)" in titles[1]


def test_leader_excludes_external_data_and_flags_a_single_seed(shared_leaderboard):
    (line,) = shared_leaderboard.parse_page("index.html").select(
        'tr[data-find*="Heat capacity of alloys"]'
    )
    assert (
        shared_leaderboard.find_rows(task="alloys", rank=1)[0]["model"] == "llm"
        and "llm" not in line.text
    )
    assert "better score (one seed)" in line.text


def test_only_a_model_with_every_task_has_an_overall_rank(leaderboard):
    def read_ranks():
        rows = leaderboard.parse_page("models.html").select("tbody tr")
        return {row.th.a.text: (row.td.text, row.select("td")[1].text) for row in rows}

    assert not any(rank for rank, _ in read_ranks().values())
    harness.add_results(harness.run("mean", "demo-cv", folds=3))
    build_sample_leaderboard()
    assert (read_ranks()["mean"], read_ranks()["ridge"]) == (("1", "3 of 3"), ("", "2 of 3"))


def test_rows_of_one_model_have_unique_labels(leaderboard):
    edited = write_plugin(("np.eye(119)", "np.eye(119) * 3"), name="ridge.py")
    harness.add_results(
        harness.run("ridge", "alloys", plugins=[edited, "task.py"]), plugins=PLUGINS
    )
    names = [
        th.text
        for th in build_sample_leaderboard().parse_page("tasks/alloys.html").select("tbody th")
    ]
    assert len(names) == len(set(names)) and sum("code " in name for name in names) == 2


def test_published_entry_displays_citation_and_note(shared_leaderboard):
    page = shared_leaderboard.parse_page(shared_leaderboard.get_entry_page_path(model="Ridge"))
    assert page.find("a", href="https://example.org/Ridge.csv")
    assert (
        "A paper (2020)" in page.text and page.select_one(".caution").text == "Its file was mended."
    )
    assert (
        "On alloys: Its file was mended."
        in shared_leaderboard.parse_page(
            next(shared_leaderboard.site_directory.glob("published/ridge*"))
        ).text
    )
    assert "Ridge: Its file was mended." in shared_leaderboard.parse_page("tasks/alloys.html").text


@pytest.mark.parametrize(
    ("remote", "address"),
    [
        ("git@example.org:lab/board.git", PROJECT_URL),
        ("ssh://git@example.org:2222/lab/board.git", PROJECT_URL),
        ("https://someone:secret@example.org/lab/board/", PROJECT_URL),
        ("https://example.org:8443/lab/board", "https://example.org:8443/lab/board"),
        ("/srv/board.git", ""),
        ("../board.d/x", ""),
        ("", ""),
    ],
)
def test_git_remote_converts_to_web_url(remote, address):
    assert to_web_url(remote) == address


def test_the_project_link_is_the_git_remote_or_none(leaderboard):
    subprocess.run(["git", "init", "-q"], check=True)
    assert (
        not build_sample_leaderboard(project_url=None)
        .parse_page("index.html")
        .select('a[href^="http"]')
    )
    subprocess.run(["git", "remote", "add", "origin", "git@example.org:a/b.git"], check=True)
    assert (
        build_sample_leaderboard(project_url=None)
        .parse_page("index.html")
        .find("a", href="https://example.org/a/b")
    )
    with pytest.raises(harness.InputError, match="https://"):
        build_sample_leaderboard(project_url="example.org")


def test_nested_search_is_one_row_with_trial_count(bench, leaderboard):
    grid = ["--grid", "per_atom=true,false", "--folds", "3", "--out", "tuned"]
    bench("tune", "--model", "ridge", "--task", "demo-cv", "--plugin", "ridge.py", *grid)
    harness.add_results(["tuned"])
    page = build_sample_leaderboard().parse_page(leaderboard.get_entry_page_path(trials=2, folds=3))
    assert "tuned in 2 trials" in leaderboard.parse_page("tasks/demo-cv.html").tbody.text
    check_scoring_commands(bench, page)
    arguments = shlex.split(page.select_one("#train code").text)[1:]
    assert get_displayed_score(page)[1] in bench(*arguments, "--out", "again").stdout


def test_rank_reports_better_quoted_scores(leaderboard):
    Path("task.py").write_text(Path("task.py").read_text().replace("90.0", "3.0"))
    build_sample_leaderboard()
    ahead, behind = (
        leaderboard.parse_page(leaderboard.get_entry_page_path(task="alloys", model=m))
        for m in ("ridge", "mean")
    )
    assert "behind 1 quoted" in behind.text and "quoted" not in ahead.text


@pytest.mark.parametrize(("overlap", "is_rejected"), [(0, False), (3, True), (None, True)])
def test_add_rejects_run_with_parent_overlap(bench, leaderboard, overlap, is_rejected):
    (path,) = Path("runs/demo-class").glob("*/record.json")
    parent = {"path": "parent", "task": "demo-cv", "weights": "0", "elements": []}
    parent |= {"overlap": overlap, "shared_compositions": overlap}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"parent": parent}))
    result = bench("leaderboard", "add", path.parent, "--board", "other", code=int(is_rejected))
    assert ("demo-cv" in result.stderr) == is_rejected
    assert Path("other").exists() != is_rejected


@pytest.mark.parametrize(
    ("rows", "flags", "tables"),
    [
        (60, "--target a --target b --transform log10 --unit S/m", 3),
        (60, "--target kind --kind classification --folds 2", 1),
        (20, "--target a", 1),  # too few test rows for an interval
    ],
)
def test_leaderboard_supports_custom_data(bench, rows, flags, tables):
    lines = [
        f"Fe{n}O{n + 1},{n}.1234567,{'' if n % 7 == 3 else 2**n},{'xyz'[n % 3]}"
        for n in range(1, rows)
    ]
    Path("My Table.csv").write_text("\n".join(["formula,a,b,kind", *lines]))
    bench("run", "--model", "mean", "--data", "My Table.csv", *flags.split())
    bench("leaderboard", "add", "runs")
    bench("leaderboard", "build")
    leaderboard = LeaderboardReader(Path.cwd())
    (task,), page = (
        leaderboard.site_directory.glob("tasks/*"),
        leaderboard.parse_page(leaderboard.get_entry_page_path()),
    )
    assert len(leaderboard.parse_page(task).select("table")) == len(page.select(".card")) == tables
    assert check_scoring_commands(bench, page) == {"run here"} and page.select("figure svg")
    rerun = bench(*shlex.split(page.select_one("#train code").text)[1:], "--out", "again")
    assert get_displayed_score(page)[1] in rerun.stdout
    assert not any(".1234567" in path.read_text() for path in Path("leaderboard").glob("*.*"))


def test_a_build_does_not_depend_on_the_rounding_of_builtin_sum(leaderboard, monkeypatch):
    """Python versions round `sum()` of floats differently. The mock amplifies that difference."""
    original_sum = sum

    def compute_perturbed_sum(values, /, start=0):
        total = original_sum(values, start)
        # matplotlib sums text widths, and the SVG rounds every coordinate to 0.1 point.
        is_layout = sys._getframe(1).f_globals["__name__"].startswith("matplotlib")
        return total * 1.5 + 100 if isinstance(total, float) and not is_layout else total

    build_sample_leaderboard()
    expected = read_files(Path("leaderboard"))
    with monkeypatch.context() as patch:
        patch.setattr("builtins.sum", compute_perturbed_sum)
        build_sample_leaderboard()
    actual = read_files(Path("leaderboard"))
    assert [path for path in expected if actual.get(path) != expected[path]] == []
