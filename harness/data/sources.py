"""The catalog and labels that a task's sources return, parsed once and then cached."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from harness.crystals.container import Crystals
from harness.data.download import UnavailableError, fetch_file, find_local_copies
from harness.provenance.cache import (
    cached_arrays,
    get_cache_path,
    load_entry,
    pack_json,
    unpack_json,
)
from harness.provenance.fingerprint import CodeDependencies
from harness.registry.specs import Source, TaskSpec, resolve_callable
from harness.utils import storage
from harness.utils.arrays import Array, Arrays
from harness.utils.errors import InputError, format_truncated_list, raise_for_errors
from harness.utils.logging import logger

SUBSET_NAMES = ("train", "val", "test")
_CONDITION_PREFIX = "condition:"

SubsetIds = Mapping[str, Sequence[str]]  # ids by subset: train, test and optionally val


@dataclass(frozen=True, eq=False)
class Catalog:
    """All crystals of a source, labeled or unlabeled.

    Attributes:
        ids: The unique id of each row.
        crystals: The crystals, one per id.
        without_structure: By id, the location and error message of each entry whose structure
            is unavailable.
        conditions: By name, an array of shape (len(ids),): floats for a numeric condition such
            as a temperature, with NaN for a missing value, or strings for a categorical one.
        condition_units: By name, the unit of a numeric condition.
        text_columns: The targets and conditions, and "id" for the ids, whose values the Python API
            returns as strings even if they resemble integers or booleans.
    """

    ids: Sequence[str]
    crystals: Crystals
    without_structure: Mapping[str, str] = field(default_factory=dict)
    conditions: Mapping[str, Array] = field(default_factory=dict)
    condition_units: Mapping[str, str] = field(default_factory=dict)
    text_columns: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Labels:
    """A task's labels, and the splits that its source defines.

    Attributes:
        ids: The unique id of each labeled row.
        values: Shape (len(ids), targets). Class indices, or regression labels in the target's
            unit before any transform. NaN marks a missing label; every row needs at least one.
        splits: By split name, one fold or a sequence of folds. A fold maps `train`, `test` and
            optionally `val` to ids.
        groups: The group of each id, or empty if the source defines no groups. A split by group
            keeps the rows of a group in one subset.
        remarks: Parser warnings that a run records, such as "Columns left unused: T, source".
        skipped: The location and error message of each row that `--skip-bad-rows` skipped.
    """

    ids: Sequence[str]
    values: Array
    splits: Mapping[str, SubsetIds | Sequence[SubsetIds]] = field(default_factory=dict)
    groups: Sequence[str] = ()
    remarks: Sequence[str] = ()
    skipped: Sequence[str] = ()

    @cached_property
    def _row_by_id(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids)}

    def __contains__(self, name: str) -> bool:
        return name in self._row_by_id

    def get_values(self, ids: Sequence[str]) -> Array:
        """Return the labels of `ids`.

        Args:
            ids: The ids of labeled rows.

        Returns:
            An array of shape (len(ids), targets).

        Raises:
            KeyError: If an id has no label.
        """
        return self.values[[self._row_by_id[name] for name in ids]]

    def get_groups(self, ids: Sequence[str]) -> list[str]:
        """Return the group of each id. Requires non-empty `groups`.

        Args:
            ids: The ids of labeled or unlabeled rows.

        Returns:
            One group name per id. An unlabeled row forms the singleton group `row <id>`.
        """
        rows = self._row_by_id
        return [self.groups[rows[name]] if name in rows else f"row {name}" for name in ids]

    def get_folds(self, split: str) -> Sequence[SubsetIds]:
        """Return the folds of a split that the source defines.

        Args:
            split: A key of `splits`.

        Returns:
            One mapping from subset name to ids per fold, even if there is a single fold.

        Raises:
            KeyError: If `split` is not in `splits`.
        """
        folds = self.splits[split]
        return [folds] if isinstance(folds, Mapping) else folds


def load_catalog(task: TaskSpec) -> Catalog:
    def pack(catalog: Catalog) -> Arrays:
        return {
            "ids": np.array(catalog.ids, str),
            "causes": pack_json(dict(catalog.without_structure)),
            "column_metadata": pack_json(
                [dict(catalog.condition_units), list(catalog.text_columns)]
            ),
            **{_CONDITION_PREFIX + name: np.asarray(v) for name, v in catalog.conditions.items()},
            **catalog.crystals.to_arrays(),
        }

    if not task.crystals.files:
        uncached: Catalog = _read_source(task.crystals, [])
        return uncached
    arrays = _load_prepared_source(task.crystals, pack)
    ids, errors = arrays.pop("ids").tolist(), unpack_json(arrays.pop("causes"))
    names = [name for name in arrays if name.startswith(_CONDITION_PREFIX)]
    conditions = {name.removeprefix(_CONDITION_PREFIX): arrays.pop(name) for name in names}
    units, text_columns = unpack_json(arrays.pop("column_metadata"))
    return Catalog(ids, Crystals.from_arrays(arrays), errors, conditions, units, text_columns)


def load_labels(task: TaskSpec) -> Labels:
    def to_strings(names: Sequence[str]) -> list[str]:
        return list(map(str, names))

    def normalize_fold(fold: SubsetIds) -> dict[str, list[str]]:
        return {subset: to_strings(fold.get(subset, [])) for subset in SUBSET_NAMES}

    def normalize(labels: Labels) -> dict[str, Any]:
        splits = {
            name: normalize_fold(s) if isinstance(s, Mapping) else list(map(normalize_fold, s))
            for name, s in labels.splits.items()
        }
        ids, groups = to_strings(labels.ids), to_strings(labels.groups)
        return {"ids": ids, "groups": groups, "splits": splits}

    def pack(labels: Labels) -> Arrays:
        metadata = normalize(labels)
        metadata |= {"remarks": list(labels.remarks), "skipped": list(labels.skipped)}
        return {"values": np.asarray(labels.values, float), "rest": pack_json(metadata)}

    if task.labels.files:
        arrays = _load_prepared_source(task.labels, pack)
        raw = Labels(values=arrays["values"], **unpack_json(arrays["rest"]))
    else:
        raw = _read_source(task.labels, [])
        raw = replace(raw, **normalize(raw))
    values, targets = np.array(raw.values, float), task.target_list
    if values.size != len(raw.ids) * len(targets):
        raise InputError(
            f"The labels of {task.name} have shape {values.shape}; "
            f"expected {len(raw.ids):,} ids by {len(targets)} targets"
        )
    labels = replace(raw, values=values.reshape(-1, len(targets)))
    _check_labels(task, labels)
    return labels


def _check_labels(task: TaskSpec, labels: Labels) -> None:
    values, errors = labels.values, []
    if len(set(labels.ids)) < len(labels.ids):
        errors.append("an id is repeated")
    if np.isinf(values).any() or np.isnan(values).all(axis=1).any():
        errors.append("a row has an infinite label, or no finite label")
    for target, column in zip(task.target_list, values.T, strict=True):
        present = column[~np.isnan(column)]
        if target.classes and not np.isin(present, range(len(target.classes))).all():
            errors.append(f"a label of {target.name} is not a valid class index")
        if target.transform and (present <= 0).any():
            errors.append(f"a label of {target.name} is not positive, so it has no logarithm")
    for split in labels.splits:
        listed = {name for fold in labels.get_folds(split) for ids in fold.values() for name in ids}
        if unlabeled := sorted(listed.difference(labels.ids)):
            examples = format_truncated_list(unlabeled)
            errors.append(f"the split {split} lists ids without a label: {examples}")
    raise_for_errors([f"In the labels of {task.name}, {error}" for error in errors])


def fetch_source(source: Source) -> list[Path]:
    return [file if isinstance(file, Path) else fetch_file(file) for file in source.files]


def _read_source(source: Source, paths: list[Path]) -> Any:
    return resolve_callable(source.read)(paths, *source.arguments)


def _load_prepared_source(source: Source, pack: Callable[[Any], Arrays]) -> Arrays:
    names = [file.name if isinstance(file, Path) else file.path for file in source.files]
    code = CodeDependencies((source.read, __name__))
    if code.signature is None or not _are_primitive(source.arguments):
        return pack(_read_source(source, fetch_source(source)))
    digest = storage.compute_digest(code.signature, source.arguments, names)

    def compute_key(paths: Sequence[Path]) -> str:
        content_digest = storage.compute_digest(*map(storage.compute_file_sha256, paths))
        return f"{digest[:16]}-{content_digest[:16]}"

    # Only verified files are parsed, so a cache hit needs no further verification.
    copies = [[f] if isinstance(f, Path) else find_local_copies(f) for f in source.files]
    for local_paths in itertools.product(*copies):
        path = get_cache_path("prepared", compute_key(local_paths))
        if (arrays := load_entry(path, code)) is not None:
            return arrays
    try:
        paths = fetch_source(source)
    except UnavailableError:
        # A compute node may have the cache but not the source files.
        entries = get_cache_path("prepared", "any").parent.glob(f"{digest[:16]}-*.npz")
        for path in [] if any(copies) else sorted(entries, key=lambda p: -p.stat().st_mtime):
            if (arrays := load_entry(path, code, ignore_library_versions=True)) is not None:
                logger.info(f"{names[0]} is missing: using the prepared copy in the cache")
                return arrays
        raise
    return cached_arrays(
        "prepared", compute_key(paths), lambda: pack(_read_source(source, paths)), stage=code
    )


def _are_primitive(arguments: Sequence[Any]) -> bool:
    return all(isinstance(argument, str | int | float | None) for argument in arguments)
