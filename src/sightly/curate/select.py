"""Picks the best shots of a score file."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from sightly.curate.shots import Failures, Shot, present_shots
from sightly.errors import ImageError, SightlyError
from sightly.scores.pictures import Pictures

_MAX_BATCH = 100_000


@dataclass(slots=True)
class Selection:
    shots: list[Shot] = field(default_factory=list)  # best first
    near_duplicates: int = 0  # shots passed over for a better one
    failures: Failures = field(default_factory=list)


def count_of(top: str, total: int) -> int:
    """How many of `total` shots `top`, such as "50" or "2.5%", asks for. A share rounds up."""
    if re.fullmatch(r"\s*[0-9]{1,18}\s*", top) and int(top) > 0:
        return int(top)
    share = re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*%\s*", top)
    if share and 0 < Fraction(share[1]) <= 100:
        return math.ceil(Fraction(share[1]) * total / 100)
    raise SightlyError(f"--top takes a count such as 50 or a share such as 2.5%, not {top!r}")


def eligible_shots(
    ranked: Sequence[Shot], top: str | None = None, min_score: float | None = None
) -> tuple[list[Shot], int]:
    """The shots that may be picked, best first, and how many of them are wanted."""
    count = len(ranked) if top is None else count_of(top, len(ranked))
    return [shot for shot in ranked if min_score is None or shot.score >= min_score], count


def best_shots(ranked: Sequence[Shot], count: int, pictures: Pictures) -> Selection:
    """The best `count` shots that are still as they were scored."""
    selection, done = Selection(), 0
    while batch := ranked[done : done + count - len(selection.shots)]:
        present, failures = present_shots(batch, pictures)
        selection.shots += present
        selection.failures += failures
        done += len(batch)
    return selection


def distinct_shots(
    ranked: Sequence[Shot],
    count: int,
    pictures: Pictures,
    min_likeness: float | None = None,
    on_read: Callable[[int], None] = lambda read: None,
) -> Selection:
    """The best `count` shots that have no better near-duplicate.

    Pictures are read from the best down, and only until enough are kept. They are read in growing
    batches, since a shard is read from its start for each.
    """
    from sightly.curate.duplicates import MIN_LIKENESS, SeenPictures
    from sightly.curate.sketch import sketch_of

    selection, done = Selection(), 0
    seen = SeenPictures(MIN_LIKENESS if min_likeness is None else min_likeness)
    while done < len(ranked) and (missing := count - len(selection.shots)):
        batch = ranked[done : done + min(_MAX_BATCH, max(missing, done // 4))]
        shots, failures = present_shots(batch, pictures)
        selection.failures += failures
        sketches = {}
        best = [shot.pictures[0] for shot in shots]
        for picture, sketch in pictures.map(lambda _, sample: sketch_of(sample.picture), best):
            sketches[picture] = sketch
            on_read(done + len(sketches))
        for shot, picture in zip(shots, best, strict=True):
            if len(selection.shots) == count:
                break
            if isinstance(sketch := sketches[picture], ImageError):
                selection.failures.append((picture.path, sketch))
            elif seen.add(sketch) is not None:
                selection.near_duplicates += 1
            else:
                selection.shots.append(shot)
        done += len(batch)
    return selection
