"""Hands a file to the decoder for its content, and words what goes wrong."""

import io
import re
import struct
from contextlib import suppress
from importlib import import_module
from typing import BinaryIO

from PIL import Image, ImageFile

from sightly.errors import ImageError
from sightly.images.colour import CodedSpace
from sightly.images.formats import HEAD_BYTES, format_of
from sightly.images.limits import MAX_MISSING_SHARE, MEMORY, check_file_size, count_pixels
from sightly.images.stored import Stored, described_by, load_whole

# Pillow's plug-ins are called by name, not through Image.open. That would try every plug-in,
# even EPS's, which runs Ghostscript, and would apply a limit of pixels that is not Sightly's to
# change. Beside each: the bytes of memory that decoding takes for a pixel.
_PLUGINS = {
    "WebP": ("WebP", 16),
    "AVIF": ("Avif", 16),
    "GIF": ("Gif", 4),
    "BMP": ("Bmp", 4),
    "JPEG 2000": ("Jpeg2K", 24),
    "PNM": ("Ppm", 4),
}
_COPIES_HELD = {"JPEG": 1, "PNG": 3, "WebP": 2, "AVIF": 2, "HEIF": 2, "PSD": 1}  # of the file
# In these, zeros in place of the last bytes spoil no more than the last few pixels.
_MAY_BE_PADDED = ("WebP", "AVIF", "HEIF", "GIF", "BMP", "PNM", "PSD")
_MAX_PADDING = 256
_ENDED_EARLY = re.compile("truncat|end of file|not enough|insufficient|failed to read", re.I)
_NOT_PICTURES = {
    rb"\0+\Z": "it begins with nothing but zeros",
    rb"(?i)\s*<(!doctype html|html|head)": "it is a web page",
    rb"version https://git-lfs": "it is a Git LFS pointer",
    rb"%PDF|%!PS": "it is a PDF or PostScript document",
    rb"(?s)....ftyp": "it is a video",
}


def read_file(file: BinaryIO, size: int, min_side: int | None) -> Stored:
    """Decode the `size` bytes of `file`; a JPEG, HEIF or RAW at no less than `min_side` pixels."""
    check_file_size(size)
    head = file.read(HEAD_BYTES)
    file.seek(0)
    kind = format_of(head)
    if kind is None:
        guesses = (guess for start, guess in _NOT_PICTURES.items() if re.match(start, head))
        raise ImageError(f"not a picture: {next(guesses, 'its content is in no known format')}")
    MEMORY.claim(_COPIES_HELD.get(kind, 0) * size)
    try:
        return _read(kind, file, size, min_side)
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # Decoders raise errors of every kind on a broken file.
        failure = _explained(error, kind, is_cut=kind == "WebP" and _riff_size(head) > size)
        if kind in _MAY_BE_PADDED and str(failure).startswith("truncated"):
            with suppress(Exception):
                return _read_padded(kind, file, size, min_side)
        raise failure from error


def _read_padded(kind: str, file: BinaryIO, size: int, min_side: int | None) -> Stored:
    MEMORY.claim(2 * size)
    file.seek(0)
    data = file.read() + bytes(min(_MAX_PADDING, int(MAX_MISSING_SHARE * size)))
    if data[8:16] == b"WEBPVP8 " and _riff_size(data) <= len(data):
        # Zeros may take more bytes to decode than those that they stand for.
        data += bytes(_MAX_PADDING + len(data) % 2)
        sizes = struct.pack("<I8sI", len(data) - 8, data[8:16], len(data) - 20)
        data = data[:4] + sizes + data[20:]
    return _read(kind, io.BytesIO(data), len(data), min_side)


def _explained(error: Exception, kind: str, is_cut: bool) -> ImageError:
    if isinstance(error, OSError) and error.strerror:
        return ImageError(f"cannot read: {error.strerror}")
    if isinstance(error, Image.DecompressionBombError):
        return ImageError(f"too large for Pillow's {kind} decoder: {error}")
    if is_cut or isinstance(error, EOFError) or _ENDED_EARLY.search(str(error)):
        return ImageError(f"truncated {kind}: the file ends before the picture does")
    if "not identified" in str(error):
        return ImageError(f"truncated or damaged {kind}: its header cannot be read")
    return ImageError(f"damaged or unsupported {kind}: {' '.join(str(error).split())}")


def _riff_size(head: bytes) -> int:
    return 8 + int.from_bytes(head[4:8], "little")


def _read(kind: str, file: BinaryIO, size: int, min_side: int | None) -> Stored:
    # Each decoder is imported when its first file comes, to start quickly.
    if kind == "JPEG":
        from sightly.images.jpeg import read_jpeg

        return read_jpeg(file.read(), min_side)
    if kind == "TIFF":
        from sightly.images.tiff import read_tiff

        return read_tiff(file, size, min_side)
    if kind == "RAW":
        from sightly.images.raw import read_raw

        return read_raw(file, size, min_side)
    if kind == "HEIF":
        from sightly.images.heif import read_heif

        return read_heif(file, size, min_side)
    if kind == "PNG":
        from sightly.images.png import read_png

        return read_png(file.read())
    if kind == "PSD":
        from sightly.images.psd import read_psd

        return read_psd(file)
    if kind == "JPEG XL":
        from sightly.images.jxl import read_jxl

        return read_jxl(file, size)
    if kind in ("OpenEXR", "Radiance"):
        from sightly.images.deep import read_linear

        return read_linear(file, "exr" if kind == "OpenEXR" else "hdr")
    return _read_with_plugin(kind, file)


def _read_with_plugin(kind: str, file: BinaryIO) -> Stored:
    plugin, bytes_per_pixel = _PLUGINS[kind]
    module = import_module(f"PIL.{plugin}ImagePlugin")
    image: ImageFile.ImageFile = getattr(module, f"{plugin}ImageFile")(file)
    MEMORY.claim(bytes_per_pixel * count_pixels(image.size))
    load_whole(image)
    if kind == "BMP" and image.mode == "RGBA" and not image.getbbox():
        image.putalpha(255)  # Many programs leave the fourth byte zero, and mean nothing by it.
    stored = described_by(image)
    if kind == "AVIF" and stored.profile is None:
        return Stored(image, stored.orientation, _avif_colour_space(file))
    return stored


def _avif_colour_space(file: BinaryIO) -> CodedSpace | None:
    # Pillow does not report the NCLX box. The picture's own comes before a gain map's.
    file.seek(0)
    box = re.search(rb"colrnclx(....)", file.read(1 << 16), re.DOTALL)
    return CodedSpace(*struct.unpack(">HH", box[1])) if box else None
