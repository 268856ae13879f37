"""Downloads from a server on the loopback interface."""

import gzip
import hashlib
import http.server
import signal
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import pytest

import harness
from harness.data import download
from harness.utils import limits
from helpers import restore_sigint_handler, wait_until

BODY = b"id,value\n" * 5000
BODY_SHA256 = hashlib.sha256(BODY).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        name, is_first_request = self.path.rpartition("/")[2], len(self.server.requests) == 1
        body = b"<html>Please sign in</html>" if name == "page" else BODY
        status = {
            "absent": 404,
            "challenge": 202,
            "flaky": 503 if is_first_request else 200,
            "moved": 302,
        }
        status["limited"] = 429 if is_first_request else 200
        body = gzip.compress(body) if name == "encoded" else body
        self.send_response(status.get(name, 200))
        if name == "limited":
            self.send_header("Retry-After", "7")
        if name == "encoded":  # like GitHub, Content-Length is the compressed size
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Location", "/good")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100])
        time.sleep(1.5 if name == "slow" and is_first_request else 0)
        if name != "cut":
            self.wfile.write(body[100:])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.delenv("BENCH_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("BENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "RETRY_DELAYS", (0, 0))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.requests, http_server.url = [], f"http://127.0.0.1:{http_server.server_port}"
        http_server.file = lambda name, sha=BODY_SHA256, **kwargs: harness.RemoteFile(
            "set/file", f"{http_server.url}/{name}", sha, **kwargs
        )
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.shutdown()


def list_downloaded_files():
    return [
        path.name for path in Path("data").rglob("*") if path.is_file() and path.suffix != ".lock"
    ]


@pytest.mark.parametrize("name", ["good", "flaky", "moved", "encoded"])
def test_file_is_downloaded_once(server, name):
    assert download.fetch_file(server.file(name)).read_bytes() == BODY
    request_count = len(server.requests)
    download.fetch_file(server.file(name))
    assert (len(server.requests), list_downloaded_files()) == (request_count, ["file"])


@pytest.mark.parametrize(
    ("name", "checks", "pattern"),
    [
        ("absent", {}, "404"),
        ("challenge", {}, "202"),
        ("page", {}, "checksum"),
        ("page", {"sha": None, "check": "harness_jarvis.reader:check_structures"}, "content"),
        ("page", {"sha": None, "check": "harness_perov5.reader:check_train"}, "content"),
        ("cut", {"sha": None}, "IncompleteRead"),
        ("good", {"sha": "0" * 64}, "checksum"),
    ],
)
def test_failed_download_leaves_no_file(server, name, checks, pattern):
    with pytest.raises(harness.RunError, match=pattern):
        download.fetch_file(server.file(name, **checks))
    assert list_downloaded_files() == []


def test_retry_honors_retry_after_header(server, monkeypatch):
    delays = []
    monkeypatch.setattr(download, "time", types.SimpleNamespace(sleep=delays.append))
    assert download.fetch_file(server.file("limited")).read_bytes() == BODY
    assert delays == [7]


def test_download_falls_back_to_next_url(server):
    other_urls = (f"{server.url}/absent", f"{server.url}/good")
    assert download.fetch_file(server.file("challenge", other_urls=other_urls)).read_bytes() == BODY
    assert server.requests == [*["/challenge"] * 3, "/absent", "/good"]


def start_download_process(server):
    script = f"from harness import RemoteFile\nfrom harness.data.download import fetch_file\nfetch_file({server.file('slow')!r})"
    return subprocess.Popen([sys.executable, "-c", script], preexec_fn=restore_sigint_handler)


def test_concurrent_processes_download_once(server):
    processes = [start_download_process(server), start_download_process(server)]
    assert [process.wait() for process in processes] == [0, 0]
    assert (server.requests, list_downloaded_files()) == (["/slow"], ["file"])


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_interrupted_download_is_cleaned_up(server, signal_number):
    process = start_download_process(server)
    wait_until(list_downloaded_files)
    process.send_signal(signal_number)
    process.wait()
    assert "file" not in list_downloaded_files()
    assert download.fetch_file(server.file("slow")).read_bytes() == BODY
    assert list_downloaded_files() == ["file"]


def test_corrupt_file_is_logged_and_downloaded_again(server, capsys):
    download.fetch_file(server.file("good")).write_text("Too many requests")
    assert download.fetch_file(server.file("good")).read_bytes() == BODY
    assert "set/file failed verification" in capsys.readouterr().err


def test_mirror_url_uses_data_directory_layout(server, monkeypatch):
    monkeypatch.setenv("BENCH_MIRROR", f"{server.url}/copy/")
    download.fetch_file(server.file("absent"))
    assert server.requests == ["/copy/set/file"]


def test_offline_mode_sends_no_requests(server, monkeypatch):
    monkeypatch.setenv("BENCH_OFFLINE", "1")
    with pytest.raises(harness.RunError, match="BENCH_OFFLINE"):
        download.fetch_file(server.file("good"))
    assert server.requests == []


def test_read_only_data_directory_falls_back_to_cache(server, tmp_path):
    Path("data").mkdir(mode=0o555)
    assert download.fetch_file(server.file("good")).is_relative_to(tmp_path / "cache")


def test_download_rejects_path_traversal_and_oversized_file(server, monkeypatch):
    with pytest.raises(harness.InputError, match="outside"):
        download.fetch_file(harness.RemoteFile("../file", f"{server.url}/good"))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    with pytest.raises(harness.InputError, match="limit"):
        download.fetch_file(server.file("good"))
    assert list_downloaded_files() == []
