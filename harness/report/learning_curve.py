"""Error against training size: a run's model is retrained on nested subsets of its training rows.

The options, validation rows and scored rows are unchanged, and no score is used for selection.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas

from harness.data.splitting.selection import RowSelection
from harness.inference.saved_model import find_model_spec
from harness.provenance.cache import cached_arrays
from harness.registry.manager import Plugin, Registry
from harness.report.inputs import ReportEntry
from harness.runs.failures import describe_failure
from harness.runs.migrations.v1_ids import get_id_mapping, get_migrated_ids
from harness.runs.plan import Plan, PlannedRun
from harness.runs.run_directory import PREDICTIONS_FILE, Run
from harness.runs.spec import SearchResult, format_seed_and_fold
from harness.runs.training import (
    annotate_errors_with_run_ids,
    create_factory_with_features,
    fit_model,
)
from harness.utils.arrays import Array, Arrays
from harness.utils.errors import InputError
from harness.utils.logging import logger
from harness.utils.storage import compute_digest

DEFAULT_TRAIN_FRACTIONS = (0.125, 0.25, 0.5)

_MIN_TRAIN_ROW_COUNT = 10


@dataclass(frozen=True, eq=False)
class _SubsampledRun(PlannedRun):
    ids_by_subset: dict[str, list[str]] | None = None

    @cached_property
    def selection(self) -> RowSelection:
        selection = PlannedRun(self.plan, self.seed, self.fold, self.search_result).selection
        return replace(selection, ids=self.ids_by_subset or {})


def sample_nested_subset(groups: Array, fraction: float, seed: int) -> Array:
    """Return a mask of complete groups with about `fraction` of the rows, nested for one `seed`."""
    order = np.random.default_rng(seed).permutation(groups.max() + 1)
    start_offsets = np.cumsum([0, *np.bincount(groups)[order]])[:-1]
    return np.isin(groups, order[start_offsets < fraction * len(groups)])


def _build_plan(report_entry: ReportEntry, plugins: Sequence[Plugin]) -> Plan:
    """Rebuild the run's plan. Only `plugins` are imported, never the files that the record names."""
    spec = report_entry.record.spec
    find_model_spec(report_entry.record, Registry(plugins))
    changes = {
        "origin": spec.origin.resolve_paths(report_entry.working_directory),
        "init_from": spec.init_from and str(report_entry.working_directory / spec.init_from),
        "plugins": (),
        "partial": True,
    }
    plan = Plan(spec.model_copy(update=changes), plugins)
    provenance = report_entry.record.provenance.get("fit")
    if provenance and not plan.fallback_code_hash:
        change = plan.dependencies["fit"].describe_code_change(provenance, "harness")
        if change:
            logger.warning(f"Retraining {report_entry.name} with modified code: {change}")
    return plan


def _train_and_predict(planned_run: _SubsampledRun, run: Run, device: str) -> Arrays:
    """Return the outcomes in the order of the sorted ids, cached because reports are often regenerated."""
    plan, record, ids = planned_run.plan, run.record, planned_run.selection.ids

    def compute() -> Arrays:
        label = f"{record.task}, {format_seed_and_fold(record.seed, record.fold)}"
        logger.info(f"Training {record.model} on {len(ids['train']):,} rows of {label}")
        with tempfile.TemporaryDirectory() as scratch, annotate_errors_with_run_ids(planned_run):
            subsets = ["train", "val", record.eval]
            factory = create_factory_with_features(planned_run, device, Path(scratch), subsets)
            model = fit_model(planned_run, factory)
            return plan.kind.predict(model, planned_run.get_crystals(sorted(ids[record.eval])))

    if plan.fallback_code_hash:
        return compute()
    run_key = record.key.model_dump(mode="json")
    key = compute_digest(run_key, record.files[PREDICTIONS_FILE], ids["train"], "outcomes")
    return cached_arrays("training-sizes", key, compute, stage=plan.dependencies["fit"])


def _iter_subsampled_runs(
    plan: Plan, report_entry: ReportEntry, fraction: float
) -> Iterator[tuple[_SubsampledRun, Run]]:
    for run in report_entry.first_seed_runs:
        record, search_result = run.record, None
        ids = get_migrated_ids(run, get_id_mapping(run, report_entry.working_directory))
        groups = plan.split.get_group_indices(ids["train"])
        mask = sample_nested_subset(groups, fraction, record.seed)
        ids["train"] = [name for name, keep in zip(ids["train"], mask, strict=True) if keep]
        if record.search:
            search_result = SearchResult(options=record.chosen_options, trials=record.trials)
        yield _SubsampledRun(plan, record.seed, record.fold, search_result, ids), run


def compute_scores_by_size(
    report_entry: ReportEntry,
    plugins: Sequence[Plugin],
    device: str,
    fractions: Sequence[float] = DEFAULT_TRAIN_FRACTIONS,
) -> pandas.DataFrame:
    """Return the first seed's score over folds at each training size, ending with the full size."""
    if not all(0 < fraction < 1 for fraction in fractions):
        raise InputError(f"shares must be strictly between 0 and 1, got {list(fractions)}")
    plan, runs = _build_plan(report_entry, plugins), report_entry.first_seed_runs
    metrics, scorer = plan.kind.get_ranking_metrics(), report_entry.evaluation_set.scorer
    full_sizes = [run.record.coverage.train.used for run in runs]
    points = {}  # training row count -> the outcomes of each fold
    for fraction in sorted(fractions):
        subsampled = list(_iter_subsampled_runs(plan, report_entry, fraction))
        sizes = [len(planned.selection.ids["train"]) for planned, _ in subsampled]
        if min(sizes) >= _MIN_TRAIN_ROW_COUNT and sizes != full_sizes:
            try:
                points[round(np.mean(sizes))] = [_train_and_predict(*p, device) for p in subsampled]
            except OSError:
                raise  # a full disk must not be reported as too few rows
            except Exception as error:  # each library raises a different type for too few rows
                reason = describe_failure(error)
                logger.warning(f"Cannot train {report_entry.name} on {min(sizes):,} rows: {reason}")
    points[round(np.mean(full_sizes))] = report_entry.entry.select_outcomes(report_entry.entry.ids)[
        0
    ]
    rows = []
    for metric, (size, outcomes) in product(metrics, points.items()):
        scores = np.array(scorer.score_partitions(metric, outcomes), float)
        rows.append(
            report_entry.key_columns
            | {"metric": metric.name, "training_rows": size, "score": scores.mean()}
            | {"fold_sd": scores.std() if len(scores) > 1 else np.nan, "unit": metric.unit or ""}
        )
    return pandas.DataFrame(rows)
