"""Reads a tar as a stream. The standard library takes ten times as long over each header."""

import bz2
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from sightly.errors import SightlyError

BLOCK = 512
END = bytes(2 * BLOCK)
_COMPRESSED: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip, b"BZh": bz2, b"\xfd7z": lzma}
_MAX_EXTENSION = 1 << 20
_EXTENSIONS, _FILES, _WITHOUT_DATA = b"xXgLK", b"0\x007", b"123456"
_PAX_FIELD = re.compile(rb"(?:^|\n)\d+ (path|size)=([^\n]*)")


class Member(NamedTuple):
    name: str
    size: int
    kind: int  # the header's type byte
    header: bytes  # as it stands, with its extensions

    @property
    def is_file(self) -> bool:
        return self.kind in _FILES

    @property
    def is_folder(self) -> bool:
        return self.kind == ord("5") or self.name.endswith("/")


class TarReader:
    """Iterate for the members, and `read` the current one's data. Raises SightlyError at damage."""

    def __init__(self, file: Any, *, may_seek: bool) -> None:
        start = file.read(3)
        module = _COMPRESSED.get(start)
        if may_seek:
            file.seek(0)
        else:
            file = _Unread(start, file)
        self._file = module.open(file) if module else file
        self._may_seek = may_seek and not module
        self._left = self._offset = 0

    def __iter__(self) -> Iterator[Member]:
        header, fields = b"", dict[bytes, bytes]()
        while (block := self._exactly(BLOCK, "truncated header")) != END[:BLOCK]:
            header, kind, size = header + block, block[156], self._checked_size(block)
            if kind in _EXTENSIONS:
                if len(header) + size > _MAX_EXTENSION:
                    raise self._damage("a header is too long")
                header += (data := self._exactly(size + -size % BLOCK))
                if kind == ord("L"):
                    fields[b"path"] = data.partition(b"\0")[0]
                elif kind in b"xX":
                    fields.update(_PAX_FIELD.findall(data))
                continue
            name = block[:100].partition(b"\0")[0]
            if block[345] and block[257:263] == b"ustar\0":
                name = block[345:500].partition(b"\0")[0] + b"/" + name
            self._left = size = 0 if kind in _WITHOUT_DATA else int(fields.get(b"size", size))
            name = fields.get(b"path", name).removeprefix(b"./")
            yield Member(os.fsdecode(name), size, kind, header)
            self._skip(self._left + -size % BLOCK)
            header, fields = b"", {}

    def read(self, most: int | None = None) -> bytes:
        size = self._left if most is None else min(most, self._left)
        self._left -= size
        return self._exactly(size)

    def _checked_size(self, block: bytes) -> int:
        try:
            field, stated = block[124:136], int(block[148:156].strip(b" \0"), 8)
            size = (
                int.from_bytes(field[1:]) if field[0] & 128 else int(field.strip(b" \0") or b"0", 8)
            )
        except ValueError:
            raise self._damage("invalid header") from None
        # Adler's lower half is the sum of the bytes. The checksum's own field counts as spaces.
        total = (zlib.adler32(block) & 0xFFFF) - 1 - sum(block[148:156]) + 8 * 32
        if (total - stated) % 65521 or size < 0:
            raise self._damage("bad checksum")
        return size

    def _exactly(self, size: int, cause: str = "unexpected end of data") -> bytes:
        try:
            data: bytes = self._file.read(size)
        except EOFError:
            data = b""
        if len(data) < size:
            raise self._damage(cause)
        self._offset += size
        return data

    def _skip(self, size: int) -> None:
        if self._may_seek:
            self._offset = self._file.seek(size, os.SEEK_CUR)
            return
        for start in range(0, size, _MAX_EXTENSION):
            self._exactly(min(_MAX_EXTENSION, size - start))

    def _damage(self, cause: str) -> SightlyError:
        return SightlyError(f"truncated or damaged tar: {cause} at byte {self._offset:,}")


class _Unread:
    """A stream with its first bytes put back."""

    def __init__(self, start: bytes, file: Any) -> None:
        self._start, self._file = start, file

    def read(self, size: int) -> bytes:
        data, self._start = self._start[:size], self._start[size:]
        while len(data) < size and (more := self._file.read(size - len(data))):
            data += more
        return data


def entry(name: str, content: bytes) -> bytes:
    """A whole member, to be written into a tar."""
    encoded = os.fsencode(name)
    long_name = _entry(b"././@LongLink", encoded + b"\0", b"L") if len(encoded) > 100 else b""
    return long_name + _entry(encoded[:100], content, b"0")


def _entry(name: bytes, content: bytes, kind: bytes) -> bytes:
    numbers = b"0000644\0" + b"0000000\0" * 2 + b"%011o\0" % len(content) + b"0" * 11 + b"\0"
    before, after = name.ljust(100, b"\0") + numbers, kind.ljust(101, b"\0") + b"ustar  \0"
    checksum = (zlib.adler32(before + after) & 0xFFFF) - 1 + 8 * 32
    header = (before + b"%06o\0 " % checksum + after).ljust(BLOCK, b"\0")
    return header + content + bytes(-len(content) % BLOCK)
