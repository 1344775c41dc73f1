"""A caller's NumPy array or PyTorch tensor, with its channels first or last."""

import sys
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from sightly.errors import ImageError

if TYPE_CHECKING:
    from torch import Tensor

_CHANNEL_COUNTS = range(1, 5)


def is_tensor(source: object) -> TypeGuard["Tensor"]:
    """Whoever has a tensor has imported PyTorch, so it is never imported here."""
    return isinstance(source, getattr(sys.modules.get("torch"), "Tensor", ()))


def channels_last(source: "NDArray[Any] | Tensor") -> NDArray[Any]:
    """Where both ends could be the channels, a tensor's are first and an array's last."""
    if isinstance(source, np.ndarray):
        array = source
    else:
        is_narrow = source.is_floating_point() and source.itemsize < 4  # NumPy has no bfloat16
        array = (source.detach().float() if is_narrow else source).numpy(force=True)
    if array.ndim == 2:
        return array
    if array.ndim == 3:
        first, last = (array.shape[axis] in _CHANNEL_COUNTS for axis in (0, 2))
        if first and (is_tensor(source) or not last):
            return np.moveaxis(array, 0, 2)
        if last:
            return array
    raise ImageError(
        f"not a picture: an array of shape {array.shape}; "
        "expected (height, width), or that with 1 to 4 channels first or last"
    )
