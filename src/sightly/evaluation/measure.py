"""Predictions and ratings in, figures out. A figure that cannot be had is NaN."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError
from sightly.evaluation.predictions import NO_ROW, Predictions
from sightly.evaluation.rivals import Rival, differences
from sightly.ratings import metrics
from sightly.ratings.distributions import rebin
from sightly.ratings.scales import Scale, describe
from sightly.ratings.table import RatedOutput, Ratings

BANDS = 5
FEWEST_IMAGES = 3
CORRELATIONS = {"srcc": metrics.srcc, "plcc": metrics.plcc, "kendall": metrics.kendall}


@dataclass(frozen=True)
class Band:
    """The images whose rating lies from `low` up to, but short of, `high`."""

    low: float
    high: float
    n: int
    bias: float  # prediction minus rating
    mae: float


@dataclass(frozen=True)
class Correlation:
    name: str
    n: int
    srcc: float
    plcc: float


@dataclass(frozen=True)
class Failure:
    path: str
    row: int | None
    missing: bool  # otherwise the file is there but cannot be read
    error: str


@dataclass(frozen=True)
class Overlap:
    paths: list[str]
    others: Correlation  # on the images that the model was not trained on


@dataclass(frozen=True)
class Baseline:
    """What predicting the same for every image achieves, knowing these very labels."""

    mse: float
    emd: float
    accuracy: float


@dataclass(frozen=True)
class Evaluation:
    n: int
    srcc: float
    srcc_interval: tuple[float, float]
    plcc: float
    plcc_interval: tuple[float, float]
    kendall: float
    kendall_interval: tuple[float, float]
    mse: float
    emd: float
    accuracy: float
    threshold: float
    std_srcc: float
    baseline: Baseline
    output: str
    against: str
    model_scale: Scale | None
    label_scale: Scale
    bands: list[Band]
    attributes: list[Correlation]
    overlap: Overlap | None
    failures: list[Failure]
    notes: list[str]
    predictor: dict[str, str]
    rivals: list[Rival]


@dataclass(frozen=True)
class PairEvaluation:
    n: int  # pairs
    accuracy: float  # how often the winner has the higher score; a tie counts half
    accuracy_interval: tuple[float, float]
    trained_on: int | None  # how many of the images
    failures: list[Failure]
    predictor: dict[str, str]
    rivals: list[Rival]


def on_common_images(everyones: Sequence[Predictions]) -> list[Predictions]:
    """Each without the images that any of them lacks, so that their figures can be compared."""
    errors = {
        index: f"{each.name}: {error}" if everyones[1:] else error
        for each in reversed(everyones)
        for index, error in each.errors.items()
    }
    lacking = np.isnan([each.mean for each in everyones]).any(0)
    return [
        replace(
            each,
            mean=np.where(lacking, np.nan, each.mean),
            errors=dict(sorted(errors.items())),
            trained_on=None if each.trained_on is None else each.trained_on & ~lacking,
        )
        for each in everyones
    ]


def compared_output(ratings: Ratings, output: str) -> RatedOutput:
    """The labels of the same name as the model's output, or else their score."""
    return ratings.output(output) if output in ratings.names else ratings.score


def usual_threshold(scale: Scale) -> float:
    """The middle of the scale; but work on AVA calls a picture good above 5, not 5.5."""
    return 5.0 if scale == (1, 10) else sum(scale) / 2


def on_label_scale(
    predictions: Predictions, labels: RatedOutput
) -> tuple[NDArray[np.bool_], NDArray[np.float64], NDArray[np.float64]]:
    """Which images have both, their predictions on the labels' scale, and their ratings."""
    both = labels.known & ~np.isnan(predictions.mean)
    predicted = predictions.mean[both]
    if predictions.scale != labels.scale and len(predicted):
        ends = predictions.scale or (predicted.min(), predicted.max())
        predicted = np.interp(predicted, ends, labels.scale)
    return both, predicted, labels.mean[both]


def measure(
    ratings: Ratings,
    predictions: Predictions,
    threshold: float | None = None,
    rivals: Sequence[Predictions] = (),
) -> Evaluation:
    labels = compared_output(ratings, predictions.output)
    both, predicted, rated = on_label_scale(predictions, labels)
    failures = _failures(ratings, predictions)
    if len(rated) < FEWEST_IMAGES:
        raise SightlyError(_too_few(len(rated), failures))
    threshold = usual_threshold(labels.scale) if threshold is None else threshold
    groups = None if ratings.groups is None else ratings.groups[both]

    emd = baseline_emd = std_srcc = math.nan
    if predictions.distribution is not None and labels.counted:
        votes = labels.target[both]
        emd = metrics.emd(rebin(predictions.distribution[both], len(labels.bins)), votes)
        baseline_emd = metrics.emd(votes.mean(axis=0, dtype=np.float64), votes)
    if predictions.std is not None:
        has_std = both & ~np.isnan(labels.std)
        std_srcc = metrics.srcc(predictions.std[has_std], labels.std[has_std])
    good, scaled = float(np.mean(rated > threshold)), predictions.scale is not None

    return Evaluation(
        n=len(rated),
        srcc=metrics.srcc(predicted, rated),
        srcc_interval=metrics.bootstrap_interval(metrics.srcc, predicted, rated, groups),
        plcc=metrics.plcc(predicted, rated),
        plcc_interval=metrics.bootstrap_interval(metrics.plcc, predicted, rated, groups),
        kendall=metrics.kendall(predicted, rated),
        kendall_interval=metrics.bootstrap_interval(metrics.kendall, predicted, rated, groups),
        mse=metrics.mse(predicted, rated) if scaled else math.nan,
        emd=emd,
        accuracy=metrics.accuracy(predicted, rated, threshold) if scaled else math.nan,
        threshold=threshold,
        std_srcc=std_srcc,
        baseline=Baseline(float(rated.var()), baseline_emd, max(good, 1 - good)),
        output=predictions.output,
        against=labels.name,
        model_scale=predictions.scale,
        label_scale=labels.scale,
        bands=_bands(predicted, rated, labels.scale) if scaled else [],
        attributes=[_correlation(predictions.mean, output) for output in ratings.outputs],
        overlap=_overlap(ratings, predictions, labels),
        failures=failures,
        notes=_caveats(predictions, labels),
        predictor=predictions.predictor,
        rivals=[
            Rival(
                each.name,
                differences(CORRELATIONS, (predicted, each.mean[both]), rated, groups),
                _seen(each),
            )
            for each in rivals
        ],
    )


def measure_pairs(
    ratings: Ratings, predictions: Predictions, rivals: Sequence[Predictions] = ()
) -> PairEvaluation:
    assert ratings.pairs is not None
    scored = ~np.isnan(predictions.mean[ratings.pairs.pictures]).any(1)
    winners, losers = ratings.pairs.pictures[scored].T
    failures, wins = _failures(ratings, predictions), np.ones(len(winners))
    if len(winners) < FEWEST_IMAGES:
        raise SightlyError(_too_few(len(winners), failures).replace("images", "pairs", 1))
    leads, *others = (each.mean[winners] - each.mean[losers] for each in (predictions, *rivals))
    groups, metric = (
        None if ratings.groups is None else ratings.groups[winners],
        metrics.pair_accuracy,
    )
    return PairEvaluation(
        len(winners),
        metric(leads, wins),
        metrics.bootstrap_interval(metric, leads, wins, groups),
        _seen(predictions),
        failures,
        predictions.predictor,
        [
            Rival(
                each.name,
                differences({"accuracy": metric}, (leads, theirs), wins, groups),
                _seen(each),
            )
            for each, theirs in zip(rivals, others, strict=True)
        ],
    )


def _seen(predictions: Predictions) -> int | None:
    return None if predictions.trained_on is None else int(predictions.trained_on.sum())


def _bands(predicted: NDArray[np.float64], rated: NDArray[np.float64], scale: Scale) -> list[Band]:
    edges = np.linspace(*scale, BANDS + 1).round(9)
    band_of = np.digitize(rated, edges[1:-1])
    bands = []
    for band in range(BANDS):
        errors = (predicted - rated)[band_of == band]
        bias, mae = (errors.mean(), np.abs(errors).mean()) if len(errors) else (math.nan,) * 2
        bands.append(Band(edges[band], edges[band + 1], len(errors), bias, mae))
    return bands


def _correlation(predicted: NDArray[np.float64], labels: RatedOutput) -> Correlation:
    both = labels.known & ~np.isnan(predicted)
    x, y = predicted[both], labels.mean[both]
    return Correlation(labels.name, len(x), metrics.srcc(x, y), metrics.plcc(x, y))


def _overlap(ratings: Ratings, predictions: Predictions, labels: RatedOutput) -> Overlap | None:
    if predictions.trained_on is None:
        return None
    unseen = np.where(predictions.trained_on, np.nan, predictions.mean)
    seen = ratings.images[predictions.trained_on & labels.known]
    return Overlap(list(seen), _correlation(unseen, labels))


def _failures(ratings: Ratings, predictions: Predictions) -> list[Failure]:
    failures = []
    for index, error in predictions.errors.items():
        path, row = ratings.images[index], int(ratings.rows[index])
        failures.append(
            Failure(path, row or None, NO_ROW in error or not os.path.lexists(path), error)
        )
    return failures


def _too_few(count: int, failures: list[Failure]) -> str:
    message = f"evaluation needs {FEWEST_IMAGES} images that are rated and readable, not {count}"
    if not failures:
        return message
    first = failures[0]
    sought = first.missing and NO_ROW not in first.error
    hint = "; --images names the folder that they are in" if sought else ""
    return f"{message}. {len(failures):,} failed, the first being {first.path}: {first.error}{hint}"


def _caveats(predictions: Predictions, labels: RatedOutput) -> list[str]:
    if predictions.scale is None:
        return ["A table of scores has no known scale, so only correlations are measured."]
    notes = []
    if predictions.scale != labels.scale:
        notes.append(
            f"The model scores from {describe(predictions.scale)} and the labels from "
            f"{describe(labels.scale)}. SRCC and PLCC do not depend on that. For the other "
            "figures, predictions were stretched end to end onto the labels' scale, with nothing "
            "fitted, so those also show how differently the two scales are used."
        )
    if predictions.distribution is None:
        notes.append("No EMD: a result holds the distribution of 'score' alone.")
    elif not labels.counted:
        notes.append("No EMD: it needs vote counts for every image, which these labels lack.")
    elif len(predictions.bins) != len(labels.bins):
        notes.append(
            f"For EMD, the model's {len(predictions.bins)} bins were shared out over the labels' "
            f"{len(labels.bins)}, which keeps each mean but widens the distribution a little."
        )
    if predictions.trained_on is None:
        notes.append("The model does not list its training images, so overlap was not checked.")
    return notes
