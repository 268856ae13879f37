"""Convert crystals to MatInFormer's token sequences."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import harness
from harness import SYMBOLS, Array, Arrays, Context, Crystals
from harness.toolkit import DeviceTables, RaggedTable, on_device
from harness_matinformer.space_groups import TOKENS_PER_GROUP, tokenize_space_group

PAD_TOKEN_ID, CLS_TOKEN_ID = 0, 1
PREFIX_LENGTH = 1 + TOKENS_PER_GROUP  # [CLS] and the symmetry tokens
VOCABULARY_SIZE = 768  # upper bound on the distinct tokens of the 230 space groups
MATSCHOLAR_WIDTH = 200


def load_token_tables() -> Arrays:
    """Return `groups`, (231, 13) token ids by space group, and `matscholar`, (119, 200), 0 if missing."""

    def build_tables() -> Arrays:
        from matminer.utils.data import MatscholarElementData

        vocabulary: dict[tuple[int, str], int] = {}
        groups = np.full((231, PREFIX_LENGTH), CLS_TOKEN_ID)
        for number in range(1, 231):
            # The three direction fields share token ids; position embeddings distinguish them.
            keys = [(min(i, 9), token) for i, token in enumerate(tokenize_space_group(number))]
            groups[number, 1:] = [vocabulary.setdefault(key, len(vocabulary) + 2) for key in keys]
        data = MatscholarElementData(impute_nan=False).all_element_data
        vectors = [
            list(data[s].values()) if s in data else [0.0] * MATSCHOLAR_WIDTH for s in SYMBOLS
        ]
        return {"groups": groups, "matscholar": np.array(vectors, np.float32)}

    return harness.cached_arrays("matinformer-tables", "tokens", build_tables)


class TokenBatch(NamedTuple):
    """A batch's concatenated sequences, followed by padding tokens that are never attended to."""

    token_ids: Tensor  # (tokens,) a symmetry token id, or VOCABULARY_SIZE + atomic number
    fractions: Tensor  # (tokens,) atomic fraction; 0 for other tokens
    positions: Tensor  # (tokens,) within the sequence
    batch_index: Tensor  # (tokens,) row index
    token_indices: Tensor  # (rows, max length) index into the tokens
    attention_mask: Tensor  # (rows, max length) False at padding positions
    conditions: Tensor  # (rows, columns)


class Tokenizer:
    """Stores all token sequences on the device. `prefixes` is (rows, 13), from the `groups` table."""

    def __init__(
        self, crystals: Crystals, prefixes: Array, context: Context, few_shapes: bool = False
    ) -> None:
        self.lengths, self.device = crystals.element_counts + PREFIX_LENGTH, context.device
        offsets = harness.compute_offsets(self.lengths)
        positions = np.arange(offsets[-1]) - np.repeat(offsets[:-1], self.lengths)
        ids, fractions = np.zeros_like(positions), np.zeros(len(positions), np.float32)
        ids[positions < PREFIX_LENGTH] = prefixes.ravel()
        ids[positions >= PREFIX_LENGTH] = VOCABULARY_SIZE + crystals.elements
        fractions[positions >= PREFIX_LENGTH] = crystals.fractions
        table = RaggedTable(offsets, {"id": ids, "fraction": fractions, "position": positions})
        self.tables = DeviceTables({"tokens": table}, {}, self.device, few_shapes)
        self.device_lengths = context.tensor(self.lengths)
        self.conditions = context.tensor(crystals.conditions)
        self.few_shapes = few_shapes

    def _get_max_length(self, rows: Array) -> int:
        return int(self.lengths.max() if self.few_shapes else self.lengths[rows].max())

    def get_shapes(self, rows: Array) -> tuple[int, ...]:
        """Return the padded token count of the batch of `rows`, and its padded sequence length."""
        return *self.tables.get_shapes(rows), self._get_max_length(rows)

    def __call__(self, rows: Array) -> TokenBatch:
        tokens, index = self.tables.take(rows)["tokens"], on_device(rows, self.device)
        lengths = self.device_lengths[index, None]
        positions = torch.arange(self._get_max_length(rows), device=self.device)
        mask = positions < lengths
        token_indices = (lengths.cumsum(dim=0) - lengths + positions) * mask
        columns = (tokens[name] for name in ("id", "fraction", "position", "row"))
        return TokenBatch._make([*columns, token_indices, mask, self.conditions[index]])
