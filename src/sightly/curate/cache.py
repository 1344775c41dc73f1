"""Keeps what took long to make from large files, for as long as those files are unchanged."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from sightly.files import replacing


def key_of(files: Iterable[str], least_bytes: int = 0) -> str | None:
    """A name for the present state of `files`, which a renamed folder leaves as it is.

    None unless each is a local file of at least `least_bytes`.
    """
    key = hashlib.blake2b(digest_size=16)
    for file in map(Path, files):
        try:
            status = file.stat()
        except (OSError, ValueError):
            return None
        if status.st_size < least_bytes:
            return None
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        key.update(os.fsencode(f"{file.name}/{stamp}"))
    return key.hexdigest()


class FileCache:
    """It is only ever a saving, so a full or read-only disk is no error."""

    def __init__(self, folder: Callable[[], Path]) -> None:
        self._folder = folder

    def get(self, key: str | None) -> bytes | None:
        with suppress(OSError):
            return (self._folder() / key).read_bytes() if key else None
        return None

    def put(self, key: str | None, content: bytes) -> None:
        if key:
            with suppress(OSError), replacing(self._folder() / key) as partial:
                partial.write_bytes(content)
