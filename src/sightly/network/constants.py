"""Small tables that the network needs in every batch."""

from functools import cache

import torch
from torch import Tensor


def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Copied to a GPU once, as each copy waits for all the work that is queued there."""
    # A graph is exported on the CPU, and must meet a new tensor.
    return torch.tensor(values) if device.type == "cpu" else _copied(values, device)


@cache
def _copied(values: tuple[float, ...], device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # so that training may use it too
        return torch.tensor(values).to(device)
