"""What the ledger knows of the files that the user sees. A part is one of them."""

import os
import sqlite3
from collections.abc import Iterator


class LedgerFiles:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def lines(self, part: str) -> Iterator[bytes]:
        query = "SELECT line FROM rows WHERE part = ? ORDER BY id"
        return (line for (line,) in self._db.execute(query, [os.fsencode(part)]))

    def parts(self) -> list[str]:
        return [os.fsdecode(part) for (part,) in self._db.execute("SELECT part FROM files")]

    def outdated_parts(self, *, whole_only: bool = False) -> list[str]:
        whole = " AND NOT EXISTS (SELECT 1 FROM inputs WHERE state = 0 AND part = files.part)"
        query = f"SELECT part FROM files WHERE outdated = 1{whole * whole_only} ORDER BY rowid"
        return [os.fsdecode(part) for (part,) in self._db.execute(query)]

    def mark_outdated(self, part: str) -> None:
        self._db.execute(
            "INSERT INTO files VALUES (?, 1)"
            " ON CONFLICT (part) DO UPDATE SET outdated = 1 WHERE NOT outdated",
            [os.fsencode(part)],
        )

    def mark_published(self, part: str, checksum: bytes) -> None:
        name = os.fsencode(part)
        self._db.execute("UPDATE files SET outdated = 0 WHERE part = ?", [name])
        self._db.execute("DELETE FROM checksums WHERE part = ? AND checksum != ?", [name, checksum])

    def add_checksum(self, part: str, checksum: bytes) -> None:
        """Of a version of the file that Sightly wrote, and so may replace."""
        self._db.execute("REPLACE INTO checksums VALUES (?, ?)", [os.fsencode(part), checksum])

    def has_checksum(self, part: str, checksum: bytes) -> bool:
        query = "SELECT 1 FROM checksums WHERE part = ? AND checksum = ?"
        return any(self._db.execute(query, [os.fsencode(part), checksum]))
