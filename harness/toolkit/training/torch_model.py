"""The base class for regression and classification models that wrap a torch network."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from harness.crystals.container import Crystals
from harness.models.model import Examples
from harness.models.property import Interval, PropertyModel, PropertyOptions
from harness.models.search_space import Range, SearchSpace
from harness.toolkit.graphs.batching import StaticBatches, on_device, split_on_device
from harness.toolkit.nn.heads import make_output_head
from harness.toolkit.nn.scaling import ConditionEmbedding
from harness.toolkit.training import loop
from harness.toolkit.training.checkpoints import load_weights, save_weights
from harness.toolkit.training.cuda_graphs import StepKeyFunction
from harness.toolkit.training.options import TrainingOptions
from harness.toolkit.training.runtime import enable_inference_mode, is_out_of_memory, seed_torch
from harness.toolkit.training.transfer import inherit_weights
from harness.utils.arrays import Array, split_into_chunks
from harness.utils.errors import RunError

BatchFunction = Callable[[Array], Any]  # row indices to the network's input

_INNER_FOLD_COUNT = 10
_SITES_PER_CPU_BATCH = 512  # when predicting; small batches stay in the processor's cache
_GPU_BYTES_PER_SITE = 2 << 20  # an estimate; an out-of-memory error halves the batch
_SITES_PER_CHUNK = 100_000  # bounds the memory of the prepared inputs


class TorchOptions(TrainingOptions, PropertyOptions):
    """Options of a `TorchModel`: those of `TrainingOptions` and `PropertyOptions`, and two more.

    Attributes:
        loss: The regression loss, "l1" or "mse". Classification always uses cross-entropy.
        spare_validation: Whether to hold out 10% of the training rows for validation, if the split
            has no validation rows.
    """

    loss: Literal["l1", "mse"] = Field(
        default="l1", description="Regression only; classification uses cross-entropy."
    )
    spare_validation: bool = Field(
        default=True,
        description="Hold out 10% of the training rows if the split has no validation rows.",
    )

    def wants_validation(self) -> bool:
        return self.spare_validation


class TorchModel(PropertyModel):
    """A property model that trains a torch network. Subclasses implement `build` and `batches`.

    The network returns `self.outputs` values per row: the standardized label, or one logit per class.

    Attributes:
        network: The module from `build`. It is set by `fit`, `initialize` and `load`.
    """

    Options: ClassVar[type[TorchOptions]] = TorchOptions
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": Range(3e-4, 2e-2, log=True),
        "weight_decay": Range(1e-3, 0.5, log=True),
        "batch_size": [16, 32, 64, 128],
    }
    fine_tunes = True
    fills_cores = False

    @property
    def outputs(self) -> int:
        """The number of network outputs per row: the number of classes, or 1 for regression."""
        return self.context.problem.classes or 1

    @abstractmethod
    def build(self) -> nn.Module:
        """Create the network from `self.options` and `self.context.problem`.

        Returns:
            A new module that maps a batch to (rows, `self.outputs`). Store fitted statistics in its
            buffers, so that they are saved.
        """

    @abstractmethod
    def batches(self, crystals: Crystals) -> BatchFunction:
        """Convert `crystals` to tensors once, for repeated batching.

        Args:
            crystals: The rows to prepare.

        Returns:
            A function from indices into `crystals` to the network's input for those rows.
        """

    def training_batches(self, crystals: Crystals) -> BatchFunction:
        """Prepare rows that are read every epoch. Override it if more preprocessing saves time.

        Args:
            crystals: The training or validation rows.

        Returns:
            A batch function: `self.batches(crystals)` by default.
        """
        return self.batches(crystals)

    def before_training(self, train: Examples) -> None:
        """Fit input statistics, or pretrain `self.network`. The default does nothing.

        Args:
            train: The training rows.
        """

    def tensor(self, values: Array) -> Tensor:
        """Copy an array to the run's device.

        Args:
            values: An array of any shape.

        Returns:
            A tensor: float32 for floating-point `values`, else of the same dtype.
        """
        return self.context.tensor(values)

    def _build_modules(self) -> None:
        seed_torch(self.context.seed)
        self.network: Any = self.build()
        self.output_head = make_output_head(self.context.problem, self.options.loss)
        self._saved_modules = nn.ModuleDict({"network": self.network, "labels": self.output_head})
        self._saved_modules.to(self.context.device)

    def initialize(self, train: Examples) -> None:
        """Build the network, fit its scalers, call `before_training`, and load any parent's weights.

        Args:
            train: The training rows.
        """
        self._build_modules()
        self.output_head.fit(train.labels)
        for module in self.network.modules():
            if isinstance(module, ConditionEmbedding):
                module.fit(train.crystals.conditions)
        self.before_training(train)
        inherit_weights(self.network, self.parent, prefix="network.")

    def make_loss_function(
        self, network: nn.Module, inputs: BatchFunction, train: Examples
    ) -> loop.LossFunction:
        """Create the `loss` argument of `harness.train`.

        Args:
            network: `self.network`, or a stack of networks with its architecture.
            inputs: The batch function of `train.crystals`.
            train: The training rows, which supply the labels and sample weights.

        Returns:
            A function from (row indices, epoch) to the weighted mean loss over the rows, and over
            the networks of a stack.
        """
        head, width, device = self.output_head, self.outputs, self.context.device
        targets = head(self.tensor(train.labels))
        weights = self.tensor(train.weights / train.weights.mean())

        def compute_loss(rows: Array, epoch: int) -> Tensor:
            indices = on_device(rows, device)
            outputs = network(inputs(rows)).float().reshape(-1, len(rows), width)
            return torch.mean(weights[indices] * head.compute_losses(outputs, targets[indices]))

        return compute_loss

    def fit(self, train: Examples, val: Examples) -> None:
        if self.context.problem.classes and not len(val) and self.options.keep == "best":
            # Cross-entropy makes late epochs overconfident, so classification needs validation rows.
            holdout = (
                train.inner_folds(_INNER_FOLD_COUNT, self.context.seed) == _INNER_FOLD_COUNT - 1
            )
            train, val = (train.take(np.flatnonzero(mask)) for mask in (~holdout, holdout))
        self.initialize(train)
        inputs = self.training_batches(train.crystals)
        loop.train(
            self.network,
            self.make_loss_function(self.network, inputs, train),
            len(train),
            self.options,
            self.context,
            validate=self._make_validation_function(val) if len(val) else None,
            step_key=get_step_key(inputs),
        )

    def _make_validation_function(self, val: Examples) -> Callable[[], dict[str, float]]:
        inputs = self.training_batches(val.crystals)
        return lambda: self.output_head.compute_scores(val, self.evaluate(inputs, val.crystals))

    def evaluate(self, inputs: BatchFunction, crystals: Crystals) -> Array:
        """Predict from prepared inputs, halving the batch size after each out-of-memory error.

        Args:
            inputs: The batch function of `crystals`.
            crystals: The rows to predict.

        Returns:
            (rows,) predictions in the label's unit, or (rows, classes) probabilities.

        Raises:
            RunError: If the device runs out of memory with one crystal per batch.
        """
        max_sites = _SITES_PER_CPU_BATCH
        if self.context.device == "cuda":
            max_sites = max(max_sites, torch.cuda.mem_get_info()[0] // _GPU_BYTES_PER_SITE)
        while True:
            sizes = list(map(len, split_into_chunks(crystals.site_offsets, max_sites)))
            batches = split_on_device(np.arange(len(crystals)), sizes, self.context.device)
            try:
                with enable_inference_mode(self.network):
                    outputs = [
                        self.network(inputs(b)).reshape(len(b), self.outputs) for b in batches
                    ]
                    return self.output_head.to_predictions(torch.cat(outputs)).cpu().numpy()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if max(sizes) == 1:
                raise RunError(
                    "Prediction ran out of memory with batch size 1. The largest crystal has "
                    f"{crystals.site_counts.max():,} sites."
                )
            max_sites = max(1, max_sites // 2)

    def predict(self, crystals: Crystals) -> Array | Interval:
        return predict_together([self], crystals)[0]

    def save(self, directory: Path) -> None:
        save_weights(self._saved_modules, directory)

    def load(self, directory: Path) -> None:
        self._build_modules()
        load_weights(self._saved_modules, directory)


def get_step_key(inputs: BatchFunction) -> StepKeyFunction | None:
    """Return the `step_key` of a loss that reads `inputs`, or None if it cannot be captured."""
    if not isinstance(inputs, StaticBatches):
        return None
    return lambda rows, epoch: inputs.get_shapes(rows)


def predict_together(models: Sequence[TorchModel], crystals: Crystals) -> list[Array]:
    """Predict with several models, preparing their shared inputs once.

    Args:
        models: Fitted models that accept the inputs from the first model's `batches`.
        crystals: The rows to predict.

    Returns:
        For each model, (rows,) predictions or (rows, classes) probabilities.
    """
    chunk_outputs = []
    for chunk in map(crystals.take, split_into_chunks(crystals.site_offsets, _SITES_PER_CHUNK)):
        inputs = models[0].batches(chunk)
        chunk_outputs.append([model.evaluate(inputs, chunk) for model in models])
    return [np.concatenate(outputs) for outputs in zip(*chunk_outputs, strict=True)]
