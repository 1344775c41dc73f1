"""A model folder on the Hugging Face hub, named OWNER/NAME or OWNER/NAME@REVISION."""

import json
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from sightly.errors import SightlyError
from sightly.models import folder as files
from sightly.models.hub import silence_hub_telemetry

_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(@.+)?", re.ASCII)


def is_hub_name(name: str | os.PathLike[str]) -> bool:
    """A `Path` never is, nor is a name whose first part is a folder here, so that a mistyped
    folder is not sent to the hub."""
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    return match is not None and not Path(match[1]).exists()


@cache  # so that one process sees one revision
def fetch_model(name: str) -> Path:
    """The folder in the hub client's cache, which also serves offline. Raises SightlyError."""
    from huggingface_hub import hf_hub_download

    silence_hub_telemetry()
    repository, _, revision = name.partition("@")

    def fetch(file: str, revision: str | None) -> Path:
        try:
            return Path(hf_hub_download(repository, file, revision=revision))
        except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
            raise SightlyError(
                f"{name} is no model: there is no such folder, and its {file} cannot be fetched "
                f"from the Hugging Face hub ({' '.join(str(error).split())})"
            ) from error

    folder = fetch(files.MANIFEST, revision or None).parent
    needed = [files.HEAD_WEIGHTS, files.HEAD_GRAPH, files.ENCODER_GRAPH, files.TRAINING_IMAGES]
    with suppress(ValueError, KeyError, TypeError):  # the loader says what is wrong with it
        manifest = json.loads((folder / files.MANIFEST).read_bytes())
        encoder = manifest["encoder"]
        needed += [files.ENCODER_WEIGHTS] * (encoder["source"] == files.ENCODER_WEIGHTS)
        needed += [files.ADAPTER] * bool(encoder.get("adapter"))
        needed += [files.CALIBRATION] * (manifest.get("int8_agreement") is not None)
    for file in needed:
        fetch(file, folder.name)
    if files.CALIBRATION not in needed:
        with suppress(SightlyError):
            fetch(files.CALIBRATION, folder.name)
    return folder
