"""A model in PyTorch, in batches: for GPUs, though it runs on any device."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sightly.backends.choice import DeviceError
from sightly.errors import SightlyError
from sightly.forks import PerProcess
from sightly.models.folder import Model
from sightly.models.stored_encoder import StoredEncoder
from sightly.network.encoder import Encoder
from sightly.network.head import Head

Value = TypeVar("Value")

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# Of an output's length: several times what rounding does, and far less than a faulty card.
MAX_ERROR = {"fp32": 0.05, "fp16": 0.1, "bf16": 0.3}
_THREAD = PerProcess(partial(ThreadPoolExecutor, 1, "torch"))


def check_device(device: str) -> None:
    """Raise DeviceError unless it computes: PyTorch also lists cards that it has no kernels for."""
    x = torch.linspace(-1, 1, 64 * 64).reshape(64, 64)

    def compute(x: Tensor) -> Tensor:
        return (x @ x.T / 64).softmax(-1).cpu()

    if not torch.allclose(_tried(device, lambda: compute(x.to(device))), compute(x), rtol=0.05):
        raise DeviceError(f"{device} computes wrongly")


def _on_its_thread(device: str, work: Callable[[], Value]) -> Value:
    """Metal aborts the process when two threads use it at once. On a CPU, OpenMP hangs in a
    forked child's main thread if the parent's has used it."""
    return _THREAD().submit(work).result() if device in ("mps", "cpu") else work()


def _tried(device: str, work: Callable[[], Value]) -> Value:
    try:
        return _on_its_thread(device, work)
    except (RuntimeError, TypeError) as error:  # the second is MPS's, for a type that it lacks
        cause = str(error).strip().partition("\n")[0]
        raise DeviceError(f"{device} is unusable ({cause})") from error


class TorchEncoder:
    """Raises DeviceError if the device fails at a known picture, or gets it unlike the CPU."""

    def __init__(self, encoder: StoredEncoder, device: str, precision: str) -> None:
        self.precision, self.device = precision, device
        self.batch_size = 128 if device.startswith("cuda") else 16
        self.encoder = Encoder.frozen(encoder.spec, encoder.weights())
        self._copies: torch.cuda.Stream | None = None
        self._turn = PerProcess(Lock)
        if device == "cpu":
            _on_its_thread(device, self._move)
            return
        picture = _known_picture(encoder.spec.preprocessing.size)
        expected = self._summary(picture)
        _tried(device, self._move)
        found = _tried(device, lambda: self._summary(picture.to(device)))
        for right, got in zip(expected, found, strict=True):
            if not (got - right).norm() <= MAX_ERROR[precision] * right.norm():  # NaN fails too
                raise DeviceError(f"{device} gives a wrong result in {precision}")

    def predict(self, pixels: NDArray[np.uint8], threads: int = 1) -> list[NDArray[Any]]:
        done: list[list[NDArray[Any]]] = []
        start = 0
        while start < len(pixels):
            batch = pixels[start : start + self.batch_size]
            try:
                done.append(_on_its_thread(self.device, partial(self._run, batch)))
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
        with self._turn():
            outputs = self._outputs(self.encoder(batch.to(self.device)))
        return [output.cpu().numpy() for output in outputs]  # while the next batch is queued

    def _move(self) -> None:
        self.encoder.to(self.device, DTYPES[self.precision])
        if self.device.startswith("cuda"):
            self._copies = torch.cuda.Stream(self.device)

    @torch.inference_mode()
    def _summary(self, pixels: Tensor) -> list[Tensor]:
        """Means over the tokens, since rounding may change which of them merge, and the outputs."""
        tokens = self.encoder(pixels)
        results = (x.float().cpu() for x in (*tokens, *self._outputs(tokens)))
        return [x.mean(1) if x.dim() == 3 else x for x in results]

    def _outputs(self, tokens: list[Tensor]) -> list[Tensor]:
        return tokens


class TorchNetwork(TorchEncoder):
    def __init__(
        self, model: Model, device: str, precision: str, encoder_folder: Path | None = None
    ) -> None:
        self.head = Head.of(model)
        super().__init__(StoredEncoder.of(model, encoder_folder), device, precision)

    def _move(self) -> None:
        super()._move()
        self.head.to(self.device)  # small, so it keeps full precision

    def _outputs(self, tokens: list[Tensor]) -> list[Tensor]:
        return self.head.forward([layer.float() for layer in tokens])


def _known_picture(size: int) -> Tensor:
    """(1, size, size, 3): coloured waves, of which no two patches are alike."""
    y, x, channel = np.ogrid[0 : 1 : size * 1j, 0 : 1 : size * 1j, 1:4]
    waves = np.sin(9 * channel * x * y + 40 * y * y / channel) * np.cos(23 * x * x + channel)
    return torch.from_numpy((128 + 120 * waves).astype(np.uint8))[None]
