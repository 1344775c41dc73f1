"""Photoshop's PSD and PSB: the composite, which follows the layers."""

import os
import struct
import zlib
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sightly.errors import ImageError
from sightly.images.colour import LINEAR_SRGB, Profile, deep_light
from sightly.images.limits import MEMORY, count_pixels
from sightly.images.samples import CHANNELS, ColourModel, stored_of_samples
from sightly.images.stored import Stored

_BITMAP, _INDEXED = 0, 2
# Multichannel and duotone files show their first channel as grey in other programs.
_MODELS: dict[int, ColourModel] = {3: "RGB", 4: "CMYK", 9: "Lab"}
_TYPES = {1: "u1", 8: "u1", 16: ">u2", 32: ">f4"}
_RAW, _PACKBITS, _ZIP = 0, 1, 2
_ICC_PROFILE, _TRANSPARENT_INDEX, _VERSION_INFO = 1039, 1047, 1057
_LAYER_BLOCKS, _TRANSPARENCY_BLOCKS = (b"Layr", b"Lr16", b"Lr32"), (b"Mtrn", b"Mt16", b"Mt32")
_MAX_RESOURCES = 10_000


def read_psd(file: BinaryIO) -> Stored:
    version, channels, height, width, depth, mode = struct.unpack(">4xH6xHIIHH", _take(file, 26))
    model = _MODELS.get(mode, "grey")
    colours = CHANNELS[model]
    if depth not in _TYPES or channels < colours:
        raise ValueError(f"{channels} channels of {depth} bits")
    MEMORY.claim(count_pixels((width, height)) * (colours + 1) * max(8, depth) // 2)
    palette = _take(file, _number(file, 4))
    resources = _resources(file)
    if resources.get(_VERSION_INFO, b"")[4:5] == b"\0":
        raise ImageError("unsupported PSD: it has no composite; save with 'Maximize Compatibility'")
    has_alpha = _states_transparency(file, 4 * version) and channels > colours

    row_bytes = -(-width * depth // 8)
    data = _planes(file, version, row_bytes, height * (colours + has_alpha), height * channels)
    profile: Profile = resources.get(_ICC_PROFILE)
    if mode == _BITMAP:
        return Stored(Image.frombytes("1", (width, height), data, "raw", "1;I"))
    if mode == _INDEXED:
        image = Image.frombytes("P", (width, height), data)
        image.putpalette(palette, "RGB;L")
        if _TRANSPARENT_INDEX in resources:
            image.info["transparency"] = int.from_bytes(resources[_TRANSPARENT_INDEX][:2])
        return Stored(image, profile=profile)
    planes = np.frombuffer(data, _TYPES[depth]).reshape(-1, height, width)
    planes = planes.astype(planes.dtype.newbyteorder("="))
    if has_alpha and model != "Lab":
        _take_off_white(planes)
    if model == "CMYK":
        planes[:4] = ~planes[:4]
    if depth == 32 and not deep_light(profile):
        profile = LINEAR_SRGB
    return stored_of_samples(np.moveaxis(planes, 0, 2), model, profile)


def _take_off_white(planes: NDArray[Any]) -> None:
    """Photoshop has laid the composite on white, although it keeps the alpha."""
    white = 1 if planes.dtype.kind == "f" else np.iinfo(planes.dtype).max
    partly = (planes[-1] > 0) & (planes[-1] < white)
    alpha = planes[-1][partly] / np.float32(white)
    if any((plane[partly] < white * (0.98 - alpha)).any() for plane in planes[:-1]):
        return  # too dark for that, as other programs' composites are
    for plane in planes[:-1]:
        plane[partly] = ((plane[partly] - white * (1 - alpha)) / alpha).clip(0, white)


def _resources(file: BinaryIO) -> dict[int, bytes]:
    end = _number(file, 4) + file.tell()
    resources = {}
    for _ in range(_MAX_RESOURCES):
        if file.tell() + 12 > end:
            break
        number, name_length = struct.unpack(">4xHB", _take(file, 7))
        file.seek(name_length | 1, os.SEEK_CUR)
        length = _number(file, 4)
        following = file.tell() + length + length % 2
        if number in (_ICC_PROFILE, _TRANSPARENT_INDEX, _VERSION_INFO) and following <= end + 1:
            resources[number] = _take(file, length)
        file.seek(following)
    file.seek(end)
    return resources


def _states_transparency(file: BinaryIO, length_bytes: int) -> bool:
    """Passes over the layers. Unless they say so, a further channel is a selection or an ink."""
    end = _number(file, length_bytes) + file.tell()
    stated = False
    if file.tell() + length_bytes <= end:
        stated = _counts_below_zero(file, _number(file, length_bytes))
        if file.tell() + 4 <= end:
            file.seek(_number(file, 4), os.SEEK_CUR)  # the global mask
        # Deep files keep their layers in a tagged block, which comes first.
        if file.tell() + 8 + length_bytes <= end:
            name = _take(file, 8)[4:]
            stated |= name in _TRANSPARENCY_BLOCKS or (
                name in _LAYER_BLOCKS and _counts_below_zero(file, _number(file, length_bytes))
            )
    file.seek(end)
    return stated


def _counts_below_zero(file: BinaryIO, length: int) -> bool:
    end = file.tell() + length
    is_negative = length >= 2 and _number(file, 2) >= 0x8000
    file.seek(end)
    return is_negative


def _planes(file: BinaryIO, version: int, row_bytes: int, rows: int, all_rows: int) -> bytes:
    compression = _number(file, 2)
    if compression == _RAW:
        return _take(file, rows * row_bytes)
    if compression == _PACKBITS:
        lengths = np.frombuffer(_take(file, 2 * version * all_rows), f">u{2 * version}")
        packed = _take(file, int(lengths[:rows].sum()))
        return Image.frombytes("L", (row_bytes, rows), packed, "packbits", "L").tobytes()
    if compression == _ZIP:
        return zlib.decompressobj().decompress(file.read(), rows * row_bytes)
    raise ValueError(f"compression {compression}")


def _number(file: BinaryIO, length: int) -> int:
    return int.from_bytes(_take(file, length))


def _take(file: BinaryIO, length: int) -> bytes:
    start = file.tell()
    if start + length > file.seek(0, os.SEEK_END):
        raise EOFError
    file.seek(start)
    return file.read(length)
