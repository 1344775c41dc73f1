"""What every way of running a model offers, and the choice among them."""

import ctypes
import logging
import os
import platform
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError, require_extra
from sightly.models.folder import Model
from sightly.models.stored_encoder import StoredEncoder

log = logging.getLogger(__name__)

PRECISIONS = ("auto", "int8", "fp32", "fp16", "bf16")
MIN_INT8_AGREEMENT = 0.98  # SRCC with fp32, below which "auto" leaves int8 alone


class DeviceError(SightlyError):
    """A GPU is there, but cannot be used."""

    @property
    def cause(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return f"{self.cause}; use --device cpu"


class Network(Protocol):
    precision: str
    batch_size: int

    def predict(self, pixels: NDArray[np.uint8], threads: int = 1) -> list[NDArray[np.float32]]:
        """From (batch, size, size, 3), (batch, bins) for each output. Calls may overlap."""


class TokenSource(Protocol):
    def tokens(self, pixels: NDArray[np.uint8]) -> list[NDArray[Any]]:
        """From (batch, size, size, 3), (batch, tokens, width) for each layer. Calls may overlap."""


def open_network(model: Model, device: str, precision: str, encoder: Path | None) -> Network:
    if precision not in PRECISIONS:
        raise SightlyError(f"unknown precision {precision!r}: use {', '.join(PRECISIONS)}")
    chosen = choose_device("cpu" if (device, precision) == ("auto", "int8") else device)
    if chosen != "cpu":
        try:
            return _on_gpu(model, chosen, precision, encoder)
        except DeviceError as error:
            _fall_back(device, error)
    if precision in ("auto", "int8", "fp32"):
        from sightly.backends.onnx_runtime import CpuNetwork

        return CpuNetwork(model, cpu_precision(model, precision), encoder)
    require_extra("gpu", f"{precision} on the CPU", "torch")
    from sightly.backends.pytorch import TorchNetwork

    return TorchNetwork(model, "cpu", precision, encoder)


def open_encoder(encoder: StoredEncoder, device: str, precision: str) -> TokenSource:
    """The encoder of `open_network` on its own. On a CPU, its calibration decides the precision."""
    if device == "cpu":
        from sightly.backends.onnx_runtime import CpuEncoder

        return CpuEncoder(encoder)
    from sightly.backends.pytorch import TorchEncoder

    return TorchEncoder(encoder, device, precision)


def _on_gpu(model: Model, device: str, precision: str, encoder: Path | None) -> Network:
    from sightly.backends.pytorch import TorchNetwork

    if precision == "int8":
        raise SightlyError("int8 runs only on the CPU: use --device cpu, or --precision fp16")
    if precision != "auto":
        return TorchNetwork(model, device, precision, encoder)
    try:
        # Even where tokens merge, it is several times closer to fp32 than the CPU's int8 is.
        return TorchNetwork(model, device, "fp16", encoder)
    except DeviceError as error:  # Some encoders overflow in it, and so do some cards.
        log.warning("%s, so fp32 is tried.", error.cause)
    return TorchNetwork(model, device, "fp32", encoder)


def _fall_back(asked_for: str, error: DeviceError) -> None:
    if asked_for != "auto":
        raise error
    log.warning("%s, so the CPU is used.", error.cause)


def cpu_precision(model: Model, precision: str) -> str:
    if precision != "auto":
        return precision
    return "int8" if (model.manifest.int8_agreement or 0) >= MIN_INT8_AGREEMENT else "fp32"


def choose_device(device: str) -> str:
    """The device that `device` stands for, or an error if this machine has no such one.

    A GPU that cannot compute is a DeviceError, except that "auto" then stands for the CPU.
    """
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise SightlyError(f"unknown device {device!r}: use auto, cpu, cuda, cuda:N or mps")
    if device == "cpu" or (device == "auto" and not (find_spec("torch") and _may_have_gpu())):
        return "cpu"
    require_extra("gpu", f"the device {device}", "torch")
    from sightly.backends.pytorch import check_device

    found = [*_gpus(), "cpu"]
    chosen = found[0] if device == "auto" else device
    if chosen not in found:
        raise SightlyError(f"PyTorch finds no device {device}; it has {', '.join(found)}")
    # Under torchrun, each process goes on to ask for its own card, and must not occupy the first.
    if chosen != "cpu" and (chosen != "cuda" or os.environ.get("WORLD_SIZE", "1") == "1"):
        try:
            check_device(chosen)
        except DeviceError as error:
            _fall_back(device, error)
            return "cpu"
    return chosen


def _gpus() -> list[str]:
    import torch

    found = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    found = ["cuda", *found] if found and torch.cuda.is_available() else []
    return [*found, "mps"] if torch.backends.mps.is_available() else found


def _may_have_gpu() -> bool:
    """Asked first, because importing PyTorch takes longer than scoring a picture."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's ROCm, which PyTorch also calls cuda
    return True
