"""Ratings in, a model folder out."""

import csv
import io
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from sightly.backends.choice import MIN_INT8_AGREEMENT
from sightly.backends.heads import open_head
from sightly.errors import install_hint, require_extra
from sightly.models.folder import Model, load_model
from sightly.models.stored_head import StoredHead
from sightly.names import cell_of, printable
from sightly.ratings.metrics import srcc
from sightly.ratings.read import read_ratings
from sightly.ratings.scales import Scale
from sightly.ratings.splits import Split
from sightly.ratings.table import Ratings
from sightly.training.features import scores_of
from sightly.training.learning import Learned, Learner
from sightly.training.preparation import (
    Prepared,
    Setting,
    in_both_precisions,
    prepare,
    tell_failures,
)
from sightly.training.processes import joined
from sightly.training.publishing import publish
from sightly.training.recipe import Recipe, load_recipe, recipe_text, without_paths
from sightly.training.run_folder import CURVES, LEFT_OUT, RECIPE, RunFolder
from sightly.training.tokens import Failures, Watch, unwatched
from sightly.training.validation import Validation, validate

log = logging.getLogger(__name__)

PathName: TypeAlias = str | os.PathLike[str]

REFERENCE_PICTURES = 5000


@dataclass(frozen=True)
class TrainingResult:
    folder: Path
    pictures: int
    epoch: int
    ridge_share: float
    validation: Validation | None
    failures: dict[str, str]  # the cause, by the path of each picture that was left out

    def __str__(self) -> str:
        kept = f"epoch {self.epoch}"
        if self.ridge_share == 1:
            kept = "the closed form alone"
        elif self.ridge_share:
            kept += f" with {self.ridge_share:.0%} of the closed form"
        return f"{self.pictures:,} pictures, {kept}"


def train(
    labels: PathName | Ratings,
    output: PathName,
    *,
    start: PathName | None = None,
    recipe: PathName | Recipe | None = None,
    changes: Sequence[str] = (),
    images: PathName | None = None,
    image_column: str | None = None,
    score_column: str | None = None,
    scale: Scale | None = None,
    group: str | None = None,
    rater: str | None = None,
    attributes: Sequence[str] = (),
    split: Split | None = None,
    test_list: PathName | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    threads: int | None = None,
    encoder: PathName | None = None,
    cache: bool = True,
    progress: Watch = unwatched,
) -> TrainingResult:
    """Train a model on `labels` and write it to the folder `output`, as `sightly train` does.

    Args:
        labels: A label file, a folder of starred photos, or what `read_ratings` returned.
        start: The model to adapt, as in `--from`.
        recipe: A recipe's name or file, with `changes` such as "training.epochs=20".
        images, image_column, score_column, scale, group, rater, attributes, split, test_list:
            How a label file is read.
        resume, overwrite: What to do with an unfinished run or a model in `output`.
        device, threads: Where to run. Under `torchrun`, each process calls this.
        encoder: A folder with the encoder's weights, in place of the hub.
        cache: Whether to keep encoded pictures on disk.
        progress: Wraps each long loop, given its items, their number and a title.

    Raises:
        SightlyError: For unusable labels, recipe or folder. Unreadable pictures are left out.
    """
    model = load_model(start) if start else None
    recipe = load_recipe(recipe, changes) if recipe else _usual_recipe(model, changes)
    require_libraries(recipe, model)
    target = RunFolder(Path(output), overwrite=overwrite, resume=resume)
    target.check()

    def read() -> Ratings:
        if isinstance(labels, Ratings):
            return labels
        ratings = read_ratings(
            labels,
            images,
            image_column=image_column,
            score_column=score_column,
            scale=scale,
            group=group,
            rater=rater,
            outputs=attributes,
            outputs_if_present=[each.name for each in model.manifest.outputs] if model else (),
            split=split,
            usual_split="train",
            test_list=test_list,
        )
        for note in ratings.notes:
            log.info(note)
        return ratings

    with joined(device, threads) as processes:
        setting = Setting(processes, None if encoder is None else Path(encoder), cache, progress)
        ratings = processes.from_main(read)
        prepared = prepare(ratings, recipe, model, setting)
        tell_failures(ratings, prepared.failures)
        result = run(Learner(ratings, prepared, model, setting, target.work), target)
        log.info(f"Wrote {output}: {result}.")
    return result


def require_libraries(recipe: Recipe, start: Model | None) -> None:
    """Only the closed form on a model's own head does without them."""
    if start is None:
        require_extra("train", "Training", "torch", "transformers", "onnxscript")
    elif recipe.training.epochs:
        require_extra("train", "Gradient descent", "torch")


def run(learner: Learner, target: RunFolder) -> TrainingResult:
    processes, prepared = learner.processes, learner.prepared
    try:
        if processes.from_main(lambda: target.begin(learner.fingerprint)):
            log.info(f"Resuming the run in {target.folder}.")
        learned = learner.learn()
        # What follows describes the head as it is stored.
        stored = np.float16 if prepared.recipe.head.stored_as == "fp16" else np.float32
        head = _cast(_cast(learned.head, stored), np.float32)
        validation = validate(learner, learned)
        sample = np.random.default_rng(0).permutation(learned.trained)[:REFERENCE_PICTURES]
        scores = scores_of(head, prepared.tokens, sample, processes)
        processes.from_main(
            lambda: publish(
                target,
                _cast(head, stored),
                prepared.encoder,
                learner.start,
                scores=scores,
                digests=prepared.tokens.digests[learner.rows],  # those held out chose the epoch
                int8_agreement=_int8_agreement(head, prepared),
                facts=_facts(learner, learned, validation),
                records=_records(learner),
            )
        )
    finally:
        target.release()
    failures = {learner.ratings.images[index]: cause for index, cause in prepared.failures.items()}
    figures = len(learned.trained), learned.epoch, learned.ridge_share
    failures |= dict.fromkeys(learner.ratings.changed, "changed since it was rated")
    return TrainingResult(target.folder, *figures, validation, failures)


def _usual_recipe(start: Model | None, changes: Sequence[str]) -> Recipe:
    if start is None or find_spec("torch"):
        return load_recipe("adapt" if start else "small", changes)
    log.info(f"Solving the closed form. To go on by gradient descent, {install_hint('train')}.")
    return load_recipe("adapt", ["training.epochs=0", *changes])


def _cast(head: StoredHead, dtype: Any) -> StoredHead:
    return replace(head, weights={name: w.astype(dtype) for name, w in head.weights.items()})


def _int8_agreement(head: StoredHead, prepared: Prepared) -> float | None:
    if prepared.encoder.calibration is None:
        return None
    if not (both := in_both_precisions(prepared.encoder, prepared.tokens, prepared.failures)):
        return None
    run = open_head(head)
    agreement = srcc(*(run(tokens)[1] @ head.outputs[0].bins for tokens in both))
    if agreement < MIN_INT8_AGREEMENT:
        log.warning(
            f"Its int8 and fp32 scores agree at an SRCC of only {agreement:.3f}, so on a CPU it "
            "will score in fp32, which is slower."
        )
    return None if math.isnan(agreement) else round(agreement, 4)


def _facts(learner: Learner, learned: Learned, validation: Validation | None) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "labels": printable(learner.ratings.source.resolve().name),
        "pictures": len(learned.trained),
        "left_out": len(learner.prepared.failures),
        "tokens": learner.tokens.encoder.precision,
        "epoch": learned.epoch,
        "ridge_share": learned.ridge_share,
        "run": learner.fingerprint,
    }
    if validation is not None:
        figures = {name.lower(): round(value, 4) for name, value in validation.figures.items()}
        facts["validation"] = {validation.unit: validation.count, **figures}
    return facts


def _records(learner: Learner) -> dict[str, bytes]:
    records = {
        RECIPE: recipe_text(without_paths(learner.prepared.recipe)),
        CURVES: _table(learner.curves.rows),
    }
    if failures := learner.prepared.failures:
        records[LEFT_OUT] = _left_out(learner.ratings, failures)
    return records


def _left_out(ratings: Ratings, failures: Failures) -> bytes:
    """Pictures are named as the labels name them, but never by a whole path."""
    usual = Path(ratings.folder or ratings.source.parent).absolute()
    rows: list[list[object]] = [["row", "image", "cause"]]
    for index, cause in failures.items():
        path = Path(ratings.images[index]).absolute()
        name = path.relative_to(usual).as_posix() if path.is_relative_to(usual) else path.name
        rows.append([ratings.rows[index], cell_of(name), cause])
    return _table(rows)


def _table(rows: list[list[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")
