"""Joins the reader and the scorer. It is the same on a laptop and on each of Ray's workers."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Protocol

from sightly.backends.prepared import PREPARATION
from sightly.errors import SightlyError
from sightly.images.decode import decode
from sightly.jobs.isolation import CRASHED, IsolatedDecoder
from sightly.jobs.work import InputState, Outcome, Task
from sightly.models.folder import CALIBRATION
from sightly.ordered import ordered_map
from sightly.scores.origin import ScorerIdentity
from sightly.scoring.result import Result
from sightly.scoring.scorer import Named, Scorer
from sightly.sources.inputs import Columns
from sightly.sources.read import read_samples
from sightly.sources.sample import Sample
from sightly.sources.storage import REQUESTS_AT_ONCE


@dataclass(frozen=True)
class Settings:
    """What a process needs in order to score as any other does."""

    model: str = "default"
    device: str = "auto"
    precision: str = "auto"
    encoder: Path | None = None
    threads: int | None = None
    columns: Columns = Columns()  # noqa: RUF009 (a tuple)


class Engine(Protocol):
    identity: ScorerIdentity

    def outcomes(self, tasks: Iterable[Task], isolate: int = 0) -> Iterator[Outcome]:
        """In order. The first `isolate` pictures are decoded where a crash harms no other."""


@dataclass(slots=True)
class _Awaited:
    """A sample that the scorer has been handed."""

    task: Task
    position: int
    key: str | None
    recalled: bool = False

    def recall(self, digest: str) -> Result | None:
        earlier = self.task.recall(digest) if self.task.recall else None
        self.recalled = earlier is not None
        return earlier

    def outcome(self, result: Result) -> Outcome:
        input = self.task.input
        # Trying it again would end every second run.
        failed = result.error not in (None, CRASHED)
        state = InputState.MORE if input.is_shard else InputState(1 + failed)
        result = result if result.key == self.key else replace(result, key=self.key)
        return Outcome(input, state, self.position, result, self.recalled)


class LocalEngine:
    def __init__(self, settings: Settings) -> None:
        self._columns = settings.columns
        self._scorer = scorer = Scorer(
            settings.model,
            device=settings.device,
            precision=settings.precision,
            encoder=settings.encoder,
            threads=settings.threads,
        )
        model, is_int8 = scorer.model, scorer.precision == "int8"
        self.identity = ScorerIdentity(
            model.fingerprint,
            scorer.precision,
            scorer.further_outputs,
            PREPARATION,
            hashlib.sha256(model.read(CALIBRATION)).hexdigest()[:16] if is_int8 else None,
        )

    def outcomes(self, tasks: Iterable[Task], isolate: int = 0) -> Iterator[Outcome]:
        # All inputs make one stream of pictures, so that no core waits at a shard's end.
        awaited: deque[_Awaited | Outcome] = deque()  # between the samples, how each shard ended
        isolated = IsolatedDecoder(isolate)

        def pictures() -> Iterator[Named]:
            for task, samples in self._samples(tasks):
                input, position, fault = task.input, task.skip, None
                try:
                    for sample in samples:
                        awaited.append(each := _Awaited(task, position, sample.key))
                        position += 1
                        path = sample.path_in(input.name)
                        yield Named(path, sample.content, each.recall, isolated or decode)
                except SightlyError as error:
                    fault = Result(input.name, error=str(error))
                if input.is_shard or fault:
                    state = InputState.FAULT if fault else InputState.DONE
                    awaited.append(Outcome(input, state, position, fault))

        def shard_ends() -> Iterator[Outcome]:
            while awaited and isinstance(end := awaited[0], Outcome):
                awaited.popleft()
                yield end

        with isolated:
            for result in self._scorer.score_many(pictures()):
                yield from shard_ends()
                sample = awaited.popleft()
                assert isinstance(sample, _Awaited)
                yield sample.outcome(result)
                yield from shard_ends()
        yield from shard_ends()

    def _samples(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Iterable[Sample]]]:
        def read(task: Task) -> Iterator[Sample]:
            return read_samples(task.input, self._columns, task.skip)

        for is_fetched, run in groupby(tasks, lambda t: t.input.is_remote and not t.input.is_shard):
            if is_fetched:  # many at a time, since each request is mostly waiting
                yield from ordered_map(lambda t: (t, [*read(t)]), run, REQUESTS_AT_ONCE, ahead=1)
            else:
                yield from ((task, read(task)) for task in run)
