"""The samples of a Parquet or Arrow file, as img2dataset and Hugging Face write them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

from sightly.errors import ImageError, SightlyError
from sightly.names import is_url
from sightly.sources.inputs import Columns, Input
from sightly.sources.sample import Sample
from sightly.sources.storage import fetch, open_file, reaching

if TYPE_CHECKING:
    import pyarrow as pa

_IMAGE_COLUMNS = ("image", "jpg", "png", "webp", "jpeg", "img", "image_bytes", "bytes")
_KEY_COLUMNS = ("key", "__key__", "uid", "id", "image_id")
_ROWS_AT_ONCE = 16


class TableFile:
    """Reads a few rows at a time, so that a row group of gigabytes is never held whole."""

    def __init__(self, shard: Input, file: Any) -> None:
        from pyarrow import ArrowInvalid, ipc, parquet

        self._parquet = self._arrow = None
        try:
            if shard.kind == "parquet":
                self._parquet = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
                self.schema: pa.Schema = self._parquet.schema_arrow
            else:
                self._arrow = ipc.open_stream(file)
                self.schema = self._arrow.schema
        except ArrowInvalid as error:
            raise SightlyError(f"truncated or damaged {shard.kind.title()}: {error}") from error

    def batches(
        self, names: list[str] | None = None, skip: int = 0, rows: int = _ROWS_AT_ONCE
    ) -> Iterator[tuple[int, "pa.RecordBatch"]]:
        """Each batch with the number of its first row. Some of the first `skip` may be left out."""
        row = 0
        for batch in self._arrow or ():
            for start in range(0, len(batch), rows):
                yield row + start, batch.select(names or batch.column_names).slice(start, rows)
            row += len(batch)
        for group in range(self._parquet.num_row_groups) if self._parquet else ():
            assert self._parquet
            if row + (size := self._parquet.metadata.row_group(group).num_rows) <= skip:
                row += size
                continue
            for batch in self._parquet.iter_batches(rows, [group], names, use_threads=False):
                yield row, batch
                row += len(batch)


@contextmanager
def open_table(shard: Input) -> Iterator[TableFile]:
    with open_file(shard.place) as file:
        yield TableFile(shard, file)


def table_samples(shard: Input, columns: Columns, skip: int, beside: bool) -> Iterator[Sample]:
    with open_table(shard) as table:
        image, key = choose_columns(table.schema, columns)
        names = None if beside else [image, key] if key else [image]
        has_lists = is_list(table.schema.field(image).type)  # so rows do not count samples
        samples = (
            sample
            for first, batch in table.batches(names, 0 if has_lists else skip)
            for row, cells in enumerate(batch.to_pylist(), first)
            if has_lists or row >= skip
            for sample in row_samples(shard, row, cells, image, key, beside)
        )
        yield from islice(samples, skip if has_lists else 0, None)


def row_samples(
    shard: Input, row: int, cells: dict[str, Any], image: str, key: str | None, beside: bool = False
) -> Iterator[Sample]:
    """One for each picture in a row, and one for a row without."""
    name = cells[key] if key else row
    name = None if name is None else str(name)
    member, cell = str(row) if name is None else name, cells.pop(image)
    others = {".json": json.dumps(cells, default=repr).encode()} if beside and cells else {}
    if isinstance(cell, list) and cell:
        for place, each in enumerate(cell):
            yield Sample(content_of(each, shard.place), f"{member}/{place}", name, others)
    else:
        yield Sample(content_of(cell, shard.place), member, name, others)


def content_of(cell: Any, table: str = "") -> bytes | str | ImageError:
    """The picture in a cell: bytes, or the {"bytes", "path"} of Hugging Face data sets."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if isinstance(content, bytes):
        return content
    if not isinstance(cell, dict) or not isinstance(path := cell.get("path"), str):
        return ImageError("no picture in this row")
    if is_url(path) or is_url(table):  # a data set may come from anyone
        return ImageError(f"this row only names its picture, {path}, which is not fetched")
    beside_table = os.path.join(os.path.dirname(table), path)  # noqa: PTH118, PTH120
    content = fetch(beside_table if os.path.lexists(beside_table) else path)
    return content if isinstance(content, bytes) else ImageError(f"{path}: {content}")


def holds_pictures(shard: Input, columns: Columns) -> bool:
    """False for a table of metadata or scores. A damaged file may hold some, so it gets a row."""
    from pyarrow import ArrowException

    try:
        with reaching(shard.place), open_table(shard) as table:
            return columns.image in table.schema.names or bool(_picture_columns(table.schema))
    except (OSError, ArrowException, SightlyError):
        return True


def choose_columns(schema: "pa.Schema", columns: Columns) -> tuple[str, str | None]:
    """The columns of pictures and of keys. Raises SightlyError where that is unclear."""
    binary = _picture_columns(schema)
    usual = (name for wanted in _IMAGE_COLUMNS for name in binary if name.lower() == wanted)
    image = columns.image or next(usual, binary[0] if len(binary) == 1 else None)
    if image is None or image not in binary:
        problem = f"no column {image!r} of picture bytes" if image else "no clear picture column"
        raise SightlyError(
            f"{problem}; choose with --image-column among: {', '.join(binary)}"
            if binary
            else f"no column of picture bytes among: {', '.join(schema.names)}"
        )
    if columns.key and columns.key not in schema.names:
        raise SightlyError(f"no column {columns.key!r} among: {', '.join(schema.names)}")
    return image, columns.key or next((key for key in _KEY_COLUMNS if key in schema.names), None)


def is_list(kind: "pa.DataType") -> bool:
    from pyarrow import types

    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _picture_columns(schema: "pa.Schema") -> list[str]:
    from pyarrow import types

    def holds_pictures(kind: "pa.DataType") -> bool:
        kind = kind.value_type if is_list(kind) else kind
        if types.is_struct(kind):
            return "bytes" in kind.names or kind.names == ["path"]
        tests = (types.is_binary, types.is_large_binary, types.is_binary_view)
        return any(test(kind) for test in tests)

    return [field.name for field in schema if holds_pictures(field.type)]
