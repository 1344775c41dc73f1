"""Single tensors out of a safetensors checkpoint."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError

WEIGHTS = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
DTYPES: dict[str, Any] = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
MAX_HEADER_BYTES = 100_000_000  # the format's own limit


class CheckpointError(SightlyError):
    """The checkpoint is at hand, but damaged or of other weights."""


class Span(NamedTuple):
    file: str
    start: int
    length: int
    dtype: str
    shape: list[int]


def read_range(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(start)
        return stream.read(length)


class Checkpoint:
    """A checkpoint in a folder, or in one file."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.file = (
            (folder.parent, folder.name) if folder.is_file() else (folder, WEIGHTS)
        )

    def read(self, file: str, start: int = 0, length: int = -1) -> bytes:
        return read_range(self.folder / file, start, length)

    def prefetch(self, spans: Iterable[Span]) -> None:
        """Nothing to do for files at hand."""

    def spans(self) -> dict[str, Span]:
        """Where each tensor lies, by name."""
        try:
            try:
                return self._header(self.file)
            except FileNotFoundError:
                shards = set(json.loads(self.read(SHARD_INDEX))["weight_map"].values())
                return {n: s for shard in sorted(shards) for n, s in self._header(shard).items()}
        except FileNotFoundError as error:
            raise CheckpointError(
                f"{self} holds no {WEIGHTS}; other formats are not read"
            ) from error
        except (ValueError, KeyError) as error:
            raise CheckpointError(f"{self} holds a damaged safetensors file: {error}") from error

    def tensor(self, span: Span) -> NDArray[np.float32]:
        data = self.read(span.file, span.start, span.length)
        if len(data) != span.length or span.dtype not in DTYPES:
            raise CheckpointError(f"{span.file} in {self} is cut short or not floating point")
        values = np.frombuffer(data, DTYPES[span.dtype]).reshape(span.shape)
        return values.astype(np.float32)

    def _header(self, file: str) -> dict[str, Span]:
        length = int.from_bytes(self.read(file, 0, 8), "little")
        if length > MAX_HEADER_BYTES:
            raise ValueError(f"{file} has no safetensors header")
        entries = json.loads(self.read(file, 8, length))
        entries.pop("__metadata__", None)
        return {
            name: Span(file, 8 + length + start, end - start, entry["dtype"], entry["shape"])
            for name, entry in entries.items()
            for start, end in [entry["data_offsets"]]
        }

    def __str__(self) -> str:
        return str(self.folder)
