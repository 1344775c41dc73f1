"""An input: one picture, or one shard of many, here or in object storage."""

import os
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from sightly.names import is_url

Kind: TypeAlias = Literal["picture", "tar", "parquet", "arrow"]

SHARD_KINDS: dict[str, Kind] = {
    ".tar": "tar",
    ".tar.gz": "tar",
    ".tgz": "tar",
    ".parquet": "parquet",
    ".arrow": "arrow",
}

# Paths stay strings: pathlib would change the user's spelling, and is slow by the million.
# ruff: noqa: PTH116, PTH118


class Input(NamedTuple):
    name: str  # as the user spelled it
    place: str  # a URL, or an absolute path without links among its folders
    stamp: str  # its size, a colon, and what changes when it does; empty if it is out of reach
    kind: Kind

    @classmethod
    def at(cls, place: str) -> "Input":
        """One that is only to be read."""
        return cls(place, place, "", kind_of(place))

    @property
    def is_shard(self) -> bool:
        return self.kind != "picture"

    @property
    def is_remote(self) -> bool:
        return is_url(self.place)


class Columns(NamedTuple):
    """The columns of table shards, where the user names them."""

    image: str | None = None
    key: str | None = None


def kind_of(name: str) -> Kind:
    name = (name.partition("?")[0] if is_url(name) else name).lower()
    return next((kind for ending, kind in SHARD_KINDS.items() if name.endswith(ending)), "picture")


def place_of(path: str, real_folder: Callable[[str], str] = os.path.realpath) -> str:
    folder, name = os.path.split(path)
    return os.path.join(real_folder(folder), name)


def local_stamp(path: str, kind: Kind) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    stamp = f"{status.st_size}:{status.st_mtime_ns}"
    # The frames of a burst can share size and time. Renaming one over another changes its ctime.
    return f"{stamp}:{status.st_ctime_ns}" if kind == "picture" else stamp
