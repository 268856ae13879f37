"""Message aggregation, in pure torch for any device and with fused kernels for the CPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from harness_potentials import kernels
from harness_potentials.angular import (
    CHANNELS,
    QUADRATIC_FORMS,
    build_coupling_paths,
    get_message_widths,
)
from harness_potentials.weights import CUTOFF, INTERVAL_COUNT


class EdgeFeatures(NamedTuple):
    geometry: (
        Tensor  # (edges, 10): nine harmonics, and the fractional position in the table interval
    )
    indices: Tensor  # (edges, 3): target center, source site, and radial table interval
    center_count: int

    @classmethod
    def from_vectors(
        cls, vectors: Tensor, target_index: Tensor, source_index: Tensor, center_count: int
    ) -> Self:
        lengths = vectors.square().sum(dim=1, keepdim=True).sqrt()
        units, positions = vectors / lengths, lengths * (INTERVAL_COUNT / CUTOFF)
        intervals = positions.detach().long().clamp(max=INTERVAL_COUNT - 1)
        quadratic = (units[:, :, None] * units[:, None]).flatten(1) @ units.new_tensor(
            QUADRATIC_FORMS
        )
        columns = [torch.ones_like(positions), 3**0.5 * units, quadratic, positions - intervals]
        indices = torch.stack([target_index, source_index, intervals[:, 0]], dim=1)
        return cls(torch.cat(columns, dim=1).float(), indices, center_count)


def sum_messages_torch(
    states: Sequence[Tensor], edges: EdgeFeatures, radial_table: Tensor, degree_count: int
) -> list[Tensor]:
    """Return the summed messages: one (centers, components, channels) tensor per degree."""
    target, source, intervals = edges.indices.unbind(dim=1)
    harmonics, t = edges.geometry[:, :9].split([1, 3, 5], dim=1), edges.geometry[:, 9:]
    a, b, c, d = radial_table[intervals].unbind(dim=1)
    paths = build_coupling_paths(len(states), degree_count)
    source_states = [state[source] for state in states]
    widths = [CHANNELS[path.state_degree] for path in paths]
    weights = (a + t * (b + t * (c + t * d))).split(widths, dim=1)
    sums: list[list[Tensor]] = [[] for _ in range(degree_count)]
    for path, weight in zip(paths, weights, strict=True):
        coupling = t.new_tensor(path.coupling)
        matrix = torch.einsum("ej,ijk->eki", harmonics[path.edge_degree], coupling)
        messages = matrix @ source_states[path.state_degree] * weight[:, None]
        zeros = messages.new_zeros(edges.center_count, *messages.shape[1:])
        sums[path.message_degree].append(zeros.index_add(0, target, messages))
    return [torch.cat(parts, dim=2) for parts in sums]


def sum_messages_fused(
    states: Sequence[Tensor], edges: EdgeFeatures, radial_table: Tensor, degree_count: int
) -> list[Tensor]:
    """Compute `sum_messages_torch` on the CPU, without materializing the messages."""
    apply: Any = _FusedConvolution.apply
    inputs = edges.geometry, edges.indices, radial_table, edges.center_count, degree_count
    return list(apply(*inputs, *states))


def _to_arrays(tensors: Sequence[Tensor]) -> kernels.ArraysByDegree:
    return tuple(tensor.detach().contiguous().numpy() for tensor in tensors)


class _FusedConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        geometry: Tensor,
        indices: Tensor,
        radial_table: Tensor,
        center_count: int,
        degree_count: int,
        *states: Tensor,
    ) -> tuple[Tensor, ...]:
        widths = get_message_widths(build_coupling_paths(len(states), degree_count))
        sums = [geometry.new_zeros(center_count, 2 * d + 1, n) for d, n in enumerate(widths)]
        ctx.states, ctx.shared = _to_arrays(states), _to_arrays([radial_table, geometry, indices])
        kernels.forward(ctx.states, _to_arrays(sums), *ctx.shared)
        return tuple(sums)

    @staticmethod
    def backward(ctx: Any, *d_sums: Tensor) -> tuple[Tensor | None, ...]:
        shapes = [array.shape for array in (ctx.shared[1], *ctx.states)]
        d_geometry, *d_states = map(d_sums[0].new_zeros, shapes)
        gradients = _to_arrays(d_states), d_geometry.numpy()
        kernels.backward(ctx.states, _to_arrays(d_sums), *ctx.shared, *gradients)
        return d_geometry, None, None, None, None, *d_states
