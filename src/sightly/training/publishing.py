"""A trained head as a model folder that can be shared: with a card, and no path of this machine."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from sightly.models.encoder_weights import published_weights
from sightly.models.folder import ENCODER_WEIGHTS, Model
from sightly.models.manifest import Manifest, Reference
from sightly.models.stored_encoder import StoredEncoder
from sightly.models.stored_head import StoredHead
from sightly.models.writing import write_folder
from sightly.names import printable
from sightly.training.card import model_card
from sightly.training.run_folder import CARD, RunFolder

QUANTILES = 101


def publish(
    target: RunFolder,
    head: StoredHead,
    encoder: StoredEncoder,
    start: Model | None,
    *,
    scores: NDArray[np.float64],
    digests: Iterable[int],
    int8_agreement: float | None,
    facts: dict[str, Any],
    records: Mapping[str, bytes],
) -> None:
    """Write the model into a folder that this run has claimed.

    `scores` and `digests` are of its training pictures, `facts` go into the manifest's
    `trained_on`, and `records` are further files.
    """
    if start is not None:
        digests = [*digests, *start.training_digests]
        facts = facts | {
            "started_from": {
                "model": printable(start.folder.name),
                "fingerprint": start.fingerprint,
                "trained_on": start.manifest.trained_on,
            }
        }
    # Nobody else could fetch an encoder from a folder, so the model takes its weights along.
    carried = Path(encoder.spec.source).is_absolute() or encoder.spec.source == ENCODER_WEIGHTS
    quantiles = np.quantile(scores, np.linspace(0, 1, QUANTILES))
    manifest = Manifest(
        encoder=msgspec.structs.replace(encoder.spec, source=ENCODER_WEIGHTS)
        if carried
        else encoder.spec,
        head=head.spec,
        outputs=head.outputs,
        reference=Reference(
            description="the pictures that the model was trained on",
            quantiles=tuple(float(f"{score:.6g}") for score in quantiles),
        ),
        int8_agreement=int8_agreement,
        trained_on=facts,
    )
    graph = head.graph
    if graph is None:
        from sightly.export.graphs import head_graph

        graph = head_graph(head.encoder, head.spec, head.outputs)
    listed = target.stage({**records, CARD: model_card(manifest).encode()})
    manifest = msgspec.structs.replace(manifest, trained_on=facts | {"files": listed})
    if carried:
        weights = published_weights(encoder.spec, encoder.folder)
        weights.save(target.staged / ENCODER_WEIGHTS, encoder.spec)
    write_folder(target.staged, manifest, head.weights, graph, digests, encoder)
    target.publish()
