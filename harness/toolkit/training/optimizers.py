"""Optimizers and learning-rate schedules.

They do not subclass `torch.optim.Optimizer`, whose first use spends seconds importing torch's compiler.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from harness.toolkit.training.options import TrainingOptions

_MIN_MUON_DIMENSION = 16
# The overhead of the three calls in one Newton-Schulz iteration, in equivalent multiply-adds.
_STACK_OVERHEAD_OPERATIONS = {"cpu": 1.2e7, "other": 2e9}
_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # from Jordan et al. (2024)


class Optimizer(Protocol):
    state: dict[Tensor, dict[str, Tensor]]  # by parameter; updated in place

    def step(self, learning_rate: float | Tensor) -> None: ...


class AdamW:
    """The fused AdamW of torch, with its default betas and epsilon."""

    def __init__(self, weights: Sequence[Tensor], weight_decay: float) -> None:
        self.weight_decay = weight_decay
        self.state: dict[Tensor, dict[str, Tensor]] = {}
        for weight in weights:
            mean, square = torch.zeros_like(weight), torch.zeros_like(weight)
            self.state[weight] = {"mean": mean, "square": square, "steps": weight.new_zeros(())}

    def step(self, learning_rate: float | Tensor) -> None:
        entries = [(w.grad, w, *s.values()) for w, s in self.state.items() if w.grad is not None]
        if not entries:
            return
        gradients, weights, means, squares, steps = map(list, zip(*entries, strict=True))
        adamw(
            weights, gradients, means, squares, [], steps,
            fused=True, amsgrad=False, maximize=False, beta1=0.9, beta2=0.999, eps=1e-8,
            lr=learning_rate, weight_decay=self.weight_decay,
        )  # fmt: skip


class Muon:
    """Momentum with orthogonalized matrix updates, scaled to match AdamW's learning rates.

    `torch.optim.Muon` processes one matrix at a time. This class transposes tall matrices and
    zero-pads all into one stack; orthogonalization leaves the padding at zero. A weight of shape
    (..., out, in) counts as several matrices.
    """

    def __init__(self, weights: Sequence[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        self.weights, self.weight_decay, self.dtype = list(weights), weight_decay, dtype
        self.weight_sizes = [weight.numel() for weight in weights]
        self.stack_shape, device = _get_stack_shape(weights), weights[0].device
        counts = [math.prod(weight.shape[:-2]) for weight in weights]
        all_indices = torch.arange(math.prod(self.stack_shape))
        blocks = list(zip(all_indices.view(self.stack_shape).split(counts), weights, strict=True))
        indices = torch.cat([_slice_weight_indices(block, w).flatten() for block, w in blocks])
        # The flat index in the stack of each weight entry, or None for the identity mapping.
        self.stack_indices = None if torch.equal(indices, all_indices) else indices.to(device)
        scales = [[0.2 * math.sqrt(max(w.shape[-2:]))] * len(block) for block, w in blocks]
        self.update_scales = torch.tensor(sum(scales, []), device=device).view(-1, 1, 1)
        self.momentum = torch.zeros(sum(self.weight_sizes), device=device)
        parts = zip(weights, self.momentum.split(self.weight_sizes), strict=True)
        self.state = {weight: {"momentum": part} for weight, part in parts}

    def step(self, learning_rate: float | Tensor) -> None:
        gradients = torch.cat(
            [(torch.zeros_like(w) if w.grad is None else w.grad).flatten() for w in self.weights]
        )
        self.momentum.lerp_(gradients, 1 - _MOMENTUM)
        stack = gradients.lerp_(self.momentum, _MOMENTUM).to(self.dtype)
        if self.stack_indices is not None:
            padded = stack.new_zeros(math.prod(self.stack_shape))
            stack = padded.scatter_(0, self.stack_indices, stack)
        updates = (_orthogonalize(stack.view(self.stack_shape)) * self.update_scales).flatten()
        if self.stack_indices is not None:
            updates = updates.gather(0, self.stack_indices)
        torch._foreach_mul_(self.weights, 1 - learning_rate * self.weight_decay)
        if isinstance(learning_rate, Tensor):  # in a CUDA graph; `alpha` takes only a host number
            updates, learning_rate = updates * learning_rate, 1.0
        parts = list(map(Tensor.view_as, updates.split(self.weight_sizes), self.weights))
        torch._foreach_add_(self.weights, parts, alpha=-learning_rate)


def _slice_weight_indices(stack_indices: Tensor, weight: Tensor) -> Tensor:
    """Return the entries of `stack_indices` that `weight` occupies, in its element order."""
    rows, columns = weight.shape[-2:]
    oriented = stack_indices if rows <= columns else stack_indices.mT
    return oriented[:, :rows, :columns]


def _orthogonalize(stack: Tensor) -> Tensor:
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    stack = stack / (torch.linalg.matrix_norm(stack, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = torch.bmm(stack, stack.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        stack = torch.baddbmm(stack, polynomial, stack, beta=linear)
    return stack


def _get_stack_shape(weights: Sequence[Tensor]) -> tuple[int, int, int]:
    short, long = map(max, zip(*(sorted(w.shape[-2:]) for w in weights), strict=True))
    return sum(math.prod(weight.shape[:-2]) for weight in weights), short, long


def _estimate_stack_cost(weights: Sequence[Tensor]) -> float:
    count, short, long = _get_stack_shape(weights)
    overhead = _STACK_OVERHEAD_OPERATIONS["cpu" if weights[0].is_cpu else "other"]
    return count * short**2 * (short + 2 * long) + overhead


def _group_into_stacks(weights: Sequence[Tensor]) -> list[list[Tensor]]:
    """Group weights by shape, merging groups where padding costs less than the calls it saves."""
    by_shape = defaultdict(list)
    for weight in weights:
        by_shape[tuple(sorted(weight.shape[-2:]))].append(weight)
    stacks: list[list[Tensor]] = []
    for _, group in sorted(by_shape.items(), reverse=True):
        cost = _estimate_stack_cost(group)
        savings = [_estimate_stack_cost(s) + cost - _estimate_stack_cost(s + group) for s in stacks]
        if savings and max(savings) > 0:
            stacks[savings.index(max(savings))] += group
        else:
            stacks.append(group)
    return stacks


def make_optimizers(
    network: nn.Module, options: TrainingOptions, dtype: torch.dtype = torch.float32
) -> list[Optimizer]:
    """Create the optimizers of `network`. Call each one's `step` under `torch.no_grad`.

    Muon orthogonalizes in `dtype`. Embeddings, biases, gains and narrow layers always use AdamW.
    """
    muon_weights: dict[Tensor, None] = dict.fromkeys(
        layer.weight
        for layer in network.modules()
        if options.optimiser == "muon"
        and isinstance(layer, nn.Linear)
        and layer.weight.requires_grad
        and min(layer.weight.shape[-2:]) >= _MIN_MUON_DIMENSION
    )
    other_weights = [w for w in network.parameters() if w.requires_grad and w not in muon_weights]
    decay = options.weight_decay
    muons = [Muon(stack, decay, dtype) for stack in _group_into_stacks(list(muon_weights))]
    adamw_decay = decay if options.should_decay_all_parameters() or not muon_weights else 0.0
    return [*muons, AdamW(other_weights, adamw_decay)]


def compute_learning_rate(step: int, step_count: int, options: TrainingOptions) -> float:
    warmup_steps = int(options.warmup * step_count)
    if step < warmup_steps:
        return options.learning_rate * (step + 1) / warmup_steps
    progress = (step - warmup_steps) / (step_count - warmup_steps)
    cosine = (1 + math.cos(math.pi * progress)) / 2
    factors = {"cosine": cosine, "linear": 1 - progress, "constant": 1.0}
    return options.learning_rate * factors[options.schedule]
