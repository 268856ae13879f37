"""The decoder's reconstruction loss, which is invariant to the origin, axes and site order."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import harness
from harness import Array, Crystals
from harness_crystal_clip.decoder import DecoderOutput
from harness_crystal_clip.pairs import compute_slot_count

_ELEMENT_MISMATCH_COST = 1e3  # the cost of pairing a slot with a site of another element
_PADDING_INDEX = -100  # element index of padding slots
_MAX_PAIRING_COUNT = 2**18  # slot-site pairs per batch; each has 96 scores
_SINKHORN_ITERATION_COUNT = 7

# The 48 signed permutations of a cell's axes.
_AXIS_PERMUTATIONS = np.repeat(list(itertools.permutations(range(3))), 8, axis=0)
_AXIS_SIGNS = np.tile(list(itertools.product((1, -1), repeat=3)), (6, 1))


def _build_axis_transforms() -> tuple[Array, Array]:
    """Return the signed permutations as (48, 6, 6) maps of site phases and of cell parameters."""
    phases, cells = np.zeros((2, len(_AXIS_PERMUTATIONS), 6, 6))
    index, axes = np.arange(len(_AXIS_PERMUTATIONS))[:, None], np.arange(3)
    phases[index, axes, _AXIS_PERMUTATIONS] = cells[index, axes, _AXIS_PERMUTATIONS] = 1
    phases[index, axes + 3, _AXIS_PERMUTATIONS + 3] = _AXIS_SIGNS
    # Angle i is between the other two axes, so its cosine takes the product of their signs.
    angle_signs = _AXIS_SIGNS * _AXIS_SIGNS.prod(axis=1, keepdims=True)
    cells[index, axes + 3, _AXIS_PERMUTATIONS + 3] = angle_signs
    return phases, cells


class TargetBatch(NamedTuple):
    elements: Tensor  # (rows, slots) atomic number minus 1, or `_PADDING_INDEX`
    phases: Tensor  # (rows, slots, 2 origins, 6)
    cells: Tensor  # (rows, 48 transforms, 6)
    phase_transforms: Tensor  # (48 transforms, 6, 6)


class DecoderTargets:
    """The training crystals on the device, with their sites in order of electronegativity."""

    def __init__(self, crystals: Crystals, ranks: Array, device: str) -> None:
        reduced, order = harness.reduce_cells(crystals), np.lexsort((ranks, crystals.site_rows))
        numbers, coords = crystals.numbers[order].astype(np.int64), reduced.frac_coords[order]
        # The origin is on the first site, or on the second if it holds the same element.
        first, self._site_counts = crystals.site_offsets[:-1], crystals.site_counts
        second = first + (self._site_counts > 1)
        second = np.where(numbers[second] == numbers[first], second, first)
        origins = np.column_stack([first, second])
        phase_angles = 2 * math.pi * (coords[:, None] - coords[origins[crystals.site_rows]])
        lengths, angles = np.hsplit(harness.compute_cell_parameters(reduced.lattices), 2)
        cells = np.hstack([np.log(lengths / 4), np.cos(np.radians(angles))])
        phases = np.dstack([np.cos(phase_angles), np.sin(phase_angles)])
        self._phases, self._cells, self._phase_transforms, self._cell_transforms = (
            torch.tensor(values, dtype=torch.float32, device=device)
            for values in (phases, cells, *_build_axis_transforms())
        )
        self._elements = torch.tensor(np.append(numbers - 1, _PADDING_INDEX), device=device)
        self._spans = torch.tensor(np.column_stack([first, self._site_counts]), device=device)
        self._phases = functional.pad(
            self._phases, (0, 0, 0, 0, 0, 1)
        )  # a zero row for padding slots

    def get_shapes(self, rows: Array, fraction: float) -> tuple[int, int]:
        """Return how many of `rows` are decoded, and the number of slots for each."""
        max_sizes = np.maximum.accumulate(
            self._site_counts[rows[: math.ceil(fraction * len(rows))]]
        )
        pairing_counts = np.arange(1, len(max_sizes) + 1) * max_sizes**2
        count = max(1, int((pairing_counts <= _MAX_PAIRING_COUNT).sum()))
        return count, compute_slot_count(int(max_sizes[count - 1]))

    def take(self, rows: Array, fraction: float) -> TargetBatch:
        """Return targets for the first `fraction` of `rows`, limited by `_MAX_PAIRING_COUNT`."""
        count, slot_count = self.get_shapes(rows, fraction)
        index = harness.toolkit.on_device(rows, self._spans.device)[:count]
        offsets, counts = self._spans[index].split(1, dim=1)
        slots = torch.arange(slot_count, device=index.device)
        sites = (offsets + slots).masked_fill_(slots >= counts, -1)
        cells = (self._cell_transforms * self._cells[index][:, None, None]).sum(dim=3)
        elements, phases = self._elements[sites], self._phases[sites]
        return TargetBatch(elements, phases, cells, self._phase_transforms)


def solve_soft_assignment(scores: Tensor) -> Tensor:
    """Return (rows, slots, sites) weights that approximate the maximum-score assignment.

    This is Sinkhorn normalization, with the temperature halved at each iteration. Unlike an exact
    solver, it has a fixed iteration count and needs no device synchronization.
    """
    for _ in range(_SINKHORN_ITERATION_COUNT):
        scores = 2 * scores.log_softmax(dim=2).log_softmax(dim=1)
    return scores.softmax(dim=2)


def _align_targets(phases: Tensor, cells: Tensor, targets: TargetBatch) -> tuple[Tensor, Tensor]:
    """Return the true phases and cells in the origin, axes and site order nearest to the output."""
    (rows, slots), transform_count = targets.elements.shape, len(targets.phase_transforms)
    variants = (targets.phases @ targets.phase_transforms.flatten(0, 1).T).view(rows, slots, -1, 6)
    similarity = (phases @ variants.flatten(1, 2).mT).view(rows, slots, slots, -1)
    is_mismatch = targets.elements[:, :, None] != targets.elements[:, None]
    similarity = similarity.masked_fill(is_mismatch[..., None], -_ELEMENT_MISMATCH_COST)
    # Select the transform by nearest-neighbor scores, then solve the assignment only for it.
    scores = (
        (similarity.amax(dim=1) + similarity.amax(dim=2)).sum(dim=1).view(rows, 2, transform_count)
    )
    scores = scores.sub((targets.cells - cells[:, None]).abs().sum(dim=2)[:, None], alpha=10)
    best, row_index = scores.flatten(1).argmax(dim=1), torch.arange(rows, device=phases.device)
    paired = solve_soft_assignment(similarity[row_index, :, :, best]) @ variants[row_index, :, best]
    return paired, targets.cells[row_index, best % transform_count]


def compute_reconstruction_loss(decoded: DecoderOutput, targets: TargetBatch) -> Tensor:
    """Return the decoder loss, with equal weight for each crystal regardless of its atom count."""
    mask = targets.elements != _PADDING_INDEX
    phases, cells = _align_targets(decoded.phases.detach(), decoded.cells.detach(), targets)
    elements = functional.cross_entropy(
        decoded.element_logits.flatten(0, 1),
        targets.elements.flatten(),
        ignore_index=_PADDING_INDEX,
        reduction="none",
    )
    errors = functional.mse_loss(decoded.phases, phases, reduction="none").mean(dim=2)
    slot_losses = elements.view_as(errors).add(errors, alpha=3)
    weights = mask / (len(mask) * mask.sum(dim=1, keepdim=True))
    return (weights * slot_losses).sum() + functional.smooth_l1_loss(
        decoded.cells, cells, beta=0.02
    )
