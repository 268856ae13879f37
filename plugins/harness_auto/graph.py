"""`hybrid`'s graph network, with a pretrained potential's embeddings added to its node features."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import harness
from harness import Array, Crystals, Examples, ProblemShape
from harness.toolkit import Columns, StaticBatches
from harness_auto.columns import AsinhScaler
from harness_hybrid.member import HybridMember
from harness_hybrid.network import HybridBatch, HybridNetwork

_SITE_FEATURIZER = "sevennet-sites"
_SITE_FEATURE_COUNT = 1025
_COMPONENT_COUNT = 256
_PCA_SITE_COUNT = 20_000  # sites sampled to fit the PCA
SITES_PER_CHUNK = 30_000


class PretrainedEmbeddingNetwork(HybridNetwork):
    scaler_of_sites: Tensor  # `mean` and `inverse_std` of an `AsinhScaler`
    components: Tensor

    def __init__(self, options: Any, problem: ProblemShape) -> None:
        super().__init__(options, problem)
        self.register_buffer("scaler_of_sites", torch.zeros(2, _SITE_FEATURE_COUNT))
        self.register_buffer("components", torch.zeros(_SITE_FEATURE_COUNT, _COMPONENT_COUNT))
        self.embeddings = nn.Linear(_COMPONENT_COUNT, options.width, bias=False)

    def embed_sites(self, sites: Columns) -> Tensor:
        states: Tensor = super().embed_sites(sites) + self.embeddings(sites["embedding"])
        return states


def fit_projection(context: harness.Context, crystals: Crystals) -> tuple[Array, Array]:
    """Return a scaler for site embeddings, and their half-whitened leading principal components."""
    order = np.random.default_rng(0).permutation(len(crystals))
    row_count = np.searchsorted(np.cumsum(crystals.site_counts[order]), _PCA_SITE_COUNT) + 1
    sample = context.site_features(_SITE_FEATURIZER, crystals.take(order[:row_count]))
    scaler = AsinhScaler.fit(sample)
    scaled = scaler(sample)
    variances, directions = np.linalg.eigh((scaled.T @ scaled / len(scaled)).astype(float))
    variances = variances[-_COMPONENT_COUNT:].clip(0) + 1e-2
    scales = variances**-0.25 / np.sqrt(np.sqrt(variances).mean())
    return np.array(scaler), directions[:, -_COMPONENT_COUNT:] * scales


class PretrainedEmbeddingMember(HybridMember):
    projection: tuple[
        Array, Array
    ]  # set before training; shared by all members, as their inputs are

    def build(self) -> nn.Module:
        return PretrainedEmbeddingNetwork(self.options, self.context.problem)

    def before_training(self, train: Examples) -> None:
        super().before_training(train)
        self.network.scaler_of_sites.copy_(self.tensor(self.projection[0]))
        self.network.components.copy_(self.tensor(self.projection[1]))

    def batches(self, crystals: Crystals) -> StaticBatches:
        return self._add_embeddings(super().batches(crystals), crystals)

    def training_batches(self, crystals: Crystals) -> StaticBatches:
        return self._add_embeddings(super().training_batches(crystals), crystals)

    def _add_embeddings(self, base_batches: StaticBatches, crystals: Crystals) -> StaticBatches:
        scaler = AsinhScaler(*self.network.scaler_of_sites.cpu().numpy())
        components, device = self.network.components.cpu().numpy(), self.context.device
        chunks = []
        for rows in harness.split_into_chunks(crystals.site_offsets, SITES_PER_CHUNK):
            features = self.context.site_features(_SITE_FEATURIZER, crystals.take(rows))
            chunks.append(scaler(features) @ components)
        embeddings, starts = self.tensor(np.vstack(chunks)), self.tensor(crystals.site_offsets)

        def get_batch(rows: Array) -> HybridBatch:
            inputs: HybridBatch = base_batches(rows)
            offsets = starts.index_select(0, harness.toolkit.on_device(rows, device))
            site_index = offsets.index_select(0, inputs.sites["row"]) + inputs.sites["place"]
            inputs.sites["embedding"] = embeddings.index_select(0, site_index)
            return inputs

        return StaticBatches(get_batch, base_batches.get_shapes)
