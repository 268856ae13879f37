"""Run files for the intervals and applicability flags of `bench predict`. They hold no labels."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from harness.crystals.container import Crystals
from harness.crystals.similarity import compute_volumes_per_atom
from harness.data.overlap import find_duplicate_ids
from harness.kinds.kind import DataSubset, Kind
from harness.kinds.regression import Regression
from harness.registry.specs import Target
from harness.runs.plan import PlannedRun
from harness.runs.run_directory import HOLDOUT_ERRORS_FILE, TRAINING_ROWS_FILE
from harness.toolkit import conformal
from harness.utils import storage
from harness.utils.arrays import Array, Arrays, compute_offsets

_MAX_STORED_ERROR_COUNT = 200  # per target; resolves a quantile of pooled folds to within 0.5%


def store_uncertainty_data(
    planned_run: PlannedRun, outcomes: dict[str, Arrays], directory: Path
) -> None:
    """Store the training rows, and the held-out errors that calibrate prediction intervals.

    `outcomes` is keyed by subset. Test rows are preferred, since no model selection used them.
    Duplicates of rows that the model received are excluded: their errors are too small.
    """
    plan, ids = planned_run.plan, planned_run.selection.ids
    train_crystals = plan.dataset.get_crystals(ids["train"], plan.input_type)
    store_training_rows(train_crystals, directory / TRAINING_ROWS_FILE)
    if (subset := next((name for name in ("test", "val") if name in outcomes), None)) is None:
        return
    if not find_targets_without_intervals(plan.kind, outcomes[subset]):
        return
    fitted_ids = [*ids["train"], *(ids["val"] if subset == "test" else ())]
    is_holdout = ~np.isin(ids[subset], find_duplicate_ids(plan.dataset, fitted_ids, ids[subset]))
    if plan.parent_run:
        trained_rows = plan.parent_run.find_trained_rows(plan.dataset.get_crystals(ids[subset]))
        is_holdout[trained_rows] = False
    holdout_outcomes = {name: values[is_holdout] for name, values in outcomes[subset].items()}
    holdout = planned_run.get_subset(list(compress(ids[subset], is_holdout)))
    duplicate_count = int((~is_holdout).sum())
    content = serialize_holdout_errors(plan.kind, holdout_outcomes, holdout, duplicate_count)
    storage.write_text(directory / HOLDOUT_ERRORS_FILE, content.decode())


def store_training_rows(crystals: Crystals, path: Path) -> None:
    """Store the compositions and volumes per atom, in the order of the run's training ids."""
    with storage.write_atomically(path) as partial, partial.open("wb") as stream:
        np.savez(
            stream,
            counts=crystals.element_counts.astype(np.uint8),
            elements=crystals.elements.astype(np.uint8),
            amounts=crystals.amounts.astype(np.float32),
            volumes=compute_volumes_per_atom(crystals).astype(np.float32),
        )


def load_training_rows(path: Path) -> tuple[Crystals, Array]:
    with storage.wrap_read_errors(path), np.load(path, allow_pickle=False) as stored:
        counts, elements, amounts, volumes = (
            stored[name] for name in ("counts", "elements", "amounts", "volumes")
        )
    crystals = replace(
        Crystals.from_rows([]),
        elements=elements.astype(np.int64),
        amounts=amounts.astype(float),
        element_offsets=compute_offsets(counts),
        site_offsets=np.zeros(len(counts) + 1, np.int64),
        lattices=np.zeros((len(counts), 3, 3)),
    )
    return crystals, volumes


def count_basis_atoms(target: Target, crystals: Crystals) -> Array:
    atoms = crystals.count_basis_atoms(target.basis)
    return np.where(atoms > 0, atoms, 1)


def _build_quantile_sketch(errors: Array, groups: Array) -> dict[str, list[float]]:
    """Subsample the sorted `errors`. Each entry absorbs the weight of those dropped before it."""
    order, count = np.argsort(errors), len(np.unique(groups))
    weights = 1 / np.bincount(groups)[groups][order]
    rank = min(conformal.compute_conformal_rank(count), count)
    ranks = np.append(np.linspace(0, count, _MAX_STORED_ERROR_COUNT + 1)[1:], rank)
    indices = np.unique(conformal.find_rank_indices(weights, ranks).clip(max=len(errors) - 1))
    return {
        "errors": errors[order][indices].tolist(),
        "weights": np.diff(np.cumsum(weights)[indices], prepend=0).tolist(),
    }


def find_targets_without_intervals(
    kind: Kind, columns: Arrays
) -> list[tuple[int, Target, str, str, str]]:
    """Return each target's index, the target, and its prediction, lower and upper column names."""
    if not isinstance(kind, Regression):
        return []
    targets = []
    for index, target in enumerate(kind.targets):
        name, lower, upper = (
            kind.get_column_name(target, r) for r in ("prediction", "lower", "upper")
        )
        if lower not in columns:
            targets.append((index, target, name, lower, upper))
    return targets


def serialize_holdout_errors(
    kind: Kind, outcomes: Arrays, subset: DataSubset, duplicate_count: int
) -> bytes:
    """Serialize the absolute errors, per atom of the basis or in log10 units, as JSON."""
    sketches: dict[str, dict[str, Any]] = {}
    for index, target, name, _, _ in find_targets_without_intervals(kind, outcomes):
        sketches[target.name] = {"errors": [], "weights": [], "duplicates": duplicate_count}
        if (is_labeled := ~np.isnan(subset.labels[:, index])).any():
            labels, predicted = subset.labels[is_labeled, index], outcomes[name][is_labeled]
            if target.transform:
                errors = np.log10(predicted) - np.log10(labels)
            else:
                errors = (predicted - labels) / count_basis_atoms(target, subset.crystals)[
                    is_labeled
                ]
            sketches[target.name] |= _build_quantile_sketch(
                np.abs(errors), subset.groups[is_labeled]
            )
    return orjson.dumps(sketches)
