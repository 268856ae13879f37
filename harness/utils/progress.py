"""Progress reporting on stderr: a live bar on a terminal, periodic log lines otherwise."""

import datetime
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.utils.logging import logger

LOG_INTERVAL_SECONDS = 10.0

ProgressCallback = Callable[[float, str], None]  # (completed units, status text)


@contextmanager
def track_progress(title: str, total: float, start: float = 0) -> Iterator[ProgressCallback]:
    use_bar = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
    with (_render_progress_bar if use_bar else _log_progress)(title, total, start) as report:
        yield report


@contextmanager
def _render_progress_bar(title: str, total: float, start: float) -> Iterator[ProgressCallback]:
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left  {task.fields[status]}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(title, total=total or None, completed=int(start), status="")
        yield lambda completed, status: bar.update(task, completed=completed, status=status)


@contextmanager
def _log_progress(title: str, total: float, start: float) -> Iterator[ProgressCallback]:
    start_time = last_log_time = time.monotonic()

    def report_progress(completed: float, status: str) -> None:
        nonlocal last_log_time
        now = time.monotonic()
        if now - last_log_time >= LOG_INTERVAL_SECONDS and start < completed <= total:
            last_log_time = now
            seconds = round((now - start_time) * (total - completed) / (completed - start))
            remaining = datetime.timedelta(seconds=seconds)
            logger.info(f"{title}: {completed / total:.0%}, {remaining} left  {status}".rstrip())

    yield report_progress
