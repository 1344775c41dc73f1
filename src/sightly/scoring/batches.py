"""A callable for Ray Data's `map_batches` and the batched `map` of Hugging Face `datasets`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from sightly.errors import SightlyError
from sightly.images.arrays import is_tensor
from sightly.names import is_url, path_of
from sightly.scores.columns import PICTURE_COLUMNS, arrow_schema
from sightly.scoring.scorer import Named, Scorer
from sightly.sources.storage import fetch
from sightly.sources.tables import content_of


class ScoreBatches:
    """Adds the scores, `error` and `distribution` to each batch.

    `column` holds encoded pictures, PIL images, arrays, tensors, paths or URLs. The new columns'
    names begin with `prefix`. A batch may be a dict of lists or arrays, a pandas frame or an Arrow
    table, and comes back as the same kind. The other arguments are `Scorer`'s.
    """

    def __init__(
        self,
        column: str = "image",
        model: str | Path = "default",
        *,
        prefix: str = "",
        device: str = "auto",
        precision: str = "auto",
        encoder: Path | None = None,
        threads: int | None = 1,
    ) -> None:
        self._column = column
        self._prefix = prefix
        self._scorer = Scorer(
            model, device=device, precision=precision, encoder=encoder, threads=threads
        )

    @property
    def _fields(self) -> list[pa.Field]:
        outputs = self._scorer.further_outputs
        # Not the picture's own columns: data sets often have a width, a height and a key already.
        left_out = {"path", *PICTURE_COLUMNS} - set(outputs)
        return [field for field in arrow_schema(outputs) if field.name not in left_out]

    def __call__(self, batch: Any) -> Any:
        is_arrow = isinstance(batch, pa.Table)
        names = batch.column_names if is_arrow else list(batch)
        if self._column not in names:
            raise SightlyError(f"no column {self._column!r} among: {', '.join(names)}")
        if taken := [field.name for field in self._fields if self._prefix + field.name in names]:
            raise SightlyError(
                f"the batch already has a column {self._prefix + taken[0]!r}; give another `prefix`"
            )
        stored = batch[self._column] if is_arrow else _stored_files(batch, self._column)
        cells = batch[self._column] if stored is None else _cells(stored)
        rows = [result.row() for result in self._scorer.score_many(map(_picture, cells))]
        # Arrow arrays keep their type where a whole batch failed, or none of it did.
        added = {
            self._prefix + field.name: pa.array([row.get(field.name) for row in rows], field.type)
            for field in self._fields
        }
        if isinstance(batch, Mapping):
            if not isinstance(cells, np.ndarray):
                added = {name: _TypedList(values) for name, values in added.items()}
            # `|` leaves a lazy batch's other columns undecoded, and so they are not encoded again.
            joinable: Any = batch if hasattr(batch, "__or__") else dict(batch)
            return joinable | added
        if is_arrow:
            return pa.table({**{name: batch[name] for name in names}, **added})
        import pandas  # type: ignore[import-untyped]

        return batch.assign(
            **{name: pandas.arrays.ArrowExtensionArray(values) for name, values in added.items()}
        )


class _TypedList(list[Any]):
    """`datasets` takes only lists, and gives each column the type that its first batch shows."""

    def __init__(self, values: pa.Array) -> None:
        super().__init__(values.to_pylist())
        self._type = values.type

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return pa.array(list(self), type or self._type)


def _stored_files(batch: Any, name: str) -> pa.ChunkedArray | None:
    """The files behind an image column that `datasets` has not decoded yet.

    It would hold the whole batch at full size, and stop at the first damaged file.
    """
    if name not in getattr(batch, "keys_to_format", ()):
        return None
    column = batch.pa_table[name]
    if not pa.types.is_struct(column.type) or column.type.names != ["bytes", "path"]:
        return None
    contents, paths = column.flatten()
    # Only `datasets` can open its own URLs, such as those into an archive.
    named_only = paths.filter(contents.is_null()).drop_null().to_pylist()
    return None if any(map(is_url, named_only)) else column


def _cells(column: pa.ChunkedArray) -> Iterable[Any]:
    if isinstance(column.type, pa.BaseExtensionType):  # tensors
        return [cell for chunk in column.chunks for cell in _tensors(chunk)]
    return (cell.as_py() for cell in column)


def _tensors(chunk: pa.Array) -> Any:
    if isinstance(chunk, pa.FixedShapeTensorArray):
        return chunk.to_numpy_ndarray()
    return chunk.to_numpy(zero_copy_only=False)


def _picture(cell: Any) -> Named:
    if isinstance(cell, str | os.PathLike):
        path = path_of(os.fspath(cell))
        return Named(path, fetch(path) if is_url(path) else path)
    if is_tensor(cell) or isinstance(cell, np.ndarray | Image.Image):
        return Named("", cell)
    return Named("", content_of(cell))
