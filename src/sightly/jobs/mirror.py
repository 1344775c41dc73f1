"""Keeps a part's record in object storage beside its files, so that any machine can resume it.

Each score file has one record, which is put there first. The local ledger is made from them.
"""

import gzip
import shutil
from contextlib import closing
from pathlib import Path

import msgspec

from sightly.jobs.ledger import Ledger, PartRecord
from sightly.jobs.target import Target
from sightly.scores.origin import LEDGER, ORIGIN
from sightly.sources.storage import Folder, is_gone

_ENDING = ".rows.gz"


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
                ledger.restore(name.removesuffix(_ENDING), record)
        with self._folder.open(ORIGIN) as file, (self._state / ORIGIN).open("wb") as copy:
            shutil.copyfileobj(file, copy)

    def begin(self, *, afresh: bool) -> None:
        for name in self._folder.names() if afresh else ():
            self._folder.remove(name)
        self._folder.put(self._state / ORIGIN, ORIGIN)

    def save(self, ledger: Ledger, part: str) -> None:
        staged = Path(self._state, "record")
        staged.write_bytes(gzip.compress(msgspec.msgpack.encode(ledger.record_of(part)), 1))
        self._folder.put(staged, part + _ENDING)
