import gzip
import io
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sightly.errors import SightlyError
from sightly.images.digest import picture_digest
from sightly.scores.read import read_scores
from sightly.sources.inputs import Columns
from sightly.sources.listing import read_list


def test_each_file_gets_its_own_score_once(bench):
    photos = bench.photos(4)
    Path(photos[1]).write_bytes(b"")
    Path("photos/00000.xmp").touch()
    Path("again").symlink_to("photos")
    tally = bench.score("photos", "./photos/00002.jpg", "again", "gone.jpg", output="s.csv")
    assert bench.scores("s.csv") == {
        photos[0]: bench.expected(0),
        photos[1]: None,
        photos[2]: bench.expected(2),
        photos[3]: bench.expected(3),
        "gone.jpg": None,
    }
    assert (tally.scored, tally.failed) == (3, 2)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("p/*.jpg", ["p/1.jpg", "p/2.jpg"]),
        ("p/**/*.jpg", ["p/1.jpg", "p/2.jpg", "p/a/b/3.jpg"]),
        ("**/3.*", ["p/a/b/3.jpg"]),
        ("./p/**/?.png", ["./p/a/4.png"]),
        ("p/*", ["p/1.jpg", "p/2.jpg", "p/a/4.png", "p/a/b/3.jpg"]),
        ("p/{1..2}.jpg", ["p/1.jpg", "p/2.jpg"]),
        ("[2019] trip", ["[2019] trip/5.jpg"]),
    ],
)
def test_patterns(bench, pattern, expected):
    for name in "p/1.jpg", "p/2.jpg", "p/a/b/3.jpg", "p/a/4.png", "[2019] trip/5.jpg":
        bench.put(name, 0)
    for name in "p/._1.jpg", "p/@eaDir/1.jpg", "p/1.xmp":
        bench.put(name, 0)
    Path("p/a/loop").symlink_to(".")
    bench.score(pattern, output="s.csv")
    assert bench.paths("s.csv") == expected


@pytest.mark.parametrize(
    ("path", "message"), [("typo", "no such"), ("*.png", "no such"), ("empty", "no pictures")]
)
def test_nothing_to_score_leaves_the_output_alone(bench, path, message):
    Path("empty").mkdir()
    Path("s.csv").write_text("precious")
    with pytest.raises(SightlyError, match=message):
        bench.score(path, output="s.csv", overwrite=True)
    assert Path("s.csv").read_text() == "precious"
    assert sorted(file.name for file in Path().iterdir()) == ["empty", "s.csv"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.binary(min_size=1).map(lambda name: b"x" + name.translate(None, b"\0\r\n"))),
    st.sampled_from([b"\n", b"\r\n", b"\n\n", b"\0"]),
    st.integers(1, 9),
)
def test_a_list_reads_the_same_however_it_arrives(names, separator, block):
    class Trickle(io.BytesIO):
        def read1(self):
            return self.read(block)

    assert list(read_list(Trickle(separator.join(names)))) == list(map(os.fsdecode, names))


def test_a_picture_on_standard_input_is_refused(bench):
    with pytest.raises(SightlyError, match="no list of paths"):
        list(read_list(io.BufferedReader(io.BytesIO(b"x" * 100_000))))


def test_an_img2dataset_folder_gives_a_row_for_each_key(bench):
    names = bench.tar("data/00000.tar", range(3)) + bench.tar("data/00001.tar", range(3, 5))
    pq.write_table(pa.table({"key": ["0"], "url": ["x"]}), "data/00000.parquet")
    Path("data/00000_stats.json").write_text("{}")
    tally = bench.score("data", output="data/scores.parquet")
    assert bench.scores("data/scores.parquet") == {
        name: bench.expected(seed) for seed, name in enumerate(names)
    }
    assert not tally.has_failures


def test_a_backup_among_photos_is_named_but_not_opened(bench):
    photos = bench.photos(1)
    bench.tar("photos/old/backup.tar", range(3))
    tally = bench.score("photos", output="s.csv")
    assert bench.paths("s.csv") == photos
    assert "(name them to score them): photos/old/backup.tar" in tally.passed_over_note()


def test_a_compressed_tar(bench):
    bench.tar("a.tar", [7])
    Path("a.tar.gz").write_bytes(gzip.compress(Path("a.tar").read_bytes()))
    bench.score("a.tar.gz", output="s.csv")
    assert bench.scores("s.csv") == {"a.tar.gz#000000007.jpg": bench.expected(7)}


@pytest.mark.parametrize("into_second_sample", [0, 100, 600])
def test_a_tar_that_is_cut_short_says_so_and_stops_nothing(bench, into_second_sample):
    first, *_ = bench.tar("a.tar", range(3))
    (last,) = bench.tar("b.tar", [9])
    os.truncate("a.tar", Path("a.tar").read_bytes().index(b"000000001.jpg") + into_second_sample)
    bench.score("a.tar", "b.tar", output="s.csv")
    assert bench.scores("s.csv") == {
        first: bench.expected(0),
        "a.tar": None,
        last: bench.expected(9),
    }
    assert "truncated" in bench.rows("s.csv")[1]["error"]


def test_parquet_as_img2dataset_and_hugging_face_write_it(bench):
    pictures = [bench.picture(0), None, bench.picture(2)]
    pq.write_table(
        pa.table({"key": ["007", "008", "009"], "jpg": pictures}), "a.parquet", row_group_size=2
    )
    structs = [{"bytes": picture, "path": "x.jpg"} for picture in pictures]
    pq.write_table(pa.table({"photo": structs}), "b.parquet")
    bench.score("*.parquet", output="s.csv")
    assert bench.scores("s.csv") == {
        "a.parquet#007": bench.expected(0),
        "a.parquet#008": None,
        "a.parquet#009": bench.expected(2),
        "b.parquet#0": bench.expected(0),
        "b.parquet#1": None,
        "b.parquet#2": bench.expected(2),
    }


def test_parquet_columns_are_chosen_where_they_are_unclear(bench):
    table = {"left": [bench.picture(0)], "right": [bench.picture(1)], "name": ["pair"]}
    pq.write_table(pa.table(table), "a.parquet")
    bench.score("a.parquet", output="s.csv")
    assert "--image-column among: left, right" in bench.rows("s.csv")[0]["error"]
    bench.score("a.parquet", output="s.csv", resume=True, columns=Columns("right", "name"))
    assert bench.scores("s.csv") == {"a.parquet#pair": bench.expected(1)}
    bench.score("a.parquet", output="s.csv", resume=True, columns=Columns("left", "name"))
    assert bench.scores("s.csv") == {"a.parquet#pair": bench.expected(0)}


def test_hugging_face_exports_with_lists_with_paths_and_saved_to_disk(bench):
    def cell(seed):
        return {"bytes": bench.picture(seed), "path": None}

    Path("data").mkdir()
    pq.write_table(pa.table({"images": [[cell(0), cell(1)], [], [cell(2)]]}), "data/a.parquet")
    bench.put("data/pictures/3.jpg", 3)
    named = [{"bytes": None, "path": path} for path in ("pictures/3.jpg", "https://example.test/a")]
    pq.write_table(pa.table({"image": [*named, cell(4)]}), "data/b.parquet")
    table = pa.table({"image": [cell(5)], "id": [7]})
    for name in "data-00000-of-00001", "cache-1f":
        with pa.ipc.new_stream(f"data/{name}.arrow", table.schema) as writer:
            writer.write(table)
    bench.score("data/*.parquet", "data/*.arrow", output="s.jsonl")
    assert bench.scores("s.jsonl") == {
        "data/a.parquet#0/0": bench.expected(0),
        "data/a.parquet#0/1": bench.expected(1),
        "data/a.parquet#1": None,
        "data/a.parquet#2/0": bench.expected(2),
        "data/b.parquet#0": bench.expected(3),
        "data/b.parquet#1": None,
        "data/b.parquet#2": bench.expected(4),
        "data/data-00000-of-00001.arrow#7": bench.expected(5),
    }


def test_a_pipe_that_is_named_like_a_shard_hangs_nothing(bench):
    (name,) = bench.tar("data/b.tar", [0])
    for pipe in "a.tar", "a.parquet":
        os.mkfifo(f"data/{pipe}")
    bench.score("data", output="s.csv")
    assert bench.scores("s.csv") == {
        "data/a.tar": None,
        "data/a.parquet": None,
        name: bench.expected(0),
    }


@pytest.mark.parametrize("output", ["s.csv", "s.jsonl", "s.parquet"])
def test_a_row_says_which_picture_it_is_of(bench, output):
    turned = Image.Exif()
    turned[274] = 6
    Image.new("RGB", (1600, 1200)).save("a.jpg", exif=turned)
    bench.tar("a.tar", [7])
    keys = ["=1+1", "2020-01-01", None]
    pq.write_table(pa.table({"key": keys, "jpg": [bench.picture(7)] * 3}), "b.parquet")
    bench.score("a.jpg", "a.tar", "b.parquet", output=output)
    rows = read_scores(output).select(["digest", "width", "height", "key"]).to_pylist()
    digest = picture_digest(bench.picture(7))
    assert [tuple(row.values()) for row in rows] == [
        (picture_digest("a.jpg"), 1200, 1600, None),
        *((digest, 32, 32, key) for key in ["000000007", *keys]),
    ]
    assert output != "s.csv" or bench.rows(output)[2]["key"] == "'=1+1"


def test_a_damaged_parquet_file_gets_a_row(bench):
    Path("data").mkdir()
    shutil.copy(bench.put("a.jpg", 0), "data/a.parquet")
    bench.score("data", output="s.csv")
    assert "damaged Parquet" in bench.rows("s.csv")[0]["error"]


@pytest.mark.parametrize("path", ["photos", "photos/*", "photos/**"])
@pytest.mark.parametrize("output", ["photos/s.jsonl", "photos/s.parquet", "photos/parts/"])
def test_a_run_does_not_count_what_it_writes(bench, path, output):
    photos = bench.photos(1)
    Path("photos/notes.csv").touch()
    for _ in range(2):
        tally = bench.score(path, output=output, resume=True)
        assert bench.paths(output) == photos
        assert +tally.passed_over == {"other files": 1}
