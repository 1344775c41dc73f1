"""Gives a head's ONNX graph another last layer, so that adapting a model needs no PyTorch."""

import numpy as np
import onnx
from onnx import helper

from sightly.errors import SightlyError
from sightly.export.binding import parse_graph
from sightly.models.stored_head import StoredHead

WEIGHT, BIAS = "logits.weight", "logits.bias"


def last_layer(graph: onnx.GraphProto) -> onnx.NodeProto:
    """The product whose first input is the head's features."""
    node: onnx.NodeProto
    for node in graph.node:
        if node.op_type == "Gemm" and WEIGHT in node.input:
            return node
    raise SightlyError("the model's head.onnx has no last layer; Sightly did not write it")


def with_last_layer(source: bytes, head: StoredHead, *, add_shortcut: bool) -> bytes:
    """The graph `source`, ending in the last layer and the outputs of `head`."""
    model = parse_graph(source)
    graph = model.graph
    features = last_layer(graph).input[0]
    attention = [value for value in graph.output if value.name.startswith("attention_")]
    nodes = _nodes_behind(graph, {features, *(value.name for value in attention)})

    def add(operator: str, inputs: list[str], *outputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, outputs, **attributes))  # type: ignore[arg-type]
        return outputs[0]

    def constant(name: str, values: list[int]) -> str:
        return add("Constant", [], name, value=onnx.numpy_helper.from_array(np.int64(values)))  # type: ignore[arg-type]

    if add_shortcut:
        parts, token_axis = [features], constant("shortcut_axis", [1])
        for layer in head.layers_read:
            inputs = [f"tokens_{layer}", f"token_norms.{layer}.weight", f"token_norms.{layer}.bias"]
            normed = add("LayerNormalization", inputs, f"shortcut_tokens_{layer}", epsilon=1e-5)
            parts.append(add("ReduceMean", [normed, token_axis], f"shortcut_{layer}", keepdims=0))
        features = add("Concat", parts, "shortcut_features", axis=1)
    counts = [len(output.bins) for output in head.outputs]
    logits = [f"logits_{index}" for index in range(len(counts))]
    joined = add("Gemm", [features, WEIGHT, BIAS], "all_logits", transB=1)
    add("Split", [joined, constant("bin_counts", counts)], *logits, axis=1)
    batch = graph.output[0].type.tensor_type.shape.dim[0].dim_param
    distributions = [
        _floats(add("Softmax", [name], f"distribution_{index}", axis=-1), batch, counts[index])
        for index, name in enumerate(logits)
    ]
    inputs_ = [
        _floats(value.name, *head.weights[value.name].shape)
        if value.name in (WEIGHT, BIAS)
        else value
        for value in graph.input
    ]
    read = {name for node in nodes for name in node.input}
    constants = [tensor for tensor in graph.initializer if tensor.name in read]
    graph.CopyFrom(
        helper.make_graph(nodes, graph.name, inputs_, [*distributions, *attention], constants)
    )
    return bytes(model.SerializeToString())


def _nodes_behind(graph: onnx.GraphProto, wanted: set[str]) -> list[onnx.NodeProto]:
    nodes = []
    for node in reversed(graph.node):
        if not wanted.isdisjoint(node.output):
            nodes.append(node)
            wanted = wanted | set(node.input)
    return nodes[::-1]


def _floats(name: str, *shape: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
