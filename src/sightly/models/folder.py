"""The model folder: JSON, safetensors and weightless ONNX graphs. No pickle is ever loaded."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load

from sightly.errors import SightlyError
from sightly.models.encoder_weights import Weights
from sightly.models.manifest import FORMAT_VERSION, Manifest

BUILT_IN = Path(__file__).parent / "built_in"
BUILT_IN_NAMES = ("default", "fast")
# Earlier releases' models, with which score files and training runs begun then are finished.
EARLIER_NAMES = ("default-v1", "fast-v1")

MANIFEST = "model.json"
HEAD_WEIGHTS = "head.safetensors"
HEAD_GRAPH = "head.onnx"
ENCODER_GRAPH = "encoder.onnx"
CALIBRATION = "calibration.safetensors"  # only where int8 was tried
ADAPTER = "adapter.safetensors"  # only where the encoder's spec names one
ENCODER_WEIGHTS = "encoder.safetensors"  # only where that is the source in the encoder's spec
TRAINING_IMAGES = "training-images.safetensors"


@dataclass(frozen=True)
class Model:
    folder: Path
    manifest: Manifest

    def read(self, file: str) -> bytes:
        try:
            return (self.folder / file).read_bytes()
        except FileNotFoundError as error:
            raise SightlyError(f"the model in {self.folder} lacks its {file}") from error

    def tensors(self, file: str) -> dict[str, NDArray[Any]]:
        try:
            return load(self.read(file))
        except SafetensorError as error:
            raise SightlyError(f"{self.folder / file} is damaged: {error}") from error

    def weights(self, file: str) -> Weights:
        return {name: tensor.astype(np.float32) for name, tensor in self.tensors(file).items()}

    @cached_property
    def training_digests(self) -> NDArray[np.uint64]:
        """The `content_digest` of every picture that the model learned from, ascending."""
        return self.tensors(TRAINING_IMAGES)["digests"]

    @cached_property
    def fingerprint(self) -> str:
        """Differs between any two models that give different scores."""
        return hashlib.sha256(self.read(MANIFEST) + self.read(HEAD_WEIGHTS)).hexdigest()[:16]


def built_in_models() -> list[Model]:
    return [load_model(path.parent) for path in sorted(BUILT_IN.glob(f"*/{MANIFEST}"))]


def load_model(name_or_folder: str | os.PathLike[str]) -> Model:
    """A built-in model, a folder or a hub name. `./fast` is the folder and `fast` the built-in."""
    from sightly.models.hub_models import fetch_model, is_hub_name

    if is_hub_name(name_or_folder):
        name_or_folder = fetch_model(os.fspath(name_or_folder))
    built_in = name_or_folder in (*BUILT_IN_NAMES, *EARLIER_NAMES)
    folder = (BUILT_IN / name_or_folder if built_in else Path(name_or_folder)).expanduser()
    path = folder / MANIFEST
    if not path.is_file():
        raise SightlyError(
            f"{name_or_folder} is no model: give {' or '.join(BUILT_IN_NAMES)}, "
            f"or a folder that holds a {MANIFEST}"
        )
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if fields.get("format_version") != FORMAT_VERSION:
            raise SightlyError(
                f"{path} has format version {fields.get('format_version')}, and this Sightly reads "
                f"version {FORMAT_VERSION}; upgrade Sightly"
            )
        return Model(folder.resolve(), msgspec.convert(fields, Manifest))
    except msgspec.DecodeError as error:
        raise SightlyError(f"{path} is damaged: {error}") from error
