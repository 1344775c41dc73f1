"""The objective that a kind of label calls for."""

from collections.abc import Sequence

from sightly.ratings.table import Ratings
from sightly.training.objectives.base import Objective, Probabilities, Rows
from sightly.training.objectives.emd import EarthMovers
from sightly.training.objectives.pairs import BradleyTerry


def objective_for(
    ratings: Ratings, rows: Rows, distilled: Sequence[Probabilities] = (), extremes: float = 0.0
) -> Objective:
    """`rows` are the usable pictures. `distilled` are targets for outputs that are not rated."""
    if ratings.pairs is not None:
        return BradleyTerry(ratings, distilled)
    return EarthMovers(ratings, rows, distilled, extremes)
