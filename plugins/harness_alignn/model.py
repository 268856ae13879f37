"""ALIGNN's options and presets, on the shared training loop."""

import warnings

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

import harness
from harness import SYMBOLS, Array, Arrays, Crystals, Examples, Graphs
from harness.toolkit import BatchFunction, DeviceTables, StaticBatches, scale_batch_size
from harness_alignn import graphs
from harness_alignn.network import ATOM_FEATURE_COUNT, AlignnBatch, AlignnNetwork

_MAX_ATOMIC_NUMBER = 100  # of the CGCNN table


class AlignnOptions(harness.TorchOptions):
    alignn_layers: NonNegativeInt = 1
    gcn_layers: NonNegativeInt = 2
    width: PositiveInt = 48
    embedding_width: PositiveInt = 32
    bond_bins: PositiveInt = 48
    angle_bins: PositiveInt = 12
    neighbours: PositiveInt = 12
    cutoff: PositiveFloat = Field(default=8.0, description="Å")
    angle_cutoff: PositiveFloat = Field(default=2.8, description="Longest bond in an angle. Å")
    epochs: PositiveInt = 20
    batch_size: PositiveInt = Field(
        default=128, description="Maximum. Reduced to as low as 64 on small training sets."
    )
    learning_rate: PositiveFloat = 8e-3
    schedule: harness.toolkit.ScheduleName = "linear"
    weight_decay: float = Field(default=0.05, ge=0)
    optimiser: harness.toolkit.OptimizerName = "muon"
    spare_validation: bool = False  # the learning rate decays to 0, so the last epoch suffices

    def get_batch_size(self, row_count: int) -> int:
        return int(scale_batch_size(row_count, self.batch_size, minimum=64, min_steps=50))


def _load_atom_features() -> Array:
    def build_table() -> Arrays:
        from jarvis.core.specie import get_node_attributes

        table = np.zeros((len(SYMBOLS), ATOM_FEATURE_COUNT), np.float32)
        with warnings.catch_warnings(action="ignore"):
            for z in range(1, _MAX_ATOMIC_NUMBER + 1):
                table[z] = get_node_attributes(SYMBOLS[z], atom_features="cgcnn")
        return {"table": table}

    return harness.cached_arrays("alignn-tables", "cgcnn", build_table)["table"]


class Alignn(harness.TorchModel):
    Options = AlignnOptions
    search_space = {
        **harness.TorchModel.search_space,
        "width": [48, 64, 96],
        "gcn_layers": [1, 2, 3],
    }
    presets = {
        "paper": {
            "per_atom": False,
            "spare_validation": True,
            "alignn_layers": 4,
            "gcn_layers": 4,
            "width": 256,
            "embedding_width": 64,
            "bond_bins": 80,
            "angle_bins": 40,
            "angle_cutoff": 8.0,
            "epochs": 300,
            "batch_size": 64,
            "learning_rate": 1e-3,
            "weight_decay": 1e-5,
            "warmup": 0.3,
            "optimiser": "adamw",
            "schedule": "cosine",
            "loss": "mse",
        }
    }

    def build(self) -> nn.Module:
        return AlignnNetwork(self.options, self.context.problem)

    def before_training(self, train: Examples) -> None:
        self.network.atom_table.copy_(torch.from_numpy(_load_atom_features()))

    def prepare(self, crystals: Crystals) -> None:
        _load_atom_features()
        self._build_neighbor_graphs(crystals)

    def _build_neighbor_graphs(self, crystals: Crystals) -> Graphs:
        supported = np.arange(len(SYMBOLS)) <= _MAX_ATOMIC_NUMBER
        harness.require_elements(crystals, supported, "CGCNN feature vector")
        with self.context.phase("featurise"):
            return harness.neighbour_graphs(crystals, self.options.neighbours, self.options.cutoff)

    def batches(self, crystals: Crystals) -> BatchFunction:
        # The line graph is twelve times the size of the bond graph, so it is built per batch.
        neighbor_graphs, cutoff = self._build_neighbor_graphs(crystals), self.options.angle_cutoff

        def take_batch(rows: Array) -> AlignnBatch:
            tables = graphs.build_full_graph(neighbor_graphs.take(rows), cutoff)
            batch_function = self._make_batch_function(
                tables, crystals.conditions[rows], few_shapes=False
            )
            inputs: AlignnBatch = batch_function(np.arange(len(rows)))
            return inputs

        return take_batch

    def training_batches(self, crystals: Crystals) -> BatchFunction:
        options = self.options
        settings = (options.angle_cutoff, options.alignn_layers, options.gcn_layers)
        with self.context.phase("featurise"):
            tables = harness.toolkit.tables_in_chunks(
                self._build_neighbor_graphs(crystals),
                lambda chunk: graphs.build_reduced_graph(chunk, *settings),
            )
        few_shapes = options.needs_few_shapes(self.context.device)
        return self._make_batch_function(tables, crystals.conditions, few_shapes)

    def _make_batch_function(
        self, graph_tables: graphs.GraphTables, conditions: Array, few_shapes: bool
    ) -> StaticBatches:
        device, device_conditions = self.context.device, self.tensor(conditions)
        tables = DeviceTables(graph_tables, graphs.INDEX_COLUMNS, device, few_shapes)

        def take_batch(rows: Array) -> AlignnBatch:
            indices = harness.toolkit.on_device(rows, device)
            return AlignnBatch(**tables.take(rows), conditions=device_conditions[indices])

        return StaticBatches(take_batch, tables.get_shapes)
