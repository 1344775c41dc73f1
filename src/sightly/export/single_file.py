"""One self-contained ONNX file of standard operators, from pixels to scores."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from sightly.errors import SightlyError
from sightly.export.binding import bind, parse_graph
from sightly.files import check_target, replacing
from sightly.models.folder import HEAD_GRAPH, HEAD_WEIGHTS, MANIFEST, Model
from sightly.models.stored_encoder import StoredEncoder


def export_model(
    model: Model, target: Path, encoder_folder: Path | None = None, *, overwrite: bool = False
) -> None:
    """Write the fp32 network. It takes `pixels`, uint8 (batch, size, size, 3), and gives each
    output's mean under its name and its distribution as NAME_distribution."""
    check_target(target, overwrite)
    encoder = StoredEncoder.of(model, encoder_folder)
    head = onnx.compose.add_prefix(
        bind(parse_graph(model.read(HEAD_GRAPH)), model.weights(HEAD_WEIGHTS)),
        "head/",
        rename_inputs=False,
    )
    whole = bind(parse_graph(encoder.graph), encoder.weights())
    graph = whole.graph
    graph.node.extend(head.graph.node)
    graph.initializer.extend(head.graph.initializer)
    del graph.output[:]
    for output, source in zip(model.manifest.outputs, head.graph.output, strict=False):
        bins, distribution = f"{output.name}/bins", f"{output.name}_distribution"
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(output.bins, "f4"), bins))
        graph.node.append(helper.make_node("Identity", [source.name], [distribution]))
        graph.node.append(helper.make_node("MatMul", [distribution, bins], [output.name]))
        for name, shape in ((output.name, []), (distribution, [len(output.bins)])):
            graph.output.append(
                helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
            )
    helper.set_model_props(whole, {MANIFEST: model.read(MANIFEST).decode()})
    if sum(len(tensor.raw_data) for tensor in graph.initializer) > onnx.checker.MAXIMUM_PROTOBUF:
        raise SightlyError(
            f"{encoder.spec.source} is too large: a single ONNX file holds at most 2 GB"
        )
    with replacing(target) as partial:
        partial.write_bytes(whole.SerializeToString())
