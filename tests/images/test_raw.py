import io
import multiprocessing
import os
import struct
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from sightly.errors import ImageError
from sightly.images.decode import open_picture

pytest.importorskip("rawpy")

DNG_VERSION = (50706, "B", 4, (1, 4, 0, 0))
CAMERA = [
    (271, "s", 0, "Maker"),
    (272, "s", 0, "Model"),
    (50721, "2i", 9, [n for one in np.eye(3, dtype=int).flat for n in (one, 1)]),
    (50728, "2I", 3, (1, 1) * 3),
]
MOSAIC = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "I", 1, 65535)]


def corner_lit(width, height):
    picture = Image.new("L", (width, height), 30)
    picture.paste(220, (0, 0, width // 2, height // 2))
    return picture


def raw_file(preview_size, orientation=1, jpeg=False, marks=(DNG_VERSION,)):
    """A grey scene on the sensor, behind a red preview of it, laid out as cameras do."""
    red = ImageOps.colorize(corner_lit(*preview_size), "black", "red")
    tags = [*marks, *CAMERA, (274, "H", 1, orientation)]
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as tiff:
        first = {"subfiletype": 1, "subifds": 1, "extratags": tags, "metadata": None}
        if jpeg:
            strip, exif = io.BytesIO(), Image.Exif()
            exif[274] = orientation
            red.save(strip, "JPEG", exif=exif)
            layout = {"shape": (red.height, red.width, 3), "dtype": "u1", "rowsperstrip": 999}
            tiff.write(iter([strip.getvalue()]), compression="zlib", **layout, **first)
        else:
            tiff.write(np.asarray(red), **first)
        sensor = np.asarray(corner_lit(900, 600)).astype(np.uint16) * 257
        tiff.write(sensor, photometric="cfa", extratags=MOSAIC, metadata=None)
    if jpeg:  # tifffile alone would not write this compression
        file.seek(0)
        with tifffile.TiffFile(file) as tiff:
            tiff.pages.first.tags["Compression"].overwrite(7)
            tiff.pages.first.tags["PhotometricInterpretation"].overwrite(6)
    return file.getvalue()


def redness(picture):
    red, green, _ = np.asarray(picture).mean(axis=(0, 1))
    return red - green


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
@pytest.mark.parametrize(
    ("preview_size", "jpeg"), [((160, 120), False), ((750, 500), False), ((750, 500), True)]
)
def test_a_large_preview_is_used_and_a_thumbnail_is_not(preview_size, jpeg, orientation):
    picture = open_picture(raw_file(preview_size, orientation, jpeg), 200)
    assert (redness(picture) > 50) == (preview_size == (750, 500))
    assert min(picture.size) >= 200

    expected = corner_lit(90, 60)
    expected.getexif()[274] = orientation
    expected = ImageOps.exif_transpose(expected)
    assert picture.width / picture.height == pytest.approx(expected.width / expected.height, 0.02)
    lit = np.asarray(picture.resize(expected.size))[:, :, 0] > 170
    assert (lit == (np.asarray(expected) > 170)).mean() > 0.95


def test_raw_is_known_by_content_however_it_comes(tmp_path):
    data = raw_file((160, 120))
    expected = open_picture(data)
    assert expected.size == (900, 600)
    for name in ("shot.tif", "été.DNG", os.fsdecode(b"caf\xe9")):
        (tmp_path / name).write_bytes(data)
        assert np.array_equal(open_picture(tmp_path / name), expected)
    assert np.array_equal(open_picture(Image.open(io.BytesIO(data))), expected)


@pytest.mark.parametrize("preview_size", [(160, 120), (750, 500)])
def test_a_truncated_raw_is_refused(tmp_path, preview_size):
    data = raw_file(preview_size)[:-500_000]
    (tmp_path / "cut.dng").write_bytes(data)
    for source in (data, tmp_path / "cut.dng"):
        with pytest.raises(ImageError, match="truncated"):
            open_picture(source)


@pytest.mark.parametrize("marks", [(DNG_VERSION,), ()], ids=["DNG", "NEF"])
def test_without_the_extra_raw_names_it_and_gives_no_thumbnail(monkeypatch, marks):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(ImageError, match=r"pip install .*\[raw\]"):
        open_picture(raw_file((160, 120), marks=marks))


def test_a_cr2_is_not_taken_for_the_tiff_that_it_begins_with(monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    one_tag = b"\1\0" + struct.pack("<HHII", 256, 4, 1, 5184) + bytes(4)
    with pytest.raises(ImageError, match="camera RAW"):
        open_picture(b"II*\0\x10\0\0\0CR\2\0\x10\0\0\0" + one_tag)


def test_a_preview_that_rawpy_cannot_hand_over_is_developed_instead(monkeypatch):
    import rawpy

    class WithH265Preview(rawpy.RawPy):
        def extract_thumb(self):
            raise NotImplementedError("thumb type: 4")

    monkeypatch.setattr(rawpy, "RawPy", WithH265Preview)
    picture = open_picture(raw_file((750, 500)))
    assert picture.size == (900, 600)
    assert abs(redness(picture)) < 5


def test_a_forked_child_develops_what_its_parent_did():
    data = raw_file((16, 12))
    developed = open_picture(data)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(open_picture, [data]).get(60).tobytes() == developed.tobytes()
