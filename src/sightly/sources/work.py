"""What goes into a run, and what comes of it."""

from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias

from sightly.names import is_url
from sightly.scoring.result import Result

Kind: TypeAlias = Literal["picture", "tar", "parquet"]


class Input(NamedTuple):
    """One picture, or one shard of many."""

    name: str  # as the user spelled it
    place: str  # a URL, or an absolute path without links among its folders
    stamp: str  # changes when the file does; empty if the file is out of reach
    kind: Kind
    skip: int = 0  # the rows of a shard that an earlier run wrote

    @property
    def is_shard(self) -> bool:
        return self.kind != "picture"

    @property
    def is_remote(self) -> bool:
        return is_url(self.place)


class Status(IntEnum):
    """Stored in ledgers: the values stay."""

    MORE = 0  # further rows of this shard follow
    DONE = 1
    FAULT = 2  # the file itself failed, which the next run may find mended


class Outcome(NamedTuple):
    input: Input
    status: Status
    result: Result | None  # None marks the end of a shard


class Columns(NamedTuple):
    """The columns of Parquet shards, where the user names them."""

    image: str | None = None
    key: str | None = None
