"""Knows a picture again by its content, whatever it is called and however it is tagged.

Score files store these digests, so the bytes that go into one must never change. They are those
of the coded picture, with the orientation and any colour profile but sRGB, which change its look.
"""

import base64
import errno
import hashlib
import io
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from xxhash import xxh3_128

from sightly.files import open_regular
from sightly.images.containers import boxes, each_box, picture_extents, read_at, tiff_directories
from sightly.images.formats import HEAD_BYTES, format_of
from sightly.images.limits import MAX_BYTES

Parts = Iterator[bytes | memoryview]

DIGEST = re.compile("[a-z2-7]{24}")

_BLOCK = 1 << 20
_SEARCHED_AT_ONCE = 1 << 16  # which stays in the cache
# TIFF's tags. The shape is width, height, bits, kind of colours and palette.
_COLOURS, _ORIENTATION, _PROFILE, _DNG_VERSION = 262, 274, 34675, 50706
_SHAPE_TAGS, _STRIPS, _TILES = (256, 257, 258, _COLOURS, 320), (273, 279), (324, 325)
_CFA = 32803
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([2-8])')
_SRGB = (b"sRGB", "sRGB".encode("utf-16-be"))
_SRGB_GAMMA = (45455).to_bytes(4)
_PNG_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"cICP")
_WEBP_CHUNKS = (b"VP8 ", b"VP8L", b"ALPH", b"ANMF")
_CODED_BOXES = (b"jp2h", b"jp2c", b"jxlc", b"jxlp")
# Noise makes any part of a sensor's data unique, and no editor changes it. A few blocks of it
# spare reading the whole file from a memory card.
_RAW_BLOCKS, _RAW_BLOCK = 16, 1 << 16
_RAW_TAIL = 8 << 20


def picture_digest(source: str | os.PathLike[str] | bytes) -> str:
    """24 letters and digits that are the same for copies of a file, and after its metadata changed.

    Raises:
        OSError: The file cannot be read, is no regular file, or is too large.
    """
    if isinstance(source, bytes):
        return _digest(io.BytesIO(source))
    with open_regular(source) as file:
        return _digest(file)


def content_digest(path: str | os.PathLike[str]) -> int:
    """The first 64 bits of the whole file's SHA-256, unsigned. Model folders store these."""
    with Path(path).open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8], "big")


def _digest(file: BinaryIO) -> str:
    if (size := file.seek(0, os.SEEK_END)) > MAX_BYTES:
        raise OSError(errno.EFBIG, "too large for a picture")
    parts_of = _PARTS.get(format_of(read_at(file, 0, HEAD_BYTES)) or "", _whole)
    digest, length = xxh3_128(), 0
    with suppress(struct.error, LookupError, ValueError, OverflowError, zlib.error):
        for part in parts_of(file, size):
            digest.update(part)
            length += len(part)
        if length:
            return _spelled(digest.digest())
    digest.reset()  # a damaged file is known by all its bytes
    for part in _whole(file, size):
        digest.update(part)
    return _spelled(digest.digest())


def _spelled(digest: bytes) -> str:
    # Not in hexadecimal, which a spreadsheet may take for a number with an exponent.
    return base64.b32encode(digest[:15]).decode().lower()


def _span(file: BinaryIO, start: int, end: int) -> Parts:
    for place in range(start, end, _BLOCK):
        if not (block := read_at(file, place, min(_BLOCK, end - place))):
            raise ValueError("cut short")
        yield block


def _whole(file: BinaryIO, size: int) -> Parts:
    file.seek(0)
    return iter(lambda: file.read(_BLOCK), b"")


def _look(exif: bytes, profile: bytes, xmp: bytes = b"") -> bytes:
    """The metadata that changes what a viewer shows."""
    stated = _XMP_ORIENTATION.search(xmp)
    orientation = int(stated[1]) if stated else 1
    with suppress(struct.error, LookupError, ValueError):  # broken EXIF stops no viewer
        tags = next(tiff_directories(io.BytesIO(exif.removeprefix(b"Exif\0\0")), {_ORIENTATION}))
        orientation = tags[_ORIENTATION][0]
    turn = bytes([orientation]) if 2 <= orientation <= 8 else b""
    return turn + (b"" if any(name in profile for name in _SRGB) else profile)


def _jpeg(file: BinaryIO, size: int) -> Parts:
    data, start = read_at(file, 0, size), 2
    exif = profile = xmp = b""
    while (marker := data[(start := data.index(b"\xff", start)) + 1]) != 0xDA:
        if marker in (0x00, 0xFF):  # padding
            start += 1
            continue
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        segment = data[start + 4 : end]
        if marker == 0xE1 and segment.startswith(b"Exif"):
            exif = exif or segment
        elif marker == 0xE1:
            xmp = xmp or segment
        elif marker == 0xE2 and segment.startswith(b"ICC_PROFILE"):
            profile += segment[14:]
        elif marker < 0xE0:
            yield data[start:end]
        start = end
    yield memoryview(data)[start : _end_marker(data, start)]  # gain maps and clips may follow
    yield _look(exif, profile, xmp)


def _end_marker(data: bytes, start: int) -> int:
    """Not by `bytes.find`, which takes several times as long and holds the GIL meanwhile."""
    values = np.frombuffer(data, np.uint8)
    for place in range(start, len(data) - 1, _SEARCHED_AT_ONCE):
        block = values[place : place + _SEARCHED_AT_ONCE + 1]
        found = (block[:-1] == 0xFF) & (block[1:] == 0xD9)
        if found[first := int(found.argmax())]:
            return place + first
    return len(data)


def _png(file: BinaryIO, size: int) -> Parts:
    start, name, exif, profile = 8, b"", b"", b""
    while name != b"IEND":
        length, name = struct.unpack(">I4s", read_at(file, start, 8))
        if name in _PNG_CHUNKS:
            yield from _span(file, start + 8, start + 8 + length)
        elif name == b"gAMA" and (gamma := file.read(4)) != _SRGB_GAMMA:
            yield gamma
        elif name == b"eXIf":
            exif = file.read(min(length, size))
        elif name == b"iCCP":
            packed = file.read(min(length, size)).partition(b"\0")[2][1:]
            profile = zlib.decompressobj().decompress(packed, 16 * _BLOCK)
        start += 12 + length
    yield _look(exif, profile)


def _webp(file: BinaryIO, size: int) -> Parts:
    start, metadata = 12, {b"EXIF": b"", b"ICCP": b""}
    while start + 8 <= size:
        name, length = struct.unpack("<4sI", read_at(file, start, 8))
        if name in _WEBP_CHUNKS:
            yield from _span(file, start + 8, start + 8 + length)
        elif name in metadata:
            metadata[name] = file.read(min(length, size))
        start += 8 + length + length % 2
    yield _look(*metadata.values())


def _psd(file: BinaryIO, size: int) -> Parts:
    resources = 30 + int.from_bytes(read_at(file, 26, 4))
    yield from _span(file, 0, resources)
    yield from _span(file, resources + 4 + int.from_bytes(read_at(file, resources, 4)), size)


def _tiff(file: BinaryIO, size: int) -> Parts:
    """Of a RAW, the sensor's data alone: editors make its previews anew."""
    wanted = {*_SHAPE_TAGS, *_STRIPS, *_TILES, _ORIENTATION, _PROFILE, _DNG_VERSION}
    first, *others = tiff_directories(file, wanted)
    tags = max(first, *others, {}, key=lambda tags: sum(n for _, n in _segments(tags)))
    segments = _segments(tags)
    is_raw = _DNG_VERSION in first or tags.get(_COLOURS) == (_CFA,) or read_at(file, 8, 2) == b"CR"
    if max(map(sum, segments)) > size or sum(length for _, length in segments) > size:
        raise ValueError("cut short")
    yield repr([*map(tags.get, _SHAPE_TAGS), first.get(_ORIENTATION, (1,))]).encode()
    yield _look(b"", bytes(first.get(_PROFILE, ())))
    if is_raw:
        for start, length in segments[:: -(-len(segments) // _RAW_BLOCKS)]:
            yield from _samples(file, start, start + length, _RAW_BLOCKS // len(segments) or 1)
        return
    # Any of the pages may be the one that is shown.
    for start, length in (segment for page in (first, *others) for segment in _segments(page)):
        yield from _span(file, start, start + length)


def _segments(tags: dict[int, tuple[int, ...]]) -> list[tuple[int, int]]:
    starts, lengths = (tags.get(tag, ()) for tag in (_STRIPS if _STRIPS[0] in tags else _TILES))
    return list(zip(starts, lengths, strict=True))


def _raw(file: BinaryIO, size: int) -> Parts:
    """Metadata comes first in these files, and the sensor's data last."""
    if size < 1.25 * _RAW_TAIL:
        return _whole(file, size)
    return _samples(file, size - _RAW_TAIL, size, _RAW_BLOCKS)


def _samples(file: BinaryIO, start: int, end: int, count: int) -> Parts:
    for place in range(start, end, max(-(-(end - start) // count), _RAW_BLOCK)):
        yield from _span(file, place, min(place + _RAW_BLOCK, end))


def _heif(file: BinaryIO, size: int) -> Parts:
    """Every item but EXIF and XMP, and their properties: turns, crops and colours."""
    start, end = boxes(file, 0, size)[b"meta"]
    meta = boxes(file, start + 4, end)
    yield from _span(file, *boxes(file, *meta[b"iprp"])[b"ipco"])
    for start, end in picture_extents(file, meta):
        yield from _span(file, start, end)


def _coded_boxes(file: BinaryIO, size: int) -> Parts:
    for name, start, end in each_box(file, 0, size):
        if name in _CODED_BOXES:
            yield from _span(file, start, end)


_PARTS: dict[str, Callable[[BinaryIO, int], Parts]] = {
    "JPEG": _jpeg,
    "PNG": _png,
    "WebP": _webp,
    "PSD": _psd,
    "TIFF": _tiff,
    "RAW": _raw,
    "HEIF": _heif,
    "AVIF": _heif,
    "JPEG 2000": _coded_boxes,
    "JPEG XL": _coded_boxes,
}
