"""Distributions of votes over evenly spaced bins."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bins: TypeAlias = Sequence[float] | NDArray[np.float64]

# Where no deviation is given, the variance is this share of the largest that the mean allows.
# It gives 1.4 in the middle of a scale from 1 to 10.
USUAL_DISAGREEMENT = 0.1


def moments(
    probabilities: ArrayLike, bins: Bins
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and the deviation of each row of `probabilities`."""
    probabilities, values = (
        np.asarray(probabilities, dtype=np.float64),
        np.asarray(bins, dtype=np.float64),
    )
    mean = probabilities @ values
    return mean, np.sqrt((probabilities * (values - mean[..., None]) ** 2).sum(axis=-1))


def nearest_bins(values: ArrayLike, bins: Bins) -> NDArray[np.float64]:
    """Share each value between the bins on either side of it, so that it is the expectation."""
    distance = np.abs(_places(values, bins)[:, None] - np.arange(len(bins)))
    return np.asarray(np.maximum(1 - distance, 0))


def spread(mean: ArrayLike, std: ArrayLike, bins: Bins) -> NDArray[np.float64]:
    """Distributions with exactly these means and, as far as the bins allow, these deviations.

    A bell cut off at the ends of the scale would move the mean. A beta-binomial does not; where
    even a binomial is too wide, it is mixed with the two nearest bins. `std` may hold NaN.
    """
    steps = len(bins) - 1
    place = _places(mean, bins)
    widest = place * (steps - place)
    narrowest = (place % 1) * (1 - place % 1)
    variance = (np.asarray(std, dtype=np.float64) * steps / (bins[-1] - bins[0])) ** 2
    variance = np.where(np.isnan(variance), USUAL_DISAGREEMENT * widest, variance)

    tiny = 1e-9
    correlation = (variance * steps / (widest + tiny) - 1) / max(steps - 1, 1)
    wide = _beta_binomial(steps, place / steps, np.clip(correlation, 0, 1 - tiny))
    share = np.clip((variance - narrowest) / (widest / steps - narrowest + tiny), 0, 1)[:, None]
    return np.asarray(share * wide + (1 - share) * nearest_bins(mean, bins))


def rebin(probabilities: ArrayLike, count: int) -> NDArray[np.float64]:
    """The same distributions on `count` bins over the same range, with the same means."""
    probabilities = np.asarray(probabilities, dtype=np.float64)
    old_bins = np.linspace(0, count - 1, probabilities.shape[-1])
    return np.asarray(probabilities @ nearest_bins(old_bins, range(count)), dtype=np.float64)


def _places(values: ArrayLike, bins: Bins) -> NDArray[np.float64]:
    steps = len(bins) - 1
    places = (np.asarray(values, dtype=np.float64) - bins[0]) * steps / (bins[-1] - bins[0])
    return np.asarray(np.clip(places, 0, steps))


def _beta_binomial(
    draws: int, chance: NDArray[np.float64], correlation: NDArray[np.float64]
) -> NDArray[np.float64]:
    # Pólya's urn, draw by draw: exact at no correlation and at the ends of the scale, where the
    # closed form divides zero by zero.
    added = (correlation / (1 - correlation))[:, None]
    probabilities = np.zeros((len(chance), draws + 1))
    probabilities[:, 0] = 1
    for draw in range(draws):
        hit = (chance[:, None] + added * np.arange(draw + 1)) / (1 + added * draw)
        moved = probabilities[:, : draw + 1] * hit
        probabilities[:, : draw + 1] -= moved
        probabilities[:, 1 : draw + 2] += moved
    return np.maximum(probabilities, 0)
