"""The `alignn` package's layers, applied to graphs whose edges have multiplicities."""

from typing import Any, NamedTuple

import torch
from alignn.models.alignn_atomwise_pure import ALIGNNAtomWisePure, ALIGNNAtomWisePureConfig
from torch import Tensor, nn
from torch.nn import functional

from harness import SYMBOLS, ProblemShape
from harness.toolkit import Columns, ConditionEmbedding, suits_kernels, sum_by
from harness_alignn.graphs import GATE_EPSILON

ATOM_FEATURE_COUNT = 92
_COSINE_GRID_STEP_COUNT = 240  # per unit of cosine; puts 60°, 90° and 109.47° on the grid


class AlignnBatch(NamedTuple):
    sites: Columns  # the columns of `site_table`, and `row`
    bonds: Columns  # as in `harness_alignn.graphs`
    angles: Columns
    conditions: Tensor  # (rows, columns)


def compute_gated_means(
    nodes: Tensor, edges: Tensor, edge_columns: Columns
) -> tuple[Tensor, Tensor]:
    """Return each node's self term plus the gated mean of its messages, and the gate logits.

    `nodes` concatenates four projections: the source gate term, the target gate term, the message
    and the self term.
    """
    source, target, count = edge_columns["source"], edge_columns["target"], edge_columns["count"]
    if suits_kernels(nodes):
        from harness_alignn.kernels import compute_gated_means_fused

        update, logits = compute_gated_means_fused(nodes, edges, source, target, count)
        return update, logits
    source_terms, target_terms, features, self_terms = nodes.chunk(4, dim=1)
    logits = edges + source_terms.index_select(0, source) + target_terms.index_select(0, target)
    gates = torch.sigmoid(logits) * count[:, None]
    messages = features.index_select(0, source) * gates
    sums, total = (sum_by(values, target, len(nodes)) for values in (messages, gates))
    return torch.addcdiv(self_terms, sums, total + GATE_EPSILON), logits


def _apply_convolution(
    layer: Any,
    edge_columns: Columns,
    nodes: Tensor,
    edges: Tensor,
    is_last: bool,
    edge_indices: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Apply an edge-gated convolution. With `is_last`, skip the edge update, which is never read.

    With `edge_indices`, `edges` is a lookup table, and edge i has the features `edges[edge_indices[i]]`.
    """
    linears = (layer.src_gate, layer.dst_gate, layer.dst_update, layer.src_update)
    weight, bias = torch.cat([m.weight for m in linears]), torch.cat([m.bias for m in linears])
    gate_terms = _select_rows(layer.edge_gate(edges), edge_indices)
    node_terms = functional.linear(nodes, weight, bias)
    update, logits = compute_gated_means(node_terms, gate_terms, edge_columns)
    if not is_last:
        edges = _select_rows(edges, edge_indices) + functional.silu(layer.bn_edges(logits))
    return nodes + functional.silu(layer.bn_nodes(update)), edges


def _select_rows(table: Tensor, indices: Tensor | None) -> Tensor:
    return table if indices is None else table.index_select(0, indices)


def _round_to_grid(cosines: Tensor) -> tuple[Tensor, Tensor]:
    """Return a cosine grid finer than the symmetry reduction's bins, and each cosine's nearest index."""
    grid = torch.linspace(-1, 1, 2 * _COSINE_GRID_STEP_COUNT + 1, device=cosines.device)
    return grid, (cosines * _COSINE_GRID_STEP_COUNT + (_COSINE_GRID_STEP_COUNT + 0.5)).long()


class AlignnNetwork(nn.Module):
    atom_table: Tensor
    fixed_shapes = True

    def __init__(self, options: Any, problem: ProblemShape) -> None:
        super().__init__()
        config = ALIGNNAtomWisePureConfig(
            name="alignn_atomwise_pure",
            alignn_layers=options.alignn_layers,
            gcn_layers=options.gcn_layers,
            atom_input_features=ATOM_FEATURE_COUNT,
            edge_input_features=options.bond_bins,
            triplet_input_features=options.angle_bins,
            embedding_features=options.embedding_width,
            hidden_features=options.width,
            output_features=problem.classes or 1,
            # These three are on by default, for force fields.
            calculate_gradient=False,
            energy_mult_natoms=False,
            use_penalty=False,
        )
        self.alignn = ALIGNNAtomWisePure(config)
        self.register_buffer("atom_table", torch.zeros(len(SYMBOLS), ATOM_FEATURE_COUNT))
        self.conditions = ConditionEmbedding(problem.conditions, options.width)

    def forward(self, batch: AlignnBatch) -> Tensor:
        layers = self.alignn
        sites = layers.atom_embedding(self.atom_table).index_select(0, batch.sites["number"])
        sites = self.conditions(sites, batch.conditions, batch.sites["row"])
        bonds = layers.edge_embedding(batch.bonds["value"])
        cosines = batch.angles["value"]
        cosines, grid_indices = _round_to_grid(cosines) if self.training else (cosines, None)
        angles = layers.angle_embedding(cosines)
        for layer in layers.alignn_layers:
            sites, bonds = _apply_convolution(
                layer.node_update, batch.bonds, sites, bonds, is_last=False
            )
            is_last = layer is layers.alignn_layers[-1]
            bonds, angles = _apply_convolution(
                layer.edge_update, batch.angles, bonds, angles, is_last, grid_indices
            )
            grid_indices = None
        for layer in layers.gcn_layers:
            is_last = layer is layers.gcn_layers[-1]
            sites, bonds = _apply_convolution(layer, batch.bonds, sites, bonds, is_last)
        weights, row_count = batch.sites["share"][:, None], len(batch.conditions)
        result: Tensor = layers.fc(sum_by(sites * weights, batch.sites["row"], row_count))
        return result
