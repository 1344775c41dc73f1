import io
import os
import re
import struct
import subprocess
import sys
import threading
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile

from sightly.errors import ImageError
from sightly.images.decode import load_pixels, open_picture
from sightly.images.limits import MAX_BYTES, MemoryBudget

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

END = b"\xff\xd9"
KINDS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "JPEG2000", "LZW", "HEIF"]


@pytest.fixture(scope="module")
def files(photo, encoded):
    return {
        **{kind: encoded(photo(), kind) for kind in KINDS[:-2]},
        "LZW": encoded(photo(), "TIFF", compression="tiff_lzw"),
        "HEIF": (Path(__file__).with_name("heif") / "turned.heic").read_bytes(),
    }


def with_stray_header_bytes(jpeg):
    return jpeg.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)


@pytest.mark.parametrize("lenient_pillow", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_is_refused(files, monkeypatch, kind, lenient_pillow):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_pillow)
    data = files[kind]
    assert open_picture(data).size == (96, 64)
    for share in (0.1, 0.5):
        with pytest.raises(ImageError, match=r"truncated|damaged"):
            open_picture(data[: int(len(data) * share)])
    with pytest.raises(
        ImageError, match="truncated|damaged" if kind == "JPEG2000" else "^truncated"
    ):
        open_picture(data[: int(len(data) * 0.95)])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("ending", [b"", END, bytes(50_000), bytes(50_000) + END], ids=len)
@pytest.mark.parametrize("size", [224, 16])
def test_a_jpeg_cut_short_is_refused_however_it_was_closed(photo, encoded, options, ending, size):
    data = encoded(photo(320, 240), "JPEG", **options)
    for cut in (int(len(data) * share) for share in (0.3, 0.6, 0.97)):
        # Cut exactly between two scans and closed, a progressive JPEG is a valid one.
        cut += 20 * data.startswith((b"\xff\xda", b"\xff\xc4"), cut)
        with pytest.raises(ImageError, match=r"^(truncated|damaged).* JPEG"):
            load_pixels(data[:cut] + ending, size, "bilinear")


@pytest.mark.parametrize("ending", [b"", END, bytes(50_000) + END], ids=len)
def test_a_harmless_fault_hides_no_cut(photo, encoded, ending):
    data = with_stray_header_bytes(encoded(photo(320, 240), "JPEG"))
    with pytest.raises(ImageError, match=r"^truncated JPEG"):
        open_picture(data[: len(data) // 2] + ending)


def test_a_jpeg_with_a_lost_block_is_refused(photo, encoded):
    data = encoded(photo(640, 480), "JPEG", quality=95)
    for start in range(8192, len(data) - 8192, 16384):
        with pytest.raises(ImageError, match="JPEG"):
            open_picture(data[:start] + bytes(4096) + data[start + 4096 :])


def test_a_whole_jpeg_is_read_despite_harmless_faults(photo, encoded):
    data = encoded(photo(320, 240), "JPEG")
    for odd in (
        data[:-2],
        data + b"a motion photo's video" * 50,
        data + bytes(9000),
        data[:-2] + bytes(9000) + END,
        data[:-2] + b"stray bytes" * 9 + END,
        with_stray_header_bytes(data),
        data.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00"),  # as some phones write
    ):
        assert odd != data
        for min_side in (None, 50):
            assert np.array_equal(open_picture(odd, min_side), open_picture(data, min_side))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.floats(0, 1))
def test_a_cut_anywhere_gives_an_error_or_all_but_the_last_rows(files, kind, share):
    data = files[kind]
    try:
        picture = open_picture(data[: int(len(data) * share)])
    except ImageError:
        return
    assert share > 0.95
    assert np.array_equal(np.asarray(picture)[:40], np.asarray(open_picture(data))[:40])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty file"),
        (b"BMW is a make of car", "not a picture"),
        (bytes(500), "zeros"),
        (b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "PostScript"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0", "video"),
    ],
)
def test_what_is_no_picture_is_named(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(ImageError, match=cause):
        open_picture(tmp_path / "a.jpg")


def test_paths_that_cannot_be_read_are_named(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    causes = {"gone.jpg": "No such file", "pipe.jpg": "no regular file", "": "folder", "\0": "null"}
    for name, cause in causes.items():
        with pytest.raises(ImageError, match=cause):
            open_picture(tmp_path / name)


def test_past_the_limits_a_file_is_refused_unread(files, tmp_path):
    png = files["PNG"]
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + png[24:29]
    huge_png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    huge_jpeg = files["JPEG"].replace(
        struct.pack(">HH", 64, 96), struct.pack(">HH", 20_000, 20_000)
    )
    for data in (huge_png, huge_jpeg):
        with pytest.raises(ImageError, match="20000 x 20000 pixels; the limit is 300 megapixels"):
            open_picture(data)

    with (tmp_path / "sparse.jpg").open("wb") as file:
        file.write(files["JPEG"])
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(ImageError, match="the limit is 2 GiB"):
        open_picture(tmp_path / "sparse.jpg")


@pytest.mark.parametrize(
    ("kind", "options"),
    [("JPEG", {}), ("PNG", {"compress_level": 1}), ("TIFF", {"compression": "packbits"})],
)
def test_a_200_megapixel_panorama_decodes(tmp_path, kind, options):
    Image.new("L", (40_000, 5_000), 90).save(tmp_path / "panorama", kind, **options)
    script = (
        "import sys; from PIL import Image; limit = Image.MAX_IMAGE_PIXELS;"
        "from sightly.images.decode import load_pixels;"
        "print(load_pixels(sys.argv[1], 224, 'bilinear').mean(), limit == Image.MAX_IMAGE_PIXELS)"
    )
    command = [sys.executable, "-W", "error", "-c", script, tmp_path / "panorama"]
    assert subprocess.check_output(command, text=True).split() == ["90.0", "True"]


def test_an_unloaded_pil_image_of_a_damaged_file_is_refused(files):
    for data in (files["JPEG"][:-300] + END, files["PNG"][:-300]):
        with pytest.raises(ImageError, match="truncated"):
            open_picture(Image.open(io.BytesIO(data)))


def test_threads_wait_for_memory_and_all_get_their_turn():
    budget, lock, start = MemoryBudget(100), threading.Lock(), threading.Barrier(8)
    held, totals = [], []

    def decode(size):
        start.wait()
        with budget.turn():
            budget.claim(1)
            budget.claim(size)
            with lock:
                held.append(size)
                totals.append(sum(held))
            threading.Event().wait(0.01)
            with lock:
                held.remove(size)

    threads = [threading.Thread(target=decode, args=(size,)) for size in [60] * 7 + [150]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(totals) == 8
    assert max(totals) <= 100 + 150


def segment(marker, content):
    return bytes([0xFF, marker]) + (2 + len(content)).to_bytes(2) + content


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_odd_jpeg_markers_and_trailers_change_nothing(photo, encoded, options):
    data = encoded(photo(320, 240), "JPEG", **options)
    clip = np.random.default_rng(0).bytes(50_000)
    trailers = [
        b"",
        b"\0\0\1\nImage_UTC_Data",
        clip,
        b"abc\xff\xd3" + clip,
        b"a" + data,
        b"\xff" * 9,
    ]
    odd = [data[:-2] + trailer for trailer in trailers] + [data + clip]
    for inserted in (
        segment(0xE0, b"JFIF\0"),
        segment(0xE0, b"JFIF\0\2\1\0\0\1\0\1\0\0"),
        segment(0xE1, b"Exif\0\0MM\0*\xff\xff\xff\xff"),
        segment(0xE2, b"ICC_PROFILE\0"),
        segment(0xE2, b"ICC_PROFILE\0\2\7nonsense"),
        segment(0xE2, b"MPF\0nonsense"),
        segment(0xED, b"Photoshop 3.0\08BIM\3\xed"),
        segment(0xEE, b"Adobe"),
        segment(0xFE, bytes(65_000)) * 40,
        b"\xff\xe5\0\0",
        b"\xff\xff\xff\x01\xff\xd8\xff\x4f",
    ):
        odd += [data[:2] + inserted + data[2:], data[:2] + inserted + data[2:-2] + trailers[1]]
    if not options.get("progressive"):
        odd += [file.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\0\0\0", 1) for file in odd]
    expected = open_picture(data, 100)
    for number, file in enumerate(odd):
        assert np.array_equal(open_picture(file, 100), expected), number


def test_large_or_faulty_png_metadata_changes_nothing(photo, png_of):
    samples = np.asarray(photo())
    large = zlib.compress(b'<x tiff:Orientation="3"/>' + b" " * 3_000_000)
    for chunk in (
        (b"zTXt", b"Comment\0\0" + large),
        (b"zTXt", b"Raw profile type exif\0\7nonsense"),
        (b"iTXt", b"XML:com.adobe.xmp\0"),
        (b"iCCP", b"name\0\0" + large),
        (b"iCCP", b"name"),
        (b"tEXt", b"a\0wrong checksum", 0),
        (b"pHYs", b"\1"),
        (b"sRGB", b""),
        (b"acTL", b"\0"),
        (b"eXIf", b"nonsense"),
    ):
        for data in (png_of(samples, chunk), png_of(samples, after=[chunk])):
            assert np.array_equal(open_picture(data), samples), chunk[0]
    turned = png_of(samples, (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + large))
    assert np.array_equal(open_picture(turned), samples[::-1, ::-1])


@pytest.mark.parametrize("kind", ["WEBP", "AVIF", "TIFF"])
def test_faulty_exif_stops_no_other_format(photo, encoded, kind):
    exif = Image.Exif()
    exif[0x8769] = {0x9003: "2020:01:01 00:00:00"}
    data = encoded(photo(), kind, exif=exif.tobytes())
    if kind == "TIFF":
        broken = re.sub(rb"(?s)(i\x87\x04\0\x01\0\0\0)....", b"\\1\xff\xff\xff\x7f", data)
    else:
        broken = data.replace(b"MM\0*\0\0\0\x08", b"MM\0*\x7f\xff\xff\xff")
    assert broken != data
    assert np.array_equal(open_picture(broken), open_picture(data))


@pytest.mark.parametrize("missing", [1, 5, 20, 40])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("JPEG", {"restart_marker_blocks": 1}),
        ("PNG", {}),
        ("WEBP", {"method": 0}),
        ("BMP", {}),
    ],
)
def test_a_file_that_lacks_its_last_bytes_is_read(photo, encoded, kind, options, missing):
    data = encoded(photo(320, 240), kind, **options)
    for min_side in (None, 50):
        whole, short = (np.asarray(open_picture(d, min_side), int) for d in (data, data[:-missing]))
        assert np.abs(whole - short).mean() < 0.2


@pytest.mark.parametrize("size", [(70_000_000, 1), (1, 300_001)])
def test_a_side_past_the_limit_is_refused_unread(files, size):
    header = b"IHDR" + struct.pack(">II", *size) + files["PNG"][24:29]
    data = files["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + files["PNG"][33:]
    with pytest.raises(ImageError, match="the limit is 300,000 a side"):
        load_pixels(data, 224, "bicubic")


def test_a_picture_that_would_take_too_much_memory_is_refused_unread():
    header = struct.pack(">4sH6xHIIHH", b"8BPS", 2, 4, 17_000, 17_000, 32, 3)
    with pytest.raises(ImageError, match="over 8 GiB"):
        open_picture(header + bytes(99))


@pytest.mark.parametrize("error", [MemoryError, OverflowError])
def test_a_failure_after_decoding_is_the_pictures_own(files, monkeypatch, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(Image.Image, "resize", fail)
    with pytest.raises(ImageError):
        load_pixels(files["JPEG"], 8, "bicubic")


@settings(max_examples=300)
@given(st.sampled_from(KINDS), st.lists(st.tuples(st.integers(0, 400), st.binary(max_size=2))))
def test_a_damaged_header_gives_pixels_or_an_image_error(files, kind, changes):
    data = bytearray(files[kind])
    for start, new in changes[:3]:
        data[start : start + len(new)] = new
    with pytest.MonkeyPatch.context() as patch, suppress(ImageError):
        patch.setattr("sightly.images.limits.MAX_PIXELS", 1_000_000)
        assert load_pixels(bytes(data), 8, "bicubic").shape == (8, 8, 3)
