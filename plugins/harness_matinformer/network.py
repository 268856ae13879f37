"""A RoBERTa encoder for unpadded sequences, and its prediction heads."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness import SYMBOLS, Standardiser
from harness.toolkit import ConditionEmbedding, apply_asinh
from harness_matinformer.tokens import (
    MATSCHOLAR_WIDTH,
    PAD_TOKEN_ID,
    PREFIX_LENGTH,
    VOCABULARY_SIZE,
    TokenBatch,
)

DESCRIPTOR_COUNT = 273
_FUSION_DROPOUT = 0.2
_FIRST_POSITION = PAD_TOKEN_ID + 1  # RoBERTa's convention


class RobertaEncoder(nn.Module):
    """Encodes tokens to the final [CLS] state.

    The output equals that of `transformers.RobertaModel` with the same weights. Only attention uses
    padded sequences, and the last layer computes only the [CLS] state.
    """

    groups: Tensor
    matscholar: Tensor

    def __init__(
        self,
        layer_count: int,
        width: int,
        head_count: int,
        feed_forward_width: int,
        dropout: float,
        token_std: float = 0.02,
    ) -> None:
        # Imported lazily, so that commands that only read the options start quickly.
        from transformers import RobertaConfig, RobertaModel

        super().__init__()
        config = RobertaConfig(
            vocab_size=VOCABULARY_SIZE,
            max_position_embeddings=_FIRST_POSITION + PREFIX_LENGTH + len(SYMBOLS),
            type_vocab_size=1,
            pad_token_id=PAD_TOKEN_ID,
            num_hidden_layers=layer_count,
            hidden_size=width,
            num_attention_heads=head_count,
            intermediate_size=feed_forward_width,
            hidden_dropout_prob=dropout,
            attention_probs_dropout_prob=dropout,
        )
        self.roberta: Any = RobertaModel(config, add_pooling_layer=False)
        self.roberta.embeddings.word_embeddings.weight.data *= token_std / config.initializer_range
        self.element = nn.Linear(1 + MATSCHOLAR_WIDTH, width)
        self.head_count, self.dropout = head_count, dropout
        # Saved with the weights, so that a stored model does not depend on library versions.
        self.register_buffer("groups", torch.zeros(231, PREFIX_LENGTH, dtype=torch.long))
        self.register_buffer("matscholar", torch.zeros(len(SYMBOLS), MATSCHOLAR_WIDTH))

    def embed(self, tokens: TokenBatch) -> Tensor:
        """Return (tokens, width) embeddings, without position embeddings."""
        fraction_weight, vector_weight = self.element.weight.split([1, MATSCHOLAR_WIDTH], dim=1)
        elements = functional.linear(self.matscholar, vector_weight, self.element.bias)
        table = torch.cat([self.roberta.embeddings.word_embeddings.weight, elements])
        embeddings = table.index_select(0, tokens.token_ids)
        return embeddings.addcmul(tokens.fractions[:, None], fraction_weight.T.contiguous())

    def forward(self, tokens: TokenBatch, conditions: ConditionEmbedding | None = None) -> Tensor:
        embeddings, states = self.roberta.embeddings, self.embed(tokens)
        positions = embeddings.position_embeddings.weight + embeddings.token_type_embeddings.weight
        states = states + positions.index_select(0, tokens.positions + _FIRST_POSITION)
        states = embeddings.dropout(embeddings.LayerNorm(states))
        if conditions is not None:  # after LayerNorm; before it, they would dominate the tokens
            states = conditions(states, tokens.conditions, tokens.batch_index)
        *layers, last_layer = self.roberta.encoder.layer
        for layer in layers:
            attended = self._apply_self_attention(layer.attention.self, states, tokens)
            states = _update_states(layer, attended, states)
        cls_states = states.index_select(0, tokens.token_indices[:, 0])
        attended = self._apply_cls_attention(last_layer.attention.self, cls_states, states, tokens)
        return _update_states(last_layer, attended, cls_states)

    def _apply_self_attention(self, attention: Any, states: Tensor, tokens: TokenBatch) -> Tensor:
        """Return the (tokens, width) self-attention output."""
        rows, length = tokens.token_indices.shape
        projections = attention.query, attention.key, attention.value
        weight, bias = (
            torch.cat([m.weight for m in projections]),
            torch.cat([m.bias for m in projections]),
        )
        projected = functional.linear(states, weight, bias)
        padded = projected.index_select(0, tokens.token_indices.flatten())
        padded = padded.view(rows, length, 3, self.head_count, -1)
        query, key, value = padded.permute(2, 0, 3, 1, 4).contiguous()
        dropout = self.dropout if self.training else 0.0
        attended = _compute_attention(query, key, value, tokens.attention_mask, dropout)
        index = torch.add(tokens.positions, tokens.batch_index, alpha=length)
        return attended.transpose(1, 2).reshape(rows * length, -1).index_select(0, index)

    def _apply_cls_attention(
        self, attention: Any, cls_states: Tensor, states: Tensor, tokens: TokenBatch
    ) -> Tensor:
        """Return the (rows, width) attention output for [CLS] only.

        Per-token keys and values are not materialized: the key projection is applied to the query, and
        the value projection to the weighted mean. The key bias cancels in the softmax.
        """
        (rows, length), width, heads = tokens.token_indices.shape, states.shape[1], self.head_count
        sequences = states.index_select(0, tokens.token_indices.flatten()).view(rows, length, width)
        keys, values = (m.weight.view(heads, -1, width) for m in (attention.key, attention.value))
        queries = attention.query(cls_states).view(rows, heads, -1) * keys.shape[1] ** -0.5
        queries = torch.bmm(queries.transpose(0, 1), keys).transpose(0, 1)  # (rows, heads, width)
        scores = torch.bmm(queries, sequences.mT)
        scores = torch.where(tokens.attention_mask[:, None], scores, -torch.inf)
        probs = functional.dropout(scores.softmax(dim=2), self.dropout, self.training)
        attended = torch.bmm(torch.bmm(probs, sequences).transpose(0, 1), values.mT).transpose(0, 1)
        biases = probs.sum(dim=2, keepdim=True) * attention.value.bias.view(heads, -1)
        return torch.flatten(attended + biases, 1)


def _update_states(layer: Any, attended: Tensor, states: Tensor) -> Tensor:
    """Apply the output and feed-forward sublayers of a RobertaLayer to (tokens, width) tensors."""
    states = layer.attention.output(attended, states)
    result: Tensor = layer.output(layer.intermediate(states), states)
    return result


def _compute_attention(
    query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, dropout: float
) -> Tensor:
    """Compute masked attention. `query`, `key`, `value` and the result are (rows, heads, length, dim)."""
    if not query.is_cpu:
        mask = attention_mask[:, None, None]
        return functional.scaled_dot_product_attention(query, key, value, mask, dropout)
    # On sequences this short, torch's fused CPU kernel takes twice as long.
    bias = torch.where(attention_mask, 0, -torch.inf)[:, None, :, None]
    scores = key @ query.mT * query.shape[3] ** -0.5 + bias
    return functional.dropout(scores.softmax(dim=2), dropout).mT @ value


def make_head(
    in_features: int, hidden_features: int, out_features: int, dropout: float
) -> nn.Module:
    return nn.Sequential(
        nn.Dropout(dropout),
        nn.Linear(in_features, hidden_features),
        nn.SiLU(),
        nn.Linear(hidden_features, out_features),
    )


class TokenPredictor(nn.Module):
    """An MLP head on the [CLS] state."""

    fixed_shapes = True

    def __init__(
        self, encoder: RobertaEncoder, output_count: int, condition_count: int = 0
    ) -> None:
        super().__init__()
        width = encoder.element.out_features
        self.encoder = encoder
        self.head = make_head(width, width, output_count, encoder.dropout)
        self.conditions = ConditionEmbedding(condition_count, width)

    def forward(self, tokens: TokenBatch) -> Tensor:
        result: Tensor = self.head(self.encoder(tokens, self.conditions))
        return result


class FusedPredictor(nn.Module):
    """LayerNorm and an MLP head on the concatenated [CLS] state and standardized descriptors."""

    fixed_shapes = True

    def __init__(
        self, encoder: RobertaEncoder, hidden_width: int, output_count: int, condition_count: int
    ) -> None:
        super().__init__()
        fused_width = encoder.element.out_features + DESCRIPTOR_COUNT
        self.encoder = encoder
        self.descriptors = Standardiser(DESCRIPTOR_COUNT)
        self.head = nn.Sequential(
            nn.LayerNorm(fused_width),
            make_head(fused_width, hidden_width, hidden_width, encoder.dropout),
            nn.SiLU(),
            nn.Linear(hidden_width, output_count),
        )
        self.conditions = ConditionEmbedding(condition_count, encoder.element.out_features)

    def forward(self, inputs: tuple[TokenBatch, Tensor]) -> Tensor:
        tokens, descriptors = inputs
        parts = [self.encoder(tokens, self.conditions), apply_asinh(self.descriptors(descriptors))]
        result: Tensor = self.head(torch.cat(parts, dim=1))
        return result


class ResidualFusedPredictor(TokenPredictor):
    """The authors' fusion: an MLP on [CLS] and the normalized descriptors, with a residual connection."""

    def __init__(
        self, encoder: RobertaEncoder, hidden_width: int, output_count: int, condition_count: int
    ) -> None:
        super().__init__(encoder, output_count, condition_count)
        width = encoder.element.out_features
        self.descriptors = Standardiser(DESCRIPTOR_COUNT)
        self.descriptor_norm = nn.LayerNorm(DESCRIPTOR_COUNT)
        self.fusion = nn.Sequential(
            nn.Linear(width + DESCRIPTOR_COUNT, hidden_width),
            nn.SiLU(),
            nn.Dropout(_FUSION_DROPOUT),
            nn.Linear(hidden_width, width),
        )

    def forward(self, inputs: Any) -> Tensor:
        tokens, descriptors = inputs
        states = self.encoder(tokens, self.conditions)
        normalized = self.descriptor_norm(apply_asinh(self.descriptors(descriptors)))
        result: Tensor = self.head(states + self.fusion(torch.cat([states, normalized], dim=1)))
        return result
