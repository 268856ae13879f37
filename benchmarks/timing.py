"""Timing of function calls and of subprocesses."""

import os
import statistics
import subprocess
import tempfile
import time
from typing import NamedTuple

import harness
from harness.data.dataset import Dataset


def load_dataset(task):
    return Dataset(harness.Registry().get_task(task))


def time_call(function):
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def time_interleaved(functions, repeat_count):
    """Return each function's median seconds after a warm-up. Interleaving cancels timing drift."""
    rounds = [[time_call(function)[0] for function in functions] for _ in range(repeat_count + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


class ProcessMeasurement(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # including the child processes that it waited for
    peak_megabytes: int
    output: str  # the first million characters

    def __str__(self):
        return (
            f"{self.wall_seconds:.2f} s, {self.cpu_seconds:.2f} CPU s, {self.peak_megabytes:,} MB"
        )


def measure_process(*arguments, cwd=None, **environment):
    """Run a command under GNU time, since a directly forked child inherits this process's peak RSS."""
    with tempfile.NamedTemporaryFile("r") as peak, tempfile.TemporaryFile("w+") as output:
        command = ["/usr/bin/time", "-f", "%U %S %M", "-o", peak.name, *map(str, arguments)]
        streams = {"stdout": output, "stderr": subprocess.PIPE, "text": True}
        seconds, process = time_call(
            lambda: subprocess.run(command, cwd=cwd, env=os.environ | environment, **streams)
        )
        assert process.returncode == 0, process.stderr
        output.seek(0)
        user, system, kilobytes = map(float, peak.read().split())
        return ProcessMeasurement(
            seconds, user + system, int(kilobytes) >> 10, output.read(1 << 20)
        )


def measure_median_process(*arguments, repeat_count=3):
    return sorted(measure_process(*arguments) for _ in range(repeat_count))[repeat_count // 2]
