"""A PIL image that the caller has opened, and perhaps worked on."""

import io
import threading
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import ExifTags, Image, ImageFile

from sightly.errors import ImageError
from sightly.forks import PerProcess
from sightly.images.jpeg import read_jpeg
from sightly.images.limits import count_pixels
from sightly.images.read import read_file
from sightly.images.stored import TRANSPOSITIONS, Stored, described_by

# A caller may pass one unloaded image twice, and Pillow cannot load it in two threads at once.
_LOCKS = PerProcess(lambda: [threading.Lock() for _ in range(61)])
# Loading would miss damage, depth and colours, and give a RAW's thumbnail.
_READ_AGAIN = ("JPEG", "MPO", "PNG", "AVIF", "TIFF", "PSD")
_COMPARED_SIZE = (16, 16)


def read_image(image: Image.Image, min_side: int | None) -> Stored:
    count_pixels(image.size)
    with _LOCKS()[id(image) % len(_LOCKS())]:
        try:
            if (data := undecoded_file(image)) is None:
                image.load()
                stored = described_by(image)
                return replace(stored, orientation=1) if _was_turned(stored) else stored
        except MemoryError:
            raise
        except Exception as error:  # Decoders raise errors of every kind on a broken file.
            raise ImageError(f"the PIL image cannot be loaded: {error}") from error
    return read_file(io.BytesIO(data), len(data), min_side)


def undecoded_file(image: Image.Image) -> bytes | None:
    """The bytes behind an image that is fresh from Image.open, if they say more than it does."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile or image.fp is None:
        return None
    if image.format not in _READ_AGAIN or image.tell() or image.decoderconfig:
        return None
    position = image.fp.tell()
    image.fp.seek(0)
    data = image.fp.read()
    image.fp.seek(position)
    return data


def _was_turned(stored: Stored) -> bool:
    """`rotate` and `transpose` pass the orientation tag on, just as `convert` and `resize` do."""
    image = stored.image
    if stored.orientation == 1 or isinstance(image, ImageFile.ImageFile):
        return False
    # Without a word from EXIF: sensors are wider than tall, so their pixels are stored that way.
    stored_tall = False
    with suppress(Exception):  # Broken EXIF raises errors of every kind.
        exif = image.getexif()
        if (turned := _turned_from_thumbnail(stored, exif)) is not None:
            return turned
    with suppress(Exception):
        stated = image.getexif().get_ifd(ExifTags.IFD.Exif)
        stored_tall = stated[ExifTags.Base.ExifImageHeight] > stated[ExifTags.Base.ExifImageWidth]
    is_sideways = stored.orientation >= 5 and image.width != image.height
    return is_sideways and (image.height > image.width) != stored_tall


def _turned_from_thumbnail(stored: Stored, exif: Image.Exif) -> bool | None:
    """EXIF's thumbnail is stored as the pixels were. None if it resembles them neither way."""
    tags = exif.get_ifd(ExifTags.IFD.IFD1)
    start, length = tags[ExifTags.Base.JpegIFOffset], tags[ExifTags.Base.JpegIFByteCount]
    data = stored.image.info["exif"].removeprefix(b"Exif\0\0")[start : start + length]
    thumbnail, picture = (
        image.resize(_COMPARED_SIZE, Image.Resampling.BOX).convert("L")
        for image in (read_jpeg(data, _COMPARED_SIZE[0]).image, stored.image)
    )
    with np.errstate(all="ignore"):
        as_stored, upright = (
            np.corrcoef(np.asarray(picture).ravel(), np.asarray(other).ravel())[0, 1]
            for other in (thumbnail, thumbnail.transpose(TRANSPOSITIONS[stored.orientation]))
        )
    return bool(upright > as_stored) if max(as_stored, upright) > 0.6 else None
