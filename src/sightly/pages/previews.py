"""A shot as a JPEG that any browser shows, in the culling page's three sizes."""

import io
from pathlib import Path
from typing import Literal

from PIL import Image

from sightly.curate.bursts import fullest_picture, open_full_size, quickest_picture
from sightly.curate.cache import FileCache, key_of
from sightly.curate.shots import Shot
from sightly.errors import ImageError
from sightly.images.decode import open_picture

PreviewSize = Literal["small", "large", "full"]

_LONGEST_SIDES = {"small": 640, "large": 2560}


class Previews:
    """Only the small ones are kept, in `folder`."""

    def __init__(self, folder: Path) -> None:
        def made_folder() -> Path:
            for each in (folder.parent, folder):  # but not the shoot's own, if it was renamed
                each.mkdir(exist_ok=True)
            return folder

        self._cache = FileCache(made_folder)

    def jpeg(self, shot: Shot, size: PreviewSize, pixels: tuple[int, int]) -> bytes:
        """`pixels` is the size that was scored, or zeros. Raises ImageError."""
        picture = fullest_picture(shot, pixels) if size == "full" else quickest_picture(shot)
        try:
            return self._jpeg(picture.path, size)
        except ImageError:
            if others := [each for each in shot.pictures if each != picture]:
                return self.jpeg(shot._replace(pictures=others), size, pixels)
            raise

    def _jpeg(self, file: str, size: PreviewSize) -> bytes:
        if size == "full":
            return _encoded(open_full_size(file), quality=95, subsampling=0)
        key = key_of([file]) if size == "small" else None
        if kept := self._cache.get(key):
            return kept
        side = _LONGEST_SIDES[size]
        picture = open_picture(file, side // 2 if size == "small" else side * 2 // 5)
        picture.thumbnail((side, side), Image.Resampling.BICUBIC)
        self._cache.put(key, content := _encoded(picture, quality=80 if size == "small" else 90))
        return content


def _encoded(picture: Image.Image, **options: int) -> bytes:
    file = io.BytesIO()
    try:
        picture.save(file, "JPEG", **options)
    except (OSError, ValueError) as error:
        raise ImageError("too large to show") from error
    return file.getvalue()
