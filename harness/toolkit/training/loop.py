"""The training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.context import Context
from harness.toolkit.graphs.batching import split_on_device
from harness.toolkit.training import runtime
from harness.toolkit.training.checkpoints import TrainingState, clone_state_dict
from harness.toolkit.training.cuda_graphs import GraphedStep, StepKeyFunction
from harness.toolkit.training.optimizers import compute_learning_rate, make_optimizers
from harness.toolkit.training.options import TrainingOptions
from harness.toolkit.training.runtime import enable_mixed_precision
from harness.utils.arrays import Array
from harness.utils.errors import RunError
from harness.utils.progress import ProgressCallback, track_progress
from harness.utils.storage import make_slug

# (row indices, epoch from 1) to the loss, or to named scalars of which "loss" is minimized.
LossFunction = Callable[[Array, int], Tensor | Mapping[str, Tensor]]

_MAX_CHECKPOINT_TIME_FRACTION = 0.02  # of the training time, spent writing checkpoints


def train(
    network: nn.Module,
    loss: LossFunction,
    rows: int | Array,
    options: TrainingOptions,
    context: Context,
    *,
    validate: Callable[[], Mapping[str, float]] | None = None,
    stage: str = "train",
    seed: int | None = None,
    report: ProgressCallback | None = None,
    step_key: StepKeyFunction | None = None,
) -> None:
    """Train `network` in place, resuming from the run's checkpoint for `stage` if there is one.

    Args:
        network: The module to train. It is moved to `context.device`, and left in evaluation mode.
        loss: Maps (row indices, epoch from 1) to a scalar loss, or to named scalars of which "loss"
            is minimized. Their epoch means are appended to `context.curve`.
        rows: The number of training rows, or an array of the row indices to train on.
        options: The hyperparameters.
        context: Supplies the device, the seed and the scratch directory for checkpoints.
        validate: Returns named scores after each epoch. With `options.keep == "best"`, the weights
            of the epoch with the lowest first score are restored at the end.
        stage: The name of the checkpoint, the timer and the curve entries. Use a different one for
            each call in a run.
        seed: The seed for shuffling and dropout. None means `context.seed`.
        report: Called with (epochs completed, status text), in place of a progress bar.
        step_key: Maps (row indices, epoch) to every value that `loss` computes from them on the
            host. With it, a GPU replays steps as CUDA graphs.

    Raises:
        RunError: If a loss or a validation score is not finite, or the device runs out of memory.
    """
    device, seed = context.device, context.seed if seed is None else seed
    state = create_training_state(network, options, device)
    checkpoint = context.scratch / f"{make_slug(stage)}.safetensors" if context.scratch else None
    if checkpoint:
        state.restore(checkpoint)
    step: Callable[[Array, int, float], dict[str, Tensor]]
    step = partial(run_training_step, state, loss, options=options, device=device)
    if step_key and device == "cuda" and options.cuda_graphs and not options.compile:
        step = GraphedStep(step, step_key)
    completed, next_save, status = len(state.curve), 0.0, ""
    context.seconds[stage] += sum(entry["seconds"] for entry in state.curve)
    row_count = rows if isinstance(rows, int | np.integer) else len(rows)
    title = stage.capitalize()
    with (
        # Deterministic GPU kernels sort before they accumulate, which is slow.
        runtime.enable_determinism(deterministic=device == "cpu"),
        runtime.compile_for_training(network, device) if options.compile else nullcontext(),
        _translate_out_of_memory(options.get_batch_size(row_count)),
        context.phase(stage),
        nullcontext(report)
        if report
        else track_progress(title, options.epochs, completed) as progress,
    ):
        for epoch in range(completed + 1, options.epochs + 1):
            start_time = time.perf_counter()
            means = _run_epoch(
                step, rows, options, device, seed, epoch,
                lambda fraction: progress(epoch - 1 + fraction, status),  # noqa: B023
            )  # fmt: skip
            scores = dict(validate()) if validate else {}
            if not all(map(math.isfinite, [*means.values(), *scores.values()])):
                raise RunError(f"Training diverged in epoch {epoch}. Try a lower learning_rate.")
            _update_best_weights(state, scores, options)
            seconds = round(time.perf_counter() - start_time, 3)
            entry = {"stage": stage, "epoch": epoch, **means, **scores, "seconds": seconds}
            state.curve.append(entry)
            status = "  ".join(f"{name} {value:.4g}" for name, value in (scores or means).items())
            if checkpoint and (epoch == options.epochs or time.perf_counter() >= next_save):
                start_time = time.perf_counter()
                state.save(checkpoint)
                next_save = (
                    start_time + (time.perf_counter() - start_time) / _MAX_CHECKPOINT_TIME_FRACTION
                )
    if state.best_weights:
        network.load_state_dict(state.best_weights)
    network.eval()
    context.curve += state.curve


def create_training_state(
    network: nn.Module, options: TrainingOptions, device: str
) -> TrainingState:
    network.to(device).train()
    use_bf16 = options.mixed_precision and runtime.has_bf16(device)
    optimizers = make_optimizers(network, options, torch.bfloat16 if use_bf16 else torch.float32)
    return TrainingState(network, optimizers)


@contextmanager
def _translate_out_of_memory(batch_size: int) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not runtime.is_out_of_memory(error):
            raise
        # The batch size affects the result, so it is never reduced automatically.
        advice = f"a batch size of {batch_size // 2}" if batch_size > 1 else "a smaller network"
        raise RunError(
            f"Training ran out of memory with batch size {batch_size}. Try {advice} (--set), "
            "or fewer jobs on the device."
        ) from None


def _update_best_weights(
    state: TrainingState, scores: Mapping[str, float], options: TrainingOptions
) -> None:
    if scores and options.keep == "best":
        name, score = next(iter(scores.items()))
        if all(score < entry[name] for entry in state.curve):
            state.best_weights = clone_state_dict(state.network)


def _run_epoch(
    step: Callable[[Array, int, float], dict[str, Tensor]],
    rows: int | Array,
    options: TrainingOptions,
    device: str,
    seed: int,
    epoch: int,
    report: Callable[[float], None],
) -> dict[str, float]:
    runtime.seed_torch(seed, epoch)
    order = np.random.default_rng([seed, epoch]).permutation(rows)
    size = options.get_batch_size(len(order))
    full_count, remainder = divmod(len(order), size)
    sizes = [size] * full_count
    if remainder and not (options.drop_last and full_count):
        sizes.append(remainder)
    step_count = len(sizes)
    # Kept on the device until the epoch ends: reading a value makes the CPU wait for the GPU.
    history = defaultdict(list)
    for index, batch in enumerate(split_on_device(order[: sum(sizes)], sizes, device)):
        rate = compute_learning_rate(
            (epoch - 1) * step_count + index, options.epochs * step_count, options
        )
        for name, value in step(batch, epoch, rate).items():
            history[name].append(value)
        report((index + 1) / step_count)
    return {name: float(torch.stack(values).float().mean()) for name, values in history.items()}


def run_training_step(
    state: TrainingState,
    loss: LossFunction,
    rows: Array,
    epoch: int,
    learning_rate: float | Tensor,
    options: TrainingOptions,
    device: str,
) -> dict[str, Tensor]:
    """Run the forward pass, backward pass and update for `rows`, and return the named loss scalars."""
    use_bf16_matmul = options.mixed_precision and runtime.has_fixed_shapes(state.network)
    with runtime.enable_bf16_matmul(use_bf16_matmul):
        with enable_mixed_precision(device, options.mixed_precision):
            result = loss(rows, epoch)
        scalars = {"loss": result} if isinstance(result, Tensor) else result
        torch.autograd.backward(scalars["loss"])
    with torch.no_grad():
        if options.clip_norm:
            nn.utils.clip_grad_norm_(state.weights, options.clip_norm)
        for optimizer in state.optimizers:
            optimizer.step(learning_rate)
    for weight in state.weights:
        weight.grad = None
    # A compiled network's CUDA graph overwrites its outputs on the next replay.
    return {k: v.detach().clone() if options.compile else v.detach() for k, v in scalars.items()}
