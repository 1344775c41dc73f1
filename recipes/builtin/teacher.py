"""Joins the rated sets and the model-labelled craft scores into one label for each picture.

A head fitted to one small set learns only that set. So each set gets a ridge regression of its
own, which gives its opinion of every photo, and the label is a blend of those opinions.
"""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from builtin.pool import Member
from builtin.variants import DAMAGES, JUNK
from scipy import linalg, stats

from sightly.ratings.read import read_ratings
from sightly.ratings.table import Ratings
from sightly.training.tokens import TokenCache

HERE = Path(__file__).parent

# The weights of beauty, craft and quality in the score of each set's photos. Where
# people rated a photo, their rating stands in for its ridge's guess and weighs most.
BLENDS = {
    "unsplash": (2.0, 1.0, 0.2),
    "oasis": (2.5, 0.0, 0.0),
    "live": (1.4, 0.4, 1.2),
}
IMPORTANCE = {"unsplash": 1.0, "oasis": 3.5, "live": 3.0}  # of an undamaged picture in the loss
DAMAGE_IMPORTANCE = 0.5  # more, and the score grows jumpy on undamaged photos
AVA_MEAN, AVA_DEVIATION = 5.45, 0.75
QUALITY_MEAN, QUALITY_DEVIATION = 5.5, 1.5  # of the LIVE photos
LOWEST = 2.0  # what damage pulls a label towards


class Fitted(NamedTuple):
    rows: np.ndarray
    targets: np.ndarray
    weight: float = 1.0


def standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def summarise(tokens: TokenCache, views: list[Member]) -> list[np.ndarray]:
    """For each layer and photo, the mean normalised token over its views, which evens out noise."""
    batches = [
        [
            torch.layer_norm(torch.from_numpy(x).float(), x.shape[-1:]).mean(1)
            for x in tokens.read(rows)
        ]
        for rows in np.array_split(np.arange(len(views)), len(views) // 64 + 1)
    ]
    firsts = np.flatnonzero([view.kind == "original" for view in views])  # copies follow theirs
    counts = np.diff(firsts, append=len(views))[:, None]
    return [
        np.add.reduceat(torch.cat(layer).numpy(), firsts) / counts
        for layer in zip(*batches, strict=True)
    ]


def ridge_weights(features: np.ndarray, sets: list[Fitted], penalty: float) -> np.ndarray:
    """Each set has its own intercept, as raters judge within a set."""
    inputs = np.vstack(
        [(features[s.rows] - features[s.rows].mean(0)) * s.weight**0.5 for s in sets]
    )
    targets = np.concatenate([(s.targets - s.targets.mean()) * s.weight**0.5 for s in sets])
    gram = inputs.T @ inputs + penalty * np.eye(inputs.shape[1])
    return linalg.solve(gram, inputs.T @ targets, assume_a="pos")


def ridge(features: np.ndarray, sets: list[Fitted], penalty: float) -> np.ndarray:
    """Every row's prediction."""
    predicted = features @ ridge_weights(features, sets, penalty)
    return predicted - predicted[sets[0].rows].mean() + sets[0].targets.mean()


def judge(
    photos: list[Member], layers: list[np.ndarray], sets: dict[str, Ratings], data: Path
) -> dict[str, np.ndarray]:
    """The score, its deviation and the quality of each undamaged photo."""
    *middle, pooled = layers
    blocks = [*(stats.zscore(layer) for layer in middle), pooled - pooled.mean(0)]
    blocks = [block / np.sqrt(np.square(block).sum(1).mean()) for block in blocks]
    whole, late = np.hstack(blocks) / len(blocks) ** 0.5, np.hstack(blocks[-2:]) / 2**0.5
    row_of = {photo.path: row for row, photo in enumerate(photos)}

    def fitted(ratings: Ratings, spread: float = 1.0, weight: float = 1.0) -> Fitted:
        ratings = ratings.subset(np.array([path in row_of for path in ratings.images]))
        rows = np.array([row_of[path] for path in ratings.images])
        return Fitted(rows, spread * standardised(ratings.score.mean), weight)

    oasis, live = fitted(sets["oasis"]), fitted(sets["live"])
    unsplash = fitted(sets["unsplash"], spread=0.8, weight=0.15)
    beauty = ridge(late, [oasis], 0.9)
    craft = standardised(ridge(whole, [fitted(read_ratings(HERE / "craft-labels.csv", data))], 1.0))
    quality = ridge(whole, [live, unsplash], 0.7)
    disagreement = ridge(late, [Fitted(oasis.rows, sets["oasis"].score.std)], 1.0)
    beauty[oasis.rows], quality[live.rows] = oasis.targets, live.targets
    disagreement[oasis.rows] = sets["oasis"].score.std

    opinions = np.column_stack([beauty, craft, quality])
    sources = np.array([photo.source for photo in photos])
    score = opinions @ BLENDS["unsplash"]  # which sets the level of each set
    for source, blend in BLENDS.items():
        own = opinions[sources == source] @ blend
        score[sources == source] = own - own.mean() + score[sources == source].mean()

    # The scale is set on ordinary and polished photos in about the reference's proportions.
    sample = score[(sources != "unsplash") | (np.arange(len(photos)) % 4 == 0)]
    spread = (score - sample.mean()) / sample.std()
    spread += 0.35 * (spread - 1.2).clip(0)  # a ridge is shy of the top, where AVA has a tail
    return {
        "score": AVA_MEAN + AVA_DEVIATION * spread,
        "std": disagreement.clip(0.8, 2.2),
        "quality": (QUALITY_MEAN + QUALITY_DEVIATION * quality).clip(1.5, 9.5),
    }


def label(member: Member, score: float, std: float, quality: float) -> dict[str, object]:
    """A copy's row in the label file, from the verdict on its original."""
    weight, lowered = IMPORTANCE[member.source], quality
    if member.kind in DAMAGES:
        damage, harm, weight = DAMAGES[member.kind], 0.3 + 0.7 * member.strength, DAMAGE_IMPORTANCE
        score -= harm * damage.score * (score - LOWEST) / (6.0 - LOWEST)
        lowered = damage.quality and quality - harm * damage.quality * (quality - 1) / 5.5
    elif member.kind in JUNK:
        junk, weight = JUNK[member.kind], 1.5
        score, std, lowered = junk.score, 1.3, junk.quality
    return {
        "image": member.path,
        "weight": weight,
        "score": round(score, 4),
        "std": round(std, 4),
        "quality": lowered and round(lowered, 4),
        "quality_std": lowered and 1.4,
    }


def write_labels(
    path: Path, pool: list[Member], photos: list[Member], verdicts: dict[str, np.ndarray]
) -> None:
    by_photo = dict(
        zip([p.path for p in photos], zip(*verdicts.values(), strict=True), strict=True)
    )
    rows = [label(member, *by_photo[member.original]) for member in pool]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
