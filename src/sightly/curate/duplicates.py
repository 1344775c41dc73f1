"""Finds the earlier picture that a picture repeats."""

from collections.abc import Callable

import numpy as np

from sightly.curate.neighbours import Neighbours
from sightly.curate.sketch import GIST_SIZE, SIDE, Sketch, likeness

CANDIDATES = 8
MIN_LIKENESS = 0.65  # chosen with benchmarks/distinct.py --tune


class SeenPictures:
    """Pictures, numbered as they come."""

    def __init__(self, min_likeness: float = MIN_LIKENESS) -> None:
        self._min_likeness = min_likeness
        self._gists = Neighbours(GIST_SIZE)
        self._details: list[bytes] = []
        self._by_digest: dict[bytes, int] = {}

    def add(self, sketch: Sketch, may_repeat: Callable[[int], bool] = lambda _: True) -> int | None:
        """The number of the likest near-duplicate seen before, among those that it `may_repeat`."""
        candidates = list(filter(may_repeat, self._gists.nearest(sketch.gist, CANDIDATES)))
        equal = self._by_digest.get(sketch.digest)
        self._by_digest[sketch.digest] = len(self._details)
        self._gists.add(sketch.gist)
        self._details.append(sketch.detail.tobytes())
        if equal is not None and may_repeat(equal):
            return equal
        if not candidates:
            return None
        others = np.frombuffer(b"".join(self._details[n] for n in candidates), np.int8)
        found = likeness(sketch.detail, others.reshape(-1, SIDE, SIDE))
        return candidates[found.argmax()] if found.max() >= self._min_likeness else None
