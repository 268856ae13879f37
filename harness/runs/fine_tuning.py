"""The parent run of a fine-tuned run: its weights, and its overlap with the scored rows."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from harness.crystals.container import Crystals
from harness.crystals.elements import ATOMIC_NUMBERS
from harness.data.conditions import Condition
from harness.data.dataset import Dataset
from harness.data.overlap import find_duplicate_rows
from harness.data.splitting.assignment import compute_composition_keys
from harness.kinds.kind import TargetSchema, get_kind_class
from harness.kinds.multi_output import MultiOutputKind, MultiOutputModel
from harness.models.parent import ParentModel
from harness.registry.manager import Registry
from harness.runs.migrations.stored_tasks import load_stored_task
from harness.runs.migrations.v1_ids import get_id_mapping, get_migrated_ids
from harness.runs.record import ParentRunInfo, RunRecord
from harness.runs.run_directory import (
    MODEL_DIRECTORY,
    TRAINING_ROWS_FILE,
    Run,
    resolve_run_directories,
)
from harness.runs.spec import format_option_assignments
from harness.utils.errors import InputError, format_error_list
from harness.utils.logging import logger
from harness.utils.storage import compute_digest, make_slug


def _hash_weights(record: RunRecord) -> str:
    prefix = f"{MODEL_DIRECTORY}/"
    return compute_digest({k: sha for k, sha in record.files.items() if k.startswith(prefix)})


def _count_outputs(schema: TargetSchema, target_index: int) -> int:
    if issubclass(get_kind_class(schema.kind), MultiOutputKind):
        return len(schema.targets[target_index].classes) or 1
    return len(schema.targets)


class ParentRun:
    def __init__(self, path: str, model: str, registry: Registry) -> None:
        directories = resolve_run_directories([path])
        if len(directories) > 1:
            title = f"--init-from requires one run, but {path} contains {len(directories)}"
            raise InputError(format_error_list(title, list(map(str, directories))))
        self.run, self.registry = Run.open(directories[0]), registry
        self.record = record = self.run.record
        if record.model != model:
            raise InputError(
                f"--init-from requires a run of {model}, but {path} is a run of {record.model}"
            )
        self.weights_hash = _hash_weights(record)
        elements = {*record.training_elements, *(record.parent.elements if record.parent else ())}
        self.elements = sorted(elements, key=ATOMIC_NUMBERS.__getitem__)
        self.outside_data = [record.task, *record.outside_data]

    @cached_property
    def _model_directory(self) -> Path:
        return self.run.get_model_directory()

    def set_parent_weights(
        self,
        model: Any,
        schema: TargetSchema,
        conditions: Sequence[Condition],
        options: Mapping[str, Any],
    ) -> None:
        """Set `model.parent` to the saved weights that initialize it.

        Each per-target model uses the parent's model of the same target name, or else the first.
        """
        record, names = self.record, [target.name for target in self.record.goal.targets]
        members = [(model, 0)]
        if isinstance(model, MultiOutputModel):
            members = [(member.model, member.target_indices[0]) for member in model.members]
        differing_options = {k: v for k, v in record.options.items() if v != options.get(k)}
        for member, target_index in members:
            name = schema.targets[target_index].name
            parent_index = names.index(name) if name in names else 0
            directory = self._model_directory / make_slug(names[parent_index])
            member.parent = ParentModel(
                directory if len(names) > 1 and directory.is_dir() else self._model_directory,
                tuple(ATOMIC_NUMBERS[symbol] for symbol in self.elements),
                (_count_outputs(record.goal, parent_index), _count_outputs(schema, target_index)),
                len(record.conditions) == len(conditions)
                and all(map(Condition.has_same_encoding, record.conditions, conditions)),
                tuple(format_option_assignments(differing_options)),
            )

    def build_parent_info(self, scored_crystals: Crystals) -> ParentRunInfo:
        """Build the `parent` field of the record of a run that is scored on `scored_crystals`."""
        overlap = composition_overlap = validation_overlap = None
        try:
            train, val = _load_ancestor_crystals(self.run, self.registry)
            overlap, composition_overlap = count_overlap(train, scored_crystals)
            validation_overlap = len(find_overlapping_rows(val, scored_crystals))
        except InputError as error:
            logger.warning(f"Cannot count the overlap with the parent's training rows: {error}")
        return ParentRunInfo(
            path=str(self.run.path),
            task=self.record.task,
            weights=self.weights_hash,
            elements=self.elements,
            overlap=overlap,
            shared_compositions=composition_overlap,
            validation_overlap=validation_overlap,
        )

    def find_trained_rows(self, crystals: Crystals) -> list[int]:
        """Return the rows of `crystals` that this run or an ancestor is known to have trained on."""
        try:
            train, _ = _load_ancestor_crystals(self.run, self.registry)
            return find_overlapping_rows(train, crystals)
        except InputError:  # `build_parent_info` reports that the parent's data is unavailable
            return []


def _open_parent(run: Run, parent_info: ParentRunInfo) -> Run:
    paths = [directory / parent_info.path for directory in run.get_working_directories()]
    parent = Run.open(next(filter(Path.is_dir, paths), paths[0]))
    if _hash_weights(parent.record) != parent_info.weights:
        raise InputError(f"the weights in {parent.path} changed since they initialized {run.path}")
    return parent


def _load_ancestor_crystals(run: Run, registry: Registry) -> tuple[Crystals, Crystals]:
    """Load the training crystals, and the validation crystals, of `run` and of all its ancestors."""
    record = run.record
    base_directory = next(filter(record.origin.has_files_in, run.get_working_directories()), Path())
    task_source = record.origin.resolve_paths(base_directory)
    dataset = Dataset(load_stored_task(task_source, record.format, registry)[0])
    ids = get_migrated_ids(run, get_id_mapping(run, base_directory))
    train, val = dataset.get_crystals(ids["train"]), dataset.get_crystals(ids["val"])
    if not train.element_counts.all() or not _are_training_rows_unchanged(run, train):
        raise InputError(f"the local data of {record.task} lacks training rows of {run.path}")
    if not val.element_counts.all():
        raise InputError(f"the local data of {record.task} lacks validation rows of {run.path}")
    if record.parent is None:
        return train, val
    parent_train, parent_val = _load_ancestor_crystals(_open_parent(run, record.parent), registry)
    return Crystals.concatenate([train, parent_train]), Crystals.concatenate([val, parent_val])


def load_parent_info(
    run: Run, registry: Registry, dataset: Dataset, scored_ids: Sequence[str]
) -> ParentRunInfo | None:
    """Return the record's `parent`, counting a missing `validation_overlap` if that is possible."""
    info = run.record.parent
    if info is None or info.overlap is None or info.validation_overlap is not None:
        return info
    try:
        _, val = _load_ancestor_crystals(_open_parent(run, info), registry)
    except InputError:  # a stored result stays valid after its parent is deleted
        return info
    count = len(find_overlapping_rows(val, dataset.get_crystals(scored_ids)))
    return info.model_copy(update={"validation_overlap": count})


def _are_training_rows_unchanged(run: Run, crystals: Crystals) -> bool:
    """Compare with the stored compositions, since editing a table can reassign its ids."""
    if (path := run.get_verified_path(TRAINING_ROWS_FILE)) is None:
        return True
    with np.load(path, allow_pickle=False) as stored:
        same_elements = np.array_equal(stored["elements"], crystals.elements)
        return same_elements and bool(np.allclose(stored["amounts"], crystals.amounts))


def find_overlapping_rows(train_crystals: Crystals, crystals: Crystals) -> list[int]:
    """Return the rows of `crystals` with a training structure or, if either has none, composition."""
    combined, count = Crystals.concatenate([train_crystals, crystals]), len(train_crystals)
    keys = compute_composition_keys(combined)
    return [row - count for row in find_duplicate_rows(combined, keys, count) if keys[row]]


def count_overlap(train_crystals: Crystals, scored_crystals: Crystals) -> tuple[int, int]:
    """Count the scored rows that match a training crystal, and that match a training composition."""
    train_keys = set(compute_composition_keys(train_crystals)) - {""}
    shared_count = sum(key in train_keys for key in compute_composition_keys(scored_crystals))
    return len(find_overlapping_rows(train_crystals, scored_crystals)), shared_count
