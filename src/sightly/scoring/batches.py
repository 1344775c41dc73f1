"""A callable for Ray Data's `map_batches`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from sightly.errors import SightlyError
from sightly.names import is_url, path_of
from sightly.scores.columns import PICTURE_COLUMNS, arrow_schema
from sightly.scoring.scorer import Named, Scorer
from sightly.sources.storage import fetch
from sightly.sources.tables import content_of


class ScoreBatches:
    """Adds the scores, `error` and `distribution` to each batch.

    `column` holds encoded pictures, arrays, paths or URLs. The new columns' names begin with
    `prefix`. A batch may be a dict of arrays, a pandas frame or an Arrow table, and comes back as
    the same kind.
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
        outputs = self._scorer.further_outputs
        # Not the picture's own columns: data sets often have a width, a height and a key already.
        left_out = {"path", *PICTURE_COLUMNS} - set(outputs)
        self._fields = [field for field in arrow_schema(outputs) if field.name not in left_out]

    def __call__(self, batch: Any) -> Any:
        is_arrow = isinstance(batch, pa.Table)
        names = batch.column_names if is_arrow else list(batch)
        if self._column not in names:
            raise SightlyError(f"no column {self._column!r} among: {', '.join(names)}")
        if taken := [field.name for field in self._fields if self._prefix + field.name in names]:
            raise SightlyError(
                f"the batch already has a column {self._prefix + taken[0]!r}; give another `prefix`"
            )
        cells = _cells(batch[self._column]) if is_arrow else batch[self._column]
        rows = [result.row() for result in self._scorer.score_many(map(_picture, cells))]
        # Arrow arrays keep their type where a whole batch failed, or none of it did.
        added = {
            self._prefix + field.name: pa.array([row.get(field.name) for row in rows], field.type)
            for field in self._fields
        }
        if isinstance(batch, Mapping):
            return {**batch, **added}
        if is_arrow:
            return pa.table({**{name: batch[name] for name in names}, **added})
        import pandas  # type: ignore[import-untyped]

        return batch.assign(
            **{name: pandas.arrays.ArrowExtensionArray(values) for name, values in added.items()}
        )


def _cells(column: pa.ChunkedArray) -> list[Any]:
    if isinstance(column.type, pa.BaseExtensionType):  # tensors
        return [cell for chunk in column.chunks for cell in _tensors(chunk)]
    return list(column.to_pylist())


def _tensors(chunk: pa.Array) -> Any:
    if isinstance(chunk, pa.FixedShapeTensorArray):
        return chunk.to_numpy_ndarray()
    return chunk.to_numpy(zero_copy_only=False)


def _picture(cell: Any) -> Named:
    if isinstance(cell, str | os.PathLike):
        path = path_of(os.fspath(cell))
        return Named(path, fetch(path) if is_url(path) else path)
    if hasattr(cell, "__array_interface__") and not isinstance(cell, bytes | float):
        return Named("", cell)
    return Named("", content_of(cell))
