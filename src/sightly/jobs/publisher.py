"""Copies the ledger's rows into the files that the user sees, and never over an edit of theirs."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from sightly.errors import SightlyError
from sightly.jobs.ledger import Ledger
from sightly.jobs.mirror import Mirror
from sightly.scores.columns import RowFormat
from sightly.sources.storage import Folder

_BLOCK = 1 << 20


class EditedFileError(SightlyError):
    pass


class Publisher:
    def __init__(
        self, ledger: Ledger, folder: Folder, rows: RowFormat, state: Path, mirror: Mirror | None
    ) -> None:
        self.ledger, self.folder, self.rows = ledger, folder, rows
        self._staged = state / "next"
        self._mirror = mirror

    def publish(self, part: str, name: str, *, remove_if_empty: bool = False) -> "hashlib._Hash":
        """Make the file `name` hold the rows of `part`, and return its checksum.

        Raises:
            EditedFileError: The file is not as Sightly left it.
        """
        try:
            with self._staged.open("w+b") as staged:
                self.rows.write(self.ledger.files.lines(part), staged)
                staged.flush()
                os.fsync(staged.fileno())
                checksum = checksum_of(staged)
                found = self._check(part, name, staged)
            with self.ledger.transaction():
                self.ledger.files.add_checksum(part, checksum.digest())
            if self._mirror:
                self._mirror.save(self.ledger, part)
            if remove_if_empty and not any(self.ledger.files.lines(part)):
                self.folder.remove(name)
            elif found != checksum.digest():
                self.folder.put(self._staged, name)
        finally:
            self._staged.unlink(missing_ok=True)
        with self.ledger.transaction():
            self.ledger.files.mark_published(part, checksum.digest())
        return checksum

    def _check(self, part: str, name: str, staged: BinaryIO) -> bytes | None:
        if not self.folder.holds(name):
            return None
        with self.folder.open(name) as file:
            found = checksum_of(file).digest()
            staged.seek(0)
            if self.ledger.files.has_checksum(part, found) or is_start_of(file, _blocks(staged)):
                return found
        raise EditedFileError(name)


def checksum_of(file: BinaryIO) -> "hashlib._Hash":
    file.seek(0)
    checksum = hashlib.sha256()
    for block in _blocks(file):
        checksum.update(block)
    return checksum


def is_start_of(file: BinaryIO, whole: Iterator[bytes]) -> bool:
    """Whether `file` is `whole`, or that cut short. A power cut can leave zeros after the cut."""
    file.seek(0)
    for block in whole:
        if (found := file.read(len(block))) != block:
            if not block.startswith(found.rstrip(b"\0")):
                return False
            break
    return not any(rest.strip(b"\0") for rest in _blocks(file))


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(_BLOCK), b"")
