"""State that a forked child must not take over: it has its parent's locks, but not its threads."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import RLock
from typing import Generic, TypeVar
from weakref import WeakSet

Value = TypeVar("Value")

_making = RLock()
_all: "WeakSet[PerProcess[object]]" = WeakSet()


class PerProcess(Generic[Value]):
    """A value that each process makes for itself, once, when it first asks for it."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        self._made: list[Value] = []
        with _making:
            _all.add(self)  # type: ignore[arg-type]

    def __call__(self) -> Value:
        if not self._made:
            with _making:
                if not self._made:
                    self._made.append(self._make())
        return self._made[0]


def on_new_thread(work: Callable[[], Value]) -> Value:
    """For code that uses OpenMP, which hangs in a forked child on a thread that used it before."""
    with ThreadPoolExecutor(1, "sightly") as thread:
        return thread.submit(work).result()


def _start_afresh() -> None:
    for each in _all:
        # Never freed, even at exit: a thread pool's destructor would wait for its threads.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(each._made))
        each._made = []
    _making.release()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    # A fork waits for a value in the making, which may hold locks of a whole library.
    os.register_at_fork(
        before=_making.acquire, after_in_parent=_making.release, after_in_child=_start_afresh
    )
