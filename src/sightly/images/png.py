"""PNG. Pillow gets the picture's own chunks alone, as it refuses large or faulty metadata."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from PIL.PngImagePlugin import PngImageFile

from sightly.images.colour import LINEAR_SRGB, CodedSpace, Profile, deep_light
from sightly.images.limits import MAX_MISSING_SHARE, MEMORY, count_pixels
from sightly.images.samples import stored_of_array
from sightly.images.stored import Stored, described_by, load_whole

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_SAMPLES_A_PIXEL = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS")  # beside IDAT
_METADATA_CHUNKS = (b"cICP", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"eXIf")
_ORIENTATION_TEXTS = (b"XML:com.adobe.xmp", b"Raw profile type exif")
_MAX_METADATA_BYTES = 16 << 20  # of one chunk, unpacked
_LINEAR_GAMMA = struct.pack(">I", 100_000)
_REPEAT_ROW_ABOVE = b"\2"


def read_png(data: bytes) -> Stored:
    chunks: dict[bytes, memoryview] = {}
    packed = bytearray()
    for name, content in _chunks(data):
        if name == b"IDAT":
            packed += content
        elif name in (b"tEXt", b"zTXt", b"iTXt"):
            if (keyword := bytes(content[:80]).partition(b"\0")[0]) in _ORIENTATION_TEXTS:
                chunks.setdefault(name + keyword, content)
        elif name in _PICTURE_CHUNKS or name in _METADATA_CHUNKS:
            chunks.setdefault(name, content)
    if not packed:
        raise EOFError
    width, height, depth, colour_type = struct.unpack_from(">IIBB", chunks[b"IHDR"])
    MEMORY.claim(4 * count_pixels((width, height)))
    try:
        image = _decoded(chunks, packed)
    except (OSError, EOFError):
        if chunks[b"IHDR"][12]:  # interlaced
            raise
        row_bytes = -(-width * depth * _SAMPLES_A_PIXEL[colour_type] // 8)
        packed = bytearray(_completed(packed, row_bytes, height))
        image = _decoded(chunks, packed)

    image.info.update(_metadata(chunks))
    stored = described_by(image)
    profile = _coded_space(chunks, depth, stored.profile) or stored.profile
    if depth == 16 and colour_type and deep_light(profile):  # Pillow keeps 16 bits of plain grey
        from sightly.images.deep import open_deep

        with open_deep(_plain_file(chunks, packed), "png") as deep:
            return replace(stored_of_array(deep.picture(), profile), orientation=stored.orientation)
    return replace(stored, profile=profile)


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    view, start = memoryview(data), len(_SIGNATURE)
    while start + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, start)
        if name == b"IEND" or not name.isalpha():
            return
        end = start + 8 + length
        if name in (b"IHDR", b"PLTE"):  # the picture's data has a checksum of its own
            if end + 4 > len(data):
                raise EOFError
            if zlib.crc32(view[start + 4 : end]) != int.from_bytes(view[end : end + 4]):
                raise ValueError(f"bad checksum of {name.decode()}")
        yield name, view[start + 8 : end]
        start = end + 4


def _plain_file(chunks: dict[bytes, memoryview], packed: bytearray) -> io.BytesIO:
    parts: list[Any] = [_SIGNATURE]
    kept = [(name, chunks[name]) for name in _PICTURE_CHUNKS if name in chunks]
    for name, content in (*kept, (b"IDAT", memoryview(packed)), (b"IEND", memoryview(b""))):
        checksum = zlib.crc32(content, zlib.crc32(name))
        parts += [len(content).to_bytes(4), name, content, checksum.to_bytes(4)]
    return io.BytesIO(b"".join(parts))


def _decoded(chunks: dict[bytes, memoryview], packed: bytearray) -> PngImageFile:
    file = _plain_file(chunks, packed)
    file.truncate(file.seek(-12, io.SEEK_END))  # without IEND, a lenient Pillow too meets the end
    file.seek(0)
    image = PngImageFile(file)
    load_whole(image)
    return image


def _completed(packed: bytearray, row_bytes: int, height: int) -> bytes:
    """The data of a file whose last rows are missing, with the row above in their place."""
    size = (1 + row_bytes) * height
    MEMORY.claim(5 * size)
    rows = zlib.decompressobj().decompress(packed, size)
    missing = size - len(rows)
    if missing > min(MAX_MISSING_SHARE * size, 4 * (1 + row_bytes)):
        raise EOFError
    whole_rows, rest = divmod(missing, 1 + row_bytes)
    filling = bytes(rest) + (_REPEAT_ROW_ABOVE + bytes(row_bytes)) * whole_rows
    return zlib.compress(rows + filling, 0)


def _metadata(chunks: dict[bytes, memoryview]) -> dict[Any, Any]:
    """What states orientation and colours, under Pillow's names."""
    info: dict[str, Any] = {}
    for name, content in chunks.items():
        text = bytes(content[:_MAX_METADATA_BYTES]).partition(b"\0")[2]
        with suppress(zlib.error, IndexError):
            if name == b"eXIf":
                info["exif"] = bytes(content)
            elif name == b"iCCP":
                info["icc_profile"] = _unpacked(text[1:])
            elif name.startswith(b"zTXt"):
                text = _unpacked(text[1:])
            elif name.startswith(b"iTXt"):
                body = text[2:].split(b"\0", 2)[2]  # after the language and the translated keyword
                text = _unpacked(body) if text[0] else body
            if keyword := name[4:]:
                info[keyword.decode()] = text.decode("latin-1")
    return info


def _unpacked(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data, _MAX_METADATA_BYTES)


def _coded_space(chunks: dict[bytes, memoryview], depth: int, icc: Profile) -> CodedSpace | None:
    if len(code := chunks.get(b"cICP", b"")) == 4:
        return CodedSpace(code[0], code[1])
    # Viewers disagree on a gamma that stands alone, as many programs write one by mistake.
    is_linear = (
        depth == 16 and b"cHRM" in chunks and bytes(chunks.get(b"gAMA", b"")) == _LINEAR_GAMMA
    )
    return LINEAR_SRGB if is_linear and icc is None and b"sRGB" not in chunks else None
