"""A model adapted to one person's ratings in seconds, from features that the caller keeps.

    learner = TasteLearner("default")
    features = learner.features(pixels)  # once for each picture
    taste = learner.fit(paths, features, stars)
    taste.scores(features_of_the_whole_shoot)
    taste.save(Path("mine"))

It is the closed form of `train`, with no validation, token cache or PyTorch.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sightly.backends.choice import cpu_precision, open_encoder
from sightly.backends.heads import open_head
from sightly.cores import usable_cores
from sightly.errors import ImageError, SightlyError
from sightly.images.digest import content_digest
from sightly.models.folder import load_model
from sightly.models.stored_encoder import StoredEncoder
from sightly.models.stored_head import StoredHead
from sightly.ordered import ordered_map
from sightly.ratings.distributions import spread
from sightly.ratings.scales import Scale, bins_of
from sightly.ratings.table import RatedOutput, Ratings
from sightly.training.anchors import choose_anchors, clearly_ruined
from sightly.training.heads import probabilities_of, with_outputs, with_shortcut
from sightly.training.learning import inherited_outputs, outputs_of
from sightly.training.objectives.base import Probabilities
from sightly.training.objectives.choice import objective_for
from sightly.training.preparation import FEWEST_PICTURES
from sightly.training.publishing import publish
from sightly.training.run_folder import RunFolder
from sightly.training.solvers.ridge import Ridge
from sightly.training.views import Pixels, changed_pixels

MOST_PICTURES = 1500


class TasteLearner:
    """`model`, `precision` and `encoder` are those of `Scorer`. It runs on the CPU."""

    def __init__(
        self,
        model: str | os.PathLike[str] = "default",
        *,
        precision: str = "auto",
        encoder: Path | None = None,
    ) -> None:
        self.model = load_model(model)
        self.precision = cpu_precision(self.model, precision)
        self.encoder = StoredEncoder.of(self.model, encoder)
        running = (
            self.encoder if self.precision == "int8" else replace(self.encoder, calibration=None)
        )
        self._tokens = open_encoder(running, "cpu", self.precision).tokens
        self._head = with_shortcut(StoredHead.of(self.model))
        self._run = open_head(self._head)
        self._anchors: NDArray[np.float32] | None = None

    def features(self, pixels: Pixels) -> NDArray[np.float32]:
        """From the model's input (batch, size, size, 3), (batch, features). Calls may overlap."""
        return self._run(self._tokens(pixels))[0]

    def probabilities(self, features: NDArray[np.floating]) -> list[Probabilities]:
        """The starting model's own predictions, for each of its outputs."""
        return probabilities_of(self._head, features)

    def fit(
        self,
        paths: Sequence[str],
        features: NDArray[np.floating],
        ratings: ArrayLike,
        *,
        scale: Scale = (1, 5),
        groups: ArrayLike | None = None,
    ) -> "Taste":
        """Learn from the rated pictures at `paths`, given their `features`.

        `groups` has a number or name for each, shared within a burst. The first call also decodes
        and encodes two dozen of the pictures. Raises SightlyError if the ratings are too few, all
        the same or off the scale.
        """
        means, bins = np.asarray(ratings, np.float64), bins_of(scale)
        if len(means) < FEWEST_PICTURES or np.ptp(means) == 0:
            raise SightlyError(
                f"learning a taste needs {FEWEST_PICTURES} rated pictures, not all rated alike"
            )
        if not scale[0] <= means.min() <= means.max() <= scale[1]:
            raise SightlyError(f"a rating is not from {scale[0]:g} to {scale[1]:g}")
        unknown = np.full(len(means), np.nan)
        score = RatedOutput("score", bins, means, unknown, np.float32(spread(means, unknown, bins)))  # type: ignore[arg-type]
        everyone = np.arange(len(means))
        table = Ratings(Path("ratings"), np.array(paths, object), everyone, (score,))
        outputs, rows = outputs_of(table, self.model), _sample(means)
        features = np.asarray(features, np.float32)
        if self._anchors is None:
            self._anchors = self._ruined(paths, features)
        together = everyone if groups is None else np.unique(groups, return_inverse=True)[1]
        ridge = Ridge(
            with_outputs(self._head, outputs),
            objective_for(table, everyone),
            rows,
            features[rows],
            together[rows],
            inherited_outputs(self.model, outputs),
            self._anchors,
        )
        return Taste(self, ridge.solve(rows), [paths[row] for row in rows], features[rows])

    def _ruined(self, paths: Sequence[str], features: NDArray[np.float32]) -> NDArray[np.float32]:
        def encode(anchor: tuple[int, str]) -> NDArray[np.float32]:
            row, ruin = anchor
            try:
                pixels = changed_pixels(paths[row], self.encoder.spec.preprocessing, ruin, 0)
            except (ImageError, OSError):
                return np.asarray(features[row])  # no worse than its original, so it is dropped
            return np.asarray(self.features(pixels[None])[0])

        chosen = choose_anchors(np.random.default_rng(0).permutation(len(paths)).tolist())
        ruined = np.stack(list(ordered_map(encode, chosen, usable_cores())))
        both = ruined, features[[row for row, _ in chosen]]
        return ruined[clearly_ruined(self.model, *(self.probabilities(x)[0] for x in both))]


@dataclass(frozen=True, eq=False)
class Taste:
    learner: TasteLearner
    head: StoredHead
    paths: list[str]  # of the pictures that it learned from
    features: NDArray[np.float32]

    def scores(self, features: NDArray[np.floating]) -> NDArray[np.float64]:
        """On the scale of the ratings."""
        return np.asarray(probabilities_of(self.head, features)[0] @ self.head.outputs[0].bins)

    def save(self, folder: Path, *, overwrite: bool = False) -> None:
        """Write a model folder. Raises SightlyError where `train` would refuse `folder`."""
        start, target = self.learner.model, RunFolder(folder, overwrite=overwrite)
        target.check()
        present = (path for path in self.paths if Path(path).is_file())
        digests = list(ordered_map(content_digest, present, usable_cores()))
        facts = {"labels": "ratings", "pictures": len(self.paths), "epoch": 0}
        try:
            target.begin("")
            publish(
                target,
                self.head,
                self.learner.encoder,
                start,
                scores=self.scores(self.features),
                digests=digests,
                # The start's, so that it scores in the precision of the features that it learned.
                int8_agreement=start.manifest.int8_agreement
                if self.learner.precision == "int8"
                else None,
                facts=facts | {"tokens": self.learner.precision},
                records={},
            )
        finally:
            target.release()


def _sample(ratings: NDArray[np.float64]) -> NDArray[np.int64]:
    """At most MOST_PICTURES, in random order. The commonest ratings are thinned out first."""
    rows = np.random.default_rng(0).permutation(len(ratings))
    turn = np.zeros(len(rows))
    for value in np.unique(ratings):
        alike = ratings[rows] == value
        turn[alike] = np.arange(alike.sum())
    return rows[np.sort(np.argsort(turn, kind="stable")[:MOST_PICTURES])]
