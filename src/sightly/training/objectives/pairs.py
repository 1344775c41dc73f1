"""Pairwise preferences, by the Bradley-Terry model: a lead of one point is odds of e to one."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from sightly.ratings.metrics import pair_accuracy
from sightly.ratings.table import Ratings
from sightly.training.objectives.base import Examples, Metric, Observations, Probabilities, Rows
from sightly.training.objectives.emd import weighted_emd

if TYPE_CHECKING:
    from torch import Tensor

MARGIN = 1.5  # the winner's lead in least squares, which gives scores of about unit variance


class BradleyTerry:
    unit = "pairs"
    metrics: Mapping[str, Metric] = {"accuracy": pair_accuracy}

    def __init__(self, ratings: Ratings, distilled: Sequence[Probabilities]) -> None:
        assert ratings.pairs is not None
        self.pairs, self.count = ratings.pairs.pictures, len(ratings)
        self.bins, self.distilled = np.array(ratings.score.bins), distilled
        self.weights = (ratings.pairs.weights / ratings.pairs.weights.mean()).astype(np.float32)

    def examples(self, rows: Rows) -> Examples:
        return np.flatnonzero(np.isin(self.pairs, rows).all(1) & (self.weights > 0))

    def pictures(self, examples: Examples) -> Rows:
        return self.pairs[examples]

    def loss(
        self, predicted: Sequence["Tensor"], examples: Examples, weights: "Tensor"
    ) -> "Tensor":
        winner, loser = (predicted[0] @ weights.new_tensor(self.bins)).view(-1, 2).T
        loss: Tensor = ((loser - winner).logaddexp(weights.new_zeros(1)) * weights).sum()
        if not self.distilled:
            return loss
        targets = [target[self.pairs[examples].ravel()] for target in self.distilled]
        return loss + weighted_emd(predicted[1:], targets, weights.repeat_interleave(2))

    def validation_loss(self, predicted: Sequence[Probabilities], rows: Rows) -> float:
        leads, _, examples = self.compared(predicted[0] @ self.bins, rows)
        return float(np.logaddexp(-leads, 0) @ self.weights[examples]) / max(len(examples), 1)

    score_error = validation_loss

    def compared(
        self, scores: NDArray[np.float64], rows: Rows
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], Examples]:
        examples, of_row = self.examples(rows), np.zeros(self.count)
        of_row[rows] = scores
        winners, losers = of_row[self.pairs[examples].T]
        return winners - losers, np.ones(len(examples)), examples

    def observations(self, output: int, rows: Rows) -> Observations | None:
        examples = self.examples(rows)
        if output or not len(examples):
            return None
        place = np.zeros(self.count, np.int64)
        place[rows] = np.arange(len(rows))
        roots = np.sqrt(self.weights[examples].astype(np.float64) / 2)
        cells = np.repeat(np.arange(len(examples)), 2), place[self.pairs[examples]].ravel()
        leads = coo_array((np.outer(roots, [1, -1]).ravel(), cells), (len(examples), len(rows)))
        # In the eigenvectors of their graph, any number of pairs are one observation a picture.
        strengths, vectors = np.linalg.eigh((leads.T @ leads).toarray())
        kept = np.random.default_rng(0).permutation(np.flatnonzero(strengths > 1e-6))
        sizes, vectors = np.sqrt(strengths[kept]), vectors[:, kept].T
        values = vectors @ (leads.T @ (MARGIN * roots)) / sizes
        design = sizes[:, None] * vectors
        return Observations(np.ones(len(rows), bool), values, np.ones(len(kept)), design=design)

    def identity(self) -> list[NDArray[Any]]:
        return [self.weights, self.pairs]
