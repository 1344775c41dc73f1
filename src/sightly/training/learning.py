"""Joins features, objective and solvers: hold out, fit, choose the epoch, and fit again."""

import hashlib
import logging
import math
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from sightly.backends.heads import open_head
from sightly.errors import SightlyError
from sightly.models.folder import Model
from sightly.models.manifest import OutputSpec
from sightly.models.stored_head import StoredHead
from sightly.ratings.table import Ratings
from sightly.scores.columns import column_types
from sightly.training.anchors import choose_anchors, clearly_ruined
from sightly.training.curves import Curves
from sightly.training.features import features_of, predict
from sightly.training.heads import mixed, with_outputs, with_shortcut
from sightly.training.hold_outs import hold_outs, link_groups
from sightly.training.objectives.base import Epoch, Probabilities, Rows
from sightly.training.objectives.choice import objective_for
from sightly.training.preparation import Prepared, Setting
from sightly.training.run_folder import CURVES
from sightly.training.solvers.ridge import MOST_PICTURES, Ridge

log = logging.getLogger(__name__)

RIDGE_SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


@dataclass(frozen=True, eq=False)
class Learned:
    head: StoredHead
    epoch: int
    ridge_share: float  # of the logits, in a new head
    trained: Rows
    validated: Rows
    predictions: list[Probabilities]  # for `validated`, each by a fit that held it out


class Fold(NamedTuple):
    """What one split of the pictures gave."""

    rows: Rows
    head: StoredHead
    history: list[Epoch]
    solved: StoredHead | None  # the closed form, if it is still to be mixed in
    solved_predictions: list[Probabilities]


def outputs_of(ratings: Ratings, start: Model | None) -> tuple[OutputSpec, ...]:
    """Those that are rated, and then those that only the starting model has."""
    if taken := sorted(column_types().keys() & ratings.names[1:]):
        raise SightlyError(
            f"'{taken[0]}' is a column of every result; rename it in {ratings.source}"
        )
    rated = [OutputSpec(name=output.name, bins=output.bins) for output in ratings.outputs]
    inherited = start.manifest.outputs if start else ()
    return (*rated, *(output for output in inherited if output.name not in ratings.names))


def inherited_outputs(start: Model | None, outputs: tuple[OutputSpec, ...]) -> list[int]:
    names = [output.name for output in start.manifest.outputs] if start else []
    return [index for index, output in enumerate(outputs) if output.name in names]


class Learner:
    """With a `work` folder, it keeps checkpoints and curves there."""

    def __init__(
        self,
        ratings: Ratings,
        prepared: Prepared,
        start: Model | None,
        setting: Setting,
        work: Path | None = None,
    ) -> None:
        self.ratings, self.prepared, self.start, self.work = ratings, prepared, start, work
        self.settings, self.tokens = prepared.recipe.training, prepared.tokens
        self.processes, self.watch = setting.processes, setting.watch
        self.outputs = outputs_of(ratings, start)
        self.groups = link_groups(prepared.tokens.digests, ratings.groups)
        usable = np.ones(len(ratings), bool) if ratings.weights is None else ratings.weights > 0
        usable[list(prepared.failures)] = False
        self.rows = np.flatnonzero(usable)
        self._require_spread(self.rows, "that can be used")
        extremes = self.settings.extremes
        self.objective = objective_for(ratings, self.rows, self._distilled(), extremes)
        file = work / CURVES if work and self.processes.is_main else None
        self.curves = Curves(self.objective, self.outputs[0].bins, file)

    @cached_property
    def fingerprint(self) -> str:
        """Names the run: its pictures, labels and settings. Unfinished runs store it, so a setting
        that version 1 of their state lacks counts only where it is used."""
        settings = msgspec.to_builtins(self.settings) | {"checkpoint_seconds": 0}
        encoder = self.tokens.encoder
        described = [
            {key: value for key, value in settings.items() if value or key not in ("crops", "pad")},
            self.prepared.recipe.head,
            self.outputs,
            [encoder.key(layer) for layer in encoder.spec.layers],
            self.start and self.start.fingerprint,
        ]
        digest = hashlib.sha256(msgspec.json.encode(described))
        for array in (self.tokens.digests, self.groups, *self.objective.identity()):
            digest.update(np.asarray(array).tobytes())
        return digest.hexdigest()

    def learn(self) -> Learned:
        inherited = self.start and with_outputs(StoredHead.of(self.start), self.outputs)
        if inherited and not self.settings.epochs:
            return self._learn(inherited)  # without PyTorch
        from sightly.training.solvers.gradient import contained, new_head

        with contained(self.processes):
            new = partial(new_head, self.prepared, self.outputs)
            return self._learn(inherited or self.processes.from_main(new))

    def _learn(self, first: StoredHead) -> Learned:
        settings, rows = self.settings, self.rows
        ridge = self._ridge(with_shortcut(first)) if settings.ridge else None
        masks = hold_outs(self.groups[rows], settings.validation, settings.seed, settings.refit)
        for mask in masks:
            self._require_spread(rows[~mask], "that are not held out")
        folds = [
            self._fit(f"hold-out-{number}", first, ridge, rows[~mask], rows[mask], settings.epochs)
            for number, mask in enumerate(masks, 1)
        ]
        validated = np.concatenate([rows[:0], *(rows[mask] for mask in masks)])
        epoch, share, predictions = self._choose(folds, validated)
        if settings.refit or not folds:
            folds = [self._fit("all", first, ridge, rows, rows[:0], epoch if share < 1 else 0)]
        (final,) = folds
        head = mixed(final.head, final.solved, share) if final.solved and share else final.head
        return Learned(head, epoch, share, final.rows, validated, predictions)

    def _ridge(self, head: StoredHead) -> Ridge:
        rows = np.random.default_rng(self.settings.seed).permutation(self.rows)
        if self.ratings.pairs is not None:  # the pictures of a pair are of no use apart
            rows = rows[np.argsort(self.groups[rows], kind="stable")]
        rows = rows[:MOST_PICTURES]
        features = features_of(head, self.tokens, rows, self.processes)
        inherited = inherited_outputs(self.start, self.outputs)
        anchors = self.processes.from_main(self._anchors) if self.start else features[:0]
        return Ridge(head, self.objective, rows, features, self.groups[rows], inherited, anchors)

    def _anchors(self) -> NDArray[np.float32]:
        assert self.start is not None
        run = open_head(with_shortcut(StoredHead.of(self.start)), self.processes.device)
        chosen = choose_anchors(sorted(self.rows, key=lambda row: self.tokens.digests[row]))
        rows, ruins = zip(*chosen, strict=True)
        for ruin in set(ruins) if self.tokens.store else ():
            self.tokens.of_rows([row for row, its in chosen if its == ruin], ruin).fill()
        features, ruined, *_ = run(self.tokens.read(rows, changes=ruins))
        return features[clearly_ruined(self.start, ruined, run(self.tokens.read(rows))[1])]

    def _fit(
        self, name: str, head: StoredHead, ridge: Ridge | None, rows: Rows, held: Rows, epochs: int
    ) -> Fold:
        """An adapted head descends from its closed form. A new one learns beside it: begun from a
        last layer that already fits the ratings, its queries would have nothing left to learn."""
        besides = f", with {len(held):,} held out" if len(held) else ""
        log.info(f"Training on {len(rows):,} pictures{besides}.")
        solved = self.processes.from_main(lambda: ridge.solve(rows)) if ridge else None
        if solved and self.start:
            head, solved = solved, None
        beside = predict(solved, self.tokens, held, self.processes) if solved else []
        on_epoch = partial(self.curves.add, name, held)
        if not epochs:
            only = Epoch(0, math.nan, math.nan, predict(head, self.tokens, held, self.processes))
            on_epoch(only)
            return Fold(rows, head, [only], solved, beside)
        from sightly.training.solvers.gradient import GradientDescent

        descent = GradientDescent(head, self.objective, self.prepared, rows, held, self.processes)
        checkpoint = self.work and self.work / f"{name}.safetensors"
        head = descent.run(epochs, checkpoint, on_epoch, self.watch)
        return Fold(rows, head, descent.history, solved, beside)

    def _choose(self, folds: list[Fold], validated: Rows) -> tuple[int, float, list[Probabilities]]:
        """The epoch to keep, the closed form's share, and what both give on `validated`."""
        settings, objective = self.settings, self.objective
        beside = settings.ridge and self.start is None
        if not folds:
            return settings.epochs, (0.5 if settings.epochs else 1.0) * beside, []
        by_epoch = [
            _joined([fold.history[number].predictions for fold in folds])
            for number in range(settings.epochs + 1)
        ]
        losses = [objective.validation_loss(predicted, validated) for predicted in by_epoch]
        epoch = int(np.argmin(losses)) if settings.keep == "best" else settings.epochs
        if not beside:
            return epoch, 0.0, by_epoch[epoch]
        solved = _joined([fold.solved_predictions for fold in folds])
        mixtures = {
            share: [_mixed(*both, share) for both in zip(by_epoch[epoch], solved, strict=True)]
            for share in (RIDGE_SHARES if epoch else (1.0,))
        }
        share = min(mixtures, key=lambda share: objective.score_error(mixtures[share], validated))
        return epoch, share, mixtures[share]

    def _distilled(self) -> list[Probabilities]:
        """An output that is not rated is held to what the starting model says."""
        if self.start is None or len(self.ratings.outputs) == len(self.outputs):
            return []
        said = predict(StoredHead.of(self.start), self.tokens, self.rows, self.processes)
        targets = []
        for output, probabilities in zip(self.start.manifest.outputs, said, strict=True):
            if output.name not in self.ratings.names:
                targets.append(np.full((len(self.ratings), len(output.bins)), np.nan, np.float32))
                targets[-1][self.rows] = probabilities
        return targets

    def _require_spread(self, rows: Rows, which: str) -> None:
        part = self.ratings.subset(rows)
        scores = part.score.mean[part.score.known]
        if not (len(part.pairs.weights) if part.pairs else len(np.unique(scores)) > 1):
            problem = "make no pair" if part.pairs else "all have the same score"
            raise SightlyError(
                f"the pictures of {self.ratings.source} {which} {problem}, "
                "so there is nothing to learn; rate more of them"
            )


def _joined(parts: list[list[Probabilities]]) -> list[Probabilities]:
    return [np.concatenate(output) for output in zip(*parts, strict=True)]


def _mixed(first: Probabilities, second: Probabilities, share: float) -> Probabilities:
    """What a weighted mean of the logits gives."""
    product = np.maximum(first, 1e-30) ** (1 - share) * np.maximum(second, 1e-30) ** share
    return np.asarray(product / product.sum(1, keepdims=True), np.float32)
