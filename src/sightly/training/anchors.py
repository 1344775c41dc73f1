"""Ruined copies of a few rated pictures, which keep an adapted model from liking such frames.

People rate the photos that they kept, so their ratings say nothing of blur or a black frame.
"""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from sightly.models.folder import Model
from sightly.training.views import RUINS

ANCHORS = 24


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
    """Which copies the starting model puts in its lower half, and well below their originals,
    given its probabilities for both. A model of something other than appeal may put none there."""
    bins = np.array(start.manifest.outputs[0].bins)
    low, median, high = np.quantile(start.manifest.reference.quantiles, [0.25, 0.5, 0.75])
    return np.asarray((ruined @ bins < median) & ((originals - ruined) @ bins > (high - low) / 2))
