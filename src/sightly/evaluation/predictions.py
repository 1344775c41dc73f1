"""One output of a model, run over rated images."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError
from sightly.images.digest import content_digest
from sightly.ratings.table import Ratings
from sightly.scoring.result import Result

if TYPE_CHECKING:
    from sightly.models.folder import Model
    from sightly.scoring.scorer import Scorer

NO_ROW = "no row for it in the scores"


@dataclass(frozen=True, eq=False)
class Predictions:
    """Arrays in the order of the ratings, with NaN for an image that could not be scored."""

    output: str
    bins: tuple[float, ...]  # none for a table of scores, whose scale is not known
    mean: NDArray[np.float64]
    std: NDArray[np.float64] | None  # a result holds these two for "score" alone
    distribution: NDArray[np.float64] | None
    errors: dict[int, str]
    trained_on: NDArray[np.bool_] | None  # None if the model does not list its training images
    predictor: dict[str, str] = field(default_factory=dict)  # what was run or read; its name first

    @property
    def name(self) -> str:
        return next(iter(self.predictor.values()), "")

    @property
    def scale(self) -> tuple[float, float] | None:
        return (self.bins[0], self.bins[-1]) if self.bins else None


def bins_of_output(model: "Model", name: str) -> tuple[float, ...]:
    bins = {output.name: output.bins for output in model.manifest.outputs}
    if name not in bins:
        raise SightlyError(f"the model predicts {', '.join(bins)}, but not '{name}'")
    return bins[name]


def collect(
    results: Iterable[Result], ratings: Ratings, scorer: "Scorer", name: str, output: str
) -> Predictions:
    """`results` are those of `ratings.images`, in order."""
    model = scorer.model
    bins = bins_of_output(model, output)
    mean, std = np.full((2, len(ratings)), np.nan)
    distribution = np.full((len(ratings), len(bins)), np.nan)
    digests = np.zeros(len(ratings), dtype=np.uint64)
    errors = {}
    for index, result in enumerate(results):
        if result.error is not None:
            errors[index] = result.error
            continue
        digests[index] = content_digest(ratings.images[index])
        if output == "score":
            mean[index], std[index] = result.score, result.std
            distribution[index] = result.distribution
        else:
            mean[index] = result.outputs[output]

    trained_on = None
    if len(model.training_digests):
        trained_on = np.isin(digests, model.training_digests) & ~np.isnan(mean)
    run = {"model": name, "fingerprint": model.fingerprint, "precision": scorer.precision}
    if output == "score":
        return Predictions(output, bins, mean, std, distribution, errors, trained_on, run)
    return Predictions(output, bins, mean, None, None, errors, trained_on, run)
