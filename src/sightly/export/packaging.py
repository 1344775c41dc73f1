"""Writes a trained head as a model folder that runs without PyTorch."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
import torch
from safetensors.numpy import save

from sightly.export.graphs import head_graph
from sightly.models import folder as files
from sightly.models.manifest import Manifest
from sightly.models.stored_encoder import StoredEncoder
from sightly.network.head import Head


def write_model(
    folder: Path,
    manifest: Manifest,
    head: Head,
    training_digests: Iterable[int],
    encoder: StoredEncoder,
    dtype: torch.dtype = torch.float32,
) -> None:
    """Fill `folder`, the manifest last: until then it does not open as a model."""
    weights = {
        name: w.to("cpu", dtype).contiguous().numpy() for name, w in head.state_dict().items()
    }
    optional = {files.CALIBRATION: encoder.calibration, files.ADAPTER: encoder.adapter}
    contents = {
        files.ENCODER_GRAPH: encoder.graph,
        files.HEAD_GRAPH: head_graph(manifest.encoder, manifest.head, manifest.outputs),
        files.HEAD_WEIGHTS: save(weights),
        files.TRAINING_IMAGES: save(
            {"digests": np.unique(np.fromiter(training_digests, np.uint64))}
        ),
        **{name: save(dict(tensors)) for name, tensors in optional.items() if tensors},
        files.MANIFEST: msgspec.json.format(msgspec.json.encode(manifest)) + b"\n",
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content)
