"""Fused CPU kernels for `network.compute_gated_means` and its gradient: one pass over the edges each."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness import Array
from harness.toolkit import cpu_kernel, sigmoid
from harness_alignn.graphs import GATE_EPSILON


@cache
def _compile_kernels(width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    gate_offset, message_offset = width, 2 * width  # column offsets in `nodes`

    def forward(
        nodes: Array, edges: Array, source: Array, target: Array, count: Array,
        logits: Array, sums: Array, totals: Array,
    ) -> None:  # fmt: skip
        gates = np.empty(width, np.float32)
        for edge in range(len(source)):
            start, end, weight = source[edge], target[edge], count[edge]
            for k in range(width):
                logits[edge, k] = edges[edge, k] + nodes[start, k] + nodes[end, gate_offset + k]
            for k in range(width):
                gates[k] = weight * sigmoid(logits[edge, k])
            for k in range(width):
                totals[end, k] += gates[k]
            for k in range(width):
                sums[end, k] += gates[k] * nodes[start, message_offset + k]

    def backward(
        nodes: Array, logits: Array, source: Array, target: Array, count: Array,
        means: Array, d_sums: Array, d_logits: Array, d_nodes: Array,
    ) -> None:  # fmt: skip
        d_messages, d_logit = np.empty(width, np.float32), np.empty(width, np.float32)
        for edge in range(len(source)):
            start, end, weight = source[edge], target[edge], count[edge]
            for k in range(width):
                gate = sigmoid(logits[edge, k])
                d_messages[k] = weight * gate * d_sums[end, k]
                deviation = nodes[start, message_offset + k] - means[end, k]
                derivative = deviation * (np.float32(1) - gate)
                d_logit[k] = d_logits[edge, k] + d_messages[k] * derivative
            for k in range(width):
                d_logits[edge, k] = d_logit[k]
            for k in range(width):
                d_nodes[start, k] += d_logit[k]
                d_nodes[start, message_offset + k] += d_messages[k]
            for k in range(width):
                d_nodes[end, gate_offset + k] += d_logit[k]

    return cpu_kernel(forward), cpu_kernel(backward)


class _GatedMeans(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, nodes: Tensor, edges: Tensor, *edge_columns: Tensor
    ) -> tuple[Tensor, Tensor]:
        width, logits = edges.shape[1], torch.empty_like(edges)
        sums = torch.zeros(len(nodes), width)
        totals = torch.full((len(nodes), width), GATE_EPSILON)
        _compile_kernels(width)[0](nodes, edges, *edge_columns, logits, sums, totals)
        means = sums.div_(totals)
        ctx.save_for_backward(nodes, logits, *edge_columns, means, totals)
        return nodes[:, 3 * width :] + means, logits

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (*saved, totals), (d_update, d_logits) = ctx.saved_tensors, gradients
        width, d_logits = d_logits.shape[1], d_logits.clone(memory_format=torch.contiguous_format)
        d_nodes = torch.nn.functional.pad(d_update, (3 * width, 0))
        _compile_kernels(width)[1](*saved, d_update / totals, d_logits, d_nodes)
        return d_nodes, d_logits, None, None, None


compute_gated_means_fused: Any = _GatedMeans.apply
