"""Estimate the wall time of a fit on two cores, without featurization.

The constants are seconds on one core of an AMD EPYC without AVX-512.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from harness import Examples
from harness.toolkit import (
    MIN_PARALLEL_STEP_COUNT,
    count_groups,
    get_group_indices,
    scale_batch_size,
)
from harness_auto.budget import REFERENCE_CORE_COUNT, TrainingBudget, get_max_batch_size
from harness_auto.columns import FeatureLoader
from harness_auto.cross_validation import can_hold_out, count_inner_folds
from harness_auto.kernel import C_VALUES, MAX_SEPARATE_CONDITION_COUNT
from harness_auto.sampling import get_validation_row_limit
from harness_auto.trees import get_leaf_count

_STARTUP_SECONDS = 4.0  # imports of torch, LightGBM and numba
_WORKER_STARTUP_SECONDS = 5.0
_FORMULA_COLUMN_COUNT = 343
_GEOMETRY_COLUMN_COUNT = 130
_EMBEDDING_COLUMN_COUNT = 1024
_TREE_POTENTIAL_COLUMN_COUNT = 160  # the embeddings' last layer, and the physics columns
_DENSE_COLUMN_COST = 2.3  # in a tree, relative to a formula's columns, which are mostly sparse


@dataclass(frozen=True)
class Workload:
    """The sizes that determine the cost of a fit."""

    learner_names: list[str]
    row_count: int
    group_count: int
    max_group_fraction: float  # of the rows
    val_row_count: int  # 0 unless the validation set is the holdout
    class_count: int
    condition_count: int
    has_point_mass: bool
    has_structures: bool
    has_potential: bool
    sites_per_row: float
    network_row_seconds: float  # the forward and backward pass of one row

    @classmethod
    def from_examples(
        cls,
        train: Examples,
        val: Examples,
        learner_names: list[str],
        feature_loader: FeatureLoader,
        has_point_mass: bool,
    ) -> Self:
        crystals, class_count = train.crystals, feature_loader.context.problem.classes
        condition_count = crystals.conditions.shape[1]
        if feature_loader.has_structures and any(n.endswith("networks") for n in learner_names):
            from harness_auto.networks import estimate_graph_size

            item_count, bond_count = estimate_graph_size(feature_loader, crystals)
            row_seconds = 2.5e-5 * item_count + 1.7e-6 * bond_count
        else:
            item_count = float(crystals.element_counts.mean())
            row_seconds = 6e-6 * item_count + 1.1e-6 * float(np.mean(crystals.element_counts**2.0))
        return cls(
            learner_names,
            len(train),
            count_groups(train),
            np.bincount(get_group_indices(train)).max() / len(train),
            len(val) if can_hold_out(val) else 0,
            class_count,
            condition_count,
            has_point_mass,
            feature_loader.has_structures,
            any(map(feature_loader.has_potential_features, ("embeddings", "physics"))),
            float(crystals.site_counts.mean()),
            row_seconds + 4e-8 * (condition_count + class_count * item_count),
        )


class CostEstimator:
    """Estimates the seconds of each stage of a fit of `workload` under `budget`."""

    def __init__(self, workload: Workload, budget: TrainingBudget) -> None:
        self.workload, self.budget = workload, budget
        row_limit = budget.rows or workload.row_count
        self.row_count = min(workload.row_count, row_limit)
        self.val_row_count = min(workload.val_row_count, get_validation_row_limit(row_limit))
        self.fold_count, self.holdout_row_count = 1, float(self.val_row_count)
        if not self.val_row_count:
            group_count = min(workload.group_count, self.row_count)
            total, self.fold_count = count_inner_folds(
                self.row_count, group_count, budget.max_fold_count
            )
            fold_fraction = max(1 / total, workload.max_group_fraction)
            self.holdout_row_count = self.row_count * min(1, self.fold_count * fold_fraction)
        self.column_count = (
            _FORMULA_COLUMN_COUNT
            + _GEOMETRY_COLUMN_COUNT * workload.has_structures
            + _EMBEDDING_COLUMN_COUNT * workload.has_potential
            + workload.condition_count
        )

    def estimate_stage_seconds(self) -> dict[str, float]:
        workload, names = self.workload, self.workload.learner_names
        return {
            "networks": sum(self._estimate_networks(n) for n in names if n.endswith("networks")),
            "trees": self._estimate_trees() * ("trees" in names) * (1 + workload.has_point_mass),
            "kernel": self._estimate_final_kernel() * ("kernel" in names),
            "selection": self._estimate_selection(),
            "blend": self._estimate_loading_and_blend(),
        }

    def estimate_total_seconds(self) -> float:
        return _STARTUP_SECONDS + sum(self.estimate_stage_seconds().values())

    def _estimate_networks(self, learner_name: str) -> float:
        workload, budget = self.workload, self.budget
        all_row_count = self.row_count + self.val_row_count
        batch_size = scale_batch_size(all_row_count, get_max_batch_size(workload.has_structures))
        step_seconds = 0.016 if workload.has_structures else 0.0085
        total_epochs = budget.networks * budget.epochs
        epoch_seconds = (
            math.ceil(self.row_count / batch_size) * step_seconds
            + self.row_count * workload.network_row_seconds
        )
        training = total_epochs * epoch_seconds
        if total_epochs * all_row_count / batch_size >= MIN_PARALLEL_STEP_COUNT:
            training = _WORKER_STARTUP_SECONDS + training / REFERENCE_CORE_COUNT
        inputs = 3e-5 * (budget.networks + 1) * all_row_count
        # Prediction uses the full graph, and training the graph that is reduced by symmetry.
        site_count = workload.sites_per_row * workload.has_structures
        row_seconds = max(workload.network_row_seconds / 2, 2.5e-5 * site_count)
        prediction = budget.networks * self.holdout_row_count * row_seconds
        if learner_name == "informed networks":
            projection = 0.5 + 1e-4 * min(20_000, site_count * all_row_count)
            inputs += projection + 4e-5 * site_count * (all_row_count + self.holdout_row_count)
        return inputs + training + prediction

    def _estimate_trees(self) -> float:
        workload, row_count = self.workload, self.row_count
        column_count = _FORMULA_COLUMN_COUNT + _DENSE_COLUMN_COST * (
            _GEOMETRY_COLUMN_COUNT * workload.has_structures
            + _TREE_POTENTIAL_COLUMN_COUNT * workload.has_potential
            + workload.condition_count
        )
        tree_count = self.budget.rounds * (workload.class_count if workload.class_count > 2 else 1)
        tree_seconds = column_count * (8e-8 * get_leaf_count(row_count) + 1e-9 * row_count)
        booster_seconds = 9e-8 * row_count * column_count + tree_count * (5e-5 + tree_seconds)
        booster_count = max(2, self.fold_count)
        training = math.ceil(booster_count / REFERENCE_CORE_COUNT) * booster_seconds
        prediction = 1e-7 * booster_count * tree_count * self.holdout_row_count
        return 3e-8 * row_count * column_count + training + prediction

    def _estimate_kernel(self, row_count: int, holdout_row_count: float, fold_count: int) -> float:
        workload = self.workload
        term_count = 7 + workload.has_structures + 3 * workload.has_potential
        is_separate = workload.condition_count <= MAX_SEPARATE_CONDITION_COUNT
        term_count += 2 * (workload.condition_count if is_separate else 1)
        output_count = max(1, workload.class_count)
        problem_count = (fold_count + 1) * len(C_VALUES) * output_count
        sample_size = min(row_count, self.budget.selection_rows)
        pair_count = sample_size**2 + row_count * (row_count + holdout_row_count)
        distances = pair_count * (3e-9 * term_count + 7e-11 * self.column_count)
        scaling = 5e-8 * (row_count + holdout_row_count) * self.column_count
        likelihood = sample_size**2 * (
            2.5e-7 + 2.2e-8 * term_count + 5e-10 * sample_size + 2e-9 * output_count
        )
        inverse = 3e-11 * row_count**3
        duals = row_count**2 * 2.5e-8 + problem_count * row_count * (1.5e-9 * row_count + 2.5e-7)
        prediction = problem_count * holdout_row_count * (5e-11 * row_count + 1e-8)
        return distances + scaling + likelihood + inverse + duals + prediction

    def _estimate_final_kernel(self) -> float:
        row_count = min(self.row_count, self.budget.kernel_rows)
        fold_count = 0 if self.val_row_count else self.fold_count
        return self._estimate_kernel(row_count, self.holdout_row_count, fold_count)

    def _estimate_selection(self) -> float:
        """Return the cost of selecting the target transform, and whether to use the responses."""
        workload, budget = self.workload, self.budget

        def estimate_trials(max_row_count: int) -> float:
            row_count = min(self.row_count, max_row_count)
            kernel = self._estimate_kernel(row_count, row_count, 10)
            if workload.class_count or workload.has_point_mass:
                return kernel
            return 4 * kernel + 4e-4 * row_count if workload.has_potential else 2 * kernel

        seconds = 0.0
        if not workload.class_count and not workload.has_point_mass:
            baseline = 2e-4 * min(self.row_count, budget.baseline_rows) * workload.has_potential
            seconds += estimate_trials(budget.selection_rows) + baseline
        return seconds + 2 * estimate_trials(budget.response_rows) * workload.has_potential

    def _estimate_loading_and_blend(self) -> float:
        loading = 4e-8 * (self.row_count + self.val_row_count) * self.column_count
        if class_count := self.workload.class_count:
            return loading + 3e-6 * class_count * self.holdout_row_count
        weight_grid_size = math.comb(19 + len(self.workload.learner_names), 20)
        return loading + weight_grid_size * (1e-4 + 8e-8 * self.holdout_row_count)
