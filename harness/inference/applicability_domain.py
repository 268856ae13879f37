"""Applicability flags: how a new row differs from a model's training data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from harness.crystals.container import Crystals
from harness.crystals.elements import SYMBOLS
from harness.crystals.formula.parser import format_unambiguous_formula
from harness.crystals.similarity import (
    NearestNeighborIndex,
    compute_volumes_per_atom,
    embed_crystals,
)
from harness.runs.run_directory import TRAINING_ROWS_FILE, Run
from harness.runs.uncertainty_files import load_training_rows
from harness.utils.arrays import Array, Arrays
from harness.utils.errors import InputError

OUT_OF_DOMAIN_FLAG = "far from all training rows"

_DISTANCE_QUANTILE = 0.99  # of the training rows' distances to the nearest other composition
_MAX_SAMPLE_COUNT = 1000
_DISTANCE_TOLERANCE = 1e-4  # absorbs rounding error


class TrainingRows:
    """A nearest-neighbor index of the training rows, with an out-of-domain distance threshold."""

    def __init__(self, ids: list[str], crystals: Crystals, volumes: Array) -> None:
        self.ids, self.crystals, self._has_volumes = ids, crystals, bool(volumes.any())
        points = embed_crystals(crystals, volumes)
        self._index = NearestNeighborIndex(points)
        # Hash each composition by a random projection of its element fractions.
        weights = np.random.default_rng(0).random(len(SYMBOLS))[crystals.elements]
        keys = np.bincount(crystals.element_rows, weights * crystals.fractions).round(7)
        distinct = np.unique(keys, return_index=True)[1]
        sample = distinct[:: -(-len(distinct) // _MAX_SAMPLE_COUNT)]
        exclusion_keys = (keys[sample], keys)
        distances = self._index.query_nearest(points[sample], exclusion_keys=exclusion_keys)[1]
        self.distance_threshold = _DISTANCE_TOLERANCE
        if len(distinct) > 1:
            quantile = np.quantile(distances, _DISTANCE_QUANTILE, method="higher")
            self.distance_threshold += float(quantile)

    def get_formula(self, row: int) -> str:
        """Return a training row's formula, rounded to the stored precision."""
        composition = self.crystals[row].composition
        return format_unambiguous_formula({z: float(f"{n:.6g}") for z, n in composition.items()})

    def find_nearest(self, crystals: Crystals, early_exit_distance: float) -> tuple[Array, Array]:
        points = embed_crystals(crystals, compute_volumes_per_atom(crystals) * self._has_volumes)
        return self._index.query_nearest(points, early_stop_distance=early_exit_distance)


class ApplicabilityDomain:
    """The elements, conditions and rows that a model, or any member of an ensemble, trained on."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs

    @cached_property
    def _training_rows(self) -> TrainingRows | None:
        """The index of training rows. None for a format-1 run, or if no row has a formula."""
        seen_ids, subsets, volumes = dict[str, None](), [], []
        for run in {run.record.fold: run for run in self._runs}.values():
            if (path := run.get_verified_path(TRAINING_ROWS_FILE)) is None:
                return None
            ids, (crystals, run_volumes) = run.ids()["train"], load_training_rows(path)
            is_new = np.array([name not in seen_ids for name in ids]) & (
                crystals.element_counts > 0
            )
            seen_ids |= dict.fromkeys(ids[row] for row in np.flatnonzero(is_new).tolist())
            subsets.append(crystals.take(is_new))
            volumes.append(run_volumes[is_new])
        if not seen_ids:
            return None
        return TrainingRows(list(seen_ids), Crystals.concatenate(subsets), np.concatenate(volumes))

    def find_unseen_elements(self, crystals: Crystals) -> dict[int, list[str]]:
        training_elements = [
            symbol for run in self._runs for symbol in run.record.training_elements
        ]
        mask = ~np.isin(SYMBOLS, training_elements)[crystals.elements]
        unseen: dict[int, list[str]] = {}
        for row, z in zip(
            crystals.element_rows[mask].tolist(), crystals.elements[mask], strict=True
        ):
            unseen.setdefault(row, []).append(SYMBOLS[z])
        return unseen

    def _iter_condition_flags(self, conditions: Arrays) -> Iterator[tuple[str, Array]]:
        """Yield each flag's text and the mask of the rows that it applies to."""
        for name, values in conditions.items():
            recorded = [c for run in self._runs for c in run.record.conditions if c.name == name]
            if recorded[0].categories is None:
                if spans := [condition.span for condition in recorded if condition.span]:
                    yield f"{name} below the training range", values < np.min(spans)
                    yield f"{name} above the training range", values > np.max(spans)
                else:
                    yield f"unseen {name}", ~np.isnan(values)
                if not any(condition.has_missing_values for condition in recorded):
                    yield f"missing {name}", np.isnan(values)
            else:
                distinct, inverse = np.unique(values, return_inverse=True)
                is_known = np.hstack([condition.encode(distinct) for condition in recorded]).any(
                    axis=1
                )
                yield f"unseen {name}", ~np.asarray(is_known)[inverse]

    def get_condition_warnings(self, conditions: Arrays) -> list[str]:
        messages = []
        for name, values in conditions.items():
            masks = dict(self._iter_condition_flags({name: values}))
            if values.dtype.kind == "U":
                messages += [
                    f"No training row has {name} = {value!r}, so those predictions are extrapolations"
                    for value in np.unique(values[masks[f"unseen {name}"]]).tolist()
                ]
            elif count := int(np.sum(masks.get(f"missing {name}", 0))):
                messages.append(
                    f"{name} is missing in {count:,} of {len(values):,} rows, but in no training "
                    "row. Those predictions use the training median."
                )
        return messages

    def compute_columns(
        self, crystals: Crystals, conditions: Arrays, *, include_nearest: bool
    ) -> Arrays:
        """Return the `flags` column and, with `include_nearest`, the nearest-training-row columns."""
        flags, rows, nearest_columns = defaultdict(list), self._training_rows, {}
        for row, symbols in self.find_unseen_elements(crystals).items():
            noun = "element" if len(symbols) == 1 else "elements"
            flags[row].append(f"unseen {noun} {' '.join(symbols)}")
        masks = list(self._iter_condition_flags(conditions))
        if rows:
            early_exit_distance = 0 if include_nearest else rows.distance_threshold
            indices, distances = rows.find_nearest(crystals, early_exit_distance)
            masks.append((OUT_OF_DOMAIN_FLAG, distances > rows.distance_threshold))
            if include_nearest:
                distinct, inverse = np.unique(indices, return_inverse=True)
                formulas = np.array(list(map(rows.get_formula, distinct.tolist())), object)
                nearest_columns = {
                    "nearest": np.array([rows.ids[row] for row in indices.tolist()], object),
                    "nearest_formula": formulas[inverse],
                    "distance": distances.round(4),
                }
        elif include_nearest:
            raise InputError(
                f"--nearest requires the formulas of the training rows, which {self._runs[0].path} "
                "does not store. If an earlier release created the run, run it again."
            )
        for flag, mask in masks:
            for row in np.flatnonzero(mask).tolist():
                flags[row].append(flag)
        texts = ["; ".join(flags.get(row, ())) for row in range(len(crystals))]
        return {"flags": np.array(texts, object), **nearest_columns}
