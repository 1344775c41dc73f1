"""Joins a weightless graph with its weights."""

from collections.abc import Mapping
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from sightly.errors import SightlyError


def parse_graph(graph: bytes) -> onnx.ModelProto:
    try:
        return onnx.load_from_string(graph)
    except DecodeError as error:
        raise SightlyError(f"one of the model's ONNX graphs is damaged: {error}") from error


def bind(model: onnx.ModelProto, weights: Mapping[str, NDArray[Any]]) -> onnx.ModelProto:
    """Turn the inputs of `model` that are weights into constants, in place."""
    graph = model.graph
    read = {name for node in graph.node for name in node.input}
    inputs = [value for value in graph.input if value.name not in weights]
    missing = [value.name for value in inputs if not value.name.startswith(("pixels", "tokens_"))]
    if missing:
        raise SightlyError(f"the model's weights lack {', '.join(missing[:3])}")
    del graph.input[:]
    graph.input.extend(inputs)
    for name in weights:
        if name in read:
            graph.initializer.append(onnx.numpy_helper.from_array(weights[name], name))
    return model
