"""A score stays with its picture, whatever happens to the files."""

import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from sightly.cli.app import app
from sightly.jobs.engine import Settings
from sightly.jobs.output import ResumableOutput
from sightly.jobs.runner import Job, run


def sightly(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return result.exit_code, sorted(result.stdout.splitlines()), result.stderr


def select(*arguments, scores="s.csv"):
    return sightly("select", scores, "--top", "100%", *arguments)


def shown_in_report():
    page = Path("report.html").read_text()
    data = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    return {picture["path"]: picture["digest"] for picture in data["pictures"]}


def tag(path):
    """As Lightroom writes a rating into a JPEG."""
    packet = b'http://ns.adobe.com/xap/1.0/\0<x xmp:Label="Red"/>'
    segment = b"\xff\xe1" + (len(packet) + 2).to_bytes(2) + packet
    Path(path).write_bytes(b"\xff\xd8" + segment + Path(path).read_bytes()[2:])


def test_shards_that_were_deleted_for_room_keep_their_scores(bench):
    names = []
    for number in range(3):
        # Crawls repeat pictures, under other keys.
        table = pa.table({"key": [f"{number}a", f"{number}b"], "jpg": [bench.picture(0)] * 2})
        Path("shards").mkdir(exist_ok=True)
        pq.write_table(table, shard := f"shards/{number}.parquet")
        names += [f"{shard}#{number}a", f"{shard}#{number}b"]
        names += bench.tar(f"shards/{number}-b.tar", [number + 1])
        bench.score("shards", output="scores/", resume=True)
        shutil.rmtree("shards")
    assert sorted(bench.paths("scores")) == sorted(names)
    status, picks, _ = select(scores="scores")
    assert (status, len(picks)) == (0, 4)
    status, picks, message = select("--copy-to", "out", scores="scores")
    assert (status, picks) == (1, [])
    assert "left out as gone or changed: 4" in message


@pytest.mark.parametrize("has_record", [True, False])
def test_new_photos_under_old_names_get_no_old_score(bench, has_record):
    tagged, refilled, deleted = bench.photos(3, "card")
    bench.score("card", output="s.csv")
    if not has_record:
        shutil.rmtree(".s.csv.sightly")
    tag(tagged)
    bench.put(refilled, 9)
    Path(deleted).unlink()
    for status, _, message in select(), sightly("stars", "s.csv"), sightly("report", "s.csv"):
        assert status == 1
        assert "left out as gone or changed: 2" in message
    assert select()[1] == list(shown_in_report()) == [tagged]
    assert list(Path("card").glob("*.xmp")) == [Path(f"{tagged}.xmp")]


def test_an_unchanged_file_is_not_read_to_check_it(bench, monkeypatch):
    photos = bench.photos(3)
    bench.score("photos", output="s.csv")
    monkeypatch.setattr("sightly.images.digest._digest", None)
    assert select()[:2] == (0, photos)
    assert bench.score("photos", output="s.csv", resume=True).kept == 3


def test_a_copy_of_a_score_file_means_its_own_pictures(bench, monkeypatch, tmp_path):
    for day, seed in ("monday", 0), ("tuesday", 1):
        bench.put(f"{day}/IMG_1.jpg", seed)
    monkeypatch.chdir("monday")
    bench.score(".", output="scores.csv")
    shutil.copy("scores.csv", "edited.csv")
    shutil.copy("scores.csv", "../tuesday/copied.csv")
    assert select(scores="../tuesday/copied.csv")[:2] == (0, ["./IMG_1.jpg"])
    monkeypatch.chdir("../tuesday")
    assert sightly("stars", "../monday/edited.csv")[0] == 0
    assert list(tmp_path.glob("*/*.xmp")) == [tmp_path / "monday/IMG_1.jpg.xmp"]


@pytest.mark.parametrize("portable", [False, True], ids=["here", "as on Ray"])
@pytest.mark.parametrize("output", ["s.csv", "parts/"])
def test_scores_follow_a_renamed_folder_without_the_network(bench, output, portable, monkeypatch):
    plan = ResumableOutput.plan
    monkeypatch.setattr(ResumableOutput, "plan", lambda s, i, **_: plan(s, i, portable=portable))
    Path(bench.photos(4, "shoot")[0]).write_bytes(b"broken")
    bench.tar("shoot/0.tar", range(4, 7))
    bench.score("shoot", "shoot/0.tar", output=output)
    before = bench.scores(output)
    Path("shoot").rename("wedding")
    assert bench.score("wedding", "wedding/0.tar", output=output, resume=True).scored == 0
    assert bench.scores(output) == {p.replace("shoot", "wedding"): s for p, s in before.items()}
    assert output == "s.csv" or Path("parts/0.parquet").exists()
    assert select(scores=output)[0] == 0


def test_another_shoot_with_the_same_names_replaces_nothing(bench, monkeypatch, tmp_path):
    for day, seed in ("monday", 0), ("tuesday", 1):
        bench.put(f"{day}/IMG_1.jpg", seed)
    monkeypatch.chdir("monday")
    bench.score(".", output="../s.csv")
    (tmp_path / "monday").rename(tmp_path / "first")
    monkeypatch.chdir("../tuesday")
    bench.score(".", output="../s.csv", resume=True)
    assert [row["score"] for row in bench.rows("../s.csv")] == list(map(bench.expected, (0, 1)))
    monkeypatch.chdir("../first")
    assert bench.score(".", output="../s.csv", resume=True).scored == 0
    assert select(scores="../s.csv")[:2] == (0, ["./IMG_1.jpg", f"{tmp_path}/tuesday/IMG_1.jpg"])


@pytest.mark.parametrize("keys", [["same"] * 3, [None, "0", None]])
def test_the_right_one_of_several_samples_under_a_key_is_copied(bench, keys):
    pq.write_table(pa.table({"key": keys, "jpg": list(map(bench.picture, range(3)))}), "a.parquet")
    bench.score("a.parquet", output="s.csv")
    ranked = sorted(range(3), key=lambda seed: -bench.rows("s.csv")[seed]["score"])
    for top in 1, 2, 3:
        sightly("select", "s.csv", "--top", str(top), "--copy-to", f"out{top}")
        copied = {file.read_bytes() for file in Path(f"out{top}").iterdir()}
        assert copied == set(map(bench.picture, ranked[:top]))


def test_captions_come_out_of_a_shard_with_their_picture(bench):
    bench.tar("a.tar", [7])
    bench.score("a.tar", output="s.csv")
    files = select("--copy-to", "out", "--companions")[1]
    assert [Path(file).read_bytes() for file in files] == [bench.picture(7), b"{}", b"a"]


def test_copies_are_picked_once_and_stand_in_for_a_lost_original(bench):
    photos = bench.photos(4, "shoot")
    for _ in range(2):
        bench.score(".", output="s.csv", resume=True)
        assert len(select("--copy-to", "picks")[1]) == len(list(Path("picks").iterdir())) == 4
    assert select()[:2] == (0, [f"./{photo}" for photo in photos])
    Path(photos[0]).unlink()
    assert select()[:2] == (0, ["./picks/00000.jpg", *(f"./{photo}" for photo in photos[1:])])
    assert len(sightly("stars", "s.csv")[1]) == 7


def test_a_caller_is_given_each_new_row(bench):
    photos, results = bench.photos(2), []
    run(Job(["photos"], Settings(bench.model), "s.csv"), on_result=results.append)
    assert [result.path for result in results] == photos


def test_a_copied_project_means_its_own_pictures(bench, monkeypatch):
    bench.photos(3, "original/p")
    monkeypatch.chdir("original")
    bench.score("p", output="s.csv")
    monkeypatch.chdir(shutil.copytree(".", "../copy"))
    Path("p/00000.jpg").unlink()
    assert select()[:2] == (1, ["p/00001.jpg", "p/00002.jpg"])
    bench.score("p", output="s.csv", resume=True)
    assert len(bench.rows("s.csv")) == 3


def test_a_link_that_leads_elsewhere_now_drops_no_score(bench, tmp_path):
    for day, seed in ("monday", 0), ("tuesday", 1):
        bench.put(f"{day}/a.jpg", seed)
        Path("today").unlink(missing_ok=True)
        Path("today").symlink_to(day)
        bench.score("today", output="s.csv", resume=True)
    expected = {f"{tmp_path}/monday/a.jpg": bench.expected(0), "today/a.jpg": bench.expected(1)}
    assert bench.scores("s.csv") == expected


def test_renumbered_shards_keep_one_row_a_sample(bench):
    bench.tar("in/0.tar", [0, 1])
    bench.tar("in/1.tar", [2, 3, 4])
    bench.score("in", output="s.csv")
    for old, new in (1, 2), (0, 1):
        Path(f"in/{old}.tar").rename(f"in/{new}.tar")
    assert bench.score("in", output="s.csv", resume=True).scored == 0
    assert sorted(path[:4] for path in bench.paths("s.csv")) == ["in/1"] * 2 + ["in/2"] * 3


def test_a_copy_of_a_score_file_is_checked_against_a_shard_that_is_here(bench):
    for seed in 0, 1:
        pq.write_table(pa.table({"jpg": [bench.picture(seed)]}), "a.parquet")
        bench.score("a.parquet", output=f"{seed}.csv")
    shutil.copy("0.csv", "s.csv")
    assert select()[:2] == (1, [])


def test_a_deleted_raw_lends_no_score_and_a_pair_survives_another_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "1.jpg", "2.nef", "2.jpg":
        Path(name).write_text(name)
    Path("s.csv").write_text(f"path,score\n1.nef,9\n1.jpg,2\n2.nef,7\n{tmp_path}/2.jpg,6\n")
    assert sightly("select", "s.csv", "--min-score", "5")[:2] == (1, ["2.nef"])


def test_a_pick_is_not_copied_again_after_it_was_tagged(bench):
    (photo,) = bench.photos(1)
    bench.score("photos", output="s.csv")
    first = select("--copy-to", "picks")[:2]
    tag(photo)
    assert select("--copy-to", "picks")[:2] == first
