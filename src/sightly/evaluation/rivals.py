"""Several predictors on the same images, each against the first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sightly.ratings.metrics import paired_interval


@dataclass(frozen=True)
class Difference:
    value: float  # the rival's own figure
    difference: float  # that minus the first predictor's
    interval: tuple[float, float]  # 95%, of the difference, with both on the same resamples


@dataclass(frozen=True)
class Rival:
    name: str
    figures: dict[str, Difference]
    trained_on: int | None  # how many of the images; None where that is not known


def differences(
    metrics: Mapping[str, Callable[[ArrayLike, ArrayLike], float]],
    both: Sequence[NDArray[np.float64]],
    rated: NDArray[np.float64],
    groups: NDArray[Any] | None,
) -> dict[str, Difference]:
    """`both` are the first predictor's values and the rival's."""
    first, rival = both
    return {
        name: Difference(
            metric(rival, rated),
            metric(rival, rated) - metric(first, rated),
            paired_interval(metric, rival, first, rated, groups),
        )
        for name, metric in metrics.items()
    }
