"""Turns scores into star ratings in XMP sidecars."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sightly.curate.shots import Shot
from sightly.curate.sidecar import (
    Program,
    check_writable,
    is_proprietary_raw,
    lacks_history,
    sidecars_for,
    write_properties,
)
from sightly.errors import SightlyError
from sightly.images import xmp


class StarState(Enum):
    WRITTEN = "written"
    UP_TO_DATE = "up to date"
    USERS_OWN = "rated by you"
    FAILED = "failed"


class Starred(NamedTuple):
    shot: Shot
    stars: int
    status: StarState
    sidecars: Sequence[Path] = ()  # those that were written, or in a dry run would be
    cause: str = ""


def parse_thresholds(text: str) -> list[float]:
    try:
        scores = [float(part) for part in text.split(",")]
    except ValueError:
        scores = []
    rising = all(low < high for low, high in pairwise([-math.inf, *scores, math.inf]))
    if len(scores) != 4 or not rising:
        raise SightlyError(
            "--thresholds takes the lowest scores for 2, 3, 4 and 5 stars, in rising order, "
            f"such as 4,5,6,7; not {text!r}"
        )
    return scores


def stars_of(scores: Sequence[float], thresholds: Sequence[float] | None = None) -> list[int]:
    """By `thresholds`, or by rank: 10, 20, 40, 20 and 10% of the scores get 1 to 5 stars."""
    if thresholds is not None:
        return [1 + int(passed) for passed in np.searchsorted(thresholds, scores, side="right")]
    ordered = np.sort(scores)
    below = np.searchsorted(ordered, scores, side="left")
    above = len(scores) - np.searchsorted(ordered, scores, side="right")
    lead = 5 * (below - above)  # from -5 to 5 times the count, and the same for equal scores
    steps = np.searchsorted([2 * len(scores), 4 * len(scores)], np.abs(lead), side="right")
    return [3 + int(step) for step in np.sign(lead) * steps]


def star_shots(
    shots: Sequence[Shot],
    *,
    thresholds: Sequence[float] | None = None,
    program: Program = "any",
    dry_run: bool = False,
) -> Iterator[Starred]:
    """Write each shot's stars as the iterator advances. A shot that fails stops no other."""
    ranked = zip(shots, stars_of([shot.score for shot in shots], thresholds), strict=True)
    with_copies = [(each, stars) for shot, stars in ranked for each in (shot, *shot.copies)]
    shots_by_stem = Counter(_stem(shot) for shot, _ in with_copies)
    for shot, stars in with_copies:
        try:
            yield _star(shot, stars, program, shots_by_stem[_stem(shot)] > 1, dry_run)
        except (SightlyError, OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            yield Starred(shot, stars, StarState.FAILED, cause=cause)


def lightroom_reads_sidecar(shot: Shot) -> bool:
    return any(map(is_proprietary_raw, shot.files))


def _stem(shot: Shot) -> str:
    return os.path.splitext(shot.files[0])[0]  # noqa: PTH122 (quick on a million paths)


def _star(shot: Shot, stars: int, program: Program, shares_stem: bool, dry_run: bool) -> Starred:
    pictures = [Path(file) for file in shot.files if os.path.isfile(file)]  # noqa: PTH113
    if not pictures:
        raise SightlyError("no such file on this computer")
    roots = {
        sidecar: xmp.read_sidecar(sidecar)
        for picture in pictures
        for sidecar in xmp.existing_sidecars(picture)
    }
    ratings = {sidecar: xmp.rating_in(root) for sidecar, root in roots.items()}
    everywhere = [*ratings.values(), *map(xmp.embedded_rating, pictures)]
    if any(rating.stars != (rating.written or 0) for rating in everywhere):
        return Starred(shot, stars, StarState.USERS_OWN)

    stale = [
        sidecar
        for sidecar in sidecars_for(pictures, program, shares_stem)
        if ratings.get(sidecar) != xmp.Rating(stars, stars) or lacks_history(roots[sidecar])
    ]
    for sidecar in stale:
        check_writable(sidecar)
    for sidecar in () if dry_run else stale:
        root = roots[sidecar] if sidecar in roots else xmp.empty_sidecar()
        write_properties(sidecar, root, {xmp.RATING: stars, xmp.WRITTEN_RATING: stars})
    return Starred(shot, stars, StarState.WRITTEN if stale else StarState.UP_TO_DATE, stale)
