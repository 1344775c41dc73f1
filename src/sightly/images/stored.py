"""A picture as its file holds it, with what it takes to show it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, cast

from PIL import ExifTags, Image, ImageFile

from sightly.images.colour import ADOBE_RGB, CodedSpace, Profile


@dataclass(frozen=True, slots=True)
class Stored:
    image: Image.Image
    orientation: int = 1  # as EXIF counts them
    profile: Profile = None
    full_size: tuple[int, int] | None = None  # before turning, if `image` is a reduced copy


def described_by(header: Image.Image, pixels: Image.Image | None = None) -> Stored:
    """`pixels`, or else `header` itself, with the orientation and profile that `header` states."""
    orientation = 1
    profile: Profile = None
    if isinstance(icc := header.info.get("icc_profile"), bytes) and icc:
        profile = icc
    elif nclx := header.info.get("nclx_profile"):
        profile = CodedSpace(nclx["color_primaries"], nclx["transfer_characteristics"])
    # Broken EXIF is common, raises errors of every kind, and stops no viewer.
    with suppress(Exception):
        exif = header.getexif()
        if (stated := exif.get(ExifTags.Base.Orientation, 1)) in range(1, 9):
            orientation = int(stated)
        if profile is None and _names_adobe_rgb(header, exif):
            profile = ADOBE_RGB
    return Stored(header if pixels is None else pixels, orientation, profile, header.size)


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
        elif not image.fp.read().endswith(b"\xff\xd9"):  # its decoder reads past a sound file's end
            raise EOFError
    image.load()


class _FailingAtEnd:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        if size > 0 and not data:
            raise EOFError
        return data
