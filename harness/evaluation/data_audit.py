"""The data audit of a task: subset overlap, coverage, label distributions and the likely basis."""

import itertools
from collections.abc import Sequence
from typing import Any, Unpack, get_args

import numpy as np

from harness.crystals.container import Crystals
from harness.data.conditions import Condition
from harness.data.custom.config import CustomDataArguments
from harness.data.dataset import Dataset
from harness.data.overlap import find_overlap
from harness.data.sources import SUBSET_NAMES
from harness.data.splitting.folds import resolve_split_name, select_fold_indices
from harness.readers.parsed_rows import count_errors_by_cause
from harness.registry.manager import Plugin
from harness.registry.specs import Basis, InputType, Target
from harness.runs.request import TaskLike, find_split
from harness.utils.arrays import Array
from harness.utils.value_types import ID_COLUMN, are_integer_ids

_QUANTILES = {"min": 0, "25%": 25, "median": 50, "75%": 75, "max": 100}
_RIDGE_ALPHA = 0.1
# Relative to the MAE with `intensive`. `cell` helps band gaps slightly, as insulators have large cells.
_MAX_ERROR_RATIO = 0.8


def _compute_coverage(dataset: Dataset, ids: Sequence[str]) -> dict[str, int]:
    input_types: tuple[InputType, ...] = ("composition", "structure")
    counts: dict[str, int] = {
        name: len(dataset.filter_by_input_type(ids, name)) for name in input_types
    }
    return {"rows": len(ids), **counts}


def _summarize_distribution(values: Array, classes: Sequence[str] = ()) -> dict[str, float]:
    """Return moments and quantiles of the non-NaN `values`, or the count of each of `classes`."""
    missing_count = int(np.isnan(values).sum())
    missing: dict[str, float] = {"missing": missing_count} if missing_count else {}
    values = values[~np.isnan(values)]
    if classes or not len(values):
        return {name: (values == i).sum().item() for i, name in enumerate(classes)} | missing
    scale = np.abs(values).max() or 1.0  # keeps squares from overflowing or underflowing
    std = scale * (values / scale).std()
    moments = {"mean": values.mean(), "sd": std, "zero": (values == 0).mean()}
    return moments | {name: np.percentile(values, q) for name, q in _QUANTILES.items()} | missing


def _summarize_condition(values: Array) -> dict[str, float]:
    if values.dtype.kind == "f":
        return _summarize_distribution(values)
    names, indices = np.unique(values, return_inverse=True)
    return _summarize_distribution(indices.astype(float), names.tolist())


def _compute_leave_one_out_errors(features: Array, labels: Array, atom_counts: Array) -> Array:
    """Return the absolute leave-one-out errors of a ridge regression on `labels / atom_counts`."""
    residuals = labels / atom_counts - np.mean(labels / atom_counts)
    inverse = np.linalg.inv(features.T @ features + _RIDGE_ALPHA * np.eye(features.shape[1]))
    errors = residuals - features @ (inverse @ (features.T @ residuals))
    leverage = np.einsum("ij,ij->i", features @ inverse, features)
    return np.asarray(atom_counts * np.abs(errors) / (1 - leverage))


def _build_linear_features(dataset: Dataset, ids: Sequence[str], crystals: Crystals) -> Array:
    """Return element fractions and standardized conditions, with shape (rows, features)."""
    columns = [crystals.fraction_matrix()]
    for name, values in dataset.get_conditions(ids).items():
        encoded = Condition.from_training(name, values).encode(values)
        std = encoded.std(axis=0)
        columns.append((encoded - encoded.mean(axis=0)) / np.where(std > 0, std, 1))
    return np.hstack(columns)


def _suggest_basis(
    dataset: Dataset, ids: Sequence[str], target_index: int, target: Target
) -> dict[str, Any]:
    ids = dataset.filter_by_input_type(ids, "composition")
    is_labeled = ~np.isnan(dataset.labels.get_values(ids)[:, target_index])
    ids = list(itertools.compress(ids, is_labeled))
    crystals = dataset.get_crystals(ids, "composition")
    labels = dataset.labels.get_values(ids)[:, target_index]
    features, scale = _build_linear_features(dataset, ids, crystals), np.abs(labels).max() or 1.0
    errors = {}
    for basis in get_args(Basis):
        atom_counts = crystals.count_basis_atoms(basis)
        errors[basis] = _compute_leave_one_out_errors(features, labels / scale, atom_counts)
    best = min(errors, key=lambda basis: round(errors[basis].mean(), 9))
    gains = _MAX_ERROR_RATIO * errors["intensive"] - errors[best]
    suggested = best if gains.mean() > 2 * gains.std() / np.sqrt(len(gains)) else "intensive"
    maes = {basis: float(scale * values.mean()) for basis, values in errors.items()}
    return {"declared": target.basis, "suggested": suggested, "linear_mae": maes}


def audit(
    task: TaskLike | None = None,
    *,
    split: str | None = None,
    folds: int | None = None,
    fold: int | None = None,
    plugins: Sequence[Plugin] = (),
    **custom_data: Unpack[CustomDataArguments],
) -> dict[str, Any]:
    """Report a task's coverage, labels, overlap and likely basis, for one fold or else the first.

    Args:
        task: A task, as in `run`. Omit it to pass `data`.
        split: The name of a split. The default is the task's first split.
        folds: The number of cross-validation folds.
        fold: The zero-based index of the fold to audit.
        plugins: Paths of plugin files, or specs, to register.
        **custom_data: `data`, `target` and the other data set arguments of `run`.

    Returns:
        A dictionary with `task`, `split`, `fold` and `remarks`; `skipped`, with the `count` of
        skipped rows, the count for each of their `causes`, and all `rows`; `coverage`, `labels`
        and `conditions` for each subset; `shared`, the ids that overlap between two subsets; and
        `bases`, the basis that each target's training labels suggest.

    Raises:
        InputError: An argument or the data is invalid.
    """
    task_split = find_split(task, resolve_split_name(split, folds), plugins, **custom_data)
    dataset, spec = task_split.dataset, task_split.dataset.task
    fold_index = select_fold_indices(task_split.folds, fold)[0]
    rows = task_split.folds[fold_index]
    candidates = set(rows.validation_candidates)
    train_ids = [row_id for row_id in rows.train if row_id not in candidates]
    subset_ids = (train_ids, rows.val or rows.validation_candidates, rows.test)
    subsets = {subset: ids for subset, ids in zip(SUBSET_NAMES, subset_ids, strict=True) if ids}
    distributions = {}
    for subset, ids in subsets.items():
        for target, values in zip(spec.target_list, dataset.labels.get_values(ids).T, strict=True):
            prefix, values = ("log10 ", np.log10(values)) if target.transform else ("", values)
            summary = _summarize_distribution(values, target.classes)
            distributions[f"{prefix}{target.name} ({subset})"] = summary
    bases = {
        target.name: _suggest_basis(dataset, subsets["train"], index, target)
        for index, target in enumerate(spec.target_list)
        if not (target.classes or target.transform)
    }
    is_text = ID_COLUMN in dataset.catalog.text_columns or not are_integer_ids(dataset.labels.ids)
    id_type = str if is_text else int
    return {
        "task": spec.name,
        "split": task_split.name,
        "fold": fold_index,
        "remarks": list(dataset.labels.remarks),
        "skipped": {
            "count": len(dataset.labels.skipped),
            "causes": count_errors_by_cause(dataset.labels.skipped),
            "rows": list(dataset.labels.skipped),
        },
        "coverage": {subset: _compute_coverage(dataset, ids) for subset, ids in subsets.items()},
        "labels": distributions,
        "conditions": {
            f"{name} ({subset})": _summarize_condition(values)
            for subset, ids in subsets.items()
            for name, values in dataset.get_conditions(ids).items()
        },
        "shared": {
            f"{a} and {b}": {
                key: list(map(id_type, ids))
                for key, ids in find_overlap(dataset, subsets[a], subsets[b]).items()
            }
            for a, b in itertools.combinations(subsets, 2)
        },
        "bases": bases,
        **({"basis": next(iter(bases.values()))} if bases else {}),
    }
