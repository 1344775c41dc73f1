"""What every reader yields."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from sightly.errors import ImageError


class Sample(NamedTuple):
    content: bytes | str | ImageError  # the picture, its local file, or why there is none
    member: str | None = None  # its name within a shard
    key: str | None = None  # what the data set calls the sample
    beside: Mapping[str, bytes] = MappingProxyType({})  # captions and the like, by extension

    @property
    def picture(self) -> bytes | str:
        """Raises ImageError where there is none."""
        if isinstance(self.content, ImageError):
            raise self.content
        return self.content

    def path_in(self, input_name: str) -> str:
        return input_name if self.member is None else f"{input_name}#{self.member}"
