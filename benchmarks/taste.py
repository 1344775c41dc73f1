"""How well, and how quickly, `sightly train` learns from a few ratings.

    python benchmarks/taste.py DATA [time] [sets] [raters] [--model default] [--raters 40]

DATA holds the folders oasis/ and live/.

time    the whole command on 150 photos, with the encoder prepared and no token cached
sets    the recipe `small` on each train.csv alone, scored on its test.csv
raters  the model adapted to each OASIS rater's training themes, scored on their test themes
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

from sightly import Scorer
from sightly.files import cache_folder
from sightly.models.folder import load_model
from sightly.models.stored_head import StoredHead
from sightly.ratings.metrics import emd, plcc, srcc
from sightly.ratings.read import read_ratings
from sightly.training.features import scores_of
from sightly.training.learning import Learner
from sightly.training.preparation import Setting, prepare
from sightly.training.recipe import load_recipe
from sightly.training.tokens import TokenCache

PHOTOS = 150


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
    labels, start, setting = (
        options.data / "oasis" / "raters.csv",
        load_model(options.model),
        Setting(),
    )
    tested = set(read_ratings(labels.with_name("test.csv")).images)
    with labels.open(newline="") as file:
        raters = sorted({row["rater"] for row in csv.DictReader(file)})[: options.raters]
    figures = []
    for rater in raters:
        theirs = read_ratings(labels, rater=rater, scale=(1, 7))
        in_test = np.array([image in tested for image in theirs.images])
        training, test = theirs.subset(~in_test), theirs.subset(in_test)
        prepared = prepare(training, load_recipe("adapt", options.set), start, setting)
        adapted = Learner(training, prepared, start, setting).learn().head
        tokens = TokenCache(prepared.tokens.encoder, list(test.images))
        if tokens.fill() or np.isin(tokens.digests, start.training_digests).any():
            sys.exit("a test picture cannot be read, or the starting model was trained on it")
        scores = (
            scores_of(head, tokens, np.arange(len(test)), setting.processes)
            for head in (StoredHead.of(start), adapted)
        )
        figures.append([srcc(each, test.score.mean) for each in scores])
        print(rater, len(training), len(test), np.round(figures[-1], 3), file=sys.stderr)
    before, after = np.transpose(figures)
    print(
        f"{len(raters)} raters: mean SRCC {after.mean():.3f} adapted, {before.mean():.3f} before; "
        f"better for {(after > before).sum()} of them"
    )


PARTS = {"time": measure_time, "sets": measure_sets, "raters": measure_raters}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("parts", nargs="*", default=["time"], help=", ".join(PARTS))
    parser.add_argument("--model", default="default")
    parser.add_argument("--raters", type=int, default=40)
    parser.add_argument("--set", action="append", default=[], help="change the raters' recipe")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for part in chosen.parts:
            PARTS[part](chosen, Path(directory))
