"""Options of the training loop. A model's options inherit them and override the defaults."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from harness.utils.validation import FrozenConfig

OptimizerName = Literal["adamw", "muon"]
ScheduleName = Literal["cosine", "linear", "constant"]

# Of an ensemble in total. Fewer steps take about as long as a worker process takes to start.
MIN_PARALLEL_STEP_COUNT = 1500


class TrainingOptions(FrozenConfig):
    """Hyperparameters of `harness.train`.

    Attributes:
        epochs: The number of passes over the training rows.
        batch_size: The number of rows per step. See `get_batch_size`.
        learning_rate: The peak learning rate, reached at the end of the warmup.
        weight_decay: The decoupled weight decay, which is multiplied by the learning rate.
        optimiser: "adamw", or "muon" for the weights of linear layers with at least 16 inputs and
            outputs, with AdamW for the other parameters.
        schedule: The learning rate after the warmup: "cosine" or "linear" decay to 0, or "constant".
        warmup: The fraction of the steps over which the learning rate increases linearly.
        clip_norm: The maximum gradient norm, or None for no clipping.
        drop_last: Whether to skip each epoch's last, partial batch, unless it is the only one.
        keep: Whether to keep the weights of the "best" validation epoch or of the "last" epoch.
        mixed_precision: Whether to use bf16 arithmetic where the hardware supports it.
        compile: Whether to compile training passes with `torch.compile`.
        cuda_graphs: Whether a GPU replays steps as CUDA graphs. It requires the `step_key` of
            `harness.train`, and is ignored with `compile`.
    """

    epochs: PositiveInt = 30
    batch_size: PositiveInt = 64
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.01
    optimiser: OptimizerName = "adamw"
    schedule: ScheduleName = "cosine"
    warmup: float = Field(default=0.05, ge=0, lt=1, description="Warmup fraction of the steps.")
    clip_norm: PositiveFloat | None = None
    drop_last: bool = Field(default=False, description="Skip each epoch's last, partial batch.")
    keep: Literal["best", "last"] = Field(
        default="best", description="Epoch whose weights are kept."
    )
    mixed_precision: bool = Field(default=True, description="Use bf16 if the hardware supports it.")
    compile: bool = Field(default=False, description="Pass the network through torch.compile.")
    cuda_graphs: bool = Field(
        default=False,
        description="On a GPU, replay steps as CUDA graphs, if the model supports it.",
    )

    def needs_few_shapes(self, device: str) -> bool:
        """Return whether each new batch shape costs a compilation or a CUDA graph capture.

        Args:
            device: "cpu" or "cuda".

        Returns:
            The value to pass as `few_shapes` to `DeviceTables`.
        """
        return self.compile or (self.cuda_graphs and device == "cuda")

    def should_decay_all_parameters(self) -> bool:
        """Return whether `weight_decay` applies to every parameter.

        Returns:
            True by default. If an override returns False, only Muon's matrices decay, and no
            embedding, bias or gain. If Muon has no matrices, every parameter decays regardless.
        """
        return True

    def get_batch_size(self, row_count: int) -> int:
        """Return the batch size to train with. Override it to use smaller batches on small data.

        Args:
            row_count: The number of training rows.

        Returns:
            The number of rows per step: `batch_size` by default.
        """
        return self.batch_size


def scale_batch_size(row_count: int, maximum: int, minimum: int = 16, min_steps: int = 20) -> float:
    """Reduce the batch size on a small training set, so that an epoch has enough steps.

    Args:
        row_count: The number of training rows.
        maximum: The largest batch size, in rows. It takes precedence over `minimum`.
        minimum: The batch size, in rows, at which the reduction stops.
        min_steps: The number of optimizer steps that an epoch should have.

    Returns:
        `row_count / min_steps`, clipped to the two limits and not rounded.
    """
    return min(maximum, max(minimum, row_count / min_steps))
