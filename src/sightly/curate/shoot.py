"""A folder that is being culled: what is known of each shot so far, and what has changed."""

import logging
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from sightly.curate.bursts import Burst, BurstFinder, quickest_picture
from sightly.curate.gather import files_of, gather
from sightly.curate.shoot_scores import Encoded, ShootScores
from sightly.curate.shots import Failures, Shot, decision_of, is_raw, rank_shots, stem_of
from sightly.curate.sidecar import sidecars_for, write_decision
from sightly.curate.stars import stars_for_copies
from sightly.errors import ImageError, SightlyError
from sightly.images.capture import read_capture
from sightly.images.xmp import Decision, Flag, read_decision
from sightly.names import cell_of, printable
from sightly.ratings.culls import ratings_of_cull
from sightly.scores.pictures import Pictures
from sightly.sources.walk import find_pictures
from sightly.training.taste import TasteLearner

log = logging.getLogger(__name__)

STATE = ".sightly"  # within the folder, so that it moves with it
TASTE = "my-taste.sightly"
MOST_SHOTS = 50_000
_FRAMES_AT_ONCE = 16  # few, so that the first stacks are judged soon


@dataclass(slots=True)
class Entry:
    number: int
    shot: Shot
    name: str
    place: int  # in time order
    stack: int  # the number of its burst's first frame
    version: int = 1
    decision: Decision = Decision()  # noqa: RUF009 (a tuple)
    encoded: Encoded | None = None
    score: float | None = None
    error: str | None = None
    is_best: bool = False
    is_soft: bool = False
    is_bracket: bool = False
    reason: str = ""

    def describe(self) -> dict[str, Any]:
        return {
            "id": self.number,
            "name": self.name,
            "place": self.place,
            "stack": self.stack,
            "score": self.score,
            "width": self.encoded and self.encoded.size[0],
            "error": self.error,
            "best": self.is_best,
            "soft": self.is_soft,
            "bracket": self.is_bracket,
            "reason": self.reason,
            **self.decision._asdict(),
        }


class _ClosedError(Exception):
    pass


class Shoot:
    """Lists `folder` at once; `start` does the rest in the background. Any thread may call it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder = folder.resolve()
        if not folder.is_dir():
            raise SightlyError(f"{printable(str(folder))} is no folder")
        paths = [cell_of(path) for path in find_pictures([folder])]
        table = pa.table({"path": pa.array(paths, pa.string()), "score": [0.0] * len(paths)})
        shots = rank_shots(table) if paths else []
        if not 0 < len(shots) <= MOST_SHOTS:
            amount = f"more than {MOST_SHOTS:,} shots" if shots else "no pictures"
            raise SightlyError(f"{printable(str(folder))} holds {amount}; give one shoot's folder")
        self.entries = [
            Entry(n, shot, printable(Path(shot.files[0]).relative_to(folder).as_posix()), n, n)
            for n, shot in enumerate(shots)
        ]
        self._by_file = {file: entry for entry in self.entries for file in entry.shot.files}
        self._stems = Counter(stem_of(shot.files[0]) for shot in shots)
        self._bursts: dict[int, Burst] = {}
        self._scores: ShootScores | None = None
        self._work = {"Loading the model": 0.0, "Finding bursts": 0.0}  # the share that is done
        self._problem = ""
        self._version = 1
        self._lock = threading.RLock()
        self._sidecars, self._learning = threading.Lock(), threading.Lock()
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, load: Callable[[], TasteLearner]) -> None:
        for job in (self._find_bursts, lambda: self._score(load)):
            self._threads.append(threading.Thread(target=self._run, args=[job], daemon=True))
            self._threads[-1].start()

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join(5)
        if self._scores:
            self._scores.close()

    def changes(self, since: int) -> dict[str, Any]:
        """The frames that changed after the version `since`, and how far the work is."""
        with self._lock:
            work = [f"{what} {done:.0%}" if done else what for what, done in self._work.items()]
            taste = "Scores are by your taste" if self._scores and self._scores.taste else ""
            return {
                "version": self._version,
                "activity": self._problem or " · ".join(work) or taste,
                "progress": min(self._work.values(), default=1),
                "frames": [entry.describe() for entry in self.entries if entry.version > since],
            }

    def decide(self, entry: Entry, flag: Flag | None, stars: int | None) -> Decision:
        """Save a flag, stars or both, and return what was there before.

        Raises SightlyError or OSError if it is not on the disk.
        """
        pictures = list(map(Path, entry.shot.files))
        shares_stem = self._stems[stem_of(entry.shot.files[0])] > 1
        if not all(picture.exists() for picture in pictures):
            raise SightlyError("the picture is no longer there")
        with self._sidecars:
            before = read_decision(*pictures)
            flag = flag or ("none" if stars and before.flag == "reject" else before.flag)
            after = Decision(flag, before.stars if stars is None else stars)
            try:
                write_decision(sidecars_for(pictures, "any", shares_stem), after)
            finally:
                self._read_decision(entry)
        return before

    def learn(self) -> str:
        """Re-rank by the decisions so far, save the model, and say what was done."""
        if (scores := self._scores) is None:
            raise SightlyError(self._problem or "the model is still loading; try again shortly")
        with self._learning:
            early = [e for e in self.entries if e.decision != Decision() and not e.encoded]
            self._encode(scores, early, lambda done: None)
            seen = _seen(sorted(filter(lambda e: e.encoded, self.entries), key=lambda e: e.place))
            ratings = ratings_of_cull([e.decision for e in seen], [e.stack for e in seen])
            rated = [
                (e, e.encoded, r) for e, r in zip(seen, ratings, strict=True) if r and e.encoded
            ]
            scores.learn(
                [quickest_picture(entry.shot).path for entry, _, _ in rated],
                [encoded.features for _, encoded, _ in rated],
                [rating for _, _, rating in rated],
                [entry.stack for entry, _, _ in rated],
            )
            self._rank(scores, self.entries)
        unmarked = sum(entry.decision == Decision() for entry, _, _ in rated)
        also = f", and from {unmarked:,} shots that you passed over" if unmarked else ""
        return (
            f"Learned from {len(rated) - unmarked:,} decisions{also}. Scores now run from 1 to 5. "
            f"For another shoot, add --model {printable(str(scores.taste_folder))}"
        )

    def export(self, folder: Path, write_stars: bool) -> tuple[int, Failures]:
        """Copy the picks whole. Returns how many were copied, and those that were not."""
        if folder.resolve().is_relative_to(self.folder):
            raise SightlyError("choose a folder outside the shoot, or the copies would join it")
        picks = [entry for entry in self.entries if entry.decision.flag == "pick"]
        stars = None
        if write_stars:
            scored = [e.shot._replace(score=e.score or 0) for e in self.entries]
            stars = stars_for_copies([scored[entry.number] for entry in picks], scored)
        files = [files_of(entry.shot, companions=True) for entry in picks]
        placed = gather(files, folder, Pictures(), link=False, stars=stars)
        pairs = zip(picks, placed, strict=True)
        failures = [(entry.name, each) for entry, each in pairs if isinstance(each, ImageError)]
        return len(picks) - len(failures), failures

    def _run(self, job: Callable[[], None]) -> None:
        if sys.platform == "linux":  # where each thread has its own: the page's pictures go first
            with suppress(OSError):
                os.nice(5)
        try:
            job()
        except _ClosedError:
            pass
        except Exception as error:
            log.error("%s", error, exc_info=not isinstance(error, SightlyError | OSError))
            with self._lock:
                self._problem = f"Stopped working: {printable(str(error))}"
                self._version += 1

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise _ClosedError

    def _report(self, what: str, done: float) -> None:
        self._check_open()
        with self._lock:
            self._work[what] = done
            if done >= 1:
                del self._work[what]
            self._version += 1

    def _change(self, entry: Entry, **fields: object) -> None:
        with self._lock:
            for name, value in fields.items():
                if getattr(entry, name) != value:
                    setattr(entry, name, value)
                    entry.version = self._version = self._version + 1

    def _read_decision(self, entry: Entry) -> None:
        with self._lock:
            self._change(entry, decision=decision_of(entry.shot))
            self._suggest([entry.stack])

    def _score(self, load: Callable[[], TasteLearner]) -> None:
        store = self.folder / STATE / "features-1.sqlite"
        self._scores = scores = ShootScores(load(), store, self.folder / TASTE)
        self._report("Scoring", 0)
        self._report("Loading the model", 1)
        self._encode(scores, self.entries, lambda done: self._report("Scoring", done))

    def _encode(
        self, scores: ShootScores, entries: list[Entry], on_progress: Callable[[float], None]
    ) -> None:
        files = [sorted(entry.shot.files, key=is_raw) for entry in entries]
        with closing(scores.encode(files)) as encodings:
            for done, (entry, encoded) in enumerate(zip(entries, encodings, strict=True), 1):
                if isinstance(encoded, ImageError):
                    self._change(entry, error=printable(str(encoded)))
                else:
                    entry.encoded = encoded
                    self._rank(scores, [entry])
                on_progress(done / len(entries))

    def _rank(self, scores: ShootScores, entries: list[Entry]) -> None:
        with self._lock:
            known = [(entry, entry.encoded.features) for entry in entries if entry.encoded]
            for (entry, _), score in zip(known, scores.scores([f for _, f in known]), strict=True):
                self._change(entry, score=round(score, 4))
            self._suggest({entry.stack for entry in entries})

    def _find_bursts(self) -> None:
        times = []
        for entry in self.entries:
            with self._sidecars:
                self._read_decision(entry)
            times.append(read_capture(quickest_picture(entry.shot).path).time)
            self._check_open()
        in_order = sorted(self.entries, key=lambda e: (times[e.number] is None, times[e.number]))
        with self._lock:
            for place, entry in enumerate(in_order):
                self._change(entry, place=place)

        # In growing batches, so that the first stacks are there when the person is.
        finder, done = BurstFinder(Pictures(), on_progress=lambda _: self._check_open()), 0
        while batch := in_order[done : done + max(_FRAMES_AT_ONCE, done // 4)]:
            finder.add([entry.shot for entry in batch])
            for burst in finder.judge(self._stack(finder.bursts()), _FRAMES_AT_ONCE):
                with self._lock:
                    self._bursts[stack := self._entries_of(burst)[0].number] = burst
                    self._suggest([stack])
            done += len(batch)
            self._report("Finding bursts", done / len(in_order))

    def _stack(self, bursts: list[Burst]) -> list[Burst]:
        """Show `bursts` as stacks. Returns, in time order, those that are still to be judged."""
        new = []
        with self._lock:
            for burst in bursts:
                entries = self._entries_of(burst)
                known = self._bursts.get(stack := entries[0].number)
                if known and (known.frames, known.is_bracket) == (burst.frames, burst.is_bracket):
                    continue
                for entry in entries:
                    self._bursts.pop(entry.number, None)
                    self._change(entry, stack=stack, is_best=False, is_soft=False, reason="")
                if entries[1:]:
                    new.append(burst)
        return sorted(new, key=lambda burst: self._entries_of(burst)[0].place)

    def _entries_of(self, burst: Burst) -> list[Entry]:
        return [self._by_file[shot.files[0]] for shot in burst.shots]

    def _suggest(self, stacks: Iterable[int]) -> None:
        for burst in filter(None, map(self._bursts.get, stacks)):
            entries = self._entries_of(burst)
            scores = [entry.score or 0 for entry in entries]
            best, reasons = burst.choose(scores, [entry.decision for entry in entries])
            for place, entry in enumerate(entries):
                self._change(
                    entry,
                    is_best=place == best,
                    is_soft=bool(burst.softness and burst.softness[place]),
                    is_bracket=burst.is_bracket,
                    reason=reasons[place],
                )


def _seen(in_order: list[Entry]) -> list[Entry]:
    """Those up to the last decision, if enough were passed over on the way; else all."""
    decided = [place for place, entry in enumerate(in_order) if entry.decision != Decision()]
    reached = decided[-1] + 1 if decided else 0
    return in_order[:reached] if reached >= 2 * len(decided) else in_order
