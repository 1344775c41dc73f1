"""How often the sharp frame of a burst is picked, and whether equally sharp frames are let be.

    python benchmarks/bursts.py [DATA] [--rounds 5] [--seed 0]

DATA holds camera/ and full-size/. Every frame is a full-size photo that is shifted,
re-exposed, given noise and saved as JPEG. A burst has one sharp frame and one with each fault. The
faulty frames are given the higher scores, so a burst counts only if all of them are found softer.
The settings were chosen with other seeds than the default.
"""

import argparse
import io
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from sightly.curate.grouping import Grouping
from sightly.curate.sharpness import detail_of, softness
from sightly.curate.sketch import sketch_of
from sightly.images.capture import Capture
from sightly.images.decode import open_picture

# Each subject's left, top, right and bottom, as shares of the photo.
SUBJECTS = {
    "camera/canon-7d.jpg": (0.3, 0.13, 0.75, 0.55),
    "camera/olympus-ep3.jpg": (0.35, 0.3, 0.65, 0.65),
    "camera/pentax-k5.jpg": (0.42, 0.28, 0.8, 0.68),
    "full-size/book.jpg": (0.22, 0.2, 0.78, 0.72),
    "full-size/canon-30d.cr2": (0.3, 0.3, 0.7, 0.75),
    "full-size/car.jpg": (0.1, 0.35, 0.7, 0.85),
    "full-size/iphone.heic": (0.25, 0.12, 0.78, 0.55),
    "full-size/tomatoes.jpg": (0.3, 0.13, 0.85, 0.68),
}


def defocused(photo, chance):
    return photo.filter(ImageFilter.GaussianBlur(int(chance.choice([2, 2, 3, 6]))))


def shaken(photo, chance):
    """Smeared along a line of 8 to 24 pixels, in any direction."""
    length, angle = chance.uniform(8, 24), chance.uniform(0, np.pi)
    for step in length / np.array([2, 4, 8, 16]):
        move = np.rint([step * np.cos(angle), step * np.sin(angle)])
        photo = Image.blend(photo, photo.rotate(0, translate=tuple(move)), 0.5)
    return photo


def frames_of(photo, subject, chance):
    mask = Image.new("L", (200, 200))
    ImageDraw.Draw(mask).ellipse([200 * share for share in subject], fill=255)
    mask = mask.filter(ImageFilter.GaussianBlur(1)).resize(photo.size, Image.Resampling.BILINEAR)
    soft, smeared = defocused(photo, chance), shaken(photo, chance)
    yield "sharp", photo
    yield "equally sharp", photo
    yield "blurred", soft
    yield "shaken", smeared
    yield "subject blurred", Image.composite(soft, photo, mask)
    yield "subject shaken", Image.composite(smeared, photo, mask)
    yield "background blurred", Image.composite(photo, soft, mask)


def taken(scene, grain, chance):
    """As a hand-held camera would save it. The noise differs from frame to frame."""
    width, height = scene.size
    left, top = (int(chance.uniform(0, 0.04) * side) for side in scene.size)
    frame = scene.crop((left, top, left + int(0.96 * width), top + int(0.96 * height)))
    gain = 2 ** (chance.uniform(-0.3, 0.3) / 2.2)
    pixels = np.asarray(frame.point(lambda value: min(255, round(value * gain))), np.int16)
    start = chance.integers(grain.size - pixels.size)
    noise = grain[start : start + pixels.size].reshape(pixels.shape)
    pixels += noise * np.int16(chance.choice([1, 3, 6, 12])) >> 4
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


def bursts(data, rounds, seed):
    chance = np.random.default_rng(seed)
    grain = (16 * chance.standard_normal(50_000_000, np.float32)).astype(np.int16)
    for name, subject in SUBJECTS.items():
        photo = open_picture(data / name, 2000)
        for _ in range(rounds):
            frames = frames_of(photo, subject, chance)
            yield name, {fault: taken(scene, grain, chance) for fault, scene in frames}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=Path("../shared/data"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    right, count, seconds, frames = Counter(), 0, 0, 0
    for name, burst in bursts(options.data, options.rounds, options.seed):
        start = time.process_time()
        details = {fault: detail_of(open_picture(file)) for fault, file in burst.items()}
        seconds, frames = seconds + time.process_time() - start, frames + len(burst)
        count += 1

        def softer(*faults, details=details):
            return [each > 0 for each in softness([details[fault] for fault in faults])]

        faults = ["blurred", "shaken", "subject blurred", "subject shaken"]
        faults.insert(count % 5, "sharp")
        grouping = Grouping()
        for file in burst.values():
            grouping.add(sketch_of(file), Capture())
        outcomes = {
            "the frames form one burst, without capture times": len(grouping.groups()) == 1,
            "the sharp frame is picked": softer(*faults) == [each != "sharp" for each in faults],
            "a sharp subject beats a sharp background": (
                softer("subject blurred", "background blurred") == [True, False]
            ),
            "equally sharp frames are left to the score": not any(softer("sharp", "equally sharp")),
        }
        right.update({what: int(is_right) for what, is_right in outcomes.items()})
        for what in (what for what, is_right in outcomes.items() if not is_right):
            print(f"{name}: not so that {what}")
    for what, number in right.items():
        print(f"{what}: {number} of {count}")
    print(f"CPU seconds to read and measure a frame: {seconds / frames:.2f}")


if __name__ == "__main__":
    main()
