"""What a row must have to be kept."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sightly.curate.shots import Shot
from sightly.errors import SightlyError
from sightly.scores.pictures import Picture
from sightly.scores.read import pictures_of


@dataclass(frozen=True)
class Criteria:
    top: str | None = None
    min_score: float | None = None
    by: str = "score"
    at_least: Sequence[str] = ()  # each as COLUMN=VALUE
    only: Collection[Picture] | None = None  # chosen already, in place of all the above


def numbers_in(rows: pa.Table, column: str) -> pa.ChunkedArray:
    tests = pa.types.is_floating, pa.types.is_integer
    numeric = [field.name for field in rows.schema if any(test(field.type) for test in tests)]
    named = [name for name in numeric if name.lower() == column.lower()]
    if not named:
        raise SightlyError(f"the score file has no column {column!r}; it has {', '.join(numeric)}")
    return rows[column if column in named else named[0]]


def meets(rows: pa.Table, at_least: Sequence[str]) -> pa.ChunkedArray:
    """For each row, whether it meets every condition. An empty cell meets none."""
    met = pc.is_valid(rows["path"])
    for condition in at_least:
        column, _, text = condition.rpartition("=")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not column or math.isnan(value):
            raise SightlyError(
                f"--at-least takes COLUMN=VALUE, such as width=512; not {condition!r}"
            )
        met = pc.and_(met, pc.greater_equal(numbers_in(rows, column.strip(" >")), value))
    return pc.fill_null(met, False)


def shots_that_meet(shots: list[Shot], rows: pa.Table, at_least: Sequence[str]) -> list[Shot]:
    """Those of which one file meets every condition."""
    if not at_least:
        return shots
    met = set(pictures_of(rows.filter(meets(rows, at_least))))
    return [shot for shot in shots if not met.isdisjoint(shot.pictures)]
