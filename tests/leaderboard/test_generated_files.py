"""`bench leaderboard build` replaces only the files that it generated, and that are unmodified."""

import shutil
from pathlib import Path

import pytest

import harness
from harness.leaderboard.site.pages import SiteRenderer
from helpers import PROJECT_ROOT

TABLE_NAMES = [f"leaderboard.{suffix}" for suffix in ("md", "csv", "json", "tex")]
RELEASED_TABLES = PROJECT_ROOT / "tests/fixtures/released-tables"
BOARD = Path("leaderboard")


def read_files():
    return {path: path.read_bytes() for path in BOARD.rglob("*") if path.is_file()}


def append_note(path):
    path.write_bytes(path.read_bytes() + b"\nMy note\n")


@pytest.fixture(autouse=True)
def results(temporary_working_directory):
    harness.add_results(harness.run("mean", "demo-cv"))


@pytest.fixture(params=["this version", "this version without manifest", "released version"])
def stale_clone(request):
    """A fresh clone: its tables predate its results, and it has no site."""
    if request.param == "released version":
        shutil.copytree(RELEASED_TABLES, BOARD, dirs_exist_ok=True)
    else:
        harness.build_leaderboard()
        shutil.rmtree(BOARD / "site")
    for path in BOARD.glob(".*") if request.param.endswith("without manifest") else ():
        path.unlink()
    harness.add_results(harness.run("mean", "demo-cv", split="chemsys"))
    return request.param


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_user_table_is_not_overwritten(bench, name):
    (BOARD / name).write_text("model,score\nmine,1\n")
    before = read_files()
    assert name in bench("leaderboard", "build", code=2).stderr
    assert read_files() == before


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
def test_stale_clone_is_rebuilt(stale_clone, line_ending):
    for path in (BOARD / name for name in TABLE_NAMES):
        path.write_bytes(path.read_bytes().replace(b"\n", line_ending))
    harness.build_leaderboard()
    harness.build_leaderboard(check=True)
    assert (BOARD / "_replaced").exists() == (stale_clone != "this version")


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_table_with_an_appended_note_is_not_overwritten(stale_clone, name):
    append_note(BOARD / name)
    before = read_files()
    with pytest.raises(harness.InputError, match=name):
        harness.build_leaderboard()
    assert read_files() == before
    (BOARD / name).unlink()
    harness.build_leaderboard()


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_table_with_an_edited_cell_is_not_lost(stale_clone, name):
    edited = (BOARD / name).read_bytes().replace(b"fast", b"slow")
    (BOARD / name).write_bytes(edited)
    if stale_clone == "this version" or name.endswith((".csv", ".json")):
        with pytest.raises(harness.InputError, match="modified"):
            harness.build_leaderboard()
    else:  # without a checksum, the edit cannot be detected
        harness.build_leaderboard()
    assert edited in read_files().values()


def test_current_tables_are_accepted_with_a_stale_manifest():
    harness.build_leaderboard()
    manifest = (path := BOARD / ".matharness-tables.json").read_bytes()
    harness.add_results(harness.run("mean", "demo-cv", split="chemsys"))
    harness.build_leaderboard()
    expected = read_files()
    path.write_bytes(manifest)
    harness.build_leaderboard()
    assert read_files() == expected


def test_copied_and_edited_pages_are_preserved():
    harness.build_leaderboard()
    index = BOARD / "site/index.html"
    copies = [shutil.copy(index, index.with_name(name)) for name in ("about.html", "old.html")]
    append_note(copies[0])
    before = read_files()
    harness.build_leaderboard()
    assert read_files() == before
    append_note(index)
    with pytest.raises(harness.InputError, match="index.html"):
        harness.build_leaderboard()
    assert index.read_text().endswith("My note\n")


def test_readme_edit_during_a_build_is_preserved(monkeypatch):
    readme, render_files = Path("README.md"), SiteRenderer.render_files
    readme.write_text("<!-- leaderboard -->\n<!-- /leaderboard -->\n")

    def edit_and_render(*arguments):
        append_note(readme)
        return render_files(*arguments)

    monkeypatch.setattr(SiteRenderer, "render_files", edit_and_render)
    harness.build_leaderboard(readme=readme)
    assert "My note" in readme.read_text()
    harness.build_leaderboard(readme=readme, check=True)
