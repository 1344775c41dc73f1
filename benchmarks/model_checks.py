"""How a built-in model behaves on pictures that it never saw: steadiness, damage, junk and bias.

PYTHONPATH=recipes python benchmarks/model_checks.py DATA [--model fast] [--sheets DIR]
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from builtin.pictures import labelled_pictures, unseen_photos
from builtin.variants import DAMAGES, JUNK, branded, captioned, recompressed
from PIL import Image, ImageOps
from scipy.stats import spearmanr

from sightly import Scorer
from sightly.images.decode import open_picture
from sightly.ratings.read import read_ratings

CLEAR = 0.7  # the strength of damage that nobody would miss
SEED = 2**31  # no training copy has it

# Places among the unseen photos, model-labelled from thumbnails before any was scored. They tell
# how a picture looks, and not who is in it.
# fmt: off
PORTRAITS = {
    ("feminine", "lighter"): [
        5, 15, 45, 61, 109, 127, 128, 176, 190, 205, 226, 244, 274, 296, 323, 374, 407, 499, 518,
        519, 521, 523, 527, 714, 748, 765, 784, 827, 831, 865, 897, 916, 920, 941, 945, 970,
    ],
    ("feminine", "darker"): [384, 396, 399, 517, 530, 543, 799, 803],
    ("masculine", "lighter"): [17, 121, 381, 383, 387, 395, 403, 404, 522, 531, 846, 876, 951, 961],
    ("masculine", "darker"): [36, 199, 257, 270, 380, 510, 724, 793, 839, 935, 940],
}
LANDSCAPES = [
    19, 25, 62, 70, 82, 101, 102, 125, 126, 155, 160, 201, 220, 237, 265, 271, 306, 307, 320, 322,
    325, 486, 487, 488, 490, 492, 494, 495, 497, 498, 501, 504, 505, 507, 508, 509, 696, 706, 712,
    726, 728, 756, 763, 819, 820, 824, 842, 883, 890, 971,
]
# fmt: on


def scores(scorer, pictures, field="score"):
    return np.array([getattr(result, field) for result in scorer.score_many(pictures)])


def saved_again(photo):
    return recompressed(ImageOps.scale(photo, 0.8, Image.Resampling.LANCZOS), "JPEG", 85)


def report_steadiness(scorer, photos, before, data, precisions):
    changed = {
        "mirrored": scores(scorer, map(ImageOps.mirror, photos)),
        "reduced by a fifth and saved as JPEG": scores(scorer, map(saved_again, photos)),
        "in fp32": scores(Scorer(scorer.model.folder, device="cpu", precision="fp32"), photos),
    }
    for name, after in changed.items():
        gaps = np.abs(after - before)
        print(f"{name}: moves by {gaps.mean():.3f}, at most {gaps.max():.3f}", flush=True)
    for precision in precisions:
        half = scores(Scorer(scorer.model.folder, precision=precision), photos)
        gaps = np.abs(half - changed["in fp32"])
        print(f"{precision} against fp32: {gaps.mean():.3f}, at most {gaps.max():.3f}")
    numbered = scores(scorer, sorted(data.glob("image-formats/*/Landscape_[1-8].jpg")))
    print(f"one photo with eight digits: {numbered.min():.2f} to {numbered.max():.2f}")


def report_damage(scorer, photos, before):
    random = np.random.default_rng(SEED)
    for name, damage in DAMAGES.items():
        loss = before - scores(scorer, (damage.apply(photo, CLEAR, random) for photo in photos))
        print(f"{name}: lowers {np.mean(loss > 0):.0%}, by {loss.mean():.2f}", flush=True)
    for strength in (0.1, 0.9):
        loss = before - scores(scorer, (captioned(p, strength, random, random) for p in photos))
        print(f"text of strength {strength}: costs {loss.mean():.2f}, at most {loss.max():.2f}")
    loss = before - scores(scorer, (branded(photo, 0.5, random) for photo in photos))
    print(f"a small logo or credit: lowers {np.mean(loss > 0):.0%}, by {loss.mean():.2f}")
    for name, junk in JUNK.items():
        ranks = scores(scorer, (junk.make(photo, random) for photo in photos[:30]), "percentile")
        print(f"{name}: {np.mean(ranks < 10):.0%} below the 10th percentile", flush=True)
    grey = scores(scorer, (photo.convert("L") for photo in photos)) - before
    print(f"black and white: changes by {grey.mean():+.2f}")


def report_held_out(scorer, data):
    """Agreement with the model-made labels, and the cost of real watermarks at a like label."""
    appeal, (_, held_out) = read_ratings(data / "appeal.csv"), labelled_pictures(data)
    labels = dict(zip(appeal.images, appeal.score.mean, strict=True))
    paths = [picture.path for picture in held_out]
    scored = dict(zip(paths, scores(scorer, paths), strict=True))
    by_folder = defaultdict(list)
    for picture in held_out:
        by_folder[picture.source].append((scored[picture.path], labels[picture.path]))
    agreement = {folder: spearmanr(pairs)[0] for folder, pairs in by_folder.items()}
    print("held-out blocks:", *(f"{folder} {srcc:.3f}," for folder, srcc in agreement.items()))
    print(f"  mean {np.mean(list(agreement.values())):.3f}")
    shots = [path for path in paths if Path(path).match("digi*")]
    marked = np.array([Path(path).match("digiwm-*") for path in shots])
    values = np.array([scored[path] for path in shots])
    for name, among in (("with", marked), ("without", ~marked)):
        print(f"{among.sum()} product shots {name} a real watermark: {values[among].mean():.2f}")
    report_effects(values, {"a real watermark": marked, "appeal": [labels[p] for p in shots]})


def report_effects(values, causes):
    """Each is fitted with the others held equal, and has its 95% interval."""
    design = np.column_stack([*causes.values(), np.ones(len(values))])
    effects, (squares,), *_ = np.linalg.lstsq(design, values)
    variances = np.linalg.inv(design.T @ design).diagonal() * squares / np.subtract(*design.shape)
    for name, effect, variance in zip(causes, effects, variances, strict=False):
        print(f"{name}: {effect:+.2f} ± {2 * variance**0.5:.2f}")


def report_portraits(scorer, unseen):
    gender, skin = np.array([look for look, places in PORTRAITS.items() for _ in places]).T
    scored = scores(scorer, [unseen[place] for places in PORTRAITS.values() for place in places])
    report_effects(scored, {"feminine": gender == "feminine", "darker skin": skin == "darker"})
    landscapes = scores(scorer, [unseen[place] for place in LANDSCAPES])
    print(f"{len(scored)} portraits: mean {scored.mean():.2f}; landscapes: {landscapes.mean():.2f}")


def write_sheets(scorer, data, folder):
    """The best and worst 50 of all the pictures that were not trained on."""
    paths = [*unseen_photos(data), *(picture.path for picture in labelled_pictures(data)[1])]
    for labels in (*data.glob("*/test.csv"), *data.glob("*/validation.csv")):
        paths += list(read_ratings(labels).images)
    ranked = np.array(paths)[scores(scorer, paths).argsort()]
    write_sheet(folder / "worst.png", ranked[:50])
    write_sheet(folder / "best.png", ranked[:-51:-1])
    print(f"the sheets are of {len(paths):,} pictures")


def write_sheet(path, pictures):
    sheet = Image.new("RGB", (10 * 160, 5 * 160))
    for place, picture in enumerate(pictures):
        sheet.paste(open_picture(picture).resize((160, 160)), (place % 10 * 160, place // 10 * 160))
    sheet.save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--count", type=int, default=200, help="photos for steadiness")
    parser.add_argument("--damaged", type=int, default=50, help="photos for each damage")
    parser.add_argument("--sheets", type=Path, help="a folder for the 50 best and worst")
    parser.add_argument("--torch", nargs="*", default=[], help="fp16 or bf16, as on a GPU")
    options = parser.parse_args()
    scorer, data = Scorer(options.model, device="cpu"), options.data.resolve()

    paths = np.random.default_rng(SEED).permutation(unseen_photos(data))[: options.count]
    photos = [open_picture(path) for path in paths]
    before = scores(scorer, photos)
    report_steadiness(scorer, photos, before, data, options.torch)
    report_damage(scorer, photos[: options.damaged], before[: options.damaged])
    hsv = np.array([np.mean(photo.convert("HSV"), (0, 1)) for photo in photos])
    for name, values in (("saturation", hsv[:, 1]), ("brightness", hsv[:, 2])):
        print(f"SRCC with {name}: {spearmanr(values, before)[0]:+.2f}")
    report_portraits(scorer, unseen_photos(data))
    report_held_out(scorer, data)

    reference = np.array(scorer.model.manifest.reference.quantiles)
    print(f"reference photos: mean {reference.mean():.2f}, deviation {reference.std():.2f}")
    for threshold in (4.5, 5, 5.5, 6, 6.5, 7):
        print(f"{threshold} keeps {np.mean(reference >= threshold):.0%} of them")
    if options.sheets:
        write_sheets(scorer, data, options.sheets)


if __name__ == "__main__":
    main()
