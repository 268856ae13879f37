"""The training and validation rows that a model receives.

A model calibrates on rows that it holds out, so none of those may duplicate a row that it fits.
"""

from dataclasses import replace

import numpy as np

from harness.data.overlap import compute_duplicate_clusters, find_duplicate_ids
from harness.data.splitting.components import merge_groups
from harness.data.splitting.folds import Split
from harness.kinds.kind import DataSubset
from harness.runs.plan import PlannedRun
from harness.utils.arrays import Array
from harness.utils.errors import InputError


def _get_groups_with_duplicates(split: Split, ids: list[str]) -> Array:
    """Return the split's group indices, merging the groups that contain duplicates of each other."""
    groups = split.get_group_indices(ids)
    if split.grouping != "group":  # duplicates already share a composition, or rows are independent
        return groups
    merged = merge_groups(groups, compute_duplicate_clusters(split.dataset, ids))
    return np.unique(merged, return_inverse=True)[1]


def _select_novel_validation_ids(planned_run: PlannedRun) -> list[str]:
    split, selection = planned_run.plan.split, planned_run.selection
    train_ids, val_ids = selection.ids["train"], list(selection.ids["val"])
    # Validation rows held out only for scoring are hidden from the model, like test rows.
    if selection.is_val_from_train and not planned_run.model_config.requires_validation:
        return []
    is_split_by_composition = split.grouping != "group" and (
        split.is_derived or selection.is_val_from_train
    )
    if not val_ids or split.grouping == "row" or is_split_by_composition:
        return val_ids
    duplicates = set(find_duplicate_ids(split.dataset, train_ids, val_ids))
    return [row_id for row_id in val_ids if row_id not in duplicates]


def build_fit_subsets(planned_run: PlannedRun) -> tuple[DataSubset, DataSubset]:
    """Return the training and the validation rows to pass to `Kind.fit`."""
    split, train_ids = planned_run.plan.split, list(planned_run.selection.ids["train"])
    val_ids = _select_novel_validation_ids(planned_run)
    groups = _get_groups_with_duplicates(split, train_ids)
    if not val_ids and planned_run.model_config.requires_validation:
        subset_names = split.assign_subsets(train_ids, ["val"], list(map(str, groups.tolist())))
        is_val, ids = np.array(subset_names) == "val", np.array(train_ids, object)
        if not is_val.any():
            raise InputError(
                f"{planned_run.plan.model.name} requires validation rows, but every candidate "
                "duplicates a training row. Remove the duplicates, or omit --group."
            )
        train_ids, val_ids = ids[~is_val].tolist(), ids[is_val].tolist()
        groups = np.unique(groups[~is_val], return_inverse=True)[1]
    train = replace(planned_run.get_subset(train_ids), groups=groups)
    return train, planned_run.get_subset(val_ids)
