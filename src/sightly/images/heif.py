"""HEIF, as phones write it: the primary picture, reduced on its way out of the decoder."""

import struct
from typing import BinaryIO

from PIL import Image
from pillow_heif.heif import HeifImage, open_heif

from sightly.images.limits import MEMORY, count_pixels
from sightly.images.stored import Stored, described_by, reduction

_BAND_ROWS = 16  # of the reduced picture


def read_heif(file: BinaryIO, size: int, min_side: int | None) -> Stored:
    _require_whole_media_box(file, size)
    heif = open_heif(file)
    primary = heif[heif.primary_index]
    MEMORY.claim(16 * count_pixels(primary.size))
    primary.load()
    factor = reduction(primary.size, min_side)
    is_plain = primary.mode == "RGB"  # transparency is flattened before it is reduced
    image = _reduced(primary, factor) if is_plain else primary.to_pillow()
    # libheif applies the container's rotation. The EXIF tag only repeats it.
    return Stored(image, profile=described_by(image).profile, full_size=primary.size)


def _reduced(picture: HeifImage, factor: int) -> Image.Image:
    """Band by band, which stays in the cache and spares a full-size copy."""
    (width, height), stride, samples = picture.size, picture.stride, memoryview(picture.data)
    image = Image.new("RGB", (-(-width // factor), -(-height // factor)), None)
    image.info.update(picture.info)
    for top in range(0, height, _BAND_ROWS * factor):
        size = width, min(_BAND_ROWS * factor, height - top)
        band = Image.frombytes("RGB", size, samples[top * stride :], "raw", "RGB", stride)
        image.paste(band.reduce(factor), (0, top // factor))
    return image


def _require_whole_media_box(file: BinaryIO, size: int) -> None:
    """libheif paints over what is missing from the coded picture, with no error."""
    start = 0
    while start + 16 <= size:
        file.seek(start)
        length, name, long_length = struct.unpack(">I4sQ", file.read(16))
        length = long_length if length == 1 else length
        if name == b"mdat" and start + length > size:
            raise EOFError
        if length < 8:  # zero stands for the rest of the file
            break
        start += length
    file.seek(0)
