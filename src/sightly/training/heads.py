"""Changes to the shape of a head, in NumPy."""

from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from sightly.export.last_layer import BIAS, WEIGHT, with_last_layer
from sightly.models.manifest import OutputSpec
from sightly.models.stored_head import StoredHead
from sightly.ratings.distributions import nearest_bins


def probabilities_of(head: StoredHead, features: NDArray[np.floating]) -> list[NDArray[np.float32]]:
    """What the last layer makes of its features, for each output."""
    logits = features @ head.weights[WEIGHT].T + head.weights[BIAS]
    return [softmax(logits[:, rows], 1) for rows in head.logit_rows]


def with_logits(
    head: StoredHead, weight: NDArray[np.floating], bias: NDArray[np.floating]
) -> StoredHead:
    layer = {WEIGHT: weight.astype(np.float32), BIAS: bias.astype(np.float32)}
    return replace(head, weights={**head.weights, **layer})


def with_shortcut(head: StoredHead) -> StoredHead:
    """The same function, with a shortcut that adds nothing yet."""
    if head.spec.shortcut:
        return head
    weight = np.pad(head.weights[WEIGHT], [(0, 0), (0, len(head.layers_read) * head.encoder.width)])
    spec = msgspec.structs.replace(head.spec, shortcut=True)
    return _rewired(with_logits(replace(head, spec=spec), weight, head.weights[BIAS]), True)


def with_outputs(head: StoredHead, outputs: tuple[OutputSpec, ...]) -> StoredHead:
    """Each of the head's outputs is stretched over the bins that it now has. A new one is flat."""
    layer = np.column_stack([head.weights[WEIGHT], head.weights[BIAS]])
    old = {o.name: layer[rows] for o, rows in zip(head.outputs, head.logit_rows, strict=True)}
    parts = []
    for output in outputs:
        rows = old.get(output.name, np.zeros_like(layer[:2]))
        places = np.linspace(0, len(rows) - 1, len(output.bins))
        parts.append(nearest_bins(places, range(len(rows))) @ rows)
    layer = np.concatenate(parts)
    return _rewired(with_logits(replace(head, outputs=outputs), layer[:, :-1], layer[:, -1]), False)


def mixed(trained: StoredHead, solved: StoredHead, share: float) -> StoredHead:
    """Give `share` of the logits to a shortcut that was solved before `trained` was trained."""
    head = with_shortcut(trained)
    # The norms began as the identity, so undoing their scales and shifts gives what it read.
    scale, shift = (
        np.concatenate([head.weights[f"token_norms.{layer}.{kind}"] for layer in head.layers_read])
        for kind in ("weight", "bias")
    )
    shortcut = solved.weights[WEIGHT][:, -len(scale) :] / scale
    weight = (1 - share) * head.weights[WEIGHT]
    weight[:, -len(scale) :] += share * shortcut
    bias = (1 - share) * head.weights[BIAS] + share * (solved.weights[BIAS] - shortcut @ shift)
    return with_logits(head, weight, bias)


def _rewired(head: StoredHead, add_shortcut: bool) -> StoredHead:
    graph = head.graph and with_last_layer(head.graph, head, add_shortcut=add_shortcut)
    return replace(head, graph=graph)
