"""The trained part of a model: encoder tokens in, a distribution of scores for each output."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sightly.models.folder import HEAD_WEIGHTS, Model
from sightly.models.manifest import EncoderSpec, HeadSpec, OutputSpec
from sightly.network.querying import Normed, QueryingTransformer


class Head(nn.Module):
    def __init__(self, encoder: EncoderSpec, spec: HeadSpec, outputs: Sequence[OutputSpec]) -> None:
        super().__init__()
        self.spec, self.layers = spec, encoder.layers
        self.bin_counts = [len(output.bins) for output in outputs]
        self.token_norms = nn.ModuleDict(
            {str(layer): nn.LayerNorm(encoder.width, 1e-5) for layer in spec.reads}
        )
        plain = spec.pooling != "queries"
        self.querying = None if plain else QueryingTransformer(spec, encoder.width)
        width = encoder.width * len(self.token_norms) if plain else spec.width
        width += encoder.width * len(self.token_norms) if spec.shortcut else 0
        self.logits = nn.Linear(width, sum(self.bin_counts))

    @classmethod
    def of(cls, model: Model) -> "Head":
        """The trained head in a model folder, ready to predict."""
        with torch.device("meta"):
            head = cls(model.manifest.encoder, model.manifest.head, model.manifest.outputs)
        weights = {name: torch.from_numpy(w) for name, w in model.weights(HEAD_WEIGHTS).items()}
        head.load_state_dict(weights, assign=True)
        return head.eval()

    def forward(self, tokens: Sequence[Tensor]) -> list[Tensor]:
        """From the encoder's layers, in its order, (batch, bins) for each output."""
        return self.distributions(self.features(tokens)[0])

    def features(self, tokens: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """What the last linear layer reads, (batch, width), and the cross-attention weights."""
        normed = {
            str(layer): Normed.of(layer_tokens, self.token_norms[str(layer)])
            for layer, layer_tokens in zip(self.layers, tokens, strict=True)
            if layer in self.spec.reads
        }
        means = (x.mean(1) * scale + bias for x, scale, bias in normed.values())
        shortcut = list(means) if self.spec.shortcut else []
        if self.querying is None:
            pooled = [
                (x[:, 0] if self.spec.pooling == "class" else x.mean(1)) * scale + bias
                for x, scale, bias in normed.values()
            ]
            return torch.cat([*pooled, *shortcut], -1), []
        queries, attention = self.querying(
            [normed[str(n)] for n in self.spec.cross_attention_reads]
        )
        return torch.cat([queries.mean(1), *shortcut], -1), attention

    def distributions(self, features: Tensor) -> list[Tensor]:
        logits = self.logits(features).float()
        return [part.softmax(-1) for part in logits.split(self.bin_counts, -1)]
