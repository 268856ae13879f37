"""Selection of the rows of a fold that a model can use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness.data.dataset import Dataset
from harness.data.sources import SUBSET_NAMES
from harness.data.splitting.folds import FIT_ALL, Fold, Split
from harness.registry.specs import InputType
from harness.utils.errors import InputError, format_error_list, format_truncated_list


def is_scored_on_training_data(scored_ids: Sequence[str], train_ids: Sequence[str]) -> bool:
    """Return whether over half of `scored_ids` are in `train_ids`; official splits leak 1 or 2 ids."""
    return 2 * len(set(scored_ids) & set(train_ids)) > len(scored_ids)


@dataclass(frozen=True)
class RowSelection:
    ids: Mapping[str, Sequence[str]]  # train, val, test and pool
    total_counts: Mapping[str, int]  # by subset, including rows without the model's input type
    split_parameters: Mapping[str, Any]
    is_val_from_train: bool = False  # whether this run held out val from the training rows


def filter_usable_rows(
    dataset: Dataset, fold: Fold, input_type: InputType, *, partial: bool
) -> Fold:
    """Drop the rows of `fold` without `input_type`. Unless `partial`, such rows are an error."""
    subsets = vars(fold)
    usable = {name: dataset.filter_by_input_type(ids, input_type) for name, ids in subsets.items()}
    missing = {name: set(subsets[name]).difference(usable[name]) for name in SUBSET_NAMES}
    if partial or not any(missing.values()):
        return Fold(**usable)
    requirement = f"This run requires a {input_type} for every row"
    if not usable["train"]:
        raise InputError(f"{requirement}, but {dataset.task.name} has none")
    detail = ", ".join(f"{len(missing[x]):,} of {len(subsets[x]):,} in {x}" for x in SUBSET_NAMES)
    message = (
        f"{requirement}, but {sum(map(len, missing.values())):,} {input_type}s are "
        f"missing from this copy of {dataset.task.name} ({detail}). Pass --partial to use the rows "
        "that have one; the score is then comparable only with scores on the same test ids"
    )
    reasons = dataset.catalog.without_structure
    errors = [reasons[name] for name in sorted(set().union(*missing.values())) if name in reasons]
    raise InputError(format_error_list(message, errors) if errors else f"{message}.")


def select_rows(
    split: Split, fold: Fold, input_type: InputType, *, requires_validation: bool
) -> RowSelection:
    """Select the ids of each subset of `fold` that have `input_type`.

    If `requires_validation` and `fold.val` is empty, 10% of the training rows are held out.
    """
    parameters, is_val_from_train = dict(split.parameters), requires_validation and not fold.val
    if is_val_from_train:
        val_ids = set(fold.validation_candidates)
        if not val_ids:
            assigned = split.assign_subsets(fold.train, ["val"])
            val_ids = {x for x, subset in zip(fold.train, assigned, strict=True) if subset == "val"}
            parameters["validation"] = "a seeded tenth of the training rows"
        train = [name for name in fold.train if name not in val_ids]
        fold = replace(fold, train=train, val=[name for name in fold.train if name in val_ids])
    subsets = {name: getattr(fold, name) for name in SUBSET_NAMES}
    ids = {name: split.dataset.filter_by_input_type(x, input_type) for name, x in subsets.items()}
    optional = {"val": not requires_validation, "test": split.name == FIT_ALL}
    for subset in SUBSET_NAMES:
        if not ids[subset] and not optional.get(subset):
            qualifier = "" if input_type == "nothing" else f" with a {input_type}"
            raise InputError(
                f"The split {split.name!r} of {split.dataset.task.name} has no {subset} rows{qualifier}"
            )
    totals = {name: len(subset_ids) for name, subset_ids in subsets.items()}
    return RowSelection(ids | {"pool": []}, totals, parameters, is_val_from_train)


def add_unlabeled_pool(
    split: Split, fold: Fold, selection: RowSelection, input_type: InputType
) -> RowSelection:
    """Add the pool: all catalog ids except those sharing a partition key with a held-out row."""
    holdout_ids = [*fold.test, *fold.val, *selection.ids["val"]]
    excluded_keys = set(split.get_partition_keys(holdout_ids, split.parameters))
    ids = split.dataset.filter_by_input_type(sorted(split.dataset.catalog.ids), input_type)
    keys = split.get_partition_keys(ids, split.parameters)
    pool = [name for name, key in zip(ids, keys, strict=True) if key not in excluded_keys]
    return replace(selection, ids={**selection.ids, "pool": pool})


def check_ids_available(
    dataset: Dataset, ids: Mapping[str, Sequence[str]], input_type: InputType
) -> None:
    """Raise `InputError` if this copy of the data lacks an input or label for a stored run's `ids`."""
    for subset, names in ids.items():
        usable = set(dataset.filter_by_input_type(names, input_type))
        if subset != "pool":
            usable = {name for name in usable if name in dataset.labels}
        if missing := [name for name in names if name not in usable]:
            raise InputError(
                f"{len(missing):,} of that run's {subset} ids have no {input_type} or no label in this copy "
                f"of {dataset.task.name}: {format_truncated_list(missing)}"
            )
