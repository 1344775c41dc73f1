"""The resizing of `images/decode.py` with gradients.

Which tokens merge can turn on one level of one pixel, so each step rounds as Pillow's does.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from sightly.images.stored import reduction
from sightly.models.manifest import Preprocessing

# Pillow's weights have 22 bits. In two digits of this base, every sum is exact in fp32.
_BASE = 1 << 11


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
            pixels = _resample_rows(pixels.transpose(axis, 3), spec).transpose(axis, 3)
    return pixels.permute(0, 2, 3, 1)


def _as_bytes(levels: Tensor) -> Tensor:
    """Clipped and rounded. The gradient passes straight through the rounding."""
    levels = levels.clamp(0, 255)
    return (levels.detach() + 0.5).floor() + (levels - levels.detach())


def _resample_rows(pixels: Tensor, spec: Preprocessing) -> Tensor:
    weights = (_filter(pixels.shape[-1], spec) * _BASE**2).round()
    digits = torch.cat([weights // _BASE, weights % _BASE], 1).float().to(pixels.device)
    with torch.autocast("cpu" if pixels.is_meta else pixels.device.type, enabled=False):
        high, low = (pixels @ digits).chunk(2, -1)
    carried = low / _BASE
    return _as_bytes((high + (carried - carried.detach().remainder(1))) / _BASE)


def _filter(length: int, spec: Preprocessing) -> Tensor:
    """(length, size): each old pixel's share in each new one."""
    scale = length / spec.size
    old, new = (
        torch.arange(count, dtype=torch.float64, device="cpu") + 0.5
        for count in (length, spec.size)
    )
    distance = (old[:, None] - scale * new).abs() / max(scale, 1)
    if spec.resample == "bilinear":
        weights = (1 - distance).clamp(min=0)
    else:  # Keys' cubic with a = -0.5
        near = (1.5 * distance - 2.5) * distance**2 + 1
        far = -0.5 * (distance - 1) * (distance - 2).clamp(max=0) ** 2
        weights = torch.where(distance < 1, near, far)
    return weights / weights.sum(0)
