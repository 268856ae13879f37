"""Worker processes: a parallel `map`, long jobs with progress, and an isolated helper process."""

import math
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from harness.utils import settings
from harness.utils.errors import RunError
from harness.utils.logging import logger
from harness.utils.progress import ProgressCallback, track_progress

_MIN_JOBS_PER_PROCESS = 4  # a process takes about as long to start as two jobs take
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def initialize_worker(parent_pid: int, working_directory: Path, log_level: int) -> None:
    """Adopt the parent's directory and log level, ignore SIGINT, and exit if the parent dies."""

    def wait_for_parent_exit() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    os.chdir(working_directory)
    logger.setLevel(log_level)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent_exit, daemon=True).start()


def _get_initializer_arguments() -> tuple[int, Path, int]:
    return os.getpid(), Path.cwd(), logger.getEffectiveLevel()


@contextmanager
def wrap_terminated_worker_errors() -> Iterator[None]:
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    try:
        yield
    except TerminatedWorkerError:
        raise RunError(
            "A worker process was killed, probably because it ran out of memory. Rerun the "
            "command to resume; OMP_NUM_THREADS=1 disables worker processes."
        ) from None


def map_parallel[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job]
) -> Iterator[Result]:
    """Apply `function` to each job, in worker processes if there are at least 8 jobs and 2 cores.

    Args:
        function: A picklable function of one job.
        jobs: Picklable arguments. Each call should take a few tenths of a second.

    Yields:
        The results, in the order of `jobs`.

    Raises:
        RunError: A worker process was killed.
    """
    cores = settings.get_cpu_count()
    if cores == 1 or len(jobs) < 2 * _MIN_JOBS_PER_PROCESS:
        yield from map(function, jobs)
        return
    from joblib import Parallel, delayed

    workers = Parallel(
        min(cores, len(jobs) // _MIN_JOBS_PER_PROCESS),
        return_as="generator",
        max_nbytes=None,
        initializer=initialize_worker,
        initargs=_get_initializer_arguments(),  # workers are reused only while these are equal
    )
    with wrap_terminated_worker_errors():
        yield from workers(map(delayed(function), jobs))


def _create_pool(worker_count: int, thread_count: int) -> Any:
    from joblib.externals.loky import ProcessPoolExecutor

    env = dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count))
    return ProcessPoolExecutor(
        worker_count, initializer=initialize_worker, initargs=_get_initializer_arguments(), env=env
    )


def _run_with_progress[Result](
    job: Callable[[int, ProgressCallback], Result], index: int, progress_path: Path
) -> Result:
    progress = np.memmap(progress_path, float, "r+")
    return job(index, lambda units, status: progress.put(index, units))


def compute_worker_count(job_count: int, cores: int) -> int:
    """Return a worker count that leaves no core idle: 3 jobs on 2 cores get 3 workers."""
    return math.ceil(job_count / max(1, job_count // cores))


def run_jobs[Result](
    job: Callable[[int, ProgressCallback], Result],
    job_count: int,
    cores: int,
    title: str,
    units: float,
) -> list[Result]:
    """Run `job(index, report)` for each index in `range(job_count)`, dividing `cores` among workers.

    Each job reports up to `units` of work to one shared progress bar; `units=0` disables the bar.
    """
    worker_count = compute_worker_count(job_count, cores)
    bar = track_progress(title, job_count * units) if units else nullcontext(lambda *_: None)
    with tempfile.TemporaryDirectory() as directory, bar as report, wrap_terminated_worker_errors():
        progress = np.memmap(path := Path(directory, "progress"), float, "w+", shape=job_count)
        pool = _create_pool(worker_count, max(1, cores // worker_count))
        try:
            futures = [
                pool.submit(_run_with_progress, job, index, path) for index in range(job_count)
            ]
            while True:
                finished, running = wait(futures, 0.25, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                if not running:
                    return [future.result() for future in futures]
                report(float(progress.sum()), "")
        finally:
            pool.shutdown(kill_workers=True)


@cache
def _get_helper_pool() -> Any:
    return _create_pool(1, settings.get_cpu_count())


def _call_with_log_level(log_level: int, function: Callable[..., Any], *arguments: Any) -> Any:
    logger.setLevel(log_level)
    return function(*arguments)


def run_in_helper_process[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` in a persistent process that imports only the modules that its calls need."""
    # The log level may have changed since the process started.
    pool, level = _get_helper_pool(), logger.getEffectiveLevel()
    try:
        result: Result = pool.submit(_call_with_log_level, level, function, *arguments).result()
    except BaseException:
        pool.shutdown(kill_workers=True)
        _get_helper_pool.cache_clear()
        raise
    return result
