"""A checkpoint of an unfinished fit: tensors and a little JSON in one safetensors file."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from sightly.errors import SightlyError
from sightly.files import replacing

STATE_VERSION = 1


class State(NamedTuple):
    tensors: dict[str, dict[str, Tensor]]  # by part, such as "head"
    facts: dict[str, Any]


def save_state(path: Path, state: State) -> None:
    flat = {
        f"{part}/{name}": tensor.detach().cpu().contiguous()
        for part, tensors in state.tensors.items()
        for name, tensor in tensors.items()
    }
    with replacing(path) as partial:
        save_file(flat, partial, {"version": str(STATE_VERSION), "facts": json.dumps(state.facts)})


def load_state(path: Path) -> State | None:
    if not path.exists():
        return None
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata(), file.keys()
            if metadata["version"] != str(STATE_VERSION):
                raise SightlyError(f"a newer Sightly wrote {path}; upgrade Sightly")
            tensors: dict[str, dict[str, Tensor]] = {}
            for key in names:
                part, name = key.split("/", 1)
                tensors.setdefault(part, {})[name] = file.get_tensor(key).clone()
            return State(tensors, json.loads(metadata["facts"]))
    except SafetensorError as error:
        raise SightlyError(f"{path} is damaged ({error}); --overwrite starts afresh") from error
