"""The base of regression and classification: one model instance and one set of metrics per target."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.crystals.container import Crystals
from harness.kinds.kind import DataSubset, Kind, ModelFactory
from harness.kinds.metric import Metric
from harness.models.context import ProblemShape
from harness.models.model import Examples
from harness.models.property import PropertyModel
from harness.registry.specs import Target
from harness.utils.arrays import Array, Arrays
from harness.utils.errors import InputError
from harness.utils.storage import make_slug

_LABEL_SCALES_FILE = "label-scales.json"
_ABSENT_CLASSES_FILE = "absent-classes.json"


@dataclass
class TargetModel:
    model: Any
    target_indices: list[int]  # a single index, unless the model has `joint_targets`
    subdirectory: str  # relative to the model directory


@dataclass
class MultiOutputModel:
    """The member models that together predict every target."""

    members: list[TargetModel]
    options: Any
    is_joint: bool
    label_scales: list[float]  # the divisor of each target's labels
    # The indices of the classes without a training row, by target name.
    absent_classes: dict[str, list[int]] = field(default_factory=dict)

    def save(self, directory: Path) -> None:
        for member in self.members:
            (directory / member.subdirectory).mkdir(exist_ok=True)
            member.model.save(directory / member.subdirectory)
        if set(self.label_scales) != {1}:
            (directory / _LABEL_SCALES_FILE).write_text(json.dumps(self.label_scales))
        if self.absent_classes:
            (directory / _ABSENT_CLASSES_FILE).write_text(json.dumps(self.absent_classes))

    def load(self, directory: Path) -> None:
        for member in self.members:
            member.model.load(directory / member.subdirectory)
        if (directory / _LABEL_SCALES_FILE).exists():
            self.label_scales = json.loads((directory / _LABEL_SCALES_FILE).read_bytes())
        if (directory / _ABSENT_CLASSES_FILE).exists():
            self.absent_classes = json.loads((directory / _ABSENT_CLASSES_FILE).read_bytes())


class MultiOutputKind(Kind):
    """A kind whose columns are named from a target and a role, such as `prediction` or `lower`."""

    model_base = PropertyModel
    overall_metric_name: str  # the metric whose mean over several targets ranks models

    @abstractmethod
    def define_target_metrics(self, target: Target) -> Sequence[Metric]:
        """Return metrics of outcomes by role and labels of shape (rows,), the ranking metric first."""

    @abstractmethod
    def build_examples(
        self, model: MultiOutputModel, member: TargetModel, subset: DataSubset, is_training: bool
    ) -> Examples:
        """Convert `subset`, which contains only rows labeled for `member`, to model inputs."""

    @abstractmethod
    def predict_member(
        self, model: MultiOutputModel, member: TargetModel, crystals: Crystals
    ) -> list[Arrays]:
        """Return the outcomes by role for each of the targets of `member`."""

    def describe_degenerate_fold(self, fold_labels: Sequence[Array]) -> str | None:
        """Require of each fold every class, or two distinct values, if all folds together have them."""
        if reason := super().describe_degenerate_fold(fold_labels):
            return reason
        for index, target in enumerate(self.targets):
            values = [np.unique(f[~np.isnan(f[:, index]), index]) for f in fold_labels]
            min_value_count, value_count = (
                min(map(len, values)),
                len(np.unique(np.concatenate(values))),
            )
            if target.classes and min_value_count < value_count:
                return f"a fold lacks a class of {target.name}"
            if min_value_count < min(value_count, 2):
                return f"a fold has fewer than two distinct values of {target.name}"
        return None

    def get_column_name(self, target: Target, role: str) -> str:
        if len(self.targets) == 1:
            return role
        return target.name if role == "prediction" else f"{target.name}_{role}"

    def prediction_columns(self) -> list[str]:
        return [self.get_column_name(target, "prediction") for target in self.targets]

    def submitted_columns(self) -> list[str]:
        return self.prediction_columns()

    def build_model(self, factory: ModelFactory) -> MultiOutputModel:
        context, count = factory.context, len(self.targets)
        is_joint = factory.joint_targets and not self.targets[0].classes
        members = []
        for indices in [list(range(count))] if is_joint else [[index] for index in range(count)]:
            target, is_single = self.targets[indices[0]], len(indices) == count
            subdirectory = "" if is_single else make_slug(target.name)
            model = factory.create_model(
                problem=ProblemShape(len(target.classes), context.problem.conditions, len(indices)),
                scratch=context.scratch and context.scratch / subdirectory,
                notes=context.notes if is_single else context.notes.setdefault(target.name, {}),
            )
            members.append(TargetModel(model, indices, subdirectory))
        return MultiOutputModel(members, factory.options, is_joint, [1.0] * count)

    def fit(self, model: MultiOutputModel, train: DataSubset, val: DataSubset) -> None:
        for member in model.members:
            if member.model.context.scratch:
                member.model.context.scratch.mkdir(exist_ok=True)
            train_rows = _select_labeled_rows(train, member.target_indices)
            val_rows = _select_labeled_rows(val, member.target_indices)
            name = self.targets[member.target_indices[0]].name
            if not len(train_rows.labels):
                raise InputError(f"No training row has a label for {name}")
            if not len(val_rows.labels) and model.options.wants_validation():
                raise InputError(f"No validation row has a label for {name}")
            member.model.fit(
                self.build_examples(model, member, train_rows, is_training=True),
                self.build_examples(model, member, val_rows, is_training=False),
            )

    def predict(self, model: MultiOutputModel, crystals: Crystals) -> Arrays:
        target_outcomes = [
            roles
            for member in model.members
            for roles in self.predict_member(model, member, crystals)
        ]
        return {
            self.get_column_name(target, role): values
            for target, roles in zip(self.targets, target_outcomes, strict=True)
            for role, values in roles.items()
        }

    def define_metrics(self) -> list[Metric]:
        by_target = [
            {
                metric.name: self._build_target_metric(metric, index)
                for metric in self.define_target_metrics(target)
            }
            for index, target in enumerate(self.targets)
        ]
        metrics = [metric for by_name in by_target for metric in by_name.values()]
        if len(by_target) == 1:
            return metrics
        terms = [by_name[self.overall_metric_name] for by_name in by_target]
        base_metrics = self.define_target_metrics(self.targets[0])
        base = next(metric for metric in base_metrics if metric.name == self.overall_metric_name)
        mean = replace(
            base,
            display_name=f"Mean {base.display_name}",
            score_function=lambda *args: np.mean([term.score_function(*args) for term in terms], 0),
            columns=[column for term in terms for column in term.columns],
        )
        return [mean, *metrics]

    def get_ranking_metrics(self) -> list[Metric]:
        name = self.define_target_metrics(self.targets[0])[0].name
        per_target = [self.metrics.get(f"{name}_{target.name}") for target in self.targets]
        return [*super().get_ranking_metrics(), *filter(None, per_target)]

    def _build_target_metric(self, metric: Metric, target_index: int) -> Metric:
        """Adapt `metric` to the outcomes and labels of all targets, ignoring unlabeled rows."""
        target = self.targets[target_index]
        columns = {role: self.get_column_name(target, role) for role in metric.columns}

        def compute_score(outcomes: Arrays, labels: Array, weights: Array) -> Array:
            labeled = ~np.isnan(labels[:, target_index])
            if not labeled.any():
                return np.full(len(weights), np.nan)
            if not labeled.all():
                weights = weights[:, labeled] / weights[:, labeled].sum(axis=1, keepdims=True)
            roles = {role: outcomes[column][labeled] for role, column in columns.items()}
            return metric.score_function(roles, labels[labeled, target_index], weights)

        adapted = replace(metric, score_function=compute_score, columns=list(columns.values()))
        if len(self.targets) == 1:
            return adapted
        # Tables show only the ranking metric of each target.
        is_ranking = metric.name == self.define_target_metrics(target)[0].name
        display_name = f"{metric.display_name} {target.name}" if is_ranking else ""
        return replace(adapted, name=f"{metric.name}_{target.name}", display_name=display_name)


def _select_labeled_rows(subset: DataSubset, target_indices: list[int]) -> DataSubset:
    rows = ~np.isnan(subset.labels[:, target_indices]).all(axis=1)
    return DataSubset(
        subset.crystals.take(rows), subset.labels[rows], subset.groups[rows], subset.all_labels
    )
