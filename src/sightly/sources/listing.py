"""A list of paths on standard input."""

import io
import os
import select
from collections.abc import Iterable, Iterator

from sightly.errors import SightlyError

MAX_LINE_BYTES = 1 << 16
_PAUSE_SECONDS = 0.05


def read_list(stream: io.BufferedReader) -> Iterator[str]:
    """Paths, one on a line or, as `find -print0` writes them, ended by zero bytes.

    An empty string says that the next one has to be waited for.
    """
    separator, rest = b"", b""
    block = stream.read1().removeprefix(b"\xef\xbb\xbf")
    while block:
        rest += block
        if not separator:
            separator = b"\0" if b"\0" in rest else b"\n" if b"\n" in rest else b""
        if separator:
            *lines, rest = rest.split(separator)
            yield from _paths(lines, separator)
        if len(rest) > MAX_LINE_BYTES:
            raise SightlyError("standard input is no list of paths: a line is over 64 KiB long")
        if _is_silent(stream):
            yield ""
        block = stream.read1()
    yield from _paths([rest], separator)


def _is_silent(stream: io.BufferedReader) -> bool:
    try:
        return not select.select([stream], [], [], _PAUSE_SECONDS)[0]
    except OSError:  # Windows cannot tell
        return False


def _paths(lines: Iterable[bytes], separator: bytes) -> Iterator[str]:
    for line in lines:
        if separator != b"\0":
            line = line.removesuffix(b"\r")
        if b"\0" in line:
            raise SightlyError("standard input is no list of paths: it mixes lines and zero bytes")
        if line.strip():
            yield os.fsdecode(line)
