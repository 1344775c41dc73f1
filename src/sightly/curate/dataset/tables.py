"""A Parquet file with the kept rows of a table, and their scores as further columns."""

from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import parquet

from sightly.curate.dataset.kept import KeptSamples
from sightly.sources.inputs import Columns, Input
from sightly.sources.tables import choose_columns, content_of, is_list, open_table, row_samples

_ROWS_AT_ONCE = 64
_ROW_GROUP_BYTES = 16 << 20
_IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def write_table(shard: Input, columns: Columns, kept: KeptSamples, file: BinaryIO) -> None:
    with open_table(shard) as table:
        image, key = choose_columns(schema := table.schema, columns)
        has_lists, place = is_list(kind := schema.field(image).type), schema.names.index(image)
        is_struct = pa.types.is_struct(inner := kind.value_type if has_lists else kind)
        if is_struct and "bytes" not in inner.names:
            schema = schema.set(place, pa.field(image, pa.list_(_IMAGE) if has_lists else _IMAGE))
        prefix = ""
        while any(prefix + name in schema.names for name in kept.columns):
            prefix += "sightly_"
        number = pa.list_(pa.float64()) if has_lists else pa.float64()
        for name in kept.columns:
            schema = schema.append(pa.field(prefix + name, number))

        # Pictures do not compress, and small pages keep a reader's memory low.
        options = {"compression": "none", "use_dictionary": False, "write_batch_size": 8}
        with parquet.ParquetWriter(file, schema, **options) as writer:
            group, size = [], 0
            for first, batch in table.batches(rows=_ROWS_AT_ONCE):
                found = {}
                naming = batch.select([image, key] if key else [image])
                for row, cells in enumerate(naming.to_pylist()):
                    samples = row_samples(shard, first + row, cells, image, key)
                    if any(scores := [kept.take(each.member, each.content) for each in samples]):
                        found[row] = scores
                if not found:
                    continue
                arrays = batch.take(list(found)).columns
                if is_struct:
                    cells = [_embedded(cell, shard) for cell in arrays[place].to_pylist()]
                    arrays[place] = pa.array(cells, schema.field(image).type)
                for name in kept.columns:
                    values = [[each and each[name] for each in row] for row in found.values()]
                    arrays.append(pa.array(values if has_lists else [v[0] for v in values], number))
                group.append(pa.record_batch(arrays, schema=schema))
                if (size := size + group[-1].nbytes) >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            if group:
                writer.write_table(pa.Table.from_batches(group))


def _embedded(cell: Any, shard: Input) -> Any:
    """A picture that was only named would not be found from the new place."""
    if isinstance(cell, list):
        return [_embedded(each, shard) for each in cell]
    content = content_of(cell, shard.place)
    return {**cell, "bytes": content} if isinstance(content, bytes) else cell
