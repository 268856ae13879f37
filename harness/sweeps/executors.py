"""Executing a sweep's runs locally, in one subprocess each."""

import os
import queue
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from harness.models.devices import has_gpu_driver
from harness.runs.job import RunJob
from harness.utils import settings, storage
from harness.utils.logging import logger

JobResults = Iterator[
    tuple[RunJob, str | None]
]  # (job, error message or None), in completion order

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def _list_gpu_ids(device: str) -> list[str]:
    if device == "cpu" or not has_gpu_driver():
        return []
    import torch

    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


def allocate_resources(
    core_count: int, gpu_ids: Sequence[str], max_concurrency: int | None, job_count: int
) -> list[dict[str, str]]:
    """Return each worker slot's environment: equal thread counts, and GPUs assigned round-robin."""
    slots = min(max_concurrency or len(gpu_ids) or max(1, core_count // 2), core_count, job_count)
    threads = dict.fromkeys(THREAD_VARIABLES, str(core_count // slots))
    return [
        threads | ({"CUDA_VISIBLE_DEVICES": gpu_ids[slot % len(gpu_ids)]} if gpu_ids else {})
        for slot in range(slots)
    ]


def run_locally(
    jobs: Sequence[RunJob],
    max_concurrency: int | None,
    log_directory: Path,
    timeout_seconds: float | None,
) -> JobResults:
    """Run each job in a subprocess, and yield it with its error message when it exits.

    After `timeout_seconds`, running jobs are terminated, and no more results are yielded.
    """
    free_slots: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    gpu_ids = _list_gpu_ids(jobs[0].execution_options.device)
    for slot in allocate_resources(settings.get_cpu_count(), gpu_ids, max_concurrency, len(jobs)):
        free_slots.put(slot)
    children: list[subprocess.Popen[bytes]] = []
    log_directory.mkdir(parents=True, exist_ok=True)

    def run_job(job: RunJob) -> tuple[RunJob, str | None]:
        slot = free_slots.get()
        log_path = log_directory / f"{storage.make_slug(job.describe())}.log"
        logger.info(f"Starting {job.describe()}; its log is {log_path}")
        # -P keeps the working directory, which may contain a user's `harness.py`, off sys.path.
        command = [sys.executable, "-P", "-m", "harness.sweeps.worker", job.model_dump_json()]
        env = os.environ | slot
        try:
            with log_path.open("ab") as stream:
                child = subprocess.Popen(command, stdout=stream, stderr=stream, env=env)
                children.append(child)
                exit_code = child.wait()
        finally:
            free_slots.put(slot)
        if exit_code < 0:
            return job, f"killed by {signal.Signals(-exit_code).name}; see {log_path}"
        last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2].strip()
        return job, f"{last_line}; see {log_path}" if exit_code else None

    with ThreadPoolExecutor(free_slots.qsize()) as threads:
        try:
            futures = [threads.submit(run_job, job) for job in jobs]
            for future in as_completed(futures, timeout_seconds):
                yield future.result()
        except TimeoutError:
            return
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for child in children:
                child.terminate()
