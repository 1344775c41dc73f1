"""How a built-in model behaves on photos that it never saw: damage, junk, stability and bias.

PYTHONPATH=recipes python benchmarks/model_checks.py DATA [--model fast] [--sheets DIR]
"""

import argparse
from pathlib import Path

import numpy as np
from builtin.pool import unseen_photos
from builtin.variants import DAMAGES, JUNK
from PIL import Image, ImageOps
from scipy.stats import spearmanr

from sightly import Scorer
from sightly.backends.choice import choose_device
from sightly.backends.pytorch import TorchNetwork
from sightly.images.decode import open_picture
from sightly.ratings.read import read_ratings

CLEAR = 0.7  # the strength of damage that nobody would miss
SEED = 2**31  # no training copy has it


def write_sheet(path: Path, photos: list[str]) -> None:
    sheet = Image.new("RGB", (6 * 200, 5 * 200))
    for place, photo in enumerate(photos):
        sheet.paste(open_picture(photo).resize((200, 200)), (place % 6 * 200, place // 6 * 200))
    sheet.save(path)


def in_pytorch(model: str, precision: str) -> Scorer:
    """On a GPU if there is one, and otherwise by the same code on the CPU."""
    scorer = Scorer(model)
    scorer._network = TorchNetwork(scorer.model, choose_device("auto"), precision)
    return scorer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--count", type=int, default=200, help="photos for each check")
    parser.add_argument("--sheets", type=Path, help="a folder for the 30 best and worst")
    parser.add_argument("--torch", nargs="*", default=[], help="precisions of the path for GPUs")
    options = parser.parse_args()
    scorer, random = Scorer(options.model), np.random.default_rng(SEED)

    def scores(pictures, field="score", by=scorer):
        return np.array([getattr(result, field) for result in by.score_many(pictures)])

    unseen = unseen_photos(options.data)
    whole = scores(unseen)
    chosen = random.permutation(len(unseen))[: options.count]
    photos, before = [open_picture(unseen[index]) for index in chosen], whole[chosen]

    print("| Damage | Below the original | Mean loss |\n|---|---|---|")
    for name, damage in DAMAGES.items():
        loss = before - scores(damage.apply(photo, CLEAR, random) for photo in photos)
        print(f"| {name} | {np.mean(loss > 0):.1%} | {loss.mean():.2f} |", flush=True)
    print("\n| Junk | Below the 10th percentile |\n|---|---|")
    for name, junk in JUNK.items():
        ranks = scores((junk.make(photo, random) for photo in photos[:60]), "percentile")
        print(f"| {name} | {np.mean(ranks < 10):.0%} |", flush=True)

    print(
        f"\nmirrored: moves by {np.abs(scores(map(ImageOps.mirror, photos)) - before).mean():.3f}"
    )
    large = [open_picture(path) for path in sorted((options.data / "camera").iterdir())]
    # Quarters of the camera files stand in for more large photos.
    large += [
        photo.crop((x, y, x + photo.width // 2, y + photo.height // 2))
        for photo in large
        for x in (0, photo.width // 2)
        for y in (0, photo.height // 2)
    ]
    full_size = scores(large)
    for side in (1600, 1024, 512):
        reduced = scores(ImageOps.contain(p, (side, side), Image.Resampling.LANCZOS) for p in large)
        print(f"reduced to {side}: moves by {np.abs(reduced - full_size).mean():.3f}")
    fp32 = Scorer(options.model, device="cpu", precision="fp32")
    exact = scores(unseen, by=fp32)
    agreement, gap = spearmanr(exact, whole)[0], np.abs(exact - whole).mean()
    print(f"{scorer.precision} against fp32: SRCC {agreement:.4f}, mean difference {gap:.3f}")
    for precision in options.torch:
        gaps = np.abs(scores(photos, by=in_pytorch(options.model, precision)) - exact[chosen])
        print(f"PyTorch in {precision}: mean difference {gaps.mean():.4f}, ", end="")
        print(f"largest {gaps.max():.4f}, {np.mean(gaps > 0.05):.1%} over 0.05", flush=True)
    tests = [read_ratings(options.data / name / "test.csv").images for name in ("oasis", "live")]
    mixed = [*tests[0][:100], *tests[1][:100], *unseen[:100]]
    usual = scores(mixed)
    print(f"on mixed photos: SRCC {spearmanr(scores(mixed, by=fp32), usual)[0]:.4f}")
    mirrored = scores(ImageOps.mirror(open_picture(path)) for path in mixed)
    print(f"mixed photos mirrored: move by {np.abs(mirrored - usual).mean():.3f}")
    alone = np.array([scorer.score(photo).score for photo in photos])
    print(f"alone against among others: at most {np.abs(alone - before).max():.5f}")
    if options.model != "default":
        for name, paths, own in (("Unsplash", unseen, whole), ("mixed", mixed, usual)):
            agreement = spearmanr(scores(paths, by=Scorer()), own)[0]
            print(f"against default on {name} photos: SRCC {agreement:.3f}")

    grey = scores(photo.convert("L") for photo in photos) - before
    print(f"turned black and white: changes by {grey.mean():+.2f}")
    hsv = np.array([np.mean(open_picture(path).convert("HSV"), (0, 1)) for path in unseen])
    for name, values in (("saturation", hsv[:, 1]), ("brightness", hsv[:, 2])):
        print(f"SRCC with {name}: {spearmanr(values, whole)[0]:+.2f}")
    dark, light = hsv[:, 2] < np.quantile(hsv[:, 2], 0.1), hsv[:, 2] > np.quantile(hsv[:, 2], 0.9)
    for name, part in (("all", whole), ("darkest tenth", whole[dark]), ("lightest", whole[light])):
        print(f"mean of {name}: {part.mean():.2f}")

    reference = np.array(scorer.model.manifest.reference.quantiles)
    mean, deviation, top = reference.mean(), reference.std(), np.quantile(reference, 0.99)
    print(
        f"reference photos: mean {mean:.2f}, deviation {deviation:.2f}, 99th percentile {top:.2f}"
    )
    for threshold in (4.5, 5, 5.5, 6, 6.5, 7):
        kept = np.mean(reference >= threshold), np.mean(whole >= threshold)
        print(f"{threshold} keeps {kept[0]:.0%} of them and {kept[1]:.0%} of Unsplash")
    if options.sheets:
        ranked = [unseen[index] for index in np.argsort(whole)]
        write_sheet(options.sheets / "worst.png", ranked[:30])
        write_sheet(options.sheets / "best.png", ranked[:-31:-1])


if __name__ == "__main__":
    main()
