"""Groups frames into bursts and exposure brackets, by capture time, camera and likeness."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from sightly.curate.duplicates import MIN_LIKENESS, SeenPictures
from sightly.curate.sketch import Sketch, largest_change, likeness, shared_colours
from sightly.images.capture import Capture

_LOOK_BACK = 3  # runs, so that a misfired flash or a passer-by does not cut a burst in two
_LONGEST_PAUSE = 60  # seconds
_LONGEST_DRIFT = 20  # seconds, after which a burst goes on only while it looks as it began
_MOST_A_SECOND = 240  # more frames with one time come from a clock that was never set
_LONGEST_BRACKET = 9


class Group(NamedTuple):
    frames: list[int]  # in the order of taking, where that is known
    is_bracket: bool = False


class Grouping:
    """Takes frames one by one, and numbers them as they come."""

    def __init__(self, min_likeness: float = MIN_LIKENESS) -> None:
        self._seen = SeenPictures(min_likeness)
        self._strictness = min_likeness - MIN_LIKENESS
        self._captures: list[Capture] = []
        self._repeats: list[tuple[int, int]] = []
        self._timed: dict[int, Sketch] = {}
        self._names: dict[int, str] = {}
        self._continues = cache(self._judge_step)  # `groups` may be asked again and again

    def add(self, sketch: Sketch, capture: Capture, name: str = "") -> None:
        """`name` orders frames that have the same time, as a camera's file names do."""
        number = len(self._captures)
        self._captures.append(capture)
        earlier = self._seen.add(sketch, lambda other: _may_be_copy(capture, self._captures[other]))
        if earlier is not None:
            self._repeats.append((earlier, number))
        if capture.time is not None:
            self._timed[number], self._names[number] = sketch, name

    def groups(self) -> list[Group]:
        """Every frame so far, in exactly one group."""
        sets = DisjointSet(range(len(self._captures)))
        brackets = []
        for run in self._runs():
            found = list(_brackets([self._captures[number] for number in run]))
            brackets += [Group(run[start:stop], True) for start, stop in found]
            rest = [n for at, n in enumerate(run) if not any(a <= at < b for a, b in found)]
            for number in rest:
                sets.merge(rest[0], number)

        bracketed = {number for bracket in brackets for number in bracket.frames}
        timed = {sets[number] for number in self._timed}
        for pair in self._repeats:
            roots = {sets[number] for number in pair}
            # A copy without a time may look like two bursts, and must not make one of them.
            bridges = roots <= timed and not all(number in self._timed for number in pair)
            if not bridges and bracketed.isdisjoint(pair):
                sets.merge(*pair)
                if roots & timed:
                    timed.add(sets[pair[0]])
        rest_groups = (sorted(frames, key=self._order) for frames in sets.subsets())
        return brackets + [Group(frames) for frames in rest_groups if frames[0] not in bracketed]

    def _order(self, number: int) -> tuple[float, str, int]:
        return self._captures[number].time or 0, self._names.get(number, ""), number

    def _runs(self) -> Iterator[list[int]]:
        """Each camera's frames, cut wherever one does not continue those before it."""
        cameras = defaultdict(list)
        moments = Counter(self._captures[number][:3] for number in self._timed)
        for number in sorted(self._timed, key=self._order):
            capture = self._captures[number]
            if moments[capture[:3]] <= _MOST_A_SECOND:
                cameras[capture.model, capture.serial].append(number)
        for frames in cameras.values():
            runs: list[list[int]] = []
            recent: list[list[int]] = []
            for number in frames:
                run = next((run for run in recent if self._continues(run[0], run[-1], number)), [])
                if not run:
                    runs.append(run)
                run.append(number)
                recent = [run, *(other for other in recent if other is not run)][:_LOOK_BACK]
            yield from runs

    def _judge_step(self, first: int, last: int, number: int) -> bool:
        """Whether the frame `number` continues the run from `first` to `last`."""
        before, after = self._captures[last], self._captures[number]
        time = self._order(number)[0]
        pause = time - self._order(last)[0] - max(before.shutter, after.shutter)
        if pause > _LONGEST_PAUSE:
            return False
        sketch, previous = self._timed[number], self._timed[last]
        has_drifted = time - self._order(first)[0] > _LONGEST_DRIFT + after.shutter
        if has_drifted and self._likeness(self._timed[first], sketch) < MIN_LIKENESS:
            return False
        alike = self._likeness(previous, sketch)
        # The shorter the pause, the more may have moved. Within seconds nobody else can have
        # taken the subject's place; after longer, nothing in the picture may have changed.
        if pause <= 3:
            if _stops_apart(before, after) >= 1 and alike >= 0.4:
                return True
            colours = shared_colours(previous, sketch) - self._strictness
            if pause <= 1:
                return alike >= 0.5 or colours >= 0.65
            return alike >= MIN_LIKENESS or colours >= 0.8
        least_alike, most_change = (MIN_LIKENESS, 35) if pause <= 10 else (0.75, 25)
        return alike >= least_alike and most_change >= max(
            largest_change(previous, sketch), largest_change(sketch, previous)
        )

    def _likeness(self, one: Sketch, other: Sketch) -> float:
        if one.digest == other.digest:
            return 1
        return float(likeness(one.detail, other.detail[None])[0]) - self._strictness


def _may_be_copy(one: Capture, other: Capture) -> bool:
    """An export may lose any field, but changes none."""
    if one.time is None or other.time is None:
        return True
    names = (one.model, other.model), (one.serial, other.serial)
    return abs(one.time - other.time) < 1 and all(a == b or not (a and b) for a, b in names)


def _stops_apart(one: Capture, other: Capture) -> float:
    pairs = (one.bias, other.bias), (one.exposure, other.exposure)
    return max((abs(a - b) for a, b in pairs if a is not None and b is not None), default=0)


def _brackets(run: Sequence[Capture]) -> Iterator[tuple[int, int]]:
    """The start and stop of each stretch in which every frame has an exposure of its own."""
    start = 0
    while start < len(run):
        stop = start + 1
        while stop < min(len(run), start + _LONGEST_BRACKET) and all(
            _is_step(*pair) for pair in combinations(run[start : stop + 1], 2)
        ):
            stop += 1
        if stop - start >= (2 if run[start].is_bracketed else 3):
            yield start, stop
            start = stop
        else:
            start += 1


def _is_step(one: Capture, other: Capture) -> bool:
    # A meter wanders by a third of a stop or two of its own accord; compensation never does.
    is_meant = one.bias != other.bias or (one.is_bracketed and other.is_bracketed)
    return _stops_apart(one, other) >= (0.25 if is_meant else 0.9)
