"""Turns scores into star ratings in XMP sidecars."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from sightly.curate.shots import Shot, decision_of
from sightly.curate.sidecar import (
    Program,
    check_writable,
    is_proprietary_raw,
    lacks_history,
    read_or_begin,
    sidecars_for,
    write_decision,
    write_properties,
)
from sightly.errors import SightlyError
from sightly.images import xmp
from sightly.scores.pictures import Picture

if TYPE_CHECKING:
    from sightly.curate.bursts import Burst

Owner = Literal["sightly", "user", "user, overwriting"]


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


def stars_in_bursts(
    shots: Sequence[Shot], bursts: Sequence["Burst"], thresholds: Sequence[float] | None = None
) -> list[int]:
    """Only each burst's best frame is ranked. The rest get fewer stars than it, and two at most.

    A bracket's frames all get the stars of its best.
    """
    lost: dict[Picture, tuple[Picture, int | None]] = {}  # to whom, and the most stars left to it
    for burst in bursts:
        best = burst.frames[burst.choice().best]
        for place, frame in enumerate(burst.frames):
            is_soft = bool(burst.softness and burst.softness[place])
            if is_soft or frame.look != best.look:  # a copy of the best is as good
                most = None if burst.is_bracket else 1 if is_soft else 2
                lost[frame.shot.pictures[0]] = best.shot.pictures[0], most
        lost.pop(best.shot.pictures[0], None)
    leaders = [shot for shot in shots if lost.keys().isdisjoint(shot.pictures)]
    ranks = zip(leaders, stars_of([shot.score for shot in leaders], thresholds), strict=True)
    stars = {picture: count for shot, count in ranks for picture in shot.pictures}
    for picture, (winner, most) in lost.items():
        stars[picture] = stars[winner] if most is None else max(1, min(most, stars[winner] - 1))
    return [next(stars[each] for each in shot.pictures if each in stars) for shot in shots]


def star_shots(
    shots: Sequence[Shot],
    stars: Sequence[int],
    *,
    owner: Owner = "sightly",
    program: Program = "any",
    dry_run: bool = False,
) -> Iterator[Starred]:
    """Write each shot's stars as the iterator advances. A shot that fails stops no other."""
    pairs = zip(shots, stars, strict=True)
    with_copies = [(each, count) for shot, count in pairs for each in (shot, *shot.copies)]
    shots_by_stem = Counter(_stem(shot) for shot, _ in with_copies)
    for shot, count in with_copies:
        shares_stem = shots_by_stem[_stem(shot)] > 1
        try:
            if owner == "sightly":
                yield _star(shot, count, program, shares_stem, dry_run)
            else:
                yield _star_as_user(shot, count, program, shares_stem, dry_run, owner)
        except (SightlyError, OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            yield Starred(shot, count, StarState.FAILED, cause=cause)


def stars_for_copies(
    picks: Sequence[Shot], ranked: Sequence[Shot], are_users: bool = False
) -> list[dict[str, object]]:
    """XMP properties for each pick: a person's stars, else a sidecar's, else by rank in `ranked`.

    With `are_users`, the scores are a person's stars.
    """
    by_rank = dict(zip((s.score for s in ranked), stars_of([s.score for s in ranked]), strict=True))
    properties: list[dict[str, object]] = []
    for shot in picks:
        if own := round(shot.score) if are_users else decision_of(shot).stars:
            properties.append({xmp.RATING: own, xmp.WRITTEN_RATING: None})
        else:
            count = _written_stars(shot) or by_rank[shot.score]
            properties.append({xmp.RATING: count, xmp.WRITTEN_RATING: count})
    return properties


def _written_stars(shot: Shot) -> int | None:
    with suppress(SightlyError, OSError, ValueError):
        for file in shot.files:
            for sidecar in xmp.existing_sidecars(Path(file)):
                return xmp.rating_in(xmp.read_sidecar(sidecar)).written
    return None


def lightroom_reads_sidecar(shot: Shot) -> bool:
    return any(map(is_proprietary_raw, shot.files))


def _stem(shot: Shot) -> str:
    return os.path.splitext(shot.files[0])[0]  # noqa: PTH122 (quick on a million paths)


def _local_files(shot: Shot) -> list[Path]:
    pictures = [Path(file) for file in shot.files if os.path.isfile(file)]  # noqa: PTH113
    if not pictures:
        raise SightlyError("no such file on this computer")
    return pictures


def _star_as_user(
    shot: Shot, stars: int, program: Program, shares_stem: bool, dry_run: bool, owner: Owner
) -> Starred:
    pictures = _local_files(shot)
    before = xmp.read_decision(*pictures)
    if before.stars == stars:
        return Starred(shot, stars, StarState.UP_TO_DATE)
    if before.flag == "reject" or (before.stars and owner != "user, overwriting"):
        return Starred(shot, stars, StarState.USERS_OWN)
    sidecars = sidecars_for(pictures, program, shares_stem)
    if not dry_run:
        write_decision(sidecars, before._replace(stars=stars))
    return Starred(shot, stars, StarState.WRITTEN, sidecars)


def _star(shot: Shot, stars: int, program: Program, shares_stem: bool, dry_run: bool) -> Starred:
    pictures = _local_files(shot)
    roots = {
        sidecar: xmp.read_sidecar(sidecar)
        for picture in pictures
        for sidecar in xmp.existing_sidecars(picture)
    }
    ratings = {sidecar: xmp.rating_in(root) for sidecar, root in roots.items()}
    everywhere = [*ratings.values(), *map(xmp.embedded_rating, pictures)]
    if any(rating.stars != (rating.written or 0) for rating in everywhere):
        return Starred(shot, stars, StarState.USERS_OWN)

    written = {sidecar for sidecar, rating in ratings.items() if rating.written == stars}
    stale = [
        sidecar
        for sidecar in sidecars_for(pictures, program, shares_stem)
        if sidecar not in written or lacks_history(roots[sidecar])
    ]
    for sidecar in stale:
        check_writable(sidecar)
    for sidecar in () if dry_run else stale:
        root = read_or_begin(sidecar)
        write_properties(sidecar, root, {xmp.RATING: stars, xmp.WRITTEN_RATING: stars})
    return Starred(shot, stars, StarState.WRITTEN if stale else StarState.UP_TO_DATE, stale)
