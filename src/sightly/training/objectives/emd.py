"""The paper's objective: the earth mover's distance to each picture's distribution of votes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from sightly.ratings.metrics import emds, plcc, srcc
from sightly.ratings.table import Ratings
from sightly.training.objectives.base import Examples, Metric, Observations, Probabilities, Rows

if TYPE_CHECKING:
    from torch import Tensor

MOST_EXTREME_WEIGHT = 10.0


class EarthMovers:
    unit = "pictures"
    metrics: Mapping[str, Metric] = {"SRCC": srcc, "PLCC": plcc}

    def __init__(
        self, ratings: Ratings, rows: Rows, distilled: Sequence[Probabilities], extremes: float
    ) -> None:
        self.rated = ratings.outputs
        self.targets = [*(output.target for output in ratings.outputs), *distilled]
        weights = np.zeros(len(ratings))
        weights[rows] = rarity_weights(ratings.score.mean[rows], extremes)
        weights *= 1 if ratings.weights is None else ratings.weights
        self.weights = (weights / weights[rows].mean()).astype(np.float32)

    def examples(self, rows: Rows) -> Examples:
        return rows

    def pictures(self, examples: Examples) -> Rows:
        return examples[:, None]

    def loss(
        self, predicted: Sequence["Tensor"], examples: Examples, weights: "Tensor"
    ) -> "Tensor":
        return weighted_emd(predicted, [target[examples] for target in self.targets], weights)

    def validation_loss(self, predicted: Sequence[Probabilities], rows: Rows) -> float:
        losses = [emds(p, target[rows]) for p, target in zip(predicted, self.targets, strict=True)]
        return float(np.nan_to_num(losses * self.weights[rows][None]).mean())

    def score_error(self, predicted: Sequence[Probabilities], rows: Rows) -> float:
        errors = [
            (probabilities @ output.bins - output.mean[rows]) ** 2 / np.nanvar(output.mean)
            for probabilities, output in zip(predicted, self.rated, strict=False)
        ]
        return float(np.nansum(errors * self.weights[rows][None]))

    def compared(
        self, scores: NDArray[np.float64], rows: Rows
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], Examples]:
        known = self.rated[0].known[rows]
        return scores[known], self.rated[0].mean[rows[known]], rows[known]

    def observations(self, output: int, rows: Rows) -> Observations | None:
        if output >= len(self.rated):
            return None
        used = self.rated[output].known[rows]
        rated = self.rated[output].subset(rows[used])
        if len(np.unique(rated.mean)) < 2:
            return None
        standard = (rated.mean - rated.mean.mean()) / rated.mean.std()
        return Observations(used, standard, self.weights[rows[used]], rated)

    def identity(self) -> list[NDArray[Any]]:
        return [self.weights, *(output.target for output in self.rated)]


def weighted_emd(
    predicted: Sequence["Tensor"], targets: Sequence[Probabilities], weights: "Tensor"
) -> "Tensor":
    """Summed over pictures and averaged over outputs. A missing target adds nothing."""
    import torch

    from sightly.network.loss import emd

    losses = [
        (emd(probabilities, target.nan_to_num()) * weights * ~target[:, 0].isnan()).sum()
        for probabilities, target in zip(predicted, map(weights.new_tensor, targets), strict=True)
    ]
    return torch.stack(losses).mean()


def rarity_weights(scores: NDArray[np.float64], power: float) -> NDArray[np.float64]:
    """1 for the commonest score, and more by the smoothed rarity of a score to `power`."""
    known = ~np.isnan(scores)
    counts, edges = np.histogram(scores[known], 50)
    density = gaussian_filter1d(counts.astype(float), 3.0, mode="constant")
    rarity = density.max() / np.interp(scores, (edges[1:] + edges[:-1]) / 2, density)
    return np.where(known, np.minimum(rarity**power, MOST_EXTREME_WEIGHT), 1.0)
