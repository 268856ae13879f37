"""The property regressor that `lookup` and `crystal-clip` share."""

import json
from abc import abstractmethod
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

import harness
from harness import Array, Crystals, Examples
from harness_crystal_clip.encoder import ELEMENT_PROPERTIES, BranchEncoder
from harness_crystal_clip.pairs import PairBatch, SitePairs, build_neighbor_graphs

_SITES_PER_BATCH = 1024  # when predicting


class TrainingObjective(NamedTuple):
    """The `loss` and `step_key` arguments of `harness.train`."""

    compute: Callable[[Array, int], Tensor]
    get_step_key: Callable[[Array, int], Hashable]


class RegressorOptions(harness.TrainingOptions, harness.AlignmentOptions):
    spare_validation: bool = False  # the learning rate decays to zero, so no epoch is selected
    branches: PositiveInt = 3
    width: PositiveInt = 96
    layers: PositiveInt = 3
    epochs: PositiveInt = 22
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 4e-3
    weight_decay: NonNegativeFloat = 0.05
    optimiser: harness.toolkit.OptimizerName = "muon"
    schedule: harness.toolkit.ScheduleName = "linear"


class PropertyRegressor(nn.Module):
    """Predicts standardized properties. A subclass's `forward` returns the loss of a batch."""

    fixed_shapes = True
    electronegativity: Tensor
    floors: Tensor

    def __init__(self, options: RegressorOptions, property_count: int) -> None:
        super().__init__()
        self.branches = BranchEncoder(
            options.branches, options.width, options.layers, property_count
        )
        self.scaler = harness.Standardiser(property_count)
        self.register_buffer("electronegativity", torch.zeros(len(harness.SYMBOLS)))
        # The minimum training labels. Most band gaps equal the minimum.
        self.register_buffer("floors", torch.zeros(property_count))

    def fit_buffers(self, labels: Array) -> None:
        table = harness.element_properties(ELEMENT_PROPERTIES)
        self.electronegativity.copy_(torch.tensor(table[:, 0]))
        self.branches.element_table.copy_(torch.tensor((table - table.mean(0)) / table.std(0)))
        self.scaler.fit(labels)
        self.floors.copy_(self.scaler(self.floors.new_tensor(labels.min(axis=0))))

    def compute_mae(self, branch_outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return the branches' MAE. Outputs are clamped to `floors` where `y_true` is at the floor."""
        above_floor = y_true > self.floors
        y_pred = torch.where(above_floor, branch_outputs, branch_outputs.clamp(min=self.floors))
        return (y_pred - y_true).abs().mean()

    def average_branches(self, branch_outputs: Tensor) -> Tensor:
        return branch_outputs.mean(dim=0).clamp(min=self.floors)

    def encode(self, batch: PairBatch) -> tuple[Tensor, ...]:
        """Return the predicted properties, followed by any further outputs of a subclass."""
        return (self.average_branches(self.branches(batch)[1]),)


class RegressorModel(harness.AlignmentModel):
    """Base class that fits, saves and loads a `PropertyRegressor`. Subclasses define the latents."""

    network: Any
    search_space = {
        "learning_rate": harness.Range(1e-3, 1.5e-2, log=True),
        "weight_decay": harness.Range(5e-3, 0.3, log=True),
        "batch_size": [64, 128, 256],
        "layers": [2, 3, 4],
    }
    fine_tunes = True

    @abstractmethod
    def build(self, property_count: int) -> PropertyRegressor: ...

    @abstractmethod
    def make_loss_function(self, pairs: SitePairs, labels: Tensor) -> TrainingObjective:
        """Return the training objective. `labels` are standardized, and on the CPU."""

    def compute_scores(self, y_pred: Tensor, y_true: Tensor) -> dict[str, float]:
        return {"val_error": float((y_pred - y_true).abs().mean())}

    def build_pairs(self, crystals: Crystals, few_shapes: bool = False) -> SitePairs:
        with self.context.phase("featurise"):
            return SitePairs(crystals, self._electronegativity, self.context.device, few_shapes)

    def standardize_properties(self, properties: Array) -> Tensor:
        result: Tensor = self.network.scaler(self.context.tensor(properties))
        return result

    def prepare(self, crystals: Crystals) -> None:
        harness.element_properties(ELEMENT_PROPERTIES)
        build_neighbor_graphs(crystals)

    def _move_to_device(self) -> None:
        self._electronegativity = self.network.electronegativity.numpy().copy()
        self.network.to(self.context.device)

    def fit(self, train: Examples, val: Examples) -> None:
        harness.toolkit.seed_torch(self.context.seed)
        self.network = self.build(train.labels.shape[1])
        self.network.fit_buffers(train.labels)
        harness.toolkit.inherit_weights(
            self.network,
            self.parent,
            own=[self.network.scaler],
            element_axes={"branches.element.weight": 1},
        )
        labels = self.network.scaler(torch.tensor(train.labels, dtype=torch.float32))
        self._move_to_device()
        few_shapes = self.options.needs_few_shapes(self.context.device)
        train_pairs = self.build_pairs(train.crystals, few_shapes)
        loss, step_key = self.make_loss_function(train_pairs, labels)
        is_cpu = self.context.device == "cpu"
        if is_cpu and self.options.mixed_precision and harness.toolkit.has_bf16("cpu"):
            # `harness.train` autocasts only on a GPU, but these batched layers also gain on a CPU.
            loss = torch.autocast("cpu", torch.bfloat16)(loss)
        val_pairs = self.build_pairs(val.crystals)

        def validate() -> dict[str, float]:
            y_pred = self.encode(val_pairs)[0]
            return self.compute_scores(y_pred, self.standardize_properties(val.labels))

        harness.train(
            self.network,
            loss,
            len(train),
            self.options,
            self.context,
            validate=validate if len(val) else None,
            step_key=step_key,
        )

    def encode(self, pairs: SitePairs) -> list[Tensor]:
        chunks = harness.split_into_chunks(pairs.crystals.site_offsets, _SITES_PER_BATCH)
        with harness.toolkit.enable_inference_mode(self.network):
            outputs = [self.network.encode(pairs.take(rows)) for rows in chunks]
        return [torch.cat(column) for column in zip(*outputs, strict=True)]

    def predict_properties(self, crystals: Crystals) -> Array:
        standardized = self.encode(self.build_pairs(crystals))[0]
        result: Array = self.network.scaler.inverse_transform(standardized).cpu().numpy()
        return result

    def save(self, directory: Path) -> None:
        harness.toolkit.save_weights(self.network, directory)
        (directory / "shape.json").write_text(json.dumps({"properties": len(self.network.floors)}))

    def load(self, directory: Path) -> None:
        self.network = self.build(json.loads((directory / "shape.json").read_bytes())["properties"])
        harness.toolkit.load_weights(self.network, directory)
        self._move_to_device()
