"""Writes a trained head as a model folder that runs without PyTorch."""

from collections.abc import Iterable
from pathlib import Path

import torch

from sightly.export.graphs import head_graph
from sightly.models.manifest import Manifest
from sightly.models.stored_encoder import StoredEncoder
from sightly.models.writing import write_folder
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
    graph = head_graph(manifest.encoder, manifest.head, manifest.outputs)
    write_folder(folder, manifest, weights, graph, training_digests, encoder)
