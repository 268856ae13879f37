"""The structure decoder, which uses only the latent code and not the true coordinates."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from harness import Array

ELEMENT_COUNT = 118
_SLOT_FEATURE_COUNT = 32


def make_mlp(in_features: int, hidden_features: int, out_features: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(in_features, hidden_features), nn.SiLU(), nn.Linear(hidden_features, out_features)
    )


class DecoderOutput(NamedTuple):
    """One slot per atom, in order of electronegativity."""

    cells: Tensor  # (rows, 6): logarithms of the lengths over 4 Å, and cosines of the angles
    phases: Tensor  # (rows, slots, 6): cosines, then sines, of 2 pi times the coordinates
    element_logits: Tensor  # (rows, slots, 118)


class StructureDecoder(nn.Module):
    def __init__(self, code_width: int, width: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            nn.LayerNorm(code_width), make_mlp(code_width, 2 * width, 2 * width)
        )
        self.cell = make_mlp(2 * width, width, 6)
        self.slot_gate = nn.Linear(_SLOT_FEATURE_COUNT, 2 * width)
        self.site = make_mlp(2 * width, width, 6 + ELEMENT_COUNT)

    def forward(self, codes: Tensor, atom_count: int) -> DecoderOutput:
        """Decode `atom_count` slots. Sinusoidal position encodings allow any slot count."""
        slots = torch.arange(atom_count, device=codes.device)[:, None]
        angles = slots * torch.linspace(0.05, 3.1, _SLOT_FEATURE_COUNT // 2, device=codes.device)
        gates = 3 * self.slot_gate(torch.cat([angles.cos(), angles.sin()], dim=1))
        shared = self.trunk(codes)
        phases, logits = self.site(shared[:, None] * gates).float().split([6, ELEMENT_COUNT], dim=2)
        return DecoderOutput(self.cell(shared).float(), phases, logits)


def decode_cell_parameters(cells: Array) -> Array:
    return np.hstack([4 * np.exp(cells[:, :3]), np.degrees(np.arccos(cells[:, 3:].clip(-1, 1)))])


def decode_frac_coords(phases: Tensor) -> Tensor:
    return torch.atan2(phases[..., 3:], phases[..., :3]) / (2 * math.pi)
