"""One score file as an output."""

import os
import time
from pathlib import Path

from sightly.errors import SightlyError
from sightly.jobs.publisher import EditedFileError, Publisher
from sightly.jobs.target import Target
from sightly.sources.inputs import Input

WHOLE_FILE = ""  # the only part, which has no name, as the user may rename the file
_COPY_SECONDS = 2.0


class SingleFile:
    """Local text grows row by row. Parquet, or a file that loses a row, is replaced at times."""

    _growing: Path | None  # the file, while rows are appended to it
    _removed: int  # the ledger's count when the file last matched it

    def __init__(self, target: Target, publisher: Publisher) -> None:
        self._target, self._publisher, self._ledger = target, publisher, publisher.ledger
        self._started = time.monotonic()
        self._publish()  # an output from the first moment, which no later run takes for free

    def part_for(self, input: Input) -> str:
        return WHOLE_FILE

    def committing(self) -> None:
        if self._growing and self._ledger.removed > self._removed:
            self._ledger.files.add_checksum(WHOLE_FILE, self._checksum.digest())
            self._growing = None

    def committed(self, lines: list[bytes]) -> None:
        if self._growing and lines:
            self._append(self._growing, b"".join(map(self._publisher.rows.text, lines)))
        elif not self._growing and time.monotonic() >= self._next_copy:
            self.finish(whole=False)

    def finish(self, *, whole: bool) -> None:
        if self._growing:
            with self._growing.open("ab") as file:
                os.fsync(file.fileno())
        elif self._ledger.files.outdated_parts():
            self._publish()

    def _append(self, path: Path, text: bytes) -> None:
        if not path.exists() or path.stat().st_size != self._size:
            self._publish()
            return
        try:
            with path.open("ab") as file:
                file.write(text)
        except BaseException:
            os.truncate(path, self._size)
            raise
        self._size += len(text)
        self._checksum.update(text)

    def _publish(self) -> None:
        began, target = time.monotonic(), self._target
        try:
            self._checksum = self._publisher.publish(WHOLE_FILE, target.file_name)
        except EditedFileError:
            raise SightlyError(
                f"{target.path} was changed since Sightly wrote it, and resuming would undo that; "
                "choose another output, or --overwrite"
            ) from None
        self._growing = target.local if target.format != "parquet" else None
        self._size = self._growing.stat().st_size if self._growing else 0
        self._removed = self._ledger.removed
        # Ever more seldom, so that all the copies together cost a few times the last one.
        now = time.monotonic()
        self._next_copy = now + max(_COPY_SECONDS, (now - self._started) / 4, 10 * (now - began))
