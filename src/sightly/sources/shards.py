"""The pictures inside WebDataset tars and Parquet files, read in one pass."""

import tarfile
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TypeAlias

from sightly.errors import ImageError, SightlyError
from sightly.images.formats import HEAD_BYTES
from sightly.images.limits import check_file_size
from sightly.sources.storage import cause_of, open_file, reaching
from sightly.sources.walk import kind_passed_over
from sightly.sources.work import Columns, Input

if TYPE_CHECKING:
    import pyarrow as pa

Content: TypeAlias = bytes | ImageError  # a picture, or why there is none

_IMAGE_COLUMNS = ("image", "jpg", "png", "webp", "jpeg", "img", "image_bytes", "bytes")
_KEY_COLUMNS = ("key", "__key__", "uid", "id", "image_id")
_ROWS_AT_ONCE = 16


def read_shard(shard: Input, columns: Columns) -> Iterator[tuple[str, Content]]:
    """Each picture past `shard.skip`, named `SHARD#KEY`. Raises SightlyError at damage."""
    pictures: Iterator[tuple[str, Content]]
    try:
        with open_file(shard.place) as file:
            if shard.kind == "tar":
                pictures = islice(_tar_pictures(file), shard.skip, None)
            else:
                pictures = _parquet_pictures(file, columns, shard.skip)
            for key, content in pictures:
                yield f"{shard.name}#{key}", content
    except Exception as error:  # each store and decompressor has errors of its own
        raise SightlyError(cause_of(error)) from error


def holds_pictures(parquet_file: str, columns: Columns) -> bool:
    """False for a table of metadata or scores. A damaged file may hold some, so it gets a row."""
    from pyarrow import ArrowException, parquet

    try:
        with reaching(parquet_file), open_file(parquet_file) as file:
            schema = parquet.ParquetFile(file).schema_arrow
    except (OSError, ArrowException):
        return True
    return columns.image in schema.names or bool(_binary_columns(schema))


def content_of(cell: Any) -> Content:
    """The picture in a table's cell: bytes, or the {"bytes", "path"} of Hugging Face data sets."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else ImageError("no picture in this row")


class _CheckedHeader(tarfile.TarInfo):
    """On its own, tarfile takes a missing or broken header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from None


def _tar_pictures(file: BinaryIO) -> Iterator[tuple[str, Content]]:
    found = False
    try:
        with tarfile.open(
            fileobj=file, mode="r|*", tarinfo=_CheckedHeader, bufsize=1 << 16
        ) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                if not member.isdir() and (content := _member_picture(archive, member)) is not None:
                    found = True
                    yield member.name.removeprefix("./"), content
    except tarfile.TarError as error:
        raise SightlyError(f"truncated or damaged tar: {error}") from error
    if not found:
        raise SightlyError("no pictures in this tar")


def _member_picture(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Content | None:
    if not member.isfile():
        reason = "a link, which cannot be followed in a tar"
        return None if kind_passed_over(member.name) else ImageError(reason)
    content = archive.extractfile(member)
    assert content is not None
    head = content.read(HEAD_BYTES)
    if kind_passed_over(member.name, head):
        return None
    try:
        check_file_size(member.size)
    except ImageError as error:
        return error
    return head + content.read()


def _parquet_pictures(file: BinaryIO, columns: Columns, skip: int) -> Iterator[tuple[str, Content]]:
    from pyarrow import ArrowInvalid, parquet

    try:
        # Buffered, so that a row group of gigabytes is never held whole.
        table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except ArrowInvalid as error:
        raise SightlyError(f"truncated or damaged Parquet: {error}") from error
    image, key = _choose_columns(table.schema_arrow, columns)
    row = 0
    for group in range(table.num_row_groups):
        if row + (size := table.metadata.row_group(group).num_rows) <= skip:
            row += size
            continue
        wanted = [image, key] if key else [image]
        for batch in table.iter_batches(_ROWS_AT_ONCE, [group], wanted, use_threads=False):
            for cells in batch.to_pylist():
                if row >= skip:
                    name = cells.get(key)
                    yield str(row if name is None else name), content_of(cells[image])
                row += 1


def _choose_columns(schema: "pa.Schema", columns: Columns) -> tuple[str, str | None]:
    binary = _binary_columns(schema)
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


def _binary_columns(schema: "pa.Schema") -> list[str]:
    from pyarrow import types

    def holds_bytes(kind: "pa.DataType") -> bool:
        if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            kind = kind.field("bytes").type
        tests = (types.is_binary, types.is_large_binary, types.is_binary_view)
        return any(test(kind) for test in tests)

    return [field.name for field in schema if holds_bytes(field.type)]
