"""Writes a model folder."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
from safetensors.numpy import save

from sightly.models import folder as files
from sightly.models.encoder_weights import Weights
from sightly.models.manifest import Manifest
from sightly.models.stored_encoder import StoredEncoder


def write_folder(
    folder: Path,
    manifest: Manifest,
    head_weights: Weights,
    head_graph: bytes,
    training_digests: Iterable[int],
    encoder: StoredEncoder,
) -> None:
    """Fill `folder`, the manifest last: until then it does not open as a model."""
    optional = {files.CALIBRATION: encoder.calibration, files.ADAPTER: encoder.adapter}
    contents = {
        files.ENCODER_GRAPH: encoder.graph,
        files.HEAD_GRAPH: head_graph,
        files.HEAD_WEIGHTS: save({n: np.ascontiguousarray(w) for n, w in head_weights.items()}),
        files.TRAINING_IMAGES: save(
            {"digests": np.unique(np.fromiter(training_digests, np.uint64))}
        ),
        **{name: save(dict(tensors)) for name, tensors in optional.items() if tensors},
        files.MANIFEST: msgspec.json.format(msgspec.json.encode(manifest)) + b"\n",
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content)
