"""Pictures in, results out. Every interface scores through this."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import count, islice, takewhile
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sightly import __version__
from sightly.backends.choice import Network, cpu_precision, open_network
from sightly.backends.onnx_runtime import CpuNetwork
from sightly.cores import usable_cores
from sightly.errors import ImageError, SightlyError
from sightly.images.arrays import is_tensor
from sightly.images.decode import Decoded, ImageSource, Resize, decode, pixels_of, snapshot
from sightly.images.digest import picture_digest
from sightly.models.folder import BUILT_IN_NAMES, Model, load_model
from sightly.models.hub_models import is_hub_name
from sightly.ordered import ordered_map, until_failure
from sightly.scoring.result import Result


class Named(NamedTuple):
    """A picture with the `path` of its row. The functions are called on a worker thread."""

    path: str | None
    source: ImageSource | Decoded | ImageError | Callable[[], ImageSource]
    recall: Callable[[str], Result | None] | None = None  # an earlier result, by digest
    decode: Callable[[ImageSource, Resize], Decoded] = decode


class _Arguments(NamedTuple):
    """All that a pickle holds, and so all that `datasets` knows a Scorer by in its cache."""

    model: str
    device: str
    precision: str
    encoder: str | None
    threads: int | None
    fingerprint: str
    version: str = __version__

    def open(self, model: Model) -> Network:
        return open_network(model, self.device, self.precision, self.encoder_folder)

    @property
    def encoder_folder(self) -> Path | None:
        return None if self.encoder is None else Path(self.encoder)


@lru_cache(4)  # a process pool unpickles its function anew for every task
def _reopened(arguments: _Arguments) -> tuple[Model, Network]:
    model = load_model(arguments.model)
    if model.fingerprint != arguments.fingerprint:
        raise SightlyError(f"the model {arguments.model} has changed since this Scorer was made")
    return model, arguments.open(model)


class Scorer:
    """Predicts how people would rate pictures. One instance may serve many threads.

    It works in a forked child, and is pickled as its arguments.

    Args:
        model: "default", "fast" or a model folder.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        precision: "auto", "int8", "fp32", "fp16" or "bf16".
        encoder: A folder with the encoder's weights, for a machine that cannot reach the hub.
        threads: The cores to use; by default, all that the process may.

    Raises:
        SightlyError: The model, its weights or the device cannot be had.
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
        # Another process may have another working directory, and another machine other caches.
        is_name = model in BUILT_IN_NAMES or is_hub_name(model)
        name = os.fspath(model if is_name else self.model.folder)
        folder = None if encoder is None else str(Path(encoder).expanduser().absolute())
        self._arguments = _Arguments(
            name, device, precision, folder, threads, self.model.fingerprint
        )
        self._network = self._arguments.open(self.model)

    def __getstate__(self) -> dict[str, _Arguments]:
        # A copy loads on first use: a pool whose worker fails to unpickle waits for ever.
        return {"_arguments": self._arguments}

    @cached_property
    def model(self) -> Model:
        return _reopened(self._arguments)[0]

    @cached_property
    def _network(self) -> Network:
        return _reopened(self._arguments)[1]

    @cached_property
    def threads(self) -> int:
        return self._arguments.threads or usable_cores()

    @property
    def precision(self) -> str:
        return self._network.precision

    @property
    def bins(self) -> tuple[float, ...]:
        """The score that each place in a distribution stands for."""
        return self.model.manifest.outputs[0].bins

    @property
    def further_outputs(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.model.manifest.outputs[1:])

    @property
    def _resize(self) -> Resize:
        return self.model.manifest.encoder.preprocessing

    @cached_property
    def _percentile(self) -> Callable[[float], float]:
        quantiles = np.array(self.model.manifest.reference.quantiles)
        percentiles = np.linspace(0, 100, len(quantiles))
        return lambda score: round(float(np.interp(score, quantiles, percentiles)), 2)

    @property
    def batch_size(self) -> int:
        """How many pictures the network is fastest on."""
        return self._network.batch_size

    def score(self, source: ImageSource | Named) -> Result:
        """Score one picture, on all cores.

        Args:
            source: A path, a file's bytes, a PIL image, an array or a tensor.

        Raises:
            ImageError: The picture cannot be read.
        """
        (result,) = self.score_batch([source], self.threads)
        if result.error is not None:
            raise ImageError(f"{result.path}: {result.error}" if result.path else result.error)
        return result

    def score_many(self, sources: Iterable[ImageSource | Named]) -> Iterator[Result]:
        """One result for each source, lazily and in order. A failure has an `error`.

        Args:
            sources: Pictures as for `score`. They are read a few batches ahead of the results, on
                the calling thread, and each is taken as it is when it is yielded. If the iterable
                raises, the results before that come first.

        Raises:
            TypeError: `sources` is one picture.
        """
        if isinstance(sources, str | bytes | os.PathLike) or (
            is_tensor(sources) and sources.ndim < 4
        ):
            raise TypeError("score_many takes an iterable of pictures; for one, use score")
        abandoned = Event()

        def score_while_wanted(batch: list[ImageSource | Named]) -> list[Result]:
            return self.score_batch(takewhile(lambda _: not abandoned.is_set(), batch))

        steady = sources if isinstance(sources, list | tuple) else map(self._snapshot, sources)
        batches = ordered_map(score_while_wanted, self._batches(steady), self.threads, 3, abandoned)
        return (result for batch in batches for result in batch)

    def score_batch(self, sources: Iterable[ImageSource | Named], threads: int = 1) -> list[Result]:
        """Decode on the calling thread and score at once, for callers with their own threads."""
        results: list[Result] = []
        waiting: dict[int, NDArray[np.uint8]] = {}
        for index, source in enumerate(sources):
            result, pixels = self._prepare(_named(source))
            results.append(result)
            if pixels is not None:
                waiting[index] = pixels
        if waiting:
            outputs = self._network.predict(np.stack(list(waiting.values())), threads)
            for index, *distributions in zip(waiting, *outputs, strict=True):
                results[index] = self._scored(results[index], distributions)
        return results

    def attention(self, source: ImageSource) -> tuple[Result, NDArray[np.float32]]:
        """The result, and where the queries looked: (cross-attentions, queries, grid, grid).

        Raises:
            ImageError: The picture cannot be read.
            SightlyError: The model has no queries that read the picture's patches.
        """
        result = self.score(source)
        return result, self._cpu_network.attention(pixels_of(source, self._resize), self.threads)

    @cached_property
    def _cpu_network(self) -> CpuNetwork:
        if isinstance(self._network, CpuNetwork):
            return self._network
        precision = cpu_precision(self.model, "auto")
        return CpuNetwork(self.model, precision, self._arguments.encoder_folder)

    def _batches(
        self, sources: Iterable[ImageSource | Named]
    ) -> Iterator[list[ImageSource | Named]]:
        failure: list[Exception] = []
        sources = until_failure(sources, failure)
        for number in count():
            # They start small, so that a short job too is decoded on every core.
            size = min(self.batch_size, (1 + number // self.threads) ** 2)
            if not (batch := list(islice(sources, size))):
                break
            yield batch
        if failure:
            raise failure[0]

    def _snapshot(self, item: ImageSource | Named) -> Named:
        """An iterator may move an image to its next frame, close it, or fill an array anew."""
        named = _named(item)
        source = named.source
        if isinstance(source, str | os.PathLike | bytes | Decoded | ImageError) or callable(source):
            return named
        try:
            return named._replace(source=snapshot(source, self._resize))
        except ImageError as error:
            return named._replace(source=error)

    def _prepare(self, named: Named) -> tuple[Result, NDArray[np.uint8] | None]:
        """A result that lacks only its scores, and the pixels for them; or a finished result."""
        outputs, digest = dict.fromkeys(self.further_outputs), None
        try:
            source = named.source() if callable(named.source) else named.source
            if isinstance(source, ImageError):
                raise source
            if isinstance(source, str | os.PathLike | bytes):
                with suppress(OSError, ValueError):  # decoding names the cause
                    digest = picture_digest(source)
            if digest and named.recall and (earlier := named.recall(digest)):
                return replace(earlier, path=named.path, digest=digest), None
            decoded = source if isinstance(source, Decoded) else named.decode(source, self._resize)
        except (ImageError, OSError, MemoryError) as error:
            cause = str(error) or type(error).__name__
            return Result(named.path, outputs=outputs, error=cause, digest=digest), None
        pixels, width, height = decoded
        return Result(
            named.path, outputs=outputs, digest=digest, width=width, height=height
        ), pixels

    def _scored(self, result: Result, distributions: Sequence[NDArray[np.float32]]) -> Result:
        values = [np.array(output.bins) for output in self.model.manifest.outputs]
        means = [each @ bins for each, bins in zip(distributions, values, strict=True)]
        if not np.isfinite(means).all():
            return replace(result, error=f"the model overflowed in {self.precision}; use fp32")
        score, *further = means
        variance = distributions[0] @ (values[0] - score) ** 2
        return replace(
            result,
            score=_rounded(score),
            std=_rounded(variance**0.5),
            percentile=self._percentile(score),
            distribution=tuple(round(each, 6) for each in distributions[0].tolist()),
            outputs=dict(zip(self.further_outputs, map(_rounded, further), strict=True)),
        )


def _named(source: ImageSource | Named) -> Named:
    if isinstance(source, Named):
        return source
    return Named(os.fspath(source) if isinstance(source, str | os.PathLike) else None, source)


def _rounded(value: float) -> float:
    """Six digits on any scale: the rest is the noise of the arithmetic."""
    return float(f"{value:.6g}")
