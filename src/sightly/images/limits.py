"""How large a picture may be, and how much memory all decoding threads may hold together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sightly.errors import ImageError
from sightly.forks import PerProcess

MAX_PIXELS = 300_000_000
MAX_SIDE = 300_000  # Photoshop's own; each row and column costs memory, whatever its length
MAX_BYTES = 2 << 30
MAX_MISSING_SHARE = 0.02  # of a picture whose file lacks its last bytes
MAX_MEMORY = 8 << 30  # for one picture
SHARED_MEMORY = 1 << 30


def check_file_size(size: int) -> None:
    if size == 0:
        raise ImageError("empty file")
    if size > MAX_BYTES:
        raise ImageError(f"too large: {size:,} bytes; the limit is {MAX_BYTES >> 30} GiB")


def count_pixels(size: tuple[int, int]) -> int:
    width, height = size
    if width < 1 or height < 1:
        raise ImageError(f"empty picture: {width} x {height} pixels")
    if width * height > MAX_PIXELS:
        raise ImageError(
            f"too large: {width} x {height} pixels; the limit is {MAX_PIXELS // 10**6} megapixels"
        )
    if max(size) > MAX_SIDE:
        raise ImageError(f"too large: {width} x {height} pixels; the limit is {MAX_SIDE:,} a side")
    return width * height


class MemoryBudget:
    """Makes threads wait for their turn while the pictures being decoded fill the budget.

    The thread that began first never waits. So no thread starves, none can deadlock as its needs
    grow, and the total stays under the budget plus one picture.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._held = PerProcess(dict[int, int])  # by thread, oldest first
        self._freed = PerProcess(threading.Condition)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """What this thread claims inside the block is given back at its end."""
        thread, held, freed = threading.get_ident(), self._held(), self._freed()
        with freed:
            held[thread] = 0
        try:
            yield
        finally:
            with freed:
                del held[thread]
                freed.notify_all()

    def claim(self, size: int) -> None:
        thread, held, freed = threading.get_ident(), self._held(), self._freed()

        def may_go_on() -> bool:
            oldest, *others = held
            return thread == oldest or size + sum(map(held.__getitem__, others)) <= self._size

        with freed:
            if held[thread] + size > MAX_MEMORY:
                raise ImageError(f"too large: decoding it would take over {MAX_MEMORY >> 30} GiB")
            freed.wait_for(may_go_on)
            held[thread] += size


MEMORY = MemoryBudget(SHARED_MEMORY)
