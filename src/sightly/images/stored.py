"""A picture as its file holds it, with what it takes to show it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, cast

from PIL import ExifTags, Image, ImageFile

from sightly.images.colour import ADOBE_RGB, CodedSpace, Profile

TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True, slots=True)
class Stored:
    image: Image.Image
    orientation: int = 1  # as EXIF counts them
    profile: Profile = None
    full_size: tuple[int, int] | None = None  # before turning, if `image` is a reduced copy


def described_by(image: Image.Image) -> Stored:
    """`image` with the orientation and profile that it states."""
    orientation, profile = 1, profile_in(image.info)
    # Broken EXIF is common, raises errors of every kind, and stops no viewer.
    with suppress(Exception):
        exif = image.getexif()
        if (stated := exif.get(ExifTags.Base.Orientation, 1)) in range(1, 9):
            orientation = int(stated)
        if profile is None and _names_adobe_rgb(image, exif):
            profile = ADOBE_RGB
    return Stored(image, orientation, profile)


def profile_in(info: dict[Any, Any]) -> Profile:
    if isinstance(icc := info.get("icc_profile"), bytes) and icc:
        return icc
    if nclx := info.get("nclx_profile"):
        return CodedSpace(nclx["color_primaries"], nclx["transfer_characteristics"])
    return None


def _names_adobe_rgb(header: Image.Image, exif: Image.Exif) -> bool:
    # A camera set to Adobe RGB embeds no profile: it marks the file as a "DCF option file".
    return (
        b"R03\0" in (header.info.get("exif") or b"")  # spares most files the parsing below
        and exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) != 1
        and exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03"
    )


def reduction(size: tuple[int, int], min_side: int | None) -> int:
    """The largest power of two that `size` can be divided by, rounding up, and keep `min_side`."""
    side, factor = min(size), 1
    while min_side and 2 * factor <= side and -(-side // (2 * factor)) >= min_side:
        factor *= 2
    return factor


def load_whole(image: ImageFile.ImageFile) -> None:
    """Load `image`, and fail if it is cut short, even where Pillow was told to put up with that."""
    if ImageFile.LOAD_TRUNCATED_IMAGES and image.fp is not None:
        if image.format != "JPEG2000":
            image.fp = cast(IO[bytes], _FailingAtEnd(image.fp))
        else:  # its decoder reads past a sound file's end
            image.fp.seek(-2, os.SEEK_END)
            if image.fp.read() != b"\xff\xd9":
                raise EOFError
    image.load()


class _FailingAtEnd:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, position = file, file.tell()
        self._size = file.seek(0, os.SEEK_END)
        file.seek(position)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        if size >= 0 and self._file.tell() >= self._size:  # Pillow asks for no more than is left
            raise EOFError
        return self._file.read(size)
