import shutil

import pytest

from leaderboards import LeaderboardReader, create_sample_leaderboard


@pytest.fixture(scope="session")
def shared_leaderboard(isolated, tmp_path_factory):
    """A sample leaderboard that the session shares. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("leaderboard")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("BENCH_DATA", str(directory / "data"))
        return create_sample_leaderboard(directory / "data")


@pytest.fixture
def leaderboard(shared_leaderboard, tmp_path, monkeypatch):
    """A writable copy of the sample leaderboard in the current directory."""
    shutil.copytree(shared_leaderboard.directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("BENCH_DATA", str(tmp_path / "data"))
    return LeaderboardReader(tmp_path)
