"""The functions behind `bench run` and `bench data`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from harness.data.custom.config import CustomDataArguments
from harness.data.dataset import Dataset
from harness.data.download import fetch_file
from harness.data.sources import fetch_source
from harness.models.devices import check_device, select_device
from harness.models.model import DEFAULT_PRESET
from harness.provenance import cache
from harness.registry.manager import Plugin
from harness.registry.specs import ModelSpec
from harness.runs.executor import ExecutionOptions, execute_run, find_reusable_run
from harness.runs.job import RunJob
from harness.runs.plan import PlannedRun
from harness.runs.request import Request, TaskLike, find_task
from harness.runs.run_directory import Run
from harness.runs.tensorboard import check_tensorboard
from harness.runs.training import prepare_run
from harness.utils import settings
from harness.utils.parallel import run_jobs
from harness.utils.progress import ProgressCallback

_MIN_ROW_COUNT_FOR_PARALLEL_RUNS = 2000  # below this, process startup time dominates


def run(
    model: str | ModelSpec,
    task: TaskLike | None = None,
    *,
    split: str | None = None,
    folds: int | None = None,
    fold: int | None = None,
    fit_all: bool = False,
    preset: str = DEFAULT_PRESET,
    options: Mapping[str, Any] | None = None,
    seeds: Iterable[int] = (0,),
    partial: bool = False,
    ids_from: str | Path | None = None,
    init_from: str | Path | Run | None = None,
    after_trials: int = 0,
    evaluate: Literal["test", "val"] = "test",
    plugins: Sequence[Plugin] = (),
    device: str = "auto",
    score: bool = True,
    out: str | Path = "runs",
    force: bool = False,
    tensorboard: bool = False,
    **custom_data: Unpack[CustomDataArguments],
) -> list[Run]:
    """Train and score a model once per seed and fold, and reuse the runs that are finished.

    Args:
        model: A registered model name, or a `ModelSpec`.
        task: A registered task name, the path of a TOML task file, or a `TaskSpec`. Omit it to
            pass `data`.
        split: The name of a split. The default is the task's first split.
        folds: The number of cross-validation folds. A group of rows is never divided.
        fold: The zero-based index of the only fold to run. The default is all folds.
        fit_all: Train on every row, with no test set. Excludes `split` and `folds`.
        preset: The name of one of the model's presets.
        options: Model options that override the preset.
        seeds: Distinct integers from 0 to 2**31 - 1.
        partial: Use only the rows that have the input that the model requires.
        ids_from: A run directory, or a directory of folds, whose exact rows to use.
        init_from: A run, or its directory, whose weights initialize the model.
        after_trials: The number of trials that selected `options`. Result tables show it.
        evaluate: The subset to score. With "val", no test row is predicted.
        plugins: Paths of plugin files, or model, task and featurizer specs, to register.
        device: "auto", "cpu" or "cuda".
        score: If false, stop after predicting. A later call with `score=True` finishes the run.
        out: The parent directory of the run directories.
        force: Train again even if a finished run is reusable.
        tensorboard: Write learning curves to `out/_tensorboard`.
        **custom_data: A data set in place of `task`, described by the keyword arguments below.

    Keyword Args:
        data: A table's path, a directory with `id_prop.csv`, a DataFrame, or a list of them.
        test_data: The test rows, in the same forms. Like a `split` column, it excludes `split`,
            `folds` and `fit_all`.
        target: The column, or columns, to predict.
        targets: Per-column overrides of `unit`, `basis`, `minimum`, `maximum` and `transform`.
        kind: "regression" (the default) or "classification".
        formula: The column of crystals, if it cannot be inferred.
        id: The column of row ids.
        sheet: The sheet of a workbook.
        inputs: The column, or columns, of conditions such as temperature.
        group: The column whose equal values stay in one subset, under any `split`. The default
            is the composition.
        unit: The unit of the labels.
        basis: What a label is per: "intensive" (the default), "cell" or "formula-unit".
        minimum: A physical lower bound on the label, in `unit` per atom of the basis.
        maximum: The corresponding upper bound.
        transform: "log10" to learn and score the logarithm of the label.
        censored: "bound" to read a label such as "<1E-10" as its bound.
        skip_bad_rows: Omit unreadable rows instead of raising an error.

    Returns:
        One `Run` per seed and fold, ordered by seed and then by fold. With `score=False`, only
        the runs that were already finished.

    Raises:
        InputError: An argument or the data is invalid, or the model does not support the task.
        RunError: Training or prediction failed.
    """
    request = Request(
        task, split=split, folds=folds, fold=fold, fit_all=fit_all, preset=preset, options=options,
        seeds=seeds, partial=partial, ids_from=ids_from, init_from=init_from, plugins=plugins,
        after_trials=after_trials, evaluate=evaluate, device=device, score=score, out=out,
        force=force, tensorboard=tensorboard, **custom_data,
    )  # fmt: skip
    return execute_request(request, model)


def execute_request(request: Request, model: str | ModelSpec, **spec_fields: Any) -> list[Run]:
    """Plan and execute the runs of one model."""
    check_device(request.execution_options.device)
    if request.execution_options.tensorboard:
        check_tensorboard()
    runs = request.create_plan(model, **spec_fields).create_runs(request.seeds, request.fold)
    return execute_runs(runs, request.execution_options)


def execute_runs(runs: Sequence[PlannedRun], execution_options: ExecutionOptions) -> list[Run]:
    """Execute the runs of one plan, in parallel if that is faster, and return them in order."""
    results = {}
    if parallel_runs := _select_parallel_runs(runs, execution_options):
        prepare_run(parallel_runs[0])  # fills the cache once, using all cores
        jobs = [RunJob.from_run(run, execution_options) for run in parallel_runs]

        def execute_job(index: int, report: ProgressCallback) -> Run | None:
            return jobs[index].execute()

        outputs = run_jobs(execute_job, len(jobs), settings.get_cpu_count(), "Running", 0)
        results = dict(zip(parallel_runs, outputs, strict=True))
    ordered = (results[r] if r in results else execute_run(r, execution_options) for r in runs)
    return list(filter(None, ordered))


def _select_parallel_runs(
    runs: Sequence[PlannedRun], execution_options: ExecutionOptions
) -> list[PlannedRun]:
    plan = runs[0].plan
    if (
        plan.model_config.uses_all_cores
        or min(settings.get_cpu_count(), len(runs)) == 1
        or min(len(fold.train) for fold in plan.folds.values()) < _MIN_ROW_COUNT_FOR_PARALLEL_RUNS
        or plan.inline_specs
        or plan.fallback_code_hash
        or select_device(execution_options.device) != "cpu"
    ):
        return []
    pending = [run for run in runs if not find_reusable_run(run, execution_options)]
    return pending if len(pending) > 1 else []


def fetch_data(task: TaskLike, *, plugins: Sequence[Plugin] = ()) -> list[Path]:
    """Download and verify a task's source files and its published predictions.

    Args:
        task: A registered task name, the path of a TOML task file, or a `TaskSpec`.
        plugins: Paths of plugin files, or specs, to register.

    Returns:
        The local path of each file, without duplicates.

    Raises:
        InputError: `task` is unknown or invalid.
        RunError: A download or its verification failed.
    """
    spec = find_task(task, plugins)
    paths = [*fetch_source(spec.labels), *fetch_source(spec.crystals)]
    return list(dict.fromkeys([*paths, *(fetch_file(entry.file) for entry in spec.published)]))


def prepare_data(
    task: TaskLike,
    model: str | None = None,
    *,
    split: str | None = None,
    preset: str = DEFAULT_PRESET,
    options: Mapping[str, Any] | None = None,
    plugins: Sequence[Plugin] = (),
) -> Path:
    """Cache a parsed task, and optionally the features that a model derives from it.

    Args:
        task: A registered task name, the path of a TOML task file, or a `TaskSpec`.
        model: The name of the model whose features to cache.
        split: The split whose rows to featurize. The default is the task's first split.
        preset: The name of one of the model's presets.
        options: Model options that override the preset.
        plugins: Paths of plugin files, or specs, to register.

    Returns:
        The cache directory.

    Raises:
        InputError: An argument or the data is invalid.
    """
    with cache.track_entries():
        if model is None:
            Dataset(find_task(task, plugins)).catalog  # noqa: B018
            return settings.get_cache_directory()
        request = Request(task, split=split, preset=preset, options=options, plugins=plugins)
        for planned in request.create_plan(model, partial=True).create_runs([0]):
            prepare_run(planned)
    return settings.get_cache_directory()
