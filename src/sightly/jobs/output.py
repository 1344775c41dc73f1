"""An output that a killed run can take up again: a ledger, and a writer of the user's files."""

import logging
import os
import shutil
import sqlite3
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Protocol

import msgspec
from filelock import FileLock, Timeout

from sightly.errors import SightlyError
from sightly.jobs.ledger import Entry, Ledger
from sightly.jobs.mirror import Mirror
from sightly.jobs.parts import Parts
from sightly.jobs.publisher import Publisher
from sightly.jobs.single_file import SingleFile
from sightly.jobs.target import Target
from sightly.jobs.upgrade import completed, earlier_line, follow_shard, is_format_1, upgrade
from sightly.jobs.work import InputState, Outcome, Task
from sightly.models.folder import built_in_models
from sightly.names import is_url, printable
from sightly.scores.columns import RowFormat
from sightly.scores.evidence import base_directory
from sightly.scores.origin import LEDGER, Origin, ScorerIdentity, forget_origin
from sightly.scoring.result import Result
from sightly.sources.inputs import Input, place_of
from sightly.sources.storage import is_gone

log = logging.getLogger(__name__)

COMMIT_SECONDS = 0.25
MAX_PENDING = 10_000  # rows, after which scoring waits for the disk
_RUNNING = "running"


class Writer(Protocol):
    """Decides which file holds a row, and when files are written."""

    def part_for(self, input: Input) -> str: ...

    def committing(self) -> None:
        """Called within each transaction that changes rows, at its end."""

    def committed(self, lines: list[bytes]) -> None: ...

    def finish(self, *, whole: bool) -> None:
        """Bring the files up to date, after a whole run or an interrupted one."""


@contextmanager
def claim(target: Target, *, resume: bool, overwrite: bool) -> Iterator[Origin | None]:
    """Keep other runs from `target`, and yield the origin of the rows to keep. Changes nothing."""
    mirror = Mirror.of(target)
    if not target.state.exists():
        target.check(resume, overwrite)  # so that a refusal leaves nothing behind
    target.state.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(target.state / "lock", blocking=False))
        except Timeout:
            raise SightlyError(f"another run is writing {target.path}") from None
        try:
            if mirror:
                mirror.restore()
            yield target.check(resume, overwrite)
        finally:
            if not (target.state / LEDGER).exists():
                shutil.rmtree(target.state, ignore_errors=True)


class ResumableOutput:
    """Rows go to the ledger first, and from there to the files that the user sees."""

    def __init__(
        self,
        target: Target,
        earlier: Origin | None,
        model: str,
        scorer: ScorerIdentity,
        *,
        overwrite: bool,
    ) -> None:
        state = target.state
        for other in target.other_parts() if target.share and not overwrite else ():
            _check_same_scorer(target, other, scorer)
        if earlier:
            _check_same_scorer(target, earlier, scorer)
        else:
            _clear(target)
        self._running, self._is_resumed = state / _RUNNING, earlier is not None
        self.follows_crash = self._is_resumed and self._running.exists()
        self._rows = RowFormat(target.format, scorer.further_outputs)
        self._lock, self._base = threading.Lock(), Path.cwd()
        self._is_gone = lru_cache(maxsize=1024)(lambda name: is_gone(self._path(name)))
        self._ledger = ledger = Ledger(state / LEDGER, self._is_gone)
        try:
            if is_format_1(ledger):
                upgrade(ledger, target, self._rows)
            if earlier:
                self._base = base_directory(state, earlier, ledger.samples())
            if earlier and os.fsencode(self._base) != earlier.directory:
                with ledger.transaction():
                    ledger.relocate(lambda name: place_of(self._path(name)))
            Origin.of(state, self._base, model, scorer, target.format).save(state)
            if mirror := Mirror.of(target):
                mirror.begin(afresh=earlier is None)
            publisher = Publisher(ledger, target.folder, self._rows, state, mirror)
            self._writer: Writer = (Parts if target.is_folder else SingleFile)(target, publisher)
        except BaseException:
            ledger.close()
            raise
        self._is_elsewhere = self._base != Path.cwd()

    def plan(self, input: Input, *, portable: bool = False) -> tuple[Task | None, Entry | None]:
        """What is left to do for `input`, and the entry whose rows stand.

        A `portable` task carries the results that it may recall, for another process.
        """
        if self._is_elsewhere and not input.is_remote:
            input = input._replace(name=str(Path(input.name).absolute()))
        if not self._is_resumed:
            return Task(input), None
        with self._lock:
            entry = self._entry(input)
            if entry and entry.state == InputState.DONE and input.stamp in ("", entry.stamp):
                return None, entry
            if entry and input.is_shard and input.stamp and input.stamp == entry.stamp:
                return self._task(input, entry, entry.done, portable), entry
            return self._task(input, entry, 0, portable), None

    @contextmanager
    def writing(self) -> Iterator[Callable[[Outcome], None]]:
        """Yield a function that takes outcomes. They reach the disk even if the run then stalls."""
        pending: deque[Outcome] = deque()
        stop = threading.Event()

        def keep_committing() -> None:
            while not stop.wait(COMMIT_SECONDS) or pending:
                self._commit([pending.popleft() for _ in range(len(pending))])

        def write(outcome: Outcome) -> None:
            pending.append(outcome)
            while len(pending) > MAX_PENDING and not committer.done():
                stop.wait(0.01)
            if committer.done():
                committer.result()

        self._running.touch()
        with ThreadPoolExecutor(1) as thread:
            committer = thread.submit(keep_committing)
            try:
                yield write
            finally:
                stop.set()
                self._running.unlink()
                committer.result()

    def drop(self, was_found: Callable[[str], bool], *, prune: bool) -> int:
        """Remove the errors of files that are gone; with `prune`, their scores too. Count rows."""

        def is_stale_error(name: str) -> bool:
            path = self._path(name)
            if was_found(path if is_url(path) else place_of(path)):
                return False
            return is_gone(path) or Path(path).is_dir()  # a folder that could not be listed

        def is_deleted(name: str) -> bool:
            path = self._path(name)
            if not is_gone(path):
                return False
            if not is_url(path) and (folder := _unmounted(Path(path))):
                spared[folder] += 1
                return False
            return True

        spared: Counter[Path] = Counter()
        if not self._is_resumed:
            return 0
        with self._ledger.transaction():
            self._ledger.drop_errors(is_stale_error)
            self._ledger.drop_moved_samples()
            pruned = self._ledger.prune(is_deleted) if prune else 0
            self._writer.committing()
        for folder, count in spared.items():
            log.warning(
                "%s may be a drive that is not mounted, so %d files keep their rows; "
                "to prune them, remove it or put a file in it",
                printable(str(folder)),
                count,
            )
        return pruned

    @property
    def replaced(self) -> int:
        """The rows that gave way to another picture of their name."""
        return self._ledger.replaced

    def close(self, *, whole: bool) -> None:
        with closing(self._ledger):
            self._writer.finish(whole=whole)

    def _path(self, name: str) -> str:
        return name if is_url(name) else os.path.join(self._base, name)  # noqa: PTH118

    def _task(self, input: Input, entry: Entry | None, skip: int, portable: bool) -> Task:
        ledger = self._ledger
        if ledger.lacks_digests and (earlier := earlier_line(ledger, input, entry, self._path)):
            return Task(input, 0, partial(completed, self._result(earlier), input.place))
        if not portable:
            return Task(input, skip, self._recall)
        alike = [*filter(None, [entry]), *(ledger.moved_from(input) if input.stamp else ())]
        lines = [each for other in alike for each in ledger.scored_lines(other)]
        known = {digest: self._result(line) for digest, line in lines if digest}
        return Task(input, skip, known.get, 1 + len(known))

    def _entry(self, input: Input) -> Entry | None:
        ledger = self._ledger
        entry = ledger.find(input)
        if entry is None and ledger.lacks_digests and input.is_shard:
            follow_shard(ledger, input)
            return ledger.find(input)
        if entry and entry.place != os.fsencode(input.place) and input.stamp:
            # A link on the way leads elsewhere now, and the earlier file is still where it was.
            earlier = Input.at(os.fsdecode(entry.place))
            if Path(earlier.place).exists() and not Path(earlier.place).samefile(input.place):
                ledger.rename(entry, earlier)
                return ledger.find(input)
        return entry

    def _recall(self, digest: str) -> Result | None:
        with self._lock:
            line = self._ledger.scored_line(digest)
        return self._result(line) if line else None

    def _result(self, line: bytes) -> Result:
        return Result.of_row(msgspec.json.decode(line), self._rows.further_outputs)

    def _commit(self, outcomes: list[Outcome]) -> None:
        with self._lock:
            lines = []
            with self._ledger.transaction():
                for _, run in groupby(outcomes, lambda outcome: outcome.input):
                    lines += self._ledger.record([*run], self._rows.encode, self._writer.part_for)
                self._writer.committing()
            self._writer.committed(lines)


def _check_same_scorer(target: Target, earlier: Origin, scorer: ScorerIdentity) -> None:
    path, before = target.path, earlier.scorer
    if before.fingerprint != scorer.fingerprint:
        names = (m.folder.name for m in built_in_models() if m.fingerprint == before.fingerprint)
        remedy = next((f"add --model {name}" for name in names), "choose another output")
        raise SightlyError(
            f"{path} holds the scores of another model ({earlier.model}, as it was then), "
            f"and scores of two models do not compare; {remedy}, or --overwrite"
        )
    if before.precision != scorer.precision:
        raise SightlyError(
            f"{path} was scored at {before.precision} and this run would use "
            f"{scorer.precision}; add --precision {before.precision}, or --overwrite"
        )
    same_ranges = before.calibration in (None, scorer.calibration)
    if scorer.precision == "int8" and not (before.quantiser == scorer.quantiser and same_ranges):
        raise SightlyError(
            f"{path} was scored with another int8 quantisation of this model, which gives other "
            "scores; choose another output, or --overwrite"
        )
    if earlier.format != target.format:
        raise SightlyError(f"{path} holds {earlier.format}; add --format {earlier.format}")


def _clear(target: Target) -> None:
    """Remove the files that Sightly wrote there, and its record of them."""
    ours = {target.file_name}
    if target.is_folder and (ours := target.folder.names()):
        try:
            with closing(Ledger(target.state / LEDGER, is_gone)) as ledger:
                query = (
                    "SELECT name FROM parts" if is_format_1(ledger) else "SELECT part FROM files"
                )
                ours &= {os.fsdecode(name) for (name,) in ledger.db.execute(query)}
        except sqlite3.DatabaseError as error:
            raise SightlyError(
                f"cannot tell which files in {target.path} are Sightly's ({error}); "
                "choose a new or empty folder"
            ) from error
    for name in ours:
        target.folder.remove(name)
    forget_origin(target.state)
    for file in target.state.glob(f"{LEDGER}*"):
        file.unlink()


def _unmounted(missing: Path) -> Path | None:
    """The broken link that it lies behind, or the empty folder that it was whole folders below."""
    nearest = next(folder for folder in missing.parents if os.path.lexists(folder))
    is_void = not nearest.exists() or (nearest != missing.parent and not any(nearest.iterdir()))
    return nearest if is_void else None
