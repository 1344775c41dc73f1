"""Brings a ledger of format 1, which kept chunks of finished text, up to date."""

import csv
import io
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from sightly.errors import ImageError
from sightly.images.decode import decode
from sightly.images.digest import picture_digest
from sightly.jobs.ledger import Entry, Ledger
from sightly.jobs.publisher import checksum_of, is_start_of
from sightly.jobs.target import Target
from sightly.jobs.work import InputState
from sightly.models.manifest import Preprocessing
from sightly.names import path_of
from sightly.scores.columns import PICTURE_COLUMNS, RowFormat, csv_line
from sightly.scores.pictures import split_path
from sightly.scoring.result import Result
from sightly.sources.inputs import Input, kind_of, local_stamp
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
            ledger.files.add_checksum("", checksum)
        for (name,) in db.execute("SELECT name FROM parts").fetchall() or [(b"",)]:
            chunks = db.execute("SELECT lines FROM chunks WHERE part = ? ORDER BY id", [name])
            part, lines = os.fsdecode(name), (lines for (lines,) in chunks)
            if part or not target.is_folder:
                _adopt(ledger, target, part, columns, lines)
                ledger.files.mark_outdated(part)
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
        # Only digests tell two samples of one name apart, so their shard is scored again.
        twice = "SELECT input FROM rows GROUP BY input, member HAVING count(*) > 1"
        db.execute(f"UPDATE inputs SET stamp = '', state = 2 WHERE id IN ({twice})")
        for table in "chunks", "parts", "digests":
            db.execute(f"DROP TABLE {table}")
    ledger.begin_run()


def earlier_line(
    ledger: Ledger, input: Input, entry: Entry | None, path_of_name: Callable[[str], str]
) -> bytes | None:
    """The row of format 1 that is this picture's by size and time, which is given its digest."""
    if input.is_shard or input.is_remote or not input.stamp:
        return None
    stamp = input.stamp.rpartition(":")[0]

    def has_left(other: Entry) -> bool:
        now = local_stamp(path_of_name(os.fsdecode(other.name)), "picture")
        return not now.startswith(f"{stamp}:")

    other = entry if entry and entry.stamp == stamp else _only(ledger.stamped(stamp), input)
    if other != entry and other and stamp in ledger.shared_stamps and not _same_name(other, input):
        return None  # it is the only one left because the others were matched
    if not (
        other and (other == entry or has_left(other)) and (lines := ledger.scored_lines(other))
    ):
        return None
    with suppress(OSError):
        ledger.set_digest(other, picture_digest(input.place))
        return lines[0][1]
    return None


def follow_shard(ledger: Ledger, input: Input) -> None:
    """Give a moved shard its rows of format 1, which have no digests to be known by."""
    gone = [each for each in ledger.moved_from(input) if each.stamp == input.stamp]
    if (other := _only(gone, input)) and not any(d for d, _ in ledger.scored_lines(other)):
        ledger.rename(other, input)


def _only(entries: list[Entry], input: Input) -> Entry | None:
    """Frames of a burst, or the files of an archive, can share a size and a time."""
    named = [entry for entry in entries if _same_name(entry, input)]
    return named[0] if len(named) == 1 else None if len(entries) != 1 else entries[0]


def _same_name(entry: Entry, input: Input) -> bool:
    return Path(os.fsdecode(entry.name)).name == Path(input.name).name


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
            ledger.files.add_checksum(part, checksum_of(file).digest())
