"""The `crystal-clip` alignment model.

A latent has two parts. The shared part is the property encoder's embedding of the properties, either
true or predicted by the structure encoder. The private part is a low-norm structure code for the
decoder, and is zero in a property latent.
"""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import harness
from harness import Array, Crystals, DecodedStructures
from harness_crystal_clip.decoder import (
    ELEMENT_COUNT,
    StructureDecoder,
    decode_cell_parameters,
    decode_frac_coords,
    make_mlp,
)
from harness_crystal_clip.encoder import pool_mean, suppress_autocast
from harness_crystal_clip.pairs import MAX_RANK_COUNT, PairBatch, SitePairs
from harness_crystal_clip.regressor import (
    PropertyRegressor,
    RegressorModel,
    RegressorOptions,
    TrainingObjective,
)
from harness_crystal_clip.targets import DecoderTargets, TargetBatch, compute_reconstruction_loss

_SHARED_WIDTH = 32
_MAX_CANDIDATE_COUNT = 2048


class CrystalClipOptions(RegressorOptions):
    code_width: PositiveInt = 128
    code_length: PositiveFloat = Field(
        default=0.03, description="Norm of the private latent; the shared latent has norm 1."
    )
    temperature: PositiveFloat = 0.65
    decoder_weight: NonNegativeFloat = 0.015
    decoder_share: float = Field(
        default=0.25, gt=0, le=1, description="Fraction of each batch on which the decoder trains."
    )


class ContrastiveCandidates(NamedTuple):
    """The unique training labels. Using them as keys means that an equal label is never a negative."""

    labels: Tensor  # (candidates, properties), standardized
    candidate_indices: Tensor  # index into `labels`
    log_counts: Tensor  # log of each label's row count


class CrystalClipNetwork(PropertyRegressor):
    def __init__(self, options: CrystalClipOptions, property_count: int) -> None:
        super().__init__(options, property_count)
        self.temperature, self.decoder_weight = options.temperature, options.decoder_weight
        half = options.code_width // 2
        self.rank_gate = nn.Embedding(MAX_RANK_COUNT, options.code_width)
        self.identity = nn.Embedding(len(harness.SYMBOLS), half)
        self.environment = nn.Linear(options.width, options.code_width - half)
        self.shared = make_mlp(property_count, 64, _SHARED_WIDTH)
        self.decoder = StructureDecoder(options.code_width, options.width)
        self.register_load_state_dict_pre_hook(_stack_format_1_branches)  # type: ignore[no-untyped-call]

    def embed(self, standardized: Tensor) -> Tensor:
        return functional.normalize(self.shared(standardized))

    def _compute_structure_codes(self, states: Tensor, batch: PairBatch) -> Tensor:
        # Gating by element rank keeps the elements' contributions separable after mean pooling.
        codes = torch.cat([self.identity(batch.numbers), self.environment(states[0])], dim=1)
        return pool_mean(codes * self.rank_gate(batch.ranks), batch)

    def encode(self, batch: PairBatch) -> tuple[Tensor, Tensor]:
        states, raw = self.branches(batch)
        return self.average_branches(raw), self._compute_structure_codes(states, batch)

    def _compute_contrastive_loss(
        self, predicted: Tensor, positive_indices: Tensor, candidates: ContrastiveCandidates
    ) -> Tensor:
        labels, log_counts = candidates.labels, candidates.log_counts
        count, device = len(positive_indices), positive_indices.device
        if len(labels) > _MAX_CANDIDATE_COUNT:  # use the batch's positives and a random sample
            sample = torch.randint(len(labels), (_MAX_CANDIDATE_COUNT,), device=device)
            indices = torch.cat([positive_indices, sample])
            duplicates = (indices == positive_indices[:, None]).fill_diagonal_(False)
            labels, log_counts = (
                labels[indices],
                log_counts[indices].masked_fill(duplicates, -torch.inf),
            )
            positive_indices = torch.arange(count, device=device)
        queries, keys = self.embed(torch.cat([predicted, labels])).split([count, len(labels)])
        # With label frequencies as a prior, embeddings are uniform over rows, not unique labels.
        logits = torch.addmm(log_counts, queries, keys.T, alpha=1 / self.temperature)
        return functional.cross_entropy(logits, positive_indices)

    def forward(
        self, batch: PairBatch, targets: TargetBatch, candidates: ContrastiveCandidates
    ) -> Tensor:
        (states, raw), positives = self.branches(batch), candidates.candidate_indices[batch.rows]
        with suppress_autocast(raw):
            rows, slots = targets.elements.shape
            codes = self._compute_structure_codes(states, batch)[:rows]
            decoded = self.decoder(_normalize_code(codes), slots)
            # Detach, so that the contrastive loss trains the shared embedding but not the regressor.
            predicted = raw.detach().clamp(min=self.floors).mean(dim=0)
            return (
                self.compute_mae(raw, candidates.labels[positives])
                + self.decoder_weight * compute_reconstruction_loss(decoded, targets)
                + self._compute_contrastive_loss(predicted, positives, candidates)
            )


def _stack_format_1_branches(network: nn.Module, weights: dict[str, Tensor], *_: Any) -> None:
    """Migrate format-1 weights, which are stored per branch and under the prefix `structure`."""
    by_branch: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for name in [name for name in weights if name.startswith("structure.")]:
        if match := re.fullmatch(r"structure\.branches\.(\d+)\.(.+)", name):
            by_branch[f"branches.{match[2]}"][int(match[1])] = weights.pop(name)
        else:
            prefix = "branches." if name == "structure.element_table" else ""
            weights[prefix + name.removeprefix("structure.")] = weights.pop(name)
    for name, parts in by_branch.items():
        stacked = torch.stack([parts[branch] for branch in sorted(parts)])
        linear = stacked.dim() == 3 and name != "branches.element.weight"
        weights[name] = stacked.mT if linear else stacked


class CrystalClip(RegressorModel):
    Options = CrystalClipOptions
    network: CrystalClipNetwork

    def build(self, property_count: int) -> CrystalClipNetwork:
        return CrystalClipNetwork(self.options, property_count)

    def make_loss_function(self, pairs: SitePairs, labels: Tensor) -> TrainingObjective:
        device, fraction = self.context.device, self.options.decoder_share
        targets = DecoderTargets(pairs.crystals, pairs.ranks, device)
        unique, positives, counts = labels.unique(dim=0, return_inverse=True, return_counts=True)
        candidates = ContrastiveCandidates(
            *(x.to(device) for x in (unique, positives, counts.log()))
        )
        return TrainingObjective(
            lambda rows, epoch: self.network(
                pairs.take(rows), targets.take(rows, fraction), candidates
            ),
            lambda rows, epoch: (pairs.get_shapes(rows), targets.get_shapes(rows, fraction)),
        )

    def compute_scores(self, y_pred: Tensor, y_true: Tensor) -> dict[str, float]:
        with harness.toolkit.enable_inference_mode(self.network):
            cosines = (self.network.embed(y_pred) * self.network.embed(y_true)).sum(dim=1)
        return super().compute_scores(y_pred, y_true) | {"cosine": float(cosines.mean())}

    def _build_latents(self, standardized: Tensor, private_latents: Tensor) -> Array:
        with harness.toolkit.enable_inference_mode(self.network):
            shared = self.network.embed(standardized)
            return torch.cat([shared, private_latents], dim=1).cpu().numpy()

    def encode_structures(self, crystals: Crystals) -> Array:
        predicted, codes = self.encode(self.build_pairs(crystals))
        private = self.options.code_length * functional.normalize(codes)
        return self._build_latents(predicted, private)

    def encode_properties(self, properties: Array) -> Array:
        private = self.context.tensor(np.zeros((len(properties), self.options.code_width)))
        return self._build_latents(self.standardize_properties(properties), private)

    def decode(
        self,
        structure_latents: Array,
        property_latents: Array,
        atom_counts: Array,
        true_frac_coords: Array | None,
    ) -> DecodedStructures:
        """Decode the private part of `structure_latents`. `true_frac_coords` is ignored."""
        codes = _normalize_code(self.context.tensor(structure_latents[:, _SHARED_WIDTH:]))
        offsets = harness.compute_offsets(atom_counts)
        cells = np.zeros((len(codes), 6))
        coords = np.zeros((offsets[-1], 3))
        elements = np.zeros((offsets[-1], ELEMENT_COUNT))
        with harness.toolkit.enable_inference_mode(self.network):
            for size in np.unique(atom_counts).tolist():
                rows = np.flatnonzero(atom_counts == size)
                decoded = self.network.decoder(codes[rows], size)
                sites = offsets[rows, None] + np.arange(size)
                cells[rows] = decoded.cells.cpu()
                coords[sites] = decode_frac_coords(decoded.phases).cpu()
                elements[sites] = decoded.element_logits.softmax(dim=2).cpu()
        return DecodedStructures(decode_cell_parameters(cells), coords, elements)


def _normalize_code(private_latents: Tensor) -> Tensor:
    """Scale codes to unit RMS: latents preserve only their direction, so training must too."""
    return functional.normalize(private_latents.float()) * private_latents.shape[1] ** 0.5  # type: ignore[no-any-return]
