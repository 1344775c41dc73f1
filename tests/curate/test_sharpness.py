import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from scipy.ndimage import uniform_filter1d

from sightly.curate.sharpness import detail_of, softness

SIZE = (1200, 800)


def clearly_softer(frames):
    return [each > 0 for each in softness(frames)]


def blurred(picture):
    return picture.filter(ImageFilter.GaussianBlur(2))


def shaken(picture):
    return Image.fromarray(uniform_filter1d(np.asarray(picture), 9, axis=1))


def on_subject(subject, background, box=(420, 200, 760, 560)):
    mask = Image.new("L", SIZE)
    ImageDraw.Draw(mask).ellipse(box, 255)
    return Image.composite(subject, background, mask)


def taken(picture, shift=0, noise=2, gain=1):
    pixels = np.asarray(picture.convert("L").crop((shift, shift, 1150 + shift, 750 + shift)))
    grain = np.random.default_rng(shift).normal(0, noise, pixels.shape)
    return detail_of(Image.fromarray((gain * pixels + grain).clip(0, 255).astype(np.uint8)))


@pytest.mark.parametrize("fault", [blurred, shaken])
def test_a_fault_is_found_on_the_whole_or_the_subject_whatever_the_noise(photo, fault):
    scene = photo(0, SIZE)
    frames = [
        taken(fault(scene), 30, noise=10),
        taken(on_subject(fault(scene), scene), 11, noise=8, gain=1.1),
        taken(scene),
        taken(on_subject(fault(scene), scene, (700, 300, 1000, 700)), 45),
    ]
    assert clearly_softer(frames) == [True, True, False, True]


def test_a_sharp_subject_beats_a_sharp_background(photo):
    scene = photo(1, SIZE)
    missed, hit = on_subject(blurred(scene), scene), on_subject(scene, blurred(scene))
    assert clearly_softer([taken(missed), taken(hit, 20)]) == [True, False]
    assert clearly_softer([taken(hit), taken(missed, 20)]) == [False, True]


def test_a_subject_is_followed_as_it_moves(photo):
    def frame(left, fault=lambda subject: subject):
        picture = blurred(photo(2, SIZE))
        picture.paste(fault(photo(3, (300, 400))), (left, 200))
        return taken(picture)

    assert clearly_softer([frame(250, shaken), frame(400), frame(560, blurred)]) == [1, 0, 1]


@pytest.mark.parametrize("seed", [4, 5, 7])
def test_shifts_noise_and_exposure_make_no_frame_softer(photo, seed):
    scene = photo(seed, SIZE)
    frames = [taken(scene), taken(scene, 23, noise=8), taken(scene, 50, gain=0.7)]
    assert clearly_softer(frames) == [False] * 3


@pytest.mark.parametrize("sizes", [[(1, 1), (1, 1)], [(900, 3), (40, 60)]])
def test_blank_and_tiny_frames_are_equal(sizes):
    assert clearly_softer([detail_of(Image.new("RGB", size)) for size in sizes]) == [False] * 2
