"""MEIDNet's network: the published function and parameters, refactored to reduce its cost."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness_meidnet.inputs import SLOT_COUNT, PaddedCrystals
from harness_meidnet.linear import FastLinear, apply_linear
from harness_meidnet.pair_kernels import compute_pair_sums

ELEMENT_COUNT, WIDTH, MESSAGE_WIDTH = 118, 128, 64


def _make_mlp(in_features: int, hidden_features: int, out_features: int) -> nn.Sequential:
    return nn.Sequential(
        FastLinear(in_features, hidden_features),
        nn.ReLU(),
        FastLinear(hidden_features, out_features),
    )


class GraphLayer(nn.Module):
    """An EGNN layer that applies its first message map per node, and its second after the sum."""

    def __init__(self) -> None:
        super().__init__()
        self.message_in = FastLinear(2 * WIDTH + 1, MESSAGE_WIDTH)
        self.message_out = FastLinear(MESSAGE_WIDTH, MESSAGE_WIDTH)
        self.pull = FastLinear(MESSAGE_WIDTH, 1)
        self.update = FastLinear(WIDTH + MESSAGE_WIDTH, WIDTH)

    def forward(
        self, nodes: Tensor, coords: Tensor, adjacency: Tensor, coordinate_sum: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Update `nodes`, of shape (rows * sites, WIDTH), and `coords`, of shape (rows, sites, 3).

        `coordinate_sum` is the sum over all 20 slots. If it is None, `coords` are not updated.
        """
        target_weight, source_weight, distance_weight = self.message_in.weight.split(
            [WIDTH, WIDTH, 1], dim=1
        )
        bias = functional.pad(self.message_in.bias, (0, MESSAGE_WIDTH))
        terms = apply_linear(nodes, torch.cat([target_weight, source_weight]), bias).view(
            *coords.shape[:2], -1
        )
        if coordinate_sum is None:
            coord_weight, coord_bias = coords.new_zeros(MESSAGE_WIDTH), coords.new_zeros(1)
        else:
            coord_weight = (self.pull.weight @ self.message_out.weight).view(-1)
            coord_bias = self.pull.weight @ self.message_out.bias
        distance_weight = distance_weight.squeeze(1)
        sums, shifts = compute_pair_sums(
            terms, coords, adjacency, distance_weight, coord_weight, coord_bias
        )
        messages = torch.addcmul(
            functional.linear(sums.flatten(0, 1), self.message_out.weight),
            adjacency.sum(dim=2).view(-1, 1),
            self.message_out.bias,
        )
        if coordinate_sum is not None:
            # The bias applies to every pair of slots, including non-adjacent and padding slots.
            displacements = SLOT_COUNT * coords - coordinate_sum
            coords = torch.addcmul(coords + shifts, self.pull.bias, displacements)
        return self.update(torch.cat([nodes, messages], dim=1)).relu_(), coords


class GraphLayers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = GraphLayer(), GraphLayer()

    def forward(self, nodes: Tensor, coords: Tensor, center: Tensor, adjacency: Tensor) -> Tensor:
        # Padding slots are at the origin.
        slot_sum = coords.sum(dim=1, keepdim=True) - SLOT_COUNT * center
        nodes, updated = self.first(nodes, coords - center, adjacency, slot_sum)
        result: Tensor = self.second(nodes, updated, adjacency, None)[0]
        return result


def compute_centroid(coords: Tensor, site_mask: Tensor) -> Tensor:
    return coords.sum(dim=1, keepdim=True) / site_mask.sum(dim=1, keepdim=True)


class CrystalEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.element = FastLinear(ELEMENT_COUNT, 64)
        self.node = FastLinear(64, WIDTH)
        self.layers = GraphLayers()
        self.pooled = FastLinear(WIDTH, WIDTH)
        self.cell = FastLinear(6, 64)
        self.output = _make_mlp(64 + WIDTH, WIDTH, WIDTH)

    def forward(self, batch: PaddedCrystals) -> Tensor:
        # A linear map of a one-hot vector is a column of the weight matrix.
        columns = self.element.weight.index_select(1, batch.elements.flatten())
        nodes = self.node(columns.T + self.element.bias).relu_()
        center = compute_centroid(batch.coords, batch.site_mask)
        nodes = self.layers(nodes, batch.coords, center, batch.adjacency)
        nodes = nodes.view(*batch.elements.shape, WIDTH)
        mean = (nodes * batch.site_mask).sum(dim=1) / batch.site_mask.sum(dim=1)
        features = torch.cat([self.cell(batch.cells), self.pooled(mean)], dim=1)
        result: Tensor = self.output(torch.relu(features))
        return result


class Reconstruction(NamedTuple):
    cells: Tensor
    adjacency_logits: Tensor
    element_logits: Tensor
    coords: Tensor


class CrystalDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell = _make_mlp(WIDTH, 64, 6)
        self.nodes = FastLinear(WIDTH, SLOT_COUNT * WIDTH)
        self.layers = GraphLayers()
        self.elements = _make_mlp(WIDTH, 64, ELEMENT_COUNT)
        self.coords = FastLinear(WIDTH, 3)

    def forward(self, joint_latents: Tensor, coords: Tensor, center: Tensor) -> Reconstruction:
        """Decode `joint_latents`, starting from `coords` of shape (rows, 20, 3)."""
        nodes = self.nodes(joint_latents).relu_().view(-1, WIDTH)
        adjacency = coords.new_ones(len(joint_latents), SLOT_COUNT, SLOT_COUNT)
        nodes = self.layers(nodes, coords, center, adjacency)
        by_row = nodes.view(-1, SLOT_COUNT, WIDTH)
        return Reconstruction(
            self.cell(joint_latents),
            torch.bmm(by_row, by_row.mT),
            self.elements(nodes).view(-1, SLOT_COUNT, ELEMENT_COUNT),
            self.coords(nodes).view(-1, SLOT_COUNT, 3) + center,
        )


class MeidnetNetwork(nn.Module):
    fixed_shapes = True

    def __init__(self, property_count: int) -> None:
        super().__init__()
        self.crystal_encoder = CrystalEncoder()
        self.property_encoder = _make_mlp(property_count, WIDTH, WIDTH)
        self.crystal_head = _make_mlp(WIDTH, WIDTH, WIDTH)
        self.property_head = _make_mlp(WIDTH, WIDTH, WIDTH)
        self.crystal_decoder = CrystalDecoder()
        self.property_decoder = _make_mlp(WIDTH, 64, property_count)

    def encode_crystals(self, batch: PaddedCrystals) -> Tensor:
        return functional.normalize(self.crystal_encoder(batch).float())

    def encode_properties(self, properties: Tensor) -> Tensor:
        return functional.normalize(self.property_encoder(properties).float())

    def combine_latents(self, crystal_latents: Tensor, property_latents: Tensor) -> Tensor:
        heads = self.crystal_head(crystal_latents), self.property_head(property_latents)
        return (functional.normalize(heads[0]) + functional.normalize(heads[1])) / 2

    def forward(
        self, batch: PaddedCrystals, properties: Tensor
    ) -> tuple[Tensor, Tensor, Reconstruction, Tensor]:
        latents = self.encode_crystals(batch), self.encode_properties(properties)
        joint = self.combine_latents(*latents)
        center = compute_centroid(batch.coords, batch.site_mask)
        decoded = self.crystal_decoder(joint, pad_coords(batch.coords), center)
        return *latents, decoded, self.property_decoder(joint)


def pad_coords(coords: Tensor) -> Tensor:
    return functional.pad(coords, (0, 0, 0, SLOT_COUNT - coords.shape[1]))


def compute_loss(
    outputs: tuple[Tensor, Tensor, Reconstruction, Tensor],
    batch: PaddedCrystals,
    properties: Tensor,
    contrast_weight: float,
    temperature: float,
) -> dict[str, Tensor]:
    """Return the loss and the mean cosine. Padding slots are unmasked, with class 0 at the origin."""
    crystal_latents, property_latents, decoded, decoded_properties = outputs
    padding = SLOT_COUNT - batch.elements.shape[1]
    adjacency = functional.pad(batch.adjacency, (0, padding, 0, padding))
    elements = functional.pad(batch.elements, (0, padding))
    cosines = crystal_latents @ property_latents.T
    logits, y = cosines / temperature, torch.arange(len(cosines), device=cosines.device)
    contrast = (functional.cross_entropy(logits, y) + functional.cross_entropy(logits.T, y)) / 2
    loss = (
        functional.mse_loss(decoded.cells, batch.cells)
        + functional.binary_cross_entropy_with_logits(decoded.adjacency_logits, adjacency)
        + functional.cross_entropy(decoded.element_logits.flatten(0, 1), elements.flatten())
        + functional.mse_loss(decoded.coords, pad_coords(batch.coords))
        + functional.mse_loss(decoded_properties, properties)
        + contrast_weight * contrast
    )
    return {"loss": loss, "cosine": cosines.detach().diagonal().mean()}
