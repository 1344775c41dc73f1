"""The boxes that HEIF and JPEG XL files are made of."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

_MAX_BOXES = 10_000


def boxes(file: BinaryIO, size: int) -> Iterator[tuple[bytes, int, int]]:
    """The name of each top-level box, and where its content starts and claims to end."""
    start = 0
    for _ in range(_MAX_BOXES):
        if start + 16 > size:
            return
        file.seek(start)
        length, name, long_length = struct.unpack(">I4sQ", file.read(16))
        header, length = (16, long_length) if length == 1 else (8, length)
        end = start + length if length >= 8 else size  # zero stands for the rest of the file
        yield name, start + header, end
        start = end
