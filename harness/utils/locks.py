"""Inter-process locks that are recovered if their holder is killed.

A lock is an `flock`, which the operating system releases. On a file system without `flock` it is a
lease: a marker file that the holder renews, and that another process takes over if the holder has
died on the same host, or has not renewed it for `LEASE_SECONDS`.
"""

import errno
import time
from pathlib import Path
from typing import Self

import filelock

from harness.utils.errors import RunError

LEASE_SECONDS = 120.0  # twice the time for which NFS caches a file's attributes by default

_MAX_CLOCK_SKEW_SECONDS = 300.0  # between this host and the file server
_UNSUPPORTED_ERRORS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP}


def _get_lease_path(lock_path: Path) -> Path:
    return lock_path.with_name(f"{lock_path.name}.lease")


def _create_lease(lock_path: Path) -> filelock.SoftFileLease:
    return filelock.SoftFileLease(
        _get_lease_path(lock_path),
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / 12,
    )


class ProcessLock:
    """A reentrant lock on `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # filelock's own fallback covers only ENOSYS, and never recovers from another host's crash.
        self._lock: filelock.BaseFileLock = filelock.FileLock(path, fallback_to_soft=False)

    def acquire(self, timeout_seconds: float = -1) -> bool:
        """Return whether the lock was acquired. A negative `timeout_seconds` waits indefinitely."""
        try:
            self._lock.acquire(timeout_seconds)
        except filelock.Timeout:
            return False
        except OSError as error:
            is_lease = isinstance(self._lock, filelock.SoftFileLease)
            if is_lease or error.errno not in _UNSUPPORTED_ERRORS:
                raise
            self._lock = _create_lease(self.path)
            return self.acquire(timeout_seconds)
        return True

    def check_held(self) -> None:
        """Raise RunError if the lease was taken over, as after a long suspension of this process."""
        lock = self._lock
        if isinstance(lock, filelock.SoftFileLease) and not lock.is_lock_held_by_us:
            raise RunError(
                f"Lost the lock {self.path}: its lease was deleted, or was not renewed for "
                f"{LEASE_SECONDS:g} s. Repeat the command to resume."
            )

    def release(self) -> None:
        self._lock.release()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *exception_details: object) -> None:
        self.release()


def _is_lease_live(lock_path: Path) -> bool:
    """Judge by the marker's age, since observing a remote holder's renewals takes minutes."""
    try:
        age_seconds = time.time() - _get_lease_path(lock_path).stat().st_mtime
    except FileNotFoundError:
        return False
    return age_seconds < LEASE_SECONDS + _MAX_CLOCK_SKEW_SECONDS


def is_locked(lock_path: Path) -> bool:
    """Return without waiting whether a process holds the lock, or its lease from any host."""
    try:
        if _is_lease_live(lock_path):
            with _create_lease(lock_path).acquire(timeout=0.1):  # takes over a dead local holder's
                return False
        if not lock_path.exists():
            return False
        with filelock.FileLock(lock_path, blocking=False, fallback_to_soft=False):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # a read-only directory, or no `flock`
        return _is_lease_live(lock_path)


def find_locks(directory: Path) -> set[Path]:
    """Find the paths of the locks in `directory`, including those that have only a lease."""
    leased = {path.with_suffix("") for path in directory.glob("*.lock.lease")}
    return {*directory.glob("*.lock"), *leased}
