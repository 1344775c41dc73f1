"""What users stored in format version 1 opens whole. released/make.py made the files."""

import os
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sightly.cli.app import app
from sightly.errors import SightlyError
from sightly.images.digest import picture_digest
from sightly.images.xmp import read_user_rating
from sightly.jobs.engine import Settings
from sightly.jobs.runner import Job, run
from sightly.scoring.score_files import read_scores

OUTPUTS = ["s.csv", "s.jsonl", "s.parquet", "parts/", "text-parts/"]
RELEASED_COLUMNS = ["path", "score", "std", "percentile", "quality", "error"]


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "released/version-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def resume(output, photos="photos"):
    settings = Settings("model", "cpu", "int8", Path("encoder"))
    format = "csv" if output == "text-parts/" else None
    return run(Job([photos, "whole.tar", "cut.tar"], settings, output, format, resume=True))


def rows_of(output):
    return read_scores(output).sort_by("path").select(RELEASED_COLUMNS).to_pylist()


def test_the_model_scores_as_it_did():
    """If a change to int8 breaks this, raise PREPARATION, so that no run mixes the two."""
    resume("new.csv")
    assert rows_of("new.csv") == [pytest.approx(row, abs=2e-3) for row in rows_of("s.csv")]


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_run_is_resumed_and_its_pictures_gain_their_digests(output):
    before = rows_of(output)
    for _ in range(2):
        tally = resume(output)
        assert (tally.scored, tally.kept, tally.failed) == (0, 8, 2)
        assert rows_of(output) == before
    rows = {row["path"]: row for row in read_scores(output).to_pylist()}
    photo = rows["photos/a.jpg"]
    assert (photo["digest"], photo["width"]) == (picture_digest("photos/a.jpg"), 48)
    assert rows["whole.tar#000000003.jpg"]["key"] == "000000003"


def test_scores_follow_a_folder_that_was_renamed_before_the_upgrade():
    scores = [row["score"] for row in rows_of("s.csv")]
    Path("photos").rename("pictures")
    assert resume("s.csv", "pictures").scored == 0
    assert [row["score"] for row in rows_of("s.csv")] == scores


@pytest.mark.parametrize("file", ["s.csv", "text-parts/whole.csv"])
def test_an_edit_survives_the_upgrade(file):
    Path(file).write_text(edited := Path(file).read_text() + "a note\n")
    with pytest.raises(SightlyError, match="was changed"):
        resume(file.removesuffix("whole.csv"))
    assert Path(file).read_text() == edited


def test_stars_are_still_sightlys_and_a_replaced_photo_is_noticed():
    assert read_user_rating(Path("photos/a.jpg")) is None
    os.utime("photos/a.jpg")  # as a copy to another disk does
    Path("photos/b.jpg").write_bytes(b"another photo")
    result = CliRunner().invoke(app, ["stars", "s.csv", "--thresholds", "96,97,98,99"])
    assert "1\tphotos/a.jpg.xmp" in result.stdout
    assert "photos/b.jpg: changed since" in result.stderr


def test_scores_follow_renumbered_photos_and_a_moved_shard():
    before = {row["path"]: row["score"] for row in rows_of("s.csv")}
    moves = {"photos/b.jpg": "photos/z.jpg", "photos/a.jpg": "photos/b.jpg", "whole.tar": "w.tar"}
    for old, new in moves.items():
        Path(old).rename(new)
    settings = Settings("model", "cpu", "int8", Path("encoder"))
    run(Job(["photos", "w.tar"], settings, "s.csv", resume=True))
    after = [(row["path"], row["score"]) for row in rows_of("s.csv")]
    moved = {moves.get(p, p).replace("whole", "w"): score for p, score in before.items()}
    assert after == [
        (path, pytest.approx(score, abs=2e-3)) for path, score in sorted(moved.items())
    ]


def test_photos_of_one_size_and_time_are_not_mixed_up():
    with closing(sqlite3.connect(".s.csv.sightly/ledger.sqlite")) as db, db:
        for name in "a", "b":
            with Path(f"photos/{name}.jpg").open("ab") as file:
                file.truncate(2000)
            os.utime(file.name, (1, 1))
            query = "UPDATE chunks SET stamp = '2000:1000000000' WHERE name = ?"
            db.execute(query, [file.name.encode()])
    score = rows_of("s.csv")[4]["score"]
    Path("photos/a.jpg").unlink()
    Path("photos").rename("pictures")
    assert resume("s.csv", "pictures").scored == 0
    assert {row["path"]: row["score"] for row in rows_of("s.csv")}["pictures/b.jpg"] == score
