"""A Python caller can silence or capture the `harness` logger."""

import logging
import os

import pytest

import harness
from harness.utils import parallel

logger = logging.getLogger("harness")


@pytest.fixture(autouse=True)
def restore_logger():
    level, handlers = logger.level, logger.handlers.copy()
    yield
    logger.setLevel(level)
    logger.handlers[:] = handlers


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr("harness.utils.settings.get_cpu_count", lambda: 2)


def test_error_level_silences_a_run(capfd):
    harness.run("mean", "demo-cv", out="verbose")
    assert "mean" in capfd.readouterr().err
    logger.setLevel(logging.ERROR)
    harness.run("mean", "demo-cv", out="silent")
    assert capfd.readouterr() == ("", "")


def test_handler_captures_messages_instead_of_stderr(caplog, capfd):
    logger.handlers[:] = [caplog.handler]
    harness.run("mean", "demo-cv")
    assert "mean" in caplog.text
    assert {record.name for record in caplog.records} == {"harness"}
    assert capfd.readouterr() == ("", "")


def test_error_level_silences_parallel_jobs(capfd):
    def log_index(index, report):
        harness.logger.warning(f"job {index}")

    parallel.run_jobs(log_index, 2, 2, "Jobs", 0)
    assert sorted(capfd.readouterr().err.splitlines()) == ["job 0", "job 1"]
    logger.setLevel(logging.ERROR)
    parallel.run_jobs(log_index, 2, 2, "Jobs", 0)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "call_in_worker",
    [lambda job: list(harness.map_parallel(job, range(8)))[0], parallel.run_in_helper_process],
    ids=["map", "helper"],
)
def test_persistent_workers_follow_level_changes(call_in_worker, two_cores):
    for level in (logging.ERROR, logging.INFO):
        logger.setLevel(level)
        pid, worker_level = call_in_worker(lambda *_: (os.getpid(), harness.logger.level))
        assert pid != os.getpid() and worker_level == level
