"""The columns of a score file, and its rows as CSV, JSON Lines or Parquet."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, TypeAlias

import msgspec

from sightly.names import cell_of

if TYPE_CHECKING:
    import pyarrow as pa

Format: TypeAlias = Literal["csv", "jsonl", "parquet"]

# What says which picture a row is of.
PICTURE_COLUMNS = {"digest": str, "width": int, "height": int, "key": str}
# In CSV, a key that a spreadsheet would run gets an apostrophe before it.
FORMULA = r"['=+\-@\s＝＋－＠]"  # noqa: RUF001

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
# Semicolons and tabs too: where a spreadsheet splits at those, what follows could be a formula.
_NEEDS_QUOTES = re.compile('[,;"\t\r\n]')
_ROW_GROUP_BYTES = 4 << 20


@cache
def column_types(further_outputs: tuple[str, ...] = ()) -> Mapping[str, type]:
    """Every column, in order."""
    numbers = dict.fromkeys(("score", "std", "percentile", *further_outputs), float)
    picture = {name: kind for name, kind in PICTURE_COLUMNS.items() if name not in numbers}
    return {"path": str, **numbers, "error": str, "distribution": list, **picture}


def arrow_schema(further_outputs: tuple[str, ...] = ()) -> "pa.Schema":
    import pyarrow as pa

    types = {str: pa.string(), float: pa.float64(), int: pa.int64(), list: pa.list_(pa.float64())}
    return pa.schema({name: types[kind] for name, kind in column_types(further_outputs).items()})


def format_of(name: str) -> Format | None:
    return _FORMATS.get(PurePath(name).suffix.lower())


class RowFormat:
    """Rows are kept as lines of JSON, and written from those in one of the formats."""

    def __init__(self, format: Format, further_outputs: tuple[str, ...]) -> None:
        self.format, self.further_outputs = format, further_outputs
        names = column_types(further_outputs)
        self.columns = [name for name in names if (format, name) != ("csv", "distribution")]
        self.header = csv_line(self.columns) if format == "csv" else b""

    def encode(self, row: Mapping[str, Any]) -> bytes:
        cells = {name: row.get(name) for name in self.columns}
        cells["path"] = cell_of(row["path"] or "")
        for name in "error", "key":
            if isinstance(text := cells[name], str):
                cells[name] = text.encode(errors="backslashreplace").decode()
        return msgspec.json.encode(cells) + b"\n"

    def text(self, encoded: bytes) -> bytes:
        """An encoded row as a line of this format, which is not Parquet."""
        if self.format != "csv":
            return encoded
        cells = msgspec.json.decode(encoded)
        if isinstance(cells["key"], str) and re.match(FORMULA, cells["key"]):
            cells["key"] = "'" + cells["key"]
        return csv_line(cells.values())

    def write(self, encoded: Iterable[bytes], file: BinaryIO) -> None:
        if self.format != "parquet":
            file.write(self.header)
            file.writelines(map(self.text, encoded))
            return
        from pyarrow import json, parquet

        schema = arrow_schema(self.further_outputs)
        with parquet.ParquetWriter(file, schema) as writer:
            for block in _blocks(encoded):
                reading = json.ReadOptions(use_threads=False, block_size=len(block))
                parsing = json.ParseOptions(explicit_schema=schema)
                writer.write_table(json.read_json(io.BytesIO(block), reading, parsing))


def csv_line(values: Iterable[Any]) -> bytes:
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
