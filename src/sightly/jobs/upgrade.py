"""Brings a ledger of format 1, which kept chunks of finished text, up to date."""

import csv
import io
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec

from sightly.errors import ImageError
from sightly.images.decode import decode
from sightly.jobs.ledger import Ledger
from sightly.jobs.publisher import checksum_of, is_start_of
from sightly.jobs.target import Target
from sightly.jobs.work import InputState
from sightly.models.manifest import Preprocessing
from sightly.names import path_of
from sightly.scores.columns import PICTURE_COLUMNS, RowFormat, csv_line
from sightly.scores.pictures import split_path
from sightly.scoring.result import Result
from sightly.sources.inputs import Input, kind_of
from sightly.sources.tars import key_of

_SMALLEST = Preprocessing(size=1, resample="bilinear", mean=(0, 0, 0), std=(1, 1, 1))


def is_format_1(ledger: Ledger) -> bool:
    return any(ledger.db.execute("SELECT 1 FROM sqlite_master WHERE name = 'chunks'"))


def upgrade(ledger: Ledger, target: Target, rows: RowFormat) -> None:
    """All in one transaction. Each file is then outdated, as it lacks the new columns."""
    db = ledger.db
    columns = [name for name in rows.columns if name not in PICTURE_COLUMNS]
    with ledger.transaction():
        for (checksum,) in db.execute("SELECT digest FROM digests").fetchall():
            ledger.add_checksum("", checksum)
        for (name,) in db.execute("SELECT name FROM parts").fetchall() or [(b"",)]:
            chunks = db.execute("SELECT lines FROM chunks WHERE part = ? ORDER BY id", [name])
            part, lines = os.fsdecode(name), (lines for (lines,) in chunks)
            if part or not target.is_folder:
                _adopt(ledger, target, part, columns, lines)
                ledger.mark_outdated(part)
            chunks.close()
        query = "SELECT name, place, stamp, status, part, failures, lines FROM chunks ORDER BY id"
        for name, place, stamp, state, part, failures, lines in db.execute(query):
            is_shard = (kind := kind_of(os.fsdecode(name))) != "picture"
            parsed = list(_parsed(lines, target, columns))
            counts = (0, 0) if is_shard and state == InputState.FAULT else (len(parsed), failures)
            entry = ledger.entry(Input(os.fsdecode(name), os.fsdecode(place), stamp, kind))
            db.execute(
                "UPDATE inputs SET stamp = max(stamp, ?), state = ?, pass = 1, done = done + ?,"
                " failures = failures + ?, part = ? WHERE id = ?",
                (stamp, state, *counts, part if is_shard else None, entry.id),
            )
            for row in parsed:
                row["path"] = path = path_of(row["path"])
                member = split_path(path)[1] if is_shard else ""
                if member:
                    row["key"] = key_of(member[1:]) if kind == "tar" else member[1:]
                db.execute(
                    "INSERT INTO rows VALUES (NULL, ?, ?, 1, NULL, ?, ?, ?)",
                    (entry.id, os.fsencode(member), row["error"] is None, part, rows.encode(row)),
                )
        for table in "chunks", "parts", "digests":
            db.execute(f"DROP TABLE {table}")
    ledger.begin_run()


def completed(earlier: Result, place: str, digest: str) -> Result | None:
    """A result of format 1 with the new columns, which need its unchanged file but no network."""
    try:
        _, width, height = decode(place, _SMALLEST)
    except ImageError:
        return None
    return replace(earlier, digest=digest, width=width, height=height)


def _parsed(lines: bytes, target: Target, columns: list[str]) -> Iterator[dict[str, Any]]:
    if target.format != "csv":
        yield from msgspec.json.Decoder().decode_lines(lines)
        return
    for path, *numbers, error in csv.reader(io.StringIO(lines.decode(), newline="")):
        cells = path, *(float(number) if number else None for number in numbers), error or None
        yield dict(zip(columns, cells, strict=True))


def _adopt(
    ledger: Ledger, target: Target, part: str, columns: list[str], lines: Iterator[bytes]
) -> None:
    """Let the part's file be replaced, if it holds nothing but the ledger's rows."""
    if not target.folder.holds(name := part or target.file_name):
        return
    with target.folder.open(name) as file:
        if target.format != "parquet":
            header = csv_line(columns) if target.format == "csv" else b""
            is_ours = is_start_of(file, chain([header], lines))
        elif is_ours := target.is_folder:  # a single file's checksums were recorded
            from pyarrow import parquet

            found = parquet.ParquetFile(file).read().to_pylist()
            is_ours = found == list(_parsed(b"".join(lines), target, columns))[: len(found)]
        if is_ours:
            ledger.add_checksum(part, checksum_of(file).digest())
