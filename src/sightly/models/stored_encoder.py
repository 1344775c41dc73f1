"""All that it takes to run one frozen encoder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sightly.models.encoder_weights import Weights, load_encoder_weights
from sightly.models.folder import ADAPTER, CALIBRATION, ENCODER_GRAPH, ENCODER_WEIGHTS, Model
from sightly.models.manifest import EncoderSpec


@dataclass(frozen=True, eq=False)
class StoredEncoder:
    spec: EncoderSpec
    graph: bytes
    calibration: Weights | None = None  # a CPU runs it in int8 with one, and in fp32 without
    adapter: Weights | None = None
    folder: Path | None = None  # holds the weights, if they are not to come from their source

    @classmethod
    def of(cls, model: Model, folder: Path | None = None) -> Self:
        spec = model.manifest.encoder
        calibration = model.weights(CALIBRATION) if (model.folder / CALIBRATION).exists() else None
        adapter = model.tensors(ADAPTER) if spec.adapter else None
        if spec.source == ENCODER_WEIGHTS:
            folder = model.folder / ENCODER_WEIGHTS
        return cls(spec, model.read(ENCODER_GRAPH), calibration, adapter, folder)

    def weights(self) -> Weights:
        return load_encoder_weights(self.spec, self.folder, self.adapter)
