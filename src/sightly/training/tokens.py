"""The encoder's tokens for a list of pictures, computed once and kept on disk.

    cache = TokenCache(FrozenEncoder.of(load_model("default")), paths)
    failures = cache.fill()
    tokens = cache.read([0, 1, 2])

Each layer of each view of a picture is one file of bare fp16, named by the picture's content.
Runs can therefore share the cache at any time, and any part of it can be deleted between runs.
"""

import logging
import secrets
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from functools import cache, partial
from itertools import repeat
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sightly.cores import usable_cores
from sightly.errors import ImageError, SightlyError
from sightly.files import cache_folder
from sightly.images.digest import content_digest
from sightly.ordered import ordered_map
from sightly.training.encoders import FrozenEncoder, Tokens
from sightly.training.views import Pixels, View, changed_pixels

log = logging.getLogger(__name__)

TOKENS_VERSION = 3  # raise it whenever the same file comes to give other pixels or tokens
SPARE_BYTES = 2 * 10**9  # left free for the model, its checkpoints and other programs

Indices: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]
Failures: TypeAlias = dict[int, str]  # the cause, by the picture's index
Watch: TypeAlias = Callable[[Iterable[Any], int, str], Iterable[Any]]  # items, their count, a title


def unwatched(items: Iterable[Any], total: int, what: str) -> Iterable[Any]:
    return items


def digest_files(
    paths: Sequence[str], threads: int, watch: Watch = unwatched
) -> tuple[NDArray[np.uint64], Failures]:
    digests, failures = np.zeros(len(paths), np.uint64), {}

    def digest(index: int) -> None:
        try:
            if Path(paths[index]).is_file():  # reading a pipe would never end
                digests[index] = content_digest(paths[index])
            else:
                failures[index] = "no such file"
        except OSError as error:
            failures[index] = error.strerror or str(error)

    for _ in watch(ordered_map(digest, range(len(paths)), threads), len(paths), "Reading"):
        pass
    return digests, failures


class TokenCache:
    """With `store` off, tokens that are not on disk are computed each time they are read."""

    def __init__(
        self,
        encoder: FrozenEncoder,
        paths: Sequence[str],
        *,
        flip: bool = False,
        changes: Sequence[str] = ("",),
        threads: int | None = None,
        digested: tuple[NDArray[np.uint64], Failures] | None = None,
    ) -> None:
        self.encoder, self.paths, self.store = encoder, paths, True
        self.threads = threads or usable_cores()
        self.digests, self._unreadable = digested or digest_files(paths, self.threads)
        self.views = [View(change, bool(side)) for change in changes for side in range(1 + flip)]
        self.root = cache_folder("tokens")
        self._folders = [
            self.root / f"v{TOKENS_VERSION}-{encoder.key(layer)}" for layer in encoder.spec.layers
        ]
        self._sizes = [2 * prod(shape) for shape in encoder.token_shapes]
        self._open, self._opening = cache(encoder.open), Lock()
        self._written: list[tuple[int, View]] = []
        self._write_error: OSError | None = None

    def missing_bytes(self) -> int:
        readable = (i for i in range(len(self.paths)) if i not in self._unreadable)
        return sum(self._sizes) * sum(len(self._missing_views(index)) for index in readable)

    def free_bytes(self) -> int:
        return max(shutil.disk_usage(self.root).free - SPARE_BYTES, 0)

    def of_rows(self, rows: list[int], change: str = "") -> "TokenCache":
        """One view of some of the pictures, on the encoder that is already open."""
        part = copy(self)
        part.paths, part.digests = [self.paths[row] for row in rows], self.digests[rows]
        part.views, part._unreadable, part._written = [View(change)], {}, []
        return part

    def fill(self, indices: Indices | None = None, watch: Watch = unwatched) -> Failures:
        """Encode the pictures that are not cached yet. Return those that cannot be read."""
        wanted = range(len(self.paths)) if indices is None else list(map(int, indices))
        failures = {index: self._unreadable[index] for index in wanted if index in self._unreadable}
        missing = [i for i in wanted if i not in failures and self._missing_views(i)]
        size = self.encoder.batch_size
        batches = [missing[start : start + size] for start in range(0, len(missing), size)]
        done = ordered_map(self._fill_batch, batches, self.threads, ahead=4)
        for failed in watch(done, len(batches), "Encoding" if self.store else "Checking"):
            failures |= failed
        if self._write_error is not None:
            self._give_up(self._write_error)
        return failures

    def read(
        self,
        indices: Indices,
        flipped: NDArray[np.bool_] | None = None,
        changes: Iterable[str] | None = None,
    ) -> Tokens:
        """For each layer, (pictures, tokens, width). Raises SightlyError for an unreadable one."""
        tokens = [np.empty((len(indices), *s), np.float16) for s in self.encoder.token_shapes]
        flips = np.zeros(len(indices), bool) if flipped is None else flipped
        views = list(map(View, repeat("") if changes is None else changes, map(bool, flips)))
        absent = [
            row
            for row, (index, view) in enumerate(zip(indices, views, strict=True))
            if not self._load(index, view, [layer[row] for layer in tokens])
        ]

        def compute(rows: list[int]) -> None:
            pictures = [self._view(indices[row], views[row]) for row in rows]
            for layer, computed in zip(tokens, self._encode(pictures), strict=True):
                layer[rows] = computed

        size = self.encoder.batch_size
        batches = [absent[start : start + size] for start in range(0, len(absent), size)]
        list(ordered_map(compute, batches, self.threads))
        return tokens

    def _fill_batch(self, indices: list[int]) -> Failures:
        failures: Failures = {}
        pictures: dict[tuple[int, View], Pixels] = {}
        for index in indices:
            pixels = cache(partial(self._pixels, index))
            try:
                for view in self._missing_views(index):  # another process may have come first
                    pictures[index, view] = _flipped(pixels(view.change), view.flip)
            except (ImageError, OSError) as error:
                failures[index] = getattr(error, "strerror", None) or str(error)
        if pictures and self.store and self._write_error is None:
            tokens = self._encode(list(pictures.values()))
            try:
                for key, *layers in zip(pictures, *tokens, strict=True):
                    self._written.append(key)
                    for file, layer in zip(self._files(*key), layers, strict=True):
                        _write(file, layer)
            except OSError as error:
                self._write_error = error
        return failures

    def _give_up(self, error: OSError) -> None:
        """A quota does not show in the free space. The model may need the room that this took."""
        log.warning(
            f"The token cache in {self.root} cannot be written ({error.strerror}), so the encoder "
            "runs in every epoch. SIGHTLY_CACHE names another place."
        )
        self.store, self._write_error = False, None
        while self._written:
            for file in self._files(*self._written.pop()):
                with suppress(OSError):
                    file.unlink()

    def _encode(self, pictures: Sequence[Pixels]) -> Tokens:
        with self._opening:
            encode = self._open()
        return encode(pictures)

    def _pixels(self, index: int, change: str) -> Pixels:
        wanted = self.encoder.spec.preprocessing
        return changed_pixels(self.paths[index], wanted, change, int(self.digests[index]))

    def _view(self, index: int, view: View) -> Pixels:
        try:
            return _flipped(self._pixels(index, view.change), view.flip)
        except (ImageError, OSError) as error:
            raise SightlyError(f"{self.paths[index]} cannot be read: {error}") from error

    def _files(self, index: int, view: View) -> list[Path]:
        name = f"{self.digests[index]:016x}{view.suffix}"
        return [folder / name[:2] / name for folder in self._folders]

    def _missing_views(self, index: int) -> list[View]:
        return [
            view
            for view in self.views
            if not all(
                file.is_file() and file.stat().st_size == size
                for file, size in zip(self._files(index, view), self._sizes, strict=True)
            )
        ]

    def _load(self, index: int, view: View, layers: list[NDArray[np.float16]]) -> bool:
        try:
            for file, layer in zip(self._files(index, view), layers, strict=True):
                with file.open("rb") as stream:
                    if stream.readinto(layer.data) != layer.nbytes:
                        return False
        except FileNotFoundError:
            return False
        return True


def _flipped(pixels: Pixels, flip: bool) -> Pixels:
    return np.ascontiguousarray(pixels[:, ::-1] if flip else pixels)


def _write(file: Path, tokens: NDArray[np.float16]) -> None:
    # Not synced: a file that a power cut leaves short is known by its size, and made again.
    file.parent.mkdir(parents=True, exist_ok=True)
    partial_file = file.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        partial_file.write_bytes(tokens.data)
        partial_file.replace(file)
    finally:
        partial_file.unlink(missing_ok=True)
