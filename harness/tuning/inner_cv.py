"""The fits of one trial, and the selection of their training and scoring rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import cast

import numpy as np

from harness.data.splitting.assignment import assign_folds
from harness.data.splitting.folds import Fold
from harness.data.splitting.selection import RowSelection, select_rows
from harness.kinds.kind import DataSubset
from harness.kinds.metric import GroundTruth
from harness.kinds.pooling import FoldScorer
from harness.runs.model_config import ResolvedModelConfig, resolve_model_config
from harness.runs.plan import Plan, PlannedRun
from harness.runs.training import (
    annotate_errors_with_run_ids,
    create_factory_with_features,
    fit_model,
)
from harness.utils.arrays import Array, Arrays
from harness.utils.errors import InputError

_INNER_FOLD_COUNT = 5
_TARGET_SCORED_GROUP_COUNT = 1000  # over all inner folds, so large data uses fewer folds
_MIN_ROW_COUNT_FOR_LOW_FIDELITY = 1000
_LOW_FIDELITY_REDUCTION_FACTOR = 4  # a low-fidelity fit trains on 1/4 of the rows


@dataclass(frozen=True)
class TrialStep:
    inner_fold: Fold  # its `test` rows score the step, and exclude the split's test rows
    is_low_fidelity: bool = False  # its score is used only for pruning


def build_trial_steps(outer_run: PlannedRun, *, allow_low_fidelity: bool) -> list[TrialStep]:
    """Return the fits that score a trial: on the split's validation rows, else on inner folds."""
    plan, outer_fold = outer_run.plan, outer_run.plan.folds[outer_run.fold]
    split, test_ids = plan.split, set(outer_fold.test)
    train, val = (sorted(set(ids) - test_ids) for ids in (outer_fold.train, outer_fold.val))
    if split.is_derived or not split.folds[outer_run.fold].val:
        train, val = sorted([*train, *val]), []  # with --ids-from, `val` was taken from `train`
    if not train:
        raise InputError(f"Split {split.name} trains only on test rows, which a search cannot use")
    if val:
        folds = [Fold(train, val, val)]
    elif split.is_derived and split.name == "element":
        partitions = split.get_partition_keys(train, outer_run.selection.split_parameters)
        folds = [_build_holdout_fold(train, np.array(partitions) == "val")]
    else:
        folds = _build_inner_folds(outer_run, train)
    steps, first = [TrialStep(fold) for fold in folds], folds[0]
    is_large = len(first.train) >= _MIN_ROW_COUNT_FOR_LOW_FIDELITY
    if allow_low_fidelity and len(steps) == 1 and is_large:
        groups = split.get_group_indices(first.train)
        holdout_mask = assign_folds(groups, _LOW_FIDELITY_REDUCTION_FACTOR) > 0
        subset = _build_holdout_fold(first.train, holdout_mask).train
        steps.insert(0, TrialStep(replace(first, train=subset), is_low_fidelity=True))
    return steps


def _build_holdout_fold(ids: Sequence[str], holdout_mask: Array) -> Fold:
    names = np.array(ids, object)
    return Fold(names[~holdout_mask].tolist(), names[holdout_mask].tolist())


def _build_inner_folds(outer_run: PlannedRun, ids: Sequence[str]) -> list[Fold]:
    plan = outer_run.plan
    groups = plan.split.get_group_indices(ids)
    if (group_count := len(np.unique(groups))) < 2:
        raise InputError(f"A search requires at least 2 groups of training rows, got {group_count}")
    classes = np.nan_to_num(plan.dataset.labels.get_values(ids)[:, 0], nan=-1)
    strata = classes if plan.kind.targets[0].classes else None
    folds = assign_folds(groups, _INNER_FOLD_COUNT, strata)
    fold_count = math.ceil(_INNER_FOLD_COUNT * _TARGET_SCORED_GROUP_COUNT / group_count)
    return [_build_holdout_fold(ids, folds == fold) for fold in np.unique(folds)[:fold_count]]


@dataclass(frozen=True, eq=False, kw_only=True)
class InnerRun(PlannedRun):
    """One `TrialStep` with one trial's options. It is never stored."""

    inner_fold: Fold

    @cached_property
    def model_config(self) -> ResolvedModelConfig:
        """The resolved configuration, bypassing the disk cache to avoid one entry per trial."""
        plan = self.plan
        return resolve_model_config(
            plan.registry, plan.model, plan.kind, plan.spec.preset, self.option_overrides
        )

    @cached_property
    def selection(self) -> RowSelection:
        plan, config = self.plan, self.model_config
        selection = select_rows(
            plan.split,
            self.inner_fold,
            plan.input_type,
            requires_validation=config.requires_validation,
        )
        if not config.requires_unlabeled_data:
            return selection
        # Use the final run's unlabeled pool, so that all steps share one pretraining.
        pool = PlannedRun(plan, self.seed, self.fold, self.search_result).selection.ids["pool"]
        test_ids = set(plan.folds[self.fold].test)
        pool = [row_id for row_id in pool if row_id not in test_ids]
        return replace(selection, ids={**selection.ids, "pool": pool})

    def get_subset(self, ids: Sequence[str]) -> DataSubset:
        fold = self.inner_fold
        labels = self.plan.dataset.labels.get_values([*fold.train, *fold.test])
        return replace(super().get_subset(ids), all_labels=labels)

    def fit_and_predict(self, device: str, scratch_directory: Path) -> Arrays:
        """Fit the model, and return its raw outputs for the inner fold's test rows."""
        holdout = self.get_subset(self.inner_fold.test)
        with annotate_errors_with_run_ids(self):
            factory = create_factory_with_features(self, device, scratch_directory, [])
            model = fit_model(self, factory)
            return self.plan.kind.examine(lambda: model, holdout)

    def compute_outcomes(self, raw_outputs: Arrays) -> Arrays:
        return self.plan.kind.outcomes(raw_outputs, self.get_subset(self.inner_fold.test))


def score_inner_folds(plan: Plan, fold_outcomes: Sequence[tuple[Fold, Arrays]]) -> float | None:
    """Return the ranking metric, averaged or pooled as for a run's folds, or None if undefined."""
    folds, outcomes = zip(*fold_outcomes, strict=True)
    truths = [
        GroundTruth(
            plan.dataset.labels.get_values(fold.test), plan.split.get_group_indices(fold.test)
        )
        for fold in folds
    ]
    metric = plan.kind.get_ranking_metrics()[0]
    scores = FoldScorer(plan.kind, truths).score_partitions(metric, outcomes)
    # Not `FoldScorer.score`: `fmean` sums exactly, so the order of folds cannot break a tie.
    return None if None in scores else fmean(cast(list[float], scores))
