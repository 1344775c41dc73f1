"""The shipped models, on their real encoder."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from builtin.pictures import unseen_photos
from builtin.variants import DAMAGES, JUNK, branded, recompressed
from PIL import Image, ImageOps
from scipy.stats import spearmanr

from sightly import Scorer
from sightly.backends.onnx_runtime import CpuEncoder
from sightly.backends.pytorch import TorchNetwork
from sightly.images.decode import load_pixels, open_picture
from sightly.models.folder import BUILT_IN, BUILT_IN_NAMES, EARLIER_NAMES, load_model
from sightly.models.stored_encoder import StoredEncoder
from sightly.ratings.read import read_ratings
from sightly.training.encoders import FrozenEncoder

DATA = Path(__file__).parents[3] / "shared" / "data"
PICTURES = Path(__file__).parent / "pictures"
each_model = pytest.mark.parametrize("name", BUILT_IN_NAMES)
needs_data = pytest.mark.skipif(not DATA.exists(), reason="needs the rated images")
scorer = cache(lambda name: Scorer(name, device="cpu"))


def fractal(zoom=1.0):
    """Sharp, detailed and the same everywhere, which spares the repository a photo."""
    window = tuple(np.array([-0.75, 0.1] * 2) + zoom * np.array([-0.5, -0.4, 0.5, 0.4]))
    steps = ImageOps.equalize(Image.effect_mandelbrot((480, 384), window, 120))
    return ImageOps.colorize(steps, "midnightblue", "cornsilk", "orange")


@each_model
def test_it_fits_in_the_package(name):
    assert sum(file.stat().st_size for file in (BUILT_IN / name).iterdir()) < 25e6
    assert (BUILT_IN / name / "head.safetensors").stat().st_size < 14e6


@pytest.mark.parametrize(
    ("name", "fingerprint", "key"),
    [
        ("default-v1", "137a3a8806a06657", "ea815d5bbe44cc0dc9d9c68a"),
        ("fast-v1", "25547a2ddb1f2df0", "2be58187d6d3e903939ad9c3"),
    ],
)
def test_runs_begun_with_a_released_model_still_know_it(name, fingerprint, key):
    """Score files and training state hold these two, and resume only where they match."""
    model = load_model(name)
    assert (model.fingerprint, FrozenEncoder.of(model).key("pooled")) == (fingerprint, key)


@pytest.mark.parametrize("name", [*BUILT_IN_NAMES, *EARLIER_NAMES])
def test_known_pictures_keep_their_scores(name):
    """Another CPU's last bits change some roundings and merges, most in the earlier models."""
    expected = json.loads((PICTURES / "expected.json").read_text())[name]
    assert len(expected) == 4
    for file, scores in expected.items():
        result = scorer(name).score(PICTURES / file)
        found = {"score": result.score, "quality": result.quality}
        assert found == pytest.approx(scores, abs=0.3 if name in EARLIER_NAMES else 0.2), file


@each_model
def test_the_shipped_graphs_are_the_network(name):
    exact = Scorer(name, device="cpu", precision="fp32")
    preprocessing = exact.model.manifest.encoder.preprocessing
    pixels = load_pixels(fractal(), preprocessing.size, preprocessing.resample)
    in_torch = TorchNetwork(exact.model, "cpu", "fp32").predict(pixels[None])[0][0]
    np.testing.assert_allclose(exact.score(pixels).distribution, in_torch, atol=2e-3)
    assert scorer(name).score(pixels).score == pytest.approx(in_torch @ exact.bins, abs=0.15)


@each_model
def test_tokens_are_the_same_bits_in_any_batch_on_any_threads(name):
    encoder = CpuEncoder(StoredEncoder.of(scorer(name).model))
    size = encoder.spec.preprocessing.size
    pixels = np.stack([load_pixels(fractal(0.95**step), size, "bilinear") for step in range(40)])
    together = encoder.run(pixels, 2)
    for row, picture in enumerate(pixels):
        alone = encoder.run(picture[None], 1 if row % 8 else 16)
        for index in range(3):  # all but "pooled"
            np.testing.assert_array_equal(alone[index][0], together[index][row])


@each_model
def test_a_score_is_the_same_alone_and_among_others(name):
    pictures = [fractal(0.9**step) for step in range(24)]
    assert scorer(name).precision == "int8"
    together = [result.score for result in scorer(name).score_many(pictures)]
    assert together == pytest.approx([scorer(name).score(p).score for p in pictures], abs=1e-3)


@each_model
def test_damage_and_junk_score_low(name):
    random, whole = np.random.default_rng(0), scorer(name).score(fractal())
    for kind in ("blur", "shake", "compression"):
        damaged = scorer(name).score(DAMAGES[kind].apply(fractal(), 0.9, random))
        assert damaged.score < whole.score and damaged.quality < whole.quality
    for junk in JUNK.values():
        assert scorer(name).score(junk.make(fractal(), random)).percentile < 10


@needs_data
@each_model
def test_harmless_changes_hardly_move_a_score(name):
    photos = [open_picture(path) for path in unseen_photos(DATA)[3::32]]
    before, mirrored, saved = (
        np.array([result.score for result in scorer(name).score_many(map(change, photos))])
        for change in (
            Image.Image.copy,
            ImageOps.mirror,
            lambda photo: recompressed(ImageOps.scale(photo, 0.8), "JPEG", 85),
        )
    )
    assert np.abs(mirrored - before).mean() < 0.08
    assert np.abs(saved - before).mean() < 0.06
    numbered = sorted(DATA.glob("image-formats/*/Landscape_[1-8].jpg"))
    spread = np.ptp([result.score for result in scorer(name).score_many(numbered)])
    assert spread < (0.3 if name == "default" else 0.4)


@needs_data
@pytest.mark.parametrize(
    ("labels", "floors"),
    [
        ("oasis/test.csv", {"score": 0.77}),
        ("paintings/test.csv", {"score": 0.63}),
        ("generated/validation.csv", {"score": 0.62}),
        ("live/test.csv", {"score": 0.55, "quality": 0.85}),
    ],
)
def test_default_agrees_with_people_and_fast_nearly_as_well(labels, floors):
    ratings = read_ratings(DATA / labels)
    results = [list(scorer(name).score_many(ratings.images)) for name in ("default", "fast")]
    for output, floor in floors.items():
        default, fast = (
            spearmanr([getattr(r, output) for r in each], ratings.score.mean)[0] for each in results
        )
        assert default >= floor
        assert fast >= default - (0.06 if len(ratings) > 100 else 0.11)  # few are noisy


@needs_data
@each_model
def test_a_small_logo_costs_a_little(name):
    photos, random = list(map(open_picture, unseen_photos(DATA)[5::32])), np.random.default_rng(0)
    before, after = (
        np.array([result.score for result in scorer(name).score_many(each)])
        for each in (photos, [branded(photo, 0.5, random) for photo in photos])
    )
    assert 0.15 < np.mean(before - after) < 0.45


@needs_data
def test_fast_and_fp32_rank_unseen_photos_as_default_does():
    photos = [*unseen_photos(DATA)[1::8], *read_ratings(DATA / "oasis/test.csv").images[::3]]
    default, fast, exact = (
        [result.score for result in each.score_many(photos)]
        for each in (scorer("default"), scorer("fast"), Scorer(device="cpu", precision="fp32"))
    )
    assert spearmanr(default, fast)[0] >= 0.92
    assert spearmanr(default, exact)[0] >= 0.99
