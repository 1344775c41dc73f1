"""A folder of score files as an output."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, count
from pathlib import Path

from sightly.errors import SightlyError
from sightly.jobs.ledger import Chunk, Ledger
from sightly.jobs.output import LEDGER, Destination, Output
from sightly.scores.origin import (
    load_origin,
)
from sightly.sources.storage import Folder
from sightly.sources.work import Input, Status

PICTURES_IN_A_PART = 10_000


class Parts(Output):
    """One file for each shard, and for each 10,000 loose pictures. Each appears once whole."""

    def __init__(self, destination: Destination) -> None:
        super().__init__(destination, Folder(destination.path))
        self._shard: tuple[Input, str] | None = None
        self._loose_part = self._loose_part_when_published = ""
        self._loose_rows = PICTURES_IN_A_PART

    def check(self, resume: bool, overwrite: bool) -> None:
        files, origin = self._folder.names(), load_origin(self.state)
        if files and (origin is None or not (self.state / LEDGER).exists()):
            raise SightlyError(
                f"{self.destination.path} holds files that Sightly has no record of writing, "
                f"such as {min(files)}; choose a new or empty folder"
            )
        if files and not (resume or overwrite):
            raise self._refuse_existing()
        self._earlier = self._origin_to_resume() if resume and origin else None

    def finish(self) -> None:
        self._loose_part = ""
        self._publish()

    def _clear(self) -> None:
        if not (present := self._folder.names()):
            return
        try:
            with closing(Ledger(self.state / LEDGER)) as ledger:
                ours = present.intersection(ledger.parts())
        except sqlite3.DatabaseError as error:
            raise SightlyError(
                f"cannot tell which files in {self.destination.path} are Sightly's ({error}); "
                "choose a new or empty folder"
            ) from error
        for part in ours:
            self._folder.remove(part)

    def _take_up(self) -> None:
        present, parts = self._folder.names(), set(self._ledger.parts())
        self._taken = {name.casefold() for name in present | parts}
        with self._ledger.transaction():
            for part in parts - present:
                self._ledger.mark_outdated(part)

    def _part_for(self, input: Input) -> str:
        if input.is_shard:
            if self._shard is None or self._shard[0] != input:
                name = Path(input.place.partition("?")[0] if input.is_remote else input.place)
                stem = name.stem.removesuffix(".tar").lstrip("._")[:200] or "shard"
                names = chain([stem], (f"{stem}-{number}" for number in count(2)))
                self._shard = input, self._ledger.part_of(input) or self._new_part(names)
            return self._shard[1]
        if self._loose_rows == PICTURES_IN_A_PART:
            self._loose_part = self._new_part(f"pictures-{number:05}" for number in count())
            self._loose_rows = 0
        self._loose_rows += 1
        return self._loose_part

    def _new_part(self, stems: Iterator[str]) -> str:
        names = (f"{stem}.{self.destination.format}" for stem in stems)
        name = next(name for name in names if name.casefold() not in self._taken)
        self._taken.add(name.casefold())
        return name

    def _after_commit(self, added: list[Chunk]) -> None:
        shard_ended = any(chunk.input.is_shard and chunk.status != Status.MORE for chunk in added)
        if shard_ended or self._loose_part != self._loose_part_when_published:
            self._loose_part_when_published = self._loose_part
            self._publish()

    def _publish(self) -> None:
        for part in self._ledger.unpublished_parts(whole_only=True):
            if part != self._loose_part:
                with self._staged(part) as staged:
                    if any(self._ledger.lines(part)):
                        self._folder.put(staged, part)
                    else:
                        self._folder.remove(part)
