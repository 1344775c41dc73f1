"""How well, and how quickly, `sightly train` learns from a few ratings.

    python benchmarks/taste.py DATA [time] [sets] [raters] [pairs] [--model default] [--raters 40]

DATA holds the folders oasis/ and live/.

time    the whole command on 150 photos, with the encoder prepared and no token cached
sets    the recipe `small` on each train.csv alone, scored on its test.csv
raters  the model adapted to each OASIS rater's training themes, scored on their test themes
pairs   `small` on pairs drawn from OASIS's training ratings, against the ratings themselves
"""

import argparse
import csv
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import sightly
from sightly import Scorer
from sightly.evaluation.summary import as_text
from sightly.files import cache_folder
from sightly.models.folder import load_model
from sightly.models.stored_head import StoredHead
from sightly.ratings.metrics import emd, plcc, srcc
from sightly.ratings.read import read_ratings
from sightly.training.features import scores_of
from sightly.training.learning import Learner
from sightly.training.preparation import Setting, prepare
from sightly.training.recipe import load_recipe

PHOTOS, PAIRS = 150, 3000


def train(*arguments: object, **environment: str) -> None:
    command = [sys.executable, "-m", "sightly", "train", *map(str, arguments)]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)


def children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure_time(options: argparse.Namespace, scratch: Path) -> None:
    live = read_ratings(options.data / "live" / "train.csv").subset(slice(PHOTOS))
    labels = scratch / "stars.csv"
    with labels.open("w", newline="") as file:
        stars = np.ceil(live.score.mean / 20).astype(int)
        csv.writer(file).writerows([("image", "score"), *zip(live.images, stars, strict=True)])
    for precision in ("int8", "fp32"):
        Scorer(options.model, device="cpu", precision=precision)
    ways = {"adapt": ["--from", options.model], "small": [f"--set=encoder.model={options.model}"]}
    for name, arguments in ways.items():
        cache = scratch / f"cache-{name}"
        cache.mkdir()
        for kind in ("encoders", "weights"):
            (cache / kind).symlink_to(cache_folder(kind))
        started, used = time.perf_counter(), children_seconds()
        train(labels, "-o", scratch / name, "--device=cpu", *arguments, SIGHTLY_CACHE=str(cache))
        print(
            f"{name}: {PHOTOS} photos in {time.perf_counter() - started:.0f} s "
            f"({children_seconds() - used:.0f} s of CPU time)"
        )


def measure_sets(options: argparse.Namespace, scratch: Path) -> None:
    for name, grouping in {"oasis": ["--group=theme"], "live": []}.items():
        labels, folder = options.data / name / "train.csv", scratch / name
        train(labels, "-o", folder, f"--set=encoder.model={options.model}", *grouping)
        test, scorer = read_ratings(labels.with_name("test.csv")), Scorer(folder)
        results = list(scorer.score_many(test.images))
        scores, rated = [result.score for result in results], test.score
        usual = read_ratings(labels).score.target.mean(0)
        print(
            f"{name}: SRCC {srcc(scores, rated.mean):.3f}, PLCC {plcc(scores, rated.mean):.3f}, "
            f"EMD {emd([result.distribution for result in results], rated.target):.3f} "
            f"(the mean histogram: {emd(usual, rated.target):.3f}), on {len(test)} pictures in "
            f"{scorer.precision}; int8 agreement {scorer.model.manifest.int8_agreement}"
        )


def measure_raters(options: argparse.Namespace, scratch: Path) -> None:
    labels, start = options.data / "oasis" / "raters.csv", load_model(options.model)
    everyones, setting = read_ratings(labels), Setting()
    prepared = prepare(everyones, load_recipe("adapt", options.set), start, setting)
    tokens, row_of = prepared.tokens, {image: row for row, image in enumerate(everyones.images)}
    in_test = np.isin(everyones.images, read_ratings(labels.with_name("test.csv")).images)
    if prepared.failures or np.isin(tokens.digests[in_test], start.training_digests).any():
        sys.exit("a picture cannot be read, or the starting model was trained on a test picture")
    with labels.open(newline="") as file:
        raters = sorted({row["rater"] for row in csv.DictReader(file)})[: options.raters]
    figures = []
    for rater in raters:
        theirs = read_ratings(labels, rater=rater, scale=(1, 7))
        rows = np.array([row_of[image] for image in theirs.images])
        test = in_test[rows]
        part = prepared._replace(tokens=tokens.of_rows(rows[~test].tolist()))
        adapted = Learner(theirs.subset(~test), part, start, setting).learn().head
        scores = (
            scores_of(head, tokens, rows[test], setting.processes)
            for head in (StoredHead.of(start), adapted)
        )
        figures.append([srcc(each, theirs.score.mean[test]) for each in scores])
        print(rater, (~test).sum(), test.sum(), np.round(figures[-1], 3), file=sys.stderr)
    before, after = np.transpose(figures)
    print(
        f"{len(raters)} raters: mean SRCC {after.mean():.3f} adapted, {before.mean():.3f} before; "
        f"better for {(after > before).sum()} of them"
    )


def measure_pairs(options: argparse.Namespace, scratch: Path) -> None:
    labels = options.data / "oasis" / "train.csv"
    rated = read_ratings(labels)
    drawn = np.random.default_rng(0).integers(len(rated), size=(PAIRS, 2))
    leads = np.subtract(*rated.score.mean[drawn.T])
    ordered = np.where(leads[:, None] > 0, drawn, drawn[:, ::-1])[leads != 0]
    with (scratch / "pairs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("winner", "loser"), *rated.images[ordered]])
    changes = [f"encoder.model={options.model}", *options.set]
    for name, ratings in {"ratings": labels, "pairs": scratch / "pairs.csv"}.items():
        result = sightly.train(ratings, scratch / name, changes=changes)
        print(f"{name}: {result}", file=sys.stderr)
    print(
        as_text(
            sightly.evaluate(labels.with_name("test.csv"), [scratch / "ratings", scratch / "pairs"])
        )
    )


PARTS = {
    "time": measure_time,
    "sets": measure_sets,
    "raters": measure_raters,
    "pairs": measure_pairs,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("parts", nargs="*", default=["time"], help=", ".join(PARTS))
    parser.add_argument("--model", default="default")
    parser.add_argument("--raters", type=int, default=40)
    parser.add_argument(
        "--set", action="append", default=[], help="change the recipe of raters and pairs"
    )
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for part in chosen.parts:
            PARTS[part](chosen, Path(directory))
