"""Keeps a part's record in object storage beside its files, so that any machine can resume it.

Each score file has one record, which is put there first. The local ledger is made from them.
"""

import gzip
import os
import shutil
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sightly.jobs.ledger import Entry, Ledger
from sightly.jobs.target import Target
from sightly.scores.origin import LEDGER, ORIGIN
from sightly.sources.inputs import Input
from sightly.sources.storage import Folder, is_gone

_ENDING = ".rows.gz"


class PartRecord(NamedTuple):
    """All that the ledger knows of one of the output's files."""

    inputs: list[Entry]
    rows: list[tuple[int, bytes, int, str | None, int, bytes]]  # input to `scored`, and the line
    checksums: list[bytes]


class Mirror:
    def __init__(self, target: Target) -> None:
        assert target.share
        self._state = target.state
        self._folder = Folder(f"{target.path.rstrip('/')}/.sightly/{target.share.label}")

    @classmethod
    def of(cls, target: Target) -> "Mirror | None":
        return cls(target) if target.share and not target.local else None

    def restore(self) -> None:
        """Replace the local record, since another machine may have gone on from it."""
        for path in (*self._state.glob(f"{LEDGER}*"), self._state / ORIGIN):
            path.unlink(missing_ok=True)
        if ORIGIN not in (names := self._folder.names()):
            return
        with closing(Ledger(self._state / LEDGER, is_gone)) as ledger, ledger.transaction():
            for name in sorted(names - {ORIGIN}):
                with self._folder.open(name) as file:
                    content = gzip.decompress(file.read())
                record = msgspec.msgpack.decode(content, type=PartRecord)
                _restore(ledger, name.removesuffix(_ENDING), record)
        with self._folder.open(ORIGIN) as file, (self._state / ORIGIN).open("wb") as copy:
            shutil.copyfileobj(file, copy)

    def begin(self, *, afresh: bool) -> None:
        for name in self._folder.names() if afresh else ():
            self._folder.remove(name)
        self._folder.put(self._state / ORIGIN, ORIGIN)

    def save(self, ledger: Ledger, part: str) -> None:
        staged = Path(self._state, "record")
        staged.write_bytes(gzip.compress(msgspec.msgpack.encode(_record_of(ledger, part)), 1))
        self._folder.put(staged, part + _ENDING)


def _record_of(ledger: Ledger, part: str) -> PartRecord:
    def select(query: str) -> list[Any]:
        return ledger.db.execute(query, [os.fsencode(part)]).fetchall()

    inputs = select("SELECT * FROM inputs WHERE id IN (SELECT input FROM rows WHERE part = ?)")
    return PartRecord(
        [Entry(*each) for each in inputs],
        select(
            "SELECT input, member, pass, digest, scored, line FROM rows WHERE part = ? ORDER BY id"
        ),
        [each for (each,) in select("SELECT checksum FROM checksums WHERE part = ?")],
    )


def _restore(ledger: Ledger, part: str, record: PartRecord) -> None:
    """A run may have died between two files that both hold an input: its later pass counts."""
    name, ids = os.fsencode(part), {}
    for saved in record.inputs:
        entry = ledger.entry(
            Input(os.fsdecode(saved.name), os.fsdecode(saved.place), "", "picture")
        )
        if saved.pass_ > entry.pass_:
            ledger.remove("input = ?", entry.id)
            ledger.save(saved._replace(id=entry.id))
            ids[saved.id] = entry.id
    rows = [(ids[id], *cells, name, line) for id, *cells, line in record.rows if id in ids]
    ledger.db.executemany("INSERT INTO rows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)
    for checksum in record.checksums:
        ledger.files.add_checksum(part, checksum)
    outdated = len(record.checksums) > 1 or len(rows) < len(record.rows)
    ledger.db.execute("INSERT OR IGNORE INTO files VALUES (?, ?)", [name, outdated])
