import io
import math
import shutil
import struct
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from sightly.images.capture import Capture, read_capture

Tag = ExifTags.Base
NOON = datetime(2026, 6, 6, 12, 0, 1, tzinfo=UTC).timestamp()
EXPECTED = Capture(NOON + 0.25, "Mark II", "77", 0.01, pytest.approx(0), -1, True)
EXPOSURE = {
    Tag.DateTimeOriginal: "2026:06:06 12:00:01",
    Tag.SubsecTimeOriginal: "25",
    Tag.BodySerialNumber: "77",
    Tag.ExposureTime: 0.01,
    Tag.FNumber: 2.0,
    Tag.ISOSpeedRatings: 400,
    Tag.ExposureBiasValue: -1.0,
    Tag.ExposureMode: 2,
}


def block(tags, exposure=None):
    exif = Image.Exif()
    exif.endian = "<"
    exif.update(tags)
    if exposure:
        exif.get_ifd(ExifTags.IFD.Exif).update(exposure)
    return exif.tobytes()[6:]


def jpeg(exposure=EXPOSURE):
    file = io.BytesIO()
    exif = b"Exif\0\0" + block({Tag.Model: "Mark II"}, exposure)
    Image.new("RGB", (8, 8)).save(file, "JPEG", exif=exif)
    return file.getvalue()


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
def test_what_exiftool_writes_is_read_in_every_container(tmp_path):
    files = [tmp_path / f"a.{suffix}" for suffix in ("jpg", "png", "webp", "avif", "tif")]
    for file in files:
        Image.new("RGB", (8, 8)).save(file)
    files.append(Path(shutil.copy(Path(__file__).parent / "heif/turned.heic", tmp_path)))
    names = {Tag.BodySerialNumber: "SerialNumber", Tag.ISOSpeedRatings: "ISO"}
    names[Tag.ExposureBiasValue] = "ExposureCompensation"
    tags = [f"-EXIF:{names.get(tag, tag.name)}={value}" for tag, value in EXPOSURE.items()]
    subprocess.run(["exiftool", "-q", "-n", "-EXIF:Model=Mark II", *tags, *files], check=True)
    for file in files:
        assert read_capture(str(file)) == read_capture(file.read_bytes()) == EXPECTED, file


def test_raw_formats_that_are_no_plain_tiff():
    def box(name, content):
        return struct.pack(">I4s", 8 + len(content), name) + content

    tiff = block({Tag.Model: "Mark II"}, EXPOSURE)
    camera, exposure = box(b"CMT1", block({Tag.Model: "Mark II"})), box(b"CMT2", block(EXPOSURE))
    canon = box(b"ftyp", b"crx \0\0\0\1") + box(b"moov", camera + exposure)
    fujifilm = b"FUJIFILMCCD-RAW ".ljust(148, b"\0") + jpeg()
    for content in (canon, fujifilm, b"IIRO" + tiff[4:], b"IIU\0" + tiff[4:]):
        assert read_capture(content) == EXPECTED


@pytest.mark.parametrize("time", ["0000:00:00 00:00:00", "    :  :     :  :  ", "noon"])
def test_an_unset_clock_gives_no_time(time):
    assert read_capture(jpeg({Tag.DateTimeOriginal: time})) == Capture(model="Mark II")


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 250), st.binary(min_size=1, max_size=4))
def test_damage_never_raises(place, damage):
    content = jpeg()
    capture = read_capture(content[:place] + damage + content[place + len(damage) :])
    assert all(math.isfinite(each) for each in capture if isinstance(each, float))
