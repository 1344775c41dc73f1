"""Every row of an output, with the input that it came from, in SQLite.

The ledger is the truth and the output a copy of it, so a run may die at any moment. A row leaves
the output only for a new row of the same path, for its own picture under a new path, or by pruning.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sightly.jobs.ledger_files import LedgerFiles
from sightly.jobs.work import InputState, Outcome
from sightly.names import cell_of
from sightly.scores.evidence import SAMPLES, Evidence
from sightly.scores.stamps import ledger_name
from sightly.sources.inputs import Input

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;  -- needs no shared memory, so it works on network drives
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
BEGIN;
CREATE TABLE IF NOT EXISTS inputs (
    id INTEGER PRIMARY KEY, name BLOB UNIQUE, place BLOB, stamp TEXT, state INTEGER,
    pass INTEGER,  -- how often it was read from its start
    done INTEGER, failures INTEGER,  -- samples, in this pass
    part BLOB  -- of a shard
);
CREATE INDEX IF NOT EXISTS inputs_by_place ON inputs (place);
CREATE INDEX IF NOT EXISTS inputs_by_stamp ON inputs (stamp);
CREATE INDEX IF NOT EXISTS unfinished_shards ON inputs (part) WHERE state = 0;
CREATE TABLE IF NOT EXISTS rows (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    input INTEGER,  -- null once replaced: the score waits for its picture to turn up elsewhere
    member BLOB,  -- what follows the input's name in the row's path
    pass INTEGER, digest TEXT, scored INTEGER,
    part BLOB,  -- the output's file that holds it
    line BLOB
);
CREATE INDEX IF NOT EXISTS rows_by_input ON rows (input, member, pass);
CREATE INDEX IF NOT EXISTS rows_by_digest ON rows (digest);
CREATE INDEX IF NOT EXISTS rows_by_part ON rows (part);
CREATE TABLE IF NOT EXISTS files (part BLOB PRIMARY KEY, outdated INTEGER);
CREATE INDEX IF NOT EXISTS outdated_files ON files (outdated);
CREATE TABLE IF NOT EXISTS checksums (part BLOB, checksum BLOB, PRIMARY KEY (part, checksum));
-- How far this run has searched the copies of a picture for one that is gone.
CREATE TEMP TABLE searched (digest TEXT PRIMARY KEY, id INTEGER);
COMMIT;
"""
_RELATIVE = r"NOT (CAST(name AS TEXT) GLOB '/*' OR CAST(name AS TEXT) GLOB '*:[/\]*')"
_HAS_PICTURES = "EXISTS (SELECT 1 FROM rows WHERE input = inputs.id AND (scored OR +digest > ''))"
_ALIKE_INPUTS = 8


class Entry(NamedTuple):
    """An input as the ledger has it."""

    id: int
    name: bytes
    place: bytes
    stamp: str
    state: int
    pass_: int
    done: int
    failures: int
    part: bytes | None


class Ledger:
    """`is_gone` tells, of an input's name, whether its file no longer exists."""

    def __init__(self, file: Path, is_gone: Callable[[str], bool]) -> None:
        self.db = sqlite3.connect(file, check_same_thread=False)
        self.db.executescript(_SCHEMA)
        self.files = LedgerFiles(self.db)
        self._is_gone: Callable[[bytes], bool] = lambda name: is_gone(os.fsdecode(name))
        self.removed = self.replaced = 0  # rows, since the ledger was opened
        self.begin_run()

    def begin_run(self) -> None:
        self._last_earlier_row = self._value("SELECT max(id) FROM rows") or 0
        query = "SELECT 1 FROM rows WHERE digest IS NULL AND scored"
        self.lacks_digests = bool(self._value(query))  # rows from format 1
        query = "SELECT stamp FROM inputs GROUP BY stamp HAVING count(*) > 1"
        self.shared_stamps = (
            {each for (each,) in self.db.execute(query)} if self.lacks_digests else set()
        )

    def close(self) -> None:
        self.db.close()

    def transaction(self) -> AbstractContextManager[object]:
        return self.db

    # What is known.

    def find(self, input: Input) -> Entry | None:
        """An input is known again if it is spelled as before, or is that file spelled otherwise."""
        query = "SELECT * FROM inputs WHERE name = ?1 OR place = ?2 ORDER BY name != ?1 LIMIT 1"
        found = self.db.execute(query, _names(input)).fetchone()
        return found and Entry(*found)

    def scored_line(self, digest: str) -> bytes | None:
        query = "SELECT iif(scored, line, NULL) FROM rows WHERE digest = ? AND id <= ? LIMIT 1"
        line: bytes | None = self._value(query, digest, self._last_earlier_row)
        return line

    def stamped(self, stamp: str) -> list[Entry]:
        return [
            Entry(*row) for row in self.db.execute("SELECT * FROM inputs WHERE stamp = ?", [stamp])
        ]

    def shards_moved_to(self, input: Input) -> list[Entry]:
        """Crawls repeat pictures, so a shard that is gone must also have its name or its time."""
        if not (input.is_shard and self._last_earlier_row and input.stamp):
            return []
        name = _file_name(ledger_name(input.name))
        alike = self.moved_from(input)
        return [
            each for each in alike if each.stamp == input.stamp or _file_name(each.name) == name
        ]

    def moved_from(self, input: Input) -> list[Entry]:
        """Inputs of the same size that are gone, those of the same time first."""
        size, time, *_ = *input.stamp.split(":"), ""
        entries: dict[int, Entry] = {}
        for start in f"{size}:{time}", f"{size}:":
            query = (
                f"SELECT * FROM inputs WHERE stamp BETWEEN ?1 AND ?1 || '~' LIMIT {_ALIKE_INPUTS}"
            )
            entries |= {row[0]: Entry(*row) for row in self.db.execute(query, [start])}
        return [entry for entry in entries.values() if self._is_gone(entry.name)]

    def scored_lines(self, entry: Entry) -> list[tuple[str | None, bytes]]:
        """With their digests."""
        query = "SELECT digest, line FROM rows WHERE input = ? AND scored"
        return self.db.execute(query, [entry.id]).fetchall()

    def samples(self) -> list[tuple[str, Evidence]]:
        """Some inputs with relative names, from all over the ledger."""
        query = f"""
            SELECT name, stamp,
                (SELECT digest FROM rows WHERE input = some.id AND pass = some.pass ORDER BY id)
            FROM (SELECT * FROM inputs WHERE {_RELATIVE} AND stamp != ''
                ORDER BY id * 2654435761 % 4294967296 LIMIT {SAMPLES}) AS some"""
        found = self.db.execute(query).fetchall()
        return [(os.fsdecode(name), Evidence(digest, stamp)) for name, stamp, digest in found]

    # Changes.

    def relocate(self, place_of: Callable[[str], str]) -> None:
        """The folder that relative names start from has moved."""
        self.db.create_function(
            "place_of", 1, lambda name: os.fsencode(place_of(os.fsdecode(name)))
        )
        self.db.execute(f"UPDATE inputs SET place = place_of(name) WHERE {_RELATIVE}")

    def entry(self, input: Input) -> Entry:
        """As `find`, but an input that is new gets one."""
        return self.find(input) or self._new_entry(input)

    def rename(self, entry: Entry, input: Input) -> None:
        """Give `entry` and its rows the name of `input`."""
        query = "SELECT id, member, part, line FROM rows WHERE input = ?"
        for id, member, part, line in self.db.execute(query, [entry.id]).fetchall():
            row = msgspec.json.decode(line) | {"path": cell_of(input.name + os.fsdecode(member))}
            self.db.execute(
                "UPDATE rows SET line = ? WHERE id = ?", [msgspec.json.encode(row) + b"\n", id]
            )
            self.files.mark_outdated(os.fsdecode(part))
            self.removed += 1
        name, place = _names(input)
        self.save(entry._replace(name=name, place=place))

    def set_digest(self, entry: Entry, digest: str) -> None:
        self.db.execute("UPDATE rows SET digest = ? WHERE input = ?", [digest, entry.id])

    def record(
        self,
        outcomes: list[Outcome],
        encode: Callable[[dict[str, Any]], bytes],
        part_for: Callable[[Input], str],
    ) -> list[bytes]:
        """Take in consecutive outcomes of one input, and return the lines that are new."""
        input, last = outcomes[0].input, outcomes[-1]
        entry = self.entry(input)
        is_unread = last.result and last.result.error and not last.result.digest
        if is_unread and not input.is_shard and self.scored_lines(entry):
            return []  # out of reach for now, which is no sign that its score is wrong
        if outcomes[0].position == 0:
            entry = entry._replace(pass_=entry.pass_ + 1, failures=0)
        lines, parts, shards = [], set(), self.shards_moved_to(input)
        for result in (outcome.result for outcome in outcomes if outcome.result):
            member = os.fsencode((result.path or "")[len(input.name) :])
            line, digest = encode(result.row()), result.digest
            if self._replace(entry, member, digest, line):
                continue
            donor = digest and self._take_moved(entry, member, digest, shards)
            if input.is_shard and entry.part is None:
                keeps_name = donor and _file_name(donor.name) == _file_name(entry.name)
                part = donor.part if donor and keeps_name else os.fsencode(part_for(input))
                entry = entry._replace(part=part)
            parts.add(part := entry.part if input.is_shard else os.fsencode(part_for(input)))
            values = entry.id, member, entry.pass_, digest, result.error is None, part, line
            self.db.execute("INSERT INTO rows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values)
            lines.append(line)
        if input.is_shard and last.state == InputState.DONE:
            self.remove("input = ? AND member = x''", entry.id)  # an earlier fault
        samples = [o for o in outcomes if not input.is_shard or o.state == InputState.MORE]
        failures = entry.failures + sum(bool(o.result and o.result.error) for o in samples)
        done = samples[-1].position + 1 if samples else last.position
        name, place = _names(input)
        entry = entry._replace(name=name, place=place, stamp=input.stamp, state=last.state)
        self.save(entry._replace(done=done, failures=failures))
        for part in parts:
            self.files.mark_outdated(os.fsdecode(part or b""))
        return lines

    def drop_errors(self, is_stale: Callable[[str], bool]) -> None:
        """Remove the inputs that were never more than an error, if their name `is_stale`."""
        self._drop(f"state = {InputState.FAULT:d} AND NOT {_HAS_PICTURES}", is_stale)

    def drop_moved_samples(self) -> None:
        """Remove the rows that a changed shard left behind, where another shard now has them."""
        self.remove(
            """id IN (SELECT old.id FROM inputs CROSS JOIN rows AS old
                ON old.input = inputs.id AND old.pass < inputs.pass
            WHERE state = 1 AND inputs.pass > 1 AND EXISTS (
                SELECT 1 FROM rows AS new JOIN inputs AS other ON other.id = new.input
                WHERE new.digest = old.digest AND new.id > old.id AND new.member = old.member
                    AND new.pass = other.pass))"""
        )

    def prune(self, is_deleted: Callable[[str], bool]) -> int:
        """Remove the rows of deleted files and of samples that left their shard, and count them."""
        before = self.removed
        self._drop(_HAS_PICTURES, is_deleted)
        self.remove("pass < (SELECT pass FROM inputs WHERE id = input AND state = 1)")
        self.db.execute("DELETE FROM rows WHERE input IS NULL")
        return self.removed - before

    def _drop(self, condition: str, is_dropped: Callable[[str], bool]) -> None:
        entries = self.db.execute(f"SELECT id, name FROM inputs WHERE {condition}")
        for id in [id for id, name in entries if is_dropped(os.fsdecode(name))]:
            self.remove("input = ?", id)
            self.db.execute("DELETE FROM inputs WHERE id = ?", [id])

    def _new_entry(self, input: Input) -> Entry:
        values = (*_names(input), "", InputState.MORE, 0, 0, 0, None)
        cursor = self.db.execute("INSERT INTO inputs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", values)
        return Entry(cursor.lastrowid or 0, *values)

    def _replace(self, entry: Entry, member: bytes, digest: str | None, line: bytes) -> bool:
        """Make way for `line` under its path. True if it stands there already."""
        query = (
            "SELECT id, line, scored AND digest != coalesce(?, '') FROM rows"
            " WHERE input = ? AND member = ? AND pass < ? ORDER BY pass DESC LIMIT 1"
        )
        # A key may stand twice in one pass of a shard. The shard's own row may not.
        values = digest, entry.id, member, entry.pass_ + (not member)
        if not self._last_earlier_row or not (old := self.db.execute(query, values).fetchone()):
            return False
        id, old_line, is_other_picture = old
        if old_line == line:
            self.db.execute("UPDATE rows SET pass = ? WHERE id = ?", [entry.pass_, id])
        else:
            self.remove("id = ?", id, keep_scores=is_other_picture)
            self.replaced += bool(is_other_picture)
        return bool(old_line == line)

    def _take_moved(
        self, entry: Entry, member: bytes, digest: str, shards: list[Entry]
    ) -> Entry | None:
        """Remove this picture's row from a file that is gone, and return that file's entry."""
        query = "SELECT id FROM rows WHERE input = ? AND member = ? AND +digest = ?"
        in_shards = ((self._value(query, each.id, member, digest), each) for each in shards)
        donors = in_shards if member else self._gone_copies(entry, digest)
        id, other = next((donor for donor in donors if donor[0]), (None, None))
        if other is None:
            return None
        self.remove("id = ?", id)
        if self._value("SELECT 1 FROM rows WHERE input = ? AND member != x''", other.id):
            self.save(other._replace(state=InputState.FAULT, done=0))  # read anew if it returns
        else:
            self.remove("input = ?", other.id)
            self.db.execute("DELETE FROM inputs WHERE id = ?", [other.id])
        return other

    def _gone_copies(self, entry: Entry, digest: str) -> Iterator[tuple[int, Entry]]:
        if not self._last_earlier_row:
            return
        start = self._value("SELECT id FROM searched WHERE digest = ?", digest) or 0
        query = (
            "SELECT rows.id, member, inputs.* FROM rows JOIN inputs ON inputs.id = input"
            " WHERE digest = ? AND rows.id > ? AND rows.id <= ? ORDER BY rows.id"
        )
        for id, member, *fields in self.db.execute(query, [digest, start, self._last_earlier_row]):
            self.db.execute("REPLACE INTO searched VALUES (?, ?)", [digest, id])
            if (
                not member
                and (other := Entry(*fields)).id != entry.id
                and self._is_gone(other.name)
            ):
                yield id, other

    def remove(self, condition: str, *values: object, keep_scores: bool = False) -> None:
        query = f"SELECT part, count(*) FROM rows WHERE {condition} GROUP BY +part"
        for part, count in self.db.execute(query, values).fetchall():
            self.files.mark_outdated(os.fsdecode(part))
            self.removed += count
        change = "UPDATE rows SET input = NULL, part = NULL" if keep_scores else "DELETE FROM rows"
        self.db.execute(f"{change} WHERE {condition}", values)

    def save(self, entry: Entry) -> None:
        self.db.execute("REPLACE INTO inputs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", entry)

    def _value(self, query: str, *values: object) -> Any:
        return (self.db.execute(query, values).fetchone() or [None])[0]


def _names(input: Input) -> tuple[bytes, bytes]:
    return ledger_name(input.name), os.fsencode(input.place)


def _file_name(name: bytes) -> bytes:
    return os.path.basename(name)  # noqa: PTH119
