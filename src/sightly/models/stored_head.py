"""All that it takes to run one head."""

from dataclasses import dataclass
from typing import Self

from sightly.models.encoder_weights import Weights
from sightly.models.folder import HEAD_GRAPH, HEAD_WEIGHTS, Model
from sightly.models.manifest import EncoderSpec, HeadSpec, OutputSpec


@dataclass(frozen=True, eq=False)
class StoredHead:
    encoder: EncoderSpec
    spec: HeadSpec
    outputs: tuple[OutputSpec, ...]
    weights: Weights
    graph: bytes | None = None  # a new head has none until it is exported

    @classmethod
    def of(cls, model: Model) -> Self:
        manifest = model.manifest
        weights, graph = model.weights(HEAD_WEIGHTS), model.read(HEAD_GRAPH)
        return cls(manifest.encoder, manifest.head, manifest.outputs, weights, graph)

    @property
    def layers_read(self) -> list[str]:
        """In the order of their mean tokens in the shortcut."""
        return [str(layer) for layer in self.encoder.layers if layer in self.spec.reads]

    @property
    def logit_rows(self) -> list[slice]:
        """Each output's rows of the last layer."""
        rows, start = [], 0
        for output in self.outputs:
            rows.append(slice(start, start := start + len(output.bins)))
        return rows
