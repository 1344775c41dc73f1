"""HEIF, as phones write it: the primary picture, reduced on its way out of the decoder."""

from typing import BinaryIO, cast

import numpy as np
from PIL import Image
from pillow_heif.as_plugin import HeifImageFile
from pillow_heif.heif import HeifImage, open_heif

from sightly.images.boxes import boxes
from sightly.images.colour import deep_light
from sightly.images.limits import MEMORY, count_pixels
from sightly.images.samples import stored_of_array
from sightly.images.stored import Stored, profile_in, reduction

_BAND_ROWS = 16  # of the reduced picture


def read_heif(file: BinaryIO, size: int, min_side: int | None) -> Stored:
    # libheif paints over what is missing from the coded picture, with no error.
    if any(name == b"mdat" and end > size for name, _, end in boxes(file, size)):
        raise EOFError
    primary = _primary(file)
    pixels, profile = count_pixels(primary.size), profile_in(primary.info)
    # libheif applies the container's rotation. The EXIF tag only repeats it.
    if primary.info["bit_depth"] != 8 and deep_light(profile):
        MEMORY.claim(18 * pixels)
        deep = _primary(file, convert_hdr_to_8bit=False)
        return stored_of_array(np.asarray(deep), profile, premultiplied=deep.premultiplied_alpha)
    image = _preview(file, primary, smallest_preview(min_side)) if min_side else None
    if image is None:
        MEMORY.claim(16 * pixels)
        primary.load()
        factor = reduction(primary.size, min_side)
        is_plain = primary.mode == "RGB"  # transparency is flattened before it is reduced
        image = _reduced(primary, factor) if is_plain else primary.to_pillow()
    return Stored(image, profile=profile, full_size=primary.size)


def smallest_preview(min_side: int) -> int:
    """A preview is compressed hard for its size, and models notice that unless it is halved once
    more. Below 800 pixels, even `fast` does."""
    return max(2 * min_side, 800)


def _primary(file: BinaryIO, convert_hdr_to_8bit: bool = True) -> HeifImage:
    heif = open_heif(file, convert_hdr_to_8bit)
    return heif[heif.primary_index]


def _preview(file: BinaryIO, primary: HeifImage, min_side: int) -> Image.Image | None:
    """A preview that the container binds to the picture, with its shape, crop, turn and colours."""
    long_side = max(cast(list[int], primary.info["thumbnails"]), default=0)
    if not min_side <= long_side < max(primary.size):
        return None
    MEMORY.claim(16 * long_side**2)
    file.seek(0)
    image = HeifImageFile(file)
    if image.draft(None, (min_side, min_side)) is None:
        return None
    image.load()
    return image


def _reduced(picture: HeifImage, factor: int) -> Image.Image:
    """Band by band, which stays in the cache and spares a full-size copy."""
    (width, height), stride, samples = picture.size, picture.stride, memoryview(picture.data)
    image = Image.new("RGB", (-(-width // factor), -(-height // factor)), None)
    for top in range(0, height, _BAND_ROWS * factor):
        size = width, min(_BAND_ROWS * factor, height - top)
        band = Image.frombytes("RGB", size, samples[top * stride :], "raw", "RGB", stride)
        image.paste(band.reduce(factor), (0, top // factor))
    return image
