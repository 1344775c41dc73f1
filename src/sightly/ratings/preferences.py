"""A table of winners and losers as `Ratings`."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sightly.errors import SightlyError
from sightly.ratings.distributions import spread
from sightly.ratings.scales import bins_of
from sightly.ratings.table import Pairs, RatedOutput, Ratings
from sightly.sheets import Sheet

SCALE = (1.0, 10.0)
LARGEST_GROUP = 0.2  # of all pictures; linked ones are kept together unless they are more


def preferences(
    sheet: Sheet,
    paths: NDArray[np.object_],
    weights: NDArray[np.float64] | None,
    groups: NDArray[np.object_] | None,
) -> Ratings:
    """`paths` has the winner and the loser of each row."""
    for wrong, problem in (
        ((paths == "").any(1), "needs both a winner and a loser"),
        (paths[:, 0] == paths[:, 1], "compares a picture with itself"),
    ):
        if wrong.any():
            raise SightlyError(f"{sheet.where(wrong.argmax())} {problem}")
    if not len(paths):
        raise SightlyError(f"no pair of {sheet.source} is left to use")
    places: dict[str, int] = {}
    pictures = np.array([places.setdefault(path, len(places)) for path in paths.ravel()])
    first_rows = np.unique(pictures, return_index=True)[1] // 2
    pictures, count = pictures.reshape(-1, 2), len(places)
    wins = np.bincount(pictures[:, 0], minlength=count) / np.bincount(pictures.ravel())
    mean, std, bins = np.interp(wins, (0, 1), SCALE), np.full(count, np.nan), bins_of(SCALE)
    linked = connected_components(coo_array((np.ones(len(paths)), pictures.T), (count,) * 2))[1]
    if groups is not None:
        groups = groups[first_rows]
    elif np.bincount(linked).max() <= LARGEST_GROUP * count:
        groups = linked.astype(str).astype(object)
    return Ratings(
        sheet.source,
        np.array(list(places), object),
        sheet.rows[first_rows],
        (RatedOutput("score", bins, mean, std, spread(mean, std, bins).astype(np.float32)),),
        groups,
        pairs=Pairs(pictures, np.ones(len(paths)) if weights is None else weights),
    )
