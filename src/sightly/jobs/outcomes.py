"""Scores pictures and shards alike in one stream, so that no core waits at a shard's end."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby

from sightly.errors import ImageError, SightlyError
from sightly.ordered import ordered_map
from sightly.scoring.result import Result
from sightly.scoring.scorer import Named, Scorer
from sightly.sources.shards import read_shard
from sightly.sources.storage import REQUESTS_AT_ONCE, fetch
from sightly.sources.work import Columns, Input, Outcome, Status


def score_inputs(scorer: Scorer, inputs: Iterable[Input], columns: Columns) -> Iterator[Outcome]:
    """The outcomes of `inputs`, in order."""
    # For each picture handed to the scorer, its input; between them, how each shard ended.
    awaited: deque[Input | Outcome] = deque()

    def pictures() -> Iterator[Named]:
        for input, content in _with_contents(inputs):
            if input.is_shard:
                yield from pictures_in(input)
            else:
                awaited.append(input)
                yield named(input.name, content)

    def pictures_in(shard: Input) -> Iterator[Named]:
        try:
            for name, content in read_shard(shard, columns):
                awaited.append(shard)
                yield named(name, content)
        except SightlyError as error:
            awaited.append(Outcome(shard, Status.FAULT, Result(shard.name, error=str(error))))
        else:
            awaited.append(Outcome(shard, Status.DONE, None))

    def shard_ends() -> Iterator[Outcome]:
        while awaited and isinstance(end := awaited[0], Outcome):
            awaited.popleft()
            yield end

    for result in scorer.score_many(pictures()):
        yield from shard_ends()
        input = awaited.popleft()
        assert isinstance(input, Input)
        whole = Status.FAULT if result.error else Status.DONE
        yield Outcome(input, Status.MORE if input.is_shard else whole, result)
        yield from shard_ends()
    yield from shard_ends()


def named(name: str, content: bytes | str | ImageError) -> Named:
    def refuse() -> bytes:
        assert isinstance(content, ImageError)
        raise content

    return Named(name, refuse if isinstance(content, ImageError) else content)


def _with_contents(inputs: Iterable[Input]) -> Iterator[tuple[Input, bytes | str | ImageError]]:
    """Remote pictures are fetched many at a time, since each request is mostly waiting."""
    for fetched, run in groupby(inputs, key=lambda input: input.is_remote and not input.is_shard):
        if fetched:
            yield from ordered_map(
                lambda input: (input, fetch(input.place)), run, REQUESTS_AT_ONCE, ahead=1
            )
        else:
            yield from ((input, input.place) for input in run)
