"""Fused CPU kernels for `HybridInteraction`'s messages and their gradient: one pass over the bonds each.

The result is (sites, 9, channels): each site's messages, summed with each moment as the weight.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness import Array
from harness.toolkit import cpu_kernel, sigmoid

_MOMENT_COUNT = 9


@cache
def _compile_kernels(width: int) -> tuple[Callable[..., None], Callable[..., None]]:

    def forward(
        nodes: Array, radial: Array, targets: Array, sources: Array, moments: Array, sums: Array
    ) -> None:
        message = np.empty(width, np.float32)
        for bond in range(len(targets)):
            target, source = targets[bond], sources[bond]
            for k in range(width):
                logit = nodes[target, k] + nodes[source, width + k] + radial[bond, k]
                message[k] = logit * sigmoid(logit) * radial[bond, width + k]
            for moment in range(_MOMENT_COUNT):
                weight = moments[bond, moment]
                for k in range(width):
                    sums[target, moment, k] += weight * message[k]

    def backward(
        nodes: Array, radial: Array, targets: Array, sources: Array, moments: Array,
        d_sums: Array, d_nodes: Array, d_radial: Array,
    ) -> None:  # fmt: skip
        grad, one = np.empty(width, np.float32), np.float32(1)
        for bond in range(len(targets)):
            target, source = targets[bond], sources[bond]
            for k in range(width):
                total = np.float32(0)
                for moment in range(_MOMENT_COUNT):
                    total += moments[bond, moment] * d_sums[target, moment, k]
                grad[k] = total
            for k in range(width):
                logit = nodes[target, k] + nodes[source, width + k] + radial[bond, k]
                gate = sigmoid(logit)
                d_radial[bond, width + k] = grad[k] * logit * gate
                grad[k] *= radial[bond, width + k] * gate * (one + logit * (one - gate))
            for k in range(width):
                d_radial[bond, k] = grad[k]
            for k in range(width):
                d_nodes[target, k] += grad[k]
            for k in range(width):
                d_nodes[source, width + k] += grad[k]

    return cpu_kernel(forward), cpu_kernel(backward)


class _SumMessages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        site_count, width = len(inputs[0]), inputs[0].shape[1] // 2
        _compile_kernels(width)[0](*inputs, sums := torch.zeros(site_count, _MOMENT_COUNT, width))
        return sums

    @staticmethod
    def backward(ctx: Any, *d_sums: Tensor) -> tuple[Tensor | None, ...]:
        nodes, radial, *_ = inputs = ctx.saved_tensors
        d_nodes, d_radial = torch.zeros_like(nodes), torch.empty_like(radial)
        _compile_kernels(nodes.shape[1] // 2)[1](*inputs, *d_sums, d_nodes, d_radial)
        return d_nodes, d_radial, None, None, None


sum_messages_fused: Any = _SumMessages.apply
