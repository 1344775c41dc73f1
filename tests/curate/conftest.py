import io
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw

Tag = ExifTags.Base


@pytest.fixture(scope="session")
def photo():
    def photo(seed, size=(720, 480)):
        """Overlapping discs of every size, which have the edges and spectrum of a photo."""
        random = np.random.default_rng(seed)
        tint = random.integers(50, 200, 3)
        picture = Image.new("RGB", size, tuple(tint))
        draw = ImageDraw.Draw(picture)
        for radius in np.geomspace(size[0] / 5, 4, 250):
            colour = tint + random.integers(-50, 50) + random.integers(-12, 12, 3)
            draw.circle(tuple(random.random(2) * size), radius, tuple(colour.clip(0, 255)))
        return picture

    return photo


@pytest.fixture(scope="session")
def jpeg():
    def jpeg(picture, second=None, camera="One", **tags):
        """As a camera saves it, `second` seconds after ten o'clock."""
        exif, file = Image.Exif(), io.BytesIO()
        if second is not None:
            exif[Tag.Model] = camera
            taken = datetime(2026, 6, 6, 10) + timedelta(seconds=second)
            exif.get_ifd(ExifTags.IFD.Exif).update(
                {
                    Tag.DateTimeOriginal: f"{taken:%Y:%m:%d %H:%M:%S}",
                    Tag.SubsecTimeOriginal: f"{taken:%f}"[:2],
                    **{Tag[name]: value for name, value in tags.items()},
                }
            )
        picture.save(file, "JPEG", quality=90, exif=exif)
        return file.getvalue()

    return jpeg
