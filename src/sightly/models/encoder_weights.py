"""A published encoder's weights, under the names that Sightly's network gives them."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError
from sightly.models.checkpoint import Checkpoint, CheckpointError
from sightly.models.hub import HubCheckpoint, hub_checkpoint, in_hub_cache
from sightly.models.manifest import EncoderSpec, Family

log = logging.getLogger(__name__)

Weights = Mapping[str, NDArray[np.float32]]

# Ours on the left. A name that ends in a dot stands for a weight and a bias; several names on
# the right are joined end to end.
_CLIP_BLOCK = {
    "attention_norm.": ["layer_norm1."],
    "qkv.": ["self_attn.q_proj.", "self_attn.k_proj.", "self_attn.v_proj."],
    "attention_out.": ["self_attn.out_proj."],
    "mlp_norm.": ["layer_norm2."],
    "mlp.up.": ["mlp.fc1."],
    "mlp.down.": ["mlp.fc2."],
}
_VIT_ATTENTION = {
    "qkv.": [f"attention.attention.{part}." for part in ("query", "key", "value")],
    "attention_out.": ["attention.output.dense."],
}
_BLOCKS: dict[Family, dict[str, list[str]]] = {
    "siglip": _CLIP_BLOCK,
    "clip": _CLIP_BLOCK,
    "blip2": _CLIP_BLOCK
    | {"qkv.": ["self_attn.qkv."], "attention_out.": ["self_attn.projection."]},
    "dinov2": _CLIP_BLOCK
    | _VIT_ATTENTION
    | {
        "attention_norm.": ["norm1."],
        "mlp_norm.": ["norm2."],
        "attention_gain": ["layer_scale1.lambda1"],
        "mlp_gain": ["layer_scale2.lambda1"],
    },
    "vit": _VIT_ATTENTION
    | {
        "attention_norm.": ["layernorm_before."],
        "mlp_norm.": ["layernorm_after."],
        "mlp.up.": ["intermediate.dense."],
        "mlp.down.": ["output.dense."],
    },
}
_VIT_STEM = {
    "patches.": ["embeddings.patch_embeddings.projection."],
    "positions": ["embeddings.position_embeddings"],
    "class_token": ["embeddings.cls_token"],
}
_STEMS: dict[Family, dict[str, list[str]]] = {
    "siglip": {
        "patches.": ["embeddings.patch_embedding."],
        "positions": ["embeddings.position_embedding.weight"],
    },
    "clip": {
        "patches.weight": ["embeddings.patch_embedding.weight"],
        "positions": ["embeddings.position_embedding.weight"],
        "class_token": ["embeddings.class_embedding"],
        "first_norm.": ["pre_layrnorm."],
    },
    "blip2": {
        "patches.": ["embeddings.patch_embedding."],
        "positions": ["embeddings.position_embedding"],
        "class_token": ["embeddings.class_embedding"],
    },
    "dinov2": _VIT_STEM,
    "vit": _VIT_STEM,
}
_POOLER = {
    "pooler.token_norm.": ["post_layernorm."],
    "pooler.probe": ["head.probe"],
    "pooler.qkv_weight": ["head.attention.in_proj_weight"],
    "pooler.qkv_bias": ["head.attention.in_proj_bias"],
    "pooler.attention_out.": ["head.attention.out_proj."],
    "pooler.mlp_norm.": ["head.layernorm."],
    "pooler.mlp.up.": ["head.mlp.fc1."],
    "pooler.mlp.down.": ["head.mlp.fc2."],
}
# What a checkpoint puts before those names, when the tower is part of a larger model.
_PREFIXES = ("vision_model.", "vit.", "dinov2.", "")


def published_names(spec: EncoderSpec) -> dict[str, list[str]]:
    blocks = "encoder.layer" if spec.family in ("dinov2", "vit") else "encoder.layers"
    names = _STEMS[spec.family] | (_POOLER if "pooled" in spec.layers else {})
    for index in range(spec.blocks_run):
        for ours, theirs in _BLOCKS[spec.family].items():
            names[f"blocks.{index}.{ours}"] = [f"{blocks}.{index}.{name}" for name in theirs]
    return {
        ours + ending: [name + ending for name in theirs]
        for ours, theirs in names.items()
        for ending in (("weight", "bias") if ours.endswith(".") else ("",))
    }


class EncoderWeights(Weights):
    """Reads a tensor each time it is asked for, so that a whole encoder is never held twice."""

    def __init__(self, spec: EncoderSpec, checkpoint: Checkpoint | None = None) -> None:
        """From `checkpoint`, or else from the source as it is. Nothing checks the digest."""
        self._width = spec.width
        checkpoint = checkpoint or hub_checkpoint(spec.source, spec.revision or "main")
        self.checkpoint = checkpoint
        spans, names = self.checkpoint.spans(), published_names(spec)
        prefix = next((p for p in _PREFIXES if p + names["positions"][0] in spans), "")
        try:
            self._spans = {
                ours: [spans[prefix + name] for name in theirs] for ours, theirs in names.items()
            }
        except KeyError as error:
            raise CheckpointError(
                f"{self.checkpoint} has no tensor {error}, so it is not the {spec.family} "
                f"encoder {spec.source}"
            ) from error
        self.checkpoint.prefetch(span for parts in self._spans.values() for span in parts)

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        tensor = np.concatenate([self.checkpoint.tensor(span) for span in self._spans[name]])
        if name == "patches.weight":
            return tensor.transpose(0, 2, 3, 1).reshape(len(tensor), -1)  # pixels come channel last
        if name in ("positions", "class_token", "pooler.probe"):
            return tensor.reshape(-1, self._width)
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    def __contains__(self, name: object) -> bool:
        return name in self._spans

    def save(self, path: Path, spec: EncoderSpec) -> None:
        """A checkpoint of the tensors that are run, as they were published."""
        names, header, start = published_names(spec), {}, 0
        for ours, spans in self._spans.items():
            for name, span in zip(names[ours], spans, strict=True):
                offsets = [start, start := start + span.length]
                header[name] = {"dtype": span.dtype, "shape": span.shape, "data_offsets": offsets}
        text = json.dumps(header).encode()
        with path.open("wb") as file:  # tensor by tensor, since all of them may take gigabytes
            file.write(len(text).to_bytes(8, "little") + text)
            for span in (span for spans in self._spans.values() for span in spans):
                file.write(self.checkpoint.read(span.file, span.start, span.length))

    def digest(self) -> str:
        spans = (span for name in sorted(self._spans) for span in self._spans[name])
        return _digest(map(self.checkpoint.tensor, spans))


def published_weights(spec: EncoderSpec, folder: Path | None) -> EncoderWeights:
    return _checked(spec, _in_folder(folder)) if folder else _found(spec)


def load_encoder_weights(
    spec: EncoderSpec, folder: Path | None = None, adapter: Weights | None = None
) -> Weights:
    """The weights that `spec` was made with: from `folder` if given, else from where they are."""
    weights = published_weights(spec, folder)
    if (adapter and adapter_digest(adapter)) != spec.adapter:
        raise SightlyError("the model's adapter is not the one that it was trained with")
    return {name: _adapted(name, weights, adapter) for name in weights} if adapter else weights


def adapter_digest(adapter: Weights) -> str:
    return _digest(adapter[name] for name in sorted(adapter))


def _adapted(name: str, weights: Weights, adapter: Weights) -> NDArray[np.float32]:
    """An adapter's NAME replaces a tensor, and NAME.left times NAME.right is added to one."""
    tensor = np.asarray(adapter[name] if name in adapter else weights[name], np.float32)
    if f"{name}.left" in adapter:
        tensor += np.matmul(adapter[f"{name}.left"], adapter[f"{name}.right"], dtype=np.float32)
    return tensor


def _digest(tensors: Iterable[NDArray[np.float32]]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.data)
    return digest.hexdigest()[:32]


def _found(spec: EncoderSpec) -> EncoderWeights:
    if named := os.environ.get("SIGHTLY_ENCODER"):
        try:
            return _checked(spec, _in_folder(Path(named)))
        except CheckpointError as error:  # One variable serves models on several encoders.
            log.warning("SIGHTLY_ENCODER is passed over: %s", error)
    if not spec.revision and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", spec.source):
        return _checked(spec, _in_folder(Path(spec.source)))
    revision = spec.revision or "main"
    for cached_revision in dict.fromkeys([revision, "main"]):  # most commits keep the weights
        if cached := in_hub_cache(spec.source, cached_revision):
            with suppress(CheckpointError):
                return _checked(spec, cached)
    hub = HubCheckpoint(spec.source, revision)
    try:
        return _checked(spec, hub)
    except CheckpointError:
        if not hub.forget_unchecked():
            raise
    log.warning("The cached weights of %s are damaged, and are fetched again.", spec.source)
    return _checked(spec, hub)


def _checked(spec: EncoderSpec, checkpoint: Checkpoint) -> EncoderWeights:
    weights = EncoderWeights(spec, checkpoint)
    if weights.digest() != spec.digest:
        raise CheckpointError(
            f"the weights in {checkpoint.folder} are not those of {spec.source} that this "
            "model was trained with"
        )
    return weights


def _in_folder(folder: Path) -> Checkpoint:
    if not folder.exists():
        raise SightlyError(
            f"the encoder folder {folder} does not exist; name it with --encoder DIR"
        )
    return Checkpoint(folder)
