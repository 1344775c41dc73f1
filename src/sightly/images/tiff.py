"""TIFF, which is also the wrapper of most camera RAW."""

import io
import struct
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from PIL import Image, TiffTags
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

from sightly.errors import ImageError
from sightly.images.limits import MEMORY, count_pixels
from sightly.images.raw import read_raw
from sightly.images.samples import CHANNELS, ColourModel, stored_of_samples
from sightly.images.stored import Stored, described_by, load_whole

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _PALETTE, _INKS, _CIE_LAB = 0, 1, 3, 5, 8
_MODELS: dict[int, ColourModel] = {0: "grey", 1: "grey", 5: "CMYK", 8: "Lab", 9: "Lab"}
_SENSOR_DATA = (32803, 34892)  # colour filter array, linear RAW
_PREMULTIPLIED, _STRAIGHT_ALPHA = 1, 2
_MAX_SUBDIRECTORIES = 16


def read_tiff(file: BinaryIO, file_size: int, min_side: int | None) -> Stored:
    tags = _directory(file)
    if _is_raw(tags) or _cr2_sensor_directory(file):
        return read_raw(file, file_size, min_side, _raw_looks_cut(file, tags, file_size))
    page = 0
    while _is_thumbnail(tags) and tags.next and page < _MAX_SUBDIRECTORIES:
        tags, page = _directory(file, tags.next), page + 1
    pixels = count_pixels((tags[Tag.ImageWidth], tags[Tag.ImageLength]))
    # Some scanners overstate the length of uncompressed data, whose end Pillow checks itself.
    is_cut = _runs_past_end(tags, file_size)
    if is_cut and tags.get(Tag.Compression, 1) != 1:
        raise EOFError
    if _is_plain(tags):
        MEMORY.claim(12 * pixels + 4 * tags.get(Tag.TileWidth, 0) * tags.get(Tag.TileLength, 0))
        # It also fails at faulty metadata, and knows fewer compressions.
        with suppress(Exception):
            return _read_with_pillow(file, page)
    if is_cut:
        raise EOFError
    if tags.get(Tag.PhotometricInterpretation) == _INKS and tags.get(Tag.PlanarConfiguration) == 2:
        MEMORY.claim(2 * file_size)
        file = _with_inks_as_greys(file, tags)
    return _read_samples(file, tags, page)


def _is_plain(tags: ImageFileDirectory_v2) -> bool:
    """Pillow cuts deep samples to 8 bits, and takes any further channel for alpha."""
    photometric = tags.get(Tag.PhotometricInterpretation, _BLACK_IS_ZERO)
    model = _MODELS.get(photometric, "RGB")
    return photometric == _PALETTE or (
        tags.get(Tag.BitsPerSample, (1,))[0] <= 8
        and tags.get(Tag.SamplesPerPixel, 1) <= CHANNELS[model]
        and model != "Lab"
    )


def _read_with_pillow(file: BinaryIO, page: int) -> Stored:
    file.seek(0)
    image = TiffImageFile(file)
    image.seek(page)
    size = image.tag_v2[Tag.ImageWidth], image.tag_v2[Tag.ImageLength]
    # Left to allocate this itself, Pillow would apply its own, lower limit of pixels.
    image.im = Image.new(image.mode, size, None).im
    load_whole(image)  # which also turns it upright
    return Stored(image, profile=described_by(image).profile)


def _with_inks_as_greys(file: BinaryIO, tags: ImageFileDirectory_v2) -> BinaryIO:
    """OpenImageIO fails at compressed planes of ink, and reads the same ones as grey."""
    file.seek(0)
    data = file.read()
    layout = ("<" if tags.prefix == b"II" else ">") + ("HHQH" if b"+" in data[2:4] else "HHIH")
    inks, greys = (
        struct.pack(layout, Tag.PhotometricInterpretation, TiffTags.SHORT, 1, value)
        for value in (_INKS, _BLACK_IS_ZERO)
    )
    return io.BytesIO(data.replace(inks, greys))


def _read_samples(file: BinaryIO, tags: ImageFileDirectory_v2, page: int) -> Stored:
    from sightly.images.deep import open_deep

    photometric = tags.get(Tag.PhotometricInterpretation, _BLACK_IS_ZERO)
    model = _MODELS.get(photometric, "RGB")
    if tags.get(Tag.SamplesPerPixel, 1) < CHANNELS[model] and photometric != _PALETTE:
        model = "grey"
    colours = CHANNELS[model]
    # The others are saved selections, spot colours or a scanner's infrared.
    extras = [*tags.get(Tag.ExtraSamples, ())] if photometric != _PALETTE else []
    kind = next((kind for kind in extras if kind in (_PREMULTIPLIED, _STRAIGHT_ALPHA)), None)
    first_extra = tags.get(Tag.SamplesPerPixel, 1) - len(extras)
    alpha = first_extra + extras.index(kind) if kind and first_extra >= colours else None
    with open_deep(file, "tif", page) as deep:
        samples = deep.samples(colours, alpha)
    if samples.ndim != 3 or samples.shape[2] < colours:
        raise ImageError(f"unsupported TIFF: samples of shape {samples.shape}")
    if samples.dtype == np.uint32:
        samples = (samples >> 16).astype(np.uint16)
    if samples.dtype.kind == "u":
        if photometric == _WHITE_IS_ZERO and samples.dtype != np.uint8:  # those it has inverted
            samples[:, :, 0] = ~samples[:, :, 0]
        if photometric == _CIE_LAB:  # whose a and b are signed
            samples[:, :, 1:3] ^= 1 << (8 * samples.itemsize - 1)
    elif model == "Lab":
        samples[:, :, :3] = (samples[:, :, :3] + [0, 128, 128]) / [100, 255, 255]
    profile = icc if isinstance(icc := tags.get(Tag.InterColorProfile), bytes) else None
    stored = stored_of_samples(samples, model, profile, premultiplied=kind == _PREMULTIPLIED)
    orientation = tags.get(Tag.Orientation, 1)
    return replace(stored, orientation=orientation if orientation in range(1, 9) else 1)


def _directory(file: BinaryIO, offset: int | None = None) -> ImageFileDirectory_v2:
    """The tags at `offset`, or the first ones."""
    file.seek(0)
    start = file.read(16)
    tags = ImageFileDirectory_v2(start if b"+" in start[2:4] else start[:8])  # + marks BigTIFF
    file.seek(offset or tags.next)
    if len(file.read(14)) < 14:
        raise EOFError
    file.seek(offset or tags.next)
    tags.load(file)
    return tags


def _is_thumbnail(tags: ImageFileDirectory_v2) -> bool:
    return bool(tags.get(Tag.NewSubfileType, 0) & 1)


def _is_raw(tags: ImageFileDirectory_v2) -> bool:
    if Tag.DNGVersion in tags or tags.get(Tag.PhotometricInterpretation) in _SENSOR_DATA:
        return True
    # NEF, ARW and their like open with a thumbnail or no picture, and keep the sensor's data below.
    return Tag.SubIFDs in tags and (_is_thumbnail(tags) or Tag.ImageWidth not in tags)


def _runs_past_end(tags: ImageFileDirectory_v2, file_size: int) -> bool:
    starts = tags.get(Tag.StripOffsets) or tags.get(Tag.TileOffsets) or ()
    lengths = tags.get(Tag.StripByteCounts) or tags.get(Tag.TileByteCounts) or ()
    return any(sum(part) > file_size for part in zip(starts, lengths, strict=False))


def _raw_looks_cut(file: BinaryIO, first: ImageFileDirectory_v2, file_size: int) -> bool:
    offsets = [*first.get(Tag.SubIFDs, ())][:_MAX_SUBDIRECTORIES]
    if cr2_offset := _cr2_sensor_directory(file):
        offsets.append(cr2_offset)
    try:
        directories = [first, *(_directory(file, offset) for offset in offsets)]
    except EOFError:
        return True
    return any(_runs_past_end(tags, file_size) for tags in directories)


def _cr2_sensor_directory(file: BinaryIO) -> int | None:
    file.seek(8)
    mark = file.read(8)
    return int.from_bytes(mark[4:], "little") if mark.startswith(b"CR\x02") else None
