"""What transformers knows of a published encoder, as an `EncoderSpec`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from sightly.errors import SightlyError
from sightly.models.checkpoint import Checkpoint
from sightly.models.encoder_weights import EncoderWeights
from sightly.models.hub import silence_hub_telemetry
from sightly.models.manifest import EncoderSpec, Family, Layer, Merge, Preprocessing

FAMILIES: dict[str, Family] = {
    "siglip_vision_model": "siglip",
    "clip_vision_model": "clip",
    "blip_2_vision_model": "blip2",
    "dinov2": "dinov2",
    "vit": "vit",
}
ACTIVATIONS: dict[str, Literal["gelu", "gelu_tanh", "quick_gelu"]] = {
    "gelu": "gelu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
}
RESAMPLING: dict[int, Literal["bilinear", "bicubic"]] = {2: "bilinear", 3: "bicubic"}
CONFIG = "config.json"
# transformers 5 saves a whole processor's settings in the second, under "image_processor".
PROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")
SUPPORTED = "those are SigLIP, CLIP, BLIP-2's EVA-g, DINOv2 up to large, and plain ViT"


def describe_encoder(
    source: str,
    layers: Sequence[Layer],
    *,
    revision: str | None = None,
    size: int | None = None,
    merges: Sequence[Merge] = (),
    folder: Path | None = None,
) -> EncoderSpec:
    """Describe the encoder at a hub name or folder, fetching the weights that `layers` need.

    Layers below zero count from the end: -2 is the paper's second-last. `folder` is a copy of
    what the hub holds under that name. Nothing vouches for its commit, so none is recorded.
    """
    if Path(source).is_dir():
        folder = Path(source)
        source = str(folder.resolve())
    if folder and not folder.is_dir():
        raise SightlyError(f"the encoder folder {folder} does not exist")
    if folder and (Path(source).is_dir() or (folder / CONFIG).exists()):
        settings = folder
    else:
        settings = _fetch_settings(source, revision)
    config, family = _vision_config(settings, source)
    processor = _processor_config(settings, source, is_fetched=settings != folder)
    spec = EncoderSpec(
        source=source,
        revision=None if folder else settings.name,
        digest="",
        family=family,
        width=config.hidden_size,
        depth=config.num_hidden_layers,
        heads=config.num_attention_heads,
        feed_forward=(
            int(config.hidden_size * config.mlp_ratio)
            if family == "dinov2"
            else config.intermediate_size
        ),
        activation=ACTIVATIONS[config.hidden_act],
        eps=config.layer_norm_eps,
        patch=config.patch_size,
        trained_size=config.image_size,
        preprocessing=_preprocessing(processor, source, size),
        layers=(),
        merges=tuple(merges),
    )
    spec = replace(spec, layers=tuple(dict.fromkeys(number_layers(spec, layers))))
    _check(spec)
    checkpoint = Checkpoint(folder) if folder else None
    return replace(spec, digest=EncoderWeights(spec, checkpoint).digest())


def number_layers(encoder: EncoderSpec, layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """`layers`, with those below zero counted from the encoder's end."""
    # BLIP-2 publishes EVA-g without its last block.
    depth = encoder.depth + 1 if encoder.family == "blip2" else encoder.depth
    return tuple(n + depth + 1 if isinstance(n, int) and n < 0 else n for n in layers)


def _fetch_settings(source: str, revision: str | None) -> Path:
    """The folder in the hub client's cache, which is named after the commit."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    silence_hub_telemetry()
    try:
        folder = Path(hf_hub_download(source, CONFIG, revision=revision)).parent
    except RemoteEntryNotFoundError as error:
        raise SightlyError(
            f"{source} has no {CONFIG}, so it is not an encoder that Sightly runs: {SUPPORTED}"
        ) from error
    except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
        raise SightlyError(
            f"the encoder {source} is no folder and cannot be fetched from the Hugging Face hub: "
            f"{error}"
        ) from error
    return folder


def _vision_config(folder: Path, source: str) -> tuple[Any, Family]:
    from transformers import AutoConfig, logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it warns about the text tower, which is never used
    try:
        whole = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except OSError as error:
        raise SightlyError(f"cannot read the configuration of {source}: {error}") from error
    except (ValueError, ImportError) as error:  # a kind that transformers itself does not know
        raise SightlyError(f"{source} is not an encoder that Sightly runs: {SUPPORTED}") from error
    finally:
        logging.set_verbosity(verbosity)
    config = getattr(whole, "vision_config", whole)
    if (
        config.model_type not in FAMILIES
        or config.hidden_act not in ACTIVATIONS
        or getattr(config, "use_swiglu_ffn", False)
    ):
        raise SightlyError(
            f"{source} ({config.model_type}) is not an encoder that Sightly runs: {SUPPORTED}"
        )
    return config, FAMILIES[config.model_type]


def _processor_config(folder: Path, source: str, is_fetched: bool) -> Path:
    from huggingface_hub import hf_hub_download

    for file in PROCESSOR_CONFIGS:
        if is_fetched:
            with suppress(Exception):  # the hub client's errors vary by version
                hf_hub_download(source, file, revision=folder.name)
        if (folder / file).exists():
            return folder / file
    raise SightlyError(f"cannot get {' or '.join(PROCESSOR_CONFIGS)} of {source}")


def _preprocessing(file: Path, source: str, size: int | None) -> Preprocessing:
    try:
        settings = json.loads(file.read_bytes())
        settings = settings.get("image_processor", settings)
        # Where the encoder would crop, the picture is squashed to the size of the crop.
        side = settings["crop_size"] if settings.get("do_center_crop") else settings["size"]
        return Preprocessing(
            size=size or (side if isinstance(side, int) else max(filter(None, side.values()))),
            resample=RESAMPLING[settings.get("resample", 2)],
            mean=tuple(settings["image_mean"]),
            std=tuple(settings["image_std"]),
        )
    except (OSError, ValueError, KeyError) as error:
        raise SightlyError(f"cannot read {file.name} of {source}: {error}") from error


def _check(spec: EncoderSpec) -> None:
    for layer in spec.layers:
        if not (spec.family == "siglip" if layer == "pooled" else 1 <= layer <= spec.depth):
            raise SightlyError(
                f"{spec.source} has no layer {layer}: its layers are 1 to {spec.depth}, "
                "and only SigLIP has 'pooled'"
            )
    if [merge.after for merge in spec.merges] != sorted({merge.after for merge in spec.merges}):
        raise SightlyError("merges must be in order, and at most one after each block")
    for merge in spec.merges:
        before = spec.token_count(merge.after)
        fewest = before // 2 + spec.class_tokens
        if merge.after > spec.blocks_run or not fewest <= merge.keep < before:
            raise SightlyError(
                f"the merge after block {merge.after} must follow a block that is run "
                f"(1 to {spec.blocks_run}) and keep {fewest} to {before - 1} tokens"
            )
