"""A folder of score files as an output."""

from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path

from sightly.errors import SightlyError
from sightly.jobs.publisher import EditedFileError, Publisher
from sightly.jobs.target import Target
from sightly.sources.inputs import Input

PICTURES_IN_A_PART = 10_000


class Parts:
    """One file for each shard, and for each 10,000 loose pictures. Each appears once whole."""

    def __init__(self, target: Target, publisher: Publisher) -> None:
        self._target, self._publisher, self._ledger = target, publisher, publisher.ledger
        self._loose_part, self._loose_rows = "", PICTURES_IN_A_PART
        self._edited: set[str] = set()
        present, parts = publisher.folder.names(), set(self._ledger.files.parts())
        self._taken = {name.casefold() for name in present | parts}
        with self._ledger.transaction():
            for part in parts - present:
                self._ledger.files.mark_outdated(part)
        self._waiting = set[str]()

    def part_for(self, input: Input) -> str:
        """A shard is asked for once; a loose picture for each new row."""
        if input.is_shard:
            name = Path(input.place.partition("?")[0] if input.is_remote else input.place)
            stem = name.stem.removesuffix(".tar").lstrip("._")[:200] or "shard"
            return self._new_part(chain([stem], (f"{stem}-{number}" for number in count(2))))
        if self._loose_rows == PICTURES_IN_A_PART:
            start = f"pictures-{share.label}" if (share := self._target.share) else "pictures"
            self._loose_part = self._new_part(f"{start}-{number:05}" for number in count())
            self._loose_rows, self._waiting = 0, set()
        self._loose_rows += 1
        return self._loose_part

    def committing(self) -> None:
        pass

    def committed(self, lines: list[bytes]) -> None:
        # A file that is losing rows to moved pictures is not written again for each of them.
        due = [
            part
            for part in self._ledger.files.outdated_parts(whole_only=True)
            if part != self._loose_part and part not in self._waiting
        ]
        self._publish(due)
        self._waiting.update(part for part in due if part.startswith("pictures-"))

    def finish(self, *, whole: bool) -> None:
        self._publish(self._ledger.files.outdated_parts(whole_only=not whole))
        if self._edited and whole:
            raise SightlyError(
                f"{', '.join(sorted(self._edited)[:5])} in {self._target.path} was changed since "
                "Sightly wrote it, so its new rows are held back; move it out of the folder, and "
                "--resume writes it anew"
            )

    def _new_part(self, stems: Iterator[str]) -> str:
        names = (f"{stem}.{self._target.format}" for stem in stems)
        name = next(name for name in names if name.casefold() not in self._taken)
        self._taken.add(name.casefold())
        return name

    def _publish(self, parts: list[str]) -> None:
        for part in parts:
            try:
                if part not in self._edited:
                    self._publisher.publish(part, part, remove_if_empty=True)
            except EditedFileError:
                self._edited.add(part)
