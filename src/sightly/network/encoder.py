"""The frozen vision transformer. SigLIP, CLIP, EVA-g, DINOv2 and ViT differ only in details."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from sightly.models.encoder_weights import Weights
from sightly.models.manifest import EncoderSpec
from sightly.network.attention import folded_attention
from sightly.network.constants import constant
from sightly.network.merging import choose_merges, logarithms, merge

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}


class Mlp(nn.Module):
    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.up = nn.Linear(spec.width, spec.feed_forward)
        self.down = nn.Linear(spec.feed_forward, spec.width)
        self.activation = ACTIVATIONS[spec.activation]

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down(self.activation(self.up(x)))
        return result


class Block(nn.Module):
    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.heads = spec.heads
        self.attention_norm = nn.LayerNorm(spec.width, spec.eps)
        self.qkv = nn.Linear(spec.width, 3 * spec.width)
        self.attention_out = nn.Linear(spec.width, spec.width)
        self.mlp_norm = nn.LayerNorm(spec.width, spec.eps)
        self.mlp = Mlp(spec)
        self.layer_scale = spec.family == "dinov2"
        if self.layer_scale:  # LayerScale, under the names that model folders store
            self.attention_gain = nn.Parameter(torch.ones(spec.width))
            self.mlp_gain = nn.Parameter(torch.ones(spec.width))

    def forward(self, tokens: Tensor, log_sizes: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the new tokens and their keys. A merged token counts as often as its patches."""
        _, count, width = tokens.shape
        x = tokens.reshape(-1, width)  # flat, so that each linear layer exports as one Gemm
        query, key, value = (
            part.reshape(-1, count, self.heads, width // self.heads).transpose(1, 2)
            for part in self.qkv(self.attention_norm(x)).chunk(3, -1)
        )
        bias = None if log_sizes is None else log_sizes[:, None, None].expand(-1, 1, count, -1)
        attended = functional.scaled_dot_product_attention(query, key, value, bias)
        update = self.attention_out(attended.transpose(1, 2).reshape(-1, width))
        x = x + (update * self.attention_gain if self.layer_scale else update)
        update = self.mlp(self.mlp_norm(x))
        x = x + (update * self.mlp_gain if self.layer_scale else update)
        return x.reshape(-1, count, width), key


class Pooler(nn.Module):
    """SigLIP's attention pooling: the embedding that it matches with text."""

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.heads = spec.heads
        self.token_norm = nn.LayerNorm(spec.width, spec.eps)
        self.probe = nn.Parameter(torch.zeros(1, spec.width))
        self.qkv_weight = nn.Parameter(torch.zeros(3 * spec.width, spec.width))
        self.qkv_bias = nn.Parameter(torch.zeros(3 * spec.width))
        self.attention_out = nn.Linear(spec.width, spec.width)
        self.mlp_norm = nn.LayerNorm(spec.width, spec.eps)
        self.mlp = Mlp(spec)

    def forward(self, tokens: Tensor, log_sizes: Tensor | None) -> Tensor:
        query_weight, key_weight, value_weight = self.qkv_weight.chunk(3)
        query_bias, _, value_bias = self.qkv_bias.chunk(3)
        query = functional.linear(self.probe, query_weight, query_bias)
        queries = query.reshape(1, 1, self.heads, -1).expand(tokens.shape[0], -1, -1, -1)
        pooled, _ = folded_attention(
            queries, self.token_norm(tokens), key_weight, value_weight, value_bias, log_sizes
        )
        x = self.attention_out(pooled[:, 0])
        result: Tensor = x + self.mlp(self.mlp_norm(x))
        return result[:, None]


class Encoder(nn.Module):
    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.spec = spec
        trained_patches = (spec.trained_size // spec.patch) ** 2
        self.patches = nn.Linear(3 * spec.patch**2, spec.width, bias=spec.family != "clip")
        self.positions = nn.Parameter(torch.zeros(spec.class_tokens + trained_patches, spec.width))
        if spec.class_tokens:
            self.class_token = nn.Parameter(torch.zeros(1, spec.width))
        self.first_norm = nn.LayerNorm(spec.width, spec.eps) if spec.family == "clip" else None
        self.blocks = nn.ModuleList(Block(spec) for _ in range(spec.blocks_run))
        self.pooler = Pooler(spec) if "pooled" in spec.layers else None

    @classmethod
    def frozen(cls, spec: EncoderSpec, weights: Weights) -> "Encoder":
        with torch.device("meta"):
            encoder = cls(spec)
        tensors = {name: torch.from_numpy(weight) for name, weight in weights.items()}
        encoder.load_state_dict(tensors, assign=True)
        return encoder.requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """From uint8 (batch, size, size, 3), (batch, tokens, width) for each of `spec.layers`."""
        return self.trace(pixels)[0]

    def trace(self, pixels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The tokens, and for each of `spec.merges` the token into which each one before went."""
        keeps = {step.after: step.keep for step in self.spec.merges}
        tokens = self._embed(pixels)
        sizes = torch.ones_like(tokens[:, :, :1])
        log_sizes = None
        layers: dict[int | str, Tensor] = {}
        places = []
        for number, block in enumerate(self.blocks, 1):
            tokens, keys = block(tokens, log_sizes)
            layers[number] = tokens
            if number in keeps:
                joins = choose_merges(keys, keeps[number], self.spec.class_tokens)
                places.append(joins.argmax(1))
                tokens, sizes = merge(tokens, sizes, joins)
                log_sizes = logarithms(sizes[:, :, 0], self.spec.token_count(1))
        if self.pooler is not None:
            layers["pooled"] = self.pooler(tokens, log_sizes)
        return [layers[layer] for layer in self.spec.layers], places

    def _embed(self, pixels: Tensor) -> Tensor:
        spec, side = self.spec, self.spec.grid * self.spec.patch
        # Each row of a patch is then one run of bytes, which is cheap to move.
        rows = pixels[:, :side, :side].reshape(-1, spec.grid, spec.patch, spec.grid, spec.patch * 3)
        flat = rows.transpose(2, 3).reshape(-1, 3 * spec.patch**2).float()
        mean, std = (
            255 * constant(channels * spec.patch**2, pixels.device)
            for channels in (spec.preprocessing.mean, spec.preprocessing.std)
        )
        normalised = ((flat - mean) / std).to(self.positions.dtype)
        tokens: Tensor = self.patches(normalised).reshape(-1, spec.grid**2, spec.width)
        if spec.class_tokens:
            tokens = torch.cat([self.class_token.expand(tokens.shape[0], -1, -1), tokens], 1)
        tokens = tokens + self._positions()
        return tokens if self.first_norm is None else self.first_norm(tokens)

    def _positions(self) -> Tensor:
        spec, trained_grid = self.spec, self.spec.trained_size // self.spec.patch
        if trained_grid == spec.grid:
            return self.positions
        plane = self.positions[spec.class_tokens :].T.reshape(1, -1, trained_grid, trained_grid)
        resized = functional.interpolate(plane.float(), (spec.grid, spec.grid), mode="bicubic")
        patches = resized.reshape(spec.width, -1).T.to(plane.dtype)
        return torch.cat([self.positions[: spec.class_tokens], patches])
