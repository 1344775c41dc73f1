"""Joins people's ratings and the model-labelled appeal into one label for each picture.

People rated few of the pictures. So each of their sets is extended to all by a ridge regression,
and the score is a blend of those predictions with the appeal.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from builtin.fitting import Labels
from builtin.pictures import RATED_BY_PEOPLE, Picture
from builtin.subjects import LANDSCAPE, PEOPLE, subjects_of
from builtin.variants import DAMAGES, JUNK
from scipy.stats import zscore

from sightly.models.manifest import EncoderSpec, HeadSpec, OutputSpec
from sightly.models.stored_head import StoredHead
from sightly.network.head import Head
from sightly.ratings.distributions import spread
from sightly.ratings.read import read_ratings
from sightly.ratings.table import RatedOutput, Ratings
from sightly.training.heads import probabilities_of
from sightly.training.objectives.emd import EarthMovers
from sightly.training.solvers.ridge import Ridge


class Blend(NamedTuple):
    beauty: float  # OASIS's share of the score
    quality: float  # LIVE's; the appeal has the rest
    weight: float = 1.0  # of a picture in the loss


# OASIS's beauty follows pleasant subjects, which says little of how well a picture was generated.
BLENDS = {
    "oasis": Blend(0.9, 0.0, 5.0),
    "live": Blend(0.35, 0.15),
    "unsplash": Blend(0.35, 0.0, 0.7),
    "generated": Blend(0.0, 0.0, 1.5),
    "styles": Blend(0.0, 0.0),
}
OTHER_PHOTOS = Blend(0.3, 0.0)
AVA_MEAN, AVA_DEVIATION = 5.45, 0.75
TOP_STRETCH = 0.55  # AVA has a longer tail at the top
QUALITY_MEAN, QUALITY_DEVIATION = 5.5, 1.5  # of the LIVE photos
RATED_QUALITY_WEIGHT, PREDICTED_QUALITY_WEIGHT = 1.5, 0.3
UNSPLASH_QUALITY_WEIGHT = 0.2  # in the ridge: its 30 raters saw larger pictures
LOWEST = 2.0  # what damage pulls a label towards
DAMAGE_WEIGHT = 0.6  # more, and the score grows jumpy on undamaged pictures
CAPTION_COST = 0.1, 0.45  # of the least and the most text
WATERMARK_COST = 0.3  # of a small one, drawn or real: the appeal hardly tells those apart
PLAIN, WELL_MADE = 4.7, 6.1  # in appeal


class Predictor:
    """Ridge regressions on each layer's mean token, averaged over a picture's harmless copies."""

    def __init__(self, encoder: EncoderSpec, means: list[torch.Tensor], pictures: list[Picture]):
        self.encoder = encoder
        views = np.flatnonzero([p.kind in ("original", "harmless") for p in pictures])
        firsts = np.flatnonzero([pictures[row].kind == "original" for row in views])
        self.row_of = {pictures[views[first]].path: row for row, first in enumerate(firsts)}
        counts = np.diff(firsts, append=len(views))[:, None].astype(np.float32)
        self.features = np.add.reduceat(torch.cat(means, 1).numpy()[views], firsts) / counts
        self.subjects = subjects_of(encoder, self.features[:, -encoder.width :])

    def known(self, ratings: Ratings) -> tuple[np.ndarray, RatedOutput]:
        """The rows of the originals that `ratings` has, and their ratings."""
        ratings = ratings.subset(np.array([path in self.row_of for path in ratings.images]))
        return np.array([self.row_of[path] for path in ratings.images]), ratings.score

    def predict(self, rows: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None):
        """For every original, from the `values` of `rows`."""
        bins = tuple(np.linspace(values.min() - values.std(), values.max() + values.std(), 20))
        std, everyone = np.full(len(rows), values.std() / 2), np.arange(len(rows))
        rated = RatedOutput("score", bins, values, std, spread(values, std, bins).astype("f"))
        ratings = Ratings(Path(), everyone.astype(object), everyone, (rated,), weights=weights)
        objective = EarthMovers(ratings, everyone, [], extremes=0)
        head, features = _linear_head(self.encoder, bins), self.features[rows]
        ridge = Ridge(head, objective, everyone, features, everyone, [], features[:0])
        return probabilities_of(ridge.solve(everyone), self.features)[0] @ np.array(bins)


def make_labels(predictor: Predictor, pictures: list[Picture], data: Path) -> Labels:
    originals = [picture for picture in pictures if picture.kind == "original"]
    beauty, std = _beauty(predictor, read_ratings(data / "oasis/train.csv"))
    quality = _quality(predictor, read_ratings(data / "live/train.csv"), data)
    score = _score(predictor, originals, beauty, quality, data)
    return label_copies(pictures, score, std, (QUALITY_MEAN + QUALITY_DEVIATION * quality))


def _beauty(predictor: Predictor, oasis: Ratings) -> tuple[np.ndarray, np.ndarray]:
    """Standardised, with the raters' deviation."""
    rows, rated = predictor.known(oasis)
    beauty, std = predictor.predict(rows, zscore(rated.mean)), predictor.predict(rows, rated.std)
    beauty[rows], std[rows] = zscore(rated.mean), rated.std
    return beauty, std.clip(0.8, 2.2)


def _quality(predictor: Predictor, live: Ratings, data: Path) -> np.ndarray:
    """In deviations of LIVE. BIQ2021 has another scale, so LIVE's ridge sets its level."""
    rows, rated = predictor.known(live)
    more_rows, more = predictor.known(
        read_ratings(data / "unsplash/quality.csv").subset(np.s_[::2])
    )
    level = predictor.predict(rows, zscore(rated.mean))[more_rows].mean()
    quality = predictor.predict(
        np.append(rows, more_rows),
        np.append(zscore(rated.mean), level + 0.7 * zscore(more.mean)),
        np.append(np.ones(len(rows)), np.full(len(more_rows), UNSPLASH_QUALITY_WEIGHT)),
    )
    quality[rows] = zscore(rated.mean)
    return quality.clip(-2.7, 2.7)


def _score(
    predictor: Predictor,
    originals: list[Picture],
    beauty: np.ndarray,
    quality: np.ndarray,
    data: Path,
) -> np.ndarray:
    rows, rated = predictor.known(read_ratings(data / "appeal.csv"))
    appeal = rated.mean[np.argsort(rows)]
    sources = np.array([picture.source for picture in originals])
    score = appeal.copy()
    for source in set(sources):
        # People's ratings reorder a source's pictures, and the appeal alone sets its level.
        blend, own = BLENDS.get(source, OTHER_PHOTOS), sources == source
        for share, values in ((blend.beauty, beauty[own]), (blend.quality, quality[own])):
            score[own] += share * (values - values.mean() - appeal[own] + appeal[own].mean())
    score += _people_gap(predictor.subjects, score, appeal, sources)
    # The scale is set on ordinary and polished photos in about the reference's proportions.
    quarter = (sources == "unsplash") & (np.arange(len(score)) % 4 == 0)
    sample = score[np.isin(sources, RATED_BY_PEOPLE) | quarter]
    standard = (score - sample.mean()) / sample.std()
    standard += TOP_STRETCH * (standard - 0.8).clip(0)
    score = AVA_MEAN + AVA_DEVIATION * standard
    return score - WATERMARK_COST * np.array([Path(p.path).match("digiwm-*") for p in originals])


def _people_gap(
    subjects: dict[str, np.ndarray], score: np.ndarray, appeal: np.ndarray, sources: np.ndarray
) -> np.ndarray:
    """How far each photo of people is behind a landscape as well made. Both kinds of label keep
    their highest marks for nature, and rate men below women. Plain snapshots get nothing."""

    def better_half(subject: str) -> float:
        scores = score[(sources == "unsplash") & (subjects[subject] > 0.5)]
        return scores[scores >= np.median(scores)].mean()

    gap = sum(subjects[each] * (better_half(LANDSCAPE) - better_half(each)) for each in PEOPLE)
    is_kept = np.isin(sources, ("oasis", "generated", "styles", "web"))
    return gap * np.interp(appeal, (PLAIN, WELL_MADE), (0, 1)) * ~is_kept


def label_copies(
    pictures: list[Picture], score: np.ndarray, std: np.ndarray, quality: np.ndarray
) -> Labels:
    """Each picture's label, from its original's."""
    originals = np.cumsum([picture.kind == "original" for picture in pictures]) - 1
    views = np.bincount(originals, [p.kind in ("original", "harmless") for p in pictures])
    columns = (values[originals] for values in (score, std, quality, views))
    return Labels(*np.array(list(map(_label, pictures, *columns)), float).T)


def _label(
    picture: Picture, score: float, std: float, quality: float, views: int
) -> tuple[float | None, ...]:
    if picture.kind in JUNK:
        junk = JUNK[picture.kind]
        return junk.score, 1.3, junk.quality, 1.0, PREDICTED_QUALITY_WEIGHT
    if picture.kind in DAMAGES:
        damage, harm = DAMAGES[picture.kind], 0.3 + 0.7 * picture.strength
        score -= harm * damage.score * (score - LOWEST) / (6.0 - LOWEST)
        lowered = damage.quality and quality - harm * damage.quality * (quality - 1) / 5.5
        return score, std, lowered, DAMAGE_WEIGHT, PREDICTED_QUALITY_WEIGHT / 2
    if picture.kind == "captioned":
        return score - np.interp(picture.strength, (0, 1), CAPTION_COST), std, quality, 0.25, 0.1
    if picture.kind == "branded":
        return score - WATERMARK_COST, std, quality, 0.25, 0.1
    weight = BLENDS.get(picture.source, OTHER_PHOTOS).weight
    quality_weight = RATED_QUALITY_WEIGHT if picture.source == "live" else PREDICTED_QUALITY_WEIGHT
    return score, std, quality, weight / views, quality_weight / views


def _linear_head(encoder: EncoderSpec, bins: tuple[float, ...]) -> StoredHead:
    spec = HeadSpec(reads=encoder.layers, pooling="mean")
    outputs = (OutputSpec(name="score", bins=bins),)
    weights = {name: w.numpy() for name, w in Head(encoder, spec, outputs).state_dict().items()}
    return StoredHead(encoder, spec, outputs, weights)
