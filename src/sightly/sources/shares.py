"""Divides inputs among runs that know nothing of each other."""

import os
import re
import zlib
from typing import NamedTuple

from sightly.errors import SightlyError
from sightly.names import is_url
from sightly.sources.inputs import kind_of

MAX_PARTS = 100_000


class Share(NamedTuple):
    """An input's part depends on its name alone, so it stays when others come and go."""

    number: int
    parts: int

    @classmethod
    def parse(cls, text: str) -> "Share":
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not found or not int(found[1]) < int(found[2]) <= MAX_PARTS:
            raise SightlyError(
                f"--part takes I/N with I from 0 to N - 1 and N up to {MAX_PARTS:,}, "
                f"such as 0/8; not {text!r}"
            )
        return cls(int(found[1]), int(found[2]))

    @classmethod
    def of_label(cls, label: str) -> "Share | None":
        found = re.fullmatch(r"part-([0-9]+)-of-([0-9]+)", label)
        return cls(int(found[1]), int(found[2])) if found else None

    @classmethod
    def holding(cls, name: str, parts: int) -> "Share":
        """Outputs are stored by this rule, so it stays."""
        name = name.partition("?")[0] if is_url(name) else os.path.normpath(name)
        *_, folder, file = "", *name.replace(os.sep, "/").split("/")
        if kind_of(file) == "picture":
            return cls(zlib.crc32(os.fsencode(f"{folder}/{file}")) % parts, parts)
        # Numbered shards are dealt out in turn. Shards of one name meet in one part, which can then
        # give their score files different names.
        stem = file.lstrip("._").partition(".")[0].casefold()
        numbers = re.findall("[0-9]{1,18}", stem)
        rest, total = sum(map(int, numbers)) if numbers else zlib.crc32(os.fsencode(stem)), 0
        while rest and parts > 1:  # the sum of its digits also spreads numbers that go in steps
            rest, digit = divmod(rest, parts)
            total += digit
        return cls(total % parts, parts)

    @property
    def label(self) -> str:
        return f"part-{self.number}-of-{self.parts}"

    def holds(self, name: str) -> bool:
        return self.holding(name, self.parts) == self
