"""Tensor operations for graph networks."""

import torch
from torch import Tensor
from torch.nn import functional


def sum_by(values: Tensor, owners: Tensor, count: int) -> Tensor:
    """Scatter-sum `values` along the first dimension.

    Args:
        values: (items, ...) the values to sum.
        owners: (items,) the output index of each item, from 0 to `count` - 1.
        count: The length of the output.

    Returns:
        (count, ...) the sums, in the dtype of `values`. An index with no items gets 0.
    """
    # A GPU adds bf16 items one at a time, and would round the sum after each.
    terms = values if values.is_cpu or values.dtype != torch.bfloat16 else values.float()
    return terms.new_zeros(count, *values.shape[1:]).index_add_(0, owners, terms).to(values.dtype)


def clamp_to_bounds(outputs: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Clamp `outputs` with a straight-through gradient.

    For a metal, any band gap output below 0 then has no error, while a positive label still
    produces a gradient.

    Args:
        outputs: The values to clamp, of any shape.
        lower: The lower bound, broadcastable to `outputs`.
        upper: The upper bound, broadcastable to `outputs`.

    Returns:
        The clamped values, whose derivative with respect to `outputs` is 1 everywhere.
    """
    return outputs.detach().clamp(lower, upper) + (outputs - outputs.detach())


def compute_spherical_harmonics(vectors: Tensor) -> Tensor:
    """Compute the real spherical harmonics of degrees 1 and 2.

    Args:
        vectors: (edges, 3) Cartesian vectors. Only their directions are used.

    Returns:
        (edges, 8) three components of degree 1, then five of degree 2. Each degree has norm 1.
    """
    x, y, z = functional.normalize(vectors).unbind(dim=1)
    root3 = 3**0.5
    off_diagonal = root3 * x * y, root3 * y * z, root3 * x * z
    diagonal = root3 / 2 * (x * x - y * y), 1.5 * z * z - 0.5
    return torch.stack([x, y, z, *off_diagonal, *diagonal], dim=1)


def compute_power_spectrum(moments: Tensor) -> Tensor:
    """Compute rotation-invariant features from summed harmonics.

    The squared norm of a sum of harmonics over bonds equals a sum over bond angles.

    Args:
        moments: (sites, 8, channels) weighted sums of `compute_spherical_harmonics`.

    Returns:
        (sites, 2 * channels) `log1p` of the squared norm of degree 1, then of degree 2.
    """
    degrees = (moments * moments).split([3, 5], dim=1)
    return torch.cat([squares.sum(dim=1) for squares in degrees], dim=1).log1p()


def suits_kernels(values: Tensor) -> bool:
    """Return whether a `cpu_kernel` should replace the torch operations on `values`.

    Args:
        values: An input of the operation.

    Returns:
        True for a float32 CPU tensor that requires gradients, outside `torch.compile`. Inference
        therefore always uses torch's operations.
    """
    training = values.requires_grad and not torch.compiler.is_compiling()
    return training and values.is_cpu and values.dtype == torch.float32
