"""Tells whether a picture repeats one that came before it."""

import numpy as np

from sightly.curate.neighbours import Neighbours
from sightly.curate.sketch import GIST_SIZE, SIDE, Sketch, likeness

CANDIDATES = 8
MIN_LIKENESS = 0.65  # chosen with benchmarks/distinct.py --tune


class SeenPictures:
    def __init__(self, min_likeness: float = MIN_LIKENESS) -> None:
        self._min_likeness = min_likeness
        self._gists = Neighbours(GIST_SIZE)
        self._details: list[bytes] = []
        self._digests: set[bytes] = set()

    def repeats(self, sketch: Sketch) -> bool:
        """Whether a near-duplicate was seen before. Either way, this one now counts as seen."""
        if sketch.digest in self._digests:
            return True
        candidates = [self._details[n] for n in self._gists.nearest(sketch.gist, CANDIDATES)]
        self._gists.add(sketch.gist)
        self._details.append(sketch.detail.tobytes())
        self._digests.add(sketch.digest)
        if not candidates:
            return False
        others = np.frombuffer(b"".join(candidates), np.int8).reshape(-1, SIDE, SIDE)
        return bool(likeness(sketch.detail, others).max() >= self._min_likeness)
