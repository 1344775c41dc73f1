import csv
import json
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from sightly.cli.app import app
from sightly.curate.stars import parse_thresholds, stars_of
from sightly.errors import SightlyError
from sightly.images.xmp import read_user_rating
from sightly.names import cell_of

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")

EDITED = """<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="An editor">
 <!-- kept -->
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" xmlns:xap="http://ns.adobe.com/xap/1.0/"
    xmlns:dc="http://purl.org/dc/elements/1.1/"
    xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/"
    xap:Label="Red" crs:Exposure2012="+0.35" {attribute}>
   {element}
   <dc:subject><rdf:Bag><rdf:li>café &amp; &lt;b&gt;</rdf:li><rdf:li>sea</rdf:li></rdf:Bag>
   </dc:subject>
   <crs:Look><rdf:Description crs:Name="Vivid" crs:Amount="1"/></crs:Look>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
"""
SIGNED = {"XMP-xmpMM:History": [{"Action": "saved", "SoftwareAgent": "Sightly"}]}
UNSIGNED = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
 <rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:sightly="urn:sightly:xmp:1/"
  rdf:about="" xmp:Rating="3" sightly:WrittenRating="3"/>
 </rdf:RDF>
</x:xmpmeta>"""


def edited(attribute="", element=""):
    return EDITED.format(attribute=attribute, element=element).encode()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def library(scores):
    with Path("scores.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("path", "score"), *((cell_of(n), s) for n, s in scores.items())]
        )
    for name in scores:
        if not Path(name).exists():
            Image.new("RGB", (8, 8)).save(name, "PNG" if name.endswith("png") else "JPEG")


def stars(*arguments, status=0):
    command = ["stars", "scores.csv", "--thresholds", "2,3,4,5", *arguments]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def files(pattern="*"):
    return {path.name: path.read_bytes() for path in Path().glob(pattern)}


def tags_of(sidecar):
    command = ["exiftool", "-json", "-G1", "-a", "-struct", "-XMP:all", "-Warning", "-"]
    return json.loads(subprocess.check_output(command, input=Path(sidecar).read_bytes()))[0]


def set_with_exiftool(path, *assignments):
    subprocess.run(["exiftool", "-q", "-overwrite_original", *assignments, path], check=True)


def test_stars_by_rank():
    assert Counter(stars_of(range(100))) == {1: 10, 2: 20, 3: 40, 4: 20, 5: 10}
    assert stars_of([5.1, 5.5, 5.2, 5.4, 5.3]) == [1, 5, 2, 4, 3]
    assert stars_of([7, 7, 7]) == [3, 3, 3]
    assert stars_of([]) == []


@settings(derandomize=True)
@given(st.lists(st.integers(0, 20), min_size=1))
def test_a_better_score_never_gets_fewer_stars(scores):
    pairs = sorted(set(zip(scores, stars_of(scores), strict=True)))
    assert len(pairs) == len(set(scores))
    assert [count for _, count in pairs] == sorted(count for _, count in pairs)


def test_stars_by_thresholds():
    assert stars_of([3.9, 4, 5.5, 6.99, 7], parse_thresholds("4, 5,6,7")) == [1, 2, 3, 4, 5]
    for text in ("4,5,6", "7,6,5,4", "a,b,c,d", "4,5,6,nan", "4,5,5,6"):
        with pytest.raises(SightlyError, match="rising"):
            parse_thresholds(text)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("any", "1.CR2.xmp 1.JPG.xmp 1.xmp 2.jpg.xmp 3.jpg.xmp 3.png.xmp"),
        ("darktable", "1.CR2.xmp 1.JPG.xmp 2.jpg.xmp 3.jpg.xmp 3.png.xmp"),
        ("digiKam", "1.CR2.xmp 1.JPG.xmp 2.jpg.xmp 3.jpg.xmp 3.png.xmp"),
        ("Lightroom", "1.JPG.xmp 1.xmp 2.xmp 3.jpg.xmp 3.png.xmp"),
    ],
)
def test_sidecars_are_named_for_the_program(program, expected):
    library({"1.CR2": 4, "1.JPG": 5, "2.jpg": 3, "3.jpg": 2, "3.png": 1, "failed.jpg": None})
    before = files()
    planned = stars("--for", program, "--dry-run").stdout
    assert files() == before
    assert stars("--for", program).stdout == planned
    assert sorted(files("*.xmp")) == expected.split()
    assert sorted(planned.splitlines(), key=lambda line: line[2:]) == [
        f"{ {'1': 5, '2': 3}.get(name[0], 2 - ('png' in name)) }\t{name}"
        for name in expected.split()
    ]
    assert before.items() <= files().items()
    assert stars("--for", program).stdout == ""


@needs_exiftool
def test_exiftool_reads_the_stars_whatever_the_name():
    names = ['<b>&"x".jpg', "line\nbreak.jpg", os.fsdecode(b"caf\xe9.jpg")]
    library(dict(zip(names, (5, 3, 1), strict=True)))
    assert len(stars().stdout.splitlines()) == 3
    for name, count in zip(names, (5, 3, 1), strict=True):
        expected = {"SourceFile": "-", "XMP-xmp:Rating": count, "XMP-sightly:WrittenRating": count}
        assert tags_of(name + ".xmp") == {**expected, **SIGNED}


@needs_exiftool
def test_sightlys_own_sidecars_name_it_so_that_darktable_takes_none_for_lightrooms():
    library({"1.nef": 4, "2.nef": 3})
    Path("2.xmp").write_text(UNSIGNED)
    stars()
    for name in ("1.xmp", "2.xmp"):
        assert SIGNED.items() <= tags_of(name).items()
        assert 'stEvt:softwareAgent="Sightly"' in Path(name).read_text()  # as darktable seeks it
    assert stars().stdout == ""


@needs_exiftool
@pytest.mark.parametrize(
    "sidecar",
    [edited(), edited('xap:Rating="0"'), edited(element="<xap:Rating>0</xap:Rating>")],
    ids=["none", "attribute", "element"],
)
def test_every_other_field_is_kept(sidecar):
    library({"1.nef": 4})
    path = Path("1.XMP")
    path.write_bytes(sidecar)
    path.chmod(0o640)
    before = tags_of(path)
    assert before["XMP-dc:Subject"] == ["café & <b>", "sea"]
    stars()
    assert tags_of(path) == {**before, "XMP-xmp:Rating": 4, "XMP-sightly:WrittenRating": 4}
    assert b"<!-- kept -->" in path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o640
    assert sorted(files()) == ["1.XMP", "1.nef", "scores.csv"]


@pytest.mark.parametrize("name", ["1.xmp", "1.nef.xmp", "1.jpg.xmp"])
@pytest.mark.parametrize("rating", [1, 5, -1])
def test_the_users_rating_on_either_half_of_a_shot_is_kept(name, rating):
    library({"1.nef": 4, "1.jpg": 3})
    Path(name).write_bytes(edited(f'xap:Rating="{rating}"'))
    before = files()
    assert "rated by you: 1" in stars().stderr
    assert files() == before
    assert read_user_rating(Path("1.jpg" if "jpg" in name else "1.nef")) == rating


@needs_exiftool
@pytest.mark.parametrize(
    ("name", "tag"),
    [("a.jpg", "XMP"), ("a.jpg", "EXIF"), ("a.png", "XMP"), ("a.tif", "XMP"), ("a.avif", "XMP")],
)
def test_a_rating_inside_the_picture_is_not_covered_up(name, tag):
    Image.new("RGB", (8, 8)).save(name)
    assert read_user_rating(Path(name)) is None
    set_with_exiftool(name, f"-{tag}:Rating=2")
    library({name: 5})
    stars()
    assert files("*.xmp") == {}
    assert read_user_rating(Path(name)) == 2


@needs_exiftool
def test_sightlys_stars_are_its_own_until_the_user_changes_them():
    library({"a.jpg": 3, "b.jpg": 3, "c.jpg": 3, "d.jpg": 3})
    stars()
    set_with_exiftool("b.jpg.xmp", "-Rating=1")
    set_with_exiftool("c.jpg.xmp", "-Rating=0")
    set_with_exiftool("d.jpg", "-XMP:Rating=3")  # as Lightroom does, which ignores the sidecar
    assert [read_user_rating(Path(f"{name}.jpg")) for name in "abcd"] == [None, 1, None, 3]

    library({"a.jpg": 5, "b.jpg": 5, "c.jpg": 5, "d.jpg": 5})
    assert stars().stdout == "5\ta.jpg.xmp\n"
    assert read_user_rating(Path("a.jpg")) is None


def test_what_cannot_be_starred_fails_alone_and_is_left_as_it_was():
    long = "x" * 250 + ".jpg"
    library(dict.fromkeys(["broken.jpg", "other.jpg", "locked.jpg", "gone.jpg", long, "z.jpg"], 3))
    Path("broken.jpg.xmp").write_bytes(edited()[:300])
    Path("other.jpg.xmp").write_text("<notes/>")
    Path("locked.jpg.xmp").write_bytes(edited())
    Path("locked.jpg.xmp").chmod(0o444)
    Path("gone.jpg").unlink()
    before = files()
    assert "failed: 4; left out as gone or changed: 1" in stars(status=1).stderr
    assert files().keys() - before.keys() == {"z.jpg.xmp"}
    assert before.items() <= files().items()


def test_a_full_disk_leaves_the_sidecar_whole(monkeypatch):
    library({"a.jpg": 3})
    Path("a.jpg.xmp").write_bytes(edited())
    before = files()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in stars(status=1).stderr
    assert files() == before
