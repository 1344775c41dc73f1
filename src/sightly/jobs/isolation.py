"""Decodes in child processes, so that a file which crashes its decoder fails alone."""

import signal
import warnings
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Self

from sightly.errors import ImageError
from sightly.images.decode import Decoded, ImageSource, Resize, decode

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

CRASHED = "its decoder crashed, or was killed for the memory that it took"


class IsolatedDecoder:
    """Stands in for `decode`. It is true until it has decoded `count` pictures."""

    def __init__(self, count: int) -> None:
        self._left = count
        self._idle: SimpleQueue[Connection] = SimpleQueue()

    def __bool__(self) -> bool:
        return self._left > 0

    def __call__(self, source: ImageSource, resize: Resize) -> Decoded:
        self._left -= 1
        for _ in range(2):  # a child may also be killed from outside
            try:
                child = self._idle.get_nowait()
            except Empty:
                child = _start_child()
            with suppress(EOFError, ConnectionError):
                child.send((source, resize))
                answer: Decoded | Exception = child.recv()
                self._idle.put(child)
                if isinstance(answer, Exception):
                    raise answer
                return answer
        raise ImageError(CRASHED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while not self._idle.empty():
            self._idle.get().close()


def _start_child() -> "Connection":
    import multiprocessing

    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with theirs:
        context.Process(target=_serve, args=(theirs,), daemon=True).start()
    return ours


def _serve(parent: "Connection") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    with suppress(EOFError, ConnectionError):
        while True:
            request = parent.recv()
            try:
                parent.send(decode(*request))
            except ImageError as error:
                parent.send(error)
