"""Small copies of scored pictures, wherever they are kept, each within a budget of bytes."""

import io
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import TypeAlias

from PIL import Image

from sightly.errors import ImageError
from sightly.images.decode import ImageSource, open_picture
from sightly.scores.pictures import Picture, Pictures

Thumbnail: TypeAlias = bytes | str  # a WebP file, or why there is none

LARGEST_SIDE = 640
_BYTES_A_PIXEL = 0.075  # of a square around a usual photo, at this quality
_QUALITY = 68


def make_thumbnails(
    wanted: Sequence[Picture], budget: int, pictures: Pictures
) -> Iterator[tuple[Picture, Thumbnail]]:
    """One for each distinct picture, in any order. Each shard is read once."""
    for picture, made in pictures.map(lambda _, sample: _shrink(sample.picture, budget), wanted):
        yield picture, str(made) if isinstance(made, ImageError) else made


def usual_shape(thumbnails: Iterable[Thumbnail]) -> float:
    """The median of width over height, from square to 3:2: the frame that wastes least room."""
    sizes = [Image.open(io.BytesIO(each)).size for each in thumbnails if isinstance(each, bytes)]
    return min(1.5, max(1, median([width / height for width, height in sizes] or [1.5])))


def _shrink(source: ImageSource, budget: int) -> Thumbnail:
    side = min(LARGEST_SIDE, int((budget / _BYTES_A_PIXEL) ** 0.5))
    picture = open_picture(source, side * 2 // 3)
    while side >= 16:
        picture.thumbnail((side, side), Image.Resampling.LANCZOS)
        file = io.BytesIO()
        picture.save(file, "WEBP", quality=_QUALITY, method=2)
        if file.tell() <= budget:
            return file.getvalue()
        side = int(max(picture.size) * 0.95 * (budget / file.tell()) ** 0.5)
    return "no room for a thumbnail"
