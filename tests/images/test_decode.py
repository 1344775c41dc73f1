import io
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.ndimage import laplace

from sightly.errors import ImageError
from sightly.images import decode
from sightly.images.decode import load_pixels, open_picture
from sightly.images.stored import TRANSPOSITIONS
from sightly.sources.walk import find_pictures

SAMPLES = Path(__file__).parents[3] / "shared/data/image-formats"
HEIF = Path(__file__).with_name("heif")


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def exif_with(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("PNG", {}),
        ("WEBP", {"lossless": True, "method": 0}),
        ("BMP", {}),
        ("PPM", {}),
        ("JPEG2000", {}),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
        ("TIFF", {"big_tiff": True}),
    ],
)
def test_lossless_storage_gives_the_same_pixels(photo, encoded, tmp_path, kind, options):
    picture = photo(301, 203)
    data = encoded(picture, kind, **options)
    path = tmp_path / "misnamed.JPG"
    path.write_bytes(data)
    expected = load_pixels(np.asarray(picture), 32, "bilinear")
    with Image.open(path) as opened:
        for source in (path, str(path), data, opened, picture):
            assert np.array_equal(load_pixels(source, 32, "bilinear"), expected)
    assert open_picture(path).tobytes() == picture.tobytes()


@pytest.mark.parametrize("resample", ["bilinear", "bicubic"])
def test_a_small_picture_is_squashed_as_pillow_does(photo, resample):
    picture = photo(400, 320)
    expected = picture.resize((224, 224), Image.Resampling[resample.upper()])
    assert np.array_equal(load_pixels(picture, 224, resample), expected)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg_matches_pillow(photo, encoded, mode, progressive):
    data = encoded(photo().convert(mode), "JPEG", progressive=progressive)
    assert distance(open_picture(data), Image.open(io.BytesIO(data)).convert("RGB")) < 0.1


def test_reduced_jpeg_is_as_sharp_as_its_full_decode_or_a_downsized_copy(photo, encoded):
    data = encoded(photo(3001, 2003), "JPEG", quality=92)
    full = Image.open(io.BytesIO(data))
    reduced = load_pixels(data, 224, "bilinear")
    assert np.array_equal(load_pixels(full, 224, "bilinear"), reduced)
    assert distance(load_pixels(np.asarray(full), 224, "bilinear"), reduced) < 0.6

    def sharpness(pixels):
        return laplace(np.asarray(pixels, float).mean(axis=2)).std()

    downsized = ImageOps.contain(full, (512, 512))
    for other in (full, downsized):
        plain = other.resize((224, 224), Image.Resampling.BILINEAR)
        assert sharpness(reduced) == pytest.approx(sharpness(plain), rel=0.05)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 300), st.integers(1, 300), st.integers(8, 80))
def test_reduction_keeps_min_side_in_every_format(encoded, width, height, min_side):
    blank = Image.new("RGB", (width, height))
    size = open_picture(blank, min_side).size
    assert min(width, height, min_side) <= min(size) < 2 * min_side + 1
    assert open_picture(encoded(blank, "JPEG"), min_side).size == size


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "LZW", "AVIF"])
def test_orientation_is_applied_once(photo, encoded, kind, orientation):
    stored = photo()
    stored.info["exif"] = exif = exif_with(orientation).tobytes()
    upright = ImageOps.exif_transpose(stored)
    options = {"LZW": {"compression": "tiff_lzw"}, "AVIF": {"speed": 10}}.get(kind, {})
    if kind in ("TIFF", "LZW"):
        kind, exif = "TIFF", exif_with(orientation if 1 <= orientation <= 8 else 1)
    data = encoded(stored, kind, exif=exif, **options)
    loaded = Image.open(io.BytesIO(data))
    loaded.load()
    turned = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    for source in (data, Image.open(io.BytesIO(data)), loaded, turned, open_picture(data)):
        assert distance(open_picture(source), upright) < 12


def test_heif_rotation_is_applied_once():
    picture = open_picture(HEIF / "turned.heic")
    assert picture.size == (96, 64)
    assert picture.getpixel((20, 10)) == pytest.approx((200, 60, 60), abs=6)
    assert picture.getpixel((70, 10)) == pytest.approx((60, 160, 80), abs=6)


@pytest.mark.parametrize(("min_side", "factor"), [(None, 1), (60, 2), (30, 4), (9, 16)])
def test_a_heif_reduced_in_bands_is_the_whole_one_reduced(min_side, factor):
    noise, file = np.random.default_rng(0).integers(0, 256, (203, 141, 3), np.uint8), io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(noise)).save(file, quality=60)
    whole = pillow_heif.open_heif(file.getvalue()).to_pillow()
    np.testing.assert_array_equal(open_picture(file.getvalue(), min_side), whole.reduce(factor))


@pytest.mark.parametrize(("oversampling", "factor"), [(2.5, 1), (2.0, 2), (1.0, 4)])
def test_oversampling_says_how_far_a_picture_is_halved(oversampling, factor):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 80, 3), np.uint8))
    expected = noise.reduce(factor).resize((16, 16), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(load_pixels(noise, 16, "bicubic", oversampling), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("min_side", [None, 20])
def test_working_in_bands_changes_nothing(photo, monkeypatch, orientation, min_side):
    picture = photo(131, 93)
    picture.putalpha(photo(131, 93, seed=1).convert("L"))
    picture.info["exif"] = exif_with(orientation).tobytes()
    at_once = open_picture(picture, min_side)
    monkeypatch.setattr(decode, "_BAND_PIXELS", 1500)
    assert np.array_equal(open_picture(picture, min_side), at_once)


def test_broken_exif_is_ignored(photo, encoded):
    assert open_picture(encoded(photo(), "JPEG", exif=b"Exif\0\0nonsense")).size == (96, 64)


def test_every_depth_gives_the_same_pixels(photo, encoded, tiff_of):
    for samples in (np.asarray(photo()), np.asarray(photo().convert("L"))):
        deep, unit = samples.astype(np.uint16) * 257, samples / 255
        colours = {"photometric": "rgb" if samples.ndim == 3 else "minisblack"}
        sources = [deep, deep.astype(">u2"), unit, samples.astype(int), samples.astype(np.float32)]
        sources += [tiff_of(deep, **colours), tiff_of(deep, byteorder=">", **colours)]
        sources += [tiff_of(unit.astype(kind), **colours) for kind in ("f2", "f4", "f8")]
        sources += [tiff_of(unit.astype("f4"), compression="zlib", **colours)]
        if samples.ndim == 2:
            sources += [encoded(Image.fromarray(deep), kind) for kind in ("PNG", "PPM")]
            sources += [Image.fromarray(deep), Image.fromarray(unit), samples[:, :, None]]
            sources += [tiff_of(~deep, photometric="miniswhite")]
        else:
            sources += [tiff_of(np.moveaxis(deep, 2, 0), planarconfig="separate", **colours)]
        expected = Image.fromarray(samples).convert("RGB")
        for number, source in enumerate(sources):
            assert np.array_equal(open_picture(source), expected), number


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((5, 20, 20), np.uint8), "shape"),
        (np.zeros(5), "shape"),
        (np.zeros((0, 5, 3), np.uint8), "empty"),
        (np.full((4, 4), np.nan), "range"),
        (np.linspace(-1, 1, 16).reshape(4, 4), "range"),
        (np.full((4, 4), 5.0), "range"),
        (np.full((4, 4), "a"), "array of"),
        (None, "NoneType"),
    ],
)
def test_an_unclear_array_is_refused(array, cause):
    with pytest.raises(ImageError, match=cause):
        open_picture(array)


def test_transparency_is_laid_on_white(encoded, tiff_of):
    def halves(mode, clear, solid):
        image = Image.new(mode, (8, 8), clear)
        image.paste(Image.new(mode, (4, 8), solid), (4, 0))
        return image

    rgba = halves("RGBA", (255, 0, 0, 0), (40, 40, 40, 255))
    palette = halves("P", 0, 1)
    palette.putpalette([255, 0, 0, 40, 40, 40])
    grey = halves("LA", (0, 0), (40, 255))
    deep = np.asarray(grey).astype(np.uint16) * 257
    for source in (
        np.asarray(rgba),
        rgba.convert("RGBa"),
        encoded(rgba, "WEBP", lossless=True),
        encoded(grey, "PNG"),
        encoded(palette, "GIF", transparency=0),
        encoded(halves("RGB", (1, 2, 3), (40, 40, 40)), "PNG", transparency=(1, 2, 3)),
        encoded(halves("I;16", 7, 40 * 257), "PNG", transparency=7),
        tiff_of(deep, photometric="minisblack", extrasamples=["unassalpha"]),
    ):
        assert np.array_equal(open_picture(source), halves("RGB", "white", (40, 40, 40)))
    assert open_picture(Image.new("RGBA", (1, 1), (0, 0, 0, 51))).getpixel((0, 0)) == (204,) * 3


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF", "TIFF", "MPO"])
def test_an_animation_gives_its_first_frame(encoded, kind):
    first, second = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    data = encoded(first, kind, save_all=True, append_images=[second])
    assert distance(open_picture(data), first) < 3


def test_a_tiff_that_opens_with_a_thumbnail_gives_its_picture(photo):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as tiff:
        tiff.write(np.asarray(photo(12, 8)), subfiletype=1)
        tiff.write(np.asarray(photo()))
    assert np.array_equal(open_picture(file.getvalue()), photo())


def test_the_callers_image_is_left_as_it_was(photo, encoded):
    data = encoded(photo(800, 600), "JPEG", exif=exif_with(6))
    image = Image.open(io.BytesIO(data))
    load_pixels(image, 32, "bilinear")
    assert image.getexif()[274] == 6
    assert np.array_equal(image, Image.open(io.BytesIO(data)))

    plain = photo()
    plain.info["note"] = "kept"
    open_picture(plain).paste("red", (0, 0, 9, 9))
    assert plain.info == {"note": "kept"}
    assert np.array_equal(plain, photo())


def test_one_unloaded_image_may_go_to_many_threads(photo, encoded):
    picture = photo(600, 400)
    image = Image.open(io.BytesIO(encoded(picture, "PNG", compress_level=1)))
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(each, picture) for each in pool.map(open_picture, [image] * 8))


def test_a_jpeg_loads_no_other_decoder(photo, tmp_path):
    photo().save(tmp_path / "a.jpg")
    script = (
        "import sys; from sightly.images.decode import open_picture; open_picture(sys.argv[1]);"
        "print(*[m for m in sys.modules if m in ('rawpy', 'pillow_heif', 'OpenImageIO')"
        " or 'Eps' in m])"
    )
    command = [sys.executable, "-c", script, tmp_path / "a.jpg"]
    assert subprocess.check_output(command, text=True).strip() == ""


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the sample files")
def test_every_sample_decodes():
    paths = list(find_pictures([SAMPLES]))
    assert len(paths) == 225
    for path in paths:
        assert load_pixels(path, 32, "bilinear").shape == (32, 32, 3)
    upright = load_pixels(SAMPLES / "exif-orientation-examples/Landscape_1.jpg", 32, "bilinear")
    for path in SAMPLES.glob("exif-orientation-examples/Landscape_*.jpg"):
        assert distance(load_pixels(path, 32, "bilinear"), upright) < 1


def test_white_content_on_transparency_stays_visible(encoded):
    shape = Image.new("L", (90, 60))
    shape.paste(255, (20, 10, 50, 40))
    for colour in ("white", "#f4f4f0"):
        logo = Image.new("RGBA", shape.size, colour)
        logo.putalpha(shape)
        for source in (logo.convert("LA"), encoded(logo, "PNG"), encoded(logo, "GIF")):
            seen = np.asarray(open_picture(source).convert("L"))
            assert np.array_equal(seen > 150, np.asarray(shape) > 0)
    page = Image.new("RGBA", (90, 60), "white")
    page.putpixel((0, 0), (0, 0, 0, 0))
    assert np.min(open_picture(page)) == 255


def test_a_bmp_whose_fourth_byte_is_unused_is_opaque(photo):
    header = struct.pack(
        "<IiiHHI20x4I52x", 108, 96, -64, 1, 32, 3, *(255 << s for s in (16, 8, 0, 24))
    )
    pixels = np.dstack([np.asarray(photo())[:, :, ::-1], np.zeros((64, 96), np.uint8)]).tobytes()
    data = b"BM" + struct.pack("<I4xI", 122 + len(pixels), 122) + header + pixels
    assert np.array_equal(open_picture(data), photo())


def exif_with_thumbnail(orientation, jpeg):
    first = struct.pack("<HHHIII", 1, 274, 3, 1, orientation, 26)
    second = struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, len(jpeg), 0)
    return b"Exif\0\0II*\0\x08\0\0\0" + first + second + jpeg


@pytest.mark.parametrize(
    ("evidence", "size", "orientation"),
    [
        *(("thumbnail", (64, 96), orientation) for orientation in range(2, 9)),
        ("size", (64, 96), 6),
        ("size", (96, 64), 8),
        ("none", (96, 64), 6),
        ("none", (96, 64), 8),
    ],
)
def test_an_image_that_its_user_turned_is_not_turned_again(
    photo, encoded, evidence, size, orientation
):
    stored, exif = photo(*size), exif_with(orientation)
    if evidence == "thumbnail":
        exif = exif_with_thumbnail(orientation, encoded(stored.reduce(2), "JPEG"))
    elif evidence == "size":
        exif[0x8769] = {0xA002: size[0], 0xA003: size[1]}
    opened = Image.open(io.BytesIO(encoded(stored, "JPEG", exif=exif)))
    upright = ImageOps.exif_transpose(opened)
    by_hand = opened.transpose(TRANSPOSITIONS[orientation])
    for source in (by_hand, by_hand.convert("RGB"), opened.convert("RGB"), opened.copy()):
        assert np.array_equal(open_picture(source), upright)


def heif_with_preview(photo, long_side, **options):
    picture, file = photo(384, 256).resize((1536, 1024)), io.BytesIO()
    settings = {"quality": 70, "enc_params": {"preset": "ultrafast"}, **options}
    pillow_heif.from_pillow(picture).save(file, thumbnails=[long_side], **settings)
    return file


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_heif_preview_is_used_only_if_it_is_large_enough(photo, orientation):
    file = heif_with_preview(photo, 1200, exif=exif_with(orientation).tobytes())
    whole = open_picture(file.getvalue())
    assert whole.size == ((1536, 1024) if orientation == 1 else (1024, 1536))
    assert sorted(open_picture(file.getvalue(), 400).size) == [400, 600]  # the preview, halved
    assert sorted(open_picture(file.getvalue(), 401).size) == [512, 768]
    assert open_picture(heif_with_preview(photo, 1152).getvalue(), 48).size == (96, 64)
    resize = SimpleNamespace(size=16, resample="bicubic", oversampling=2.5)
    pixels, *size = decode.decode(file.getvalue(), resize)
    assert tuple(size) == whole.size
    assert distance(pixels, decode.pixels_of(whole, resize)) < 2


def test_a_heif_preview_of_another_shape_is_not_used(photo):
    file = heif_with_preview(photo, 1200)
    stated = b"ispe\0\0\0\0" + struct.pack(">II", 1200, 800)
    assert stated in file.getvalue()
    square = file.getvalue().replace(stated, stated[:8] + struct.pack(">II", 800, 800))
    assert open_picture(square, 48).size == (96, 64)
