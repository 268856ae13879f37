"""Lookup and verification of source files, and download of missing or corrupt ones."""

import csv
import itertools
import os
import time
from pathlib import Path

from harness.registry.specs import RemoteFile, resolve_callable
from harness.utils import limits, settings, storage
from harness.utils.errors import InputError, RunError
from harness.utils.logging import logger
from harness.utils.progress import track_progress

RETRY_DELAYS = (1.0, 4.0)  # seconds before the second and third attempts
TIMEOUT = 60  # seconds without a response
_MAX_RETRY_DELAY = 120  # seconds; caps the server's Retry-After header
_NON_RETRYABLE_STATUS_CODES = (400, 401, 403, 404, 410)


class UnavailableError(RunError):
    """A source file has no valid local copy and cannot be downloaded."""


def _get_candidate_paths(file: RemoteFile) -> list[Path]:
    """Return the path in BENCH_DATA, and the cache path used when BENCH_DATA is read-only."""
    if Path(file.path).is_absolute() or ".." in Path(file.path).parts:
        raise InputError(f"The source file path {file.path!r} is outside the data directory")
    return [
        settings.get_data_directory() / file.path,
        settings.get_cache_directory() / "downloads" / file.path,
    ]


def find_local_copies(file: RemoteFile) -> list[Path]:
    return [path for path in _get_candidate_paths(file) if path.is_file()]


def _get_verification_error(file: RemoteFile, path: Path) -> str | None:
    """Return an error message, or None if `path` passes either `file.sha256` or `file.check`."""
    if file.sha256 and storage.compute_file_sha256(path) == file.sha256:
        return None
    if not file.check:
        return "checksum mismatch" if file.sha256 else None
    try:
        resolve_callable(file.check)(path)
    except (*storage.CORRUPT_FILE_ERRORS, csv.Error) as error:
        return f"invalid content ({error})"
    return None


def _is_writable(path: Path) -> bool:
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    # Also check the mode bits: `os.access` lets root write to a read-only directory.
    return os.access(directory, os.W_OK) and bool(directory.stat().st_mode & 0o222)


def fetch_file(file: RemoteFile) -> Path:
    """Return the path of a verified local copy of `file`, downloading it if there is none."""
    errors = {}
    for path in find_local_copies(file):
        if (message := _get_verification_error(file, path)) is None:
            return path
        errors[path] = f"{path} failed verification: {message}. "
    if settings.is_offline():
        reason = "".join(errors.values()) or f"{_get_candidate_paths(file)[0]} is missing. "
        raise UnavailableError(f"{reason}BENCH_OFFLINE disables the download from {file.url}")
    for message in errors.values():
        logger.warning(f"{message}Downloading it again.")
    primary, fallback = _get_candidate_paths(file)
    destination = primary if _is_writable(primary) else fallback
    lock_path = destination.with_name(f".{destination.name}.lock")
    with storage.acquire_file_lock(lock_path, f"downloading {file.path}"):
        if destination.is_file() and not _get_verification_error(file, destination):
            return destination
        if destination.is_file() and destination is primary:  # the user may have put it there
            replacement = destination.with_name(f".{destination.name}.verified")
            _download_from_any(file, replacement, destination)
            _rename_unverified_file(destination)
            replacement.replace(destination)
        else:
            _download_from_any(file, destination, destination)
    return destination


def _rename_unverified_file(path: Path) -> None:
    candidates = (path.with_name(f"{path.name}.unverified-{n}") for n in itertools.count(1))
    backup_path = path.rename(next(itertools.filterfalse(os.path.lexists, candidates)))
    logger.warning(f"Moved the unverified {path} to {backup_path}. Delete it if it is not needed.")


def _download_from_any(file: RemoteFile, output_path: Path, destination: Path) -> None:
    """Download to `output_path`. An error names `destination` as the path for a manual copy."""
    import requests

    mirror, failures = settings.get_mirror_url(), []
    for url in [f"{mirror.rstrip('/')}/{file.path}"] if mirror else [file.url, *file.other_urls]:
        try:
            return _download_with_retries(url, file, output_path)
        except requests.RequestException as error:
            failures.append(f"Cannot download {url}: {error}. ")
    raise UnavailableError(
        f"{''.join(failures)}Put the file at {destination}, or set BENCH_MIRROR to another source."
    )


def _download_with_retries(url: str, file: RemoteFile, destination: Path) -> None:
    import requests

    logger.info(f"Downloading {url}")
    for delay in (*RETRY_DELAYS, None):
        try:
            with storage.write_atomically(destination) as partial_path:
                _download_file(url, partial_path)
                if message := _get_verification_error(file, partial_path):
                    raise requests.RequestException(f"the response failed verification: {message}")
            return
        except requests.RequestException as error:
            status_code = getattr(error.response, "status_code", None)
            if delay is None or status_code in _NON_RETRYABLE_STATUS_CODES:
                raise
            retry_after = getattr(error.response, "headers", {}).get("Retry-After", "")
            if retry_after.isdecimal():
                delay = max(delay, min(int(retry_after), _MAX_RETRY_DELAY))
            logger.warning(f"{error}. Retrying in {delay:.0f} s")
            time.sleep(delay)


def _download_file(url: str, path: Path) -> None:
    import requests

    with requests.get(url, stream=True, timeout=TIMEOUT) as response, path.open("wb") as stream:
        # Not raise_for_status: a bot filter may respond 202 with an empty body.
        if response.status_code != 200:
            raise requests.HTTPError(f"HTTP status {response.status_code}", response=response)
        size = int(response.headers.get("Content-Length", 0))
        with track_progress("Downloading", size) as report:
            for block in response.iter_content(1 << 20):
                if max(size, stream.tell()) > limits.MAX_FILE_BYTES:
                    raise InputError(f"{url}: exceeds the limit of {limits.MAX_FILE_BYTES:,} bytes")
                stream.write(block)
                report(stream.tell(), "")
