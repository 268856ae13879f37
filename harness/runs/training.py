"""Train a planned run's model and collect its raw outputs: the only step that uses a GPU."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from harness.crystals.errors import CrystalError, annotate_row_errors
from harness.data.sources import SUBSET_NAMES
from harness.kinds.kind import ModelFactory
from harness.runs import environment
from harness.runs.fit_subsets import build_fit_subsets
from harness.runs.identity import hash_model_code
from harness.runs.plan import PlannedRun
from harness.runs.record import TrainingRecord
from harness.runs.run_directory import CURVE_FILE, IDS_FILE, MODEL_DIRECTORY
from harness.runs.tensorboard import write_tensorboard_curves
from harness.utils import storage
from harness.utils.arrays import Arrays


@contextmanager
def annotate_errors_with_run_ids(planned_run: PlannedRun) -> Iterator[None]:
    """Add row ids, which a model never receives, to any `CrystalError` that it raises."""
    try:
        yield
    except CrystalError:
        ids = list(dict.fromkeys(chain.from_iterable(planned_run.selection.ids.values())))
        with annotate_row_errors(ids, planned_run.plan.dataset.get_crystals(ids)):
            raise


def create_factory_with_features(
    planned_run: PlannedRun, device: str, scratch_directory: Path | None, subset_names: list[str]
) -> ModelFactory:
    """Create the factory and featurize all subsets, so that a bad test row fails before training."""
    factory = planned_run.create_model_factory(device, scratch_directory)
    ids = planned_run.selection.ids
    if planned_run.model_config.requires_unlabeled_data:
        factory.context.pool = planned_run.get_crystals(ids["pool"])
    for spec in map(planned_run.plan.registry.get_featurizer, planned_run.plan.model.featurizers):
        if not spec.on_demand:
            row_ids = [row_id for subset in subset_names for row_id in ids[subset]]
            factory.context.features(spec.name, planned_run.get_crystals(row_ids))
    return factory


def prepare_run(planned_run: PlannedRun) -> None:
    """Cache the features and other data that the model derives from the rows."""
    with annotate_errors_with_run_ids(planned_run):
        factory = create_factory_with_features(planned_run, "cpu", None, list(SUBSET_NAMES))
        model = factory.create_model()
        for ids in filter(None, (planned_run.selection.ids[subset] for subset in SUBSET_NAMES)):
            model.prepare(planned_run.get_crystals(ids))


def fit_model(planned_run: PlannedRun, factory: ModelFactory) -> Any:
    plan, (train, val) = planned_run.plan, build_fit_subsets(planned_run)
    model = plan.kind.build_model(factory)
    if plan.parent_run:
        plan.parent_run.set_parent_weights(
            model, plan.kind.schema, planned_run.conditions, planned_run.model_config.options
        )
    with factory.context.phase("train"):
        plan.kind.fit(model, train, val)
    return model


def _train_and_save(planned_run: PlannedRun, factory: ModelFactory, model_directory: Path) -> None:
    model = fit_model(planned_run, factory)
    with factory.context.phase("save"):
        model.save(model_directory)


def train_and_collect_outputs(
    planned_run: PlannedRun,
    device: str,
    staging_directory: Path,
    scratch_directory: Path,
    tensorboard_directory: Path | None = None,
) -> tuple[TrainingRecord, dict[str, Arrays]]:
    """Train, and write the model, its learning curve and its ids to `staging_directory`.

    Returns:
        The training record, and the raw outputs of each scored subset.
    """
    plan, ids = planned_run.plan, planned_run.selection.ids
    plan.dataset.check_bounds()

    def load_model() -> Any:
        # Score the reloaded model, so that the scores describe what `bench predict` loads.
        model = plan.kind.build_model(planned_run.create_model_factory(device))
        model.load(staging_directory / MODEL_DIRECTORY)
        return model

    with ExitStack() as stack:
        stack.enter_context(annotate_errors_with_run_ids(planned_run))
        stack.enter_context(plan.dependencies["fit"].track_imports())
        subsets = list(dict.fromkeys(["train", "val", *planned_run.scored_subset_names]))
        factory = create_factory_with_features(planned_run, device, scratch_directory, subsets)
        context = factory.context
        with write_tensorboard_curves(context, tensorboard_directory):
            _train_and_save(planned_run, factory, staging_directory / MODEL_DIRECTORY)
        with context.phase("predict"):
            raw_outputs = {
                subset: plan.kind.examine(load_model, planned_run.get_subset(ids[subset]))
                for subset in planned_run.scored_subset_names
            }
    storage.write_text(staging_directory / CURVE_FILE, json.dumps(context.curve))
    storage.write_text(staging_directory / IDS_FILE, json.dumps(ids))
    provenance = {name: code.compute_provenance() for name, code in plan.dependencies.items()}
    plugin = plan.registry.get_entry("model", plan.model.name)
    training = TrainingRecord(
        key=planned_run.key,
        provenance=provenance,
        code=plan.fallback_code_hash or hash_model_code(provenance),
        device=max(context.devices_used, default=None),
        commit=environment.get_harness_commit(),
        versions=environment.get_library_versions()
        | ({"plugin": plugin.version} if plugin.version else {}),
        hardware=environment.detect_hardware(context),
        seconds=context.seconds,
        peak_memory_mb=environment.get_peak_memory_mb(),
        notes=context.notes,
    )
    return training, raw_outputs
