"""A lazy, ordered map over threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def ordered_map(
    function: Callable[[Item], Outcome],
    items: Iterable[Item],
    threads: int,
    ahead: int = 8,
    abandoned: Event | None = None,
) -> Iterator[Outcome]:
    """Like `map`, with at most `ahead` items a thread taken before their outcomes are.

    `abandoned` is set once no further outcome is wanted, as on Ctrl-C, for a long call to give up.
    """
    pending: deque[Future[Outcome]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="sightly")
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) >= ahead * threads or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if abandoned:
            abandoned.set()
        pool.shutdown(cancel_futures=True)
