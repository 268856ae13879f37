"""The `Kind` interface, through which the runner and the leaderboard handle every task kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from harness.crystals.container import Crystals
from harness.kinds.metric import GroundTruth, Metric
from harness.models.context import Context, ProblemShape
from harness.models.model import Examples, Model
from harness.registry.specs import InputType, Target, TaskSpec, resolve_callable
from harness.utils.arrays import Array, Arrays
from harness.utils.errors import InputError, RunError, make_unknown_name_error
from harness.utils.validation import FrozenConfig

if TYPE_CHECKING:
    from harness.readers.tables.table import InputTable

KINDS = {
    "regression": "harness.kinds.regression:Regression",
    "classification": "harness.kinds.classification:Classification",
    "alignment": "harness.kinds.alignment.kind:Alignment",
}


class TargetSchema(FrozenConfig):
    """The fields of a `TaskSpec` that scoring and prediction require. Every run stores them."""

    kind: str
    targets: tuple[Target, ...]
    scoring: dict[str, Any] = {}

    @classmethod
    def from_task(cls, task: TaskSpec) -> Self:
        return cls(kind=task.kind, targets=task.target_list, scoring=dict(task.scoring))


@dataclass(frozen=True, eq=False)
class DataSubset:
    """The training, validation or test rows. Models receive `Examples`, never this object.

    Attributes:
        crystals: The crystal of each row.
        labels: Shape (rows, targets), in the task's units. NaN marks a missing label.
        groups: Shape (rows,), the group index of each row.
        all_labels: Shape (task rows, targets), the labels of the entire task.
    """

    crystals: Crystals
    labels: Array
    groups: Array
    all_labels: Array

    def to_examples(self) -> Examples:
        """Return these rows as `Examples` with unit weights."""
        return Examples(self.crystals, self.labels, np.ones(len(self.labels)), groups=self.groups)


@dataclass(frozen=True)
class ModelFactory:
    """The class, options and context from which untrained models are created."""

    model_class: type[Model]
    options: Any
    context: Context
    joint_targets: bool = False

    def create_model(self, **context_overrides: Any) -> Any:
        """Return an untrained model whose context has `context_overrides` applied."""
        return self.model_class(self.options, replace(self.context, **context_overrides))


class Kind(ABC):
    """The base class of task kinds: how models are trained, queried and scored.

    A subclass sets `model_base` and `sample_targets`, and implements `define_metrics` and `predict`.

    Args:
        schema: The task's kind, targets and scoring parameters.

    Attributes:
        model_base: The base class of this kind's models.
        sample_targets: The targets of the synthetic task that the conformance check uses.
        curve_keys: The learning-curve keys to plot, in order of preference.
        schema: The constructor's argument.
        targets: `schema.targets`.
    """

    model_base: ClassVar[type[Model]]
    sample_targets: ClassVar[tuple[Target, ...]]
    curve_keys: ClassVar[tuple[str, ...]] = ("loss",)

    def __init__(self, schema: TargetSchema) -> None:
        self.schema, self.targets = schema, schema.targets

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The metrics of `define_metrics`, by name."""
        return {metric.name: metric for metric in self.define_metrics()}

    @abstractmethod
    def define_metrics(self) -> Sequence[Metric]:
        """Define the metrics of this kind.

        Returns:
            The metrics, with the primary ranking metric first.
        """

    def get_ranking_metrics(self) -> list[Metric]:
        """Get the metrics by which the leaderboard ranks models, in one table each.

        Returns:
            The primary metric first. By default, it is the only one.
        """
        return list(self.metrics.values())[:1]

    def compute_scores(self, outcomes: Arrays, labels: Array) -> dict[str, float | None]:
        """Compute every metric whose columns are in `outcomes`.

        Args:
            outcomes: The columns that `outcomes()` returns, each of shape (rows,).
            labels: Shape (rows, targets), in the task's units.

        Returns:
            The score by metric name, or None where it is undefined.
        """
        metrics = (metric for metric in self.metrics.values() if metric.can_score(outcomes))
        return {metric.name: metric.score(outcomes, labels) for metric in metrics}

    def describe_degenerate_fold(self, fold_labels: Sequence[Array]) -> str | None:
        """Check whether the folds must be pooled, because one cannot be scored separately.

        Args:
            fold_labels: The labels of each fold's scored rows, of shape (rows, targets).

        Returns:
            The cause as a clause, or None. By default, the only cause is a fold of one row.
        """
        return "a fold has only one row" if min(map(len, fold_labels)) == 1 else None

    def equalize_constant_outcomes(self, outcomes: Arrays, folds: Sequence[GroundTruth]) -> Arrays:
        """Remove the differences between folds from the outcomes of a constant model.

        Args:
            outcomes: Columns of shape (rows,) by name, concatenated over `folds`.
            folds: The labels and groups of each fold's scored rows.

        Returns:
            The columns to replace for a metric that `is_rank_based`. By default, there are none.
        """
        return {}

    def describe_missing_labels(self, labels: Array, subset_name: str) -> list[str]:
        """Describe the targets and classes that the scores omit.

        Args:
            labels: The labels of all scored rows, of shape (rows, targets).
            subset_name: "test" or "val".

        Returns:
            One sentence per affected target.
        """
        return [
            f"{target.name} has no {subset_name} label, so it has no score."
            for target, column in zip(self.targets, labels.T, strict=True)
            if np.isnan(column).all()
        ]

    def get_input_type(self, options: Any) -> InputType:
        """Get the input that the kind requires of every row, in addition to the model's own.

        Args:
            options: The model's options.

        Returns:
            "nothing", "composition" or "structure".
        """
        return "nothing"

    def build_model(self, factory: ModelFactory) -> Any:
        """Build the untrained model that the other methods receive.

        Args:
            factory: Creates instances of the model class.

        Returns:
            An object with `save` and `load` methods. By default, one instance for all targets.
        """
        conditions = factory.context.problem.conditions
        return factory.create_model(
            problem=ProblemShape(conditions=conditions, targets=len(self.targets))
        )

    def fit(self, model: Any, train: DataSubset, val: DataSubset) -> None:
        """Train `model` in place.

        Args:
            model: The result of `build_model`.
            train: The training rows.
            val: The validation rows, which may be empty.
        """
        model.fit(train.to_examples(), val.to_examples())

    @abstractmethod
    def predict(self, model: Any, crystals: Crystals) -> Arrays:
        """Predict the columns that `bench predict` prints.

        Args:
            model: A trained result of `build_model`.
            crystals: The rows to predict.

        Returns:
            Columns of shape (rows,) by name, in the task's units.
        """

    def prediction_columns(self) -> list[str]:
        """List the columns of `predict` that hold the point predictions.

        Returns:
            One column name per target.
        """
        return [target.name for target in self.targets]

    def combine_predictions(self, member_predictions: Sequence[Arrays]) -> Arrays:
        """Combine the predictions of an ensemble's members.

        Args:
            member_predictions: The result of `predict` for each member, on the same rows.

        Returns:
            Columns of shape (rows,). By default, the mean of each column that all members have.
        """
        return {
            name: np.mean([member[name] for member in member_predictions], axis=0)
            for name in member_predictions[0]
            if all(name in member for member in member_predictions)
        }

    def get_annotation_columns(self, crystals: Crystals) -> Arrays:
        """Get the text columns that `bench predict` prints beside the predictions.

        Args:
            crystals: The predicted rows.

        Returns:
            Columns of shape (rows,) by name. By default, there are none.
        """
        return {}

    def get_text_columns(self) -> list[str]:
        """List the outcome columns that are not numeric.

        Returns:
            The column names. By default, there are none.
        """
        return []

    def compute_raw_outputs(self, model: Any, crystals: Crystals) -> Array:
        """Compute all numeric outputs that depend only on `crystals`, for the conformance check.

        Args:
            model: A trained result of `build_model`.
            crystals: The rows to predict.

        Returns:
            Shape (rows, outputs).
        """
        columns, text_columns = self.predict(model, crystals), self.get_text_columns()
        return np.column_stack([columns[name] for name in columns if name not in text_columns])

    def examine(self, load_model: Callable[[], Any], subset: DataSubset) -> Arrays:
        """Collect all model outputs that scoring requires.

        Args:
            load_model: Returns the trained model. In a run, each call loads a new instance.
            subset: The rows to score.

        Returns:
            Arrays by name, for `outcomes`. By default, the result of `predict`.
        """
        return self.predict(load_model(), subset.crystals)

    def outcomes(self, raw_outputs: Arrays, subset: DataSubset) -> Arrays:
        """Convert raw model outputs to the columns of predictions.csv.

        Args:
            raw_outputs: The result of `examine`.
            subset: The rows that `examine` received.

        Returns:
            Columns of shape (rows,) by name. By default, `raw_outputs` itself.
        """
        return raw_outputs

    def submitted_columns(self) -> list[str]:
        """List the columns that a file of external predictions must have.

        Returns:
            The column names.

        Raises:
            InputError: The kind cannot score a file, which is the default.
        """
        raise InputError(
            f"A task of kind {self.schema.kind} queries the model directly, so it cannot score a file"
        )

    def read_outcomes(self, table: "InputTable", errors: list[str]) -> Arrays:
        """Read the outcomes from a file of external predictions.

        Args:
            table: A table that has the `submitted_columns`.
            errors: Receives a message for each invalid cell.

        Returns:
            Columns of shape (rows,) by name.

        Raises:
            NotImplementedError: The subclass does not override this method.
        """
        raise NotImplementedError


def get_kind_class(name: str) -> type[Kind]:
    if name not in KINDS:
        raise make_unknown_name_error("task kind", name, KINDS)
    kind_class: type[Kind] = resolve_callable(KINDS[name])
    return kind_class


def create_kind(schema: TargetSchema) -> Kind:
    return get_kind_class(schema.kind)(schema)


def checked(values: Any, shape: tuple[int | None, ...], method: str, finite: bool = True) -> Array:
    """Validate a model's output. An invalid row fails the run, as scores never omit rows.

    Args:
        values: The array-like output.
        shape: The expected shape. None allows any size along an axis.
        method: The name of the model's method, for error messages.
        finite: Reject NaN and infinite values.

    Returns:
        `values` as a float array.

    Raises:
        RunError: The shape differs from `shape`, or `finite` is set and a value is not finite.
    """
    array = np.asarray(values, float)
    sizes = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(size not in (None, actual) for size, actual in sizes):
        expected = str(shape).replace("None", "any")
        raise RunError(f"The model's {method} returned shape {array.shape}; expected {expected}.")
    if finite and (invalid_count := int((~np.isfinite(array)).sum())):
        raise RunError(
            f"The model's {method} returned {invalid_count:,} values that are NaN or infinite. "
            "Impute missing inputs, and check for division by zero or a diverged loss."
        )
    return array
