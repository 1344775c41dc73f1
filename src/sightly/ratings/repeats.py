"""Images that a label file names more than once."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError
from sightly.ratings.distributions import nearest_bins
from sightly.ratings.table import RatedOutput, Ratings


def drop_repeats(ratings: Ratings, raters: NDArray[np.object_] | None = None) -> Ratings:
    """Keep the first of the rows that say the same; rows that disagree are an error."""
    keys = ratings.images if raters is None else zip(ratings.images, raters, strict=True)
    first = _first_with_same(keys)
    repeats = np.flatnonzero(first != np.arange(len(ratings)))
    if len(repeats) == 0:
        return ratings
    for output in ratings.outputs:
        said = np.column_stack([output.mean, output.std, output.target])
        same = np.isclose(said[repeats], said[first[repeats]], rtol=1e-9, equal_nan=True)
        if len(differing := repeats[~same.all(axis=1)]):
            index, earlier = differing[0], first[differing[0]]
            raise SightlyError(
                f"{ratings.where(index)}: {ratings.images[index]} is also in row "
                f"{ratings.rows[earlier]}, with other ratings ({output.name} "
                f"{output.mean[earlier]:g} there, {output.mean[index]:g} here). Keep one row, "
                "or tell different people's ratings apart in a column 'rater'"
            )
    note = (
        f"Left out {len(repeats):,} of the rows for repeating an earlier one; "
        f"the first is {ratings.where(repeats[0])}."
    )
    return replace(ratings.subset(np.unique(first)), notes=(*ratings.notes, note))


def pool_raters(ratings: Ratings, raters: NDArray[np.object_]) -> Ratings:
    """One row an image, with every rater's rating as one vote."""
    ratings = drop_repeats(ratings, raters)
    firsts, image_of_row = np.unique(_first_with_same(ratings.images), return_inverse=True)
    if len(firsts) == len(ratings):
        return ratings
    note = (
        f"Pooled {len(ratings):,} ratings by {len(set(raters)):,} raters into "
        f"{len(firsts):,} images; --rater picks one person's."
    )
    return replace(
        ratings.subset(firsts),
        outputs=tuple(_pooled(output, image_of_row, len(firsts)) for output in ratings.outputs),
        notes=(*ratings.notes, note),
    )


def _pooled(output: RatedOutput, image_of_row: NDArray[np.intp], images: int) -> RatedOutput:
    values, image = output.mean[output.known], image_of_row[output.known]
    count = np.bincount(image, minlength=images)

    def average(per_row: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.bincount(image, per_row, images) / np.where(count > 0, count, np.nan)

    mean = average(values)
    std = np.where(count > 1, np.sqrt(average((values - mean[image]) ** 2)), np.nan)
    target = np.column_stack([average(votes) for votes in nearest_bins(values, output.bins).T])
    return replace(output, mean=mean, std=std, target=target.astype(np.float32), counted=True)


def _first_with_same(keys: Iterable[Hashable]) -> NDArray[np.intp]:
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(key, index) for index, key in enumerate(keys)], dtype=np.intp)
