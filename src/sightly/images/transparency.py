"""Lays a picture's transparent parts on a background."""

import numpy as np
from PIL import Image

WHITE, DARK = "white", "#404040"
_NEARLY_WHITE = 224
_PROBED_SIDE = 256


def background_for(image: Image.Image) -> str:
    """White, unless nearly all that the picture shows would vanish on it."""
    if not image.has_transparency_data:
        return WHITE
    size = min(image.width, _PROBED_SIDE), min(image.height, _PROBED_SIDE)
    small = image.resize(size, Image.Resampling.NEAREST)
    probe = np.asarray((small.convert("LA") if small.mode == "La" else small).convert("RGBA"))
    red, green, blue, alpha = np.moveaxis(probe, 2, 0)
    shown = int(alpha.sum())
    vanishing = alpha[np.minimum(np.minimum(red, green), blue) >= _NEARLY_WHITE].sum()
    is_cut_out = shown < 0.95 * 255 * alpha.size  # a white page with rounded corners is not
    return DARK if is_cut_out and vanishing > 0.9 * shown else WHITE


def opaque(image: Image.Image, background: str, keep_inks: bool) -> Image.Image:
    """An 8-bit image as L or RGB, or as CMYK with `keep_inks`."""
    grey = image.mode in ("1", "L", "LA", "La")
    mode = "L" if grey else "CMYK" if keep_inks and image.mode == "CMYK" else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    layer = image.convert("LA" if grey else "RGBA")
    flat = Image.new(mode, image.size, background)
    flat.paste(layer, mask=layer)
    return flat
