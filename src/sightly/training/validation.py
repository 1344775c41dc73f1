"""How a model did on the pictures held out from it, and whether that beats where it started."""

import math
from dataclasses import dataclass

import numpy as np

from sightly.models.stored_head import StoredHead
from sightly.ratings.metrics import paired_interval
from sightly.training.features import scores_of
from sightly.training.learning import Learned, Learner

MOST_COMPARED = 5000  # by then the interval is narrow, and more would only take time


@dataclass(frozen=True)
class Validation:
    count: int
    unit: str  # "pictures" or "pairs"
    figures: dict[str, float]  # SRCC and PLCC, or the accuracy on pairs
    start_figure: float | None = None  # the first of `figures`, for the starting model
    difference_interval: tuple[float, float] | None = None  # 95%, of the lead over that
    seen_by_start: int = 0

    def __str__(self) -> str:
        name, figure = next(iter(self.figures.items()))
        held_out = f"{self.count:,} held-out {self.unit}"
        if math.isnan(figure):
            return f"The {held_out} are too alike to measure the model on."
        text = f"On {held_out}: {', '.join(f'{k} {v:.3f}' for k, v in self.figures.items())}."
        if self.start_figure is None or self.difference_interval is None:
            return text
        low, high = self.difference_interval
        word = "beats" if round(figure - self.start_figure, 3) > 0 else "does not beat"
        text += f"\nIt {word} the model it started from, which has {name} {self.start_figure:.3f}"
        doubt = "" if low > 0 or high < 0 else ", but the difference may be chance"
        text += f"{doubt} (95% interval of the gain: {low:+.3f} to {high:+.3f})."
        if self.seen_by_start:
            text += f"\nThe starting model was trained on {self.seen_by_start:,} of those pictures."
        return text


def validate(learner: Learner, learned: Learned) -> Validation | None:
    """None if nothing was held out."""
    objective, start, rows = learner.objective, learner.start, learned.validated
    if not len(rows):
        return None
    scores = learned.predictions[0] @ np.array(learner.outputs[0].bins)
    predicted, rated, examples = objective.compared(scores, rows)
    if not len(examples):
        return None
    figures = {name: metric(predicted, rated) for name, metric in objective.metrics.items()}
    if start is None:
        return Validation(len(examples), objective.unit, figures)
    scores = scores_of(StoredHead.of(start), learner.tokens, rows, learner.processes)
    before, metric = objective.compared(scores, rows)[0], next(iter(objective.metrics.values()))
    pictures = objective.pictures(examples)
    some = np.random.default_rng(0).permutation(len(rated))[:MOST_COMPARED]
    groups = learner.groups[pictures[some, 0]]
    interval = paired_interval(metric, predicted[some], before[some], rated[some], groups)
    seen = np.isin(learner.tokens.digests[np.unique(pictures)], start.training_digests).sum()
    return Validation(
        len(examples), objective.unit, figures, metric(before, rated), interval, int(seen)
    )
