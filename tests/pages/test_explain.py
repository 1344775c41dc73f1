import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from sightly import Scorer, SightlyError
from sightly.figures import check_target
from sightly.pages.explain import MARGIN, explain, overlay, query_maps


def test_the_overlay_is_brightest_over_the_patch_attended_to():
    weights = np.zeros((4, 4), dtype=np.float32)
    weights[0, 3] = 1
    lit = np.asarray(overlay(Image.new("RGB", (400, 100), "grey"), weights).convert("L"))
    row, column = np.unravel_index(lit.argmax(), lit.shape)
    assert row < 25
    assert column >= 300


def test_maps_are_one_cross_attention_or_the_mean_of_all():
    attention = np.random.default_rng(0).random((3, 2, 4, 4), dtype=np.float32)
    np.testing.assert_allclose(query_maps(attention, None)[1], attention[:, 1].sum(0) / 3, 1e-6)
    np.testing.assert_array_equal(query_maps(attention, 3), attention[2])
    with pytest.raises(SightlyError, match="from 1 to 3"):
        query_maps(attention, 0)
    with pytest.raises(SightlyError, match="no queries"):
        query_maps(attention[:0], None)


def test_the_command_draws_the_picture_upright_without_pytorch(tiny_model, tmp_path):
    sideways = Image.new("RGB", (200, 100), "blue")
    sideways.paste("red", (0, 0, 100, 100))
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways.save(tmp_path / "a.png", exif=exif)
    command = [sys.executable, "-X", "importtime", "-m", "sightly"]
    arguments = ["explain", "a.png", "-o", "out.png", "--model", tiny_model]
    run = subprocess.run([*command, *arguments], check=True, cwd=tmp_path, capture_output=True)
    assert b"torch" not in run.stderr.split()
    figure = Image.open(tmp_path / "out.png")
    assert figure.getpixel((MARGIN + 200, MARGIN + 20)) == (255, 0, 0)
    assert figure.getpixel((MARGIN + 20, MARGIN + 400)) == (0, 0, 255)


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000)])
def test_any_shape_gives_a_figure_of_a_usual_size(tiny_model, size):
    figure = explain(Scorer(tiny_model), Image.new("RGB", size, "green"))
    assert 250 < min(figure.size) <= max(figure.size) < 2000


def test_no_picture_is_replaced(tmp_path):
    (photo := tmp_path / "a.png").touch()
    with pytest.raises(SightlyError, match="give --overwrite"):
        check_target(photo, overwrite=False)
    with pytest.raises(SightlyError, match="the input itself"):
        check_target(photo, overwrite=True, source=photo)
