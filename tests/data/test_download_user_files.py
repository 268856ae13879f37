"""A download preserves a user's file that fails verification."""

from pathlib import Path

import pytest
import test_download
from test_download import BODY, list_downloaded_files

import harness
from harness.data import download

server = test_download.server  # the fixture of a server on the loopback interface


def write_user_file(text, name="data/set/file"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def test_unverified_user_files_are_renamed_and_reported(server, capsys):
    names = {"first": "file.unverified-1", "second": "file.unverified-2"}
    for text, name in names.items():
        write_user_file(text)
        assert download.fetch_file(server.file("good")).read_bytes() == BODY
        assert f"set/{name}" in capsys.readouterr().err
    assert all(Path("data/set", name).read_text() == text for text, name in names.items())
    assert sorted(list_downloaded_files()) == ["file", *names.values()]


def test_failed_download_leaves_user_file_at_its_path(server):
    path = write_user_file("edited")
    with pytest.raises(harness.RunError, match="Put the file at .*data/set/file,"):
        download.fetch_file(server.file("absent"))
    assert (path.read_text(), list_downloaded_files()) == ("edited", ["file"])


def test_download_preserves_the_target_of_a_symlink(server):
    target = write_user_file("edited", "elsewhere/file")
    Path("data/set").mkdir(parents=True)
    Path("data/set/file").symlink_to(target.absolute())
    assert download.fetch_file(server.file("good")).read_bytes() == BODY
    assert target.read_text() == Path("data/set/file.unverified-1").read_text() == "edited"


def test_corrupt_file_in_the_download_cache_is_overwritten(server):
    Path("data").mkdir(mode=0o555)
    path = write_user_file("truncated", "cache/downloads/set/file")
    assert download.fetch_file(server.file("good")).read_bytes() == BODY
    assert list(path.parent.glob("file*")) == [path]
