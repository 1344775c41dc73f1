"""Rewrites an encoder's linear layers as 8-bit products.

A vision transformer's activations have a few huge channels and a few huge tokens, which leave the
rest no resolution in 8 bits. After a norm, channels are evened out by moving part of their scale
into the weights (SmoothQuant: Xiao et al., 2023). Each token then gets a scale of its own, so a
picture's tokens never depend on its batch.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from sightly.export.session import open_session
from sightly.models.encoder_weights import Weights

CONTRIB = helper.make_opsetid("com.microsoft", 1)
TINY = 1e-6
GELU_ZERO = 48  # of 255: a GELU's negative values are small

Tensors = dict[str, NDArray[Any]]


def linear_layers(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    """The nodes worth quantising, by the name of their weight.

    Not the pooler's: its input's last bit depends on the batch, and rounding would magnify that.
    """
    return {
        node.input[1]: node
        for node in model.graph.node
        if node.op_type == "Gemm" and node.input[1].startswith("blocks.")
    }


def expose_linear_inputs(model: onnx.ModelProto) -> list[str]:
    """Make the largest magnitude in each channel of each linear layer's input the outputs."""
    graph, layers = model.graph, linear_layers(model)
    del graph.output[:]
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([0]), "token_axis"))
    for name, node in layers.items():
        graph.node.append(helper.make_node("Abs", node.input[:1], [f"{name}/abs"]))
        graph.node.append(
            helper.make_node("ReduceMax", [f"{name}/abs", "token_axis"], [f"{name}/max"])
        )
        graph.output.append(helper.make_empty_tensor_value_info(f"{name}/max"))
    return list(layers)


def mean_ranges(names: list[str], runs: Iterable[list[NDArray[np.float32]]]) -> Weights:
    """The calibration: from runs of an exposed graph, each channel's usual largest magnitude."""
    by_layer = zip(*runs, strict=True)
    return {name: np.concatenate(run).mean(0) for name, run in zip(names, by_layer, strict=True)}


def quantise(
    model: onnx.ModelProto, weights: Weights, calibration: Weights, *, signed: bool
) -> Tensors:
    """Rewrite `model` in place, and return the tensors that it now needs besides `weights`."""
    layers = linear_layers(model)
    norms = {n.output[0]: n for n in model.graph.node if n.op_type == "LayerNormalization"}
    tensors: Tensors = {"channel_axis": np.array([1]), "tiny": np.array(TINY, np.float32)}
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        name = node.input[1] if node.op_type == "Gemm" else ""
        if name not in layers:
            nodes.append(node)
            continue
        source, weight = node.input[0], weights[name]
        if source in norms:  # which can do the division for nothing
            size = np.sqrt(np.square(weight).mean(0))
            smoothing = np.sqrt(np.maximum(calibration[name], 1e-3) / np.maximum(size, TINY))
            tensors |= {part: weights[part] / smoothing for part in norms[source].input[1:]}
            weight = weight * smoothing
        zero = GELU_ZERO if name.endswith(".down.weight") else 128
        tensors |= _operands(name, weight, zero, signed) | {
            f"{name}/above": np.array(1 / (255 - zero), np.float32),
            f"{name}/below": np.array(-1 / zero, np.float32),
        }
        nodes += _product_by_token(name, source, node.input[2], node.output[0])
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.opset_import.append(CONTRIB)
    return tensors


def signed_products_are_exact() -> bool:
    """Whether this CPU multiplies uint8 by int8 without saturating.

    x86 without VNNI adds pairs of such products in 16 bits. Unsigned weights are exact there.
    """
    session = open_session(product_model(np.ones((64, 64), np.float32)), threads=1)
    (sums,) = session.run(None, {"x": np.full((16, 64), 255, np.uint8)})
    return bool(np.allclose(sums, 64 * 127, rtol=0.01))


def product_model(weight: NDArray[np.float32]) -> bytes:
    """A graph of one signed 8-bit product of the bytes `x` with `weight`, to try a CPU with."""
    tensors = _operands("w", weight, 128, signed=True)
    graph = helper.make_graph(
        [_product("w", "x", "y")],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, ["rows", weight.shape[1]])],
        [helper.make_empty_tensor_value_info("y")],
        [onnx.numpy_helper.from_array(tensor, name) for name, tensor in tensors.items()],
    )
    opsets = [helper.make_opsetid("", 21), CONTRIB]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def _operands(name: str, weight: NDArray[np.float32], input_zero: int, signed: bool) -> Tensors:
    scale = np.maximum(np.abs(weight).max(1), TINY**2) / 127
    zero, dtype = (0, np.int8) if signed else (128, np.uint8)
    return {
        f"{name}/int8": (np.rint(weight / scale[:, None]) + zero).astype(dtype).T,
        f"{name}/x_scale": np.array(1, np.float32),
        f"{name}/scale": scale.astype(np.float32),
        f"{name}/x_zero": np.array(input_zero, np.uint8),
        f"{name}/zero": np.array(zero, dtype),
    }


def _product(name: str, source: str, result: str) -> onnx.NodeProto:
    operands = [f"{name}/{part}" for part in ("int8", "x_scale", "scale", "x_zero", "zero")]
    return helper.make_node(
        "MatMulIntegerToFloat", [source, *operands], [result], domain=CONTRIB.domain
    )


def _product_by_token(name: str, source: str, bias: str, result: str) -> list[onnx.NodeProto]:
    """Each token is scaled to fill the range, and its product scaled back."""
    node, own = helper.make_node, f"{name}/{{}}".format
    return [
        node("ReduceMax", [source, "channel_axis"], [own("max")], keepdims=0),
        node("ReduceMin", [source, "channel_axis"], [own("min")], keepdims=0),
        node("Mul", [own("max"), own("above")], [own("step_up")]),
        node("Mul", [own("min"), own("below")], [own("step_down")]),
        node("Max", [own("step_up"), own("step_down"), "tiny"], [own("steps")]),
        node("Shape", [own("steps")], [own("tokens")]),
        node("Expand", [own("x_zero"), own("tokens")], [own("zeros")]),
        node("QuantizeLinear", [source, own("steps"), own("zeros")], [own("bytes")], axis=0),
        _product(name, own("bytes"), own("product")),
        node("Unsqueeze", [own("steps"), "channel_axis"], [own("column")]),
        node("Mul", [own("product"), own("column")], [own("unbiased")]),
        node("Add", [own("unbiased"), bias], [result]),
    ]
