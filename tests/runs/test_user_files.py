"""Commands that delete or overwrite keep the files that they did not write."""

import gzip
import os
import shutil
from pathlib import Path

import pytest

import harness
from harness.utils import storage
from helpers import make_options_edit, write_plugin

USER_FILES = ("notes.txt", "figures/parity.png", "model/card.md", ".hidden", "curve.json.gz")


def read_files(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def write_user_files(directory, names=USER_FILES):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text("custom")
    return {directory / name: b"custom" for name in names}


def run_mean(**arguments):
    return harness.run("mean", "demo-cv", **arguments)[0]


@pytest.fixture
def run():
    run = run_mean()
    harness.add_results([run])
    Path("suite.toml").write_text('[[runs]]\nmodels = ["mean"]\ntasks = ["demo-cv"]')
    return run


@pytest.mark.parametrize("blank", ["", " "])
@pytest.mark.parametrize(
    "command",
    [
        "runs rm BLANK --yes",
        "runs rm runs BLANK --yes",
        "runs rm --out BLANK --model mean --yes",
        "run --model mean --task demo-cv --force --out BLANK",
        "leaderboard add runs --board BLANK",
        "leaderboard add BLANK",
        "leaderboard build --docs BLANK",
        "leaderboard build --results runs --board BLANK",
        "report runs --explain none --out BLANK",
        "sweep suite.toml --dry-run --out BLANK",
        "plugin new sample --out BLANK",
    ],
)
def test_commands_reject_a_blank_path(run, bench, command, blank):
    before = read_files()
    arguments = [blank if word == "BLANK" else word for word in command.split()]
    assert "must not be empty" in bench(*arguments, code=2).stderr
    assert read_files() == before


BLANK_PATH_CALLS = {
    "remove_runs": lambda: harness.remove_runs("", yes=True),
    "remove_runs list": lambda: harness.remove_runs(["runs", ""], yes=True),
    "remove_runs out": lambda: harness.remove_runs(out="", model="mean", yes=True),
    "remove_runs empty filter": lambda: harness.remove_runs("runs", seed=[], yes=True),
    "remove_runs blank filter": lambda: harness.remove_runs(model="", yes=True),
    "run": lambda: run_mean(out=""),
    "add_results": lambda: harness.add_results(["runs"], board=""),
    "build_leaderboard": lambda: harness.build_leaderboard("", results="runs"),
    "build_leaderboard docs": lambda: harness.build_leaderboard(docs=""),
    "export": lambda: harness.export("runs", out=""),
    "write_report": lambda: harness.write_report("runs", "", explain="none"),
    "sweep": lambda: harness.sweep("suite.toml", out="", dry_run=True),
    "pack_suite": lambda: harness.pack_suite("suite.toml", ""),
    "new_plugin": lambda: harness.new_plugin("sample", ""),
}


@pytest.mark.parametrize("name", BLANK_PATH_CALLS)
def test_functions_reject_a_blank_path(run, name):
    before = read_files()
    with pytest.raises(harness.InputError, match="must not be empty"):
        BLANK_PATH_CALLS[name]()
    assert read_files() == before


def test_suite_rejects_a_blank_board(run):
    Path("suite.toml").write_text('board = ""\n' + Path("suite.toml").read_text())
    with pytest.raises(harness.InputError, match="board.*must not be empty"):
        harness.sweep("suite.toml")


def test_rm_keeps_leaderboard_results_unless_requested(run, bench):
    before = read_files("leaderboard")
    assert "--include-leaderboard" in bench("runs", "rm", ".", "--yes").stderr
    assert not run.path.exists()
    assert "--include-leaderboard" in bench("runs", "rm", "leaderboard", "--yes", code=2).stderr
    assert read_files("leaderboard") == before
    bench("runs", "rm", "leaderboard", "--include-leaderboard", "--yes")
    assert not read_files("leaderboard")


def test_rm_keeps_a_complete_run_directory_in_a_leaderboard(run):
    copy = shutil.copytree(run.path, "leaderboard/results/copy")
    harness.build_leaderboard(results="runs")
    assert harness.remove_runs(".", yes=True).path.tolist() == [str(run.path)]
    harness.Run.open(copy).verify_checksums()


def test_rm_keeps_a_compressed_copy_of_a_run_file(run):
    (copy := run.path / "predictions.csv.gz").write_bytes(gzip.compress(b"custom"))
    harness.remove_runs(run, yes=True)
    assert list(read_files(run.path)) == [copy]


def test_force_keeps_user_files_in_the_run_directory(run):
    expected = write_user_files(run.path)
    (run.path / "link").symlink_to("absent")
    (run.path / "empty").mkdir()
    for _ in range(2):
        assert run_mean(force=True).record.files.keys() == run.record.files.keys()
        assert expected.items() <= read_files(run.path).items()
    assert (run.path / "link").is_symlink() and (run.path / "empty").is_dir()
    assert run_mean().reused and not Path("runs/_replaced").exists()
    harness.remove_runs(run, yes=True)
    assert read_files(run.path) == expected
    run_mean(force=True)
    assert expected.items() <= read_files(run.path).items()


@pytest.mark.parametrize("name", ["predictions.csv", "record.json"])
def test_force_archives_a_run_with_an_edited_file(run, name):
    write_user_files(run.path, [name])
    run_mean(force=True).verify_checksums()
    assert [path.read_text() for path in Path("runs/_replaced").rglob(name)] == ["custom"]


def test_force_archives_a_user_file_that_the_new_run_would_overwrite():
    harness.run("ridge", "demo-cv", plugins=[write_plugin()])
    write_user_files(next(Path("runs/demo-cv").iterdir()), ["model/next.npz"])
    harness.run("ridge", "demo-cv", plugins=[write_plugin(("fit.npz", "next.npz"))], force=True)
    assert [path.read_text() for path in Path("runs/_replaced").rglob("next.npz")] == ["custom"]


def test_interrupted_force_does_not_record_user_files(run, monkeypatch):
    expected, replace = write_user_files(run.path), storage.replace_atomically

    def interrupt_publication(source, target):
        if target == run.path:
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "replace_atomically", interrupt_publication)
        run_mean(force=True)
    (run.path / "predictions.csv").unlink()  # so that the next command resumes
    assert run_mean().record.files.keys() == run.record.files.keys()
    assert list(read_files("runs").values()).count(b"custom") == len(expected)


def test_force_copies_user_files_without_hard_links(run, monkeypatch):
    def reject_link(*arguments, **keywords):
        raise PermissionError

    monkeypatch.setattr(os, "link", reject_link)
    expected = write_user_files(run.path)
    assert expected.items() <= read_files(run_mean(force=True).path).items()


def test_user_files_in_a_search_directory_are_preserved():
    plugin = write_plugin(make_options_edit("alpha: float = 1.0"))
    arguments = {"plugins": [plugin], "grid": {"alpha": [1, 2]}, "jobs": 1}
    harness.tune("ridge", "demo-cv", **arguments)
    directory = next(Path("runs/_searches").rglob("study.log")).parent
    expected = write_user_files(directory, ["notes.txt", "trials.csv"])
    harness.tune("ridge", "demo-cv", force=True, **arguments)
    harness.remove_runs("runs", yes=True)
    assert read_files(directory) == expected


def test_adding_a_result_again_keeps_user_files(run):
    (directory,) = harness.add_results([run])
    expected = write_user_files(directory, ["README.md", "figures/parity.png"])
    harness.add_results([run_mean(force=True)])
    assert expected.items() <= read_files(directory).items()


def test_adding_a_result_keeps_a_complete_run_directory():
    run = run_mean(out="leaderboard/results")
    before = read_files(run.path)
    assert harness.add_results([run]) == [run.path] and read_files(run.path) == before
    other = run_mean()
    record = other.path / "record.json"
    record.write_text(record.read_text().replace('"finished": "2', '"finished": "1'))
    with pytest.raises(harness.InputError, match="saved model"):
        harness.add_results([other])
    assert read_files(run.path) == before


def test_writing_a_file_removes_no_directory_and_no_sibling():
    Path("table.csv").mkdir()
    expected = write_user_files(Path(), ["table.csv/part", "page.md", ".page.md.previous"])
    with pytest.raises(OSError, match="table.csv"):
        storage.write_text(Path("table.csv"), "new")
    storage.write_text(Path("page.md"), "custom")
    assert read_files() == expected


def test_clearing_downloads_keeps_files_that_were_not_downloaded(monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", ".")
    write_user_files(Path(), ["downloads/source.zip", "downloads/.source.zip.lock"])
    expected = write_user_files(Path(), ["downloads/thesis.pdf"])
    harness.clear_cache("downloads")
    assert expected.items() <= read_files().items() and not Path("downloads/source.zip").exists()
