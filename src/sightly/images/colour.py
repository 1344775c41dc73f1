"""Converts pixels from the colour space that their file states to sRGB."""

import io
import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from sightly.images import light
from sightly.images.light import BT709, GAMMA_22, HLG, LINEAR, PQ, Floats, Light

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform


class CodedSpace(NamedTuple):
    """A colour space named by the code points of ITU-T H.273, as in NCLX boxes and cICP chunks."""

    primaries: int
    transfer: int


Profile = bytes | CodedSpace | None  # bytes are an ICC profile; None is sRGB

ADOBE_RGB = CodedSpace(light.ADOBE, GAMMA_22)
LINEAR_SRGB = CodedSpace(BT709, LINEAR)
_TABLE_SIDE = 52  # a node at every fifth 8-bit value
_HDR_TAG = re.compile(rb"cicp\0\0\0\0(.)([\x10\x12])\0", re.DOTALL)  # PQ or HLG, in an ICC profile


def to_srgb(image: Image.Image, profile: Profile) -> Image.Image:
    """An L, RGB or CMYK image as RGB. A broken or unfitting profile is ignored, as viewers do."""
    profile = _coded_if_hdr(profile)
    if isinstance(profile, bytes):
        if image.mode == "L" and profile[16:20] == b"RGB ":
            image = image.convert("RGB")
        if transform := _icc_transform(profile, image.mode):
            return transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if isinstance(profile, CodedSpace) and (table := _coded_transform(profile)):
        return image.filter(table)
    return image


def describes_inks(profile: Profile) -> bool:
    return isinstance(profile, bytes) and _icc_transform(profile, "CMYK") is not None


@lru_cache(maxsize=8)
def deep_light(profile: Profile) -> Light | None:
    """What linear and HDR samples stand for, of which 8 bits are too few. None for all others."""
    profile = _coded_if_hdr(profile)
    if isinstance(profile, CodedSpace):
        return _coded_light(profile) if profile.transfer in (LINEAR, PQ, HLG) else None
    if profile is None:
        return None
    greys = to_srgb(Image.frombytes("L", (2, 1), bytes([64, 128])), profile)
    if np.abs(np.asarray(greys, int) - [[137], [188]]).max() > 2:  # what linear ones become
        return None
    from PIL import ImageCms

    stated = ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile
    colorants = (stated.red_colorant, stated.green_colorant, stated.blue_colorant)
    xyz = [colorant[0] for colorant in colorants if colorant]
    return Light(LINEAR, light.from_colorants(np.array(xyz).T) if len(xyz) == 3 else np.eye(3))


def _coded_if_hdr(profile: Profile) -> Profile:
    """The curves of an HDR profile are a stand-in for programs that do not know its tag."""
    if isinstance(profile, bytes) and (tag := _HDR_TAG.search(profile)):
        return CodedSpace(ord(tag[1]), ord(tag[2]))
    return profile


@lru_cache(maxsize=32)
def _icc_transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
    if mode == "RGB":
        # sRGB goes by dozens of profiles and names, so it is known by what it does: nothing.
        probe = np.rint(_colour_cube(9) * 255).astype(np.uint8)[np.newaxis]
        converted = np.asarray(transform.apply(Image.fromarray(probe)), dtype=int)
        difference = np.abs(converted - probe)
        if difference.mean() < 0.5 and difference.max() <= 8:
            return None
    return transform


@lru_cache(maxsize=8)
def _coded_transform(space: CodedSpace) -> ImageFilter.Color3DLUT | None:
    has_srgb_primaries = space.primaries == BT709 or space.primaries not in light.CHROMATICITIES
    if has_srgb_primaries and space.transfer not in (GAMMA_22, LINEAR, PQ, HLG):
        return None
    shown = _coded_light(space).shown(_colour_cube(_TABLE_SIDE))
    return ImageFilter.Color3DLUT(_TABLE_SIDE, light.srgb_signal(shown))


def _coded_light(space: CodedSpace) -> Light:
    primaries = space.primaries if space.primaries in light.CHROMATICITIES else BT709
    return Light(space.transfer, light.from_primaries(primaries))


def _colour_cube(side: int) -> Floats:
    """Evenly spaced colours [side ** 3, 3], with red changing fastest."""
    return np.indices((side, side, side)).reshape(3, -1)[::-1].T.copy() / (side - 1)
