"""A self-attention network over the elements of a formula."""

from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import harness
from harness import SYMBOLS, Array, Crystals, Examples, ProblemShape, Standardiser
from harness.toolkit import (
    BatchFunction,
    Columns,
    ConditionEmbedding,
    DeviceTables,
    RaggedTable,
    StaticBatches,
    sum_by,
)
from harness_auto.columns import ELEMENT_PROPERTY_COUNT, FeatureLoader, get_element_features
from harness_hybrid.member import MemberOptions

_INDEX_COLUMNS = {"pairs": {"target_index": "elements", "source_index": "elements"}}
_DESCRIPTOR_COUNT = 224  # formula-level feature columns
_HEAD_COUNT = 4
_FREQUENCY_COUNT = 8  # sinusoids that encode a fraction, and as many for its logarithm
_MAX_LOGIT = 8.0


class AttentionOptions(MemberOptions):
    width: PositiveInt = 64
    layers: PositiveInt = 2
    batch_size: PositiveInt = 128


class AttentionBatch(NamedTuple):
    elements: Columns  # `number`, `row`, atomic `fraction`, and `weight` (sums to 1 per row)
    pairs: Columns  # `target_index`, `source_index`, and the source element's `weight`
    descriptors: Tensor  # (rows, columns)
    conditions: Tensor  # (rows, columns)


class AttentionBlock(nn.Module):
    """Sparse attention over a list of element pairs, so that formulas need no padding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attend = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.update = nn.Sequential(
            nn.Linear(2 * width, 2 * width), nn.GLU(), nn.Linear(width, width)
        )

    def forward(self, states: Tensor, pairs: Columns) -> Tensor:
        target, source = pairs["target_index"], pairs["source_index"]
        normed, count = self.norm(states), len(states)
        queries, keys, values = self.attend(normed).view(count, 3, _HEAD_COUNT, -1).unbind(1)
        products = (queries.index_select(0, target) * keys.index_select(0, source)).sum(dim=2)
        # The logits are bounded, so the softmax need not subtract their maximum.
        logits = _MAX_LOGIT * (products / (_MAX_LOGIT * keys.shape[2] ** 0.5)).tanh()
        weights = (logits.exp() * pairs["weight"][:, None])[..., None]
        attended = sum_by(weights * values.index_select(0, source), target, count)
        attended = attended / (sum_by(weights, target, count) + 1e-9)
        result: Tensor = states + self.update(torch.cat([normed, attended.flatten(1)], dim=1))
        return result


class AttentionNetwork(nn.Module):
    element_table: Tensor
    rates: Tensor
    bounds: Tensor  # of the standardized labels
    fixed_shapes = True

    def __init__(self, options: Any, problem: ProblemShape) -> None:
        super().__init__()
        width = options.width
        self.register_buffer("element_table", torch.zeros(len(SYMBOLS), ELEMENT_PROPERTY_COUNT))
        self.register_buffer("rates", torch.logspace(0, 3, _FREQUENCY_COUNT, base=2) * torch.pi / 2)
        self.register_buffer("bounds", torch.tensor([-torch.inf, torch.inf]))
        self.element = nn.Embedding(len(SYMBOLS), width)
        nn.init.normal_(self.element.weight, std=0.1)
        self.chemistry = nn.Linear(ELEMENT_PROPERTY_COUNT, width)
        self.amount = nn.Linear(4 * _FREQUENCY_COUNT, 2 * width)
        self.scaler = Standardiser(_DESCRIPTOR_COUNT)
        self.whole = nn.Sequential(
            nn.Dropout(options.descriptor_dropout), nn.Linear(_DESCRIPTOR_COUNT, width)
        )
        self.conditions = ConditionEmbedding(problem.conditions, width)
        self.blocks = nn.ModuleList(AttentionBlock(width) for _ in range(options.layers))
        self.norm = nn.LayerNorm(width)
        self.readout = nn.Sequential(
            nn.Linear(width, width), nn.SiLU(), nn.Linear(width, problem.classes or 1)
        )

    def _embed_elements(self, batch: AttentionBatch) -> Tensor:
        fractions, batch_index = batch.elements["fraction"], batch.elements["row"]
        # The logarithm resolves differences between trace amounts.
        amounts = torch.stack([fractions, fractions.clamp(min=1e-5).log() / 8], dim=1)
        phases = (amounts[..., None] * self.rates).flatten(1)
        gain, shift = self.amount(torch.cat([phases.sin(), phases.cos()], dim=1)).chunk(2, dim=1)
        elements = self.element.weight + self.chemistry(self.element_table)
        states = elements.index_select(0, batch.elements["number"]) * (1 + gain) + shift
        formula_states = self.whole(harness.toolkit.apply_asinh(self.scaler(batch.descriptors)))
        states = states + formula_states.index_select(0, batch_index)
        result: Tensor = self.conditions(states, batch.conditions, batch_index)
        return result

    def forward(self, batch: AttentionBatch) -> Tensor:
        states, elements = self._embed_elements(batch), batch.elements
        for block in self.blocks:
            states = block(states, batch.pairs)
        weighted = self.norm(states) * elements["weight"][:, None]
        outputs = self.readout(sum_by(weighted, elements["row"], len(batch.conditions))).float()
        return harness.toolkit.clamp_to_bounds(outputs, *self.bounds)


def _build_element_tables(crystals: Crystals) -> dict[str, RaggedTable]:
    """Build the element and pair tables. Weights are sqrt(fraction), to upweight minor elements."""
    rows, roots = crystals.element_rows, np.sqrt(crystals.fractions)
    weights = (roots / np.bincount(rows, roots)[rows]).astype(np.float32)
    fractions = crystals.fractions.astype(np.float32)
    columns = {"number": crystals.elements, "fraction": fractions, "weight": weights}
    elements = RaggedTable(crystals.element_offsets, columns)
    source, offsets = harness.gather_ragged(crystals.element_offsets, rows)
    target = np.repeat(np.arange(len(rows)), np.diff(offsets))
    pair_columns = {
        "target_index": elements.to_local_indices(target),
        "source_index": elements.to_local_indices(source),
        "weight": weights[source],
    }
    pairs = RaggedTable(offsets[crystals.element_offsets], pair_columns)
    return {"elements": elements, "pairs": pairs}


class AttentionModel(harness.TorchModel):
    Options = AttentionOptions

    def build(self) -> nn.Module:
        return AttentionNetwork(self.options, self.context.problem)

    def _compute_descriptors(self, crystals: Crystals) -> Array:
        groups = FeatureLoader(self.context)(crystals)
        return np.hstack([groups["composition"], groups["bond guesses"], groups["rules"]])

    def before_training(self, train: Examples) -> None:
        self.network.element_table.copy_(self.tensor(get_element_features()))
        self.network.scaler.fit(self._compute_descriptors(train.crystals))
        if not self.context.problem.classes:
            bounds = self.tensor(harness.toolkit.get_numeric_bounds(train.bounds))
            self.network.bounds.copy_(self.output_head(bounds))

    def batches(self, crystals: Crystals) -> BatchFunction:
        device = self.context.device
        few_shapes = self.options.needs_few_shapes(device)
        tables = DeviceTables(_build_element_tables(crystals), _INDEX_COLUMNS, device, few_shapes)
        descriptors = self.tensor(self._compute_descriptors(crystals))
        conditions = self.tensor(crystals.conditions)

        def get_batch(rows: Array) -> AttentionBatch:
            index = harness.toolkit.on_device(rows, device)
            row_inputs = descriptors.index_select(0, index), conditions.index_select(0, index)
            elements, pairs = tables.take(rows).values()
            return AttentionBatch(elements, pairs, *row_inputs)

        return StaticBatches(get_batch, tables.get_shapes)
