"""Generates a model's ONNX graphs from the PyTorch network.

A graph takes its weights as inputs, named as in the network, so it holds none and stays small.
"""

import logging
import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from sightly.models.folder import HEAD_GRAPH, built_in_models
from sightly.models.manifest import EncoderSpec, HeadSpec, OutputSpec
from sightly.network.encoder import Encoder
from sightly.network.head import Head

OPSET = 23  # the first with a fused Attention


@cache
def encoder_graph(spec: EncoderSpec) -> bytes:
    """From `pixels`: `tokens_L` for each layer, then `places_N` for each merge."""
    size = spec.preprocessing.size
    with torch.device("meta"):
        encoder = _TracedEncoder(spec)
    outputs = [*spec.token_names, *(f"places_{merge.after}" for merge in spec.merges)]
    return _export(encoder, {"pixels": torch.zeros(2, size, size, 3, dtype=torch.uint8)}, outputs)


def head_graph(encoder: EncoderSpec, spec: HeadSpec, outputs: Sequence[OutputSpec]) -> bytes:
    """From `tokens_L`: `distribution_N` for each output, then `attention_N`."""
    # A built-in model's graph serves any head of its shape, which saves seconds of exporting.
    for model in built_in_models():
        manifest = model.manifest
        if (manifest.encoder, manifest.head) == (encoder, spec) and _bin_counts(
            manifest.outputs
        ) == _bin_counts(outputs):
            return model.read(HEAD_GRAPH)
    return export_head(encoder, spec, outputs)


def export_head(encoder: EncoderSpec, spec: HeadSpec, outputs: Sequence[OutputSpec]) -> bytes:
    with torch.device("meta"):
        head = _TracedHead(encoder, spec, outputs)
    tokens = {
        name: torch.zeros(2, encoder.token_count(layer), encoder.width)
        for name, layer in zip(encoder.token_names, encoder.layers, strict=True)
    }
    names = [f"distribution_{index}" for index in range(len(outputs))]
    names += [f"attention_{index}" for index in range(len(spec.cross_attention_reads))]
    return _export(head, tokens, names)


def _bin_counts(outputs: Sequence[OutputSpec]) -> list[int]:
    return [len(output.bins) for output in outputs]


class _TracedEncoder(Encoder):
    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:  # type: ignore[override]
        tokens, places = self.trace(inputs[0])
        return [*tokens, *places]


class _TracedHead(Head):
    def forward(self, tokens: Sequence[Tensor]) -> list[Tensor]:
        features, attention = self.features(tokens)
        return [*self.distributions(features), *attention]


class _Weightless(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.names = list(network.state_dict())
        # Not a submodule, so that its own parameters are not exported.
        self.call = partial(torch.func.functional_call, network.eval())

    def forward(self, inputs: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
        return list(self.call(dict(zip(self.names, weights, strict=True)), (inputs,)))


def _export(network: nn.Module, inputs: dict[str, Tensor], outputs: list[str]) -> bytes:
    weights = {name: torch.empty(weight.shape) for name, weight in network.state_dict().items()}
    batch = torch.export.Dim("batch")
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)  # it reports each optional library that it lacks
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Weightless(network).eval(),
                (list(inputs.values()), list(weights.values())),
                input_names=[*inputs, *weights],
                output_names=outputs,
                dynamic_shapes=([{0: batch}] * len(inputs), [None] * len(weights)),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    finally:
        exporter_log.setLevel(level)
    assert program is not None
    return bytes(_without_notes(program.model_proto).SerializeToString())


def _without_notes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter's notes hold stack traces, and so paths of the machine that trained."""
    graph = model.graph
    del graph.value_info[:]
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        del part.metadata_props[:]
    return model
