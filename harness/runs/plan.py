"""Resolve a run spec to the exact model, options and rows of its runs."""

import copy
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np

from harness.crystals.container import Crystals
from harness.data.conditions import Condition, add_encoded_conditions
from harness.data.custom.task import TaskFile
from harness.data.dataset import Dataset
from harness.data.label_fingerprint import LabelFingerprint
from harness.data.sources import SUBSET_NAMES
from harness.data.splitting.constraints import check_folds, create_split
from harness.data.splitting.folds import Fold, Split, select_fold_indices
from harness.data.splitting.selection import (
    RowSelection,
    add_unlabeled_pool,
    check_ids_available,
    filter_usable_rows,
    select_rows,
)
from harness.kinds.kind import DataSubset, ModelFactory, TargetSchema, create_kind
from harness.models.context import Context, ProblemShape
from harness.provenance.fingerprint import CodeDependencies
from harness.registry.manager import Plugin, Registry
from harness.registry.specs import combine_input_types
from harness.runs.fine_tuning import ParentRun
from harness.runs.identity import HARNESS_DEPENDENCIES_KEY, RunKey, hash_request
from harness.runs.migrations import v1
from harness.runs.migrations.v1_ids import get_migrated_ids
from harness.runs.model_config import ResolvedModelConfig, get_cached_model_config, load_model_class
from harness.runs.record import Coverage, RowCount
from harness.runs.run_directory import Run, build_run_path, open_runs
from harness.runs.spec import RunSpec, SearchConfig, SearchResult
from harness.utils.errors import InputError
from harness.utils.logging import logger
from harness.utils.storage import compute_digest


class Plan:
    """A resolved spec: the model, options and folds that all of its runs share.

    `inline_specs` are model, task or featurizer specs passed as objects, which no plugin registers.
    """

    def __init__(self, spec: RunSpec, inline_specs: Sequence[Plugin] = ()) -> None:
        self.spec, self.registry = spec, Registry([*spec.plugins, *inline_specs])
        self.inline_specs = inline_specs
        self.model = self.registry.get_model(spec.model)
        self.task = spec.origin.load_task(self.registry)
        self.kind = create_kind(TargetSchema.from_task(self.task))
        self.model_config = get_cached_model_config(
            self.registry, self.model, self.kind, spec.preset, spec.options
        )
        self.parent_run = self._open_parent_run()
        self.dataset = Dataset(self.task)
        self._check_conditions()
        self.reference_runs = {run.record.fold: run for run in self._open_reference_runs()}
        self.split = self._resolve_split()
        self.model = self.model.select_featurizers(self._select_featurizers())
        self.input_type = combine_input_types(
            self.model_config.input_type,
            self.registry.get_input_type(self.model),
            # A derived split assigns rows to subsets by composition.
            "composition" if self.split.is_derived else "nothing",
        )
        self.folds = (
            self._get_reference_folds() if self.reference_runs else self._get_usable_folds()
        )
        check_folds(self.split, self.folds.values(), spec.origin.read_config(), spec.ids_from)

    def _resolve_split(self) -> Split:
        origin, requested_name = self.spec.origin, self.spec.split
        if not self.reference_runs:
            return origin.resolve_split(self.dataset, requested_name)
        stored_name = next(iter(self.reference_runs.values())).record.split
        config = origin.read_config()
        is_requested = requested_name or (isinstance(config, TaskFile) and config.split)
        if is_requested and requested_name != stored_name:
            name = origin.resolve_split(self.dataset, requested_name).name
            if name != stored_name:
                raise InputError(
                    f"--ids-from requires a run on the requested split {name}, but "
                    f"{self.spec.ids_from} is a run with the split {stored_name}"
                )
        return create_split(self.dataset, stored_name, config)

    def _select_featurizers(self) -> list[str]:
        """Select structure featurizers if all rows have a structure, or some do with `partial`."""
        config = self.model_config
        if config.formula_featurizers == config.structure_featurizers:
            return config.formula_featurizers
        id_lists: list[Sequence[str]] = [
            run.ids()[subset] for run in self.reference_runs.values() for subset in SUBSET_NAMES
        ]
        ids = list({name for names in id_lists or [self.dataset.labels.ids] for name in names})
        structure_count = len(self.dataset.filter_by_input_type(ids, "structure"))
        if structure_count == len(ids) or (structure_count and self.spec.partial):
            return config.structure_featurizers
        if structure_count:
            logger.warning(
                f"{len(ids) - structure_count:,} of {len(ids):,} rows have no structure, so {self.model.name} "
                "uses only formulas. With --partial it uses structures, and skips those rows."
            )
        return config.formula_featurizers

    def _open_parent_run(self) -> ParentRun | None:
        if self.spec.init_from is None:
            return None
        if not self.model_config.supports_fine_tuning:
            raise InputError(f"{self.model.name} does not support fine-tuning with --init-from")
        return ParentRun(self.spec.init_from, self.model.name, self.registry)

    @property
    def outside_data(self) -> list[str]:
        inherited = self.parent_run.outside_data if self.parent_run else []
        return sorted({*self.registry.list_outside_data(self.model), *inherited})

    def _check_conditions(self) -> None:
        names = list(self.dataset.catalog.conditions)
        reads_input = self.registry.get_input_type(self.model) != "nothing"
        if names and reads_input and not self.model.reads_conditions:
            raise InputError(
                f"{self.model.name} does not read conditions, so it would ignore {', '.join(names)}. "
                "A model that uses `crystals.conditions` must set reads_conditions=True in its ModelSpec."
            )

    def _open_reference_runs(self) -> list[Run]:
        if self.spec.ids_from is None:
            return []
        if self.spec.partial:
            raise InputError("--partial and --ids-from are mutually exclusive")
        runs = open_runs([self.spec.ids_from])
        first = runs[0].record
        if first.task != self.task.name:
            raise InputError(
                f"--ids-from requires a run on the requested task {self.task.name}, but "
                f"{self.spec.ids_from} is a run on {first.task}"
            )
        if not all(run.record.key.is_replicate_of(first.key) for run in runs):
            raise InputError(
                f"--ids-from {self.spec.ids_from} contains runs with different keys. Pass one run, or the folds of one seed."
            )
        return runs

    def _get_reference_folds(self) -> dict[int | None, Fold]:
        folds = {}
        for index, run in self.reference_runs.items():
            ids = get_migrated_ids(run)
            subset_ids = {subset: ids[subset] for subset in SUBSET_NAMES}
            check_ids_available(self.dataset, subset_ids, self.input_type)
            folds[index] = Fold(ids["train"], ids["test"], ids["val"])
        return folds

    def _get_usable_folds(self) -> dict[int | None, Fold]:
        partial = self.spec.partial
        return {
            index: filter_usable_rows(self.dataset, fold, self.input_type, partial=partial)
            for index, fold in self.split.folds.items()
        }

    @cached_property
    def dependencies(self) -> dict[str, CodeDependencies]:
        harness = CodeDependencies(("harness.runs.training", type(self.kind)))
        return self.registry.get_model_dependencies(self.model) | {
            HARNESS_DEPENDENCIES_KEY: harness
        }

    @cached_property
    def fallback_code_hash(self) -> str | None:
        """A random hash, unique to this plan, if the model's code or options cannot be hashed."""
        is_hashable = self.model_config.has_serializable_options and all(
            code.signature for code in self.dependencies.values()
        )
        return None if is_hashable else uuid.uuid4().hex

    @cached_property
    def key(self) -> RunKey:
        """The run key for `seed=0` and `fold=None`."""
        dataset = self.dataset
        fold_ids = [[vars(fold)[subset] for subset in SUBSET_NAMES] for fold in self.folds.values()]
        ids = sorted({name for fold in fold_ids for names in fold for name in names})
        pool = sorted(dataset.catalog.ids) if self.model_config.requires_unlabeled_data else []
        crystal_sets = [dataset.get_crystals(names, self.input_type) for names in (ids, pool)]
        rows_hash = compute_digest(
            list(self.folds),
            fold_ids,
            [crystals.compute_fingerprint() for crystals in crystal_sets],
            [run.record.key.rows for run in self.reference_runs.values() if pool],
            {name: values.tolist() for name, values in dataset.get_conditions(ids).items()},
            dataset.labels.get_groups(ids) if dataset.labels.groups else self.split.grouping,
        )
        labels = LabelFingerprint.from_labels(ids, dataset.labels.get_values(ids))
        request_hash = self.compute_request_hash(self.kind.schema)
        return RunKey(asked=request_hash, rows=rows_hash, labels=labels, seed=0, fold=None)

    def compute_request_hash(self, schema: TargetSchema | None) -> str:
        """Hash the request, including the target `schema` unless it is None."""
        model, spec, overrides = self.model, self.spec, self.model_config.changed_options
        return hash_request(
            model.name,
            model.recipe,
            spec.preset,
            overrides,
            self.task.name,
            schema,
            self.split.name,
            spec.eval,
            parent=self.parent_run and self.parent_run.weights_hash,
            after_trials=spec.after_trials,
            search=spec.search and spec.search.model_dump(),
        )

    def copy_without_budget(self) -> Self:
        """Return a copy whose search has no budget, so that all budgets share one study."""
        assert self.spec.search is not None
        plan, search = copy.copy(self), SearchConfig(grid=self.spec.search.grid)
        plan.spec = self.spec.model_copy(update={"search": search})
        request_hash = plan.compute_request_hash(self.kind.schema)
        plan.key = self.key.model_copy(update={"asked": request_hash})
        return plan

    def create_runs(self, seeds: Sequence[int], fold: int | None = None) -> list["PlannedRun"]:
        """Create one run per seed and fold, or only for `fold` if it is given."""
        folds = select_fold_indices(self.folds, fold)
        self._check_scored_labels(folds)
        return [PlannedRun(self, seed, index) for seed in seeds for index in folds]

    def _check_scored_labels(self, fold_indices: Sequence[int | None]) -> None:
        """Reject a target that has no label in any scored row, since it would have no score."""
        labels, subset = self.dataset.labels, self.spec.eval
        if not np.isnan(labels.values).any():
            return
        runs = (PlannedRun(self, 0, index) for index in fold_indices)
        ids = [row_id for run in runs for row_id in run.selection.ids[subset]]
        is_unlabeled = np.isnan(labels.get_values(ids)).all(axis=0)
        if ids and (target := next(compress(self.task.target_list, is_unlabeled), None)):
            remedy = "cross-validate on all --folds" if self.split.is_derived else "label some"
            raise InputError(
                f"The target {target.name} has no {subset} label: it is missing in all {len(ids):,} "
                f"{subset} rows, so it cannot be scored. Omit that target, or {remedy}."
            )


@dataclass(frozen=True, eq=False)
class PlannedRun:
    plan: Plan
    seed: int
    fold: int | None
    search_result: SearchResult | None = None

    @property
    def chosen_options(self) -> dict[str, Any]:
        return self.search_result.options if self.search_result else {}

    @property
    def option_overrides(self) -> dict[str, Any]:
        """The options that override the preset, including those that a search selected."""
        return self.plan.spec.options | self.chosen_options

    @cached_property
    def model_config(self) -> ResolvedModelConfig:
        plan = self.plan
        if not self.search_result:
            return plan.model_config
        return get_cached_model_config(
            plan.registry, plan.model, plan.kind, plan.spec.preset, self.option_overrides
        )

    @property
    def key(self) -> RunKey:
        return self.plan.key.model_copy(update={"seed": self.seed, "fold": self.fold})

    def has_same_key(self, run: Run) -> bool:
        """Return whether the stored `run` has this run's key, ignoring its provenance."""
        key, plan = run.record.key, self.plan
        if run.record.format > 1:
            return key.matches(self.key)
        if (key.asked, key.seed, key.fold) != (plan.key.asked, self.seed, self.fold):
            return False
        try:
            ids, fold = get_migrated_ids(run), plan.folds[self.fold]
        except InputError:
            return True  # the run is corrupt, so it must be replaced
        if {*ids["train"], *ids["val"]} != {*fold.train, *fold.val}:
            return False
        return {*ids["test"]} == {*fold.test} and key.rows == v1.hash_rows(
            plan.dataset, run.ids(), ids, plan.input_type, plan.kind.schema
        )

    def get_relative_path(self, output_directory: Path) -> Path:
        """Return the run's path in `output_directory`, independent of rows, schema and code."""
        plan = self.plan
        variant_hash = compute_digest(
            plan.compute_request_hash(None),
            plan.spec.origin.resolve_paths(Path(), output_directory).model_dump(),
            plan.key.rows if plan.reference_runs else None,
        )
        names = (plan.task.name, plan.model.name, plan.spec.preset, plan.split.name)
        return build_run_path(*names, variant_hash, self.seed, self.fold)

    @cached_property
    def selection(self) -> RowSelection:
        plan, config = self.plan, self.model_config
        reference = plan.reference_runs.get(self.fold)
        fold = (plan.folds if reference else plan.split.folds)[self.fold]
        validation = config.requires_validation or plan.spec.eval == "val"
        selection = select_rows(plan.split, fold, plan.input_type, requires_validation=validation)
        if reference is None:
            if config.requires_unlabeled_data:
                return add_unlabeled_pool(plan.split, fold, selection, plan.input_type)
            return selection
        ids, pool = selection.ids, []
        if config.requires_unlabeled_data:
            pool = sorted(set(reference.ids()["pool"] or ids["train"]).difference(ids["val"]))
        check_ids_available(plan.dataset, {"pool": pool}, plan.input_type)
        totals = {
            subset: selection.total_counts[subset] + count.total - count.used
            for subset, count in reference.record.coverage
        }
        parameters = reference.record.split_recipe
        return RowSelection({**ids, "pool": pool}, totals, parameters, selection.is_val_from_train)

    @property
    def coverage(self) -> Coverage:
        ids, totals = self.selection.ids, self.selection.total_counts
        counts = {name: RowCount(used=len(ids[name]), total=totals[name]) for name in SUBSET_NAMES}
        return Coverage(**counts)

    @property
    def scored_subset_names(self) -> list[str]:
        subsets = ("test", "val") if self.plan.spec.eval == "test" else ("val",)
        return [subset for subset in subsets if self.selection.ids[subset]]

    @cached_property
    def conditions(self) -> list[Condition]:
        columns = self.plan.dataset.get_conditions(self.selection.ids["train"])
        units = self.plan.dataset.catalog.condition_units
        return [Condition.from_training(n, v, units.get(n, "")) for n, v in columns.items()]

    def get_crystals(self, ids: Sequence[str]) -> Crystals:
        """Return a new copy of the rows `ids`, restricted to the model's input type."""
        dataset = self.plan.dataset
        crystals = dataset.get_crystals(ids, self.plan.input_type)
        return add_encoded_conditions(crystals, self.conditions, dataset.get_conditions(ids))

    def get_subset(self, ids: Sequence[str]) -> DataSubset:
        labels = self.plan.dataset.labels
        crystals, groups = self.get_crystals(ids), self.plan.split.get_group_indices(ids)
        return DataSubset(crystals, labels.get_values(ids), groups, labels.values)

    def create_model_factory(
        self, device: str, scratch_directory: Path | None = None
    ) -> ModelFactory:
        plan, model = self.plan, self.plan.model
        model_class = load_model_class(model, plan.kind)
        problem = ProblemShape(conditions=sum(len(c.column_names) for c in self.conditions))
        context = Context(
            self.seed,
            device,
            plan.registry,
            model.featurizers,
            scratch=scratch_directory,
            problem=problem,
        )
        options = model_class.resolve_options(plan.spec.preset, self.option_overrides, model.name)
        return ModelFactory(model_class, options, context, model.joint_targets)
