"""The resizing of `images/decode.py` with gradients.

Which tokens merge can turn on one level of one pixel, so each step rounds as Pillow's does.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from sightly.images.stored import reduction
from sightly.models.manifest import Preprocessing


def model_input(images: Tensor, spec: Preprocessing) -> Tensor:
    """From (batch, 3, height, width) of 0 to 1, (batch, size, size, 3) of 0 to 255."""
    pixels = _as_bytes(255 * images.float())
    height, width = images.shape[2:]
    factor = reduction((width, height), math.ceil(spec.oversampling * spec.size))
    if factor > 1:
        pixels = _as_bytes(functional.avg_pool2d(pixels, factor, ceil_mode=True))
    too_tall, too_wide = (side - spec.size for side in pixels.shape[2:])
    for axis in (2, 3) if too_tall > max(0, 2 * too_wide) else (3, 2):  # Pillow's order
        if pixels.shape[axis] != spec.size:
            # A product, since not every device has the gradient of `interpolate` with antialiasing.
            weights = _filter(pixels.shape[axis], spec, pixels.device)
            with torch.autocast("cpu" if pixels.is_meta else pixels.device.type, enabled=False):
                pixels = _as_bytes(pixels @ weights if axis == 3 else weights.T @ pixels)
    return pixels.permute(0, 2, 3, 1)


def _as_bytes(levels: Tensor) -> Tensor:
    """Clipped and rounded. The gradient passes straight through the rounding."""
    levels = levels.clamp(0, 255)
    return levels + ((levels + 0.5).floor() - levels).detach()


def _filter(length: int, spec: Preprocessing, device: torch.device) -> Tensor:
    """(length, size): each old pixel's share in each new one."""
    scale = length / spec.size
    old, new = (torch.arange(count, device=device) + 0.5 for count in (length, spec.size))
    distance = (old[:, None] - scale * new).abs() / max(scale, 1)
    if spec.resample == "bilinear":
        weights = (1 - distance).clamp(min=0)
    else:  # Keys' cubic with a = -0.5
        near = (1.5 * distance - 2.5) * distance**2 + 1
        far = -0.5 * (distance - 1) * (distance - 2).clamp(max=0) ** 2
        weights = torch.where(distance < 1, near, far)
    return weights / weights.sum(0)
