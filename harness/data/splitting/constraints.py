"""Validation that all of a request's constraints on its split hold together."""

from collections.abc import Iterable
from itertools import combinations

from harness.data.custom.config import CustomDatasetConfig
from harness.data.dataset import Dataset
from harness.data.splitting.folds import PREDEFINED, Fold, Split, add_group_suffix
from harness.utils.errors import InputError, format_truncated_list


def _describe_predefined_split(config: CustomDatasetConfig) -> str:
    return "--test-data" if config.test_data else "the split column"


def _describe_groups(config: CustomDatasetConfig | None) -> str:
    return f"--group {config.group}" if config else "The task's grouping"


def _check_predefined_split_is_used(config: CustomDatasetConfig, split_name: str) -> None:
    """Reject any split but `PREDEFINED`, for data whose files define the held-out rows."""
    if split_name != PREDEFINED:
        remedy = "pass its file as --data" if config.test_data else "rename the column"
        raise InputError(
            f"The held-out rows are set by {_describe_predefined_split(config)}, but the split "
            f"{split_name!r} would reassign them. Omit --split, --folds and --fit-all, "
            f"or {remedy} to use all rows."
        )


def create_split(dataset: Dataset, name: str, config: CustomDatasetConfig | None) -> Split:
    """Create the split for a new request. `config` is None for a registered task.

    A stored run uses `Split` directly, so that it opens even if its request is invalid.
    """
    split, labels = Split(dataset, name), dataset.labels
    if config and PREDEFINED in labels.splits:
        (predefined,) = labels.get_folds(PREDEFINED)
        if config.test_data or predefined["val"] or predefined["test"]:
            _check_predefined_split_is_used(config, name)
    if not labels.groups or split.grouping == "group":
        return split
    ids = dataset.filter_by_input_type(labels.ids, "composition")
    groups = labels.get_groups(ids)
    if len(set(zip(groups, split.get_group_keys(ids), strict=True))) > len(set(groups)):
        split = Split(dataset, add_group_suffix(name))
    group_count, minimum = len(set(split.get_group_keys(ids))), split.fold_count or 2
    if split.merges_groups and group_count < minimum:
        raise InputError(
            f"{_describe_groups(config)} and --split {split.grouping} connect the rows into "
            f"{group_count} independent {'group' if group_count == 1 else 'groups'}, but the "
            f"split requires {minimum}. Omit one of them{', or lower --folds' * (group_count > 1)}."
        )
    return split


def check_folds(
    split: Split, folds: Iterable[Fold], config: CustomDatasetConfig | None, ids_from: str | None
) -> None:
    """Reject `folds` if one divides a group, or trains on a row that `config` holds out."""
    labels = split.dataset.labels
    if not (config or split.is_derived):
        return  # a registered task's official splits are used as published
    if ids_from:
        source, remedy = f"--ids-from {ids_from}", "Pass a run with the same --group"
    elif config and not split.is_derived:
        source, remedy = _describe_predefined_split(config), "Move each group's rows to one subset"
    else:
        source, remedy = f"--split {split.name}", "Use --split chemsys"
    for fold in folds:
        if ids_from and config and not split.is_derived:
            _check_predefined_rows_are_held_out(split, fold, config, source)
        if labels.groups and (overlap := _describe_group_overlap(split.dataset, fold)):
            raise InputError(
                f"{_describe_groups(config)} keeps each group in one subset, but {source} puts "
                f"{overlap}. {remedy}{', or omit --group' * bool(config)}."
            )


def _check_predefined_rows_are_held_out(
    split: Split, fold: Fold, config: CustomDatasetConfig, source: str
) -> None:
    predefined = split.folds[None]
    leaked_ids = {*predefined.test} & {*fold.train, *fold.val} | {*predefined.val} & {*fold.train}
    if leaked_ids:
        raise InputError(
            f"{source} trains on {len(leaked_ids):,} rows that {_describe_predefined_split(config)} "
            f"holds out: {format_truncated_list(sorted(leaked_ids))}. Omit --ids-from."
        )


def _describe_group_overlap(dataset: Dataset, fold: Fold) -> str | None:
    subsets = {
        "train": sorted(set(fold.train).difference(fold.validation_candidates)),
        "test": fold.test,
        "val": [*fold.val, *fold.validation_candidates],
    }
    groups = {name: set(dataset.labels.get_groups(ids)) for name, ids in subsets.items()}
    for first, second in combinations(groups, 2):
        if shared := sorted(groups[first] & groups[second]):
            count = f"{len(shared):,} {'group' if len(shared) == 1 else 'groups'}"
            return f"{count} in both {first} and {second}: {format_truncated_list(shared)}"
    return None
