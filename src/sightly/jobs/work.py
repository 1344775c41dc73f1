"""What an engine is given, and what it gives back."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from sightly.scoring.result import Result
from sightly.sources.inputs import Input


class Task(NamedTuple):
    input: Input
    skip: int = 0  # the samples of a shard that an earlier run wrote
    recall: Callable[[str], Result | None] | None = None  # an earlier result, by digest
    weight: int = 1  # in rows that it holds in memory


class InputState(IntEnum):
    """Stored in ledgers: the values stay."""

    MORE = 0  # further rows of this shard follow
    DONE = 1
    FAULT = 2  # the file itself failed, which the next run may find mended


class Outcome(NamedTuple):
    input: Input
    state: InputState
    position: int  # how many samples of the input came before
    result: Result | None  # None marks the end of a shard
    recalled: bool = False  # the network did not run
