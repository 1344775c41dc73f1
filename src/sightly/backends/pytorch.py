"""A model in PyTorch, in batches: for GPUs, though it runs on any device."""

from contextlib import nullcontext
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sightly.errors import SightlyError
from sightly.models.folder import Model
from sightly.models.stored_encoder import StoredEncoder
from sightly.network.encoder import Encoder
from sightly.network.head import Head

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class TorchEncoder:
    def __init__(self, encoder: StoredEncoder, device: str, precision: str) -> None:
        self.precision = precision
        self.device = torch.device(device)
        self.batch_size = 128 if self.device.type == "cuda" else 16
        frozen = Encoder.frozen(encoder.spec, encoder.weights())
        self.encoder = frozen.to(self.device, DTYPES[precision])
        self._copies = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._turn = Lock()

    def predict(self, pixels: NDArray[np.uint8], threads: int = 1) -> list[NDArray[Any]]:
        done: list[list[NDArray[Any]]] = []
        start = 0
        while start < len(pixels):
            batch = pixels[start : start + self.batch_size]
            try:
                done.append(self._run(batch))
                start += len(batch)
            except RuntimeError as error:
                if "out of memory" not in str(error):  # MPS has no error class for it
                    raise
                if len(batch) == 1:
                    raise SightlyError(
                        f"{self.device} has too little free memory; use --device cpu"
                    ) from None
                self.batch_size = min(self.batch_size, len(batch) // 2)
        return [np.concatenate(output) for output in zip(*done, strict=True)]

    tokens = predict

    @torch.inference_mode()
    def _run(self, pixels: NDArray[np.uint8]) -> list[NDArray[Any]]:
        batch = torch.from_numpy(pixels)
        if self._copies is not None:
            # On a stream of its own, so that one thread's copy overlaps another's network.
            with torch.cuda.stream(self._copies):
                batch = batch.pin_memory().to(self.device)
        with self._turn:
            outputs = self._outputs(self.encoder(batch.to(self.device)))
        # CUDA lets the next batch be queued while this one is awaited; MPS is not thread-safe.
        with nullcontext() if self._copies is not None else self._turn:
            return [output.cpu().numpy() for output in outputs]

    def _outputs(self, tokens: list[Tensor]) -> list[Tensor]:
        return tokens


class TorchNetwork(TorchEncoder):
    def __init__(
        self, model: Model, device: str, precision: str, encoder_folder: Path | None = None
    ) -> None:
        super().__init__(StoredEncoder.of(model, encoder_folder), device, precision)
        self.head = Head.of(model).to(self.device)  # small, so it keeps full precision

    def _outputs(self, tokens: list[Tensor]) -> list[Tensor]:
        return self.head.forward([layer.float() for layer in tokens])
