"""Reads the pictures that a score file names, wherever they are kept: files, shards or URLs."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from threading import Event
from typing import TypeVar

from sightly.cores import usable_cores
from sightly.errors import ImageError, SightlyError
from sightly.names import is_url
from sightly.ordered import ordered_map
from sightly.sources.inputs import kind_of
from sightly.sources.shards import read_shard
from sightly.sources.storage import cause_of, fetch
from sightly.sources.work import Columns, Input

Made = TypeVar("Made")


@dataclass(frozen=True, slots=True)
class Sources:
    remote: bool = False  # a score file may come from anyone, so its URLs are fetched only if asked
    columns: Columns = field(default_factory=Columns)

    def map(
        self, function: Callable[[str, str | bytes], Made], paths: Iterable[str]
    ) -> Iterator[tuple[str, Made | ImageError]]:
        """Call `function(path, picture)` for each distinct path, on all cores, in any order.

        The picture is a local file's path, or else its bytes. Each shard is read once.
        """
        by_file: dict[str, set[str]] = {}
        for path in paths:
            by_file.setdefault(shard_of(path) or path, set()).add(path)
        abandoned = Event()

        def from_file(file: str) -> dict[str, Made | ImageError]:
            made: dict[str, Made | ImageError] = {}
            problem = ImageError("no longer in its shard")
            try:
                for path, picture in self._pictures(file, by_file[file], abandoned):
                    made[path] = _attempt(function, path, picture)
            except (SightlyError, OSError) as error:
                problem = ImageError(cause_of(error))
            return {path: made.get(path, problem) for path in by_file[file]}

        for made in ordered_map(from_file, by_file, usable_cores(), abandoned=abandoned):
            yield from made.items()

    def _pictures(
        self, file: str, paths: set[str], abandoned: Event
    ) -> Iterator[tuple[str, str | bytes | ImageError]]:
        if is_url(file) and not self.remote:
            raise ImageError("not on this machine; --remote fetches it")
        if file in paths:
            yield file, fetch(file) if is_url(file) else file
            return
        wanted = set(paths)
        for path, content in read_shard(Input(file, file, "", kind_of(file)), self.columns):
            if path in wanted:
                yield path, content
                wanted.remove(path)
            if not wanted or abandoned.is_set():
                return


def shard_of(path: str) -> str | None:
    """SHARD, if `path` is SHARD#KEY."""
    if "#" not in path or os.path.lexists(path):
        return None
    before_marks = (path[: mark.start()] for mark in re.finditer("#", path))
    return next((name for name in before_marks if kind_of(name) != "picture"), None)


def _attempt(
    function: Callable[[str, str | bytes], Made], path: str, picture: str | bytes | ImageError
) -> Made | ImageError:
    if isinstance(picture, ImageError):
        return picture
    try:
        return function(path, picture)
    except (SightlyError, OSError) as error:
        # A new error, as the old one's traceback would keep the picture in memory.
        return ImageError(getattr(error, "strerror", None) or str(error))
