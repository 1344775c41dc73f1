"""Where things lie in the two containers that many formats share: TIFF and ISO's boxes.

Damage raises struct.error, LookupError or ValueError.
"""

import struct
from collections.abc import Collection, Iterator
from typing import BinaryIO

Span = tuple[int, int]  # from and to which byte

_MAX_DIRECTORIES = 32
_MAX_VALUES = 1 << 22
_SUBDIRECTORIES = 330
_TIFF_TYPES = {1: "B", 3: "H", 4: "I", 7: "B", 13: "I", 16: "Q", 18: "Q"}
_METADATA_ITEMS = (b"Exif", b"mime", b"uri ")


def read_at(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(start)
    return file.read(length)


def tiff_directories(
    file: BinaryIO, wanted: Collection[int]
) -> Iterator[dict[int, tuple[int, ...]]]:
    """The whole-number tags among `wanted`, for each directory and subdirectory."""
    head = read_at(file, 0, 16)
    order = {b"II": "<", b"MM": ">"}[head[:2]]
    is_big = b"+" in head[2:4]
    count_format, offset_format = (order + code for code in ("QQ" if is_big else "HI"))
    word = struct.calcsize(offset_format)
    entry = struct.Struct(f"{order}HH{offset_format[1]}{word}s")
    offsets = [*struct.unpack_from(offset_format, head, word)]
    for offset in offsets:
        (count,) = struct.unpack(count_format, read_at(file, offset, struct.calcsize(count_format)))
        table = file.read(min(count, 1 << 16) * entry.size + word)
        tags = {}
        for tag, kind, length, value in entry.iter_unpack(table[:-word]):
            if (tag in wanted or tag == _SUBDIRECTORIES) and kind in _TIFF_TYPES:
                values = struct.Struct(f"{order}{min(length, _MAX_VALUES)}{_TIFF_TYPES[kind]}")
                if values.size > word:
                    value = read_at(file, struct.unpack(offset_format, value)[0], values.size)
                tags[tag] = values.unpack_from(value)
        yield tags
        linked = *tags.get(_SUBDIRECTORIES, ()), *struct.unpack(offset_format, table[-word:])
        offsets += [each for each in linked if each][: _MAX_DIRECTORIES - len(offsets)]


def each_box(file: BinaryIO, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The name of each box from `start` to `end`, and where its content begins and ends."""
    while start + 8 <= end:
        length, name = struct.unpack(">I4s", read_at(file, start, 8))
        header = 16 if length == 1 else 8
        length = int.from_bytes(file.read(8)) if length == 1 else length or end - start
        yield name, start + header, start + length
        start += max(length, header)


def boxes(file: BinaryIO, start: int, end: int) -> dict[bytes, Span]:
    return {name: (first, last) for name, first, last in each_box(file, start, end)}


def picture_extents(file: BinaryIO, meta: dict[bytes, Span]) -> list[Span]:
    """Where the items of a HEIF or AVIF file lie, but for metadata. `meta` holds its boxes."""

    def number(size: int) -> int:
        if len(found := file.read(size)) < size:
            raise ValueError("cut short")
        return int.from_bytes(found)

    start, end = meta[b"iinf"]
    metadata = set()
    for _, entry, _ in each_box(file, start + (8 if read_at(file, start, 1)[0] else 6), end):
        version = read_at(file, entry, 4)[0]
        item, _ = number(4 if version > 2 else 2), number(2)
        if file.read(4) in _METADATA_ITEMS:
            metadata.add(item)

    version = read_at(file, meta[b"iloc"][0], 4)[0]
    (offset_size, length_size), (base_size, index_size) = (divmod(number(1), 16) for _ in "12")
    if not length_size:
        raise ValueError("items without a length")
    id_size, extents = 4 if version > 1 else 2, []
    for _ in range(number(id_size)):
        item, method, _, base = number(id_size), version and number(2), number(2), number(base_size)
        base += meta[b"idat"][0] if method == 1 else 0
        for _ in range(number(2)):
            number(index_size if version else 0)
            offset, length = base + number(offset_size), number(length_size)
            if item not in metadata:
                extents.append((offset, offset + length))
    return extents
