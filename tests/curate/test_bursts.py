"""`select` and `stars` on shoots with bursts, brackets and a person's own decisions."""

import csv
import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter
from typer.testing import CliRunner

from sightly.cli.app import app
from sightly.curate import bursts, select
from sightly.curate.sidecar import write_decision
from sightly.errors import SightlyError
from sightly.images import xmp
from sightly.images.xmp import Decision, read_decision
from sightly.ratings.culls import ratings_of_cull
from sightly.ratings.read import read_ratings

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
SIDECAR = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{xmp.RDF}">
<rdf:Description xmlns:xmp="{xmp.XMP}" xmlns:xmpDM="{xmp.DYNAMIC_MEDIA}"
 xmlns:digiKam="{xmp.DIGIKAM}" xmp:Label="Red" %s/></rdf:RDF></x:xmpmeta>"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shoot(photo, jpeg):
    """A burst whose soft frames score highest, and four single photos."""
    scene = photo(0)
    files = {
        "soft.jpg": (9, jpeg(scene.filter(ImageFilter.GaussianBlur(2)), 0)),
        "sharp.jpg": (8, jpeg(scene.crop((9, 5, 720, 480)), 0.2)),
        "second.jpg": (7.5, jpeg(scene.crop((0, 0, 711, 475)), 0.4)),
        **{f"{n}.jpg": (n, jpeg(photo(n), 100 * n)) for n in (4, 3, 2, 1)},
    }
    write(files)
    return files


def write(files):
    Path("scores.csv").write_text(
        "path,score\n" + "".join(f"{name},{score}\n" for name, (score, _) in files.items())
    )
    for name, (_, content) in files.items():
        Path(name).write_bytes(content)


def run(command, *arguments, file="scores.csv"):
    result = CliRunner().invoke(app, [command, file, *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout.splitlines()


def given_stars(*arguments, **options):
    lines = (line.split("\t") for line in run("stars", *arguments, **options))
    return {Path(sidecar).name.partition(".")[0]: int(count) for count, sidecar in lines}


def exiftool(*arguments):
    return json.loads(subprocess.check_output(["exiftool", "-json", "-n", *arguments]))


def test_the_sharp_frame_wins_and_the_rest_can_be_listed(shoot):
    assert run("select", "--top", "1", "--distinct") == ["sharp.jpg"]
    assert run("select", "--min-score", "4", "--distinct") == ["sharp.jpg", "4.jpg"]
    assert run("select", "--min-score", "8.5", "--distinct") == []
    assert run("select", "--top", "9", "--distinct", "--passed-over") == [
        "path,kept,reason",
        "soft.jpg,sharp.jpg,softer",
        "second.jpg,sharp.jpg,lower score",
    ]


def test_only_frames_that_compete_are_decoded_in_full(shoot, monkeypatch):
    opened, original = [], bursts.open_full_size
    monkeypatch.setattr(bursts, "open_full_size", lambda f: (opened.append(f), original(f))[1])
    run("select", "--top", "9", "--distinct")
    assert sorted(opened) == ["second.jpg", "sharp.jpg", "soft.jpg"]


def test_a_large_set_is_read_only_until_enough_are_kept(shoot, monkeypatch):
    monkeypatch.setattr(select, "LARGEST_SHOOT", 3)
    monkeypatch.setattr(select, "_MIN_BATCH", 1)
    read, original = [], bursts.small_picture
    monkeypatch.setattr(bursts, "small_picture", lambda f: (read.append(f), original(f))[1])
    assert run("select", "--top", "2", "--distinct") == ["sharp.jpg", "4.jpg"]
    assert len(read) == 4


def test_a_small_copy_does_not_pass_for_sharper(photo, jpeg):
    scene = photo(0).filter(ImageFilter.GaussianBlur(0.7))
    write({"small.jpg": (6, jpeg(scene.resize((240, 160)))), "large.jpg": (5, jpeg(scene))})
    assert run("select", "--top", "2", "--distinct") == ["large.jpg"]


def test_stars_go_to_a_bursts_best_frame(shoot):
    assert given_stars("-n") == {"soft": 1, "sharp": 5, "second": 2, "4": 4, "3": 3, "2": 2, "1": 1}
    assert given_stars("-n", "--no-bursts")["soft"] == 5


def test_a_bracket_is_one_pick_and_kept_whole(photo, jpeg):
    def exposed(step, stops):
        picture = photo(0).point(lambda value: min(255, value * 2 ** (stops / 2.2)))
        return 9 - 3 * step, jpeg(picture, step / 4, ExposureBiasValue=stops)

    files = {f"{stops}.jpg": exposed(step, stops) for step, stops in enumerate([0, 1, 2])}
    write({**files, "other.jpg": (5, jpeg(photo(1), 100))})
    assert run("select", "--top", "1", "--distinct") == list(files)
    assert given_stars("-n") == {"0": 4, "1": 4, "2": 4, "other": 2}


@pytest.mark.parametrize(
    "mark", ['xmp:Rating="-1"', 'xmpDM:pick="-1"', 'xmpDM:good="false"', 'digiKam:PickLabel="1"']
)
def test_a_rejected_photo_is_never_picked_or_starred(shoot, mark):
    for name in ("sharp", "4"):
        Path(f"{name}.jpg.xmp").write_text(SIDECAR % mark)
    assert run("select", "--top", "3") == ["soft.jpg", "second.jpg", "3.jpg"]
    assert run("select", "--top", "2", "--distinct") == ["second.jpg", "3.jpg"]
    assert given_stars().keys() == {"soft", "second", "3", "2", "1"}


def test_a_reports_ratings_become_picks_and_the_users_own_stars(shoot):
    rows = [("image", "score"), (Path("1.jpg").absolute(), 5), (Path("soft.jpg").absolute(), 2)]
    with Path("ratings.csv").open("w", newline="") as file:
        csv.writer(file).writerows([*rows, (Path("2.jpg").absolute(), 4)])
    Path("2.jpg.xmp").write_text(SIDECAR % 'xmp:Rating="3"')
    run("stars")
    assert [Path(p).name for p in run("select", "--min-score", "4", file="ratings.csv")] == [
        "1.jpg",
        "2.jpg",
    ]
    assert given_stars(file="ratings.csv") == {"1": 5, "soft": 2}
    assert given_stars("--overwrite", file="ratings.csv") == {"2": 4}
    run("stars")
    assert [read_decision(Path(f"{n}.jpg")).stars for n in ("1", "soft", "2", "3")] == [5, 2, 4, 0]

    Path("ratings.csv").write_text("image,score\n1.jpg,7.5\n")
    with pytest.raises(SightlyError, match=r"row 2.*1 to 5 stars"):
        run("stars", file="ratings.csv")


@needs_exiftool
def test_stars_are_written_into_copies_and_originals_stay(photo, jpeg):
    dng = io.BytesIO()
    tifffile.imwrite(dng, np.asarray(photo(1)), byteorder=">")
    write({"a.jpg": (9, jpeg(photo(0), 0)), "b.dng": (5, dng.getvalue()), "c.nef": (1, b"raw")})
    subprocess.run(["exiftool", "-q", "-overwrite_original", "-Subject=sea", "a.jpg"], check=True)
    Path("b.dng.xmp").write_text(SIDECAR % 'xmp:Rating="1"')
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for _ in range(2):
        placed = run("select", "--top", "3", "--copy-to", "out", "--write-stars")
        assert placed == ["out/a.jpg", "out/b.dng", "out/b.dng.xmp", "out/c.nef", "out/c.xmp"]
    assert before == {path: path.read_bytes() for path in before}

    a, b, _, c = exiftool("-Rating", "-Subject", "-Model", *placed[:3], placed[4])
    assert a == {"SourceFile": "out/a.jpg", "Rating": 4, "Subject": "sea", "Model": "One"}
    assert (b["Rating"], c["Rating"]) == (1, 2)
    assert Image.open("out/a.jpg").tobytes() == Image.open("a.jpg").tobytes()
    assert (tifffile.imread("out/b.dng") == np.asarray(photo(1))).all()
    assert [read_decision(Path("out", name)).stars for name in ("a.jpg", "b.dng")] == [0, 1]


@needs_exiftool
def test_each_decision_reads_back_and_overrules_the_cameras_stars(photo, jpeg):
    picture, sidecar = Path("a.jpg"), Path("a.jpg.xmp")
    picture.write_bytes(jpeg(photo(0)))
    subprocess.run(["exiftool", "-q", "-overwrite_original", "-Rating=3", picture], check=True)
    sidecar.write_text(SIDECAR % 'digiKam:PickLabel="3"')
    assert read_decision(picture) == Decision("pick", 3)
    for decision, tags in [
        (Decision("reject"), {"Rating": -1, "PickLabel": 1, "Good": False}),
        (Decision("pick", 4), {"Rating": 4, "PickLabel": 3, "Good": True}),
        (Decision(), {"Rating": 0}),
    ]:
        write_decision([sidecar], decision)
        assert read_decision(picture) == decision
        (found,) = exiftool("-Rating", "-PickLabel", "-Good", "-Label", "-Warning", sidecar)
        assert found == {"SourceFile": "a.jpg.xmp", "Label": "Red", **tags}


@pytest.mark.parametrize(
    ("marks", "stacks", "expected"),
    [
        ("p x 3 .", "abcd", [5, 1, 3, None]),
        ("1 . 1 .", "abcd", [5, 1, 5, 1]),
        ("4 . 5 p", "abcd", [4, 1, 5, 5]),
        ("p x . .", "aaab", [5, None, None, 1]),
        ("x . . .", "abcd", [1, None, None, None]),
    ],
)
def test_decisions_become_ratings(marks, stacks, expected):
    flags = {"p": Decision("pick"), "x": Decision("reject"), ".": Decision()}
    decisions = [flags.get(mark) or Decision(stars=int(mark)) for mark in marks.split()]
    assert ratings_of_cull(decisions, stacks) == expected


def test_a_finished_cull_is_a_label_folder(shoot):
    Path("sharp.jpg.xmp").write_text(SIDECAR % 'xmp:Rating="1"')
    ratings = read_ratings(Path())
    found = {
        Path(image).name: mean
        for image, mean in zip(ratings.images, ratings.score.mean, strict=True)
    }
    assert found == {**dict.fromkeys(shoot, 1), "sharp.jpg": 5}
