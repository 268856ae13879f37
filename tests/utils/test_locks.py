"""Locking on a file system whose `flock` fails, as on NFS without a lock daemon."""

import errno
import fcntl
import hashlib
import http.server
import os
import socket
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

import harness
from harness.data.download import fetch_file
from harness.runs.run_directory import get_lock_path
from harness.utils import locks, storage
from helpers import make_options_edit, write_plugin

LEASE_SECONDS = 1.5
CHILD_PREAMBLE = f"""
import errno, fcntl, os, socket, sys, time
from pathlib import Path
from harness.utils import locks, storage

def fail_flock(*arguments):
    raise OSError(errno.ENOLCK, "No locks available")

fcntl.flock, locks.LEASE_SECONDS = fail_flock, {LEASE_SECONDS}
"""
HOLD_LOCK = """
socket.gethostname = lambda: sys.argv[2]
with storage.acquire_file_lock(Path(sys.argv[1]), "testing"):
    print(flush=True)
    sys.stdin.read()
"""
INCREMENT_COUNTER = """
for _ in range(20):
    with storage.acquire_file_lock(Path("counter.lock"), "counting"):
        count = int(Path("counter").read_text())
        time.sleep(0.002)
        Path("counter").write_text(str(count + 1))
"""
HOSTS = pytest.mark.parametrize("host", [socket.gethostname(), "other"], ids=["local", "remote"])


def disable_flock(monkeypatch, error_number):
    def fail_flock(*arguments):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", fail_flock)


@pytest.fixture(autouse=True)
def no_flock(monkeypatch):
    disable_flock(monkeypatch, errno.ENOLCK)
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)


def start_child(source, *arguments):
    command = [sys.executable, "-c", CHILD_PREAMBLE + source, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def kill_lock_holder(path, host):
    with start_child(HOLD_LOCK, path, host) as holder:
        assert holder.stdout.readline()
        holder.kill()


def tune_ridge(*edits):
    plugin = write_plugin(make_options_edit("alpha: float = 1.0"), *edits)
    return harness.tune("ridge", "demo-cv", plugins=[plugin], grid={"alpha": [1, 2]}, jobs=1)


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_commands_work_without_flock(bench, monkeypatch, error_number):
    disable_flock(monkeypatch, error_number)
    monkeypatch.setenv("BENCH_CACHE", "cache")
    for command in ("run --model mean --task demo-cv", "leaderboard add runs", "leaderboard build"):
        assert "Skipping writes" not in bench(*command.split()).stderr
    tune_ridge()
    assert set(harness.remove_runs("runs", yes=True).state) >= {"finished", "search"}
    assert not list(Path().rglob("*.lease"))


def test_download_works_without_flock(monkeypatch):
    Path("served").mkdir()
    Path("served/file").write_text("content")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory="served")
    monkeypatch.delenv("BENCH_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("BENCH_DATA", "data")
    kill_lock_holder("data/.file.lock", socket.gethostname())
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/file"
        file = harness.RemoteFile("file", url, hashlib.sha256(b"content").hexdigest())
        assert fetch_file(file).read_text() == "content"


def test_processes_exclude_each_other():
    Path("counter").write_text("0")
    for child in [start_child(INCREMENT_COUNTER) for _ in range(3)]:
        child.communicate()
    assert Path("counter").read_text() == "60"


@HOSTS
def test_running_job_is_preserved_and_a_killed_job_is_resumed(host):
    harness.run("mean", "demo-cv", score=False)
    lock_path = get_lock_path(Path(harness.list_runs().path[0]))
    with start_child(HOLD_LOCK, lock_path, host) as holder:
        assert holder.stdout.readline()
        assert harness.list_runs().state.tolist() == ["running"]
        assert harness.remove_runs("runs", yes=True).empty
        assert not locks.ProcessLock(lock_path).acquire(timeout_seconds=1.5 * LEASE_SECONDS)
        holder.kill()
    if host == "other":
        os.utime(next(Path("runs").rglob("*.lease")), (0, 0))
    assert harness.list_runs().state.tolist() == ["unfinished"]
    assert harness.run("mean", "demo-cv")[0].metrics


@HOSTS
@pytest.mark.parametrize("lock_name", ["study.lock", "trial0.lock", "trial1.lock"])
def test_search_resumes_after_its_lock_holder_is_killed(host, lock_name):
    edit = ("x = train", "__import__('os').stat('ready')\n        x = train")
    with pytest.raises(OSError, match="ready"):
        tune_ridge(edit)
    kill_lock_holder(next(Path("runs").rglob("study.log")).with_name(lock_name), host)
    Path("ready").mkdir()
    assert tune_ridge(edit).state.tolist() == ["complete"] * 2


def test_run_that_lost_its_lease_is_not_published():
    statement = "[p.unlink() for p in __import__('pathlib').Path('runs').rglob('*.lease')]"
    plugin = write_plugin(("x = train", f"{statement}\n        x = train"))
    with pytest.raises(harness.RunError, match="Lost the lock"):
        harness.run("ridge", "demo-cv", plugins=[plugin])
    assert harness.list_runs().state.tolist() == ["unfinished"]


def test_other_errors_are_not_mistaken_for_missing_locks(monkeypatch):
    disable_flock(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"), storage.acquire_file_lock(Path("a"), ""):
        pass
