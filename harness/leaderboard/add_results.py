"""`bench leaderboard add`: copying verified runs into a leaderboard directory."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from harness.evaluation.eligibility import LEADERBOARD, check_split_leaks, load_eligible_runs
from harness.evaluation.entries import are_same_entry, compute_variant_hash
from harness.evaluation.verification import RunVerifier, VerifiedRun
from harness.provenance import cache
from harness.registry.manager import Plugin
from harness.runs import run_directory
from harness.runs.run_directory import Run
from harness.runs.user_files import copy_user_files
from harness.utils import settings, storage
from harness.utils.errors import InputError
from harness.utils.paths import parse_path

_TABLE_NAMES = (run_directory.PREDICTIONS_FILE, run_directory.IDS_FILE, run_directory.CURVE_FILE)
_RESULT_FILE_NAMES = {
    run_directory.RECORD_FILE,
    run_directory.WORKING_DIRECTORY_FILE,
    *_TABLE_NAMES,
    *(f"{name}.gz" for name in _TABLE_NAMES),
}


def lock_leaderboard(leaderboard_directory: Path) -> AbstractContextManager[None]:
    """Return the leaderboard's write lock. It is in the cache, to keep it out of version control."""
    digest = storage.compute_digest(str(leaderboard_directory.resolve()))
    lock_path = settings.get_cache_directory() / "boards" / f"{digest}.lock"
    return cache.acquire_lock(lock_path, f"writing to {leaderboard_directory}")


def _get_result_directory(run: Run, leaderboard_directory: Path) -> Path:
    """Return the directory of an existing copy of `run`, or else a new one that is unique to it."""
    record, variant = run.record, compute_variant_hash(run.record)
    names = (record.task, record.model, record.preset, record.split)
    relative_path = run_directory.build_run_path(*names, variant, record.seed, record.fold)
    directory = leaderboard_directory / "results" / relative_path
    for path in run_directory.find_sibling_runs(directory, record.fold):
        with suppress(InputError):
            if are_same_entry(Run.open(path).record, record):
                return path
    return directory


def _has_saved_model(directory: Path) -> bool:
    return (directory / run_directory.MODEL_DIRECTORY).exists()


def _check_replaceable(run: Run, directory: Path) -> None:
    if _has_saved_model(directory) and Run.open(directory).record != run.record:
        raise InputError(
            f"Adding {run.path} would replace {directory}, which is a run with a saved model. "
            "Move it, or change --board."
        )


def _copy_result(result: VerifiedRun, leaderboard_directory: Path) -> Path:
    run, directory = result.run, _get_result_directory(result.run, leaderboard_directory)
    if _has_saved_model(directory):  # it is this run, or a complete copy of it
        return directory
    with storage.write_atomically(directory) as partial:
        record_text = storage.read_text(run.path / run_directory.RECORD_FILE)
        storage.write_text(partial / run_directory.RECORD_FILE, record_text)
        for name in _TABLE_NAMES:
            storage.write_text(partial / f"{name}.gz", run.read_verified_text(name))
        if run.record.origin.has_files:
            run_directory.record_working_directory(partial, directory, result.working_directory)
        copy_user_files(directory, partial, _RESULT_FILE_NAMES)
    return directory


def add_results(
    runs: Iterable[str | Path | Run],
    *,
    board: str | Path = "leaderboard",
    plugins: Sequence[Plugin] = (),
) -> list[Path]:
    """Verify runs, and copy them without their models into the leaderboard's `results` directory.

    Runs without a test score are skipped. Nothing is copied if any run is rejected.

    Args:
        runs: Runs, run directories, or directories that contain runs.
        board: The leaderboard directory.
        plugins: Paths of plugin files, or specs, to register.

    Returns:
        The directory of each copy.

    Raises:
        InputError: A path is empty or contains no finished run, no run has a test score, or a copy
            would replace another run's saved model.
        RunError: A run fails verification, or its test labels may have leaked into training through
            its split, a parent run or external training data.
    """
    board = parse_path(board, "board")
    results = load_eligible_runs(runs, RunVerifier(plugins))
    check_split_leaks(results, LEADERBOARD)
    with lock_leaderboard(board):
        for result in results:
            _check_replaceable(result.run, _get_result_directory(result.run, board))
        return [_copy_result(result, board) for result in results]
