"""Any picture, as the upright sRGB pixels that a person would see."""

import io
import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from sightly.errors import ImageError
from sightly.images.arrays import channels_last, is_tensor
from sightly.images.colour import Profile, describes_inks, to_srgb
from sightly.images.limits import MEMORY
from sightly.images.read import read_file
from sightly.images.samples import stored_of_array, with_8_bit_samples
from sightly.images.stored import TRANSPOSITIONS, Stored, reduction
from sightly.images.transparency import background_for, opaque

if TYPE_CHECKING:
    from torch import Tensor

ImageSource: TypeAlias = Union[str, os.PathLike[str], bytes, Image.Image, NDArray[Any], "Tensor"]

# Halving blurs a little, and models judge sharpness. Stopping this far above the input's size
# leaves the picture about as sharp as a photo editor's own downsizing does.
OVERSAMPLING = 2.5

_BAND_PIXELS = 1 << 21


class Resize(Protocol):
    """How a model wants its pictures: the arguments of `load_pixels`."""

    @property
    def size(self) -> int: ...
    @property
    def resample(self) -> Literal["bilinear", "bicubic"]: ...
    @property
    def oversampling(self) -> float: ...


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]  # (size, size, 3)
    width: int  # of the whole picture, upright
    height: int


def open_picture(source: ImageSource, min_side: int | None = None) -> Image.Image:
    """The picture, upright and in sRGB, as a new RGB image without metadata.

    With `min_side`, it is halved for as long as both sides keep that many pixels.
    Raises ImageError, which names the cause.
    """
    with _decoding():
        image = to_srgb(*_upright(source, min_side)[:2])
        if image is source or isinstance(image, ImageFile.ImageFile):
            image = image.copy()
    image.info = {}
    return image


def load_pixels(
    source: ImageSource,
    size: int,
    resample: Literal["bilinear", "bicubic"],
    oversampling: float = OVERSAMPLING,
) -> NDArray[np.uint8]:
    """The picture resized to [size, size, 3], without cropping."""
    return _resized(source, size, resample, oversampling).pixels


def decode(source: ImageSource, resize: Resize) -> Decoded:
    """A model's input, in scoring and in training, with the picture's own size."""
    return _resized(source, resize.size, resize.resample, resize.oversampling)


def pixels_of(source: ImageSource, resize: Resize) -> NDArray[np.uint8]:
    return decode(source, resize).pixels


def snapshot(source: ImageSource, resize: Resize) -> bytes | Decoded:
    """A picture in memory as it is now: its file, where decoding that can wait, or its pixels."""
    if isinstance(source, bytearray | memoryview):
        return bytes(source)
    if isinstance(source, Image.Image):
        from sightly.images.in_memory import undecoded_file

        with _decoding():
            if data := undecoded_file(source):
                return data
    return decode(source, resize)


def _resized(source: ImageSource, size: int, resample: str, oversampling: float) -> Decoded:
    with _decoding():
        image, profile, full_size = _upright(source, math.ceil(oversampling * size))
        resized = image.resize((size, size), Image.Resampling[resample.upper()])
        return Decoded(np.array(to_srgb(resized, profile)), *full_size)


@contextmanager
def _decoding() -> Iterator[None]:
    """Holds one picture's share of memory, and lets nothing but an ImageError out."""
    try:
        with MEMORY.turn():
            yield
    except ImageError:
        raise
    except MemoryError as error:
        raise ImageError("too large for the memory that is free") from error
    except OSError as error:
        raise ImageError(f"cannot read: {error.strerror or error}") from error
    except Exception as error:
        raise ImageError(f"cannot read: {str(error) or type(error).__name__}") from error


def _upright(
    source: ImageSource, min_side: int | None
) -> tuple[Image.Image, Profile, tuple[int, int]]:
    stored = with_8_bit_samples(_read(source, min_side))
    size = stored.full_size or stored.image.size
    size = size[::-1] if stored.orientation >= 5 else size
    return _flatten_turn_and_reduce(stored, min_side), stored.profile, size


def _read(source: ImageSource, min_side: int | None) -> Stored:
    if isinstance(source, str | os.PathLike):
        return _read_path(Path(source), min_side)
    if isinstance(source, bytes | bytearray | memoryview):
        return read_file(io.BytesIO(source), len(source), min_side)
    if isinstance(source, Image.Image):
        from sightly.images.in_memory import read_image

        return read_image(source, min_side)
    if isinstance(source, np.ndarray) or is_tensor(source):
        return stored_of_array(channels_last(source))
    raise ImageError(
        f"not a picture: a {type(source).__name__}; expected a path, bytes, a PIL image or an array"
    )


def _read_path(path: Path, min_side: int | None) -> Stored:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        os.scandir(path).close()  # raises the cause if this is a folder that cannot be listed
        raise ImageError("not a picture: it is a folder")
    if not stat.S_ISREG(status.st_mode):  # reading a pipe or a device may never end
        raise ImageError("not a picture: it is no regular file")
    with path.open("rb") as file:
        return read_file(file, status.st_size, min_side)


def _flatten_turn_and_reduce(stored: Stored, min_side: int | None) -> Image.Image:
    """Works band by band, so that a huge picture is never held twice."""
    image, background = stored.image, background_for(stored.image)
    keep_inks = image.mode == "CMYK" and describes_inks(stored.profile)
    factor = reduction(image.size, min_side)

    def finish(part: Image.Image) -> Image.Image:
        part = opaque(part, background, keep_inks)
        if stored.orientation != 1:
            part = part.transpose(TRANSPOSITIONS[stored.orientation])
        return part.reduce(factor) if factor > 1 else part

    is_sideways = stored.orientation >= 5
    width, height = image.size[::-1] if is_sideways else image.size
    needs_no_copy = image.mode == "RGB" and stored.orientation == 1
    if width * height <= _BAND_PIXELS or (needs_no_copy and not image.has_transparency_data):
        return finish(image)

    rows = factor * max(1, _BAND_PIXELS // (width * factor))
    mode = opaque(image.crop((0, 0, 1, 1)), background, keep_inks).mode
    MEMORY.claim(4 * width * height // factor**2)
    whole = Image.new(mode, (-(-width // factor), -(-height // factor)), None)
    for top in range(0, height, rows):
        start, stop = top, min(top + rows, height)
        if stored.orientation in (3, 4, 7, 8):  # the top of the picture is stored last
            start, stop = height - stop, height - start
        box = (start, 0, stop, width) if is_sideways else (0, start, width, stop)
        whole.paste(finish(image.crop(box)), (0, top // factor))
    return whole
