"""What the solvers ask of an objective."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sightly.ratings.table import RatedOutput

if TYPE_CHECKING:
    from torch import Tensor

Rows: TypeAlias = NDArray[np.int64]  # places in the ratings, and in their token cache
Examples: TypeAlias = NDArray[np.int64]  # what one loss is taken on: a picture, or a pair of them
Probabilities: TypeAlias = NDArray[np.float32]  # (pictures, bins)
Metric: TypeAlias = Callable[[ArrayLike, ArrayLike], float]


class Epoch(NamedTuple):
    number: int
    learning_rate: float
    loss: float
    predictions: list[Probabilities]  # for the validation pictures, by output


class Observations(NamedTuple):
    """A least-squares problem for one output, in standard units."""

    used: NDArray[np.bool_]  # among the rows that were offered
    values: NDArray[np.float64]
    weights: NDArray[np.floating]
    rated: RatedOutput | None = None  # the used pictures' ratings, if `values` are those
    design: NDArray[np.float64] | None = None  # else the sums of their scores that `values` are


class Objective(Protocol):
    """`predicted` has probabilities for each output, of `rows` or of the examples' pictures."""

    unit: str  # what examples are called
    metrics: Mapping[str, Metric]  # the first is the one that models are compared by
    weights: NDArray[np.float32]  # of each example

    def examples(self, rows: Rows) -> Examples:
        """Those that need no other pictures."""

    def pictures(self, examples: Examples) -> Rows:
        """(examples, pictures in each)"""

    def loss(
        self, predicted: Sequence["Tensor"], examples: Examples, weights: "Tensor"
    ) -> "Tensor":
        """Summed over the examples."""

    def validation_loss(self, predicted: Sequence[Probabilities], rows: Rows) -> float:
        """The mean of `loss`, without PyTorch."""

    def score_error(self, predicted: Sequence[Probabilities], rows: Rows) -> float:
        """Like the loss, but of the expected scores alone."""

    def compared(
        self, scores: NDArray[np.float64], rows: Rows
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], Examples]:
        """The two arguments of `metrics`, and the examples that they are of."""

    def observations(self, output: int, rows: Rows) -> Observations | None:
        """None if these pictures say nothing of the output."""

    def identity(self) -> list[NDArray[Any]]:
        """All that it knows of the labels, for a run's fingerprint."""
