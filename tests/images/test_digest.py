import hashlib
import io
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from sightly.images.digest import content_digest, picture_digest

KINDS = ["jpg", "png", "webp", "tif", "avif", "heic", "jp2", "dng"]
needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")


def encoded(kind, seed=0, **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (48, 64, 3), np.uint8)
    file = io.BytesIO()
    if kind == "heic":
        pillow_heif.from_pillow(Image.fromarray(pixels)).save(file)
    elif kind == "dng":
        version = (50706, "B", 4, b"\1\4\0\0")
        tifffile.imwrite(file, pixels[..., 0], photometric="cfa", extratags=[version])
    else:
        Image.fromarray(pixels).save(file, Image.registered_extensions()[f".{kind}"], **options)
    return file.getvalue()


@needs_exiftool
def test_a_rating_and_keywords_leave_the_digest_alone(tmp_path):
    files = [tmp_path / f"a.{kind}" for kind in KINDS]
    for file, kind in zip(files, KINDS, strict=True):
        file.write_bytes(encoded(kind))
    tags = "-XMP:Rating=4", "-XMP:Subject=sea", "-EXIF:Artist=me", "-EXIF:GPSLatitude=50"
    subprocess.run(["exiftool", "-q", "-m", "-overwrite_original", *tags, *files], check=True)
    for file, kind in zip(files, KINDS, strict=True):
        assert file.read_bytes() != encoded(kind)
        assert picture_digest(file) == picture_digest(encoded(kind)), kind


def test_other_pictures_have_other_digests():
    kinds = [*KINDS, "gif", "bmp"]
    assert len({picture_digest(encoded(k, seed)) for k in kinds for seed in (0, 1)}) == 20


@pytest.mark.parametrize("kind", ["jpg", "png", "webp", "tif"])
def test_a_turn_or_a_profile_makes_another_picture_but_naming_srgb_does_not(kind):
    turned, upright = Image.Exif(), Image.Exif()
    turned[274], upright[274] = 6, 1
    srgb, lab = (
        ImageCms.ImageCmsProfile(ImageCms.createProfile(name)).tobytes() for name in ("sRGB", "LAB")
    )
    plain = picture_digest(encoded(kind))
    assert picture_digest(encoded(kind, exif=upright, icc_profile=srgb)) == plain
    assert picture_digest(encoded(kind, exif=turned)) != plain
    assert picture_digest(encoded(kind, icc_profile=lab)) != plain


def test_one_changed_pixel_of_a_large_tiff_is_noticed():
    pixels, digests = np.zeros((1500, 1500, 3), np.uint8), set()
    for pixels[700, 700, 0] in 0, 1:
        tifffile.imwrite(file := io.BytesIO(), pixels)
        digests.add(picture_digest(file.getvalue()))
    assert len(digests) == 2


@settings(max_examples=200)
@given(st.sampled_from(["jpg", "png", "webp", "tif", "avif", "dng"]), st.data())
def test_any_damaged_file_has_a_digest(kind, data):
    content = bytearray(SMALL[kind])
    for place in data.draw(st.lists(st.integers(4, 400), max_size=6)):
        content[place] = data.draw(st.sampled_from([0, 1, 127, 255]))
    assert len(picture_digest(bytes(content[: data.draw(st.integers(0, 2 * len(content)))]))) == 24


SMALL = {kind: encoded(kind) for kind in KINDS}


def test_stored_digests_never_change():
    heic = Path(__file__).parent / "heif/turned.heic"
    jpeg = b"\xff\xd8\xff\xfe\0\3a\xff\xdb\0\3b\xff\xdapicture\xff\xd9clip"
    assert [picture_digest(each) for each in (b"", jpeg, heic)] == [
        "tgvanuybi6mnqyabymsendkj",
        "o2td4t3wuzdwojcgxvtmxrsx",
        "lnnac5iz2p7bfn5y3h4qd7wd",
    ]


@given(st.integers(1, 3), st.integers(-4, 2), st.binary(max_size=8))
def test_a_jpeg_ends_at_its_first_end_marker_wherever_that_lies(blocks, shift, trailer):
    picture = b"\xff\xd8\xff\xda" + (b"\xd9\xff\0" * 70_000)[: blocks * 2**16 + shift] + b"\0"
    ended = picture_digest(picture + b"\xff\xd9" + trailer + b"\xff\xd9")
    assert ended == picture_digest(picture) != picture_digest(picture[:-1] + b"\1\xff\xd9")


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(OSError, match="no regular file"):
        picture_digest(tmp_path / "a.jpg")


def test_the_digest_of_training_files_is_the_start_of_sha256(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    assert content_digest(tmp_path / "a") == int(hashlib.sha256(b"abc").hexdigest()[:16], 16)
