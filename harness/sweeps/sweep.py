"""Executing the unfinished runs of a suite."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from harness.leaderboard.add_results import add_results
from harness.models.devices import check_device
from harness.runs.executor import ExecutionOptions, find_reusable_run
from harness.runs.identity import get_invalidation_reason
from harness.runs.job import RunJob
from harness.runs.plan import Plan, PlannedRun
from harness.runs.run_directory import Run, archive_run, find_runs
from harness.sweeps.executors import run_locally
from harness.sweeps.slurm import run_on_slurm
from harness.sweeps.suite import Suite, iter_run_specs, read_suite
from harness.sweeps.worker import Worker
from harness.utils.errors import InputError, RunError, make_unknown_name_error
from harness.utils.logging import logger
from harness.utils.paths import parse_path


@dataclass(frozen=True)
class SweepJobResult:
    """The result of one run of a sweep.

    Attributes:
        job: The run's spec, seed, fold and execution options.
        status: "done", "predicted" (but not scored), "skipped" (already finished), "missing"
            (not finished) or "failed".
        detail: The run directory, or the error message of a failed run.
        is_on_leaderboard: Whether the leaderboard had a valid result before the sweep.
        replaced_paths: The damaged or stale leaderboard results that this run replaces.
    """

    job: RunJob
    status: Literal["done", "predicted", "skipped", "missing", "failed"]
    detail: str
    is_on_leaderboard: bool = False
    replaced_paths: tuple[Path, ...] = ()


def _iter_leaderboard_runs(suite: Suite) -> Iterator[Run]:
    for path in find_runs(Path(suite.board, "results")) if suite.board else ():
        try:
            yield Run.open(path)
        except InputError as error:
            logger.warning(f"{error}\nIgnoring this result.")


def _is_result_valid(planned_run: PlannedRun, result: Run, refresh: bool) -> bool:
    """Check the checksums of `result`. A code change invalidates it only with `refresh`."""
    try:
        result.verify_table_checksums()
    except InputError as error:
        logger.warning(f"{error}\nRunning it again.")
        return False
    plan = planned_run.plan
    return not (refresh and get_invalidation_reason(plan.dependencies, result.record.provenance))


def _get_job_status(
    planned_run: PlannedRun,
    leaderboard_runs: Sequence[Run],
    execution_options: ExecutionOptions,
    refresh: bool,
) -> SweepJobResult:
    job = RunJob.from_run(planned_run, execution_options)
    matches = [result for result in leaderboard_runs if planned_run.has_same_key(result)]
    for result in matches:
        if _is_result_valid(planned_run, result, refresh):
            return SweepJobResult(job, "skipped", str(result.path), is_on_leaderboard=True)
    output_directory = execution_options.output_directory
    directory = str(output_directory / planned_run.get_relative_path(output_directory))
    replaced_paths = tuple(result.path for result in matches)
    if find_reusable_run(planned_run, execution_options) is None:
        return SweepJobResult(job, "missing", directory, replaced_paths=replaced_paths)
    return SweepJobResult(job, "skipped", directory, replaced_paths=replaced_paths)


def get_suite_status(
    suite: Suite, output_directory: Path, refresh: bool = False, score: bool = True
) -> list[SweepJobResult]:
    """Return the status of each run. Planning also warms the cache before the workers start."""
    results, leaderboard_runs = {}, list(_iter_leaderboard_runs(suite))
    options = ExecutionOptions(output_directory, suite.device, score)
    for spec, seeds in iter_run_specs(suite):
        try:
            for run in Plan(spec).create_runs(seeds):
                key = str(run.get_relative_path(output_directory))
                results[key] = _get_job_status(run, leaderboard_runs, options, refresh)
        except (InputError, RunError) as error:
            message = " ".join(str(error).split())
            for seed in seeds:
                job = RunJob(spec=spec, execution_options=options, seed=seed)
                results[job.model_dump_json()] = SweepJobResult(job, "failed", message)
    return list(results.values())


def _add_to_leaderboard(job_result: SweepJobResult, suite: Suite) -> SweepJobResult:
    """Add a finished run. Return `job_result`, or a failure if the leaderboard rejects the run."""
    if suite.board and not job_result.is_on_leaderboard and Run.open(job_result.detail).metrics:
        try:
            (added,) = add_results([job_result.detail], board=suite.board, plugins=suite.plugins)
        except RunError as error:
            logger.warning(str(error))
            return SweepJobResult(job_result.job, "failed", " ".join(str(error).split()))
        for path in set(job_result.replaced_paths) - {added}:
            archive = archive_run(
                path, Path(suite.board), job_result.job.execution_options.output_directory
            )
            logger.info(f"Moved {path} to {archive}")
    return job_result


def sweep(
    suite: str | Path,
    *,
    executor: str = "local",
    jobs: int | None = None,
    out: str | Path = "runs",
    dry_run: bool = False,
    refresh: bool = False,
    score: bool = True,
    minutes: float | None = None,
) -> list[SweepJobResult]:
    """Execute the unfinished runs of a suite, in its order. A failed run does not stop the others.

    Args:
        suite: The path of a TOML suite file.
        executor: "local" or "slurm".
        jobs: The number of concurrent local runs, at most one per core. The default is one per
            GPU, or one per two cores without a GPU.
        out: The output directory. Logs are written to its `_logs` subdirectory.
        dry_run: Return the status of each run without executing any.
        refresh: Also rerun and replace leaderboard results whose code has changed.
        score: If False, stop each run after it has predicted.
        minutes: The timeout of the sweep. Runs that are unfinished by then stay "missing".

    Returns:
        One result per seed and fold, with `job`, `status` ("done", "predicted", "skipped",
        "missing" or "failed") and `detail` (the run directory or the error message).

    Raises:
        InputError: The suite, its device or `executor` is invalid, or Slurm is unavailable.
        RunError: Slurm rejected the job array.
    """
    if executor not in ("local", "slurm"):
        raise make_unknown_name_error("executor", executor, ("local", "slurm"))
    out = parse_path(out, "out")
    config, log_directory = read_suite(Path(suite)), out / "_logs"
    if executor == "local" and not dry_run:
        check_device(config.device)
    results = get_suite_status(config, out, refresh, score)
    if dry_run:
        return results
    results = [_add_to_leaderboard(r, config) if r.status == "skipped" else r for r in results]
    indices = {id(r.job): index for index, r in enumerate(results) if r.status == "missing"}
    if missing := [results[index].job for index in indices.values()]:
        timeout_seconds = minutes and 60 * minutes
        if executor == "local":
            finished = run_locally(missing, jobs, log_directory, timeout_seconds)
        else:
            finished = run_on_slurm(missing, config.slurm, log_directory, timeout_seconds, Worker())
        for count, (job, failure) in enumerate(finished, start=1):
            index = indices[id(job)]
            log = logger.warning if failure else logger.info
            log(f"[{count}/{len(missing)}] {job.describe()}: {failure or 'done'}")
            if failure:
                results[index] = SweepJobResult(job, "failed", failure)
            elif not score:
                results[index] = replace(results[index], status="predicted")
            else:
                results[index] = _add_to_leaderboard(replace(results[index], status="done"), config)
    return results
