"""Puts stars inside the content of a JPEG or DNG, which is where Lightroom looks for theirs."""

import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

from lxml import etree

from sightly.curate.sidecar import is_proprietary_raw, with_properties
from sightly.errors import ImageError
from sightly.images import xmp
from sightly.images.formats import HEAD_BYTES, format_of, suffix_of

_XMP_SEGMENT = b"http://ns.adobe.com/xap/1.0/\0"
_APP0, _APP1, _COMMENT, _SCAN = 0xE0, 0xE1, 0xFE, 0xDA
_XMP_TAG, _BYTES, _ENTRY = 700, 1, 12


def starred_copies(
    files: Mapping[str, Path], properties: dict[str, object]
) -> dict[str, Path | bytes]:
    """One shot's `files`, by their endings, with new content where that is to hold the stars."""
    copies: dict[str, Path | bytes] = dict(files)
    has_sidecar = any(suffix_of(ending) == "xmp" for ending in files)
    for ending, file in files.items():
        if (suffix := suffix_of(ending)) == "xmp":
            copies[ending] = with_properties(xmp.read_sidecar(file), properties)
        elif suffix in ("jpg", "jpeg", "dng"):
            copies[ending] = with_rating(file.read_bytes(), properties)
        elif not has_sidecar:
            name = ".xmp" if is_proprietary_raw(ending) else f"{ending}.xmp"
            copies[name] = with_properties(xmp.empty_sidecar(), properties)
    return copies


def with_rating(content: bytes, properties: dict[str, object]) -> bytes:
    """`content`, a JPEG or TIFF, with XMP `properties` set. Pixels and other metadata stay.

    Raises ImageError if its metadata is damaged.
    """
    embed = _in_jpeg if format_of(content[:HEAD_BYTES]) == "JPEG" else _in_tiff
    try:
        return embed(content, properties)
    except (struct.error, ValueError, StopIteration, etree.XMLSyntaxError) as error:
        raise ImageError("its metadata is damaged or too large to take stars") from error


def _packet(earlier: bytes, properties: dict[str, object]) -> bytes:
    earlier = earlier.strip(b"\0 \r\n")
    return with_properties(xmp.parse(earlier) if earlier else xmp.empty_sidecar(), properties)


def _segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment before the pixels."""
    start = 2
    while True:
        lead, marker, length = struct.unpack_from(">BBH", jpeg, start)
        if marker == _SCAN and lead == 0xFF:
            return
        if lead != 0xFF or marker == 0xFF:  # padding
            start += 1
            continue
        yield marker, start, start + 2 + length
        start += 2 + length


def _in_jpeg(jpeg: bytes, properties: dict[str, object]) -> bytes:
    content, earlier, place = bytearray(jpeg), b"", 2
    for marker, start, end in _segments(jpeg):
        body = jpeg[start + 4 : end]
        if marker == _APP1 and body.startswith(_XMP_SEGMENT):
            earlier = earlier or body.removeprefix(_XMP_SEGMENT)
            # Blanked, not cut out: other segments point past it to a preview or a gain map.
            content[start + 1], content[start + 4 : end] = _COMMENT, bytes(len(body))
        elif start == place and marker in (_APP0, _APP1):
            place = end
    body = _XMP_SEGMENT + _packet(earlier, properties)
    content[place:place] = struct.pack(">BBH", 0xFF, _APP1, 2 + len(body)) + body
    return bytes(content)


def _in_tiff(tiff: bytes, properties: dict[str, object]) -> bytes:
    """The first directory is written anew at the end, so that no other offset changes."""
    order = {b"II*\0": "<", b"MM\0*": ">"}.get(tiff[:4])
    if order is None:
        raise ValueError("no classic TIFF")
    (first,) = struct.unpack_from(order + "I", tiff, 4)
    (count,) = struct.unpack_from(order + "H", tiff, first)
    end = first + 2 + _ENTRY * count
    entries = {
        struct.unpack_from(order + "H", tiff, start)[0]: tiff[start : start + _ENTRY]
        for start in range(first + 2, end, _ENTRY)
    }
    size, start = struct.unpack(order + "4xII", entries.get(_XMP_TAG, bytes(_ENTRY)))
    packet = _packet(tiff[start : start + size], properties)
    content = bytearray(tiff)
    content[start : start + size] = bytes(size)
    entries[_XMP_TAG] = struct.pack(order + "HHII", _XMP_TAG, _BYTES, len(packet), _even(content))
    content += packet
    struct.pack_into(order + "I", content, 4, _even(content))
    content += struct.pack(order + "H", len(entries))
    content += b"".join(entries[tag] for tag in sorted(entries)) + tiff[end : end + 4]
    return bytes(content)


def _even(content: bytearray) -> int:
    """Pads `content` to the even length at which TIFF's values begin."""
    content += bytes(len(content) % 2)
    return len(content)
