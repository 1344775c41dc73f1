"""What decoding costs, and what reading a JPEG at reduced scale does to its score.

    python benchmarks/decoding.py [DATA] [--model default] [--no-scores]

DATA holds camera/ and image-formats/. Times are CPU time on one thread, to a 224 x 224 input.
"""

import argparse
import io
import math
import time
from collections import deque
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from sightly.cores import usable_cores
from sightly.images.decode import load_pixels, open_picture
from sightly.images.heif import smallest_preview
from sightly.ordered import ordered_map

SIZE = 224


def plain_pillow(data):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    return np.asarray(picture.resize((SIZE, SIZE), Image.Resampling.BILINEAR))


def sightly(data):
    return load_pixels(data, SIZE, "bilinear")


def milliseconds(decode, files):
    times = []
    for _ in range(3):
        start = time.process_time()
        for data in files:
            decode(data)
        times.append(time.process_time() - start)
    return 1000 * min(times) / len(files)


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def report_speed(data):
    camera = [path.read_bytes() for path in sorted((data / "camera").glob("*.jpg"))]
    web = [ImageOps.contain(open_picture(file, 1024), (1024, 1024)) for file in camera]
    sets = {"JPEG, 12 to 16 megapixels": camera}
    for kind in ("JPEG", "WEBP", "PNG", "AVIF"):
        sets[f"{kind}, 1024 pixels long"] = [saved(picture, kind) for picture in web]
    print(f"{'CPU ms a picture':28}{'Sightly':>8}{'Pillow, in full':>17}")
    for name, files in sets.items():
        print(f"{name:28}{milliseconds(sightly, files):8.1f}", end="")
        print(f"{milliseconds(plain_pillow, files):17.1f}")
    for name, sample in (
        ("HEIC, 12 megapixels", "pillow_heif/arrow.heic"),
        ("DNG, 2 megapixels", "tinydng/colorchart.dng"),
    ):
        file = (data / "image-formats" / sample).read_bytes()
        print(f"{name:28}{milliseconds(sightly, [file]):8.1f}")
    with_preview = io.BytesIO()
    large = pillow_heif.from_pillow(open_picture(camera[0]))
    large.save(with_preview, quality=50, thumbnails=[1616], enc_params={"preset": "ultrafast"})
    print(f"{'HEIC, 1616-pixel preview':28}{milliseconds(sightly, [with_preview.getvalue()]):8.1f}")


def report_threads(data):
    """Wall-clock, so it needs a quiet machine."""
    photo = ImageOps.contain(open_picture(next((data / "camera").glob("*.jpg"))), (640, 640))
    file = saved(photo, "JPEG", quality=90)
    print("\nWeb-size JPEGs a second, by threads:", end="")
    for threads in (2**power for power in range(usable_cores().bit_length())):
        start, count = time.perf_counter(), 200 * threads
        deque(ordered_map(sightly, [file] * count, threads), maxlen=0)
        print(f" {threads}: {count / (time.perf_counter() - start):.0f}", end="")
    print()


def as_preview(picture, min_side):
    side, file = smallest_preview(math.ceil(min_side)), io.BytesIO()
    pillow_heif.from_pillow(ImageOps.cover(picture, (side, side))).save(file, quality=50)
    return file.getvalue()


def report_faithfulness(data, model):
    from sightly import Scorer

    scorer = Scorer(model)
    inputs = scorer.model.manifest.encoder.preprocessing
    squashed = (inputs.size,) * 2, Image.Resampling[inputs.resample.upper()]
    others = {
        "full decode, passed as an array": np.asarray,
        "full decode, squashed in one step": lambda full: full.resize(*squashed),
        "downsized to 512, Lanczos": lambda full: ImageOps.contain(full, (512, 512), Image.LANCZOS),
        "downsized to 512, bicubic": lambda full: ImageOps.contain(full, (512, 512), Image.BICUBIC),
    }
    # The orientation samples are two photos many times over.
    paths = [*data.glob("camera/*.jpg"), *data.glob("image-formats/exif-orientation*/*_1.jpg")]
    paths += data.glob("full-size/*.jpg")
    paths += [*data.glob("image-formats/exif-samples/*.jpg"), *data.glob("*/pillow/*.jpg")]
    differences, previews = [], []
    for path in sorted(paths):
        if min((full := open_picture(path)).size) >= 1000:
            score = scorer.score(path).score
            differences.append([scorer.score(f(full)).score - score for f in others.values()])
            preview = as_preview(full, inputs.size * inputs.oversampling)
            previews.append(scorer.score(preview).score - score - differences[-1][1])
    print(f"\nScore of {len(differences)} large JPEGs by {model}, against the same photo's")
    for name, column in zip(others, np.abs(differences).T, strict=True):
        print(f"{name:36}mean difference {column.mean():.3f}, largest {column.max():.3f}")
    moved = np.abs(previews)
    print("The smallest HEIF preview that is used, against the full decode squashed in one step")
    print(f"{'':36}mean difference {moved.mean():.3f}, largest {moved.max():.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=Path("../shared/data"))
    parser.add_argument("--model", default="default")
    parser.add_argument("--no-scores", action="store_true")
    options = parser.parse_args()
    report_speed(options.data)
    report_threads(options.data)
    if not options.no_scores:
        report_faithfulness(options.data, options.model)


if __name__ == "__main__":
    main()
