"""The one table that every label file becomes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError

Selection: TypeAlias = NDArray[np.bool_] | NDArray[np.integer[Any]] | list[int] | slice


@dataclass(frozen=True, eq=False)
class RatedOutput:
    """One thing that people rated. An image that lacks it has NaN in every array."""

    name: str
    bins: tuple[float, ...]  # the score that each bin stands for: ascending, evenly spaced
    mean: NDArray[np.float64]  # [images]
    std: NDArray[np.float64]  # [images], the raters' deviation; NaN where it is not known
    target: NDArray[np.float32]  # [images, bins], probabilities whose expectation is `mean`
    counted: bool = False  # whether `target` holds real votes, not a shape built around `mean`
    scale_inferred: bool = False  # whether `scale` is a guess from the values

    @property
    def scale(self) -> tuple[float, float]:
        return self.bins[0], self.bins[-1]

    @property
    def known(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.mean)

    def subset(self, keep: Selection) -> Self:
        return replace(self, mean=self.mean[keep], std=self.std[keep], target=self.target[keep])


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pairwise preferences among the images of a `Ratings`."""

    pictures: NDArray[np.int64]  # [pairs, 2], the places of the winner and the loser
    weights: NDArray[np.float64]  # [pairs]

    def among(self, keep: Selection, images: int) -> Self:
        """Those whose images are both kept, with the places that they then have."""
        kept, places = np.arange(images)[keep], np.full(images, -1)
        places[kept] = np.arange(len(kept))
        whole = (places[self.pictures] >= 0).all(1)
        return replace(self, pictures=places[self.pictures[whole]], weights=self.weights[whole])


@dataclass(frozen=True, eq=False)
class Ratings:
    """Rated images, each of them once."""

    source: Path  # the label file, or the folder of starred photos
    images: NDArray[np.object_]  # [images], paths as str; the files may not exist
    rows: NDArray[np.int64]  # [images], row numbers in `source`; 0 for a folder
    outputs: tuple[RatedOutput, ...]  # the first is named "score"
    groups: NDArray[np.object_] | None = None  # [images], str; a group must not be split
    weights: NDArray[np.float64] | None = None  # [images], from a `weight` column
    notes: tuple[str, ...] = ()  # what the user should be told about how the file was read
    pairs: Pairs | None = None  # if these are the labels, "score" only reflects each image's wins
    folder: Path | None = None  # that the labels name their images from
    changed: tuple[str, ...] = ()  # files that are left out for no longer being what was rated

    def __len__(self) -> int:
        return len(self.images)

    @property
    def score(self) -> RatedOutput:
        return self.outputs[0]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.outputs)

    def output(self, name: str) -> RatedOutput:
        if name not in self.names:
            raise SightlyError(f"{self.source} rates {', '.join(self.names)}, but not '{name}'")
        return self.outputs[self.names.index(name)]

    def where(self, index: int | np.integer[Any]) -> str:
        """The place of an image's label, for a message."""
        row = self.rows[index]
        return f"{self.source}, row {row}" if row else str(self.source)

    def subset(self, keep: Selection) -> Self:
        """The images that a mask, a list of indices or a slice picks, in that order."""
        return replace(
            self,
            images=self.images[keep],
            rows=self.rows[keep],
            outputs=tuple(output.subset(keep) for output in self.outputs),
            groups=None if self.groups is None else self.groups[keep],
            weights=None if self.weights is None else self.weights[keep],
            pairs=self.pairs and self.pairs.among(keep, len(self)),
        )
