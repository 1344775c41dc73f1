"""How well predictions agree with ratings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import kendalltau, rankdata

RESAMPLES = 1000


def plcc(predicted: ArrayLike, rated: ArrayLike) -> float:
    """Pearson's correlation; NaN where either side is constant."""
    x, y = np.asarray(predicted, dtype=np.float64), np.asarray(rated, dtype=np.float64)
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return float("nan")
    return float(np.corrcoef(x, y)[0, 1])


def srcc(predicted: ArrayLike, rated: ArrayLike) -> float:
    """Spearman's correlation, with ties at their mean rank; NaN where either side is constant."""
    return plcc(rankdata(predicted), rankdata(rated))


def kendall(predicted: ArrayLike, rated: ArrayLike) -> float:
    """Kendall's tau-b, which allows for ties; NaN where either side is constant."""
    return float(kendalltau(predicted, rated, method="asymptotic").statistic)


def mse(predicted: ArrayLike, rated: ArrayLike) -> float:
    return float(np.mean(np.square(np.subtract(predicted, rated, dtype=np.float64))))


def emd(predicted: ArrayLike, rated: ArrayLike) -> float:
    """The paper's earth mover's distance: a root for each image, then the mean over images."""
    return float(emds(predicted, rated).mean())


def emds(predicted: ArrayLike, rated: ArrayLike) -> NDArray[np.float64]:
    gap = np.cumsum(np.subtract(predicted, rated, dtype=np.float64), axis=-1)
    return np.asarray(np.sqrt(np.mean(gap**2, axis=-1)))


def pair_accuracy(predicted: ArrayLike, rated: ArrayLike) -> float:
    """The share of pairs whose two differences have one sign. A predicted tie is half right."""
    signs = np.sign(np.multiply(predicted, rated, dtype=np.float64))
    return float(signs.mean() + 1) / 2 if len(signs) else float("nan")


def accuracy(predicted: ArrayLike, rated: ArrayLike, threshold: float) -> float:
    """The share of images that both sides put above `threshold`, or both do not."""
    return float(np.mean(np.greater(predicted, threshold) == np.greater(rated, threshold)))


def bootstrap_interval(
    metric: Callable[[ArrayLike, ArrayLike], float],
    predicted: ArrayLike,
    rated: ArrayLike,
    groups: NDArray[Any] | None = None,
) -> tuple[float, float]:
    """The central 95% of `metric` over seeded resamples of the images, or of whole groups."""
    x, y = np.asarray(predicted), np.asarray(rated)
    everyone = np.arange(len(x))
    unit = everyone if groups is None else np.unique(groups, return_inverse=True)[1]
    units = int(unit.max()) + 1
    random = np.random.default_rng(0)
    values = np.empty(RESAMPLES)
    for resample in range(RESAMPLES):
        times = np.bincount(random.integers(units, size=units), minlength=units)
        drawn = np.repeat(everyone, times[unit])
        values[resample] = metric(x[drawn], y[drawn])
    if units < 2 or np.isnan(values).all():
        return float("nan"), float("nan")
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return float(low), float(high)


def paired_interval(
    metric: Callable[[ArrayLike, ArrayLike], float],
    first: ArrayLike,
    second: ArrayLike,
    rated: ArrayLike,
    groups: NDArray[Any] | None = None,
) -> tuple[float, float]:
    """The interval of the first predictor's lead in `metric`, with both on the same resamples."""

    def lead(both: ArrayLike, rated: ArrayLike) -> float:
        one, other = np.transpose(both)
        return metric(one, rated) - metric(other, rated)

    return bootstrap_interval(lead, np.column_stack([first, second]), rated, groups)
