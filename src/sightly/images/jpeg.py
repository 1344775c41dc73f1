"""Decodes JPEG at reduced scale, and tells a whole picture from a damaged one.

Pillow hides libjpeg's warnings, which are the only sign that a file was cut short and closed
again, so the pixels come from simplejpeg, which raises them.
"""

import io
import re
from dataclasses import replace

import numpy as np
import simplejpeg
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from sightly.errors import ImageError
from sightly.images.jpeg_layout import END, Bare, Header, bare_picture, read_header
from sightly.images.limits import MAX_MISSING_SHARE, MEMORY, count_pixels
from sightly.images.stored import Stored, described_by, reduction

_MAX_SCALE = 8
_HOLE = bytes(2048)  # what a lost disk block leaves; compressed detail never looks like it
_PROBED_BYTES = 64
_TRUNCATED = "truncated JPEG: the file ends before the picture does"


def read_jpeg(data: bytes, min_side: int | None) -> Stored:
    header = read_header(data)
    pixels = count_pixels(header.size)
    scale = min(_MAX_SCALE, reduction(header.size, min_side))
    # A progressive file keeps every coefficient until its last scan, whatever the scale.
    coefficients = 2 * len(header.sampling) * pixels if header.is_progressive else 0
    MEMORY.claim(coefficients + 8 * pixels // scale**2)
    try:
        image = _decode_strictly(data, header, scale)
    except ValueError:
        MEMORY.claim(4 * len(data))
        image = _decode_if_harmless(bare_picture(data, header), header, scale)
    image.info = header.info
    return replace(described_by(image), full_size=header.size)


def _decode_strictly(data: bytes, header: Header, scale: int) -> Image.Image:
    width, height = (-(-side // scale) for side in header.size)
    space = "GRAY" if header.mode == "L" else header.mode
    smallest = {"min_width": width, "min_height": height} if scale > 1 else {}
    samples = simplejpeg.decode_jpeg(data, space, strict=True, **smallest)
    layout = "CMYK;I" if header.mode == "CMYK" else header.mode  # Adobe stores inks inverted
    return Image.frombytes(header.mode, samples.shape[1::-1], samples, "raw", layout)


def _decode_leniently(data: bytes, scale: int) -> Image.Image:
    image = JpegImageFile(io.BytesIO(data + END))
    image.draft(None, (image.width // scale, image.height // scale))
    image.load()
    return image


def _decode_if_harmless(bare: Bare, header: Header, scale: int) -> Image.Image:
    """Many cameras write stray bytes or odd fields. Only damage to the picture is an error."""
    if not bare.has_every_scan:
        raise ImageError(_TRUNCATED)
    try:
        return _decode_strictly(bare.data + END, header, scale)
    except ValueError as error:
        complaint = str(error)
    is_cut = re.search("premature end|0xd9 instead of RST", complaint, re.IGNORECASE)
    if not is_cut and re.search("bad (Huffman|arith)|of RST|before marker 0xd[0-7]", complaint):
        # Padding before a restart marker is harmless, but damage leaves the same complaint.
        padding = re.search(r"(\d+) extraneous", complaint)
        if not padding or int(padding[1]) > 8:
            raise ImageError(f"damaged JPEG: {complaint}")
    if not is_cut and _HOLE in bare.data:
        raise ImageError("damaged JPEG: part of its data is blank")

    image = _decode_leniently(bare.data, scale)
    # libjpeg reports its first complaint only, so a harmless one may have hidden a cut.
    may_be_cut = not bare.was_closed or _ends_in_grey(image)
    if is_cut or (may_be_cut and "before marker 0xd9" not in complaint):
        _fill_in_the_end(image, bare, header, scale)
    return image


def _ends_in_grey(image: Image.Image) -> bool:
    """libjpeg leaves the blocks that it has no data for an exact mid-grey."""
    width, height = image.size
    corner = np.asarray(image.crop((max(0, width - 8), height - 1, width, height)))
    return bool((corner == (127 if image.mode == "CMYK" else 128)).all())


def _fill_in_the_end(image: Image.Image, bare: Bare, header: Header, scale: int) -> None:
    """Raise unless the data reaches the last row of blocks, and nearly all of the picture.

    It reaches as far as the picture changes when its last bytes are taken away.
    """
    (width, height), (across, down) = header.size, header.unit
    MEMORY.claim((4 + 2 * len(header.sampling) * header.is_progressive) * width * height)
    top = (height - 1) // down * down
    shorter = bare.data[: max(bare.last_scan, len(bare.data) - _PROBED_BYTES)]
    bottom = (0, max(top, height - 4), width, height)
    whole, short = (
        np.array(_decode_leniently(d, 1).crop(bottom).convert("RGB")) for d in (bare.data, shorter)
    )
    changed = np.flatnonzero((whole != short).any(axis=(0, 2)))
    if not changed.size:
        raise ImageError(_TRUNCATED)
    left = int(max(0, changed[-1] - 1) // across * across)  # colour bleeds into the next pixel
    if (width - left - across / 2) * down > MAX_MISSING_SHARE * width * height:
        raise ImageError(_TRUNCATED)
    if top and not header.is_progressive:  # whose earlier scans have filled it in
        left, top = left // scale, top // scale
        above = image.crop((left, top - 1, image.width, top))
        image.paste(above.resize((above.width, image.height - top)), (left, top))
