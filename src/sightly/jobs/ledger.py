"""Every row of an output, with the input that it came from, in SQLite.

The ledger is the truth and the output a copy of it, so a run may die at any moment.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from sightly.sources.work import Input, Status

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;  -- needs no shared memory, so it works on network drives
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS chunks (
    id INTEGER PRIMARY KEY, name BLOB, place BLOB, stamp TEXT, status INTEGER, part BLOB,
    rows INTEGER, failures INTEGER, lines BLOB
);
CREATE INDEX IF NOT EXISTS chunks_by_name ON chunks (name);
CREATE INDEX IF NOT EXISTS chunks_by_place ON chunks (place);
CREATE INDEX IF NOT EXISTS chunks_by_part ON chunks (part);
CREATE TABLE IF NOT EXISTS parts (name BLOB PRIMARY KEY, state INTEGER);
CREATE INDEX IF NOT EXISTS parts_by_state ON parts (state);
CREATE TABLE IF NOT EXISTS digests (id INTEGER PRIMARY KEY, digest BLOB);
"""
# An input is known again if it is spelled as before, or is the same file spelled another way.
_SAME_INPUT = "(name = :name OR place = :place)"
_PUBLISHED, _READY, _FILLING = range(3)


class Chunk(NamedTuple):
    """Consecutive rows of one input, in the part (the output's file) that holds them."""

    input: Input
    status: Status
    part: str
    rows: int
    failures: int
    lines: bytes


class Progress(NamedTuple):
    rows: int
    failures: int
    finished: bool


class Ledger:
    def __init__(self, file: Path) -> None:
        self._db = sqlite3.connect(file, check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self.removed = 0  # chunks, since the ledger was opened

    def close(self) -> None:
        self._db.close()

    def transaction(self) -> AbstractContextManager[object]:
        return self._db

    def progress(self, input: Input) -> Progress:
        """How far `input`, as it is now, has been scored. A fault is always tried again."""
        rows = failures = 0
        finished = faulty = False
        query = f"SELECT stamp, status, rows, failures FROM chunks WHERE {_SAME_INPUT}"
        for stamp, status, count, failed in self._db.execute(query, _keys(input)).fetchall():
            if status == Status.FAULT:
                faulty = True
            elif stamp == input.stamp:
                rows, failures = rows + count, failures + failed
                finished |= status == Status.DONE
        return Progress(rows, failures, finished and not faulty)

    def add(self, chunk: Chunk) -> bool:
        """Record `chunk` in place of what it outdates. False if it is there already."""
        values = {**chunk._asdict(), **_keys(chunk.input), "part": os.fsencode(chunk.part)}
        outdated = f"{_SAME_INPUT} AND (stamp != :stamp OR status = {Status.FAULT:d})"
        if chunk.input.is_shard and not chunk.input.stamp:
            # Out of reach for now, which is no sign that its rows are wrong.
            outdated = f"{_SAME_INPUT} AND status = {Status.FAULT:d}"
        query = f"SELECT id, part, lines = :lines AND stamp = :stamp FROM chunks WHERE {outdated}"
        old = self._db.execute(query, values).fetchall()
        if chunk.status == Status.FAULT and len(old) == 1 and old[0][2]:
            return False
        for id, part, _ in old:
            self._remove(id, part)
        self._db.execute(
            "INSERT INTO chunks VALUES"
            " (NULL, :name, :place, :stamp, :status, :part, :rows, :failures, :lines)",
            values,
        )
        self._set_state(chunk.part, _FILLING if chunk.status == Status.MORE else _READY)
        return True

    def names(self) -> Iterator[str]:
        query = "SELECT DISTINCT name FROM chunks"
        return (os.fsdecode(name) for (name,) in self._db.execute(query))

    def forget(self, name: str) -> None:
        query = "SELECT id, part FROM chunks WHERE name = ?"
        for id, part in self._db.execute(query, [os.fsencode(name)]).fetchall():
            self._remove(id, part)

    def lines(self, part: str) -> Iterator[bytes]:
        query = "SELECT lines FROM chunks WHERE part = ? ORDER BY id"
        return (lines for (lines,) in self._db.execute(query, [os.fsencode(part)]))

    def part_of(self, input: Input) -> str | None:
        query = f"SELECT part FROM chunks WHERE {_SAME_INPUT} LIMIT 1"
        found = self._db.execute(query, _keys(input)).fetchone()
        return found and os.fsdecode(found[0])

    def parts(self) -> list[str]:
        return [os.fsdecode(name) for (name,) in self._db.execute("SELECT name FROM parts")]

    def unpublished_parts(self, *, whole_only: bool) -> list[str]:
        query = "SELECT name FROM parts WHERE state BETWEEN ? AND ? ORDER BY rowid"
        states = [_READY, _READY if whole_only else _FILLING]
        return [os.fsdecode(name) for (name,) in self._db.execute(query, states)]

    def mark_published(self, part: str) -> None:
        self._set_state(part, _PUBLISHED)

    def mark_outdated(self, part: str) -> None:
        self._db.execute(
            "INSERT INTO parts VALUES (:part, :ready)"
            " ON CONFLICT (name) DO UPDATE SET state = :ready WHERE state < :ready",
            {"part": os.fsencode(part), "ready": _READY},
        )

    def digests(self) -> list[bytes]:
        """Those of the versions of a single output file that Sightly wrote, oldest first."""
        return [digest for (digest,) in self._db.execute("SELECT digest FROM digests ORDER BY id")]

    def add_digest(self, digest: bytes) -> None:
        self._db.execute("INSERT INTO digests VALUES (NULL, ?)", [digest])

    def _remove(self, id: int, part: bytes) -> None:
        self._db.execute("DELETE FROM chunks WHERE id = ?", [id])
        self.mark_outdated(os.fsdecode(part))
        self.removed += 1

    def _set_state(self, part: str, state: int) -> None:
        self._db.execute(
            "INSERT INTO parts VALUES (:part, :state)"
            " ON CONFLICT (name) DO UPDATE SET state = :state WHERE state != :state",
            {"part": os.fsencode(part), "state": state},
        )


def _keys(input: Input) -> dict[str, bytes | str]:
    name = input.name if input.is_remote else os.path.normpath(input.name)
    return {"name": os.fsencode(name), "place": os.fsencode(input.place), "stamp": input.stamp}
