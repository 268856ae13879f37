"""A graph network with angular features at a cost linear in the bonds, and per-atom outputs."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

import harness
from harness import SYMBOLS, ProblemShape, Standardiser
from harness.toolkit import Columns, ConditionEmbedding, sum_by

ELEMENT_PROPERTIES = (
    *("AtomicWeight", "CovalentRadius", "Electronegativity", "MendeleevNumber", "Column", "Row"),
    *("MeltingT", "NsValence", "NpValence", "NdValence", "NfValence", "NUnfilled", "GSvolume_pa"),
)
_WARD_COLUMN_COUNT = 273
_KNOT_COUNT = 16
_ANGULAR_CHANNEL_COUNT = 8  # channels whose directional moments are taken
_MODE_COUNT = 3  # outputs per atom, one for each vibrational mode


class HybridBatch(NamedTuple):
    sites: Columns  # the columns of `site_table`, and `row`
    bonds: Columns  # as in `harness_hybrid.bonds`
    space_groups: Tensor  # (rows,)
    descriptors: Tensor  # (rows, columns)
    conditions: Tensor  # (rows, columns)


class BondFeatures(NamedTuple):
    """The bond inputs that all interaction layers share."""

    target_index: Tensor
    source_index: Tensor
    basis: Tensor  # (bonds, 2 * knots)
    moments: Tensor  # (bonds, 9)


class HybridInteraction(nn.Module):
    """A message-passing layer that encodes angles through summed harmonics, without a line graph."""

    def __init__(self, width: int, message_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.own = nn.Linear(width, message_width)
        self.other = nn.Linear(width, message_width, bias=False)
        self.bond = nn.Linear(2 * _KNOT_COUNT, message_width, bias=False)
        self.filter = nn.Linear(2 * _KNOT_COUNT, message_width)
        self.directed = nn.Linear(message_width, _ANGULAR_CHANNEL_COUNT, bias=False)
        self.update = nn.Sequential(
            nn.Linear(width + message_width + 2 * _ANGULAR_CHANNEL_COUNT, 2 * width),
            nn.GLU(),
            nn.Linear(width, width),
        )

    def _sum_messages(
        self, node_terms: Tensor, radial_terms: Tensor, bonds: BondFeatures
    ) -> tuple[Tensor, Tensor]:
        """Return each site's message sum and its (sites, 8, angular channels) directional moments.

        `node_terms` concatenates a site's logit terms as a target and as a source. `radial_terms`
        concatenates a bond's logit term and its filter.
        """
        target, source, _, moments = bonds
        if harness.toolkit.suits_kernels(node_terms):
            from harness_hybrid.kernels import sum_messages_fused

            sums = sum_messages_fused(node_terms, radial_terms, target, source, moments)
            return sums[:, 0], self.directed(sums)[:, 1:]
        target_terms, source_terms = node_terms.chunk(2, dim=1)
        bond_terms, filters = radial_terms.chunk(2, dim=1)
        site_terms = target_terms.index_select(0, target) + source_terms.index_select(0, source)
        messages = functional.silu(site_terms + bond_terms) * filters
        directed = moments[:, 1:, None] * self.directed(messages)[:, None]
        message_sums = sum_by(messages * moments[:, :1], target, len(node_terms))
        return message_sums, sum_by(directed, target, len(node_terms))

    def forward(self, states: Tensor, bonds: BondFeatures) -> Tensor:
        normed, channels = self.norm(states), self.own.out_features
        weight = torch.cat([self.own.weight, self.other.weight])
        node_terms = functional.linear(normed, weight, functional.pad(self.own.bias, (0, channels)))
        weight = torch.cat([self.bond.weight, self.filter.weight])
        bias = functional.pad(self.filter.bias, (channels, 0))
        radial_terms = functional.linear(bonds.basis, weight, bias)
        received, directed = self._sum_messages(node_terms, radial_terms, bonds)
        angular = harness.toolkit.compute_power_spectrum(directed)
        result: Tensor = states + self.update(torch.cat([normed, received / 3, angular], dim=1))
        return result


class HybridNetwork(nn.Module):
    element_table: Tensor
    radii: Tensor
    log_masses: Tensor
    bounds: Tensor
    clamp_outputs = True
    fixed_shapes = True
    finite_bound_count = 0  # kept on the host, so that no step waits to read `bounds`

    def __init__(self, options: Any, problem: ProblemShape) -> None:
        super().__init__()
        width, self.output_count = options.width, problem.classes or 1
        self.register_buffer("element_table", torch.zeros(len(SYMBOLS), len(ELEMENT_PROPERTIES)))
        self.register_buffer("radii", torch.ones(len(SYMBOLS)))  # Å
        self.register_buffer("log_masses", torch.zeros(len(SYMBOLS)))
        self.register_buffer("bounds", torch.tensor([-torch.inf, torch.inf]))  # standardized
        self.element, self.space_group = nn.Embedding(len(SYMBOLS), width), nn.Embedding(231, 16)
        nn.init.normal_(self.element.weight, std=0.1)
        nn.init.zeros_(self.space_group.weight)
        self.chemistry = nn.Linear(len(ELEMENT_PROPERTIES), width)
        self.interactions = nn.ModuleList(
            HybridInteraction(width, options.message_width) for _ in range(options.layers)
        )
        self.scaler = Standardiser(_WARD_COLUMN_COUNT)
        self.whole = nn.Sequential(
            nn.Dropout(options.descriptor_dropout), nn.Linear(_WARD_COLUMN_COUNT, 16), nn.SiLU()
        )
        self.pooled = nn.Linear(width, 32)
        self.norm = nn.LayerNorm(width)
        self.readout = nn.Sequential(
            nn.Linear(width + 64, width),
            nn.SiLU(),
            nn.Linear(width, _MODE_COUNT * self.output_count),
        )
        self.mass_slope = nn.Parameter(torch.ones(()))
        self.conditions = ConditionEmbedding(problem.conditions, width)

    def _compute_bond_features(self, batch: HybridBatch) -> BondFeatures:
        """Expand each bond's length, and its ratio to the sum of covalent radii, in Gaussian bases."""
        target, source, lengths = (batch.bonds[name] for name in ("near", "far", "length"))
        radii = self.radii.index_select(0, batch.sites["number"])
        relative = lengths / (radii.index_select(0, target) + radii.index_select(0, source))
        knots = torch.arange(_KNOT_COUNT, device=lengths.device, dtype=lengths.dtype)
        scaled = torch.stack([(lengths / 0.9).log() / 1.9, (relative / 0.7).log() / 1.4], dim=1)
        squares = (scaled[..., None] * (_KNOT_COUNT - 1) - knots).square().clamp(max=60)
        basis = torch.exp(-0.5 * squares).flatten(1)
        return BondFeatures(target, source, basis, batch.bonds["moments"])

    def embed_sites(self, sites: Columns) -> Tensor:
        """Return the (sites, width) states before message passing."""
        elements: Tensor = self.element.weight + self.chemistry(self.element_table)
        return elements.index_select(0, sites["number"])

    def _compute_site_outputs(self, batch: HybridBatch) -> Tensor:
        """Return the (sites, modes * outputs) readout values."""
        batch_index, bonds = batch.sites["row"], self._compute_bond_features(batch)
        states = self.conditions(self.embed_sites(batch.sites), batch.conditions, batch_index)
        for interaction in self.interactions:
            states = interaction(states, bonds)
        states = self.norm(states)
        weighted = states * batch.sites["share"][:, None]
        means = sum_by(weighted, batch_index, len(batch.space_groups))
        global_features = [
            self.pooled(means),
            self.space_group(batch.space_groups),
            self.whole(harness.toolkit.apply_asinh(self.scaler(batch.descriptors))),
        ]
        broadcast = torch.cat(global_features, dim=1).index_select(0, batch_index)
        outputs: Tensor = self.readout(torch.cat([states, broadcast], dim=1)).float()
        return outputs

    def forward(self, batch: HybridBatch) -> Tensor:
        outputs, sites = self._compute_site_outputs(batch), batch.sites
        low, high = self.bounds
        if self.finite_bound_count == 2:
            # An oscillator's deficit from its classical limit scales as stiffness / mass, which adds
            # a log(mass) term to the logit. The slope is learned, so it can vanish for other labels.
            logits = outputs + self.mass_slope * self.log_masses[sites["number"], None]
            outputs = low + (high - low) * torch.sigmoid(logits)
        site_means = outputs.view(-1, _MODE_COUNT, self.output_count).mean(dim=1)
        means = sum_by(site_means * sites["share"][:, None], sites["row"], len(batch.space_groups))
        if self.finite_bound_count != 1 or not self.clamp_outputs:
            return means
        return harness.toolkit.clamp_to_bounds(means, low, high)
