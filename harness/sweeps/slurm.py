"""Executing a sweep's runs as one Slurm job array."""

import math
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.runs.job import RunJob
from harness.sweeps.executors import THREAD_VARIABLES, JobResults
from harness.sweeps.suite import SlurmConfig
from harness.sweeps.worker import Worker
from harness.utils.errors import InputError, RunError
from harness.utils.logging import logger

_INITIAL_POLL_INTERVAL, _MAX_POLL_INTERVAL = 1.0, 30.0  # seconds between squeue calls
_FILE_VISIBILITY_TIMEOUT = 60.0  # seconds for which a network file system may hide a new file


def run_on_slurm(
    jobs: Sequence[RunJob],
    resources: SlurmConfig,
    log_directory: Path,
    timeout_seconds: float | None,
    worker: Worker,
) -> JobResults:
    try:
        import submitit
    except ImportError:
        raise InputError(
            '--executor slurm requires submitit: pip install ".[slurm]" in a matharness clone'
        ) from None
    try:
        executor = submitit.SlurmExecutor(log_directory / "slurm", max_num_timeout=10)
    except RuntimeError as error:
        raise InputError(f"Slurm is not available here: {error}") from error
    thread_exports = [f"export {name}={resources.cpus}" for name in THREAD_VARIABLES]
    parameters = {
        "job_name": "bench",
        "partition": resources.partition,
        "account": resources.account,
        "time": resources.minutes,
        "cpus_per_task": resources.cpus,
        "gpus_per_node": resources.gpus or None,
        "mem": f"{resources.memory_gb}G",
        "array_parallelism": resources.at_once,
        "setup": [*thread_exports, *resources.setup],
        "additional_parameters": build_sbatch_options(resources),
    }
    executor.update_parameters(**{k: v for k, v in parameters.items() if v is not None})
    try:
        submitted = executor.map_array(worker, [job.model_dump_json() for job in jobs])
    except submitit.core.utils.FailedJobError as error:
        raise RunError(f"Slurm rejected the job array: {error}") from error
    array_id = submitted[0].job_id.partition("_")[0]
    logger.info(
        f"Submitted {len(jobs)} runs as Slurm job {array_id}; logs are in {executor.folder}"
    )
    pending_jobs = dict(zip(submitted, jobs, strict=True))
    try:
        yield from _iter_completed_jobs(array_id, pending_jobs, timeout_seconds)
    finally:
        if pending_jobs:
            subprocess.run(["scancel", array_id], check=False)
            logger.warning(
                f"Cancelled Slurm job {array_id}. Repeat the command to resume its runs."
            )


def build_sbatch_options(resources: SlurmConfig) -> dict[str, str | int | bool]:
    """Return the sbatch options, omitting false booleans since switches take no value."""
    options = {"requeue": True, **resources.sbatch}
    options["no-requeue"] = options["requeue"] is False
    return {name: value for name, value in options.items() if value is not False}


def _query_active_tasks(array_job_id: str) -> set[str] | None:
    """Return the ids of the array's pending and running tasks, or None if squeue fails."""
    # submitit queries sacct, which returns nothing on a cluster without accounting.
    query = ["squeue", "--noheader", "--array", "--format=%i", f"--jobs={array_job_id}"]
    process = subprocess.run(query, capture_output=True, text=True, check=False)
    is_expired = "Invalid job id" in process.stderr
    return set(process.stdout.split()) if process.returncode == 0 or is_expired else None


def _iter_completed_jobs(
    array_job_id: str, pending_jobs: dict[Any, RunJob], timeout_seconds: float | None
) -> JobResults:
    """Poll the array, and yield each task's job as it ends, removing it from `pending_jobs`."""
    start_time = time.monotonic()
    last_seen, interval = dict.fromkeys(pending_jobs, start_time), _INITIAL_POLL_INTERVAL
    while pending_jobs and time.monotonic() - start_time < (timeout_seconds or math.inf):
        time.sleep(interval)
        interval = min(1.2 * interval, _MAX_POLL_INTERVAL)
        active_ids = _query_active_tasks(array_job_id)
        for task in list(pending_jobs):
            if task.paths.result_pickle.exists():
                failure = f"Slurm job {task.job_id} failed" if task.exception() else None
            elif active_ids is None or task.job_id in active_ids:
                last_seen[task] = time.monotonic()
                continue
            elif time.monotonic() - last_seen[task] < interval + _FILE_VISIBILITY_TIMEOUT:
                continue
            else:
                failure = f"Slurm job {task.job_id} was cancelled, or hit its memory or time limit"
            yield pending_jobs.pop(task), failure and f"{failure}; see {task.paths.stderr}"
