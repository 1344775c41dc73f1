"""Looks up how a file stood when it was scored, which spares reading it while it stays so."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from sightly.names import is_url
from sightly.scores.origin import LEDGER

GONE_FROM_SHARD = "gone"
_QUERIES = {
    "rows": f"SELECT iif(rows.pass = inputs.pass, stamp, '{GONE_FROM_SHARD}')"
    " FROM inputs JOIN rows ON rows.input = inputs.id"
    " WHERE name = :name AND member = :member AND +digest IS :digest ORDER BY rows.pass DESC",
    "chunks": "SELECT stamp FROM chunks WHERE name = :name",  # format 1
}


def ledger_name(name: str) -> bytes:
    return os.fsencode(name if is_url(name) else os.path.normpath(name))


class Stamps:
    """Reads a ledger without its lock, as a run may be writing it. Errors count as unknown."""

    def __init__(self, state: Path) -> None:
        self._query = None
        with suppress(sqlite3.Error):
            address = f"{(state / LEDGER).as_uri()}?mode=ro&immutable=1"
            self._db = sqlite3.connect(address, uri=True, check_same_thread=False)
            tables = {name for (name,) in self._db.execute("SELECT name FROM sqlite_master")}
            self._query = next((_QUERIES[name] for name in tables & _QUERIES.keys()), None)

    def of(self, name: str, member: str, digest: str | None) -> str:
        """The stamp of the file `name` when it held that picture. Empty if it is not known."""
        if self._query:
            with suppress(sqlite3.Error):
                values = {
                    "name": ledger_name(name),
                    "member": os.fsencode(member),
                    "digest": digest,
                }
                return str((self._db.execute(self._query, values).fetchone() or [""])[0])
        return ""
