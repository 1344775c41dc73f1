import csv
import io
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sightly.errors import SightlyError
from sightly.names import cell_of, printable
from sightly.scores.columns import RowFormat
from sightly.scoring.result import Result
from sightly.scoring.score_files import path_of, read_scores

NAMES = [
    b"=1+1.jpg",
    b"+a.jpg",
    b"-a.jpg",
    b"@a.jpg",
    b"\t=a.jpg",
    b"a;=1+1.jpg",
    b"caf\xe9.jpg",
    b"caf\xc3\xa9.jpg",
    b"caf%E9.jpg",
    b"file:caf%E9.jpg",
    b"=\xff.jpg",
    b"line\nbreak\r\n.jpg",
    b"return\r.jpg",
    b'"quoted", <b>\\.jpg',
    b"separator\xe2\x80\xa8.jpg",
]


@pytest.mark.parametrize("output", ["s.csv", "s.jsonl", "s.parquet"])
def test_any_name_survives_and_none_is_a_formula(bench, output):
    names = [bench.put(os.fsdecode(name), seed) for seed, name in enumerate(NAMES)]
    bench.score(*names, output=output)
    assert not any(cell[0] in "=+-@\t\r" for cell in bench.paths(output))
    rows = read_scores(output).to_pylist()
    assert [row["path"] for row in rows] == bench.paths(output)
    for seed, row in enumerate(rows):
        assert Path(path_of(row["path"])).read_bytes() == bench.picture(seed)
        assert (row["score"], row["error"]) == (bench.expected(seed), None)
    assert bench.score(*names, output=output, resume=True).kept == len(NAMES)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*NAMES, b"/", b"file:"]) | st.binary(min_size=1), min_size=1))
def test_a_cell_gives_its_path_back(pieces):
    path = os.fsdecode(b"".join(pieces).replace(b"\0", b"0"))
    rows = RowFormat("csv", ())
    line = rows.text(rows.encode(Result(path, error="none").row())).decode()
    ((cell, *_),) = csv.reader(io.StringIO(line, newline=""))
    assert cell == cell_of(path)
    assert path_of(cell) in (path, f"./{path}")
    assert printable(path).isprintable()


def test_all_formats_hold_the_same_rows(bench):
    Path(bench.photos(3)[0]).write_bytes(b"")
    tables = []
    for output in "s.csv", "s.jsonl", "s.parquet", "parts/":
        bench.score("photos", output=output)
        tables.append(read_scores(output))
    assert tables[0].column_names[:6] == ["path", "score", "std", "percentile", "quality", "error"]
    assert tables[1] == tables[2] == tables[3]
    assert tables[1].drop_columns("distribution") == tables[0]
    assert sum(tables[1]["distribution"][1].as_py()) == pytest.approx(1, abs=1e-3)


def test_a_file_that_a_spreadsheet_saved_again(tmp_path):
    saved = (
        "My shoot\r\n\r\nPath;Score;Quality;Notes;Error\r\na.jpg;5,25;3;nice;\r\nb.jpg;;;;empty\r\n"
    )
    (tmp_path / "s.csv").write_text(saved, encoding="utf-16")
    table = read_scores(tmp_path / "s.csv")
    assert table.drop_columns(["std", "percentile"]).to_pylist() == [
        {"path": "a.jpg", "score": 5.25, "quality": 3.0, "error": None},
        {"path": "b.jpg", "score": None, "quality": None, "error": "empty"},
    ]


def test_a_copy_beside_its_pictures_works_from_elsewhere(tmp_path):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "s.csv").write_text("path,score\na.jpg,5\ns3://bucket/b.jpg,6\n")
    paths = read_scores(tmp_path / "s.csv")["path"].to_pylist()
    assert paths == [str(tmp_path / "a.jpg"), "s3://bucket/b.jpg"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("s.csv", "path,score\na.jpg,good\n", "row 2"),
        ("s.csv", "image,score\na.jpg,5\n", "path"),
        ("s.jsonl", '{"path": "a.jpg", "sco', "not a whole score file"),
        ("s.jsonl", '{"path": "a.jpg"}\n', "no score file"),
        ("s.parquet", "PAR1", "not a whole score file"),
    ],
)
def test_a_bad_score_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(SightlyError, match=message):
        read_scores(tmp_path / name)


def test_a_name_is_shown_with_its_spaces_but_no_control_characters():
    assert printable("9.41\u202fAM\u3000é\x1b\n\u202e") == "9.41\u202fAM\u3000é\\x1b\\n\\u202e"
