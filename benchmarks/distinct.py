"""How many altered copies `sightly select --distinct` finds, and how many photos it wrongly merges.

    python benchmarks/distinct.py [DATA] [--copies 200] [--crowd] [--tune]

DATA holds unsplash/, live/ and oasis/, each with an images/ folder. The settings were chosen on
every second Unsplash photo (--tune); the figures come from the rest, and from the other two sets.
--crowd first shows the search each tuning photo turned, mirrored and inverted in 15 ways, to see
what becomes of the figures in a large set.
"""

import argparse
import io
import random
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sightly.curate.duplicates import MIN_LIKENESS, SeenPictures
from sightly.curate.sketch import sketch_of
from sightly.images.decode import open_picture


def shifted(picture, chance):
    """Cuts 2 to 10% off one side and one end, so the copy is both moved and enlarged."""
    width, height = picture.size
    across, down = (round(side * chance.uniform(0.02, 0.10)) for side in picture.size)
    left, top = chance.choice((0, across)), chance.choice((0, down))
    return picture.crop((left, top, left + width - across, top + height - down))


def panned(picture, chance):
    """Moves the picture by 2 to 10% each way within its frame, and leaves the gap black."""
    move = [side * chance.choice((-1, 1)) * chance.uniform(0.02, 0.10) for side in picture.size]
    return picture.rotate(0, translate=move)


def re_exposed(picture, chance):
    """A third of a stop to one and a half stops, up or down, with highlights clipped."""
    stops = chance.choice((-1, 1)) * chance.uniform(0.33, 1.5)
    return picture.point(lambda value: min(255, round(value * 2 ** (stops / 2.2))))


def recompressed(picture, chance):
    """At 50 to 100% of the size, as a JPEG of quality 30 to 75."""
    scale, file = chance.uniform(0.5, 1), io.BytesIO()
    smaller = picture.resize([round(side * scale) for side in picture.size])
    smaller.save(file, "JPEG", quality=chance.randint(30, 75))
    return open_picture(file.getvalue())


def all_three(picture, chance):
    return recompressed(re_exposed(shifted(picture, chance), chance), chance)


def tilted_too(picture, chance):
    """Turned by up to 3 degrees as well, as in a hand-held burst."""
    return all_three(picture.rotate(chance.uniform(-3, 3), Image.Resampling.BICUBIC), chance)


ALTERATIONS = (shifted, panned, re_exposed, recompressed, all_three, tilted_too)


def strangers_from(photo):
    small = open_picture(photo, 96)
    turned = [small.transpose(way) for way in Image.Transpose]
    return [*turned, *map(ImageOps.invert, [small, *turned])]


def measure(photos, copies, thresholds, crowd):
    chance = random.Random(0)
    start = time.process_time()
    originals = [sketch_of(photo) for photo in photos]
    sketching = time.process_time() - start
    # Each photo is copied once at most, so a copy can be found only through its original.
    chosen = iter(chance.sample(photos, copies * len(ALTERATIONS)))
    altered = {
        alter.__name__: [
            sketch_of(alter(open_picture(next(chosen)), chance)) for _ in range(copies)
        ]
        for alter in ALTERATIONS
    }
    for threshold in thresholds:
        seen = SeenPictures(threshold)
        for photo in crowd:
            for stranger in strangers_from(photo):
                seen.add(sketch_of(stranger))
        start = time.process_time()
        merged = sum(seen.add(sketch) is not None for sketch in originals)
        searching = time.process_time() - start
        print(f"likeness {threshold}: merged {merged} of {len(photos)} photos", end=" ")
        print(f"({merged / len(photos):.2%}); found, of {copies} copies each:")
        for name, sketches in altered.items():
            print(f"  {name:14}{np.mean([seen.add(each) is not None for each in sketches]):.1%}")
    print(f"CPU ms a photo: {1000 * sketching / len(photos):.1f} to read and sketch,", end=" ")
    print(f"{1000 * searching / len(photos):.1f} to search")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=Path("../shared/data"))
    parser.add_argument("--copies", type=int, default=200)
    parser.add_argument("--crowd", action="store_true")
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    unsplash, live, oasis = (
        sorted((options.data / name / "images").iterdir()) for name in ("unsplash", "live", "oasis")
    )
    if options.tune:
        measure(unsplash[::2], options.copies, (0.55, 0.6, 0.65, 0.7), crowd=())
    else:
        crowd = unsplash[::2] if options.crowd else ()
        measure(unsplash[1::2] + live + oasis, options.copies, (MIN_LIKENESS,), crowd)


if __name__ == "__main__":
    main()
