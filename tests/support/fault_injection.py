"""Run a command in a child process, and inject a fault before its nth file system write."""

import errno
import functools
import itertools
import multiprocessing.forkserver
import os
import re
import signal
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.cli import main
from helpers import restore_sigint_handler

FAULTS = ("kill", "ctrl-c", "full disk")
_SIGNALS = {"kill": signal.SIGKILL, "ctrl-c": signal.SIGINT}
_FAULT_LOG_PREFIX = "Fault injected at  "

_FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")


@functools.cache
def _start_forkserver():
    """Start a fork server with preloaded modules, so that each child starts in milliseconds."""
    _FORKSERVER_CONTEXT.set_forkserver_preload(["preload"])
    directories = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(directories))
        multiprocessing.forkserver.ensure_running()


class FaultResult(NamedTuple):
    path: str
    exit_code: int
    log: str


def _get_modified_path(event, arguments):
    if event == "open" and arguments[2] & os.O_CREAT or event in ("os.remove", "os.rmdir"):
        return arguments[0]
    return arguments[1] if event == "os.rename" else None


def _run_child(cli_arguments, fault, fault_step, excluded_pattern, environment, log_path):
    os.environ.update(environment)
    sys.dont_write_bytecode = True
    sys.stdout = sys.stderr = Path(log_path).open("w", buffering=1)  # noqa: SIM115
    steps, is_injected = itertools.count(), False
    disk_full_error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def inject_fault(event, arguments):
        nonlocal is_injected
        if (path := _get_modified_path(event, arguments)) is None:
            return
        if not is_injected:
            is_excluded = excluded_pattern and re.search(excluded_pattern, str(path))
            if is_excluded or next(steps) < fault_step:
                return
            is_injected = True
            print(f"{_FAULT_LOG_PREFIX}{path}")
            if fault not in _SIGNALS:
                raise disk_full_error
            signal.raise_signal(_SIGNALS[fault])
        elif fault not in _SIGNALS and event == "open" and not str(path).endswith(".lock"):
            raise disk_full_error  # the disk stays full, but removal and renaming still succeed

    restore_sigint_handler()
    sys.addaudithook(inject_fault)
    main(cli_arguments)


def run_with_fault(cli_arguments, fault, fault_step, excluded_pattern=""):
    """Inject `fault` at write number `fault_step`, or return None if the command has fewer writes.

    Writes to paths that match `excluded_pattern` are not counted.
    """
    _start_forkserver()
    with tempfile.NamedTemporaryFile("r") as file:
        arguments = (list(cli_arguments), fault, fault_step, excluded_pattern, dict(os.environ))
        process = _FORKSERVER_CONTEXT.Process(target=_run_child, args=(*arguments, file.name))
        process.start()
        process.join()
        log = file.read()
    if _FAULT_LOG_PREFIX not in log:
        assert process.exitcode == 0, log
        return None
    return FaultResult(
        log.partition(_FAULT_LOG_PREFIX)[2].partition("\n")[0], process.exitcode, log
    )
