"""Graph networks on elements and periodic distances and angles.

One network's test error is about twice its training error, so several branches train independently
and their predictions are averaged. They are batched: states are (branches, sites, width).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

import harness
from harness import SYMBOLS
from harness_crystal_clip.pairs import DIRECTIONAL_BASIS_SIZE, RADIAL_BASIS_SIZE, PairBatch

ANGULAR_CHANNEL_COUNT = 16
ELEMENT_PROPERTIES = (
    *("Electronegativity", "MendeleevNumber", "CovalentRadius", "Column", "Row", "MeltingT"),
    *("NsValence", "NpValence", "NdValence", "NfValence", "NUnfilled", "GSvolume_pa"),
)


def suppress_autocast(reference_tensor: Tensor) -> torch.autocast:
    """Disable autocast, for output layers: bf16 has only three significant digits."""
    return torch.autocast("cuda" if reference_tensor.is_cuda else "cpu", enabled=False)


class BatchedLinear(nn.Linear):
    """One linear layer per branch. Inputs without a branch dimension are broadcast.

    Weights are stored as (branches, in_features, out_features), the layout of `torch.bmm`, so that
    their gradients need no copy.
    """

    def __init__(
        self, branch_count: int, in_features: int, out_features: int, bias: bool = True
    ) -> None:
        super().__init__(in_features, branch_count * out_features, bias)
        weight = self.weight.detach().view(branch_count, out_features, in_features)
        self.weight = nn.Parameter(weight.mT.contiguous())
        if bias:
            self.bias = nn.Parameter(self.bias.detach().view(branch_count, out_features))

    def forward(self, input: Tensor) -> Tensor:
        values, bias = input.expand(len(self.weight), -1, -1), self._parameters["bias"]
        if bias is None:
            return torch.bmm(values, self.weight)
        return torch.baddbmm(bias[:, None], values, self.weight)


class BatchedLayerNorm(nn.Module):
    """One layer normalization per branch."""

    def __init__(self, branch_count: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(branch_count, width))
        self.bias = nn.Parameter(torch.zeros(branch_count, width))

    def forward(self, values: Tensor) -> Tensor:
        normed = functional.layer_norm(values, values.shape[2:])
        return torch.addcmul(self.bias[:, None], normed, self.weight[:, None])


class BatchedInteraction(nn.Module):
    def __init__(self, branch_count: int, width: int) -> None:
        super().__init__()
        self.norm = BatchedLayerNorm(branch_count, width)
        self.send = BatchedLinear(branch_count, width, width + ANGULAR_CHANNEL_COUNT)
        self.filter = BatchedLinear(branch_count, RADIAL_BASIS_SIZE, width, bias=False)
        self.directed_filter = BatchedLinear(
            branch_count, DIRECTIONAL_BASIS_SIZE, ANGULAR_CHANNEL_COUNT, bias=False
        )
        self.update = nn.Sequential(
            BatchedLinear(branch_count, 2 * (width + ANGULAR_CHANNEL_COUNT), 2 * width),
            nn.GLU(),
            BatchedLinear(branch_count, width, width),
        )

    def _compute_power_spectrum(self, source_features: Tensor, batch: PairBatch) -> Tensor:
        """Compute angular invariants. Filtering before the gather needs one matmul per site."""
        branches, sites, _ = source_features.shape
        filters = self.directed_filter.weight.transpose(0, 1).flatten(1)
        filters = filters.to(source_features.dtype)
        by_shell = source_features.transpose(0, 1).reshape(sites, 1, -1) * filters
        gathered = by_shell.index_select(0, batch.source_index)
        gathered = gathered.view(sites, -1, branches * ANGULAR_CHANNEL_COUNT)
        moments = torch.bmm(batch.directional_basis, gathered)
        powers = harness.toolkit.compute_power_spectrum(moments)
        return powers.view(sites, 2, branches, ANGULAR_CHANNEL_COUNT).permute(2, 0, 1, 3).flatten(2)

    def forward(self, states: Tensor, batch: PairBatch) -> Tensor:
        branches, sites, width = states.shape
        normed = self.norm(states)
        radial, angular = self.send(normed).split([width, ANGULAR_CHANNEL_COUNT], dim=2)
        messages = radial.index_select(1, batch.source_index) * self.filter(batch.radial_basis)
        aggregated = messages.view(branches, sites, -1, width).sum(dim=2)
        powers = self._compute_power_spectrum(angular, batch)
        inputs = torch.cat([normed.to(aggregated.dtype), aggregated, powers], dim=2)
        result: Tensor = states + self.update(inputs)
        return result


def pool_mean(values: Tensor, batch: PairBatch) -> Tensor:
    """Average (..., sites, width) `values` over each row's sites, to (..., rows, width)."""
    weighted = values * batch.site_weights
    totals = weighted.new_zeros(*values.shape[:-2], len(batch.rows), values.shape[-1])
    return totals.index_add_(-2, batch.site_rows, weighted)


class BranchEncoder(nn.Module):
    """Maps a batch to final site states and standardized (branches, rows, properties) outputs."""

    element_table: Tensor

    def __init__(
        self, branch_count: int, width: int, layer_count: int, property_count: int
    ) -> None:
        super().__init__()
        self.register_buffer("element_table", torch.zeros(len(SYMBOLS), len(ELEMENT_PROPERTIES)))
        embeddings = 0.1 * torch.randn(branch_count, len(SYMBOLS), width)
        self.element = nn.ParameterDict({"weight": embeddings})
        self.chemistry = BatchedLinear(branch_count, len(ELEMENT_PROPERTIES), width)
        self.interactions = nn.ModuleList(
            BatchedInteraction(branch_count, width) for _ in range(layer_count)
        )
        self.norm = BatchedLayerNorm(branch_count, width)
        self.site_values = nn.Sequential(BatchedLinear(branch_count, width, width), nn.SiLU())
        # A linear head suits energies, which are means over atoms. Band gaps need the MLP.
        self.additive = BatchedLinear(branch_count, width, property_count)
        self.properties = nn.Sequential(
            BatchedLinear(branch_count, width, width),
            nn.SiLU(),
            BatchedLinear(branch_count, width, property_count),
        )

    def forward(self, batch: PairBatch) -> tuple[Tensor, Tensor]:
        elements = self.element["weight"] + self.chemistry(self.element_table)
        states = elements.index_select(1, batch.numbers)
        for interaction in self.interactions:
            states = interaction(states, batch)
        normed = self.norm(states)
        pooled = pool_mean(self.site_values(normed), batch)
        with suppress_autocast(pooled):
            return normed, self.properties(pooled) + self.additive(pooled)
