"""What a JPEG's markers say, however odd the segments around them are."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

START, END = b"\xff\xd8", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_RESTARTS = range(0xD0, 0xD8)
_WITHOUT_LENGTH = (0x01, *_RESTARTS, 0xD8)
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE_FRAMES = (0xC2, 0xCA)
_END, _SCAN, _RESTART_INTERVAL = 0xD9, 0xDA, 0xDD
_TABLES = (0xC4, 0xCC, 0xDB, _RESTART_INTERVAL)
_JFIF, _APP1, _APP2, _ADOBE = 0xE0, 0xE1, 0xE2, 0xEE
_PLAIN_JFIF = b"JFIF\0\1\1\0\0\1\0\1\0\0"
_MAX_SEGMENTS = 100_000
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}


@dataclass(slots=True)
class Header:
    size: tuple[int, int] = (0, 0)
    mode: str = ""
    is_progressive: bool = False
    sampling: dict[int, tuple[int, int]] = field(default_factory=dict)  # by component
    info: dict[Any, Any] = field(default_factory=dict)  # metadata, under Pillow's names

    @property
    def unit(self) -> tuple[int, int]:
        """The pixels of a minimum coded unit."""
        across, down = zip(*self.sampling.values(), strict=True)
        return (8, 8) if len(across) == 1 else (8 * max(across), 8 * max(down))


def read_header(data: bytes) -> Header:
    header = Header()
    profile: dict[bytes, bytes] = {}
    for marker, content, _ in _segments(data):
        if marker == _SCAN and header.mode:
            header.info["icc_profile"] = b"".join(profile[number] for number in sorted(profile))
            return header
        if marker in _FRAMES:
            bits, height, width, count = struct.unpack_from(">BHHB", content)
            if bits != 8 or count not in _MODES:
                raise ValueError(f"{count} components of {bits} bits")
            header.size, header.mode = (width, height), _MODES[count]
            header.is_progressive = marker in _PROGRESSIVE_FRAMES
            header.sampling = {
                content[at]: divmod(content[at + 1], 16) for at in range(6, 6 + 3 * count, 3)
            }
        elif marker == _APP1 and content.startswith(b"Exif\0\0"):
            if len(exif := header.info.get("exif", b"")) < 1 << 20:  # it may go on in the next
                header.info["exif"] = exif + content[6:] if exif else content
        elif marker == _APP1 and content.startswith(b"http://ns.adobe.com/xap/1.0/\0"):
            header.info["xmp"] = content.partition(b"\0")[2]
        elif marker == _APP2 and content.startswith(b"ICC_PROFILE\0"):
            profile[content[12:13]] = content[14:]
    raise EOFError


@dataclass(frozen=True, slots=True)
class Bare:
    """The picture alone, without metadata, stray bytes, trailer or end marker."""

    data: bytes
    last_scan: int  # where its coded data starts
    has_every_scan: bool
    was_closed: bool


def bare_picture(data: bytes, header: Header) -> Bare:
    parts, last_scan, interval = [START], b"", 0
    # Each component's coefficients that no scan has brought to their last bit yet.
    unfinished = {(component, index) for component in header.sampling for index in range(64)}
    for marker, content, end in _segments(data):
        if marker == _JFIF and content.startswith(b"JFIF"):  # these two tell YCbCr from RGB
            parts.append(_segment(marker, _PLAIN_JFIF))
        elif marker == _ADOBE and content.startswith(b"Adobe") and len(content) >= 12:
            parts.append(_segment(marker, content[:12]))
        elif marker in _TABLES or marker in _FRAMES:
            parts.append(_segment(marker, content))
            interval = int.from_bytes(content) if marker == _RESTART_INTERVAL else interval
        elif marker == _SCAN:
            if not header.is_progressive:  # Some phones leave these unused fields zero.
                content = content[:-3] + b"\0\x3f\0"
            components, (first, last, bits) = content[1:-3:2], content[-3:]
            if not bits & 15:
                unfinished -= {(c, index) for c in components for index in range(first, last + 1)}
            is_interleaved = len(components) == len(header.sampling)
            restarts = (_units(header) - 1) // interval if interval else 0
            stop = _scan_end(data, end, restarts if is_interleaved or not interval else len(data))
            # Zeros would decode as picture. Two are put back, as real data may end with them.
            last_scan = data[end:stop]
            if len(trimmed := last_scan.rstrip(b"\0")) + 2 < len(last_scan):
                last_scan = trimmed + b"\0\0"
            parts += [_segment(marker, content), last_scan]
            if not unfinished or (is_interleaved and not header.is_progressive):
                unfinished.clear()
                break
    while parts[-1] is not last_scan:
        parts.pop()
    bare = b"".join(parts)
    return Bare(bare, len(bare) - len(last_scan), not unfinished, data.startswith(END, stop))


def _units(header: Header) -> int:
    (width, height), (across, down) = header.size, header.unit
    return -(-width // across) * -(-height // down)


def _scan_end(data: bytes, start: int, restarts: int) -> int:
    for count, found in enumerate(_MARKER.finditer(data, start)):
        if found[0][1] not in _RESTARTS or count == restarts:
            return found.start()
    return len(data)


def _segment(marker: int, content: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, 2 + len(content)) + content


def _segments(data: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Each marker with its content and where that ends. What lies between them is passed over."""
    position, count = len(START), 0
    while found := _MARKER.search(data, position):
        marker, position = found[0][1], found.end()
        if marker == _END:
            return
        if marker in _WITHOUT_LENGTH or marker < 0xC0:
            continue
        if (count := count + 1) > _MAX_SEGMENTS:
            raise ValueError(f"more than {_MAX_SEGMENTS:,} segments")
        start = position + 2
        position += max(2, int.from_bytes(data[position:start]))
        if position > len(data):
            return
        yield marker, data[start:position], position
