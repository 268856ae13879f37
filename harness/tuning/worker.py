"""Executing trials. Multiple local or cluster processes can work on one search."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import optuna
from optuna.trial import TrialState

from harness.data.splitting.folds import Fold
from harness.models.devices import check_device
from harness.provenance.cache import read_arrays, write_arrays
from harness.runs.executor import can_resume
from harness.runs.failures import describe_failure
from harness.runs.job import RunJob
from harness.runs.plan import Plan
from harness.runs.spec import SearchResult, format_option_assignments
from harness.tuning.inner_cv import InnerRun, TrialStep, build_trial_steps, score_inner_folds
from harness.tuning.sampler import SearchSpaceSampler
from harness.tuning.study import FoldSearch, get_search_directory
from harness.utils.arrays import Arrays
from harness.utils.errors import RunError
from harness.utils.logging import logger

_MAX_START_COUNT = 4  # per fit, so that a trial that crashes repeatedly cannot block the search


def run_search_worker(job: RunJob) -> None:
    """Run trials of the searches that `tune` initialized for `job.spec`, until none remain."""
    spec, device, output_directory = (
        job.spec,
        job.execution_options.device,
        job.execution_options.output_directory,
    )
    assert spec.search is not None
    check_device(device)
    plan = Plan(spec).copy_without_budget()
    space = SearchSpaceSampler(plan)
    runs = plan.create_runs([0], job.fold)
    runs = [run for run in runs if can_resume(run, get_search_directory(run, output_directory))]
    if not runs:
        raise RunError("The data or the code has changed since this search started")
    for run in runs:
        run_trials(FoldSearch(run, space, spec.search, output_directory), device)


def run_trials(study: FoldSearch, device: str) -> None:
    steps = build_trial_steps(study.outer_run, allow_low_fidelity=not study.space.grid_points)
    # Prune the worse half after the low-fidelity fit, or after the second and fourth inner folds.
    min_resource = max(1, min(2, len(steps) - 1))
    study.study.pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource, reduction_factor=2)
    while True:
        with study.acquire_trial() as trial:
            if trial is None:
                return
            study.finish_trial(trial, *_try_run_trial(study, trial, steps, device))
            _log_trial(study, trial.number)


def _try_run_trial(
    study: FoldSearch, trial: optuna.Trial, steps: Sequence[TrialStep], device: str
) -> tuple[TrialState, float | None]:
    start_time = time.time()
    try:
        return _run_trial(study, trial, steps, device)
    except (OSError, ImportError):
        raise  # unrelated to the options, so the trial stays resumable
    except Exception as error:
        fits = trial.user_attrs.get("fits", [])
        span = [max([start_time, *(fit["span"][1] for fit in fits)]), time.time()]
        trial.set_user_attr("fits", [*fits, {"span": span}])
        trial.set_user_attr("error", describe_failure(error))
        return TrialState.FAIL, None


def _run_trial(
    study: FoldSearch, trial: optuna.Trial, steps: Sequence[TrialStep], device: str
) -> tuple[TrialState, float | None]:
    outer = study.outer_run
    candidate = SearchResult(options=trial.user_attrs["options"], trials=0)
    can_prune = trial.number > 0 and not study.space.grid_points
    fold_outcomes: list[tuple[Fold, Arrays]] = []
    for count, step in enumerate(steps, start=1):
        inner = InnerRun(outer.plan, outer.seed, outer.fold, candidate, inner_fold=step.inner_fold)
        fold_outcomes.append((step.inner_fold, _run_step(study, trial, inner, count, device)))
        score = score_inner_folds(outer.plan, fold_outcomes)
        if step.is_low_fidelity:
            fold_outcomes.clear()
        if score is not None and count < len(steps):
            reported = study.study.get_trials(deepcopy=False)[trial.number].intermediate_values
            if count not in reported:
                trial.report(score, count)
            # Always call `should_prune`, since it also records the score for later comparisons.
            if trial.should_prune() and can_prune:
                return TrialState.PRUNED, None
    if score is None:
        raise RunError(f"{study.metric.name} is undefined on the held-out rows")
    return TrialState.COMPLETE, score


def _run_step(
    study: FoldSearch, trial: optuna.Trial, inner_run: InnerRun, step_number: int, device: str
) -> Arrays:
    """Return the outcomes of a step, fitting its model unless a killed process already has."""
    scratch = study.get_scratch_directory(trial.number) / f"fit{step_number}"
    outputs_path, fits = scratch.with_suffix(".npz"), trial.user_attrs.get("fits", [])
    if len(fits) >= step_number and (raw_outputs := read_arrays(outputs_path)) is not None:
        return inner_run.compute_outcomes(raw_outputs)
    start_time = time.time()
    with _limit_restarts(scratch):
        raw_outputs = inner_run.fit_and_predict(device, scratch)
        outcomes = inner_run.compute_outcomes(raw_outputs)
        write_arrays(outputs_path, raw_outputs)
    fit = {"span": [start_time, time.time()]}
    trial.set_user_attr("fits", [*fits[: step_number - 1], fit, *fits[step_number:]])
    return outcomes


@contextmanager
def _limit_restarts(scratch_directory: Path) -> Iterator[None]:
    """Raise `RunError` for a fit whose process has died `_MAX_START_COUNT` times.

    Only starts since the last checkpoint count, as a long fit may be preempted many times.
    """
    scratch_directory.mkdir(parents=True, exist_ok=True)
    counter_path = scratch_directory / "starts"
    paths = filter(Path.is_file, scratch_directory.rglob("*"))
    is_stalled = max(paths, key=lambda path: path.stat().st_mtime_ns, default=None) == counter_path
    with counter_path.open("ab" if is_stalled else "wb") as counter_file:
        if counter_file.tell() >= _MAX_START_COUNT:
            raise RunError(f"The process died {_MAX_START_COUNT} times, possibly out of memory")
        counter_file.write(b".")
    try:
        yield
    except (KeyboardInterrupt, OSError, ImportError):
        counter_path.unlink(missing_ok=True)  # Ctrl-C or a full disk is not a crash of the trial
        raise


def _log_trial(study: FoldSearch, trial_number: int) -> None:
    trial = study.get_trial_results()[trial_number]
    prefix = "Trial" if trial.fold is None else f"Fold {trial.fold}, trial"
    summary = trial.error or f"{study.metric.name} {trial.score:.4g}"
    state = "" if trial.state == "complete" else f" ({trial.state})"
    options = " ".join(format_option_assignments(trial.options))
    log = logger.warning if trial.error else logger.info
    log(f"{prefix} {trial_number}{state}: {summary}  {options}")
