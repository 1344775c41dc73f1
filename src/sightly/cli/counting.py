"""Shows how far a command is."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Yields a function that says, on a terminal, what is being done."""
    with Console(stderr=True).status("") as status:
        yield status.update


def counting(items: Iterable[Item], total: int, what: str) -> Iterable[Item]:
    """`items`, with a bar on standard error if that is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return track(items, what, total, console=console, transient=True)
