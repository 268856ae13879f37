"""The base classes of regression and classification models."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from pydantic import Field

from harness.crystals.container import Crystals
from harness.models.model import Model, ModelOptions
from harness.utils.arrays import Array


class PropertyOptions(ModelOptions):
    """The base class of the options of a regression or classification model.

    Attributes:
        per_atom: Whether to train on labels per atom of the target's basis. Predictions are scaled
            back by the harness.
    """

    per_atom: bool = Field(
        default=True, description="Train on labels per atom of the task's basis."
    )


class Interval(NamedTuple):
    """Predictions with 90% prediction intervals, on the scale of the training labels.

    Attributes:
        prediction: (rows,) point predictions.
        lower: (rows,) lower bounds.
        upper: (rows,) upper bounds.
    """

    prediction: Array
    lower: Array
    upper: Array


class PropertyModel(Model):
    """The base class of regression and classification models.

    Subclasses implement `fit`, `predict`, `save` and `load`.

    Attributes:
        class_weights: Optional (classes,) weights. The predicted class maximizes probability times
            weight; without weights, it is the most probable class.
    """

    Options: ClassVar[type[PropertyOptions]] = PropertyOptions
    class_weights: Array | None = None

    @abstractmethod
    def predict(self, crystals: Crystals) -> Array | Interval:
        """Predict the target of each row.

        Args:
            crystals: The inputs.

        Returns:
            For regression, (rows,) values on the scale of the labels passed to `fit`, or an
            `Interval`; (rows, targets) for a `joint_targets` model. For classification,
            (rows, classes) probabilities.
        """


# The documented names for regression-only models.
RegressionModel, RegressionOptions = PropertyModel, PropertyOptions
