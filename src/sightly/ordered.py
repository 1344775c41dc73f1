"""A lazy, ordered map over threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import TypeVar

Item = TypeVar("Item")
Mapped = TypeVar("Mapped")


def until_failure(items: Iterable[Item], failure: list[Exception]) -> Iterator[Item]:
    """`items`, which end where they would raise. The error is put in `failure`."""
    try:
        yield from items
    except Exception as error:
        failure.append(error)


def ordered_map(
    function: Callable[[Item], Mapped],
    items: Iterable[Item],
    threads: int,
    ahead: int = 8,
    abandoned: Event | None = None,
) -> Iterator[Mapped]:
    """Like `map`, with at most `ahead` items a thread taken before their results are.

    If `items` raises, the results of the items before come first.
    `abandoned` is set once no further result is wanted, as on Ctrl-C, for a long call to give up.
    """
    pending: deque[Future[Mapped]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="sightly")
    failure: list[Exception] = []
    try:
        for item in until_failure(items, failure):
            pending.append(pool.submit(function, item))
            while pending and (len(pending) >= ahead * threads or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if failure:
            raise failure[0]
    finally:
        if abandoned:
            abandoned.set()
        pool.shutdown(cancel_futures=True)
