"""Execute one run: reuse it, or train, score, and publish its run directory atomically."""

import datetime
import json
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness.crystals.elements import SYMBOLS
from harness.data.label_fingerprint import LabelFingerprint
from harness.data.overlap import find_duplicate_ids
from harness.data.splitting.selection import is_scored_on_training_data
from harness.models.devices import select_device
from harness.provenance.cache import pack_json, read_arrays, unpack_json, write_arrays
from harness.runs import run_directory as layout
from harness.runs.identity import get_invalidation_reason
from harness.runs.plan import PlannedRun
from harness.runs.record import (
    FORMAT_VERSION,
    DuplicateStatistics,
    PendingRunRecord,
    RunRecord,
    TrainingRecord,
)
from harness.runs.run_directory import Run
from harness.runs.spec import format_seed_and_fold
from harness.runs.training import train_and_collect_outputs
from harness.runs.uncertainty_files import store_uncertainty_data
from harness.runs.user_files import (
    RAW_OUTPUTS_FILE,
    SCRATCH_DIRECTORY,
    STAGING_DIRECTORY,
    copy_user_files,
    list_run_file_names,
    remove_work_directory,
)
from harness.utils import storage
from harness.utils.arrays import Arrays
from harness.utils.errors import InputError
from harness.utils.locks import ProcessLock
from harness.utils.logging import logger

_OLD_FORMAT_REASON = "it has the run format of an earlier release"


@dataclass(frozen=True)
class ExecutionOptions:
    """Where and how runs are executed. No field is part of the run key."""

    output_directory: Path
    device: str = "auto"
    score: bool = True
    force: bool = False
    tensorboard: bool = False


def get_rerun_reason(planned_run: PlannedRun, run: Run, device: str) -> str | None:
    """Return why the stored `run` cannot be reused for `planned_run`, or None if it can."""
    record, plan = run.record, planned_run.plan
    if record.format < FORMAT_VERSION:
        return _OLD_FORMAT_REASON
    if plan.fallback_code_hash:
        return (
            "a closure, a class without a source file or a non-serializable option cannot be hashed"
        )
    if reason := record.key.describe_difference(planned_run.key):
        return reason
    if reason := get_invalidation_reason(plan.dependencies, record.provenance):
        return reason
    units = {condition.name: condition.unit for condition in record.conditions}
    if units and units != {condition.name: condition.unit for condition in planned_run.conditions}:
        return "the unit of a condition differs"
    if record.text_columns != list(plan.dataset.catalog.text_columns):
        return "the type of a column differs"
    if planned_run.search_result and planned_run.chosen_options != record.chosen_options:
        return "the search selected different options"
    if record.device and record.device != select_device(device):
        return f"it ran on the device {record.device}"
    return None


def _try_open_run(run_directory: Path) -> Run | str:
    """Return the verified run in `run_directory`, or the error message."""
    try:
        run = Run.open(run_directory)
        run.verify_checksums()
    except InputError as error:
        return str(error)
    return run


def find_reusable_run(planned_run: PlannedRun, execution_options: ExecutionOptions) -> Run | None:
    """Return the stored run if its checksums, key and provenance all match."""
    if execution_options.force:
        return None
    root = execution_options.output_directory
    run = _try_open_run(root / planned_run.get_relative_path(root))
    if isinstance(run, Run) and not get_rerun_reason(planned_run, run, execution_options.device):
        return replace(run, reused=True)
    return None


def execute_run(planned_run: PlannedRun, execution_options: ExecutionOptions) -> Run | None:
    """Reuse, resume or start one run.

    If `execution_options.score` is false, stop after prediction and return None.
    """
    root = execution_options.output_directory
    relative_path = planned_run.get_relative_path(root)
    run_directory = root / relative_path
    work_directory = root / layout.UNFINISHED_DIRECTORY / relative_path
    with storage.acquire_file_lock(
        layout.get_lock_path(work_directory), f"writing {run_directory}"
    ) as lock:
        storage.recover_interrupted_replace(run_directory)
        if run := find_reusable_run(planned_run, execution_options):
            logger.info(f"Reusing the finished run in {run_directory}. Pass --force to rerun it.")
            remove_work_directory(work_directory)
            return run
        if execution_options.force or not can_resume(planned_run, work_directory):
            initialize_work_directory(planned_run, work_directory)
        if not _has_raw_outputs(work_directory):
            log_directory = None
            if execution_options.tensorboard:
                log_directory = root / layout.TENSORBOARD_DIRECTORY / relative_path
            _train_and_predict(
                planned_run, execution_options.device, work_directory, log_directory, lock
            )
        if not execution_options.score:
            logger.info(f"Predictions are in {work_directory}. Rerun without --no-score to finish.")
            return None
        _score_and_write_record(planned_run, work_directory, run_directory)
        lock.check_held()
        _archive_replaced_runs(planned_run, run_directory, work_directory, execution_options)
        storage.replace_atomically(work_directory / STAGING_DIRECTORY, run_directory)
        remove_work_directory(work_directory)
    return Run.open(run_directory)


def can_resume(planned_run: PlannedRun, work_directory: Path) -> bool:
    """Return whether `work_directory` has the same key and source code, from any machine."""
    plan, path = planned_run.plan, work_directory / layout.PENDING_RECORD_FILE
    try:
        pending = PendingRunRecord.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return False
    change = get_invalidation_reason(plan.dependencies, pending.provenance, check_libraries=False)
    is_same = pending.key.matches(planned_run.key) and pending.choice == planned_run.search_result
    return is_same and not change and not plan.fallback_code_hash


def initialize_work_directory(planned_run: PlannedRun, work_directory: Path) -> None:
    remove_work_directory(work_directory)
    _write_pending_record(planned_run, work_directory)


def _write_pending_record(planned_run: PlannedRun, work_directory: Path) -> None:
    plan = planned_run.plan
    pending = PendingRunRecord(
        key=planned_run.key,
        provenance={name: code.compute_provenance() for name, code in plan.dependencies.items()},
        model=plan.model.name,
        preset=plan.spec.preset,
        task=plan.task.name,
        split=plan.split.name,
        choice=planned_run.search_result,
    )
    storage.write_text(work_directory / layout.PENDING_RECORD_FILE, pending.model_dump_json())


def _has_raw_outputs(work_directory: Path) -> bool:
    stored = read_arrays(work_directory / RAW_OUTPUTS_FILE, ["files"])
    if stored is None:
        return False
    checksums = layout.compute_checksums(work_directory / STAGING_DIRECTORY)
    return all(checksums.get(name) == sha for name, sha in unpack_json(stored["files"]).items())


def _train_and_predict(
    planned_run: PlannedRun,
    device: str,
    work_directory: Path,
    tensorboard_directory: Path | None,
    lock: ProcessLock,
) -> None:
    plan = planned_run.plan
    staging, scratch = work_directory / STAGING_DIRECTORY, work_directory / SCRATCH_DIRECTORY
    replicate = format_seed_and_fold(planned_run.seed, planned_run.fold)
    coverage = planned_run.coverage.describe()
    logger.info(f"Running {plan.model.name} on {plan.task.name}, {replicate}: {coverage}")
    storage.remove_path(staging)
    for directory in (staging / layout.MODEL_DIRECTORY, scratch):
        directory.mkdir(parents=True, exist_ok=True)
    training_record, raw_outputs = train_and_collect_outputs(
        planned_run, device, staging, scratch, tensorboard_directory
    )
    lock.check_held()
    _write_pending_record(planned_run, work_directory)  # adds the files that training has read
    arrays: Arrays = {}
    for subset, outputs in raw_outputs.items():
        arrays |= {f"{subset}/{name}": values for name, values in outputs.items()}
    arrays["training"] = pack_json(training_record.model_dump(mode="json"))
    arrays["files"] = pack_json(layout.compute_checksums(staging))
    write_arrays(work_directory / RAW_OUTPUTS_FILE, arrays)
    storage.remove_path(scratch)


def _prepare_overwrite(run_directory: Path, stored: Run | str, staging: Path) -> str | None:
    """Copy the user's files to `staging`, or return why overwriting could lose some of them."""
    if isinstance(stored, str) and (run_directory / layout.RECORD_FILE).exists():
        return stored
    names = list_run_file_names(run_directory, stored.record) if isinstance(stored, Run) else ()
    if not copy_user_files(run_directory, staging, names):
        return "a file that was added to it has the name of one of the new run's files"
    return None


def _archive_replaced_runs(
    planned_run: PlannedRun,
    run_directory: Path,
    work_directory: Path,
    execution_options: ExecutionOptions,
) -> None:
    """Archive the runs that `planned_run` replaces. Only `force` overwrites one."""
    plan, root = planned_run.plan, execution_options.output_directory
    task_source = plan.spec.origin.resolve_paths(Path())
    for path in layout.find_sibling_runs(run_directory, planned_run.fold):
        stored = _try_open_run(path)
        if path == run_directory and execution_options.force:
            reason = _prepare_overwrite(path, stored, work_directory / STAGING_DIRECTORY)
        elif isinstance(stored, str):
            reason = stored if path == run_directory else None
        elif path == run_directory:
            reason = get_rerun_reason(planned_run, stored, execution_options.device)
        else:  # format 1 stored the same request under a different directory name
            is_same_request = (
                (stored.record.format, stored.record.key.asked) == (1, planned_run.key.asked)
                and not plan.reference_runs
                and stored.record.origin.resolve_paths(Path()) == task_source
            )
            reason = _OLD_FORMAT_REASON if is_same_request else None
        if reason:
            logger.info(f"Moved {path} to {layout.archive_run(path, root)}: {reason}")


def _compute_duplicate_statistics(
    planned_run: PlannedRun, outcomes: Arrays
) -> DuplicateStatistics | None:
    plan, ids = planned_run.plan, planned_run.selection.ids
    scored_ids = ids[plan.spec.eval]
    if not scored_ids or is_scored_on_training_data(scored_ids, ids["train"]):
        return None
    is_novel = ~np.isin(scored_ids, find_duplicate_ids(plan.dataset, ids["train"], scored_ids))
    if is_novel.all():
        return None
    outcomes = {name: values[is_novel] for name, values in outcomes.items()}
    labels = plan.dataset.labels.get_values(scored_ids)[is_novel]
    metrics = plan.kind.compute_scores(outcomes, labels) if is_novel.any() else {}
    return DuplicateStatistics(count=int((~is_novel).sum()), metrics_without=metrics)


def _remove_extra_files(staging: Path, training_file_names: Collection[str]) -> None:
    """Remove what an interrupted attempt staged after training, including copies of user files."""
    for path in list(staging.rglob("*")):
        if not path.is_dir() and path.relative_to(staging).as_posix() not in training_file_names:
            path.unlink()


def _score_and_write_record(
    planned_run: PlannedRun, work_directory: Path, destination: Path
) -> None:
    stored = read_arrays(work_directory / RAW_OUTPUTS_FILE)
    assert stored is not None
    staging, start_time = work_directory / STAGING_DIRECTORY, time.perf_counter()
    plan, ids, labels = planned_run.plan, planned_run.selection.ids, planned_run.plan.dataset.labels
    outcomes, metrics, scored_ids = dict[str, Arrays](), {}, ids[plan.spec.eval]
    for subset in planned_run.scored_subset_names:
        prefix = f"{subset}/"
        raw_outputs = {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}
        outcomes[subset] = plan.kind.outcomes(raw_outputs, planned_run.get_subset(ids[subset]))
        metrics[subset] = plan.kind.compute_scores(outcomes[subset], labels.get_values(ids[subset]))
    _remove_extra_files(staging, unpack_json(stored["files"]))
    store_uncertainty_data(planned_run, outcomes, staging)
    table = layout.format_predictions_csv(scored_ids, outcomes.get(plan.spec.eval, {}))
    storage.write_text(staging / layout.PREDICTIONS_FILE, table)
    if labels.skipped:
        storage.write_text(staging / layout.SKIPPED_ROWS_FILE, "\n".join(labels.skipped) + "\n")
    if plan.spec.origin.has_files or plan.parent_run:
        layout.record_working_directory(staging, destination, Path.cwd(), absolute=True)
    training = dict(TrainingRecord.model_validate(unpack_json(stored["training"])))
    duplicates = _compute_duplicate_statistics(planned_run, outcomes.get(plan.spec.eval, {}))
    seconds = training.pop("seconds") | {"score": time.perf_counter() - start_time}
    search_result, parent = planned_run.search_result, plan.parent_run
    training_elements = np.unique(planned_run.get_crystals(ids["train"]).elements)
    record = RunRecord(
        **training,
        seconds={phase: round(value, 2) for phase, value in seconds.items()},
        format=FORMAT_VERSION,
        model=plan.model.name,
        preset=plan.spec.preset,
        task=plan.task.name,
        split=plan.split.name,
        seed=planned_run.seed,
        fold=planned_run.fold,
        folds=next((run.record.folds for run in plan.reference_runs.values()), len(plan.folds)),
        eval=plan.spec.eval,
        options=planned_run.model_config.options,
        changed_options=plan.model_config.changed_options,
        trials=search_result.trials if search_result else plan.spec.after_trials,
        search=plan.spec.search,
        chosen_options=planned_run.chosen_options,
        parent=parent.build_parent_info(plan.dataset.get_crystals(scored_ids)) if parent else None,
        metrics=metrics.get("test", {}),
        val_metrics=metrics.get("val", {}),
        copies=duplicates,
        coverage=planned_run.coverage,
        scored_on_training_data=is_scored_on_training_data(scored_ids, ids["train"]),
        scored_labels=LabelFingerprint.from_labels(scored_ids, labels.get_values(scored_ids)),
        outside_data=plan.outside_data,
        goal=plan.kind.schema,
        conditions=planned_run.conditions,
        text_columns=list(plan.dataset.catalog.text_columns),
        split_recipe=dict(planned_run.selection.split_parameters),
        training_elements=[SYMBOLS[z] for z in training_elements],
        remarks=list(labels.remarks),
        skipped_rows=len(labels.skipped),
        origin=plan.spec.origin,
        plugins=list(plan.spec.plugins),
        files=layout.compute_checksums(staging),
        finished=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
    )
    text = json.dumps(record.model_dump(mode="json"), indent=1)
    storage.write_text(staging / layout.RECORD_FILE, f"{text}\n")
