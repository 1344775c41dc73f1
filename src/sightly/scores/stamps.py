"""Looks up how a file stood when it was scored, which spares reading it while it stays so."""

import os
import sqlite3
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from sightly.names import is_url
from sightly.scores.origin import LEDGER, shares_in
from sightly.sources.shares import Share

GONE_FROM_SHARD = "gone"
_QUERIES = {
    "chunks": "SELECT stamp FROM chunks WHERE name = :name",  # format 1
    "rows": f"SELECT iif(rows.pass = inputs.pass, stamp, '{GONE_FROM_SHARD}')"
    " FROM inputs JOIN rows ON rows.input = inputs.id"
    " WHERE name = :name AND member = :member AND +digest IS :digest ORDER BY rows.pass DESC",
}


def ledger_name(name: str) -> bytes:
    return os.fsencode(name if is_url(name) else os.path.normpath(name))


class Stamps:
    """Reads ledgers without their lock, as a run may be writing them. Errors count as unknown."""

    def __init__(self, state: Path) -> None:
        self._state, self._parts = state, next((share.parts for share in shares_in(state)), 0)
        self._open = lru_cache(maxsize=256)(self._connect)

    def of(self, name: str, member: str, digest: str | None) -> str:
        """The stamp of the file `name` when it held that picture. Empty if it is not known."""
        if ledger := self._open(Share.holding(name, self._parts).label if self._parts else ""):
            values = {"name": ledger_name(name), "member": os.fsencode(member), "digest": digest}
            with suppress(sqlite3.Error):
                return str((ledger[0].execute(ledger[1], values).fetchone() or [""])[0])
        return ""

    def _connect(self, part: str) -> tuple[sqlite3.Connection, str] | None:
        with suppress(sqlite3.Error):
            address = f"{(self._state / part / LEDGER).as_uri()}?mode=ro&immutable=1"
            db = sqlite3.connect(address, uri=True, check_same_thread=False)
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
            return next(((db, query) for name, query in _QUERIES.items() if name in tables), None)
        return None
