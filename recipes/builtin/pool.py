"""The pictures that the built-in models learn from: rated photos, and copies made of them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from builtin.variants import DAMAGES, JUNK, harmless
from PIL import Image, ImageOps

from sightly.cores import usable_cores
from sightly.images.decode import open_picture
from sightly.ordered import ordered_map
from sightly.ratings.read import read_ratings
from sightly.ratings.table import Ratings

# For each photo of a set: harmless copies, and on average damaged copies and junk pictures.
COPIES = {"oasis": (2, 1.0, 0.1), "live": (2, 0.6, 0.1), "unsplash": (1, 1.0, 0.12)}
# These are the hardest to see, so most photos get one more copy with one of them.
SUBTLE, SUBTLE_SHARE = ("tilt", "tilt", "tilt", "bad crop", "bad crop", "garishness"), 0.7
SIZE = 224


class Member(NamedTuple):
    path: str
    original: str  # the photo that it was made from, or itself
    source: str  # the data set of that photo
    kind: str  # "original", "harmless", or a key of DAMAGES or JUNK
    strength: float = 0.0


def rated_sets(data: Path) -> dict[str, Ratings]:
    """The human ratings that may be trained on."""
    unsplash = read_ratings(data / "unsplash/quality.csv")
    return {
        "oasis": read_ratings(data / "oasis/train.csv", group="theme"),
        "live": read_ratings(data / "live/train.csv"),
        "unsplash": unsplash.subset(np.arange(len(unsplash)) % 5 != 0),
    }


def unseen_photos(data: Path) -> list[str]:
    """Every fifth Unsplash photo is kept out of training, for checks and for percentiles."""
    return list(read_ratings(data / "unsplash/quality.csv").images[::5])


def make_pool(sets: dict[str, Ratings], folder: Path) -> list[Member]:
    """Write the copies into `folder`, unless they are there."""
    folder.mkdir(parents=True, exist_ok=True)
    photos = [(source, path) for source, ratings in sets.items() for path in ratings.images]
    families = ordered_map(
        lambda job: _family(*job[1], job[0], folder), enumerate(photos), usable_cores()
    )
    return [member for family in families for member in family]


def _family(source: str, path: str, seed: int, folder: Path) -> list[Member]:
    random = np.random.default_rng(seed)
    copies, damaged, junk = COPIES[source]
    kinds = ["harmless"] * copies
    kinds += [str(random.choice(list(DAMAGES)))] * (random.random() < damaged)
    kinds += [str(random.choice(list(JUNK)))] * (random.random() < junk)
    strengths = random.random(len(kinds) + 1)
    kinds += [str(random.choice(SUBTLE))] * (random.random() < SUBTLE_SHARE)
    family = [Member(path, path, source, "original")]
    for number, kind in enumerate(kinds):
        copy = Member(str(folder / f"{seed}-{number}.bmp"), path, source, kind, strengths[number])
        if not Path(copy.path).exists():
            _draw(copy, number % 2 == 0, np.random.default_rng([seed, number])).save(copy.path)
        family.append(copy)
    return family


def _draw(copy: Member, mirror: bool, random: np.random.Generator) -> Image.Image:
    picture = open_picture(copy.original)
    picture = ImageOps.mirror(picture) if mirror else picture
    if copy.kind in DAMAGES:
        picture = DAMAGES[copy.kind].apply(picture, copy.strength, random)
    elif copy.kind in JUNK:
        picture = JUNK[copy.kind].make(picture, random)
    else:
        picture = harmless(picture, random)
    return picture.resize((SIZE, SIZE), Image.Resampling.BILINEAR)
