"""What every output does so that a killed run can be taken up again."""

import os
import shutil
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

from sightly.errors import SightlyError
from sightly.jobs.ledger import Chunk, Ledger, Progress
from sightly.names import is_url
from sightly.scores.columns import Format, Layout
from sightly.scores.origin import (
    SAMPLES,
    Judge,
    Origin,
    base_directory,
    forget_origin,
    load_origin,
    state_folder,
)
from sightly.sources.storage import Folder
from sightly.sources.work import Input, Outcome

LEDGER = "ledger.sqlite"
COMMIT_SECONDS = 0.25
_MAX_PENDING = 10_000  # rows, after which scoring waits for the disk


@dataclass(frozen=True)
class Destination:
    path: str
    format: Format
    is_folder: bool


class Output(ABC):
    """Rows go to the ledger first, and from there to the files that the user sees."""

    def __init__(self, destination: Destination, folder: Folder) -> None:
        self.destination = destination
        self.state = state_folder(destination.path, destination.is_folder)
        self._folder = folder
        self._earlier: Origin | None = None
        self._lock = threading.Lock()
        self._resources = ExitStack()

    @abstractmethod
    def check(self, resume: bool, overwrite: bool) -> None: ...

    def begin(self, model: str, judge: Judge) -> None:
        path, earlier = self.destination.path, self._earlier
        self._layout = Layout(self.destination.format, judge.further_outputs)
        if earlier is None:
            self._clear()
            forget_origin(self.state)
            for file in self.state.glob(f"{LEDGER}*"):
                file.unlink()
        elif earlier.judge.fingerprint != judge.fingerprint:
            raise SightlyError(
                f"{path} holds the scores of another model ({earlier.model}, as it was then), "
                "and scores of two models do not compare; choose another output, or --overwrite"
            )
        elif earlier.judge.precision != judge.precision:
            raise SightlyError(
                f"{path} was scored at {earlier.judge.precision} and this run would use "
                f"{judge.precision}; add --precision {earlier.judge.precision}, or --overwrite"
            )
        elif earlier.format != self.destination.format:
            raise SightlyError(f"{path} holds {earlier.format}; add --format {earlier.format}")
        self._ledger = Ledger(self.state / LEDGER)
        self._resources.callback(self._ledger.close)
        self._base = Path.cwd()
        if earlier is None:
            Origin.here(self.state, model, judge, self.destination.format).save(self.state)
        else:
            samples = list(islice(self._ledger.names(), SAMPLES))
            self._base = base_directory(self.state, earlier, samples)
        self._elsewhere = self._base != Path.cwd()
        self._take_up()

    def plan(self, input: Input) -> tuple[Input, Progress]:
        """`input` as it is to be named and continued, and what the output already has of it."""
        if self._elsewhere and not input.is_remote:
            input = input._replace(name=str(Path(input.name).absolute()))
        if self._earlier is None:
            return input, Progress(0, 0, finished=False)
        with self._lock:
            progress = self._ledger.progress(input)
        return input._replace(skip=progress.rows), progress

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
            while len(pending) > _MAX_PENDING and not committer.done():
                stop.wait(0.01)
            if committer.done():
                committer.result()

        with ThreadPoolExecutor(1) as thread:
            committer = thread.submit(keep_committing)
            try:
                yield write
            finally:
                stop.set()
                committer.result()

    def drop_deleted(self, is_deleted: Callable[[str], bool]) -> int:
        """Remove the rows of files that no longer exist, and count those files."""
        if self._earlier is None:
            return 0
        local = (name for name in self._ledger.names() if not is_url(name))
        gone = [name for name in local if is_deleted(os.path.join(self._base, name))]  # noqa: PTH118
        with self._ledger.transaction():
            for name in gone:
                self._ledger.forget(name)
            self._before_commit()
        return len(gone)

    @abstractmethod
    def finish(self) -> None:
        """Bring the user's files up to date, after a whole run or an interrupted one."""

    def close(self) -> None:
        self._resources.close()
        if not (self.state / LEDGER).exists():
            shutil.rmtree(self.state, ignore_errors=True)

    def _commit(self, outcomes: list[Outcome]) -> None:
        with self._lock:
            with self._ledger.transaction():
                added = [chunk for chunk in self._chunks(outcomes) if self._ledger.add(chunk)]
                self._before_commit()
            self._after_commit(added)

    def _origin_to_resume(self) -> Origin:
        origin = load_origin(self.state)
        if origin is None or not (self.state / LEDGER).exists():
            raise SightlyError(
                f"{self.destination.path} cannot be resumed without {self.state}, which says what "
                "scored it; choose another output, or --overwrite"
            )
        return origin

    def _refuse_existing(self) -> SightlyError:
        return SightlyError(
            f"{self.destination.path} exists; add --resume to score only what it lacks, "
            "or --overwrite to replace it"
        )

    def _chunks(self, outcomes: list[Outcome]) -> Iterator[Chunk]:
        for (input, status), group in groupby(outcomes, key=lambda outcome: outcome[:2]):
            results = [outcome.result for outcome in group if outcome.result]
            failures = sum(result.error is not None for result in results)
            lines = b"".join(map(self._layout.line, results))
            yield Chunk(input, status, self._part_for(input), len(results), failures, lines)

    @contextmanager
    def _staged(self, part: str) -> Iterator[Path]:
        staged = self.state / "next"
        try:
            with staged.open("wb") as file:
                self._layout.write(self._ledger.lines(part), file)
                file.flush()
                os.fsync(file.fileno())
            yield staged
        finally:
            staged.unlink(missing_ok=True)
        with self._ledger.transaction():
            self._ledger.mark_published(part)

    @abstractmethod
    def _clear(self) -> None: ...

    @abstractmethod
    def _take_up(self) -> None: ...

    @abstractmethod
    def _part_for(self, input: Input) -> str: ...

    def _before_commit(self) -> None:
        return

    @abstractmethod
    def _after_commit(self, added: list[Chunk]) -> None: ...
