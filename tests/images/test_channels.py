"""Depths, colour models and further channels of TIFF, PSD and JPEG XL."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms

from sightly.errors import ImageError
from sightly.images.decode import open_picture


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def widened(samples, depth):
    return samples if depth == 8 else samples.astype(np.uint16) * 257


@pytest.fixture
def mask():
    """Clear, half clear and solid."""
    return np.tile(np.repeat(np.array([0, 128, 255], np.uint8), 32), (64, 1))


def on_white(picture, mask):
    return Image.composite(picture, Image.new("RGB", picture.size, "white"), Image.fromarray(mask))


def lab_of(picture, depth):
    """By LittleCMS. Grey is at half the range of a and b."""
    srgb, lab = ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB")
    converted = ImageCms.buildTransform(srgb, lab, "RGB", "LAB").apply(picture)
    samples = np.dstack(converted.split())
    return samples if depth == 8 else samples * np.array([257, 256, 256], np.uint16)


@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_tiffs_further_channel_is_alpha_only_if_it_says_so(
    photo, tiff_of, mask, mode, planar, depth
):
    picture = photo().convert(mode)
    shown, photometric = picture.convert("RGB"), {"L": 1, "RGB": 2, "CMYK": 5}[mode]
    multiplied = np.rint(np.atleast_3d(picture) * (mask[:, :, None] / 255)).astype(np.uint8)
    for channels, kinds, expected in (
        ([picture, mask], [0], shown),
        ([picture, mask, mask], [0, 0], shown),
        ([picture, mask], [2], on_white(shown, mask)),
        ([multiplied, mask], [1], on_white(shown, mask)),
        ([picture, ~mask, mask], [0, 2], on_white(shown, mask)),
        ([multiplied, mask, ~mask], [1, 0], on_white(shown, mask)),
    ):
        samples = widened(np.dstack(channels), depth)
        data = tiff_of(
            np.moveaxis(samples, 2, 0) if planar else samples,
            photometric=photometric,
            planarconfig="separate" if planar else "contig",
            extrasamples=kinds,
            compression="zlib",
        )
        assert distance(open_picture(data), expected) < 0.3, kinds


@pytest.mark.parametrize("depth", [8, 16])
def test_lab_and_cmyk_tiffs_are_read(photo, tiff_of, depth):
    lab = lab_of(photo(), depth)
    signed = lab ^ np.array([0, 1 << depth - 1, 1 << depth - 1], lab.dtype)
    inks = widened(np.asarray(photo().convert("CMYK")), depth)
    assert distance(open_picture(tiff_of(signed, photometric="cielab")), photo()) < 0.7
    assert distance(open_picture(tiff_of(lab, photometric="icclab")), photo()) < 0.7
    assert np.array_equal(open_picture(tiff_of(inks, photometric="separated")), photo())


def test_a_deep_tiff_is_turned_and_may_have_any_compression(photo, tiff_of, written):
    samples = np.asarray(photo())
    turned = tiff_of(widened(samples, 16), extratags=[(274, "H", 1, 6)])
    assert np.array_equal(open_picture(turned), np.rot90(samples, -1))
    lzw = written(samples / np.float32(255), "tif", compression="lzw")
    assert np.array_equal(open_picture(lzw), samples)
    with pytest.raises(ImageError, match=r"^truncated TIFF"):
        open_picture(turned[:-9000])


def psd_of(samples, mode, version=1, packed=False, layers=0, resources=b"", palette=b""):
    """`layers` is their stated count, which is below zero if the composite has transparency."""
    samples = np.atleast_3d(samples)
    (height, width, channels), depth = samples.shape, 8 * samples.itemsize

    def counted(content, size=4 * version):
        return len(content).to_bytes(size) + content

    count = counted(struct.pack(">h2x", layers))
    section = count + bytes(4) if depth == 8 else counted(b"") + bytes(4) + b"8BIMLr16" + count
    planes = np.moveaxis(samples, 2, 0).astype(samples.dtype.newbyteorder(">"), order="C")
    rows = [row.tobytes() for plane in planes for row in plane]
    if packed:
        rows = [b"".join(b"\x1f" + r[at : at + 32] for at in range(0, len(r), 32)) for r in rows]
        rows.insert(0, b"".join(len(row).to_bytes(2 * version) for row in rows))
    header = struct.pack(">4sH6xHIIHH", b"8BPS", version, channels, height, width, depth, mode)
    sections = counted(palette, 4) + counted(resources, 4) + counted(section)
    return header + sections + packed.to_bytes(2) + b"".join(rows)


@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize(("version", "packed"), [(1, False), (1, True), (2, False), (2, True)])
def test_a_psds_composite_is_read(photo, mask, depth, version, packed):
    picture, grey = photo(), photo().convert("L")
    flat = on_white(picture, mask)
    for number, (channels, mode, layers, expected) in enumerate(
        (
            ([picture], 3, 0, picture),
            ([picture, mask], 3, 1, picture),
            ([flat, mask, ~mask], 3, -1, flat),
            ([picture, mask], 3, -1, flat),
            ([grey, mask], 1, 0, grey.convert("RGB")),
            ([~np.asarray(picture.convert("CMYK")), mask], 4, 2, picture),
        )
    ):
        data = psd_of(widened(np.dstack(channels), depth), mode, version, packed, layers)
        assert distance(open_picture(data), expected) < 0.3, number
    assert distance(open_picture(psd_of(lab_of(picture, depth), 9, version, packed)), picture) < 0.7
    with pytest.raises(ImageError, match=r"^truncated PSD"):
        open_picture(data[: len(data) // 2])


def test_other_psds_are_read_or_named(photo, mask):
    indexed = photo().quantize(256)
    palette = np.reshape(indexed.getpalette(), (256, 3)).astype(np.uint8).T.tobytes()
    assert np.array_equal(open_picture(psd_of(indexed, 2, palette=palette)), indexed.convert("RGB"))
    half_the_light = np.full((4, 4, 3), 0.5, np.float32)
    assert open_picture(psd_of(half_the_light, 3)).getpixel((0, 0)) == (188,) * 3

    selection = psd_of(np.dstack([photo(), mask]), 3, packed=True)
    assert np.array_equal(open_picture(Image.open(io.BytesIO(selection))), photo())
    no_composite = b"8BIM" + struct.pack(">HHIIBx", 1057, 0, 5, 1, 0)
    with pytest.raises(ImageError, match="no composite"):
        open_picture(psd_of(photo(), 3, resources=no_composite))


@pytest.mark.parametrize("depth", [8, 16])
def test_jpeg_xl_is_read(photo, written, mask, depth):
    picture, grey = photo(), photo().convert("L")
    for channels, expected in (
        ([picture], picture),
        ([grey], grey.convert("RGB")),
        ([picture, mask], on_white(picture, mask)),
    ):
        data = written(widened(np.dstack(channels), depth), "jxl")
        assert distance(open_picture(data), expected) < 0.1
    with pytest.raises(ImageError, match=r"^(damaged|truncated).* JPEG XL"):
        open_picture(data[: len(data) // 2])


def test_a_grey_jpeg_xl_may_be_transparent():
    by_cjxl = bytes.fromhex("ff0a0070b0282e04080810002c004b188b15c249c2e508b23f")
    assert open_picture(by_cjxl).convert("L").tobytes() == bytes([255, 40])


@pytest.mark.parametrize("size", [(96, 64), (64, 40), (601, 33), (33, 601)])
def test_a_jpeg_xls_size_is_checked_before_it_is_decoded(written, monkeypatch, size):
    data = written(np.zeros((*size[::-1], 3), np.uint8), "jxl")
    monkeypatch.setattr("sightly.images.limits.MAX_PIXELS", 100)
    monkeypatch.setattr("sightly.images.jxl.open_deep", None)
    with pytest.raises(ImageError, match=f"too large: {size[0]} x {size[1]} pixels"):
        open_picture(data)
