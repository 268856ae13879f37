"""One graph network of the ensemble."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

import harness
from harness import Array, Crystals, Examples, Graphs
from harness.toolkit import DeviceTables, RaggedTable, StaticBatches
from harness_hybrid import bonds
from harness_hybrid.network import ELEMENT_PROPERTIES, HybridBatch, HybridNetwork

_REFERENCE_MASS = 6.0  # u; an atom this light reaches about half of its classical heat capacity


class MemberOptions(harness.TorchOptions):
    width: PositiveInt = 96
    message_width: PositiveInt = 48
    layers: PositiveInt = 3
    neighbours: PositiveInt = 14
    descriptor_dropout: float = Field(default=0.3, ge=0, lt=1)
    epochs: PositiveInt = 40
    batch_size: PositiveInt = Field(
        default=192, description="Maximum. Reduced on small training sets."
    )
    learning_rate: PositiveFloat = 6e-3
    weight_decay: NonNegativeFloat = Field(
        default=0.16, description="Per step. Scaled down above 64 steps per epoch."
    )
    optimiser: harness.toolkit.OptimizerName = "muon"
    schedule: harness.toolkit.ScheduleName = "linear"

    def should_decay_all_parameters(self) -> bool:
        return False


class HybridMember(harness.TorchModel):
    Options = MemberOptions

    def build(self) -> nn.Module:
        return HybridNetwork(self.options, self.context.problem)

    def before_training(self, train: Examples) -> None:
        table = harness.element_properties(ELEMENT_PROPERTIES)
        table[0] = table[1]  # there is no element 0; this keeps the logarithm finite
        table[:, 0] = np.log(table[:, 0] / _REFERENCE_MASS)
        self.network.log_masses.copy_(self.tensor(table[:, 0]))
        self.network.radii.copy_(self.tensor(table[:, 1] / 100))
        standardized = (table - table.mean(axis=0)) / table.std(axis=0)
        self.network.element_table.copy_(self.tensor(standardized))
        if not self.context.problem.classes:
            bounds = harness.toolkit.get_numeric_bounds(train.bounds)
            self.network.bounds.copy_(self.output_head(self.tensor(bounds)))
            self.network.finite_bound_count = int(np.isfinite(bounds).sum())
        self.network.scaler.fit(self.context.rounded_features("ward", train.crystals))

    def load(self, directory: Path) -> None:
        super().load(directory)
        self.network.finite_bound_count = int(self.network.bounds.isfinite().sum())

    def batches(self, crystals: Crystals) -> StaticBatches:
        return self._make_batch_function(crystals, bonds.build_full_graph, few_shapes=False)

    def training_batches(self, crystals: Crystals) -> StaticBatches:
        build = partial(bonds.build_reduced_graph, layer_count=self.options.layers)
        few_shapes = self.options.needs_few_shapes(self.context.device)
        return self._make_batch_function(crystals, build, few_shapes)

    def _make_batch_function(
        self,
        crystals: Crystals,
        build_graph: Callable[[Graphs], dict[str, RaggedTable]],
        few_shapes: bool,
    ) -> StaticBatches:
        device = self.context.device
        with self.context.phase("featurise"):
            graphs = harness.neighbour_graphs(crystals, self.options.neighbours)
            host_tables = harness.toolkit.tables_in_chunks(graphs, build_graph)
            tables = DeviceTables(host_tables, bonds.INDEX_COLUMNS, device, few_shapes)
        groups = self.context.features("symmetry", crystals)[:, 0].astype(np.int64)
        descriptors = self.context.rounded_features("ward", crystals)
        per_row = [self.tensor(values) for values in (groups, descriptors, crystals.conditions)]

        def take_batch(rows: Array) -> HybridBatch:
            indices = harness.toolkit.on_device(rows, device)
            sites, edges = tables.take(rows).values()
            return HybridBatch(sites, edges, *(v.index_select(0, indices) for v in per_row))

        return StaticBatches(take_batch, tables.get_shapes)
