import io
import itertools
import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from sightly.images.colour import CodedSpace, to_srgb
from sightly.images.decode import load_pixels, open_picture

HEIF = Path(__file__).with_name("heif")

# The colorants that Apple's and Adobe's profiles state, under D50.
DISPLAY_P3 = ((0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841))
ADOBE_RGB = ((0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446))
SRGB = ((0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141))
SRGB_CURVE = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
D50 = (0.9642, 1, 0.8249)


def fixed(*numbers):
    return b"".join(struct.pack(">i", round(number * 65536)) for number in numbers)


def icc(kind, space, connection, tags):
    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(*D50), **tags}
    table, body = struct.pack(">I", len(tags)), b""
    for name, data in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(data))
        body += data
    size = struct.pack(">I", 128 + len(table) + len(body))
    head = size + bytes(4) + b"\2\x10\0\0" + kind + space + connection + bytes(12) + b"acsp"
    return (head.ljust(68, b"\0") + fixed(*D50)).ljust(128, b"\0") + table + body


def curve(*parameters):
    return (
        b"para" + bytes(4) + struct.pack(">HH", 3 * (len(parameters) > 1), 0) + fixed(*parameters)
    )


def rgb_profile(colorants, *parameters):
    tags = {}
    for channel, xyz in zip((b"r", b"g", b"b"), colorants, strict=True):
        tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + fixed(*xyz)
        tags[channel + b"TRC"] = curve(*parameters)
    return icc(b"mntr", b"RGB ", b"XYZ ", tags)


def press_profile():
    """A press on which every ink prints grey, unlike Pillow's plain conversion."""
    ramp = bytes(range(256))
    corners = itertools.product((0, 1), repeat=4)
    table = b"".join(bytes([255 - 60 * sum(inks), 128, 128]) for inks in corners)
    lut = b"mft1\0\0\0\0\4\3\2\0" + fixed(1, 0, 0, 0, 1, 0, 0, 0, 1) + ramp * 4 + table + ramp * 3
    return icc(b"prtr", b"CMYK", b"Lab ", {b"A2B0": lut})


def by_littlecms(image, profile):
    srgb = ImageCms.createProfile("sRGB")
    return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_profile_is_applied(encoded, kind):
    patch = Image.new("RGB", (16, 16), (200, 60, 60))
    data = encoded(patch, kind, icc_profile=rgb_profile(DISPLAY_P3, *SRGB_CURVE))
    # By the Display P3 matrix of CSS Color 4.
    assert open_picture(data).getpixel((8, 8)) == pytest.approx((217, 42, 52), abs=4)
    assert load_pixels(data, 4, "bilinear")[2, 2].tolist() == pytest.approx((217, 42, 52), abs=4)
    assert open_picture(open_picture(data)) == open_picture(data)


def test_grey_and_cmyk_profiles_are_applied(photo, encoded):
    linear = icc(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": curve(1)})
    half_the_light = encoded(Image.new("L", (4, 4), 128), "PNG", icc_profile=linear)
    assert open_picture(half_the_light).getpixel((0, 0)) == pytest.approx((188,) * 3, abs=1)

    inks = photo().convert("CMYK")
    expected = by_littlecms(inks, press_profile())
    assert distance(expected, inks.convert("RGB")) > 15
    for kind in ("TIFF", "JPEG"):
        data = encoded(inks, kind, icc_profile=press_profile())
        assert distance(open_picture(data), expected) < 3


def test_srgb_broken_and_unfitting_profiles_change_nothing(photo, encoded):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture = photo()
    assert to_srgb(picture, srgb) is picture
    for profile in (srgb, srgb[:200], b"nonsense", press_profile()):
        assert np.array_equal(open_picture(encoded(picture, "PNG", icc_profile=profile)), picture)


def test_adobe_rgb_from_a_camera_needs_no_profile(photo, encoded):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    data = encoded(photo(), "JPEG", exif=exif)
    stored = Image.open(io.BytesIO(data))
    expected = by_littlecms(stored, rgb_profile(ADOBE_RGB, 563 / 256))
    assert distance(open_picture(data), expected) < 0.5 < 3 < distance(stored, expected)


def test_coded_display_p3_agrees_with_its_profile(photo, encoded):
    expected = by_littlecms(photo(), rgb_profile(DISPLAY_P3, *SRGB_CURVE))
    assert distance(to_srgb(photo(), CodedSpace(12, 13)), expected) < 0.5

    avif = encoded(Image.new("RGB", (32, 32), (200, 60, 60)), "AVIF")
    assert b"nclx\0\1" in avif
    for source in (HEIF / "display-p3.heic", avif.replace(b"nclx\0\1", b"nclx\0\x0c")):
        assert open_picture(source).getpixel((10, 10)) == pytest.approx((217, 42, 52), abs=6)


@pytest.mark.parametrize(
    ("name", "transfer", "grey_card", "white"), [("pq", 16, 0.38, 0.58), ("hlg", 18, 0.38, 0.75)]
)
def test_hdr_reference_levels_look_as_they_would_in_srgb(name, transfer, grey_card, white):
    def shown(signal):
        patch = Image.new("RGB", (1, 1), (round(255 * signal),) * 3)
        return to_srgb(patch, CodedSpace(9, transfer)).getpixel((0, 0))[0]

    # The signal levels are those of ITU-R BT.2408, which puts a grey card at 26 of 203 nits.
    assert shown(grey_card) == pytest.approx(100, abs=3)
    assert 225 < shown(white) < shown(1)
    from_file = open_picture(HEIF / f"{name}.heic").getpixel((70, 50))[0]
    assert from_file == pytest.approx(shown(128 / 255), abs=4)


def linear(picture):
    signal = np.asarray(picture) / 255
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def sixteen_bits(unit):
    return np.rint(65535 * unit).astype(np.uint16)


def test_linear_samples_keep_their_shadows(photo, png_of, tiff_of, written):
    dark = photo().point(lambda value: value // 5)
    light = linear(dark).astype(np.float32)
    profile, grey = rgb_profile(SRGB, 1), icc(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": curve(1)})
    for number, source in enumerate(
        (
            tiff_of(light, photometric="rgb", iccprofile=profile),
            tiff_of(sixteen_bits(light), iccprofile=profile),
            png_of(sixteen_bits(light), (b"iCCP", b"a\0\0" + zlib.compress(profile))),
            png_of(sixteen_bits(light), (b"cICP", bytes([1, 8, 0, 1]))),
            png_of(sixteen_bits(light), (b"gAMA", (100_000).to_bytes(4)), (b"cHRM", bytes(32))),
            written(light, "exr"),
            written(light, "hdr"),
            written(light, "jxl", ICCProfile=profile),
        )
    ):
        assert distance(open_picture(source), dark) < 0.2, number
    red = tiff_of(light[:, :, 0], iccprofile=grey)
    assert np.array_equal(open_picture(red), dark.getchannel("R").convert("RGB"))


def test_a_linear_profiles_primaries_are_applied(tiff_of):
    light = linear(Image.new("RGB", (4, 4), (200, 60, 60))).astype(np.float32)
    data = tiff_of(light, photometric="rgb", iccprofile=rgb_profile(DISPLAY_P3, 1))
    assert open_picture(data).getpixel((0, 0)) == pytest.approx((217, 42, 52), abs=2)


@pytest.mark.parametrize("peak", [1.5, 4, 40, 255, 6e4, np.inf, np.nan])
def test_a_highlight_changes_nothing_else(photo, tiff_of, peak):
    samples = np.asarray(photo(), np.float32)
    tagged = {"photometric": "rgb", "iccprofile": rgb_profile(SRGB, 1)}
    for base, white, store in (
        (samples / 255, 1, np.asarray),
        (samples, 255, np.asarray),
        (samples / 255, 1, lambda lit: tiff_of(lit, photometric="rgb")),
        (linear(samples), 1, lambda lit: tiff_of(lit, **tagged)),
    ):
        lit = base.copy()
        lit[0, :9] = peak * white
        assert distance(np.asarray(open_picture(store(lit)))[1:], samples[1:]) < 0.1


def test_an_overshoot_does_not_darken_whole_numbers(photo):
    samples = np.asarray(photo(), int)
    samples[0, 0] = 300
    assert np.array_equal(open_picture(samples), samples.clip(0, 255))


def test_pq_is_converted_from_all_its_bits(photo, png_of):
    picture = photo().point(lambda value: value * 3 // 4)  # below where highlights are rolled off
    # From ITU-R BT.2087 and BT.2100.
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    power = (linear(picture) @ np.transpose(to_2020) * 203 / 10_000) ** (2610 / 16384)
    signal = sixteen_bits(((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32))
    code = bytes([9, 16, 0, 1])
    tagged = icc(b"mntr", b"RGB ", b"XYZ ", {b"cicp": b"cicp" + bytes(4) + code})
    for chunk in ((b"cICP", code), (b"iCCP", b"a\0\0" + zlib.compress(tagged))):
        assert distance(open_picture(png_of(signal, chunk)), picture) < 0.1
        assert distance(open_picture(png_of((signal >> 8).astype(np.uint8), chunk)), picture) < 3

    file = io.BytesIO()
    heif = pillow_heif.from_bytes("RGB;16", picture.size, signal.tobytes())
    space = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 0}
    heif.save(file, quality=-1, chroma=444, **space)
    assert distance(open_picture(file.getvalue()), picture) < 0.5
