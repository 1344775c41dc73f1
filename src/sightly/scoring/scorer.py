"""Pictures in, results out. Every interface scores through this."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count, islice, takewhile
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sightly.backends.choice import cpu_precision, open_network
from sightly.backends.onnx_runtime import CpuNetwork
from sightly.cores import usable_cores
from sightly.errors import ImageError, SightlyError
from sightly.images.decode import ImageSource, pixels_of
from sightly.models.folder import load_model
from sightly.ordered import ordered_map
from sightly.scoring.result import Result


class Named(NamedTuple):
    """A picture with the `path` of its row. A callable fetches it, on a worker thread."""

    path: str
    source: ImageSource | Callable[[], ImageSource]


class Scorer:
    """Predicts how people would rate pictures. One instance may serve many threads.

    `model` is "default", "fast" or a model folder. `encoder` is a folder with the encoder's
    weights, for a machine that cannot reach the hub.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "default",
        *,
        device: str = "auto",
        precision: str = "auto",
        encoder: str | os.PathLike[str] | None = None,
        threads: int | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise SightlyError(f"threads must be 1 or more, not {threads}")
        self.model = load_model(model)
        self.threads = threads or usable_cores()
        manifest = self.model.manifest
        self.bins = manifest.outputs[0].bins
        self.further_outputs = tuple(output.name for output in manifest.outputs[1:])
        self._encoder_folder = None if encoder is None else Path(encoder)
        self._network = open_network(self.model, device, precision, self._encoder_folder)
        self.precision = self._network.precision
        self._bin_values = [np.array(output.bins) for output in manifest.outputs]
        self._quantiles = np.array(manifest.reference.quantiles)
        self._percentiles = np.linspace(0, 100, len(self._quantiles))

    @property
    def batch_size(self) -> int:
        """How many pictures the network is fastest on."""
        return self._network.batch_size

    def score(self, source: ImageSource | Named) -> Result:
        """Score a path, bytes, a PIL image or an array, on all cores. Raises `ImageError`."""
        (result,) = self.score_batch([source], self.threads)
        if result.error is not None:
            raise ImageError(f"{result.path}: {result.error}" if result.path else result.error)
        return result

    def score_many(self, sources: Iterable[ImageSource | Named]) -> Iterator[Result]:
        """One result for each source, lazily and in order. A failure has an `error`.

        `sources` is read a few batches ahead of the results, on the calling thread.
        """
        if isinstance(sources, str | bytes | os.PathLike):
            raise TypeError("score_many takes an iterable of pictures; for one, use score")
        abandoned = Event()

        def score_while_wanted(batch: list[ImageSource | Named]) -> list[Result]:
            return self.score_batch(takewhile(lambda _: not abandoned.is_set(), batch))

        batches = ordered_map(
            score_while_wanted, self._batches(iter(sources)), self.threads, 3, abandoned
        )
        return (result for batch in batches for result in batch)

    def score_batch(self, sources: Iterable[ImageSource | Named], threads: int = 1) -> list[Result]:
        """Decode on the calling thread and score at once, for callers with their own threads."""
        paths: list[str | None] = []
        results: dict[int, Result] = {}
        decoded: dict[int, NDArray[np.uint8]] = {}
        for index, source in enumerate(sources):
            paths.append(_path(source))
            try:
                decoded[index] = self._pixels(source)
            except (ImageError, OSError, MemoryError) as error:
                results[index] = self._failure(paths[index], str(error) or type(error).__name__)
        if decoded:
            outputs = self._network.predict(np.stack(list(decoded.values())), threads)
            for index, *distributions in zip(decoded, *outputs, strict=True):
                results[index] = self._result(paths[index], distributions)
        return [results[index] for index in range(len(paths))]

    def attention(self, source: ImageSource) -> tuple[Result, NDArray[np.float32]]:
        """The result, and where the queries looked: (cross-attentions, queries, grid, grid)."""
        return self.score(source), self._cpu_network.attention(self._pixels(source), self.threads)

    @cached_property
    def _cpu_network(self) -> CpuNetwork:
        if isinstance(self._network, CpuNetwork):
            return self._network
        return CpuNetwork(self.model, cpu_precision(self.model, "auto"), self._encoder_folder)

    def _batches(
        self, sources: Iterator[ImageSource | Named]
    ) -> Iterator[list[ImageSource | Named]]:
        for number in count():
            # They start small, so that a short job too is decoded on every core.
            size = min(self.batch_size, (1 + number // self.threads) ** 2)
            if not (batch := list(islice(sources, size))):
                return
            yield batch

    def _pixels(self, item: ImageSource | Named) -> NDArray[np.uint8]:
        source = item.source if isinstance(item, Named) else item
        picture = source() if callable(source) else source
        return pixels_of(picture, self.model.manifest.encoder.preprocessing)

    def _result(self, path: str | None, distributions: Sequence[NDArray[np.float32]]) -> Result:
        means = [
            shares @ bins for shares, bins in zip(distributions, self._bin_values, strict=True)
        ]
        if not np.isfinite(means).all():
            return self._failure(path, f"the model overflowed in {self.precision}; use fp32")
        score, *further = means
        variance = distributions[0] @ (self._bin_values[0] - score) ** 2
        return Result(
            path,
            score=_rounded(score),
            std=_rounded(variance**0.5),
            percentile=round(float(np.interp(score, self._quantiles, self._percentiles)), 2),
            distribution=tuple(round(share, 6) for share in distributions[0].tolist()),
            outputs=dict(zip(self.further_outputs, map(_rounded, further), strict=True)),
        )

    def _failure(self, path: str | None, cause: str) -> Result:
        return Result(path, outputs=dict.fromkeys(self.further_outputs), error=cause)


def _path(source: ImageSource | Named) -> str | None:
    if isinstance(source, Named):
        return source.path
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def _rounded(value: float) -> float:
    """Six digits on any scale: the rest is the noise of the arithmetic."""
    return float(f"{value:.6g}")
