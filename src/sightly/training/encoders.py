"""The frozen encoder of a training run: which one it is, and how it turns pixels into tokens."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from sightly.backends.choice import open_encoder
from sightly.backends.onnx_runtime import cpu_batch_size
from sightly.backends.prepared import calibrate
from sightly.errors import SightlyError
from sightly.export.binding import parse_graph
from sightly.export.quantise import linear_layers
from sightly.files import cache_folder, replacing
from sightly.models.folder import built_in_models
from sightly.models.manifest import EncoderSpec, Layer
from sightly.models.stored_encoder import StoredEncoder
from sightly.training.views import Pixels

Tokens: TypeAlias = list[NDArray[np.float16]]  # for each layer, (pictures, tokens, width)

GPU_BATCH = 32


@dataclass(frozen=True, eq=False)
class FrozenEncoder(StoredEncoder):
    """On a CPU it runs in int8 with a calibration and in fp32 without; on a GPU, in fp16."""

    device: str = "cpu"

    @classmethod
    def published(cls, spec: EncoderSpec, folder: Path | None = None) -> "FrozenEncoder":
        from sightly.export.graphs import encoder_graph

        for model in built_in_models():
            if model.manifest.encoder == spec:
                return cls.of(model, folder)
        return cls(spec, encoder_graph(spec), folder=folder)

    @property
    def precision(self) -> str:
        if self.device != "cpu":
            return "fp16"
        return "fp32" if self.calibration is None else "int8"

    @property
    def batch_size(self) -> int:
        return cpu_batch_size(self.spec) if self.device == "cpu" else GPU_BATCH

    def calibrated(self, pictures: Iterable[Pixels]) -> "FrozenEncoder":
        """The same in int8. `pictures` are read only the first time that this encoder is used:
        another calibration would give other tokens, and so make the cached ones useless."""
        if self.calibration is not None:
            return self
        whole = _identity(self.spec, layers=(), merges=self.spec.merges)
        path = (
            cache_folder("calibrations") / f"{hashlib.sha256(whole).hexdigest()[:24]}.safetensors"
        )
        names = list(linear_layers(parse_graph(self.graph)))
        with FileLock(path.with_suffix(".lock")):
            known = load_file(path) if path.exists() else {}
            if not known.keys() >= set(names):
                known = {**calibrate(self, pictures), **known}
                with replacing(path) as partial:
                    partial.write_bytes(save(known))
        return replace(self, calibration={name: known[name] for name in names})

    def key(self, layer: Layer) -> str:
        """Depends on all that shapes this layer's tokens, and not on what comes after them."""
        blocks = self.spec.depth + 1 if layer == "pooled" else layer
        merges = tuple(merge for merge in self.spec.merges if merge.after < blocks)
        key = hashlib.sha256(_identity(self.spec, layers=(layer,), merges=merges))
        key.update(self.precision.encode())
        earlier = tuple(f"blocks.{index}." for index in range(blocks))
        for name, ranges in sorted((self.calibration or {}).items()):
            if self.precision == "int8" and (layer == "pooled" or name.startswith(earlier)):
                key.update(ranges.tobytes())
        return key.hexdigest()[:24]

    def open(self) -> Callable[[Sequence[Pixels]], Tokens]:
        """Load the weights, and return a function whose calls may overlap."""
        backend = open_encoder(self, self.device, self.precision)

        def encode(pictures: Sequence[Pixels]) -> Tokens:
            tokens = [layer.astype(np.float16) for layer in backend.tokens(np.stack(pictures))]
            if not all(np.isfinite(layer).all() for layer in tokens):
                raise SightlyError(f"the tokens of {self.spec.source} do not fit in 16 bits")
            return tokens

        return encode

    @cached_property
    def token_shapes(self) -> list[tuple[int, int]]:
        return [(self.spec.token_count(layer), self.spec.width) for layer in self.spec.layers]


def _identity(spec: EncoderSpec, **changes: Any) -> bytes:
    # The digest covers only the blocks that are run. A commit names them all, at any depth.
    digest = "" if spec.revision else spec.digest
    fields = msgspec.to_builtins(msgspec.structs.replace(spec, digest=digest, **changes))
    return msgspec.json.encode({name: value for name, value in fields.items() if value})
