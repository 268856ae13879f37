"""Settings from environment variables."""

import os
from pathlib import Path

import platformdirs


def _resolve_directory(environment_variable: str, default_name: str) -> Path:
    default = platformdirs.user_cache_path("matharness") / default_name
    return Path(os.environ.get(environment_variable) or default).expanduser()


def get_data_directory() -> Path:
    """Return the directory of source files, under their upstream names. It may be read-only."""
    return _resolve_directory("BENCH_DATA", "data")


def get_cache_directory() -> Path:
    """Return the directory of derived data. It is safe to delete or to copy to another machine."""
    return _resolve_directory("BENCH_CACHE", "cache")


def is_offline() -> bool:
    return os.environ.get("BENCH_OFFLINE", "").lower() not in ("", "0", "false", "no")


def get_mirror_url() -> str | None:
    return os.environ.get("BENCH_MIRROR") or None


def get_cpu_count() -> int:
    """Return the number of cores that this process should use.

    Returns:
        The size of the CPU affinity mask, capped by OMP_NUM_THREADS, and at least 1. Sweeps set
        that variable to divide the cores among their jobs.
    """
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(available or 1, int(limit))) if limit.isdigit() else available or 1
