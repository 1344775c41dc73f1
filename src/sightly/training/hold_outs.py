"""Which pictures are held out for validation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sightly.errors import SightlyError

# A smaller hold-out is repeated on other pictures, until this many have had a turn.
ENOUGH_VALIDATED = 150


def link_groups(digests: NDArray[np.uint64], groups: NDArray[Any] | None) -> NDArray[np.int64]:
    """A number for each picture, shared within a named group and among copies of one file."""
    file = np.unique(digests, return_inverse=True)[1]
    if groups is None:
        return file
    group = len(file) + np.unique(groups, return_inverse=True)[1]
    links = coo_array((np.ones(len(file)), (file, group)), shape=(2 * len(file),) * 2)
    return np.asarray(connected_components(links, directed=False)[1][file], np.int64)


def hold_outs(
    groups: NDArray[np.int64], share: float, seed: int, repeat: bool
) -> list[NDArray[np.bool_]]:
    """Disjoint masks, each of whole groups and about `share` of the pictures."""
    if not share:
        return []
    _, firsts, group, sizes = np.unique_all(groups)
    if len(sizes) < 2:
        raise SightlyError("all pictures are in one group, so none can be held out for validation")
    order = np.random.default_rng(seed).permutation(np.argsort(firsts))  # whatever their names
    middles = np.empty(len(sizes))
    middles[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / len(groups)
    parts = np.unique((middles // share)[group], return_inverse=True)[1]
    if not parts.any():  # one group outweighs the rest
        parts = (group == order[-1]).astype(np.int64)
    masks = [parts == 0]
    while repeat and len(masks) <= parts.max() and np.sum(masks) < ENOUGH_VALIDATED:
        masks.append(parts == len(masks))
    return masks
