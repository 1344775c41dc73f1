"""Ratings in, a model folder out."""

import csv
import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from sightly.backends.choice import MIN_INT8_AGREEMENT
from sightly.export.packaging import write_model
from sightly.models.folder import Model
from sightly.models.manifest import Manifest, Reference
from sightly.names import printable
from sightly.network.head import Head
from sightly.ratings.metrics import srcc
from sightly.ratings.table import Ratings
from sightly.training.destination import LEFT_OUT, RECIPE, Destination
from sightly.training.examples import Rows
from sightly.training.learning import Learned, Learner
from sightly.training.loop import apply
from sightly.training.preparation import (
    Prepared,
    Setting,
    in_both_precisions,
    prepare,
    tell_failures,
)
from sightly.training.processes import Processes
from sightly.training.recipe import Recipe, recipe_text
from sightly.training.tokens import Failures, TokenCache
from sightly.training.verdict import Verdict, judge

REFERENCE_PICTURES = 5000
QUANTILES = 101


@dataclass(frozen=True)
class Outcome:
    pictures: int
    epoch: int
    ridge_share: float
    verdict: Verdict | None
    failures: Failures

    def __str__(self) -> str:
        epoch = f"epoch {self.epoch}"
        if self.ridge_share:
            mixed = f"{epoch} with {self.ridge_share:.0%} of the closed form"
            epoch = "the closed form alone" if self.ridge_share == 1 else mixed
        return f"{self.pictures:,} pictures, {epoch}"


def train(
    ratings: Ratings,
    recipe: Recipe,
    destination: Destination,
    start: Model | None = None,
    setting: Setting | None = None,
) -> Outcome:
    """Train a model, from nothing or from `start`. With several processes, each calls this."""
    setting = setting or Setting()
    processes = setting.processes
    processes.from_main(destination.check)
    prepared = prepare(ratings, recipe, start, setting)
    tell_failures(ratings, prepared.failures, setting)
    learner = Learner(ratings, prepared, start, setting, destination.work)
    try:
        if processes.from_main(lambda: destination.begin(_fingerprint(learner))):
            setting.say(f"Resuming the run in {destination.folder}.")
        learned = learner.learn()
        if prepared.recipe.head.stored_as == "fp16":
            learned.head.half().float()  # what follows describes the head as it is stored
        verdict = _verdict(learner, learned)
        sample = np.random.default_rng(0).permutation(learned.trained)[:REFERENCE_PICTURES]
        scores = _scores(learned.head, learned.outputs[0].bins, prepared.tokens, sample, processes)
        processes.from_main(lambda: _write(learner, learned, verdict, scores, destination))
    finally:
        destination.release()
    return Outcome(
        len(learned.trained), learned.epoch, learned.ridge_share, verdict, prepared.failures
    )


def _scores(
    head: Head, bins: tuple[float, ...], tokens: TokenCache, rows: Rows, processes: Processes
) -> NDArray[np.float64]:
    shares = apply(head.to(processes.device), tokens, rows, processes)[0]
    return np.asarray(shares @ np.array(bins))


def _fingerprint(learner: Learner) -> str:
    prepared, examples = learner.prepared, learner.examples
    encoder = prepared.tokens.encoder
    settings = msgspec.structs.replace(prepared.recipe.training, checkpoint_seconds=0)
    described = [
        settings,
        prepared.recipe.head,
        learner.outputs,
        [encoder.key(layer) for layer in encoder.spec.layers],
        learner.start and learner.start.fingerprint,
    ]
    digest = hashlib.sha256(msgspec.json.encode(described))
    rated = [output.target for output in learner.ratings.outputs]
    for array in (prepared.tokens.digests, learner.groups, examples.weights, *rated):
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()


def _verdict(learner: Learner, learned: Learned) -> Verdict | None:
    score, start, tokens = learner.ratings.score, learner.start, learner.prepared.tokens
    known = score.known[learned.validated]
    if not known.any():
        return None
    rows = learned.validated[known]
    predicted = learned.predictions[0][known] @ np.array(score.bins)
    if start is None:
        return judge(predicted, score.mean[rows], learned.groups[rows])
    bins = start.manifest.outputs[0].bins
    before = _scores(Head.of(start), bins, tokens, rows, learner.setting.processes)
    seen = int(np.isin(tokens.digests[rows], start.training_digests).sum())
    return judge(predicted, score.mean[rows], learned.groups[rows], before, seen)


def _int8_agreement(learned: Learned, prepared: Prepared) -> float | None:
    if prepared.encoder.calibration is None:
        return None
    if not (both := in_both_precisions(prepared.encoder, prepared.tokens, prepared.failures)):
        return None
    with torch.inference_mode():
        head = learned.head.cpu()
        shares = [head([torch.from_numpy(layer).float() for layer in tokens])[0] for tokens in both]
    agreement = srcc(*(each.numpy() @ learned.outputs[0].bins for each in shares))
    return None if math.isnan(agreement) else round(agreement, 4)


def _write(
    learner: Learner,
    learned: Learned,
    verdict: Verdict | None,
    scores: NDArray[np.float64],
    destination: Destination,
) -> None:
    ratings, prepared, start = learner.ratings, learner.prepared, learner.start
    agreement = _int8_agreement(learned, prepared)
    if agreement is not None and agreement < MIN_INT8_AGREEMENT:
        learner.setting.say(
            f"Its int8 and fp32 scores agree at an SRCC of only {agreement:.3f}, so on a CPU it "
            "will score in fp32, which is slower."
        )
    manifest = Manifest(
        encoder=prepared.encoder.spec,
        head=learned.head.spec,
        outputs=learned.outputs,
        reference=Reference(
            description="the pictures that the model was trained on",
            quantiles=tuple(
                float(f"{score:.6g}") for score in np.quantile(scores, np.linspace(0, 1, QUANTILES))
            ),
        ),
        int8_agreement=agreement,
        trained_on=_provenance(learner, learned, verdict),
    )
    digests = prepared.tokens.digests[learner.rows]  # those held out chose the epoch
    if start is not None:
        digests = np.concatenate([digests, start.training_digests])
    dtype = torch.float16 if prepared.recipe.head.stored_as == "fp16" else torch.float32
    write_model(destination.staged, manifest, learned.head, digests, prepared.encoder, dtype)
    (destination.staged / RECIPE).write_bytes(recipe_text(prepared.recipe))
    if prepared.failures:
        _list_failures(destination.staged / LEFT_OUT, ratings, prepared.failures)
    destination.publish()


def _provenance(learner: Learner, learned: Learned, verdict: Verdict | None) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "labels": printable(learner.ratings.source.resolve().name),
        "pictures": len(learned.trained),
        "left_out": len(learner.prepared.failures),
        "tokens": learner.prepared.tokens.encoder.precision,
        "epoch": learned.epoch,
        "ridge_share": learned.ridge_share,
    }
    if verdict is not None:
        facts["validation"] = {"pictures": verdict.pictures, "srcc": round(verdict.srcc, 4)}
    if (start := learner.start) is not None:
        facts["started_from"] = {
            "model": printable(start.folder.name),
            "fingerprint": start.fingerprint,
            "trained_on": start.manifest.trained_on,
        }
    return facts


def _list_failures(path: Path, ratings: Ratings, failures: Failures) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["row", "image", "cause"])
        for index, cause in failures.items():
            writer.writerow([ratings.rows[index], printable(ratings.images[index]), cause])
