"""The decision whether a run may be published on the leaderboard, or in an export format."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.evaluation.verification import RunVerifier, VerifiedRun
from harness.registry.manager import Registry
from harness.runs.fine_tuning import load_parent_info
from harness.runs.run_directory import Run, resolve_run_directories
from harness.utils.errors import InputError, RunError, format_error_list
from harness.utils.logging import logger


@dataclass(frozen=True)
class Destination:
    """A leaderboard on which runs are published."""

    title: str
    export_format: str | None = None  # the key in a task's `export_names`; None for our leaderboard


LEADERBOARD = Destination("the leaderboard")


def check_publishable(
    results: Sequence[VerifiedRun], destination: Destination, registry: Registry
) -> None:
    """Check that all `results` may be published at `destination`.

    Raises:
        InputError: A run does not cover the test set of one of the destination's benchmarks.
        RunError: A run's test labels may have leaked into training, or the destination does not
            accept its external training data.
    """
    if destination.export_format:
        check_split_leaks(results, destination)
        for result in results:
            _check_benchmark_coverage(result, destination)
    errors = [
        f"{result.run.path}: {reason}"
        for result in results
        for reason in _iter_rejection_reasons(result, destination, registry)
    ]
    _raise_for_rejections(errors, destination)


def check_split_leaks(results: Sequence[VerifiedRun], destination: Destination) -> None:
    """Reject new submissions whose split leaked. Results already on a leaderboard get a caveat."""
    errors = [f"{result.run.path}: {result.split_leak}" for result in results if result.split_leak]
    _raise_for_rejections(errors, destination)


def _raise_for_rejections(errors: list[str], destination: Destination) -> None:
    if errors:
        title = f"These runs are rejected for {destination.title}"
        raise RunError(format_error_list(title, errors))


def _check_benchmark_coverage(result: VerifiedRun, destination: Destination) -> None:
    task, record = result.split.dataset.task, result.run.record
    if destination.export_format not in task.export_names or record.split != task.splits[0]:
        raise InputError(
            f"{record.task} with the split {record.split} is not a {destination.title} benchmark"
        )
    total = record.coverage.test.total
    if missing_count := total - (len(result.predictions.ids) if record.eval == "test" else 0):
        raise InputError(
            f"A submission requires every test id, but {result.run.path} lacks {missing_count:,} of {total:,}"
        )


def _iter_rejection_reasons(
    result: VerifiedRun, destination: Destination, registry: Registry
) -> Iterator[str]:
    task, record = result.split.dataset.task, result.run.record
    parent = load_parent_info(result.run, registry, result.split.dataset, result.predictions.ids)
    if parent and not parent.is_free_of_overlap:
        yield f"its parent may have trained on, or been validated on, its test rows. {parent.describe()}"
    # Our leaderboard lists such a score without a rank. A submission cannot mark it.
    if record.scored_on_training_data and destination.export_format:
        yield "it was scored on its training rows"
    rejected_names = task.export_rejected_data.get(destination.export_format or "", ())
    for source in record.outside_data:
        if _contains_any(source, task.given_away_by):
            yield f"its external training data {source} contains the labels of {task.name}"
        elif _contains_any(source, rejected_names):
            yield (
                f"{destination.title} does not accept pretraining on a benchmark's materials, and "
                f"this run used {source}. Use a model, preset or parent without that data."
            )


def _normalize_name(name: str) -> str:
    """Drop case, hyphens and underscores, in which the spellings of a data set's name differ."""
    return name.casefold().replace("-", "").replace("_", "")


def _contains_any(text: str, substrings: Iterable[str]) -> bool:
    return any(_normalize_name(substring) in _normalize_name(text) for substring in substrings)


def load_eligible_runs(
    paths: Iterable[str | Path | Run], verifier: RunVerifier
) -> list[VerifiedRun]:
    """Verify the runs under `paths` for the leaderboard, skipping those without a test score.

    Raises:
        InputError: A path contains no finished run, or no run has a test score.
        RunError: A run fails verification, or its test labels may have leaked into training.
    """
    results = verifier.verify_all(_select_tested_runs(paths))
    check_publishable(results, LEADERBOARD, verifier.registry)
    return results


def _select_tested_runs(paths: Iterable[str | Path | Run]) -> list[Path | Run]:
    tested: list[Path | Run] = []
    untested: list[Path | Run] = []
    for path in resolve_run_directories(paths):
        try:
            run = Run.open(path)
        except InputError:
            tested.append(path)  # `verify_all` reports it together with the other errors
            continue
        (tested if run.metrics else untested).append(run)
    reason = "with --eval val or --fit-all have no test score"
    if not tested:
        title = f"Runs {reason}, and cannot be added to the leaderboard"
        directories = [str(path) for path in resolve_run_directories(untested)]
        raise InputError(format_error_list(title, directories))
    if untested:
        logger.warning(f"Skipping {len(untested)} runs: runs {reason}")
    return tested
