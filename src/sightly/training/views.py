"""The forms in which the encoder is shown a picture: augmentations, and ruined copies."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter, uniform_filter1d

from sightly.images.decode import ImageSource, decode, load_pixels, pixels_of
from sightly.models.manifest import Preprocessing

Pixels: TypeAlias = NDArray[np.uint8]

CROPPED_FROM = 256 / 224

# Each takes pixels and the length of their side.
RUINS: dict[str, Callable[[NDArray[np.float32], int], NDArray[np.floating]]] = {
    "soft": lambda x, side: gaussian_filter(x, (side / 90, side / 90, 0)),
    "blurred": lambda x, side: gaussian_filter(x, (side / 35, side / 35, 0)),
    "swept": lambda x, side: uniform_filter1d(x, max(side // 12, 1), axis=1),
    "jolted": lambda x, side: uniform_filter1d(x, max(side // 16, 1), axis=0),
    "dark": lambda x, side: x * 0.08,
    "blown": lambda x, side: x * 4 + 80,
}


class View(NamedTuple):
    change: str = ""  # "crop1", "crop2" and so on, "padded", or one of RUINS
    flip: bool = False

    @property
    def suffix(self) -> str:
        """Of its file in the token cache."""
        return (self.change and f"-{self.change}") + "-flipped" * self.flip


def changed_pixels(source: ImageSource, wanted: Preprocessing, change: str, seed: int) -> Pixels:
    """The encoder's input. A crop is the same for the same `change` and `seed`."""
    size = wanted.size
    if change.startswith("crop"):
        larger = load_pixels(source, round(size * CROPPED_FROM), wanted.resample)
        random = np.random.default_rng([seed, int(change.removeprefix("crop"))])
        top, left = random.integers(len(larger) - size + 1, size=2)
        return larger[top : top + size, left : left + size]
    if change == "padded":
        pixels, width, height = decode(source, wanted)
        inner = [max(round(size * side / max(width, height)), 1) for side in (width, height)]
        fitted = Image.fromarray(pixels).resize(inner, Image.Resampling[wanted.resample.upper()])
        return np.asarray(ImageOps.pad(fitted, (size, size)))
    pixels = pixels_of(source, wanted)
    if change:
        return RUINS[change](pixels.astype(np.float32), size).round().clip(0, 255).astype(np.uint8)
    return pixels
