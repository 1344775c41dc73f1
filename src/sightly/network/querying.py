"""The querying transformer: BERT blocks in which learnable queries read the encoder's tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sightly.models.manifest import HeadSpec
from sightly.network.attention import folded_attention

BERT_EPS = 1e-12
INITIAL_STD = 0.02


class Normed(NamedTuple):
    """Tokens after a LayerNorm, with its scale and bias still to be applied.

    Folded into the key and value matrices, they are learned without a gradient for every token.
    """

    tokens: Tensor
    scale: Tensor
    bias: Tensor

    @classmethod
    def of(cls, tokens: Tensor, norm: nn.Module) -> "Normed":
        assert isinstance(norm, nn.LayerNorm)
        standard = functional.layer_norm(tokens, norm.normalized_shape, eps=norm.eps)
        return cls(standard, norm.weight, norm.bias)


class AddAndNorm(nn.Module):
    """How each of BERT's sublayers ends."""

    def __init__(self, spec: HeadSpec, inner_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inner_width, spec.width)
        self.dropout = nn.Dropout(spec.dropout)
        self.norm = nn.LayerNorm(spec.width, BERT_EPS)

    def forward(self, inner: Tensor, residual: Tensor) -> Tensor:
        result: Tensor = self.norm(residual + self.dropout(self.linear(inner)))
        return result


class Attention(nn.Module):
    def __init__(self, spec: HeadSpec, source_width: int) -> None:
        super().__init__()
        self.heads, self.dropout = spec.heads, spec.dropout
        self.query = nn.Linear(spec.width, spec.width)
        self.key = nn.Linear(source_width, spec.width, bias=False)  # softmax cancels a key bias
        self.value = nn.Linear(source_width, spec.width)
        self.finish = AddAndNorm(spec, spec.width)

    def split_heads(self, x: Tensor) -> Tensor:
        return x.reshape(-1, x.shape[1], self.heads, x.shape[2] // self.heads)


class SelfAttention(Attention):
    def forward(self, queries: Tensor) -> Tensor:
        query, key, value = (
            self.split_heads(linear(queries)).transpose(1, 2)
            for linear in (self.query, self.key, self.value)
        )
        weights = (query @ key.transpose(2, 3) * query.shape[-1] ** -0.5).softmax(-1)
        attended = functional.dropout(weights, self.dropout, self.training) @ value
        result: Tensor = self.finish(attended.transpose(1, 2).flatten(2), queries)
        return result


class CrossAttention(Attention):
    def forward(self, queries: Tensor, tokens: Normed) -> tuple[Tensor, Tensor]:
        attended, weights = folded_attention(
            self.split_heads(self.query(queries)),
            tokens.tokens,
            self.key.weight * tokens.scale,
            self.value.weight * tokens.scale,
            self.value.bias + (self.value.weight * tokens.bias).sum(1),
            dropout=self.dropout if self.training else 0.0,
        )
        return self.finish(attended, queries), weights


class Block(nn.Module):
    def __init__(self, spec: HeadSpec, token_width: int | None) -> None:
        super().__init__()
        self.self_attention = SelfAttention(spec, spec.width)
        self.cross_attention = CrossAttention(spec, token_width) if token_width else None
        self.up = nn.Linear(spec.width, spec.feed_forward)
        self.finish = AddAndNorm(spec, spec.feed_forward)

    def forward(self, queries: Tensor, tokens: Normed) -> tuple[Tensor, Tensor | None]:
        queries, weights = self.self_attention(queries), None
        if self.cross_attention is not None:
            queries, weights = self.cross_attention(queries, tokens)
        return self.finish(functional.gelu(self.up(queries)), queries), weights


class QueryingTransformer(nn.Module):
    def __init__(self, spec: HeadSpec, token_width: int) -> None:
        super().__init__()
        self.cross_every = spec.cross_every
        self.queries = nn.Parameter(torch.randn(spec.queries, spec.width) * INITIAL_STD)
        self.norm = nn.LayerNorm(spec.width, BERT_EPS)
        self.dropout = nn.Dropout(spec.dropout)
        self.blocks = nn.ModuleList(
            Block(spec, None if index % spec.cross_every else token_width)
            for index in range(spec.blocks)
        )
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=INITIAL_STD)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def forward(self, tokens: Sequence[Normed]) -> tuple[Tensor, list[Tensor]]:
        """From the tokens that each cross-attention reads, the queries (batch, queries, width)
        and each cross-attention's weights (batch, heads, queries, tokens)."""
        queries = self.dropout(self.norm(self.queries).expand(tokens[0].tokens.shape[0], -1, -1))
        attention = []
        for index, block in enumerate(self.blocks):
            queries, weights = block(queries, tokens[index // self.cross_every])
            if weights is not None:
                attention.append(weights)
        return queries, attention
