"""What every way of running a model offers, and the choice among them."""

import ctypes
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

PRECISIONS = ("auto", "int8", "fp32", "fp16", "bf16")
MIN_INT8_AGREEMENT = 0.98  # SRCC with fp32, below which "auto" leaves int8 alone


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
    device = choose_device("cpu" if (device, precision) == ("auto", "int8") else device)
    if device == "cpu" and precision in ("auto", "int8", "fp32"):
        from sightly.backends.onnx_runtime import CpuNetwork

        return CpuNetwork(model, cpu_precision(model, precision), encoder)
    if precision == "int8":
        raise SightlyError("int8 runs only on the CPU: use --device cpu, or --precision fp16")
    require_extra("gpu", f"{precision} on the CPU", "torch")
    from sightly.backends.pytorch import TorchNetwork

    return TorchNetwork(model, device, gpu_precision(model, precision), encoder)


def open_encoder(encoder: StoredEncoder, device: str, precision: str) -> TokenSource:
    """The encoder of `open_network` on its own. On a CPU, its calibration decides the precision."""
    if device == "cpu":
        from sightly.backends.onnx_runtime import CpuEncoder

        return CpuEncoder(encoder)
    from sightly.backends.pytorch import TorchEncoder

    return TorchEncoder(encoder, device, precision)


def gpu_precision(model: Model, precision: str) -> str:
    if precision != "auto":
        return precision
    # In 16 bits other tokens merge, which moves a few scores in a hundred by more than 0.05.
    return "fp32" if model.manifest.encoder.merges else "fp16"


def cpu_precision(model: Model, precision: str) -> str:
    if precision != "auto":
        return precision
    return "int8" if (model.manifest.int8_agreement or 0) >= MIN_INT8_AGREEMENT else "fp32"


def choose_device(device: str) -> str:
    """The device that `device` stands for, or an error if this machine has no such one."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise SightlyError(f"unknown device {device!r}: use auto, cpu, cuda, cuda:N or mps")
    if device == "cpu" or (device == "auto" and not (find_spec("torch") and _may_have_gpu())):
        return "cpu"
    require_extra("gpu", f"the device {device}", "torch")
    import torch

    found = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    found = ["cuda", *found] if found and torch.cuda.is_available() else []
    found += ["mps"] if torch.backends.mps.is_available() else []
    if device == "auto":
        return found[0] if found else "cpu"
    if device not in found:
        raise SightlyError(f"PyTorch finds no device {device}; it has {', '.join([*found, 'cpu'])}")
    return device


def _may_have_gpu() -> bool:
    """Asked first, because importing PyTorch takes longer than scoring a picture."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's ROCm, which PyTorch also calls cuda
    return True
