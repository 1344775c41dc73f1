"""Variants of a recipe, each trained with several seeds and tested on the same pictures."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError
from sightly.models.folder import MANIFEST, Model, load_model
from sightly.models.stored_head import StoredHead
from sightly.ratings.distributions import rebin
from sightly.ratings.metrics import emd, pair_accuracy, plcc, srcc
from sightly.ratings.table import Ratings
from sightly.training.features import predict
from sightly.training.hold_outs import hold_outs, link_groups
from sightly.training.learning import Learner
from sightly.training.objectives.base import Probabilities
from sightly.training.preparation import Prepared, Setting, prepare, tell_failures
from sightly.training.processes import quiet
from sightly.training.recipe import Recipe, load_recipe
from sightly.training.run_folder import RunFolder
from sightly.training.tokens import TokenCache, digest_files
from sightly.training.trainer import run

log = logging.getLogger(__name__)

TEST_SHARE = 0.2
EXTREME_SHARE = 0.1  # of the test pictures, at each end
FIGURES = {
    "srcc": "SRCC",
    "plcc": "PLCC",
    "emd": "EMD",
    "mae": "Error",
    "mae_ends": "At the ends",
    "accuracy": "Accuracy",
}


@dataclass(frozen=True)
class Row:
    variant: str
    runs: list[dict[str, float]]  # some of `FIGURES`, for each seed
    left_out: int  # pictures that could not be read

    def cells(self) -> list[str]:
        cells = [self.variant]
        for name in self.runs[0]:
            values = [run[name] for run in self.runs]
            spread = f" ± {np.std(values, ddof=1):.3f}" if len(values) > 1 else ""
            cells.append(f"{np.mean(values):.3f}{spread}")
        return cells


def load_variants(base: str, changes: Sequence[str], variants: Sequence[str]) -> dict[str, Recipe]:
    """A variant is another recipe, or changes to `base` with semicolons between them."""
    recipes = {base: load_recipe(base, changes)}
    for variant in variants:
        if "=" in variant:
            own = [change for change in variant.split(";") if change.strip()]
            recipes[variant] = load_recipe(base, [*changes, *own])
        else:
            recipes[variant] = load_recipe(variant, changes)
    return recipes


def split_off_test(ratings: Ratings, setting: Setting) -> tuple[Ratings, Ratings]:
    digests, _ = digest_files(list(ratings.images), setting.processes.threads)
    (test,) = hold_outs(link_groups(digests, ratings.groups), TEST_SHARE, 0, repeat=False)
    return ratings.subset(~test), ratings.subset(test)


def compare(
    training: Ratings,
    test: Ratings,
    recipes: dict[str, Recipe],
    seeds: int,
    start: Model | None,
    setting: Setting,
    kept: Path | None = None,
    resume: bool = False,
) -> Iterator[Row]:
    """Each run's model goes into a folder under `kept`, if given, where `resume` finds it again."""
    if kept and not resume and any(kept.glob("*")):
        raise SightlyError(f"{kept} is not empty; --resume goes on with the comparison in it")
    if not (training.pairs or test.pairs) and training.score.scale != test.score.scale:
        raise SightlyError(
            f"{test.source} is on another scale than {training.source}; give --scale"
        )
    test, processes = test.subset(test.score.known), setting.processes
    for number, (name, recipe) in enumerate(recipes.items()):
        prepared = prepare(training, recipe, start, setting)
        tokens = TokenCache(prepared.tokens.encoder, list(test.images), threads=processes.threads)
        tokens.store = prepared.tokens.store and tokens.missing_bytes() <= tokens.free_bytes()
        failures = tokens.fill(watch=setting.watch)
        rows = np.setdiff1d(np.arange(len(test)), list(failures)).astype(np.int64)
        if number == 0:
            tell_failures(training, prepared.failures)
            tell_failures(test, failures)
            if shared := np.isin(tokens.digests[rows], prepared.tokens.digests).sum():
                log.warning(
                    f"{shared:,} of the test pictures are also among the training pictures."
                )
        if len(rows) < 2:
            raise SightlyError(f"too few of the pictures in {test.source} can be read")
        runs = []
        for seed in range(recipe.training.seed, recipe.training.seed + seeds):
            settings = msgspec.structs.replace(recipe.training, seed=seed)
            seeded = msgspec.structs.replace(prepared.recipe, training=settings)
            folder = kept and kept / _folder_name(name, list(recipes)) / f"seed-{seed}"
            with quiet(logging.WARNING):
                head = _head(training, prepared._replace(recipe=seeded), start, setting, folder)
            predicted = predict(head, tokens, rows, processes)[0]
            runs.append(_figures(predicted, np.array(training.score.bins), test.subset(rows)))
            figures = ", ".join(f"{FIGURES[key]} {value:.3f}" for key, value in runs[-1].items())
            log.info(f"{name}, seed {seed}: {figures}")
        yield Row(name, runs, len(failures) + len(prepared.failures))


def table(rows: Sequence[Row]) -> str:
    """Markdown, aligned to read in a terminal too."""
    lines = [
        ["Variant", *(FIGURES[key] for key in rows[0].runs[0])],
        *(row.cells() for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _folder_name(variant: str, variants: list[str]) -> str:
    def name(text: str) -> str:
        return re.sub(r"[^\w.=-]+", "_", text if "=" in text else Path(text).name)[:100]

    alike = [each for each in variants if name(each).lower() == name(variant).lower()]
    return name(variant) + (f"-{place + 1}" if (place := alike.index(variant)) else "")


def _head(
    ratings: Ratings, prepared: Prepared, start: Model | None, setting: Setting, folder: Path | None
) -> StoredHead:
    if folder is None:
        return Learner(ratings, prepared, start, setting).learn().head
    target = RunFolder(folder, resume=True)
    learner, from_main = (
        Learner(ratings, prepared, start, setting, target.work),
        setting.processes.from_main,
    )
    if not from_main((folder / MANIFEST).exists):
        run(learner, target)
    if from_main(lambda: load_model(folder).manifest.trained_on.get("run")) != learner.fingerprint:
        raise SightlyError(
            f"the model in {folder} had other pictures, labels or settings; name a new folder"
        )
    return from_main(lambda: StoredHead.of(load_model(folder)))


def _figures(
    predicted: Probabilities, bins: NDArray[np.float64], test: Ratings
) -> dict[str, float]:
    scores, rated = predicted @ bins, test.score
    if test.pairs is not None:
        winners, losers = scores[test.pairs.pictures.T]
        return {"accuracy": pair_accuracy(winners - losers, 1)}
    errors = np.abs(scores - rated.mean)
    low, high = np.quantile(rated.mean, [EXTREME_SHARE, 1 - EXTREME_SHARE])
    return {
        "srcc": srcc(scores, rated.mean),
        "plcc": plcc(scores, rated.mean),
        "emd": emd(rebin(predicted, len(rated.bins)), rated.target),
        "mae": float(errors.mean()),
        "mae_ends": float(errors[(rated.mean <= low) | (rated.mean >= high)].mean()),
    }
