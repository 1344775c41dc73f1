"""One picture's row."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sightly.scores.columns import column_types


@dataclass(frozen=True, slots=True)
class Result:
    """A picture's predicted rating or, in `error`, why there is none."""

    path: str | None  # None for bytes, a PIL image, an array or a tensor
    score: float | None = None
    std: float | None = None
    percentile: float | None = None  # 0 to 100, among the model's reference pictures
    distribution: tuple[float, ...] | None = None  # the probability of each of `Scorer.bins`
    outputs: Mapping[str, float | None] = field(default_factory=dict)  # all but `score`
    error: str | None = None
    digest: str | None = None  # of a file's picture, whatever its name and metadata
    width: int | None = None  # in pixels, upright
    height: int | None = None
    key: str | None = None  # of a sample in a shard

    @property
    def quality(self) -> float | None:
        """Technical quality, for models that predict it, as the built-in ones do."""
        return self.outputs.get("quality")

    def row(self) -> dict[str, Any]:
        """The cells of a score file's row, by column."""
        row = {
            name: self.outputs[name] if name in self.outputs else getattr(self, name)
            for name in column_types(tuple(self.outputs))
        }
        row["distribution"] = self.distribution and list(self.distribution)
        return row

    @classmethod
    def of_row(cls, row: dict[str, Any], further_outputs: tuple[str, ...]) -> "Result":
        outputs = {name: row.pop(name) for name in further_outputs}
        distribution = row.pop("distribution", None)
        return cls(**row, distribution=distribution and tuple(distribution), outputs=outputs)
