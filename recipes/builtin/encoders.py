"""The built-in models' encoders: SigLIP 2 on fewer tokens, with an adapter.

Training starts from `fast-v1`'s adapter, which gives back at 128 pixels much of what the encoder
sees at 224. At 160 pixels there is less to give back, and half of it does best.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sightly.export.graphs import encoder_graph
from sightly.images.decode import pixels_of
from sightly.models.encoder_weights import EncoderWeights, Weights, adapter_digest
from sightly.models.folder import ADAPTER, load_model
from sightly.models.manifest import EncoderSpec, Merge
from sightly.training.encoders import FrozenEncoder
from sightly.training.preparation import CALIBRATION_PICTURES


class Form(NamedTuple):
    size: int
    oversampling: float
    adapter_strength: float
    kept: dict[int, int]  # the tokens that merging leaves after a block


UNTUNED = Form(160, 2.5, 0.5, {})
FORMS = {
    "default": UNTUNED._replace(kept={7: 72, 8: 48, 9: 32, 10: 20}),
    "fast": Form(128, 2.0, 1.0, {4: 44, 6: 28, 8: 16, 10: 10}),
}


def full_size() -> EncoderSpec:
    return load_model("default-v1").manifest.encoder


def resized(form: Form) -> EncoderSpec:
    full = full_size()
    preprocessing = replace(
        full.preprocessing, size=form.size, resample="bicubic", oversampling=form.oversampling
    )
    merges = tuple(Merge(after=after, keep=keep) for after, keep in form.kept.items())
    return replace(full, trained_size=form.size, preprocessing=preprocessing, merges=merges)


def cropped_positions(size: int) -> np.ndarray:
    """The position embedding without its middle rows and columns.

    Keeping the edges and each patch's neighbours preserves more than interpolating does.
    """
    full = full_size()
    grid = size // full.patch
    kept = [*range((grid + 1) // 2), *range(full.grid - grid // 2, full.grid)]
    plane = EncoderWeights(full)["positions"].reshape(full.grid, full.grid, -1)
    return plane[kept][:, kept].reshape(grid**2, -1)


def starting_adapter(form: Form) -> Weights:
    """`fast-v1`'s or, for an input of another size, part of each change that it makes."""
    adapter, strength = load_model("fast-v1").tensors(ADAPTER), form.adapter_strength
    if strength == 1:
        return adapter
    weights = EncoderWeights(full_size())
    scaled = {"positions": cropped_positions(form.size)}
    for name, tensor in adapter.items():
        if name.endswith((".left", ".right")):
            scaled[name] = tensor * strength if name.endswith(".left") else tensor
        elif name != "positions":
            scaled[name] = strength * tensor.astype(np.float32) + (1 - strength) * weights[name]
    return {name: tensor.astype(np.float16) for name, tensor in scaled.items()}


def make_encoder(form: Form, adapter: Weights, pictures: Sequence[str]) -> FrozenEncoder:
    """In int8, calibrated on some of `pictures`."""
    spec = replace(resized(form), adapter=adapter_digest(adapter), reduced_range=True)
    sample = np.random.default_rng(0).permutation(pictures)[:CALIBRATION_PICTURES]
    encoder = FrozenEncoder(spec, encoder_graph(spec), adapter=adapter)
    return encoder.calibrated(pixels_of(path, spec.preprocessing) for path in sample)
