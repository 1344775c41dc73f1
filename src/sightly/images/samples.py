"""Brings samples of any depth and colour model to 8 bits."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sightly.errors import ImageError
from sightly.images.colour import Profile, deep_light, to_srgb
from sightly.images.light import Floats, light_of_lab, srgb_signal
from sightly.images.limits import MEMORY, count_pixels
from sightly.images.stored import Stored

ColourModel = Literal["grey", "RGB", "CMYK", "Lab"]
CHANNELS: dict[ColourModel, int] = {"grey": 1, "RGB": 3, "CMYK": 4, "Lab": 3}

_BAND_PIXELS = 1 << 16  # their floats stay in the processor's cache
_PROBED_SIDE = 512


def stored_of_array(
    array: NDArray[Any], profile: Profile = None, *, premultiplied: bool = False
) -> Stored:
    """[height, width] or [height, width, grey | grey, alpha | RGB | RGBA]."""
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (2,), (3,), (4,)):
        raise ImageError(
            f"not a picture: an array of shape {array.shape}; "
            "expected (height, width) or (height, width, 1 to 4 channels)"
        )
    samples = array[:, :, None] if array.ndim == 2 else array
    model: ColourModel = "RGB" if samples.shape[2] >= 3 else "grey"
    return stored_of_samples(samples, model, profile, premultiplied=premultiplied)


def stored_of_samples(
    samples: NDArray[Any], model: ColourModel, profile: Profile, *, premultiplied: bool = False
) -> Stored:
    """[height, width, channels]: those of `model`, and then alpha if there is one more.

    Linear, HDR and Lab samples are converted to sRGB first. Others keep their profile.
    """
    height, width, channels = samples.shape
    MEMORY.claim(10 * count_pixels((width, height)))
    colours = CHANNELS[model]
    has_alpha = channels > colours
    light = deep_light(profile) if model in ("grey", "RGB") else None
    white = 1 if light and samples.dtype.kind == "f" else _white(samples[:, :, :colours])
    is_converted = light is not None or model == "Lab"

    def narrowed(band: NDArray[Any]) -> Any:
        if band.dtype.kind != "f" and not is_converted and not (premultiplied and has_alpha):
            return band.clip(0, white) >> (white.bit_length() - 8) if white > 1 else band * 255
        unit = np.nan_to_num(np.multiply(band, 1 / white, dtype=np.float32), posinf=1, neginf=0)
        colour, alpha = unit[:, :, :colours], unit[:, :, colours:]
        if premultiplied and has_alpha:
            colour = colour / alpha.clip(1e-4)
        if light:
            colour = srgb_signal(light.shown(np.broadcast_to(colour, (*band.shape[:2], 3))))
        elif model == "Lab":
            colour = srgb_signal(light_of_lab(colour, 32768 / 65535 if white > 255 else 128 / 255))
        both: Floats = np.concatenate([colour[:, :, :colours], alpha], axis=2)
        return np.rint(255 * both.clip(0, 1))

    if samples.dtype != np.uint8 or is_converted or premultiplied:
        deep, samples = samples, np.empty(samples.shape, np.uint8)
        rows = max(1, _BAND_PIXELS // width)
        for top in range(0, height, rows):
            samples[top : top + rows] = narrowed(deep[top : top + rows])
    if model != "CMYK":
        image = Image.fromarray(samples[:, :, 0] if channels == 1 else samples)
        return Stored(image, profile=None if is_converted else profile)
    inks = Image.frombytes("CMYK", (width, height), samples[:, :, :4].tobytes())
    if not has_alpha:
        return Stored(inks, profile=profile)
    image = to_srgb(inks, profile)  # Pillow has no CMYK with alpha
    image.putalpha(Image.fromarray(samples[:, :, 4]))
    return Stored(image)


def with_8_bit_samples(stored: Stored) -> Stored:
    # Pillow itself narrows deep colour. Deep grey it would clip, which turns it white.
    image = stored.image
    if not image.mode.startswith(("I", "F")):
        return stored
    MEMORY.claim(8 * image.width * image.height)
    deep = np.asarray(image)
    if image.mode == "I" and image.format == "PPM":
        deep = deep.astype(np.uint16)
    grey = stored_of_array(deep, stored.profile)
    narrow = grey.image
    if (clear := image.info.get("transparency")) is not None:
        narrow = Image.merge("LA", [narrow, Image.fromarray(deep != clear).convert("L")])
    return replace(stored, image=narrow, profile=grey.profile)


def _white(samples: NDArray[Any]) -> int:
    """The sample that stands for white. Where the type leaves it open, highlights have no say."""
    kind, size = samples.dtype.kind, samples.dtype.itemsize
    if kind == "b":
        return 1
    if kind == "u" and size <= 2:
        return 255 if size == 1 else 65535
    if kind not in "fiu":
        raise ImageError(f"not a picture: an array of {samples.dtype}")
    rows, columns = (1 + side // _PROBED_SIDE for side in samples.shape[:2])
    probe = samples[::rows, ::columns].astype(np.float64)
    probe = probe[np.isfinite(probe)]
    if not probe.size:
        raise ImageError("unclear range of samples: none is a number")
    low, high = np.quantile(probe, [0.01, 0.99])
    lit = probe[probe > 0] if probe.max() > 0 else np.zeros(1)  # a black ground tells nothing
    typical, bright = np.quantile(lit, [0.5, 0.9])
    if kind != "f":
        if low >= 0 and high <= 65535:
            return 65535 if max(high, bright) > 255 else 255
    else:
        # Sharpening and resampling overshoot a range a little.
        is_bytes = 16 <= lit.max() <= 255 and (lit == lit.round()).all()
        if low >= -1 / 4 and typical <= 2 and bright < 16 and not is_bytes:
            return 1
        if low >= -255 / 4 and lit.max() >= 16 and high <= 320:
            return 255
    raise ImageError(
        f"unclear range of samples: {probe.min():g} to {probe.max():g}; "
        f"expected {'0 to 1' if kind == 'f' else '0 to 65535'} or 0 to 255"
    )
