"""The head's last layer in closed form, for ratings too few or too noisy for gradient descent.

A rating is modelled as what the starting model says, plus a linear function of each layer's mean
token, plus noise: Bayesian ridge regression. The ratings themselves say how much each part
explains, so where they say little, shrinkage leaves the starting model's ranking.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import softmax

from sightly.export.last_layer import BIAS, WEIGHT
from sightly.models.stored_head import StoredHead
from sightly.ratings.distributions import spread
from sightly.training.anchors import anchored
from sightly.training.heads import probabilities_of, with_logits
from sightly.training.objectives.base import Objective, Observations, Rows

Array: TypeAlias = NDArray[np.float64]

MOST_PICTURES = 3000  # time goes with the cube; gradient descent sees the rest
MOST_FOR_VARIANCES = 600

# What is expected before any rating is seen, in units of the ratings' variance.
LAST_LAYER_VARIANCE, OTHER_LAYER_VARIANCE = 0.3, 0.05
GROUP_VARIANCE, NOISE_VARIANCE = 0.05, 0.4
LOG_VARIANCE_DEVIATION = 1.0
START_SLOPE, START_SLOPE_VARIANCE = 0.5, 0.05
OTHER_OUTPUT_VARIANCE = 0.02

RANKED_DEVIATION = 1 / 6  # of the scale, for scores that only pairs have placed


@dataclass(frozen=True, eq=False)
class Ridge:
    head: StoredHead  # with a shortcut
    objective: Objective
    rows: Rows
    features: NDArray[np.float32]  # what the last layer reads, for each of `rows`
    groups: NDArray[np.int64]  # for each of `rows`
    inherited: Sequence[int]  # the outputs that the head has already learned
    anchors: NDArray[np.float32]  # the features of pictures whose score belongs at the bottom

    def solve(self, training: Rows) -> StoredHead:
        """The head with a last layer from the pictures of `training` alone."""
        weight, bias = self.head.weights[WEIGHT].copy(), self.head.weights[BIAS].copy()
        offered = np.flatnonzero(np.isin(self.rows, training))
        for index, logits in enumerate(self.head.logit_rows):
            if observed := self.objective.observations(index, self.rows[offered]):
                weight[logits], bias[logits] = self._layer(index, offered[observed.used], observed)
            elif index not in self.inherited:
                weight[logits] = 0
        return anchored(with_logits(self.head, weight, bias), self.features[offered], self.anchors)

    def _layer(self, index: int, used: Rows, observed: Observations) -> tuple[Array, Array]:
        bins, rated = np.array(self.head.outputs[index].bins), observed.rated
        mean = rated.mean.mean() if rated else bins.mean()
        deviation = rated.mean.std() if rated else np.ptp(bins) * RANKED_DEVIATION
        places, centre = (bins - mean) / deviation, self.features[used].mean(0, dtype=np.float64)
        features = self.features[used] - centre
        prior = {other: self._prior(other, centre, features) for other in self.inherited}
        direction, intercept, z = self._regress(features, observed, self.groups[used], prior, index)
        if rated:
            target, weights = rated.target.astype(np.float64), observed.weights
        else:
            direction /= max(float((features @ direction).std()), 1e-12)
            z = features @ direction
            target, weights = spread(z, np.nan, places), np.ones(len(z))
        offsets, tilts = _link(z, target, places, weights)
        return np.outer(tilts, direction), offsets + tilts * (intercept - centre @ direction)

    def _regress(
        self,
        pictures: Array,
        observed: Observations,
        groups: NDArray[np.int64],
        prior: dict[int, Array],
        index: int,
    ) -> tuple[Array, float, Array]:
        """The standardised rating as `pictures @ direction + intercept`, and for each observation
        what would be predicted had it been left out."""
        direct = observed.design is None
        features = pictures if observed.design is None else observed.design @ pictures
        direction = START_SLOPE * prior.get(index, np.zeros(pictures.shape[1]))
        slopes = [
            (along, START_SLOPE_VARIANCE if other == index else OTHER_OUTPUT_VARIANCE)
            for other, along in prior.items()
        ]
        fixed = np.full((len(features),) * 2, float(direct))  # the mean is uncertain too
        for along, variance in slopes:
            fixed += variance * np.outer(features @ along, features @ along)

        parts = self._shortcuts()
        sizes = [max(np.square(pictures[:, part]).sum(1).mean(), 1e-12) for part, _ in parts]
        kernels = [
            features[:, part] @ features[:, part].T / size
            for (part, _), size in zip(parts, sizes, strict=True)
        ]
        # What a group has in common cancels in a comparison within it.
        kernels.append((groups[:, None] == groups).astype(float) if direct else 0 * fixed)
        kernels.append(np.diag(1 / np.maximum(observed.weights, 1e-6)))
        expected = [variance for _, variance in parts] + [GROUP_VARIANCE, NOISE_VARIANCE]
        residual = observed.values - features @ direction
        variances = _likeliest_variances(fixed, kernels, residual, np.array(expected))

        inverse = _inverse(fixed + sum(map(np.multiply, variances, kernels)))[0]
        dual = inverse @ residual
        pull = features.T @ dual
        for along, variance in slopes:
            direction += variance * (along @ pull) * along
        for (part, _), size, variance in zip(parts, sizes, variances, strict=False):
            direction[part] += variance / size * pull[part]
        return direction, float(dual.sum()) * direct, observed.values - dual / inverse.diagonal()

    def _prior(self, index: int, centre: Array, features: Array) -> Array:
        """The direction in which the head's score for an output rises, scaled to unit variance."""
        probabilities = probabilities_of(self.head, features + centre)[index]
        places = np.arange(probabilities.shape[1])
        slopes = (probabilities * (places - (probabilities @ places)[:, None])).mean(0)
        gradient: Array = slopes @ self.head.weights[WEIGHT][self.head.logit_rows[index]]
        return gradient / max(float((features @ gradient).std()), 1e-12)

    def _shortcuts(self) -> list[tuple[slice, float]]:
        """The columns of each layer's mean token, and the variance expected of it."""
        layers, width = self.head.layers_read, self.head.encoder.width
        last = "pooled" if "pooled" in layers else max(layers, key=int)
        first = self.features.shape[1] - width * len(layers)
        return [
            (
                slice(first + index * width, first + (index + 1) * width),
                LAST_LAYER_VARIANCE if layer == last else OTHER_LAYER_VARIANCE,
            )
            for index, layer in enumerate(layers)
        ]


def _inverse(covariance: Array) -> tuple[Array, float]:
    """With the logarithm of the determinant."""
    factor = cho_factor(covariance)
    return cho_solve(factor, np.eye(len(covariance))), 2 * np.log(factor[0].diagonal()).sum()


def _likeliest_variances(
    fixed: Array, kernels: list[Array], residual: Array, expected: Array
) -> Array:
    """Maximise the marginal likelihood, under a log-normal prior around `expected`."""
    some = slice(MOST_FOR_VARIANCES)
    stack = np.array([kernel[some, some] for kernel in kernels])
    fixed, residual = fixed[some, some], residual[some]

    def cost(shifts: Array) -> tuple[float, Array]:
        variances = expected * np.exp(LOG_VARIANCE_DEVIATION * shifts)
        inverse, log_determinant = _inverse(fixed + np.tensordot(variances, stack, 1))
        dual = inverse @ residual
        slopes = np.tensordot(stack, inverse - np.outer(dual, dual), 2) / 2
        return (
            float(residual @ dual + log_determinant + shifts @ shifts) / 2,
            slopes * variances * LOG_VARIANCE_DEVIATION + shifts,
        )

    found = minimize(
        cost, np.zeros(len(expected)), jac=True, bounds=[(-6, 6)] * len(expected), tol=1e-5
    )
    return np.asarray(expected * np.exp(LOG_VARIANCE_DEVIATION * found.x))


def _link(
    z: Array, target: Array, places: Array, weights: NDArray[np.floating]
) -> tuple[Array, Array]:
    """Logits `offsets + tilts * z` whose distribution is like `target` around an expectation of z,
    for bins at `places`. The tilts rise from bin to bin, so the score rises with z."""
    weights = weights / weights.sum()
    variance = float((target * (places - z[:, None]) ** 2).sum(1).mean())
    bell, penalty = -(places**2) / (2 * variance), 1 / ((len(places) - 1) * len(z))

    def cost(changes: Array) -> tuple[float, Array]:
        tilted = np.exp(changes[0]) * np.outer(z, places) / variance
        predicted = softmax(bell + changes[1:] + tilted, 1)
        gaps, misses = (predicted - target).cumsum(1), predicted @ places - z
        distances = np.sqrt((gaps**2).mean(1) + 1e-12)
        slopes = gaps[:, ::-1].cumsum(1)[:, ::-1] / (len(places) * distances[:, None])
        slopes += 2 * np.outer(misses, places)
        slopes = weights[:, None] * predicted * (slopes - (slopes * predicted).sum(1)[:, None])
        return (
            float(weights @ (distances + misses**2) + penalty * changes @ changes),
            np.append((slopes * tilted).sum(), slopes.sum(0)) + 2 * penalty * changes,
        )

    changes = minimize(cost, np.zeros(len(places) + 1), jac=True, method="L-BFGS-B").x
    return bell + changes[1:], np.exp(changes[0]) * places / variance
