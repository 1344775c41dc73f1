"""A head on its own, for tokens that are already computed."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from sightly.export.binding import bind, parse_graph
from sightly.export.last_layer import last_layer
from sightly.export.session import open_session
from sightly.models.stored_head import StoredHead

if TYPE_CHECKING:
    from sightly.network.head import Head

# From each layer's tokens: the last layer's features, then each output's probabilities.
HeadFunction: TypeAlias = Callable[[Sequence[NDArray[Any]]], list[NDArray[np.float32]]]


def open_head(head: StoredHead, device: str = "cpu") -> HeadFunction:
    """On ONNX Runtime where it can be, and else in PyTorch."""
    if head.graph is None or device != "cpu":
        return _in_torch(head, device)
    model = bind(parse_graph(head.graph), head.weights)
    features = last_layer(model.graph).input[0]
    model.graph.output.append(onnx.ValueInfoProto(name=features))
    session = open_session(model.SerializeToString(), threads=1)
    wanted = [features, *(f"distribution_{index}" for index in range(len(head.outputs)))]

    def run(tokens: Sequence[NDArray[Any]]) -> list[NDArray[np.float32]]:
        layers = (np.asarray(layer, np.float32) for layer in tokens)
        return list(session.run(wanted, dict(zip(head.encoder.token_names, layers, strict=True))))

    return run


def torch_head(head: StoredHead) -> "Head":
    """The network with a copy of the weights."""
    import torch

    from sightly.network.head import Head

    with torch.device("meta"):
        network = Head(head.encoder, head.spec, head.outputs)
    weights = {name: torch.tensor(weight) for name, weight in head.weights.items()}
    network.load_state_dict(weights, assign=True)
    return network.eval()


def _in_torch(head: StoredHead, device: str) -> HeadFunction:
    import torch

    network = torch_head(head).to(device)

    @torch.inference_mode()
    def run(tokens: Sequence[NDArray[Any]]) -> list[NDArray[np.float32]]:
        features, _ = network.features([torch.from_numpy(x).to(device).float() for x in tokens])
        return [result.cpu().numpy() for result in (features, *network.distributions(features))]

    return run
