"""More pictures for distillation, since a few thousand are soon learned by heart.

Restyled copies need no label, as the teacher is asked about each, so they can stray far.
"""

from pathlib import Path

import numpy as np
from builtin.pictures import Picture
from builtin.variants import from_array
from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from sightly.cores import usable_cores
from sightly.images.decode import open_picture
from sightly.ordered import ordered_map

RESTYLED_COPIES = 3  # of each picture


def make_restyled(photos: list[Picture], folder: Path) -> list[str]:
    """Write the copies into `folder`, unless they are there."""
    folder.mkdir(parents=True, exist_ok=True)
    sources = [photo.path for photo in photos for _ in range(RESTYLED_COPIES)]

    def write(number: int) -> str:
        path, random = folder / f"{number}.jpg", np.random.default_rng(number)
        if not path.exists():
            picture = _reframed(sources[number], random)
            if random.random() < 0.15:
                picture = _joined(picture, _reframed(random.choice(sources), random), random)
            for change, chance in ((_recoloured, 0.55), (_brushed, 0.25)):
                picture = change(picture, random) if random.random() < chance else picture
            picture.save(path, quality=int(random.integers(80, 98)))
        return str(path)

    return list(ordered_map(write, range(len(sources)), usable_cores()))


def _reframed(path: str, random: Generator) -> Image.Image:
    picture = open_picture(path)
    whole = np.array(picture.size)
    size = (whole * random.uniform(0.6, 1.1) * random.uniform(0.8, 1.2, 2)).clip(max=whole)
    corner = (whole - size) * random.random(2)
    picture = picture.crop((*corner, *(corner + size)))
    return ImageOps.mirror(picture) if random.random() < 0.5 else picture


def _joined(picture: Image.Image, other: Image.Image, random: Generator) -> Image.Image:
    """Two photos that fade into each other, in patches."""
    cells = random.integers(1, 4)
    mask = from_array(random.normal(110, 50 * cells**2, (cells, cells)))
    other, mask = (part.resize(picture.size, Image.Resampling.BICUBIC) for part in (other, mask))
    return Image.composite(other, picture, mask)


def _recoloured(picture: Image.Image, random: Generator) -> Image.Image:
    if random.random() < 0.2:
        picture = Image.merge("RGB", [picture.split()[band] for band in random.permutation(3)])
    picture = ImageEnhance.Color(picture).enhance(random.lognormal(0, 0.4))
    gamma = random.lognormal(0, 0.25) * random.lognormal(0, 0.08, (3, 1))
    black, white = random.normal(0, 14), random.normal(255, 20)
    curves = black + (white - black) * np.linspace(0, 1, 256) ** gamma
    return picture.point(curves.clip(0, 255).round().astype(int).ravel().tolist())


def _brushed(picture: Image.Image, random: Generator) -> Image.Image:
    """Flat colours, wavering edges and a rough ground: a picture that is no longer a photo."""
    if random.random() < 0.6:
        palette = picture.quantize(int(random.integers(6, 48)), Image.Quantize.FASTOCTREE)
        picture = palette.filter(ImageFilter.ModeFilter(int(random.choice([3, 5])))).convert("RGB")
    cells = random.integers(20, 120, 2)
    down, across, ground = (
        np.asarray(Image.fromarray(field).resize(picture.size, Image.Resampling.BICUBIC))
        for field in random.standard_normal((3, *cells), np.float32)
    )
    places = np.indices(down.shape) + random.uniform(0, 2.5) * np.array([down, across])
    rows, columns = places.round().astype(int).clip(0, np.array(down.shape)[:, None, None] - 1)
    return from_array(np.asarray(picture)[rows, columns] + random.uniform(0, 8) * ground[..., None])
