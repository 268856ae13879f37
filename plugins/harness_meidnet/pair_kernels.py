"""Fused CPU kernels for the sums over all pairs of slots.

In torch, the (rows, 20, 20, 64) hidden messages are read or written about ten times per step. These
kernels never materialize them: the backward pass recomputes them.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from harness import Array

_compile_with_numba: Any = numba.njit(cache=True, fastmath=True)


def compute_pair_sums_torch(
    node_terms: Tensor,
    coords: Tensor,
    adjacency: Tensor,
    distance_weight: Tensor,
    coord_weight: Tensor,
    coord_bias: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return each site's summed hidden messages and its coordinate update.

    `node_terms` is (rows, sites, 2 * width): a site's term as a target, then its term as a source.
    """
    target, source = node_terms.chunk(2, dim=2)
    deltas = coords[:, :, None] - coords[:, None]
    squares = (deltas * deltas).sum(dim=3, keepdim=True)
    activations = torch.relu(target[:, :, None] + source[:, None] + squares * distance_weight)
    hidden = adjacency[..., None] * activations
    scales = hidden @ coord_weight + adjacency * coord_bias
    return hidden.sum(dim=2), (deltas * scales[..., None]).sum(dim=2)


def _forward(
    node_terms: Array,
    coords: Array,
    adjacency: Array,
    distance_weight: Array,
    coord_weight: Array,
    coord_bias: Array,
) -> tuple[Array, Array, Array]:
    (rows, sites, _), width, zero = node_terms.shape, len(distance_weight), np.float32(0)
    sums = np.zeros((rows, sites, width), np.float32)
    shifts, scales = np.zeros_like(coords), np.empty_like(adjacency)
    for row in range(rows):
        for i in range(sites):
            target, total = node_terms[row, i], sums[row, i]
            for j in range(sites):
                source, edge = node_terms[row, j, width:], adjacency[row, i, j]
                scale, square = coord_bias[0], zero
                for axis in range(3):
                    square += (coords[row, i, axis] - coords[row, j, axis]) ** 2
                for k in range(width):
                    hidden = max(target[k] + source[k] + square * distance_weight[k], zero)
                    total[k] += edge * hidden
                    scale += hidden * coord_weight[k]
                scales[row, i, j] = scale = edge * scale
                for axis in range(3):
                    shifts[row, i, axis] += scale * (coords[row, i, axis] - coords[row, j, axis])
    return sums, shifts, scales


def _backward(
    node_terms: Array,
    coords: Array,
    adjacency: Array,
    distance_weight: Array,
    coord_weight: Array,
    shift_scales: Array,
    d_sums: Array,
    d_shifts: Array,
) -> tuple[Array, Array, None, Array, Array, Array]:
    (rows, sites, _), width, zero = node_terms.shape, len(distance_weight), np.float32(0)
    d_terms, d_coords = np.zeros_like(node_terms), np.zeros_like(coords)
    d_distance_weight, d_coord_weight = np.zeros_like(distance_weight), np.zeros_like(coord_weight)
    d_bias, d_hidden = np.zeros(1, np.float32), np.empty_like(distance_weight)
    for row in range(rows):
        for i in range(sites):
            target, d_target, d_total = node_terms[row, i], d_terms[row, i], d_sums[row, i]
            for j in range(sites):
                source, d_source = node_terms[row, j, width:], d_terms[row, j, width:]
                edge, square, d_square, d_scale = adjacency[row, i, j], zero, zero, zero
                for axis in range(3):
                    delta = coords[row, i, axis] - coords[row, j, axis]
                    square += delta * delta
                    d_scale += edge * delta * d_shifts[row, i, axis]
                d_bias[0] += d_scale
                # Two loops, because LLVM does not vectorize one loop over this many arrays.
                for k in range(width):
                    hidden = max(target[k] + source[k] + square * distance_weight[k], zero)
                    upstream = edge * d_total[k] + d_scale * coord_weight[k]
                    d_hidden[k] = upstream if hidden > zero else zero
                    d_coord_weight[k] += hidden * d_scale
                for k in range(width):
                    d_target[k] += d_hidden[k]
                    d_source[k] += d_hidden[k]
                    d_distance_weight[k] += d_hidden[k] * square
                    d_square += d_hidden[k] * distance_weight[k]
                for axis in range(3):
                    delta = coords[row, i, axis] - coords[row, j, axis]
                    d_delta = (
                        d_square * (delta + delta)
                        + shift_scales[row, i, j] * d_shifts[row, i, axis]
                    )
                    d_coords[row, i, axis] += d_delta
                    d_coords[row, j, axis] -= d_delta
    return d_terms, d_coords, None, d_distance_weight, d_coord_weight, d_bias


_forward_kernel, _backward_kernel = _compile_with_numba(_forward), _compile_with_numba(_backward)


def _to_arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class _FusedPairSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        *arrays, coord_bias = _to_arrays(*inputs)
        sums, shifts, scales = _forward_kernel(*arrays, coord_bias)
        ctx.arrays = *arrays, scales
        return torch.from_numpy(sums), torch.from_numpy(shifts)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        results = _backward_kernel(*ctx.arrays, *_to_arrays(*gradients))
        return tuple(None if array is None else torch.from_numpy(array) for array in results)


def is_eager_on_cpu(tensor: Tensor) -> bool:
    """Return whether `tensor` is on the CPU, with neither autocast nor torch.compile active."""
    return tensor.is_cpu and not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))


def compute_pair_sums(*inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `compute_pair_sums_torch`, with the fused kernels where they apply."""
    function = _FusedPairSums.apply if is_eager_on_cpu(inputs[0]) else compute_pair_sums_torch
    result: tuple[Tensor, Tensor] = function(*inputs)
    return result
