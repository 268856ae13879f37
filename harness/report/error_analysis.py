"""Error analysis: the rows with the largest errors, and errors by element, element count and label.

A row's error is averaged over seeds. For regression it is the absolute error, in the unit of the
MAE. For classification it is the 0-1 loss, whose mean is the error rate.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas

from harness.crystals.container import Crystals
from harness.crystals.elements import SYMBOLS
from harness.crystals.formula.parser import format_unambiguous_formula
from harness.kinds.multi_output import MultiOutputKind
from harness.registry.specs import Target
from harness.rendering.axes import AxisSpec
from harness.report.inputs import ReportEntry
from harness.utils.arrays import Array, Arrays
from harness.utils.value_types import convert_names

GROUPINGS = ("element", "element-count", "label")

_LABEL_BIN_COUNT = 5


@dataclass(frozen=True, eq=False)
class TargetErrors:
    """One report entry's errors on the scored rows labeled for `target`, pooled over folds."""

    report_entry: ReportEntry
    kind: MultiOutputKind
    target: Target
    ids: list[str]
    labels: Array
    outcomes_by_seed: list[Arrays]

    @property
    def key_columns(self) -> dict[str, str]:
        return self.report_entry.key_columns | {"target": self.target.name}

    def stack_seed_outcomes(self, role: str = "prediction") -> Array:
        """Return the (seeds, rows) values of the target's output column `role`."""
        name = self.kind.get_column_name(self.target, role)
        return np.array([outcomes[name] for outcomes in self.outcomes_by_seed])

    @cached_property
    def crystals(self) -> Crystals:
        return self.report_entry.entry.split.dataset.get_crystals(self.ids, "composition")

    @cached_property
    def display_labels(self) -> Array:
        classes = np.array(self.target.classes)
        return np.asarray(classes[self.labels.astype(int)]) if len(classes) else self.labels

    def _convert_classes(self, values: Array) -> Array:
        """Return class names with the type of the user's labels, and regression values unchanged."""
        target = self.target
        return convert_names(
            values, self.report_entry.record.parse_values(target.name, target.classes)
        )

    @cached_property
    def signed_errors(self) -> Array:
        """(seeds, rows) residuals, in log10 for a transformed target; 0-1 losses for classes."""
        if self.target.classes:
            return np.asarray(self.stack_seed_outcomes() != self.display_labels, float)
        if self.target.transform:
            return np.asarray(np.log10(self.stack_seed_outcomes()) - np.log10(self.labels))
        return np.asarray(self.stack_seed_outcomes() - self.labels)

    @cached_property
    def absolute_errors(self) -> Array:
        return np.asarray(np.abs(self.signed_errors).mean(axis=0))

    @property
    def error_axis(self) -> AxisSpec:
        """The name and unit of the mean error."""
        if self.target.classes:
            return AxisSpec("Error rate")
        metric = self.kind.define_target_metrics(self.target)[0]
        return AxisSpec(metric.display_name, metric.unit)

    def get_worst_rows(self, row_count: int) -> pandas.DataFrame:
        """Return the rows with the largest error, or the lowest probability of the true class."""
        target, losses, extra_columns = self.target, self.absolute_errors, {}
        if target.classes:
            by_class = [self.stack_seed_outcomes(f"p_{n}").mean(axis=0) for n in target.classes]
            probabilities = np.array(by_class)[self.labels.astype(int), np.arange(len(self.ids))]
            losses, extra_columns = -probabilities, {"probability_of_label": probabilities}
        rows = np.argsort(-losses, kind="stable")[:row_count]
        ids = [self.ids[row] for row in rows]
        conditions = self.report_entry.entry.split.dataset.get_conditions(ids)
        combined = self.kind.combine_predictions(
            [{n: v[rows] for n, v in seed.items()} for seed in self.outcomes_by_seed]
        )
        columns = {
            "id": self.report_entry.first_seed_runs[0].convert_ids(ids),
            "formula": [format_unambiguous_formula(self.crystals[row].composition) for row in rows],
            "conditions": [
                "; ".join(f"{name} = {values[row]}" for name, values in conditions.items())
                for row in range(len(ids))
            ],
            "label": self._convert_classes(self.display_labels[rows]),
            "prediction": self._convert_classes(
                combined[self.kind.get_column_name(target, "prediction")]
            ),
            "error": self.absolute_errors[rows],
            "error_unit": self.error_axis.unit or "",
        }
        columns |= {name: values[rows] for name, values in extra_columns.items()}
        return pandas.DataFrame(self.key_columns | columns)

    def aggregate_by(self, grouping: str) -> pandas.DataFrame:
        """Return the mean error of each group of rows.

        With `grouping="element"`, a row counts once per element, and groups are sorted by
        descending error.
        """
        rows, groups, names = self._assign_groups(grouping)
        _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        columns = {
            "group": [names[group] for group in np.unique(groups).tolist()],
            "rows": sizes,
            "error": np.bincount(inverse, self.absolute_errors[rows], len(sizes)) / sizes,
            "error_unit": self.error_axis.unit or "",
        }
        if not self.target.classes:
            residuals = self.signed_errors.mean(axis=0)[rows]
            columns["bias"] = np.bincount(inverse, residuals, len(sizes)) / sizes
        frame = pandas.DataFrame(self.key_columns | columns)
        if grouping == "element":
            return frame.sort_values("error", ascending=False, kind="stable")
        return frame

    def _assign_groups(self, grouping: str) -> tuple[Array, Array, list[Any]]:
        """Return parallel arrays of row indices and group indices, and the group names."""
        rows = np.arange(len(self.ids))
        if grouping == "element":
            return self.crystals.element_rows, self.crystals.elements, SYMBOLS
        if grouping == "element-count":
            counts = self.crystals.element_counts
            return rows[counts > 0], counts[counts > 0], list(map(str, range(len(SYMBOLS))))
        if self.target.classes:
            return (
                rows,
                self.labels.astype(int),
                self._convert_classes(np.array(self.target.classes)).tolist(),
            )
        # Equal labels share a bin, so the many zeros of a band gap form one.
        ranks = np.searchsorted(np.sort(self.labels), self.labels)
        bins = np.unique(ranks * _LABEL_BIN_COUNT // len(rows), return_inverse=True)[1]
        binned = [self.labels[bins == index] for index in range(bins.max() + 1)]
        ranges = [dict.fromkeys([f"{b.min():.4g}", f"{b.max():.4g}"]) for b in binned]
        return rows, bins, list(map(" to ".join, ranges))


def iter_target_errors(report_entry: ReportEntry) -> Iterator[TargetErrors]:
    """Yield the errors on each target; nothing unless the task is regression or classification."""
    evaluation_set, kind = report_entry.evaluation_set, report_entry.evaluation_set.kind
    if not isinstance(kind, MultiOutputKind):
        return
    ids = np.array([name for names in evaluation_set.ids.values() for name in names], object)
    seeds = [
        evaluation_set.scorer.pool_outcomes(folds, for_ranking=False)
        for folds in report_entry.entry.select_outcomes(evaluation_set.ids)
    ]
    for target, column in zip(kind.targets, evaluation_set.scorer.labels.T, strict=True):
        if (labeled := ~np.isnan(column)).any():
            outcomes = [{name: values[labeled] for name, values in seed.items()} for seed in seeds]
            labeled_ids = ids[labeled].tolist()
            yield TargetErrors(report_entry, kind, target, labeled_ids, column[labeled], outcomes)
