import csv
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from typer.testing import CliRunner

from sightly.cli.app import app
from sightly.curate import neighbours
from sightly.curate.duplicates import SeenPictures
from sightly.curate.select import count_of
from sightly.curate.shots import Shot, rank_shots
from sightly.curate.sketch import sketch_of
from sightly.errors import SightlyError
from sightly.names import cell_of
from sightly.scores.pictures import Picture


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def library(scores):
    """Writes scores.csv, and each file that is not there yet, holding its own name."""
    with Path("scores.csv").open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["path", "score", "quality", "error"])
        for name, score in scores.items():
            rows.writerow([cell_of(name), score, score and 10 - score, "" if score else "broken"])
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            if not Path(name).exists():
                Path(name).write_bytes(os.fsencode(name))


def select(*arguments):
    return CliRunner().invoke(app, ["select", "scores.csv", *arguments], catch_exceptions=False)


def picks(*arguments):
    result = select(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout.splitlines()


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def scene(seed):
    random = np.random.default_rng(seed)
    layers = [
        Image.fromarray(random.integers(0, 256, (side, side, 3), dtype=np.uint8)).resize((240, 180))
        for side in (4, 12, 30)
    ]
    return Image.blend(Image.blend(layers[0], layers[1], 0.4), layers[2], 0.2)


def altered(picture, left, brightness):
    file = io.BytesIO()
    moved = picture.crop((left, 8, 225 + left, 180))
    ImageEnhance.Brightness(moved).enhance(brightness).save(file, "JPEG", quality=40)
    return file.getvalue()


def test_top_count_share_and_minimum():
    library({"c.jpg": 5, "a.jpg": 7, "bad.jpg": None, "d.jpg": 2, "b.jpg": 5})
    assert picks("--top", "2") == ["a.jpg", "b.jpg"]
    assert picks("--top", "99") == picks("--top", "100%") == ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
    assert picks("--top", "25%") == ["a.jpg"]
    assert picks("--min-score", "5") == ["a.jpg", "b.jpg", "c.jpg"]
    assert picks("--min-score", "6", "--top", "3") == ["a.jpg"]
    assert picks("--min-score", "9") == picks("--min-score", "9", "--distinct") == []
    assert picks("--top", "1", "--by", "quality") == ["d.jpg"]
    assert "rows without a score: 1" in select("--top", "1").stderr


def test_a_share_is_exact_and_rounds_up():
    assert [count_of(top, 100) for top in ("7%", "0.1%", " 14 % ", "7")] == [7, 1, 14, 7]


@pytest.mark.parametrize(
    "arguments",
    [
        *(["--top", top] for top in ("0", "-1", "0.1", "101%", "ten", "1,000", "")),
        [],
        ["--top", "1", "--by", "error"],
        ["--top", "1", "--copy-to", "a", "--link-to", "b"],
    ],
)
def test_unclear_requests_are_refused(arguments):
    library({"a.jpg": 7})
    with pytest.raises(SightlyError):
        select(*arguments)


def test_a_raw_and_its_jpeg_are_one_shot():
    library({"1.CR2": 6, "1.JPG": 7, "2.nef": None, "2.jpg": 5, "x/1.jpg": 4, "x/1.png": 3})
    Path("1.xmp").write_text("edits")
    assert picks("--top", "100%") == ["1.JPG", "2.jpg", "x/1.jpg", "x/1.png"]
    assert picks("--top", "2", "--companions") == ["1.JPG", "1.CR2", "1.xmp", "2.jpg", "2.nef"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text("abc", min_size=1, max_size=2), st.none() | st.floats())))
def test_ranking_gives_each_scored_path_once_at_its_best(rows):
    best = {}
    for path, score in rows:
        if score is not None and np.isfinite(score):
            best[path] = max(score, best.get(path, score))
    schema = pa.schema({"path": pa.string(), "score": pa.float64()})
    table = pa.Table.from_pylist([dict(zip(schema.names, r, strict=True)) for r in rows], schema)
    expected = sorted(best, key=lambda path: (-best[path], path))
    assert rank_shots(table) == [Shot(best[path], [Picture(path)]) for path in expected]


def test_any_name_survives_a_pipe():
    names = ["line\nbreak.jpg", os.fsdecode(b"caf\xe9.jpg"), "-rf.jpg", "=1+1.jpg", '<b> "q".jpg']
    library({name: 9 - rank for rank, name in enumerate(names)})
    command = f"{sys.executable} -m sightly select scores.csv --top 9 -0 | xargs -0 cat"
    assert subprocess.check_output(command, shell=True) == os.fsencode("".join(names))

    result = select("--top", "9")
    assert result.exit_code == 1
    assert len(result.stdout_bytes.splitlines()) == 4
    assert "line\\nbreak.jpg: its name holds a line break" in result.stderr
    assert len(picks("--top", "9", "--copy-to", "out")) == len(contents("out")) == 5


@pytest.mark.parametrize("option", ["--copy-to", "--link-to"])
def test_equal_names_never_overwrite_and_a_rerun_adds_nothing(option):
    long = "é" * 125 + ".jpg"
    names = ["a/x.jpg", "b/x.jpg", "c/X.JPG", "a/y.jpg", f"a/{long}", f"b/{long}"]
    library({name: 9 - rank for rank, name in enumerate(names)})
    Path("out").mkdir()
    Path("out/y.jpg").write_bytes(b"mine")

    placed = picks("--top", "100%", option, "out")
    assert [Path(path).read_text() for path in placed] == names
    assert placed[0] == "out/x.jpg"
    assert len({name.casefold() for name in contents("out")}) == 7
    assert Path("out/y.jpg").read_bytes() == b"mine"
    assert Path(placed[0]).is_symlink() == (option == "--link-to")
    assert Path(placed[0]).stat().st_mtime_ns == Path(names[0]).stat().st_mtime_ns

    before = contents("out")
    assert picks("--top", "100%", option, "out") == placed
    assert contents("out") == before
    assert [Path(name).read_text() for name in names] == names


def test_a_renamed_shot_keeps_its_files_together():
    library({"a/1.jpg": 9, "b/1.jpg": 8, "b/1.nef": 7})
    Path("b/1.nef.xmp").write_text("edits")
    _, jpeg, *rest = picks("--top", "2", "--companions", "--copy-to", "out")
    assert jpeg != "out/1.jpg"
    assert rest == [jpeg.replace(".jpg", ending) for ending in (".nef", ".nef.xmp")]


@pytest.mark.parametrize("options", [["--copy-to", "out"], ["--link-to", "out"], ["--distinct"]])
def test_a_missing_picture_fails_alone(options):
    scene(0).save("here.png")
    library({"gone.jpg": 9, "here.png": 8})
    Path("gone.jpg").unlink()
    result = select("--top", "2", *options)
    assert result.exit_code == 1
    assert [Path(line).name for line in result.stdout.splitlines()] == ["here.png"]
    assert "gone.jpg" in result.stderr


def test_distinct_keeps_the_best_of_each_burst_and_fills_the_count():
    scores = {}
    for number in range(12):
        for frame, (left, brightness) in enumerate([(0, 0.7), (15, 1.0), (6, 1.3)]):
            name = f"{number}-{frame}.jpg"
            Path(name).write_bytes(altered(scene(number), left, brightness))
            scores[name] = 9 - number / 2 - (frame != number % 3) / 10
    library({**scores, "unread.jpg": 1})
    best = [f"{number}-{number % 3}.jpg" for number in range(12)]
    assert picks("--min-score", "2", "--distinct") == best
    assert picks("--top", "5", "--distinct") == best[:5]
    assert len(picks("--min-score", "2", "--likeness", "1")) == 36


def test_pictures_in_shards_are_compared_and_copied_out():
    first, again, second, third = (
        altered(scene(n), left, 1) for n, left in [(0, 0), (0, 9), (1, 0), (2, 0)]
    )
    with tarfile.open("a.tar", "w") as shard:
        for name, content in {"1.jpg": first, "2.jpg": again, "deep/3.jpg": second}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))
    pa.parquet.write_table(pa.table({"key": ["../3"], "jpg": [third]}), "b.parquet")
    rows = ["a.tar#1.jpg", "a.tar#2.jpg", "a.tar#deep/3.jpg", "b.parquet#../3", "memory://c.jpg"]
    Path("scores.csv").write_text(
        "path,score\n" + "".join(f"{row},{9 - rank}\n" for rank, row in enumerate(rows))
    )
    assert picks("--top", "3", "--distinct") == [rows[0], rows[2], rows[3]]
    for _ in range(2):
        placed = picks("--top", "3", "--distinct", "--copy-to", "out")
        assert [Path(path).read_bytes() for path in placed] == [first, second, third]
        assert len(list(Path("out").glob("*.jpg"))) == 3
    assert "use --copy-to" in select("--top", "1", "--link-to", "links").stderr

    fsspec.filesystem("memory").pipe("c.jpg", again)
    assert "--remote fetches it" in select("--top", "5", "--copy-to", "out").stderr
    assert picks("--top", "5", "--copy-to", "out", "--remote")[-1] == "out/c.jpg"


def test_a_changed_order_copies_nothing_twice():
    for scores in ({"a/1.jpg": 9, "b/1.jpg": 8}, {"a/1.jpg": 8, "b/1.jpg": 9}):
        library(scores)
        picks("--top", "2", "--copy-to", "out")
        assert len(contents("out")) == 2


def test_blank_frames_repeat_only_when_equal():
    seen = SeenPictures()
    blanks = [Image.new("RGB", (60, 40), colour) for colour in ("black", "red", "white", "black")]
    assert [seen.add(sketch_of(blank)) for blank in blanks] == [None, None, None, 0]


def test_neighbours_are_found_by_reading_a_few_buckets(monkeypatch):
    monkeypatch.setattr(neighbours, "BUCKET_SIZE", 32)
    monkeypatch.setattr(neighbours, "PROBES", 8)
    random = np.random.default_rng(0)
    vectors = random.normal(size=(3000, 16)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    index = neighbours.Neighbours(16)
    for vector in vectors:
        index.add(vector)
    nudged = vectors + random.normal(scale=0.03, size=vectors.shape).astype(np.float32)
    assert np.mean([index.nearest(nudged[n], 1) == [n] for n in range(0, 3000, 10)]) > 0.95
    assert len(index.nearest(vectors[0], 3000)) <= 8 * 32


def test_a_damaged_shard_fails_its_own_picks():
    content = io.BytesIO()
    pa.parquet.write_table(
        pa.table({"jpg": [b"x"], "key": pa.array([b"\xff"]).view("string")}), content
    )
    Path("a.parquet").write_bytes(content.getvalue())
    Path("b.jpg").write_bytes(b"b")
    Path("scores.csv").write_text("path,score\na.parquet#0,2\nb.jpg,1\n")
    result = select("--top", "2", "--copy-to", "out")
    assert (result.exit_code, result.stdout) == (1, "out/b.jpg\n")
    assert "a.parquet#0: cannot read" in result.stderr
