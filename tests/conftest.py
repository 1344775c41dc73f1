import io
import json
import os
import signal
import tarfile
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import ExifTags, Image, ImageDraw

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests leave the user's cache alone, unless one is named to save downloading again."""
    if "SIGHTLY_CACHE" not in os.environ:
        os.environ["SIGHTLY_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of a real SigLIP checkpoint with 3 blocks of width 32, randomly initialised."""
    # Unpacking what the functions below once made takes far less time than exporting anew.
    with tarfile.open(Path(__file__).parent / "released/version-1.tar.gz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("tiny"), filter="data")
    return folder / "encoder"


@pytest.fixture(scope="session")
def tiny_model(tiny_encoder):
    """The folder of an untrained model on `tiny_encoder`, with outputs score and quality."""
    path = tiny_encoder.parent / "model/model.json"
    manifest = json.loads(path.read_text())
    manifest["encoder"]["source"] = str(tiny_encoder)
    path.write_text(json.dumps(manifest))
    return path.parent


@pytest.fixture(scope="session")
def photo():
    def photo(seed, size=(720, 480)):
        """Overlapping discs of every size, which have the edges and spectrum of a photo."""
        random = np.random.default_rng(seed)
        tint = random.integers(50, 200, 3)
        picture = Image.new("RGB", size, tuple(tint))
        draw = ImageDraw.Draw(picture)
        for radius in np.geomspace(size[0] / 5, 4, 250):
            colour = tint + random.integers(-50, 50) + random.integers(-12, 12, 3)
            draw.circle(tuple(random.random(2) * size), radius, tuple(colour.clip(0, 255)))
        return picture

    return photo


@pytest.fixture(scope="session")
def jpeg():
    def jpeg(picture, second=None, camera="One", **tags):
        """As a camera saves it, `second` seconds after ten o'clock."""
        exif, file = Image.Exif(), io.BytesIO()
        if second is not None:
            exif[ExifTags.Base.Model] = camera
            taken = datetime(2026, 6, 6, 10) + timedelta(seconds=second)
            exif.get_ifd(ExifTags.IFD.Exif).update(
                {
                    ExifTags.Base.DateTimeOriginal: f"{taken:%Y:%m:%d %H:%M:%S}",
                    ExifTags.Base.SubsecTimeOriginal: f"{taken:%f}"[:2],
                    **{ExifTags.Base[name]: value for name, value in tags.items()},
                }
            )
        picture.save(file, "JPEG", quality=90, exif=exif)
        return file.getvalue()

    return jpeg


def make_tiny_encoder(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.SiglipVisionConfig(
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=3,
        num_attention_heads=2,
        image_size=32,
        patch_size=8,
    )
    transformers.SiglipVisionModel(config).save_pretrained(folder)
    transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def make_tiny_model(folder, encoder_folder):
    import torch

    from sightly.backends.prepared import calibrate
    from sightly.export.graphs import encoder_graph
    from sightly.export.packaging import write_model
    from sightly.models.manifest import HeadSpec, Manifest, Merge, OutputSpec, Reference
    from sightly.models.stored_encoder import StoredEncoder
    from sightly.network.head import Head
    from sightly.network.published import describe_encoder

    torch.manual_seed(0)
    encoder = describe_encoder(str(encoder_folder), [1, 3], merges=[Merge(after=2, keep=12)])
    spec = HeadSpec(reads=(1, 3), width=16, blocks=2, heads=2, feed_forward=32, cross_every=1)
    bins = tuple(map(float, range(1, 11)))
    outputs = (OutputSpec(name="score", bins=bins), OutputSpec(name="quality", bins=bins))
    head = Head(encoder, spec, outputs)
    for weight in head.parameters():
        if weight.dim() == 2:  # large enough for pictures to get clearly different scores
            torch.nn.init.normal_(weight, std=0.25)
    reference = Reference(description="the whole scale", quantiles=(1.0, 10.0))
    manifest = Manifest(encoder=encoder, head=spec, outputs=outputs, reference=reference)
    pictures = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)
    stored = StoredEncoder(encoder, encoder_graph(encoder))
    write_model(
        folder, manifest, head, [], replace(stored, calibration=calibrate(stored, pictures))
    )
    return folder
