"""Binds, quantises and caches an encoder on its first use. Models that share it share the cache."""

import hashlib
import logging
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
from onnx.external_data_helper import set_external_data

from sightly.cores import usable_cores
from sightly.errors import SightlyError
from sightly.export import quantise
from sightly.export.binding import bind, parse_graph
from sightly.export.session import open_session
from sightly.files import cache_folder
from sightly.models.encoder_weights import Weights
from sightly.models.stored_encoder import StoredEncoder

log = logging.getLogger(__name__)

PREPARATION = 4  # raise it whenever the same inputs come to give other numbers
_LAYOUT = 2  # and this when they come to give other files
GRAPH, _WEIGHTS, _CHECKSUM = "encoder.onnx", "weights.bin", "checksum"
_SMALLEST_EXTERNAL, _ALIGNMENT = 1024, 4096


def prepare_encoder(encoder: StoredEncoder) -> Path:
    """The path of the runnable encoder: int8 with a calibration, fp32 without."""
    spec, calibration = encoder.spec, encoder.calibration
    # Part of the key, as machines with different CPUs may share one cache.
    signed = calibration is not None and quantise.signs_weights(spec.reduced_range)
    identity = [PREPARATION, _LAYOUT, spec.digest, spec.adapter, signed]
    key = hashlib.sha256(msgspec.json.encode(identity))
    key.update(encoder.graph)
    for _, ranges in sorted((calibration or {}).items()):
        key.update(ranges.tobytes())
    try:
        target = cache_folder("encoders") / key.hexdigest()[:24]
        if not _is_sound(target):  # A sound cache needs no lock, and so may be read-only.
            with FileLock(target.with_suffix(".lock")):
                if not _is_sound(target):
                    _build(encoder, target)
    except OSError as error:
        raise SightlyError(
            f"cannot prepare the encoder: {error}; SIGHTLY_CACHE names another folder for the cache"
        ) from error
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


def _build(encoder: StoredEncoder, target: Path) -> None:
    if target.exists():
        log.warning("The cached encoder %s is damaged, and is prepared again.", target)
    model, weights = parse_graph(encoder.graph), encoder.weights()
    if encoder.calibration is not None:
        int8 = quantise.quantise(
            model, weights, encoder.calibration, reduced_range=encoder.spec.reduced_range
        )
        weights = ChainMap(int8, weights)  # type: ignore[arg-type]
        for node in model.graph.node:
            # The same kernel, which ONNX Runtime 1.23 does not offer under opset 23.
            if node.op_type == "QuantizeLinear":
                node.domain = quantise.CONTRIB.domain
    unfinished = target.with_suffix(".partial")
    for folder in (unfinished, target):  # the first is left by a run that was killed
        shutil.rmtree(folder, ignore_errors=True)
    unfinished.mkdir()
    _save(bind(model, weights), unfinished)
    (unfinished / _CHECKSUM).write_bytes(_checksum(unfinished))
    unfinished.rename(target)


def _save(model: onnx.ModelProto, folder: Path) -> None:
    """Weights lie beside the graph: they are then mapped and not parsed, and may pass 2 GB.

    onnx.save would keep them from other users, and look for their file in the working directory.
    """
    with (folder / _WEIGHTS).open("wb") as file:
        for tensor in model.graph.initializer:
            if len(data := tensor.raw_data) >= _SMALLEST_EXTERNAL:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                set_external_data(tensor, _WEIGHTS, file.tell(), len(data))
                tensor.ClearField("raw_data")
                file.write(data)
        file.write(bytes(-file.tell() % _ALIGNMENT))
    (folder / GRAPH).write_bytes(model.SerializeToString())


def _is_sound(folder: Path) -> bool:
    try:
        return (folder / _CHECKSUM).read_bytes() == _checksum(folder)
    except (OSError, ValueError):
        return False


def _checksum(folder: Path) -> bytes:
    """Of each page's sum, which is as fast as reading. Hashing it all would slow each start."""
    digest = hashlib.sha256((folder / GRAPH).read_bytes())
    pages = np.empty((256, _ALIGNMENT // 8), np.uint64)
    with (folder / _WEIGHTS).open("rb") as file:
        while length := file.readinto(pages.data):
            digest.update(pages.ravel()[: length // 8].reshape(-1, pages.shape[1]).sum(1))
    return digest.digest()
