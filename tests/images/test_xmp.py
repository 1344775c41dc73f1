import pillow_heif
import pytest
from PIL import ExifTags, Image

from sightly.images.xmp import REJECTED, read_user_rating


def packet(attributes="", elements=""):
    return f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
    <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
    <rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:s="urn:sightly:xmp:1/"
      xmlns:xmpDM="http://ns.adobe.com/xmp/1.0/DynamicMedia/"
      xmlns:digiKam="http://www.digikam.org/ns/1.0/" {attributes}>{elements}</rdf:Description>
    </rdf:RDF></x:xmpmeta>""".encode()


SIGHTLYS = 'xmp:Rating="4" s:WrittenRating="4"'


@pytest.mark.parametrize(
    ("flag", "value", "rating"),
    [
        ("xmpDM:pick", "-1", REJECTED),
        ("xmpDM:good", "false", REJECTED),
        ("xmpDM:good", "False", REJECTED),
        ("digiKam:PickLabel", "1", REJECTED),
        ("xmpDM:pick", "1", None),
        ("xmpDM:good", "true", None),
        ("digiKam:PickLabel", "3", None),
    ],
)
def test_a_flag_rejects_whatever_the_stars(tmp_path, flag, value, rating):
    for xmp in (
        packet(f'{SIGHTLYS} {flag}="{value}"'),
        packet(SIGHTLYS, f"<{flag}>{value}</{flag}>"),
    ):
        (tmp_path / "a.xmp").write_bytes(xmp)
        Image.new("RGB", (8, 8)).save(tmp_path / "b.jpg", xmp=xmp)
        assert [read_user_rating(tmp_path / name) for name in ("a.nef", "b.jpg")] == [rating] * 2


@pytest.mark.parametrize(("embedded", "rating"), [('xmp:Rating="4"', 4), (SIGHTLYS, None)])
def test_embedded_stars_are_the_users_unless_they_bear_the_mark(tmp_path, embedded, rating):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", xmp=packet(embedded))
    (tmp_path / "a.jpg.xmp").write_bytes(packet(SIGHTLYS))
    assert read_user_rating(tmp_path / "a.jpg") == rating


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
@pytest.mark.parametrize("stars", [0, 3])
def test_a_rating_in_exif_alone_is_found(tmp_path, suffix, stars):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[ExifTags.Base.Rating] = stars
    picture = Image.new("RGB", (64, 64))
    (pillow_heif.from_pillow(picture) if suffix == "heic" else picture).save(
        path, exif=exif.tobytes()
    )
    assert read_user_rating(path) == (stars or None)
