"""A task's crystals, conditions and labels, joined by id."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from harness.crystals.container import Crystal, Crystals
from harness.data.sources import Catalog, Labels, load_catalog, load_labels
from harness.registry.specs import InputType, Target, TaskSpec
from harness.utils.arrays import Array, Arrays
from harness.utils.errors import raise_for_errors

_BOUND_TOLERANCE = 1e-9  # relative tolerance of a per-atom label at a bound


def find_out_of_bounds(target: Target, labels: Array, crystals: Crystals) -> Array:
    """Return a boolean mask of the `labels` whose per-atom value is outside `target.bounds`."""
    atom_counts, (low, high) = crystals.count_basis_atoms(target.basis), target.bounds
    per_atom = labels / np.where(atom_counts > 0, atom_counts, np.nan)
    below = low is not None and per_atom < low - _BOUND_TOLERANCE * abs(low)
    above = high is not None and per_atom > high + _BOUND_TOLERANCE * abs(high)
    return np.asarray(np.zeros(len(labels), bool) | below | above)


class Dataset:
    """A task's labels and crystals.

    Crystals are loaded lazily: scoring often needs none, and they may be a large download.
    """

    def __init__(self, task: TaskSpec) -> None:
        self.task = task
        self.labels: Labels = load_labels(task)

    @cached_property
    def catalog(self) -> Catalog:
        return load_catalog(self.task)

    @cached_property
    def _row_by_id(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.catalog.ids)}

    @cached_property
    def _padded_crystals(self) -> Crystals:
        """The catalog's crystals plus one empty row, to which every unknown id maps."""
        return Crystals.concatenate([self.catalog.crystals, Crystals.from_rows([Crystal({})])])

    def _get_rows(self, ids: Sequence[str]) -> Array:
        return np.array([self._row_by_id.get(name, -1) for name in ids], np.int64)

    def get_crystals(self, ids: Sequence[str], input_type: InputType = "structure") -> Crystals:
        """Return a copy of the crystals of `ids`, with structures only if `input_type` needs them."""
        crystals = self._padded_crystals
        source = crystals if input_type == "structure" else crystals.drop_structures()
        return source.take(self._get_rows(ids))

    def get_conditions(self, ids: Sequence[str]) -> Arrays:
        columns = self.catalog.conditions.items()
        return {name: np.asarray(values)[self._get_rows(ids)] for name, values in columns}

    def filter_by_input_type(self, ids: Sequence[str], input_type: InputType) -> list[str]:
        usable = self._padded_crystals.get_input_type_mask(input_type)[self._get_rows(ids)]
        return [name for name, is_usable in zip(ids, usable.tolist(), strict=True) if is_usable]

    def check_bounds(self) -> None:
        ids = self.labels.ids
        crystals = self.get_crystals(ids, "composition")
        raise_for_errors(
            [
                f"{ids[row]}: {target.name} is {labels[row]:g}, outside the task's bounds {target.bounds}"
                + ("" if target.basis == "intensive" else " per atom")
                for target, labels in zip(self.task.target_list, self.labels.values.T, strict=True)
                for row in np.flatnonzero(find_out_of_bounds(target, labels, crystals)).tolist()
            ]
        )
