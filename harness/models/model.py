"""The base classes for the models of every task kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from harness.crystals.container import Crystals
from harness.data.splitting.assignment import assign_folds
from harness.models.context import Context
from harness.models.parent import ParentModel
from harness.models.search_space import SearchSpace
from harness.registry.specs import Bounds
from harness.utils.arrays import Array
from harness.utils.errors import make_unknown_name_error
from harness.utils.validation import FrozenConfig, validate_config

DEFAULT_PRESET = "fast"


class ModelOptions(FrozenConfig):
    """The base class of a model's options: an immutable pydantic model that rejects unknown keys."""

    def wants_pool(self) -> bool:
        """Declare whether the model pretrains on unlabeled crystals.

        Returns:
            True if `context.pool` should be populated. The default is False.
        """
        return False

    def wants_validation(self) -> bool:
        """Declare whether the model needs validation rows.

        Returns:
            True, the default, to hold out 10% of the training rows if the split has no validation
            rows. With False, `val` is empty unless the split's source provides it.
        """
        return True

    def chosen_featurizers(self, has_structures: bool) -> tuple[str, ...]:
        """Select from the spec's `optional_featurizers`.

        Args:
            has_structures: Whether the task provides structures.

        Returns:
            The names of the optional featurizers that the model uses. The default is none.
        """
        return ()


@dataclass(frozen=True, eq=False)
class Examples:
    """Labeled training or validation rows.

    Attributes:
        crystals: The inputs.
        labels: (rows,) target values or class indices; (rows, targets) for a `joint_targets` model.
        weights: (rows,) factors that convert an error in each label to the task's unit.
        bounds: The physical (minimum, maximum) of `labels`. None is unbounded.
        groups: (rows,) group ids. Rows of one group must stay on the same side of any split.
    """

    crystals: Crystals
    labels: Array
    weights: Array
    bounds: Bounds = (None, None)
    groups: Array | None = None

    def __len__(self) -> int:
        return len(self.crystals)

    def take(self, rows: Array) -> Self:
        """Select rows.

        Args:
            rows: Row indices, or a boolean mask.

        Returns:
            The selected examples, with the same `bounds`.
        """
        groups = None if self.groups is None else self.groups[rows]
        crystals = self.crystals.take(rows)
        return type(self)(crystals, self.labels[rows], self.weights[rows], self.bounds, groups)

    def inner_folds(self, count: int, seed: int = 0) -> Array:
        """Assign cross-validation folds that keep groups together and are stratified by class.

        Args:
            count: The number of folds. With fewer groups than folds, the last folds are empty.
            seed: The seed of the assignment.

        Returns:
            (rows,) fold indices from 0 to `count` - 1.
        """
        groups = np.arange(len(self)) if self.groups is None else self.groups
        classes = self.labels if self.labels.dtype.kind == "i" else None
        return assign_folds(groups, count, classes, seed)

    def mae(self, predictions: Array) -> float:
        """Compute the mean absolute error.

        Args:
            predictions: (rows,) values on the scale of `labels`.

        Returns:
            The error in the task's unit.
        """
        return float(np.mean(self.weights * np.abs(predictions - self.labels)))


class Model(ABC):
    """The base class of all models.

    Args:
        options: An instance of `Options`, with the preset and overrides applied.
        context: The run's seed, device and features.

    Attributes:
        Options: The class that declares the model's options.
        presets: Overrides of the option defaults, by preset name.
        search_space: The options that `bench tune` searches, each with a `Range` or a list of values.
        fills_cores: Whether `fit` uses all cores. Otherwise the seeds and folds of a large task run
            in parallel, on one core each.
        fine_tunes: Whether `fit` initializes from `parent` when that is set.
        parent: The saved model of `--init-from`, set before `fit`.
    """

    Options: ClassVar[type[ModelOptions]] = ModelOptions
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    search_space: ClassVar[SearchSpace] = {}
    fills_cores: ClassVar[bool] = True
    fine_tunes: ClassVar[bool] = False
    parent: ParentModel | None = None

    def __init__(self, options: Any, context: Context) -> None:
        self.options = options
        self.context = context

    @classmethod
    def list_presets(cls) -> list[str]:
        """List the model's presets.

        Returns:
            The preset names, starting with the default, "fast".
        """
        return list(dict.fromkeys([DEFAULT_PRESET, *cls.presets]))

    @classmethod
    def resolve_options(
        cls, preset: str, overrides: Mapping[str, Any], model_name: str
    ) -> ModelOptions:
        """Validate the options that result from a preset and overrides.

        Args:
            preset: A name from `list_presets`.
            overrides: Option values that take precedence over the preset.
            model_name: The model's name, for error messages.

        Returns:
            An instance of `Options`.

        Raises:
            InputError: `preset` is unknown, or an option is unknown or invalid.
        """
        if preset not in cls.list_presets():
            raise make_unknown_name_error(f"preset of {model_name}", preset, cls.list_presets())
        values = {**cls.presets.get(preset, {}), **overrides}
        return validate_config(cls.Options, values, f"Options of {model_name}")

    def prepare(self, crystals: Crystals) -> None:  # noqa: B027
        """Precompute the model's own cache entries, for a machine that cannot compute them.

        Args:
            crystals: Rows that `fit` or `predict` will receive.
        """

    @abstractmethod
    def fit(self, train: Examples, val: Examples) -> None:
        """Train the model. It must not modify its arguments.

        Args:
            train: The training rows.
            val: The validation rows. May be empty if `Options.wants_validation` returns False.
        """

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write all the state that prediction needs, without using pickle.

        Args:
            directory: An existing, empty directory.
        """

    @abstractmethod
    def load(self, directory: Path) -> None:
        """Restore the saved state into a new instance with the same options.

        Args:
            directory: The directory that `save` wrote.
        """
