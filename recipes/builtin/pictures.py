"""The pictures that the built-in models learn from: labelled ones, and copies made of them."""

import re
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from builtin.variants import DAMAGES, JUNK, branded, captioned, harmless
from PIL import Image, ImageOps

from sightly.cores import usable_cores
from sightly.images.decode import open_picture
from sightly.ordered import ordered_map
from sightly.ratings.read import read_ratings

# The chance that a picture gets each sort of copy. People's ratings are scarce, so the pictures
# that have them always get a harmless one.
HARMLESS, DAMAGED, CAPTIONED, BRANDED, JUNKED = 0.46, 0.32, 0.05, 0.04, 0.03
RATED_BY_PEOPLE = ("oasis", "live")
SUBTLE = ("tilt", "tilt", "bad crop", "warp")  # the hardest to see, so they are drawn more often
# Neighbouring numbers often share a prompt or a house, so whole blocks of them are held out.
BLOCK, HELD_OUT_EVERY = 12, 8


class Picture(NamedTuple):
    path: str
    original: str  # the picture that it was made from, or itself
    source: str  # the original's data set, or its folder in pool/
    kind: str = "original"  # or "harmless", "captioned", "branded", or a key of DAMAGES or JUNK
    strength: float = 0.0


def labelled_pictures(data: Path) -> tuple[list[Picture], list[Picture]]:
    """The pictures of appeal.csv: those to train on, and the held-out blocks of pool/."""
    training, held_out = [], []
    paths = sorted(read_ratings(data / "appeal.csv").images)
    for _, series in groupby(paths, lambda path: re.sub(r"\d+\.\w+$", "", path)):
        for number, path in enumerate(series):
            top, folder = Path(path).relative_to(data).parts[:2]
            held = top == "pool" and number // BLOCK % HELD_OUT_EVERY == 1
            picture = Picture(path, path, folder if top == "pool" else top)
            (held_out if held else training).append(picture)
    return training, held_out


def unseen_photos(data: Path) -> list[str]:
    """Every fifth Unsplash photo is kept out of training, for checks and for percentiles."""
    return list(read_ratings(data / "unsplash/quality.csv").images[::5])


def with_copies(originals: list[Picture], folder: Path) -> list[Picture]:
    """Each original, followed by its copies. They are written to `folder` if it lacks them."""
    folder.mkdir(parents=True, exist_ok=True)
    families = ordered_map(lambda job: _family(*job, folder), enumerate(originals), usable_cores())
    return [picture for family in families for picture in family]


def _family(seed: int, original: Picture, folder: Path) -> list[Picture]:
    random = np.random.default_rng(seed)
    kinds = ["harmless"] * (random.random() < HARMLESS or original.source in RATED_BY_PEOPLE)
    kinds += [str(random.choice([*DAMAGES, *SUBTLE]))] * (random.random() < DAMAGED)
    kinds += [str(random.choice(list(JUNK)))] * (random.random() < JUNKED)
    kinds += ["branded"] * (random.random() < BRANDED or Path(original.path).match("digi-*"))
    kinds += ["captioned"] * 2 * (random.random() < CAPTIONED)  # alike but for their characters
    strengths = {kind: random.random() for kind in kinds}
    family = [original]
    for number, kind in enumerate(kinds):
        path = folder / f"{seed}-{number}.bmp"
        family.append(original._replace(path=str(path), kind=kind, strength=strengths[kind]))
        if not path.exists():
            _draw(family[-1], seed, np.random.default_rng([seed, number + 1])).save(path)
    return family


def _draw(copy: Picture, seed: int, random: np.random.Generator) -> Image.Image:
    image = open_picture(copy.original)
    if copy.kind == "captioned":
        return captioned(image, copy.strength, np.random.default_rng([seed, 99]), random)
    if copy.kind == "branded":
        return branded(image, copy.strength, random)
    if copy.kind == "harmless":
        return harmless(image, random)
    if copy.kind in JUNK:
        return ImageOps.contain(JUNK[copy.kind].make(image, random), (448, 448))
    image = ImageOps.mirror(image) if random.random() < 0.5 else image
    return DAMAGES[copy.kind].apply(image, copy.strength, random)
