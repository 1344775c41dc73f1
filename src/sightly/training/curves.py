"""The figures of each epoch, in the log and in a table."""

import csv
import logging
import math
from pathlib import Path

import numpy as np

from sightly.training.objectives.base import Epoch, Objective, Rows

log = logging.getLogger(__name__)

FIRST_COLUMNS = ("fit", "epoch", "learning_rate", "training_loss", "validation_loss")


class Curves:
    def __init__(self, objective: Objective, bins: tuple[float, ...], file: Path | None) -> None:
        self.objective, self.bins, self.file = objective, np.array(bins), file
        metrics = [f"validation_{name.lower()}" for name in objective.metrics]
        self.rows: list[list[object]] = [[*FIRST_COLUMNS, *metrics]]

    def add(self, fit: str, validation: Rows, epoch: Epoch) -> None:
        objective, figures = self.objective, [epoch.learning_rate, epoch.loss]
        said = [f"loss {epoch.loss:.4f}"] if epoch.number else []
        if len(validation):
            predicted, rated, _ = objective.compared(epoch.predictions[0] @ self.bins, validation)
            figures.append(objective.validation_loss(epoch.predictions, validation))
            figures += [metric(predicted, rated) for metric in objective.metrics.values()]
            said.append(f"held-out loss {figures[2]:.4f}")
            said.append(f"{next(iter(objective.metrics))} {figures[3]:.3f}")
        if said:
            log.info(f"  epoch {epoch.number}: {', '.join(said)}")
        row = [fit, epoch.number, *("" if math.isnan(x) else f"{x:.6g}" for x in figures)]
        self.rows.append(row + [""] * (len(self.rows[0]) - len(row)))
        if self.file:
            with self.file.open("w", newline="") as file:
                csv.writer(file).writerows(self.rows)
