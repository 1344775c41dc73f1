"""Samples that Pillow cannot give, from OpenImageIO: JPEG XL, OpenEXR, Radiance, deep TIFF."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np
import OpenImageIO
from numpy.typing import NDArray

from sightly.images.colour import LINEAR_SRGB
from sightly.images.limits import MEMORY, count_pixels
from sightly.images.samples import stored_of_array
from sightly.images.stored import Stored


class DeepFile:
    def __init__(self, reader: Any, page: int) -> None:
        self._reader, self._page = reader, page
        self.spec = reader.spec(page)

    def samples(self, colours: int, alpha: int | None = None) -> NDArray[Any]:
        """[height, width, channels] as stored: the first `colours`, and then channel `alpha`."""
        spec = self.spec
        pixels = count_pixels((spec.width, spec.height)) + spec.tile_pixels()
        MEMORY.claim(3 * pixels * spec.depth * spec.pixel_bytes(True))
        count = colours if alpha is None else max(colours, alpha + 1)
        samples: NDArray[Any] | None = self._reader.read_image(self._page, 0, 0, count, spec.format)
        if samples is None:
            raise ValueError(self._reader.geterror())
        if alpha is not None and alpha > colours:
            return np.delete(samples, slice(colours, alpha), axis=2)
        return samples

    def picture(self) -> NDArray[Any]:
        """Grey or RGB, and alpha if the file has it."""
        alpha = self.spec.alpha_channel
        colours = 3 if self.spec.nchannels >= 3 and not 0 < alpha < 3 else 1
        return self.samples(colours, alpha if alpha > 0 else None)


@contextmanager
def open_deep(file: BinaryIO, suffix: str, page: int = 0) -> Iterator[DeepFile]:
    as_stored = OpenImageIO.ImageSpec()
    as_stored.attribute("oiio:RawColor", 1)
    as_stored.attribute("oiio:UnassociatedAlpha", 1)
    # It reads only files, and chooses its decoder by their names.
    with TemporaryDirectory(prefix="sightly-") as folder:
        path = Path(folder) / f"picture.{suffix}"
        file.seek(0)
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        reader = OpenImageIO.ImageInput.open(str(path), as_stored)
        try:
            if reader is None:
                raise ValueError(OpenImageIO.geterror())
            yield DeepFile(reader, page)
        except ValueError as error:
            raise ValueError(str(error).replace(str(path), "it")) from error
        finally:
            if reader is not None:
                reader.close()


def read_linear(file: BinaryIO, suffix: str) -> Stored:
    """OpenEXR or Radiance, which hold linear light."""
    with open_deep(file, suffix) as deep:
        return stored_of_array(deep.picture(), LINEAR_SRGB, premultiplied=True)
