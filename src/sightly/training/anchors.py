"""Ruined copies of a few rated pictures, which keep an adapted model from liking such frames.

People rate the photos that they kept, so their ratings say nothing of blur or a black frame.
"""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from sightly.export.last_layer import BIAS, WEIGHT
from sightly.models.folder import Model
from sightly.models.stored_head import StoredHead
from sightly.training.heads import with_logits
from sightly.training.views import RUINS

ANCHORS = 24
LOWEST_BIN_LOG_ODDS = 3.0  # for a ruined picture
SHRINKAGE, MOST_PICTURES = 0.1, 1000


def choose_anchors(rows: Sequence[int]) -> list[tuple[int, str]]:
    """The first of `rows`, each with a way to ruin it. Few pictures are ruined in several ways."""
    ruins = list(RUINS)
    pairs = [
        (row, ruins[(place + place // len(rows) * (len(rows) % len(ruins) == 0)) % len(ruins)])
        for place, row in zip(range(ANCHORS), cycle(rows))
    ]
    return list(dict.fromkeys(pairs))


def clearly_ruined(
    start: Model, ruined: NDArray[np.float32], originals: NDArray[np.float32]
) -> NDArray[np.bool_]:
    """Which copies the starting model puts at its very bottom, or in its lower half and well below
    their originals, given its probabilities for both. A model of another quality may put none."""
    bins, reference = np.array(start.manifest.outputs[0].bins), start.manifest.reference.quantiles
    bottom, low, median, high = np.quantile(reference, [0.02, 0.25, 0.5, 0.75])
    scores, fallen = ruined @ bins, (originals - ruined) @ bins > (high - low) / 2
    return np.asarray((scores < bottom) | ((scores < median) & fallen))


def anchored(
    head: StoredHead, pictures: NDArray[np.float32], anchors: NDArray[np.float32]
) -> StoredHead:
    """Adds to the score's lowest logit a ridge regression that is zero on the features of
    `pictures` and high on those of `anchors`.

    Softmax hides that logit's errors wherever the bin is unlikely. Lowering the score itself would
    add them to every picture, and blur the taste.
    """
    if not len(anchors):
        return head
    weight, bias = head.weights[WEIGHT].copy(), head.weights[BIAS].copy()
    logits = (anchors @ weight.T + bias)[:, head.logit_rows[0]]
    against = logsumexp(logits[:, 1:], 1) - logits[:, 0]
    # However unlikely the bin was, it wins for a picture that is halfway to being an anchor.
    lacking = np.maximum(against + LOWEST_BIN_LOG_ODDS, 2 * against).clip(0)
    layers, pictures = len(head.layers_read), pictures[:MOST_PICTURES]
    shortcut = slice(-layers * head.encoder.width, None)
    centre = pictures[:, shortcut].mean(0, dtype=np.float64)
    both = np.concatenate([pictures, anchors])[:, shortcut] - centre
    sizes = np.square(both[: len(pictures)]).mean(0).reshape(layers, -1).sum(1).clip(1e-12)
    scaled = both / np.repeat(sizes * layers, head.encoder.width)  # each layer counts alike
    kernel = scaled @ both.T + 1 + SHRINKAGE * np.eye(len(both))
    dual = np.linalg.solve(kernel, np.append(np.zeros(len(pictures)), lacking))
    weight[0, shortcut] += dual @ scaled
    bias[0] += dual.sum() - dual @ scaled @ centre
    return with_logits(head, weight, bias)
