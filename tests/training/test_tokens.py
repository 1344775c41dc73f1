import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec.structs import replace as with_fields
from PIL import Image

from sightly.backends.onnx_runtime import CpuEncoder
from sightly.models.encoder_weights import load_encoder_weights
from sightly.models.folder import load_model
from sightly.models.manifest import Merge
from sightly.network.encoder import Encoder
from sightly.training.encoders import FrozenEncoder
from sightly.training.tokens import TokenCache


@pytest.fixture
def encoder(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGHTLY_CACHE", str(tmp_path / "cache"))
    return FrozenEncoder.of(load_model(tiny_model))


@pytest.fixture
def encoded(monkeypatch):
    """Grows by one for each picture that the encoder sees."""
    runs, tokens = [], CpuEncoder.tokens
    monkeypatch.setattr(CpuEncoder, "tokens", lambda self, x: runs.extend(x) or tokens(self, x))
    return runs


def test_cached_tokens_are_the_networks_own(encoder, ratings):
    paths = list(ratings.images[:2])
    cache = TokenCache(replace(encoder, calibration=None), paths, flip=True)
    assert cache.fill() == {}
    pictures = [Image.open(paths[1]), Image.open(paths[0]).transpose(Image.FLIP_LEFT_RIGHT)]
    network = Encoder.frozen(encoder.spec, load_encoder_weights(encoder.spec))
    expected = network(torch.from_numpy(np.array(pictures)))
    for layer, wanted in zip(cache.read([1, 0], np.array([False, True])), expected, strict=True):
        np.testing.assert_allclose(layer, wanted, rtol=2e-3, atol=1e-3)


def test_the_path_for_gpus_gives_the_same_tokens(encoder, ratings):
    paths = list(ratings.images[:40])
    in_torch = TokenCache(replace(encoder, device="cpu:0"), paths, flip=True)
    assert in_torch.encoder.precision == "fp16"
    assert in_torch.fill() == {}
    exact = TokenCache(replace(encoder, calibration=None), paths)
    np.testing.assert_allclose(in_torch.read(range(40))[0], exact.read(range(40))[0], atol=0.02)


def test_the_encoder_runs_once_for_each_content_and_flip(encoder, ratings, encoded, tmp_path):
    TokenCache(encoder, list(ratings.images[:3]), flip=True).fill()
    assert len(encoded) == 6
    renamed = shutil.copy(ratings.images[0], tmp_path / "renamed.png")
    cache = TokenCache(encoder, [str(renamed), *ratings.images[1:3]], flip=True)
    assert cache.missing_bytes() == 0
    cache.fill()
    cache.read([0, 1, 2], np.array([True, False, True]))
    assert len(encoded) == 6
    shutil.copy(ratings.images[5], renamed)
    TokenCache(encoder, [str(renamed)]).fill()
    assert len(encoded) == 7


def test_a_key_follows_what_shapes_its_layer(encoder):
    def changed(**fields):
        return replace(encoder, spec=with_fields(encoder.spec, **fields))

    other_merge = changed(merges=(Merge(after=2, keep=10),))
    later = {n: r * (2 if n.startswith("blocks.2") else 1) for n, r in encoder.calibration.items()}
    for same_start in (other_merge, replace(encoder, calibration=later)):
        assert same_start.key(1) == encoder.key(1)
        assert same_start.key(3) != encoder.key(3)
    assert changed(layers=(1,)).key(1) == encoder.key(1)
    others = [
        replace(encoder, calibration=None),
        changed(digest="0" * 32),
        changed(
            preprocessing=with_fields(encoder.spec.preprocessing, resample="bilinear", size=24)
        ),
    ]
    assert len({each.key(1) for each in (encoder, *others)}) == 4


def test_a_calibration_is_made_once(encoder):
    plain = replace(encoder, calibration=None)
    first = plain.calibrated([np.full((32, 32, 3), 9, np.uint8)])
    second = plain.calibrated([np.full((32, 32, 3), 200, np.uint8)])
    assert first.key(3) == second.key(3) != plain.key(3)


def test_a_cut_or_deleted_file_is_made_again(encoder, ratings):
    cache = TokenCache(encoder, list(ratings.images[:2]))
    cache.fill()
    before = cache.read([0, 1])
    files = sorted(path for path in cache.root.rglob("*") if path.is_file())
    files[0].write_bytes(b"")
    files[-1].unlink()
    assert cache.missing_bytes() > 0
    for layer, wanted in zip(cache.read([0, 1]), before, strict=True):
        np.testing.assert_array_equal(layer, wanted)
    cache.fill()
    assert cache.missing_bytes() == 0


def test_unreadable_pictures_are_named_with_or_without_storing(encoder, ratings, tmp_path):
    (tmp_path / "text.jpg").write_text("no picture")
    paths = [ratings.images[0], *(str(tmp_path / name) for name in ("gone.jpg", "text.jpg", ""))]
    for store in (False, True):
        cache = TokenCache(encoder, paths)
        cache.store = store
        assert sorted(cache.fill()) == [1, 2, 3]
        assert any(cache.root.iterdir()) == store
