"""Picks the best shots of a score file."""

import heapq
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from sightly.curate.shots import LARGEST_SHOOT, Failures, Shot, is_rejected, present_shots
from sightly.errors import SightlyError
from sightly.scores.pictures import Pictures

if TYPE_CHECKING:
    from sightly.curate.bursts import BurstFinder

_MIN_BATCH, _MAX_BATCH = 2000, 100_000


class PassedOver(NamedTuple):
    shot: Shot
    kept: Shot
    reason: str


@dataclass(slots=True)
class Selection:
    shots: list[Shot] = field(default_factory=list)  # best first
    bracketed: dict[str, list[Shot]] = field(
        default_factory=dict
    )  # that go with a shot, by its file
    passed_over: list[PassedOver] = field(default_factory=list)
    rejected: int = 0  # by a person, among those that would have been picked
    failures: Failures = field(default_factory=list)

    @property
    def with_brackets(self) -> list[Shot]:
        return [s for shot in self.shots for s in (shot, *self.bracketed.get(shot.files[0], ()))]


def count_of(top: str, total: int) -> int:
    """How many of `total` shots `top`, such as "50" or "2.5%", asks for. A share rounds up."""
    if re.fullmatch(r"\s*[0-9]{1,18}\s*", top) and int(top) > 0:
        return int(top)
    share = re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*%\s*", top)
    if share and 0 < Fraction(share[1]) <= 100:
        return math.ceil(Fraction(share[1]) * total / 100)
    raise SightlyError(f"--top takes a count such as 50 or a share such as 2.5%, not {top!r}")


def eligible_shots(
    ranked: Sequence[Shot],
    top: str | None = None,
    min_score: float | None = None,
    total: int | None = None,
) -> tuple[list[Shot], int]:
    """The shots that may be picked, best first, and how many are wanted: a share is of `total`."""
    count = len(ranked) if top is None else count_of(top, total or len(ranked))
    return [shot for shot in ranked if min_score is None or shot.score >= min_score], count


def best_shots(ranked: Sequence[Shot], count: int, pictures: Pictures) -> Selection:
    """The best `count` shots that are still as they were scored, and that nobody rejected."""
    selection, done = Selection(), 0
    # The batches grow, since a shard that changed is read from its start for each.
    while (missing := count - len(selection.shots)) and done < len(ranked):
        batch = ranked[done : done + max(missing, done if selection.failures else 0)]
        present, failures = present_shots(batch, pictures)
        for shot in present:
            if len(selection.shots) == count:
                break
            if is_rejected(shot):
                selection.rejected += 1
            else:
                selection.shots.append(shot)
        if failures and len(selection.shots) == count:
            last = selection.shots[-1].score
            needed = {file for shot in batch if shot.score >= last for file in shot.files}
            failures = [failure for failure in failures if failure[0] in needed]
        selection.failures += failures
        done += len(batch)
    return selection


def distinct_shots(
    ranked: Sequence[Shot],
    count: int,
    pictures: Pictures,
    min_score: float | None = None,
    min_likeness: float | None = None,
    on_progress: Callable[[str], None] = lambda doing: None,
) -> Selection:
    """The best frames of the `count` bursts whose best frames score highest. A bracket stays whole.

    A shoot is read whole, since a burst's sharp frame may score far below the others. A larger set
    is read from the best down, in growing batches, until enough are kept.
    """
    from sightly.curate.bursts import BurstFinder

    lowest = -math.inf if min_score is None else min_score
    is_shoot = len(ranked) <= LARGEST_SHOOT
    if not is_shoot or not ranked or ranked[0].score < lowest:
        ranked = [shot for shot in ranked if shot.score >= lowest]
    finder, selection = BurstFinder(pictures, min_likeness, on_progress), Selection()
    failures: Failures = []
    done = 0
    while done < len(ranked) and (missing := count - len(selection.shots)) > 0:
        size = len(ranked) if is_shoot else max(_MIN_BATCH, missing, done // 4)
        shots, gone = present_shots(batch := ranked[done : done + min(size, _MAX_BATCH)], pictures)
        failures += gone + finder.add(shots)
        done += len(batch)
        if done >= min(count, len(ranked)):
            selection = _best_of_bursts(finder, count, lowest)

    # What could not be read is no loss where it would not have been picked.
    if failures and len(selection.shots) >= count:
        lowest = selection.shots[-1].score
    near = {file for shot in ranked if failures and shot.score >= lowest for file in shot.files}
    selection.failures = [(path, cause) for path, cause in failures if path in near]
    return selection


def _best_of_bursts(finder: "BurstFinder", count: int, lowest: float) -> Selection:
    waiting = sorted(
        (burst for burst in finder.bursts() if burst.top_score >= lowest),
        key=lambda burst: -burst.top_score,
    )
    selection, winners, start = Selection(), [], 0
    leading: list[float] = []  # a heap of the `count` highest winning scores
    # A burst is judged only while its highest score could still earn it a place.
    while start < len(waiting) and (len(leading) < count or waiting[start].top_score >= leading[0]):
        batch = waiting[start : start + max(count - len(leading), 4)]
        start += len(batch)
        for burst in finder.judge(batch):
            best, reasons = burst.choice()
            winner = burst.shots[best]
            if is_rejected(winner):
                selection.rejected += 1
            elif winner.score >= lowest:
                winners.append((winner, burst, reasons))
                (heapq.heappush if len(leading) < count else heapq.heappushpop)(
                    leading, winner.score
                )

    winners.sort(key=lambda each: (-each[0].score, each[0].files[0]))
    for winner, burst, reasons in winners[:count]:
        selection.shots.append(winner)
        for shot, reason in zip(burst.shots, reasons, strict=True):
            if shot is winner:
                continue
            if burst.is_bracket and not is_rejected(shot):
                selection.bracketed.setdefault(winner.files[0], []).append(shot)
            else:
                selection.passed_over.append(PassedOver(shot, winner, reason))
    return selection
