"""Rewrites an encoder's linear layers as 8-bit products.

A vision transformer's activations have a few huge channels and a few huge tokens, which leave the
rest no resolution in 8 bits. After a norm, channels are evened out by moving part of their scale
into the weights (SmoothQuant: Xiao et al., 2023). Each token then gets a scale of its own, so a
picture's tokens never depend on its batch.

With a reduced range, each neighbouring pair of weights sums to no more than one weight may be.
That loses less precision than 7-bit weights do, and likewise lets a CPU without VNNI use its signed
product, which is a third faster. Inputs are then also centred, and biases corrected for rounding.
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
    """Make each linear layer's input, (tokens, channels), an output. Return the layers' names."""
    graph, layers = model.graph, linear_layers(model)
    del graph.output[:]
    graph.output.extend(helper.make_empty_tensor_value_info(n.input[0]) for n in layers.values())
    return list(layers)


def channel_statistics(
    names: list[str], runs: Iterable[list[NDArray[np.float32]]], *, reduced_range: bool
) -> Weights:
    """The calibration, from one run of an exposed graph for each picture.

    It holds each channel's usual largest magnitude or, for a reduced range, its mean and deviation.
    """

    def of_picture(x: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.array([x.mean(0), np.square(x).mean(0)] if reduced_range else np.abs(x).max(0))

    by_layer = zip(*([of_picture(x) for x in run] for run in runs), strict=True)
    statistics = {name: np.mean(each, 0) for name, each in zip(names, by_layer, strict=True)}
    if reduced_range:
        for moments in statistics.values():
            moments[1] = np.sqrt(np.maximum(moments[1] - moments[0] ** 2, 0))
    return statistics


def quantise(
    model: onnx.ModelProto, weights: Weights, calibration: Weights, *, reduced_range: bool
) -> Tensors:
    """Rewrite `model` in place, and return the tensors that it now needs besides `weights`."""
    layers, signed = linear_layers(model), signs_weights(reduced_range)
    norms = {n.output[0]: n for n in model.graph.node if n.op_type == "LayerNormalization"}
    tensors: Tensors = {"channel_axis": np.array([1]), "tiny": np.array(TINY, np.float32)}
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        name = node.input[1] if node.op_type == "Gemm" else ""
        if name not in layers:
            nodes.append(node)
            continue
        source, weight, bias = node.input[0], weights[name], weights[node.input[2]]
        mean = calibration[name][0] if reduced_range else None
        if source in norms:  # which can centre and divide for nothing
            scale, shift = (weights[part] for part in norms[source].input[1:])
            if mean is not None:
                shift, bias, mean = shift - mean, bias + _product_of(weight, mean), None
            spread = calibration[name][1] if reduced_range else calibration[name]
            size = np.sqrt(np.square(weight).mean(0))
            smoothing = np.sqrt(np.maximum(spread, 1e-3) / np.maximum(size, TINY))
            parts = zip(norms[source].input[1:], (scale, shift), strict=True)
            tensors |= {part: tensor / smoothing for part, tensor in parts}
            weight = weight * smoothing
        steps = _weight_steps(weight, reduced_range)
        levels = np.rint(weight / steps[:, None])
        if mean is not None:  # bias correction: what rounding adds on average is taken out again
            bias = bias + _product_of(weight - levels * steps[:, None], mean)
        zero = GELU_ZERO if name.endswith(".down.weight") else 128
        tensors |= _operands(name, levels, steps, zero, signed) | {
            node.input[2]: bias,
            f"{name}/above": np.array(1 / (255 - zero), np.float32),
            f"{name}/below": np.array(-1 / zero, np.float32),
        }
        nodes += _product_by_token(name, source, node.input[2], node.output[0])
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.opset_import.append(CONTRIB)
    return tensors


def signs_weights(reduced_range: bool) -> bool:
    """Whether weights are stored signed, which is faster. Unsigned ones give the same numbers."""
    return signed_products_are_exact((127, 0, 64, 63) if reduced_range else (127,))


def signed_products_are_exact(pattern: tuple[int, ...]) -> bool:
    """Whether this CPU multiplies uint8 by int8 weights that repeat `pattern` without saturating.

    x86 without VNNI adds neighbouring pairs of such products in 16 bits.
    """
    levels = np.resize(np.array(pattern, np.float32), (64, 64))
    session = open_session(product_model(levels), threads=1)
    (sums,) = session.run(None, {"x": np.full((16, 64), 255, np.uint8)})
    return bool(np.allclose(sums, 127 * levels.sum(1)))


def product_model(levels: NDArray[np.float32]) -> bytes:
    """A graph of one signed 8-bit product of the bytes `x` with `levels`, to try a CPU with."""
    tensors = _operands("w", levels, np.ones(len(levels), np.float32), 128, signed=True)
    graph = helper.make_graph(
        [_product("w", "x", "y")],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, ["rows", levels.shape[1]])],
        [helper.make_empty_tensor_value_info("y")],
        [onnx.numpy_helper.from_array(tensor, name) for name, tensor in tensors.items()],
    )
    opsets = [helper.make_opsetid("", 21), CONTRIB]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def _weight_steps(weight: NDArray[np.float32], reduced_range: bool) -> NDArray[np.float32]:
    """For each output channel, the weight that one level stands for."""
    largest = np.abs(weight).max(1)
    if reduced_range:
        # Rounded, a pair then sums to at most 128 levels, and 255 times that fits in 16 bits.
        pairs = np.add.reduceat(weight, np.arange(0, weight.shape[1], 2), axis=1)
        largest = np.maximum(largest, np.abs(pairs).max(1))
    steps: NDArray[np.float32] = np.maximum(largest, TINY**2) / 127
    return steps


def _product_of(weight: NDArray[np.float32], vector: NDArray[np.float32]) -> NDArray[np.float32]:
    """Not by BLAS, whose last bit differs between CPUs."""
    result: NDArray[np.float32] = (weight * vector).sum(1, dtype=np.float64).astype(np.float32)
    return result


def _operands(
    name: str,
    levels: NDArray[np.float32],
    steps: NDArray[np.float32],
    input_zero: int,
    signed: bool,
) -> Tensors:
    zero, dtype = (0, np.int8) if signed else (128, np.uint8)
    return {
        f"{name}/int8": (levels + zero).astype(dtype).T,
        f"{name}/x_scale": np.array(1, np.float32),
        f"{name}/scale": steps.astype(np.float32),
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
