"""Modules that normalize labels, descriptors and conditions for a network."""

import numpy as np
import torch
from torch import Tensor, nn

from harness.utils.arrays import Array


def _is_nonconstant(values: Array) -> Array:
    """Return a mask of the columns that vary by more than rounding error."""
    return np.asarray(values.std(axis=0) > 1e-7 * np.abs(values).max(axis=0))


class Standardiser(nn.Module):
    """Scales columns to mean 0 and standard deviation 1. Its statistics are saved with the weights.

    Args:
        *shape: The shape of one row: the number of columns, or nothing for scalars.

    Attributes:
        mean: The fitted mean of each column, initially 0.
        scale: The fitted divisor of each column, initially 1.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def fit(self, values: Array) -> None:
        """Set `mean` and `scale` from training data.

        A constant column is divided by its magnitude, or by 1 if it is zero.

        Args:
            values: (rows, *shape) training values.
        """
        magnitude = np.abs(values).max(axis=0)
        fallback = np.where(magnitude > 0, magnitude, 1.0)
        scale = np.where(_is_nonconstant(values), values.std(axis=0), fallback)
        self.mean.copy_(torch.as_tensor(values.mean(axis=0)))
        self.scale.copy_(torch.as_tensor(scale))

    def forward(self, values: Tensor) -> Tensor:
        """Standardize `values`.

        Args:
            values: (..., *shape) values in the original units.

        Returns:
            `(values - mean) / scale`.
        """
        return (values - self.mean) / self.scale

    def inverse_transform(self, values: Tensor) -> Tensor:
        """Convert standardized values back to the original units.

        Args:
            values: (..., *shape) standardized values.

        Returns:
            `values * scale + mean`, in float64.
        """
        return values.double() * self.scale + self.mean


class ConditionEmbedding(nn.Module):
    """Adds an MLP embedding of the conditions, such as temperature, to hidden states.

    `TorchModel` fits every instance in its network to the training rows.

    Args:
        conditions: The number of condition columns. With 0, the module is an identity without weights.
        width: The width of the hidden states.
    """

    def __init__(self, conditions: int, width: int) -> None:
        super().__init__()
        self.condition_count = conditions
        if conditions:
            self.scaler = Standardiser(conditions)
            self.layers = nn.Sequential(
                nn.Linear(conditions, width), nn.SiLU(), nn.Linear(width, width)
            )

    def fit(self, conditions: Array) -> None:
        """Fit the scaling of the conditions.

        Args:
            conditions: (rows, columns) the training rows' conditions. Constant columns are ignored
                from then on.
        """
        if self.condition_count:
            self.scaler.fit(conditions)
            # The effect of a constant condition cannot be learned; an infinite scale zeroes it.
            self.scaler.scale[torch.from_numpy(~_is_nonconstant(conditions))] = torch.inf

    def forward(self, states: Tensor, conditions: Tensor, owners: Tensor) -> Tensor:
        """Add each row's condition embedding to the states of its items.

        Args:
            states: (items, width) hidden states.
            conditions: (rows, columns) unscaled conditions.
            owners: (items,) the row index of each item.

        Returns:
            (items, width) the updated states.
        """
        if not self.condition_count:
            return states
        embedding: Tensor = self.layers(apply_asinh(self.scaler(conditions)))
        return states + embedding.index_select(0, owners)


def apply_asinh(values: Tensor) -> Tensor:
    """Compress outliers with asinh. `torch.asinh` is ten times slower on a CPU.

    Args:
        values: A tensor of any shape, typically standardized. Magnitudes are capped at 1e18.

    Returns:
        The elementwise inverse hyperbolic sine.
    """
    magnitudes = values.abs().clamp(max=1e18)
    return (magnitudes + (magnitudes.square() + 1).sqrt()).log().copysign(values)
