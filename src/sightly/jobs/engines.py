"""Where the scoring is done: in this process, or on Ray."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sightly.jobs.outcomes import score_inputs
from sightly.scores.origin import Judge
from sightly.scoring.scorer import Scorer
from sightly.sources.work import Columns, Input, Outcome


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
    judge: Judge

    def outcomes(self, inputs: Iterable[Input]) -> Iterator[Outcome]: ...


class LocalEngine:
    def __init__(self, settings: Settings) -> None:
        self._columns = settings.columns
        self._scorer = Scorer(
            settings.model,
            device=settings.device,
            precision=settings.precision,
            encoder=settings.encoder,
            threads=settings.threads,
        )
        self.judge = Judge.of(self._scorer)

    def outcomes(self, inputs: Iterable[Input]) -> Iterator[Outcome]:
        return score_inputs(self._scorer, inputs, self._columns)
