"""`harness.tune`, which implements `bench tune`."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from harness.data.splitting.folds import Fold
from harness.models.devices import check_device, select_device
from harness.registry.specs import ModelSpec
from harness.runs.api import execute_runs
from harness.runs.executor import (
    ExecutionOptions,
    can_resume,
    find_reusable_run,
    initialize_work_directory,
)
from harness.runs.job import RunJob
from harness.runs.plan import Plan, PlannedRun
from harness.runs.request import Request, RequestArguments, RunArguments, TaskLike
from harness.runs.run_directory import Run, archive_run, get_lock_path
from harness.runs.spec import SearchConfig, SearchResult, cache_custom_task
from harness.runs.training import prepare_run
from harness.runs.user_files import JOURNAL_FILE, remove_work_directory
from harness.sweeps.slurm import run_on_slurm
from harness.sweeps.suite import SlurmConfig
from harness.sweeps.worker import Worker
from harness.tuning.inner_cv import InnerRun, build_trial_steps
from harness.tuning.result import TuningResult
from harness.tuning.sampler import MAX_TRIAL_COUNT, SearchSpaceSampler
from harness.tuning.study import FoldSearch, get_search_directory
from harness.tuning.worker import run_search_worker, run_trials
from harness.utils import settings, storage
from harness.utils.errors import InputError, RunError, make_unknown_name_error
from harness.utils.logging import logger
from harness.utils.parallel import run_jobs
from harness.utils.progress import ProgressCallback
from harness.utils.validation import validate_config

if TYPE_CHECKING:
    from pandas import DataFrame

_DEFAULT_TRIAL_COUNT = 30


class _WorkerPool:
    """Executes trials and final runs, in local processes or as Slurm jobs."""

    def __init__(
        self, options: ExecutionOptions, jobs: int | None, executor: str, slurm: Mapping[str, Any]
    ) -> None:
        if executor not in ("local", "slurm"):
            raise make_unknown_name_error("executor", executor, ("local", "slurm"))
        if jobs is not None and jobs < 1:
            raise InputError(f"--jobs must be at least 1, got {jobs}")
        if executor == "local":
            if slurm:
                raise InputError("--slurm requires --executor slurm")
            check_device(options.device)
        self.execution_options, self.job_count = options, jobs
        self.slurm = validate_config(SlurmConfig, slurm, "--slurm") if executor == "slurm" else None

    def run_search(self, search_job: RunJob, studies: Sequence[FoldSearch]) -> None:
        plan, device = studies[0].outer_run.plan, self.execution_options.device
        max_trials = sum(study.max_trial_count for study in studies)
        if self.slurm:
            jobs = [search_job] * min(self.job_count or 8, max_trials)
            self.submit_jobs(jobs, Worker(run_search_worker))
            return
        cores = settings.get_cpu_count()
        # Other processes cannot import a model or task that is defined inline.
        if not plan.inline_specs and not plan.fallback_code_hash:
            default_count = cores if cores == 1 or select_device(device) == "cpu" else 1
            if (workers := min(self.job_count or default_count, max_trials)) > 1:

                def run_worker(index: int, report: ProgressCallback) -> None:
                    run_search_worker(search_job)

                run_jobs(run_worker, workers, max(cores, workers), "Searching", 0)
        for study in studies:
            while not study.is_finished():
                study.wait_for_running_trials()
                run_trials(study, device)

    def submit_jobs(self, jobs: Sequence[RunJob], worker: Worker) -> list[str]:
        """Run `jobs` on Slurm, and return the error messages of those that fail."""
        assert self.slurm is not None
        # A requeued job must resume from its checkpoint, which `force` would discard.
        options = replace(self.execution_options, force=False)
        jobs = [job.model_copy(update={"execution_options": options}) for job in jobs]
        results = run_on_slurm(jobs, self.slurm, options.output_directory / "_logs", None, worker)
        failures = [message for _, message in results if message]
        for failure in failures:
            logger.warning(failure)
        return failures

    def execute_runs(self, runs: Sequence[PlannedRun]) -> list[Run]:
        if not self.slurm:
            return execute_runs(runs, self.execution_options)
        # Open the finished runs directly, since the local device may differ from the nodes'.
        if self.submit_jobs(
            [RunJob.from_run(run, self.execution_options) for run in runs], Worker()
        ):
            raise RunError("Some folds did not finish. Repeat the command to retry them.")
        directory = self.execution_options.output_directory
        return [Run.open(directory / run.get_relative_path(directory)) for run in runs]


def _build_search_config(
    trials: int | None, minutes: float | None, grid: Mapping[str, Iterable[Any]]
) -> SearchConfig:
    if trials is not None and minutes is not None:
        raise InputError("--trials and --minutes are mutually exclusive")
    if trials is None and minutes is None and not grid:
        trials = _DEFAULT_TRIAL_COUNT
    try:
        # `item` converts a NumPy scalar.
        text = json.dumps({key: list(grid[key]) for key in grid}, default=methodcaller("item"))
    except (TypeError, AttributeError):
        raise InputError(f"grid must map options to lists of JSON values, got {grid!r}") from None
    fields = {"trials": trials, "minutes": minutes, "grid": json.loads(text)}
    search = validate_config(SearchConfig, fields, "The search")
    if (search.trials or 0) > MAX_TRIAL_COUNT:
        raise InputError(f"--trials must be at most {MAX_TRIAL_COUNT:,}, got {search.trials:,}")
    return search


def _open_studies(
    plan: Plan, folds: Sequence[int | None], execution_options: ExecutionOptions
) -> list[FoldSearch]:
    assert plan.spec.search is not None
    search_plan, output_directory = plan.copy_without_budget(), execution_options.output_directory
    space, studies = SearchSpaceSampler(search_plan), list[FoldSearch]()
    for outer_run in (PlannedRun(search_plan, 0, fold) for fold in folds):
        directory = get_search_directory(outer_run, output_directory)
        with storage.acquire_file_lock(get_lock_path(directory), f"opening {directory}"):
            if execution_options.force or not can_resume(outer_run, directory):
                if not studies:
                    space.check_grid()
                    plan.dataset.check_bounds()
                if (directory / JOURNAL_FILE).exists() and not execution_options.force:
                    archive = archive_run(directory, output_directory)
                    reason = "its data or code has changed"
                    logger.info(f"Moved the search in {directory} to {archive}: {reason}")
                initialize_work_directory(outer_run, directory)
            studies.append(FoldSearch(outer_run, space, plan.spec.search, output_directory))
    return studies


def _cache_features(study: FoldSearch) -> None:
    """Featurize all rows on all cores, so that an invalid row is reported once and fails no trial."""
    run = study.outer_run
    fold = build_trial_steps(run, allow_low_fidelity=False)[0].inner_fold
    all_rows = Fold(sorted({*fold.train, *fold.test}), fold.test, fold.test)
    prepare_run(InnerRun(run.plan, run.seed, run.fold, inner_fold=all_rows))


def _get_search_result(study: FoldSearch) -> SearchResult:
    if not study.is_finished():
        raise RunError("The search was interrupted. Repeat the command to resume it.")
    trials = study.get_trial_results()
    if (best := study.get_best_trial()) is None:
        remove_work_directory(study.directory)  # so that repeating the command retries the trials
        raise RunError(f"All {len(trials)} trials failed. First error: {trials[0].error}")
    return SearchResult(options=best.options, trials=len(trials))


def _format_final_command(
    plan: Plan,
    search_result: SearchResult,
    seeds: Sequence[int],
    execution_options: ExecutionOptions,
) -> str:
    defaults = plan.model_config.options
    changed = {key: value for key, value in search_result.options.items() if value != defaults[key]}
    options = plan.spec.options | changed
    update = {"options": options, "after_trials": search_result.trials, "search": None}
    flags = []
    if execution_options.output_directory != Path("runs"):
        flags += ["--out", str(execution_options.output_directory)]
    if execution_options.device != "auto":
        flags += ["--device", execution_options.device]
    command = plan.spec.model_copy(update=update).format_command(seeds)
    return f"{command} {shlex.join(flags)}".rstrip()


@cache_custom_task()
def search_and_run(
    model: str | ModelSpec,
    task: TaskLike | None,
    trials: int | None,
    minutes: float | None,
    grid: Mapping[str, Iterable[Any]] | None,
    jobs: int | None,
    executor: str,
    slurm: Mapping[str, Any] | None,
    **arguments: Unpack[RequestArguments],
) -> TuningResult:
    run_only = RunArguments.__optional_keys__ - RequestArguments.__optional_keys__
    if unknown := arguments.keys() & run_only:
        raise InputError(f"Unknown argument {min(unknown)!r}")
    request = Request(task, **arguments)
    seeds, fold, options = request.seeds, request.fold, request.execution_options
    pool = _WorkerPool(options, jobs, executor, slurm or {})
    plan = request.create_plan(model, search=_build_search_config(trials, minutes, grid or {}))
    if pool.slurm and (plan.inline_specs or plan.fallback_code_hash):
        raise InputError("--executor slurm cannot import a model or task that is defined inline")
    runs = plan.create_runs(seeds, fold)
    studies = _open_studies(plan, list(dict.fromkeys(run.fold for run in runs)), options)
    # Runs record their fold's best options, so they are reusable even if the search was deleted.
    reusable = {run: find_reusable_run(run, options) for run in runs if run.fold is not None}
    missing_folds = {run.fold for run in runs if not reusable.get(run)}
    required = [study for study in studies if study.outer_run.fold in missing_folds]
    if pending := [study for study in required if not study.is_finished()]:
        for study in pending:
            _cache_features(study)
        pool.run_search(RunJob(spec=plan.spec, execution_options=options, fold=fold), pending)
    results = {study.outer_run.fold: _get_search_result(study) for study in required}
    if None in results:
        command = _format_final_command(plan, results[None], seeds, options)
        return TuningResult.from_studies(studies, command=command)
    missing = [replace(run, search_result=results[run.fold]) for run in runs if not reusable[run]]
    new_runs = iter(pool.execute_runs(missing) if missing else [])
    final_runs = [reusable[run] or next(new_runs) for run in runs]
    return TuningResult.from_studies(studies, runs=final_runs)


def tune(
    model: str | ModelSpec,
    task: TaskLike | None = None,
    *,
    trials: int | None = None,
    minutes: float | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    jobs: int | None = None,
    executor: str = "local",
    slurm: Mapping[str, Any] | None = None,
    **arguments: Unpack[RequestArguments],
) -> "DataFrame":
    """Search for a model's options without its test rows.

    With folds, each fold searches its own training rows and is then run with its best options.

    Args:
        model: A registered model name, or a `ModelSpec`.
        task: A task, as in `run`. Omit it to pass `data`.
        trials: The number of trials per fold. The default is 30, or the size of `grid`.
        minutes: The time, over all folds, after which no trial starts. Excludes `trials`.
        grid: The values to try for each option, in place of the model's search space.
        jobs: The number of concurrent trials. The default is one per core, one on a GPU, or 8
            on Slurm.
        executor: "local" or "slurm".
        slurm: The keys of a suite's `[slurm]` table.
        **arguments: Any keyword argument of `run` except `after_trials`, `evaluate`, `score` and
            `tensorboard`. `options` are held fixed, and `force` discards earlier trials.

    Returns:
        One row per trial, best first, with `fold`, `trial`, `state`, `chosen`, `score`, `seconds`
        and its options. On a single split, `attrs["options"]` and `attrs["command"]` describe the
        final run. With folds, `attrs["runs"]` lists the run directories.

    Raises:
        InputError: An argument or the data is invalid, or the model has no search space.
        RunError: Every trial failed, or the search or a final run did not finish.
    """
    result = search_and_run(model, task, trials, minutes, grid, jobs, executor, slurm, **arguments)
    return result.to_frame()
