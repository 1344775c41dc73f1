"""A model on ONNX Runtime. A small batch on each core is the fastest way through many pictures."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sightly.backends.prepared import prepare_encoder
from sightly.errors import SightlyError
from sightly.export.binding import bind, parse_graph
from sightly.export.session import open_session
from sightly.forks import PerProcess
from sightly.models.folder import HEAD_GRAPH, HEAD_WEIGHTS, Model
from sightly.models.manifest import EncoderSpec
from sightly.models.stored_encoder import StoredEncoder

# Fewer, and reading the weights takes longer than using them; more, and the caches overflow.
BATCH_TOKENS = 640


def cpu_batch_size(spec: EncoderSpec) -> int:
    return max(1, min(BATCH_TOKENS // spec.token_count(1), 12))


class CpuEncoder:
    def __init__(self, encoder: StoredEncoder) -> None:
        self.spec = encoder.spec
        self.batch_size = cpu_batch_size(encoder.spec)
        self._open = partial(open_session, prepare_encoder(encoder))
        self._sessions: dict[int, PerProcess[Any]] = {}  # by their number of threads

    def run(self, pixels: NDArray[np.uint8], threads: int = 1) -> list[NDArray[Any]]:
        """From (batch, size, size, 3), the graph's outputs. Calls may overlap."""
        if threads not in self._sessions:
            self._sessions.setdefault(threads, PerProcess(partial(self._open, threads)))
        return list(self._sessions[threads]().run(None, {"pixels": pixels}))

    def tokens(self, pixels: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        """(batch, tokens, width) for each layer."""
        return self.run(pixels)[: len(self.spec.layers)]


class CpuNetwork:
    def __init__(self, model: Model, precision: str, encoder_folder: Path | None = None) -> None:
        self.precision, self._manifest = precision, model.manifest
        stored = StoredEncoder.of(model, encoder_folder)
        if precision == "int8" and stored.calibration is None:
            raise SightlyError(f"{model.folder} was not calibrated for int8; use --precision fp32")
        head = bind(parse_graph(model.read(HEAD_GRAPH)), model.weights(HEAD_WEIGHTS))
        self._head = PerProcess(partial(open_session, head.SerializeToString(), threads=1))
        self._head()  # a graph that cannot be loaded is an error now
        self.encoder = CpuEncoder(
            stored if precision == "int8" else replace(stored, calibration=None)
        )
        self.batch_size = self.encoder.batch_size

    def predict(self, pixels: NDArray[np.uint8], threads: int = 1) -> list[NDArray[np.float32]]:
        return self._query(self.encoder.run(pixels, threads))[: len(self._manifest.outputs)]

    def attention(self, pixels: NDArray[np.uint8], threads: int) -> NDArray[np.float32]:
        """Each query's weight on each patch of one picture, averaged over the heads.

        The shape is (cross-attentions, queries, grid, grid). A merged token's weight is shared
        among its patches. The pooled token has no place in the picture, so it gives no map.
        """
        if not self._manifest.attention_is_trained:
            raise SightlyError(
                "this model's scores do not come from its queries, which were never trained, so "
                "their attention would explain nothing; train with --set training.ridge=false"
            )
        spec = self._manifest.encoder
        encoded = self.encoder.run(pixels[None], threads)
        weights = self._query(encoded)[len(self._manifest.outputs) :]
        maps = []
        for layer, by_head in zip(self._manifest.head.cross_attention_reads, weights, strict=True):
            if layer == "pooled":
                continue
            owner = np.arange(spec.class_tokens + spec.grid**2)
            for merge, places in zip(spec.merges, encoded[len(spec.layers) :], strict=True):
                owner = places[0][owner] if merge.after < layer else owner
            by_patch = by_head[0].mean(0)[:, owner] / np.bincount(owner)[owner]
            maps.append(by_patch[:, spec.class_tokens :].reshape(-1, spec.grid, spec.grid))
        if not maps:
            raise SightlyError("this model has no queries that read the picture's patches")
        return np.array(maps, np.float32)

    def _query(self, encoded: list[NDArray[Any]]) -> list[NDArray[np.float32]]:
        tokens = dict(zip(self._manifest.encoder.token_names, encoded, strict=False))
        return list(self._head().run(None, tokens))
