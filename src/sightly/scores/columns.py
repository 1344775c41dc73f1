"""Results as CSV, JSON Lines or Parquet."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, TypeAlias

import msgspec

from sightly.names import cell_of
from sightly.scoring.result import Result

if TYPE_CHECKING:
    import pyarrow as pa

Format: TypeAlias = Literal["csv", "jsonl", "parquet"]

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
# Semicolons and tabs too: where a spreadsheet splits at those, what follows could be a formula.
_NEEDS_QUOTES = re.compile('[,;"\t\r\n]')
_ROW_GROUP_BYTES = 4 << 20


def format_of(name: str) -> Format | None:
    return _FORMATS.get(PurePath(name).suffix.lower())


def arrow_schema(further_outputs: Sequence[str]) -> "pa.Schema":
    import pyarrow as pa

    numbers = [(name, pa.float64()) for name in ("score", "std", "percentile", *further_outputs)]
    rest = [("error", pa.string()), ("distribution", pa.list_(pa.float64()))]
    return pa.schema([("path", pa.string()), *numbers, *rest])


@dataclass(frozen=True)
class Layout:
    """Turns results into lines of text, and lines into a file. Parquet's lines are JSON."""

    format: Format
    further_outputs: Sequence[str]

    @property
    def columns(self) -> tuple[str, ...]:
        columns = ("path", "score", "std", "percentile", *self.further_outputs, "error")
        return columns if self.format == "csv" else (*columns, "distribution")

    @property
    def header(self) -> bytes:
        return _csv_line(self.columns) if self.format == "csv" else b""

    def line(self, result: Result) -> bytes:
        row = result.row()
        row["path"] = cell_of(result.path or "")
        if result.error:
            row["error"] = result.error.encode(errors="backslashreplace").decode()
        if self.format == "csv":
            return _csv_line(map(row.get, self.columns))
        return msgspec.json.encode({name: row.get(name) for name in self.columns}) + b"\n"

    def write(self, lines: Iterable[bytes], file: BinaryIO) -> None:
        if self.format != "parquet":
            file.write(self.header)
            file.writelines(lines)
            return
        from pyarrow import json, parquet

        schema = arrow_schema(self.further_outputs)
        with parquet.ParquetWriter(file, schema) as writer:
            for block in _blocks(lines):
                reading = json.ReadOptions(use_threads=False, block_size=len(block))
                parsing = json.ParseOptions(explicit_schema=schema)
                writer.write_table(json.read_json(io.BytesIO(block), reading, parsing))


def _csv_line(values: Iterable[Any]) -> bytes:
    cells = ("" if value is None else str(value) for value in values)
    quoted = (
        '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
        for cell in cells
    )
    return (",".join(quoted) + "\n").encode()


def _blocks(lines: Iterable[bytes]) -> Iterator[bytearray]:
    block = bytearray()
    for line in lines:
        block += line
        if len(block) >= _ROW_GROUP_BYTES:
            yield block
            block = bytearray()
    if block:
        yield block
