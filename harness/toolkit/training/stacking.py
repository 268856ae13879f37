"""Several networks of one architecture, vectorized so that each kernel launch computes them all."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from harness.toolkit.training.runtime import has_fixed_shapes


class NetworkStack(nn.Module):
    """Applies all networks to one input, and stacks their outputs along a new first dimension.

    It trains copies of their weights, which `unstack_weights` copies back. All networks use the
    buffers of the first.
    """

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.stacked = copy.deepcopy(networks[0])
        self.fixed_shapes = has_fixed_shapes(networks[0])
        for name, weight in self.stacked.named_parameters():
            weight.data = torch.stack([net.get_parameter(name).detach() for net in networks])

    def forward(self, inputs: Any) -> Tensor:
        def call_network(weights: dict[str, Any]) -> Any:
            return torch.func.functional_call(self.stacked, weights, (inputs,))

        weights = dict(self.stacked.named_parameters())
        outputs: Tensor = torch.func.vmap(call_network, randomness="different")(weights)
        return outputs

    def unstack_weights(self, networks: Sequence[nn.Module]) -> None:
        for name, weights in self.stacked.named_parameters():
            for network, weight in zip(networks, weights.detach(), strict=True):
                network.get_parameter(name).detach().copy_(weight)
        for name, buffer in self.stacked.named_buffers():
            for network in networks:
                network.get_buffer(name).copy_(buffer)
