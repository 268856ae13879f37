"""Output heads: losses and predictions for regression and classification."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.context import ProblemShape
from harness.models.model import Examples
from harness.toolkit.nn.scaling import Standardiser
from harness.utils.arrays import Array

_MIN_PROBABILITY = 1e-15


def compute_log_loss(probabilities: Array, labels: Array) -> Array:
    """Compute the cross-entropy of each row.

    Args:
        probabilities: (rows, classes) predicted probabilities. They are clipped below at 1e-15.
        labels: (rows,) true class indices.

    Returns:
        (rows,) the negative natural logarithm of the true class's probability.
    """
    return np.asarray(-np.log(probabilities[np.arange(len(labels)), labels].clip(_MIN_PROBABILITY)))


class RegressionHead(Standardiser):
    """A head for one output, the standardized label."""

    def __init__(self, loss_name: Literal["l1", "mse"]) -> None:
        super().__init__()
        self.loss_name = loss_name

    def compute_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return (..., rows) losses for `outputs` of shape (..., rows, 1)."""
        errors = outputs.squeeze(-1) - targets
        return errors.abs() if self.loss_name == "l1" else errors.square()

    def to_predictions(self, outputs: Tensor) -> Tensor:
        return self.inverse_transform(outputs.squeeze(-1))

    def compute_scores(self, val: Examples, predictions: Array) -> dict[str, float]:
        return {"val_mae": val.mae(predictions)}


class ClassificationHead(nn.Module):
    """A head for one logit per class."""

    def fit(self, labels: Array) -> None:
        """Do nothing: class indices need no scaling."""

    def forward(self, labels: Tensor) -> Tensor:
        return labels

    def compute_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return (..., rows) cross-entropies for `outputs` of shape (..., rows, classes)."""
        indices = targets.expand(outputs.shape[:-1])[..., None]
        return -outputs.log_softmax(dim=-1).gather(-1, indices).squeeze(-1)

    def to_predictions(self, outputs: Tensor) -> Tensor:
        return torch.softmax(outputs.double(), dim=-1)

    def compute_scores(self, val: Examples, predictions: Array) -> dict[str, float]:
        return {"val_log_loss": float(compute_log_loss(predictions, val.labels).mean())}


def make_output_head(
    problem: ProblemShape, loss_name: Literal["l1", "mse"]
) -> RegressionHead | ClassificationHead:
    return ClassificationHead() if problem.classes else RegressionHead(loss_name)
