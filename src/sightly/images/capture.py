"""When, with which camera and at what exposure a picture was taken, from its EXIF."""

import io
import math
import mmap
import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from PIL import ExifTags, Image

from sightly.images.formats import HEAD_BYTES, format_of

Tag = ExifTags.Base

_REACH = 1 << 20  # EXIF lies this near to a file's start, or in a few formats to its end
_AUTO_BRACKET = 2
_TIFF_HEADER = re.compile(rb"II\*\0..\0\0|MM\0\*\0\0", re.DOTALL)


class Capture(NamedTuple):
    time: float | None = None  # seconds since 1970 by the camera's clock, in no time zone
    model: str = ""
    serial: str = ""
    shutter: float = 0  # seconds
    exposure: float | None = None  # in stops, from shutter, aperture and ISO; higher is brighter
    bias: float | None = None  # exposure compensation, in stops
    is_bracketed: bool = False


def read_capture(source: str | bytes) -> Capture:
    """What a file, given by its path or content, says. What is missing or broken is left out."""
    tags: dict[int, Any] = {}
    with suppress(Exception):  # Broken EXIF raises errors of every kind, and stops no viewer.
        if isinstance(source, bytes):
            _read_tags(io.BytesIO(source), source, tags)
        elif Path(source).is_file():
            with (
                Path(source).open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                _read_tags(file, content, tags)
    shutter = max(0, _number(tags.get(Tag.ExposureTime)) or 0)
    aperture, iso = (_number(tags.get(tag)) or 1 for tag in (Tag.FNumber, Tag.ISOSpeedRatings))
    return Capture(
        _time(tags),
        _text(tags.get(Tag.Model)),
        _text(tags.get(Tag.BodySerialNumber)),
        shutter,
        math.log2(shutter) + math.log2(abs(iso)) - 2 * math.log2(abs(aperture))
        if shutter
        else None,
        _number(tags.get(Tag.ExposureBiasValue)),
        tags.get(Tag.ExposureMode) == _AUTO_BRACKET,
    )


def _read_tags(file: BinaryIO, content: bytes | mmap.mmap, tags: dict[int, Any]) -> None:
    kind = format_of(content[:HEAD_BYTES])
    if kind == "TIFF":
        exif = Image.Exif()
        exif.load_from_fp(file)
        tags.update({**exif, **exif.get_ifd(ExifTags.IFD.Exif)})
        return
    if kind == "RAW" and (order := content[:2]) in (b"II", b"MM"):  # TIFF but for its signature
        _add_block((b"II*\0" if order == b"II" else b"MM\0*") + content[4:_REACH], tags)
        return
    # Every other format wraps its EXIF, a small TIFF, in a box of its own. Canon's CR3 has one
    # for the camera and one for the exposure. A JPEG's end may hold other pictures.
    for start in (0,) if kind == "JPEG" or len(content) < _REACH else (0, len(content) - _REACH):
        part = content[start : start + _REACH]
        for header in islice(_TIFF_HEADER.finditer(part), 4):
            _add_block(part[header.start() :], tags)
            if Tag.DateTimeOriginal in tags:
                return


def _add_block(block: bytes, tags: dict[int, Any]) -> None:
    exif = Image.Exif()
    exif.load(block)
    tags.update({**exif, **exif.get_ifd(ExifTags.IFD.Exif)})


def _time(tags: dict[int, Any]) -> float | None:
    fields = re.findall("[0-9]{1,4}", _text(tags.get(Tag.DateTimeOriginal)))
    fraction = re.match("[0-9]{0,6}", _text(tags.get(Tag.SubsecTimeOriginal)))
    try:
        year, month, day, hour, minute, second = map(int, fields[:6])
        taken = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        return None
    return taken.timestamp() + float(f"0.{fraction[0] if fraction else ''}")


def _text(value: object) -> str:
    return "" if value is None else str(value).partition("\0")[0].strip()


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, IndexError, ZeroDivisionError):
        number = float(value[0] if isinstance(value, tuple) else value)
        return number if math.isfinite(number) else None
    return None
