"""Resolution of a split name to its folds and row groups."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from harness.data.dataset import Dataset
from harness.data.sources import SUBSET_NAMES
from harness.data.splitting import assignment
from harness.data.splitting.components import merge_groups
from harness.registry.specs import TaskSpec
from harness.utils.arrays import Array
from harness.utils.errors import InputError, make_unknown_name_error

FIT_ALL = "fit-all"
PREDEFINED = "given"  # the split that `--test-data` or a `split` column defines
GROUP_SUFFIX = "-group"  # `chemsys-group` keeps both chemical systems and groups in one subset
MAX_FOLD_COUNT = 100

_GROUPING_DISPLAY_NAMES = {
    "composition": "composition",
    "chemsys": "chemical system",
    "group": "group",
}
_K_FOLD_PATTERN = re.compile(rf"(?:(\w+(?:{GROUP_SUFFIX})?)-)?(-?\d+)-fold")
_MERGED_GROUPINGS = {f"{name}{GROUP_SUFFIX}": name for name in ("composition", "chemsys")}


@dataclass(frozen=True)
class Fold:
    train: Sequence[str]
    test: Sequence[str]
    val: Sequence[str] = ()  # empty unless the source defines validation rows
    # The training ids to hold out if the model requires validation rows.
    validation_candidates: Sequence[str] = ()


def list_split_names(task: TaskSpec) -> list[str]:
    return list(dict.fromkeys([*task.splits, "composition", "chemsys", "element"]))


def resolve_split_name(
    split: str | None, fold_count: int | None = None, fit_all: bool = False
) -> str | None:
    """Combine `--split`, `--folds` and `--fit-all` into one split name."""
    if fit_all and (split or fold_count is not None):
        raise InputError("--fit-all trains on all rows and cannot be used with --split or --folds")
    if fold_count is None:
        return FIT_ALL if fit_all else split
    if split and (split == FIT_ALL or _K_FOLD_PATTERN.fullmatch(split)):
        raise InputError(f"--folds {fold_count} cannot be used with --split {split}. Omit one.")
    return f"{split}-{fold_count}-fold" if split else f"{fold_count}-fold"


def parse_split_name(name: str) -> tuple[str | None, int | None]:
    """Return the `--split` and `--folds` values that `name` encodes."""
    match = _K_FOLD_PATTERN.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


def override_split_name(default: str | None, override: str | None) -> str | None:
    """Combine two names. `default` supplies the `--split` or `--folds` value that `override` lacks."""
    if not default or not override or FIT_ALL in (default, override):
        return override or default
    default_split, default_count = parse_split_name(default)
    split, fold_count = parse_split_name(override)
    return resolve_split_name(
        split or default_split, default_count if fold_count is None else fold_count
    )


def add_group_suffix(name: str) -> str:
    split, fold_count = parse_split_name(name)
    return resolve_split_name(f"{split}{GROUP_SUFFIX}", fold_count) or name


def select_fold_indices(
    folds: Mapping[int | None, Fold], requested_fold: int | None
) -> list[int | None]:
    """Return `[requested_fold]`, or all fold indices if it is None."""
    if requested_fold is not None and requested_fold not in folds:
        valid = "no folds" if None in folds else f"folds {', '.join(map(str, folds))}"
        raise InputError(f"--fold: there is no fold {requested_fold}; the split has {valid}")
    return list(folds) if requested_fold is None else [requested_fold]


class Split:
    """A partition of a task's rows into folds, predefined by its source or derived from the rows."""

    def __init__(self, dataset: Dataset, name: str) -> None:
        self.dataset, self.name, labels = dataset, name, dataset.labels
        self.is_derived = name not in labels.splits
        default_grouping = "group" if labels.groups else "composition"
        base_name, self.fold_count = parse_split_name(name) if self.is_derived else (None, None)
        self.merges_groups = base_name in _MERGED_GROUPINGS
        base_name = _MERGED_GROUPINGS.get(base_name or "", base_name)
        self._content_key_by_id: dict[str, str] = {}  # cache shared by all folds
        if not self.is_derived:
            is_ungrouped = dataset.task.independent_rows and not labels.groups
            self.grouping = "row" if is_ungrouped else default_grouping
        elif self.fold_count is not None:
            self.grouping = base_name or default_grouping
            is_valid_count = 2 <= self.fold_count <= MAX_FOLD_COUNT
            if not is_valid_count or self.grouping not in _GROUPING_DISPLAY_NAMES:
                raise InputError(
                    f"Invalid split {name!r}: --folds must be 2 to {MAX_FOLD_COUNT}, and "
                    "supports only --split composition, --split chemsys or --group"
                )
        elif base_name in _GROUPING_DISPLAY_NAMES:
            self.grouping = base_name
        elif name in ("element", FIT_ALL):
            self.grouping = default_grouping
        else:
            valid_names = set(list_split_names(dataset.task)) - {name}  # a task file lists its own
            raise make_unknown_name_error(f"split of {dataset.task.name}", name, valid_names)
        if (self.grouping == "group" or self.merges_groups) and not labels.groups:
            raise InputError(f"The split {name} requires a group column. Specify it with --group.")

    def get_group_keys(self, ids: Sequence[str]) -> list[str]:
        """Return each row's group key. Inner splits and bootstraps do not separate a group."""
        keys = self._get_unmerged_keys(ids)
        return [self._merged_keys.get(key, key) for key in keys] if self.merges_groups else keys

    @cached_property
    def _merged_keys(self) -> dict[str, str]:
        """For each key of `grouping`, the least key that the task's groups connect it to."""
        keys, labels = self._get_unmerged_keys(self._splittable_ids), self.dataset.labels
        merged = merge_groups(keys, labels.get_groups(self._splittable_ids))
        return dict(zip(keys, merged.tolist(), strict=True))

    def _get_unmerged_keys(self, ids: Sequence[str]) -> list[str]:
        if self.grouping in ("row", "group"):
            return list(ids) if self.grouping == "row" else self.dataset.labels.get_groups(ids)
        if uncached := [name for name in ids if name not in self._content_key_by_id]:
            crystals = self.dataset.get_crystals(uncached, "composition")
            if self.grouping == "chemsys":
                keys = assignment.compute_chemical_system_keys(crystals)
            else:
                keys = assignment.compute_composition_keys(crystals)
            for name, key in zip(uncached, keys, strict=True):
                self._content_key_by_id[name] = key or f"row {name}"
        return [self._content_key_by_id[name] for name in ids]

    def get_group_indices(self, ids: Sequence[str]) -> Array:
        """Return each row's zero-based group index, which does not expose the row's id."""
        return np.unique(np.array(self.get_group_keys(ids), str), return_inverse=True)[1]

    def get_partition_keys(
        self, ids: Sequence[str], split_parameters: Mapping[str, Any]
    ) -> list[str]:
        """Return row keys that no two subsets of a fold drawn with `split_parameters` may share."""
        if self.is_derived and self.name == "element":
            crystals = self.dataset.get_crystals(ids, "composition")
            return assignment.assign_subsets_by_element(crystals, split_parameters)
        # Merged keys would depend on the copy of the data, since an added row can join two groups.
        has_groups = self.is_derived or self.dataset.labels.groups
        return self._get_unmerged_keys(ids) if has_groups else list(ids)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        if not self.is_derived or self.name == FIT_ALL:
            return {}
        size: dict[str, float] = {"held_out_share": assignment.HOLDOUT_FRACTION}
        if self.fold_count:
            size = {"folds": self.fold_count}
        if self.name == "element":
            crystals = self.dataset.get_crystals(self._splittable_ids, "composition")
            return {"seed": assignment.SEED, **size, **assignment.select_holdout_elements(crystals)}
        groups = _GROUPING_DISPLAY_NAMES[self.grouping] + " and group" * self.merges_groups
        return {"groups": groups, "seed": assignment.SEED, **size}

    @cached_property
    def _splittable_ids(self) -> list[str]:
        return self.dataset.filter_by_input_type(sorted(self.dataset.labels.ids), "composition")

    @cached_property
    def folds(self) -> dict[int | None, Fold]:
        """The folds by index. The index is None if the split has a single fold."""
        folds = self._derive_folds() if self.is_derived else self._get_predefined_folds()
        return dict(enumerate(folds)) if len(folds) > 1 else {None: folds[0]}

    def _get_predefined_folds(self) -> list[Fold]:
        folds = self.dataset.labels.get_folds(self.name)
        return [Fold(**{subset: fold[subset] for subset in SUBSET_NAMES}) for fold in folds]

    def _derive_folds(self) -> list[Fold]:
        def make_fold(test: Sequence[str], val: Sequence[str] = ()) -> Fold:
            train = sorted(set(self.dataset.labels.ids).difference(test))
            return Fold(train, test, validation_candidates=val)

        if self.name == FIT_ALL:
            return [make_fold([])]
        ids = np.array(self._splittable_ids, object)
        if self.fold_count:
            groups = self.get_group_indices(self._splittable_ids)
            if (group_count := len(np.unique(groups))) < self.fold_count:
                raise InputError(
                    f"--folds {self.fold_count} exceeds the number of "
                    f"{_GROUPING_DISPLAY_NAMES[self.grouping]}s, which is {group_count}"
                )
            strata = self._get_strata(self._splittable_ids)
            indices = assignment.assign_folds(groups, self.fold_count, strata)
            return [make_fold(ids[indices == fold].tolist()) for fold in range(self.fold_count)]
        if self.name == "element":
            subsets = np.array(self.get_partition_keys(self._splittable_ids, self.parameters))
        else:
            subsets = np.array(self.assign_subsets(self._splittable_ids, ["test", "val"]))
        return [make_fold(ids[subsets == "test"].tolist(), ids[subsets == "val"].tolist())]

    def _get_strata(self, ids: Sequence[str]) -> Array:
        """Return the first target's class indices, or zeros if it is a regression target."""
        labels = np.nan_to_num(self.dataset.labels.get_values(ids)[:, 0], nan=-1)
        return labels if self.dataset.task.target_list[0].classes else np.zeros(len(ids))

    def assign_subsets(
        self, ids: Sequence[str], subset_names: Sequence[str], group_keys: Sequence[str] = ()
    ) -> list[str]:
        """Assign 10% of each class to each of `subset_names`, by group, and the rest to train."""
        keys = group_keys or self.get_group_keys(ids)
        class_by_key = dict(zip(keys, self._get_strata(ids).tolist(), strict=True))
        by_class = defaultdict(list)
        for key in keys:
            by_class[class_by_key[key]].append(key)
        holdout: dict[str, str] = {}
        for class_keys in by_class.values():
            holdout |= assignment.select_holdout_groups(class_keys, subset_names)
        return [holdout.get(key, "train") for key in keys]
