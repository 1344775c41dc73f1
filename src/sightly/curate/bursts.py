"""Finds the bursts among shots, and the best frame of each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from sightly.cores import usable_cores
from sightly.curate.cache import FileCache, key_of
from sightly.curate.duplicates import MIN_LIKENESS
from sightly.curate.grouping import Grouping
from sightly.curate.sharpness import Detail, detail_of, softness
from sightly.curate.shots import Failures, Shot, decision_of, is_raw
from sightly.curate.sketch import SIDE, Sketch, sketch_of_pixels, small_picture
from sightly.errors import ImageError
from sightly.files import cache_folder
from sightly.images.capture import Capture, read_capture
from sightly.images.decode import open_picture
from sightly.images.xmp import Decision
from sightly.ordered import ordered_map
from sightly.scores.pictures import Picture, Pictures
from sightly.sources.sample import Sample

MOST_COMPETING = 300  # frames of one burst, and of all the bursts that are judged at once
_WORTH_CACHING = 500_000  # bytes
_FULL_SIZE_PIXELS = 8_000_000  # the JPEG beside a RAW may be a small one
_UNREADABLE = 1000.0  # as a softness

Size = tuple[int, int]


class Frame(NamedTuple):
    shot: Shot
    size: Size
    look: bytes  # a digest of its pixels when small, which copies share


class Choice(NamedTuple):
    best: int  # among the burst's frames
    reasons: list[str]  # for each frame, why it won or lost


@dataclass(slots=True)
class Burst:
    frames: list[Frame]  # in the order of taking; most bursts have one
    is_bracket: bool = False
    softness: list[float] = field(default_factory=list)  # for each frame, once it is judged

    @property
    def shots(self) -> list[Shot]:
        return [frame.shot for frame in self.frames]

    @property
    def top_score(self) -> float:
        return max(frame.shot.score for frame in self.frames)

    def choose(self, scores: Sequence[float], decisions: Sequence[Decision]) -> Choice:
        """A person's flags decide first, then sharpness, then the score."""
        count, softer = len(self.frames), self.softness or [0] * len(self.frames)
        flags = [decision.flag for decision in decisions]
        best = min(
            range(count),
            key=lambda n: (flags[n] == "reject", flags[n] != "pick", softer[n], -scores[n]),
        )
        if count == 1 or self.is_bracket:
            return Choice(best, [f"bracket of {count}" if self.is_bracket else ""] * count)
        other = "not picked" if flags[best] == "pick" else "lower score"
        reasons = [
            "rejected" if flag == "reject" else "softer" if soft else other
            for flag, soft in zip(flags, softer, strict=True)
        ]
        sharp = softer.count(0)
        if flags[best] == "pick" and softer[best]:
            reasons[best] = "your pick, but softer"
        elif flags[best] != "reject":
            is_sharpest = sharp == 1 and not softer[best]
            reasons[best] = f"sharpest of {count}" if is_sharpest else f"best of {count}"
        return Choice(best, reasons)

    def choice(self) -> Choice:
        """By the shots' own scores, and the decisions that are on the disk."""
        decisions = [decision_of(shot) for shot in self.shots] if self.frames[1:] else [Decision()]
        return self.choose([shot.score for shot in self.shots], decisions)


class BurstFinder:
    """Reads shots, in as many batches as are given to it, and tells `on_progress` of each."""

    def __init__(
        self,
        pictures: Pictures,
        min_likeness: float | None = None,
        on_progress: Callable[[str], None] = lambda doing: None,
    ) -> None:
        self._on_progress = on_progress
        self._read = self._measured = 0
        self._pictures = pictures
        self._grouping = Grouping(MIN_LIKENESS if min_likeness is None else min_likeness)
        self._frames: list[Frame] = []
        self._cache = FileCache(lambda: cache_folder("bursts-1"))

    def add(self, shots: Sequence[Shot]) -> Failures:
        """Returns the shots that cannot be read, which are in no burst."""
        looks = {}
        for picture, look in self._pictures.map(self._look, map(quickest_picture, shots)):
            looks[picture] = look
            self._read += 1
            self._on_progress(f"Finding bursts: {self._read:,}")
        failures = []
        for shot in shots:
            picture = quickest_picture(shot)
            look = looks[picture]
            if isinstance(look, ImageError) and len(shot.pictures) > 1:  # its other half may do
                shot = shot._replace(pictures=[each for each in shot.pictures if each != picture])
                failures += self.add([shot])
            elif isinstance(look, ImageError):
                failures.append((picture.path, look))
            else:
                sketch, capture, size = look
                self._grouping.add(sketch, capture, picture.path)
                self._frames.append(Frame(shot, size, sketch.digest))
        return failures

    def bursts(self) -> list[Burst]:
        """Of all shots so far. They are not yet judged."""
        return [
            Burst([self._frames[number] for number in group.frames], group.is_bracket)
            for group in self._grouping.groups()
        ]

    def judge(self, bursts: Iterable[Burst], at_once: int = MOST_COMPETING) -> Iterator[Burst]:
        """Yields `bursts` in order, with their softness. Only rival frames are decoded in full.

        About `at_once` frames are read together, since a shard is read from its start each time.
        """
        batch: list[Burst] = []
        waiting = 0
        for burst in bursts:
            batch.append(burst)
            waiting += len(self._rivals(burst))
            if waiting >= at_once:
                yield from self._judged(batch)
                batch, waiting = [], 0
        yield from self._judged(batch)

    def _look(self, picture: Picture, sample: Sample) -> tuple[Sketch, Capture, Size]:
        key = key_of([picture.path], _WORTH_CACHING)
        if kept := self._cache.get(key):
            width, height = map(int, np.frombuffer(kept[:8], "<u4"))
            pixels = np.frombuffer(kept[8:], np.uint8).reshape(SIDE, SIDE, 3)
        else:
            pixels, width, height = small_picture(sample.picture)
            self._cache.put(key, np.array([width, height], "<u4").tobytes() + pixels.tobytes())
        return sketch_of_pixels(pixels), read_capture(sample.picture), (width, height)

    def _key(self, burst: Burst) -> str | None:
        key = key_of((file for shot in burst.shots for file in shot.files), _WORTH_CACHING)
        return key and f"{key}.softness"

    def _rivals(self, burst: Burst) -> dict[int, Picture]:
        """The frames that are still to be compared, by their place in the burst."""
        frames = burst.frames
        if burst.softness or burst.is_bracket or len({frame[1:] for frame in frames}) == 1:
            return {}
        if kept := self._cache.get(self._key(burst)):
            burst.softness = np.frombuffer(kept, "<f8").tolist()
            return {}
        best = sorted(range(len(frames)), key=lambda n: -frames[n].shot.score)[:MOST_COMPETING]
        return {n: fullest_picture(frames[n].shot, frames[n].size) for n in sorted(best)}

    def _judged(self, bursts: list[Burst]) -> Iterator[Burst]:
        contests = [(burst, rivals) for burst in bursts if (rivals := self._rivals(burst))]
        sides = {
            picture: max(max(frame.size) for frame in burst.frames)
            for burst, rivals in contests
            for picture in rivals.values()
        }

        def measure(picture: Picture, sample: Sample) -> Detail:
            full = open_full_size(sample.picture)
            # A small copy looks sharp pixel for pixel, so it is judged at its original's size.
            if (scale := sides[picture] / max(full.size)) > 1.2:
                enlarged = round(full.width * scale), round(full.height * scale)
                full = full.convert("L").resize(enlarged, Image.Resampling.BICUBIC)
            return detail_of(full)

        details = {}
        for picture, detail in self._pictures.map(measure, sides):
            details[picture] = detail
            self._measured += 1
            self._on_progress(f"Judging sharpness: {self._measured:,}")

        def compare(contest: tuple[Burst, dict[int, Picture]]) -> None:
            burst, rivals = contest
            read = {n: d for n, each in rivals.items() if isinstance(d := details[each], Detail)}
            found = dict(zip(read, softness(list(read.values())), strict=True))
            burst.softness = [found.get(n, _UNREADABLE) for n in range(len(burst.frames))]
            if len(read) == len(burst.frames):
                self._cache.put(self._key(burst), np.array(burst.softness, "<f8").tobytes())

        for _ in ordered_map(compare, contests, usable_cores()):
            pass
        return iter(bursts)


def judged_bursts(
    shots: Sequence[Shot], pictures: Pictures, on_progress: Callable[[str], None] = lambda _: None
) -> list[Burst]:
    """Those with more than one frame. A shot that cannot be read is in none."""
    finder = BurstFinder(pictures, on_progress=on_progress)
    finder.add(shots)
    return list(finder.judge(burst for burst in finder.bursts() if burst.frames[1:]))


def quickest_picture(shot: Shot) -> Picture:
    return min(shot.pictures, key=lambda picture: (is_raw(picture.path), picture.path))


def fullest_picture(shot: Shot, size: Size) -> Picture:
    """`size` is that of its `quickest_picture`."""
    raws = (picture for picture in shot.pictures if is_raw(picture.path))
    quickest = quickest_picture(shot)
    return quickest if size[0] * size[1] >= _FULL_SIZE_PIXELS else next(raws, quickest)


def open_full_size(source: str | bytes) -> Image.Image:
    """A RAW is developed unless its preview has about all of its pixels."""
    if isinstance(source, str) and is_raw(source):
        _, width, height = small_picture(source)
        return open_picture(source, int(0.9 * min(width, height)))
    return open_picture(source)
