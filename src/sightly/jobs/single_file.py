"""One score file as an output."""

import hashlib
import os
import time
from itertools import chain
from pathlib import Path

from sightly.errors import SightlyError
from sightly.jobs.ledger import Chunk
from sightly.jobs.output import Destination, Output
from sightly.names import is_url
from sightly.sources.storage import Folder
from sightly.sources.work import Input

_WHOLE_FILE = ""  # the only part
_COPY_SECONDS = 2.0


class SingleFile(Output):
    """Local text grows row by row. Parquet, or a file that loses a row, is replaced at times."""

    def __init__(self, destination: Destination) -> None:
        path = destination.path
        self._local = None if is_url(path) else Path(path).resolve()
        folder, self._name = os.path.split(self._local or path)
        super().__init__(destination, Folder(folder))
        self._is_text = self._local is not None and destination.format != "parquet"
        self._growing = False
        self._removed = 0  # the ledger's count when the file last matched it
        self._started = time.monotonic()
        self._next_copy = self._started + _COPY_SECONDS

    def check(self, resume: bool, overwrite: bool) -> None:
        exists = self._folder.holds(self._name) and not overwrite
        if exists and not resume:
            raise self._refuse_existing()
        self._earlier = self._origin_to_resume() if exists else None

    def finish(self) -> None:
        if self._growing:
            assert self._local
            with self._local.open("ab") as file:
                os.fsync(file.fileno())
        else:
            self._publish_changes()

    def _clear(self) -> None:
        self._folder.remove(self._name)

    def _take_up(self) -> None:
        if self._earlier is None:
            self._publish()  # an output from the first moment, which no later run takes for free
        elif self._is_text and self._catch_up():
            self._growing = True
        elif self._local:
            digest, ours = _digest(self._local), self._ledger.digests()
            if digest not in ours:
                raise SightlyError(
                    f"{self.destination.path} was changed since Sightly wrote it, and resuming "
                    "would undo that; choose another output, or --overwrite"
                )
            if digest != ours[-1] or self._is_text:
                self._publish()

    def _catch_up(self) -> bool:
        """Complete the file if it is the ledger's rows cut short anywhere; else False."""
        assert self._local
        expected = chain([self._layout.header], self._ledger.lines(_WHOLE_FILE))
        with self._local.open("rb+") as file:
            for lines in expected:
                found = file.read(len(lines))
                if found == lines:
                    continue
                # A power cut can leave zeros where the last writes were to go.
                rest = iter(lambda: file.read(1 << 20), b"")
                position = file.tell() - len(found)
                if not lines.startswith(found.rstrip(b"\0")) or any(b.strip(b"\0") for b in rest):
                    return False
                file.truncate(position)
                break
            else:
                return not file.read(1)
        for missing in chain([lines], expected):
            self._append(missing)
        return True

    def _part_for(self, input: Input) -> str:
        return _WHOLE_FILE

    def _before_commit(self) -> None:
        if self._growing and self._ledger.removed > self._removed:
            assert self._local
            self._ledger.add_digest(_digest(self._local))
            self._growing = False

    def _after_commit(self, added: list[Chunk]) -> None:
        if self._growing and added:
            self._append(b"".join(chunk.lines for chunk in added))
        elif not self._growing and time.monotonic() >= self._next_copy:
            self._publish_changes()

    def _append(self, lines: bytes) -> None:
        assert self._local
        size = self._local.stat().st_size
        try:
            with self._local.open("ab") as file:
                file.write(lines)
        except BaseException:
            os.truncate(self._local, size)
            raise

    def _publish_changes(self) -> None:
        if self._ledger.unpublished_parts(whole_only=False):
            self._publish()

    def _publish(self) -> None:
        began = time.monotonic()
        with self._staged(_WHOLE_FILE) as staged:
            with self._ledger.transaction():
                self._ledger.add_digest(_digest(staged))
            self._folder.put(staged, self._name)
        self._growing = self._is_text
        self._removed = self._ledger.removed
        # Ever more seldom, so that all the copies together cost a few times the last one.
        now = time.monotonic()
        self._next_copy = now + max(_COPY_SECONDS, (now - self._started) / 4, 10 * (now - began))


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
