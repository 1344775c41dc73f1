"""A model as a PyTorch module, for a reward, a loss or a metric."""

import os
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from sightly.errors import ImageError, SightlyError
from sightly.models.folder import load_model
from sightly.models.stored_encoder import StoredEncoder
from sightly.network.constants import constant
from sightly.network.encoder import Encoder
from sightly.network.head import Head
from sightly.network.resizing import model_input

_OVERSHOOT = 0.25  # what a generator or a filter may leave beyond 0 and 1


class TorchScorer(nn.Module):
    """Maps RGB floats from 0 to 1, (N, 3, H, W) of any size, to (N,) scores, with gradients.

    The weights are frozen. They start on the CPU in fp32, and move and change type by `to`.

    Args:
        model: "default", "fast", a model folder or a name on the hub.
        output: Which of the model's outputs to give, such as "quality".
        encoder: A folder with the encoder's weights, for a machine that cannot reach the hub.

    Raises:
        SightlyError: The model, its weights or the output cannot be had.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "default",
        *,
        output: str = "score",
        encoder: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        loaded = load_model(model)
        names = [each.name for each in loaded.manifest.outputs]
        if output not in names:
            raise SightlyError(f"the model has no output {output!r}, only {', '.join(names)}")
        self._output = names.index(output)
        self.bins = loaded.manifest.outputs[self._output].bins
        stored = StoredEncoder.of(loaded, None if encoder is None else Path(encoder))
        self.encoder = Encoder.frozen(stored.spec, stored.weights())
        self.head = Head.of(loaded).requires_grad_(False)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Dropout stays off, even inside a module that is being trained."""
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        """The scores, in fp32. Raises ImageError for another shape, type or range."""
        _check(images)
        if not len(images):
            return images.sum((1, 2, 3)).float()
        tokens = self.encoder(model_input(images, self.encoder.spec.preprocessing))
        distribution: Tensor = self.head(tokens)[self._output]
        return (distribution * constant(self.bins, images.device)).sum(-1)


def _check(images: Tensor) -> None:
    shape = tuple(images.shape)
    if len(shape) != 4 or shape[1] != 3 or 0 in shape[2:] or not images.is_floating_point():
        raise ImageError(f"expected floats of shape (N, 3, H, W), not {images.dtype} of {shape}")
    probe = images.detach()[:, :, :: 1 + shape[2] // 64, :: 1 + shape[3] // 64]
    outside = (probe < -_OVERSHOOT) | (probe > 1 + _OVERSHOOT)
    if not images.is_meta and outside.float().mean() > 0.05:
        low, high = torch.aminmax(probe)
        raise ImageError(f"expected samples from 0 to 1, not {low:.3g} to {high:.3g}")
