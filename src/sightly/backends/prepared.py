"""Binds, quantises and caches an encoder on its first use. Models that share it share the cache."""

import hashlib
import os
import shutil
from collections import ChainMap
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import onnx
from filelock import FileLock
from numpy.typing import NDArray

from sightly.cores import usable_cores
from sightly.export import quantise
from sightly.export.binding import bind, parse_graph
from sightly.export.session import open_session
from sightly.files import cache_folder
from sightly.models.encoder_weights import Weights
from sightly.models.stored_encoder import StoredEncoder

PREPARATION = 4  # raise it whenever the same inputs come to give another graph
GRAPH = "encoder.onnx"


def prepare_encoder(encoder: StoredEncoder) -> Path:
    """The path of the runnable encoder: int8 with a calibration, fp32 without."""
    spec, calibration = encoder.spec, encoder.calibration
    # Part of the key, as machines with different CPUs may share one cache.
    signed = calibration is not None and quantise.signs_weights(spec.reduced_range)
    key = hashlib.sha256(msgspec.json.encode([PREPARATION, spec.digest, spec.adapter, signed]))
    key.update(encoder.graph)
    for _, ranges in sorted((calibration or {}).items()):
        key.update(ranges.tobytes())
    target = cache_folder("encoders") / key.hexdigest()[:24]
    if not target.exists():
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                model, weights = parse_graph(encoder.graph), encoder.weights()
                if calibration is not None:
                    int8 = quantise.quantise(
                        model, weights, calibration, reduced_range=spec.reduced_range
                    )
                    weights = ChainMap(int8, weights)  # type: ignore[arg-type]
                unfinished = target.with_suffix(".partial")
                shutil.rmtree(unfinished, ignore_errors=True)  # left by a run that was killed
                unfinished.mkdir()
                _save(bind(model, weights), unfinished)
                unfinished.rename(target)
    return target / GRAPH


def calibrate(encoder: StoredEncoder, pictures: Iterable[NDArray[np.uint8]]) -> Weights:
    """Measure what int8 needs to know of an encoder, on a few dozen (size, size, 3) pictures."""
    model = parse_graph(encoder.graph)
    names = quantise.expose_linear_inputs(model)
    with TemporaryDirectory(dir=cache_folder("encoders")) as scratch:
        _save(bind(model, encoder.weights()), Path(scratch))
        session = open_session(Path(scratch) / GRAPH, usable_cores())
        runs = map(partial(session.run, None), ({"pixels": pixels[None]} for pixels in pictures))
        reduced_range = encoder.spec.reduced_range
        calibration = quantise.channel_statistics(names, runs, reduced_range=reduced_range)
        del session, runs  # which hold the file open
    return calibration


def _save(model: onnx.ModelProto, folder: Path) -> None:
    # Weights lie beside the graph: they are then mapped and not parsed, and may pass 2 GB.
    onnx.save(model, folder / GRAPH, save_as_external_data=True, location="weights.bin")
    for file in folder.iterdir():
        with file.open("rb+") as written:
            os.fsync(written.fileno())
