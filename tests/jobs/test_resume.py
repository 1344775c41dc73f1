import json
import os
import random
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file, save_file

from sightly.errors import SightlyError
from sightly.jobs import parts
from sightly.jobs.engine import LocalEngine
from sightly.scoring.score_files import read_scores

OUTPUTS = ["s.csv", "s.jsonl", "s.parquet", "parts/"]


def interrupt_after(monkeypatch, count):
    whole = LocalEngine.outcomes

    def interrupted(*arguments):
        for number, outcome in enumerate(whole(*arguments)):
            if number == count:
                raise KeyboardInterrupt
            yield outcome

    monkeypatch.setattr(LocalEngine, "outcomes", interrupted)


@pytest.mark.parametrize("output", OUTPUTS)
def test_only_what_is_new_or_changed_is_scored_again(bench, output, monkeypatch):
    monkeypatch.setattr(parts, "PICTURES_IN_A_PART", 2)
    kept, changed, deleted, mended, broken = bench.photos(5)
    Path(mended).write_bytes(b"")
    Path(broken).write_bytes(b"")
    bench.score("photos", output=output)
    bench.put(changed, 11)
    Path(deleted).unlink()
    bench.put(mended, 13)
    new = bench.put("photos/new.jpg", 15)

    tally = bench.score("photos", output=output, prune=True)

    assert (tally.scored, tally.failed, tally.kept, tally.pruned) == (3, 1, 1, 1)
    assert bench.scores(output) == {
        kept: bench.expected(0),
        changed: bench.expected(11),
        mended: bench.expected(13),
        broken: None,
        new: bench.expected(15),
    }
    before = bench.rows(output)
    assert bench.score("photos", output=output, resume=True).scored == 0
    assert bench.rows(output) == before


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_interrupted_shard_goes_on_where_it_stopped(bench, output, monkeypatch):
    names = bench.tar("a.tar", range(5))
    table = pa.table({"key": ["same"] * 7, "jpg": [bench.picture(seed) for seed in range(5, 12)]})
    pq.write_table(table, "b.parquet", row_group_size=3)
    for count in 3, 7:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_after(patch, count)
            bench.score("a.tar", "b.parquet", output=output, resume=True)
    tally = bench.score("a.tar", "b.parquet", output=output, resume=True)
    assert (tally.kept, tally.scored) == (9, 3)
    assert bench.paths(output) == names + ["b.parquet#same"] * 7
    assert [row["score"] for row in bench.rows(output)] == list(map(bench.expected, range(12)))


def test_a_changed_shard_keeps_its_other_rows_until_pruned_and_one_out_of_reach_all(bench):
    earlier = bench.tar("x/0.tar", range(3))
    away = bench.tar("y/0.tar", range(3, 5))
    inputs = "x/0.tar", "y/0.tar"
    bench.score(*inputs, output="parts/")
    assert sorted(file.name for file in Path("parts").glob("[!.]*")) == ["0-2.parquet", "0.parquet"]
    changed = bench.tar("x/0.tar", [8, 1])
    Path("y").rename("z")
    tally = bench.score(*inputs, output="parts/", resume=True)
    assert (tally.scored, tally.kept, tally.out_of_reach, tally.has_failures) == (1, 3, 1, False)
    assert sorted(bench.paths("parts")) == sorted({*earlier, *changed, *away})
    Path("z").rename("y")
    Path("parts/0.parquet").unlink()
    assert bench.score(*inputs, output="parts/", prune=True).scored == 0
    assert sorted(bench.paths("parts")) == sorted([*changed, *away])


def test_pruning_spares_a_drive_that_is_not_mounted(bench):
    names = [bench.put(f"a/{name}.jpg", seed) for seed, name in enumerate(["0", "mount/album/1"])]
    bench.put("drive/2.jpg", 2)
    bench.put("b/3.jpg", 3)
    Path("a/link").symlink_to("../drive")
    names.append("a/link/2.jpg")
    bench.score("a", "b", output="s.csv")
    Path("drive").rename("away")
    shutil.rmtree("a/mount/album")
    shutil.rmtree("b")
    bench.score("a", output="s.csv", prune=True)
    assert sorted(bench.paths("s.csv")) == sorted([*names, "a/link"])
    Path("away").rename("drive")
    assert bench.score("a", output="s.csv", resume=True).scored == 0
    assert sorted(bench.paths("s.csv")) == sorted(names)


def test_the_output_works_from_another_directory_and_after_a_move(bench, monkeypatch, tmp_path):
    bench.photos(2, "project/photos")
    monkeypatch.chdir("project")
    bench.score("photos", output="out/s.csv")
    monkeypatch.chdir(tmp_path)
    bench.photos(2)  # other pictures with the same relative names
    bench.put("project/photos/new.jpg", 5)
    assert bench.score("project/photos", output="project/out/s.csv", resume=True).scored == 1
    assert read_scores("project/out/s.csv")["path"].to_pylist() == [
        str(file) for file in sorted(tmp_path.glob("project/photos/*"))
    ]

    monkeypatch.chdir("project")
    bench.score("photos", output="out/s.csv", overwrite=True)
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "moved"))
    assert bench.score("./photos/", output="out/s.csv", resume=True).scored == 0
    assert len(bench.rows("out/s.csv")) == 3


@pytest.mark.parametrize("output", ["s.csv", "s.jsonl"])
def test_a_file_cut_anywhere_is_completed(bench, output):
    bench.photos(3)
    bench.score("photos", output=output)
    whole = Path(output).read_bytes()
    for cut in whole[:0], whole[:9], whole[:-1], whole[:-50] + bytes(50):
        Path(output).write_bytes(cut)
        assert bench.score("photos", output=output, resume=True).scored == 0
        assert Path(output).read_bytes() == whole


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_output_is_replaced_only_when_asked(bench, output):
    first, second = bench.photos(2)
    bench.score(first, output=output)
    with pytest.raises(SightlyError, match="--resume"):
        bench.score(second, output=output)
    assert bench.paths(output) == [first]
    bench.score(second, output=output, overwrite=True)
    assert bench.paths(output) == [second]


def test_what_sightly_did_not_write_is_left_alone(bench):
    bench.photos(2)
    bench.score("photos", output="s.csv")
    shutil.copy("s.csv", "copy.csv")
    with pytest.raises(SightlyError, match="cannot be resumed"):
        bench.score("photos", output="copy.csv", resume=True)
    whole = Path("s.csv").read_text()
    for edited in whole + "a note\n", whole.replace("00000", "first"):
        Path("s.csv").write_text(edited)
        with pytest.raises(SightlyError, match="was changed"):
            bench.score("photos", output="s.csv", resume=True)
        assert Path("s.csv").read_text() == edited
    with pytest.raises(SightlyError, match="new or empty folder"):
        bench.score("photos/00000.jpg", output="photos/", overwrite=True)
    with pytest.raises(SightlyError, match="both an input and the output"):
        bench.score("./copy.csv", output="copy.csv", overwrite=True)
    assert len(list(Path("photos").iterdir())) == 2


def test_two_models_or_precisions_are_never_mixed(bench):
    first, second = bench.photos(2)
    bench.score(first, output="s.csv", precision="fp32")
    shutil.copytree(bench.model, "other")
    manifest = json.loads(Path("other/model.json").read_text())
    manifest["outputs"][0]["bins"] = [10 * value for value in manifest["outputs"][0]["bins"]]
    Path("other/model.json").write_text(json.dumps(manifest))
    with pytest.raises(SightlyError, match="another model"):
        bench.score(second, output="s.csv", resume=True, model="other", precision="fp32")
    with pytest.raises(SightlyError, match="--precision fp32"):
        bench.score(second, output="s.csv", resume=True, precision="int8")
    assert bench.paths("s.csv") == [first]


def test_two_quantisations_are_never_mixed(bench, monkeypatch):
    first, second = bench.photos(2)
    shutil.copytree(bench.model, "model")
    options = {"output": "s.csv", "resume": True, "model": "model", "precision": "int8"}
    bench.score(first, **options)
    with monkeypatch.context() as patch, pytest.raises(SightlyError, match="int8 quantisation"):
        patch.setattr("sightly.jobs.engine.PREPARATION", 99)
        bench.score(second, **options)
    ranges = load_file("model/calibration.safetensors")
    save_file({name: 2 * each for name, each in ranges.items()}, "model/calibration.safetensors")
    with pytest.raises(SightlyError, match="int8 quantisation"):
        bench.score(second, **options)
    assert bench.paths("s.csv") == [first]


def test_a_note_in_an_output_folder_is_never_erased(bench):
    first, _ = bench.photos(2)
    bench.score("photos", output="parts/", format="csv")
    part = Path("parts/pictures-00000.csv")
    part.write_text(noted := part.read_text().replace(",\n", ",,my favourite\n", 1))
    bench.put("photos/new.jpg", 5)
    assert bench.score("photos", output="parts/", format="csv", resume=True).scored == 1
    bench.put(first, 6)
    with pytest.raises(SightlyError, match="move it out of the folder"):
        bench.score("photos", output="parts/", format="csv", resume=True)
    assert part.read_text() == noted
    part.rename("notes.csv")
    assert bench.score("photos", output="parts/", format="csv", resume=True).scored == 0
    assert len(bench.scores("parts")) == 3


def test_a_file_that_crashes_its_decoder_fails_alone_from_the_next_run_on(bench):
    photos = bench.photos(6)
    Path("crashing").mkdir()
    Path("crashing/sitecustomize.py").write_text(
        "import os, simplejpeg\n"
        "decode = simplejpeg.decode_jpeg\n"
        f"bad = {bench.picture(3)!r}\n"
        "simplejpeg.decode_jpeg = lambda d, *a, **k: "
        "os._exit(139) if d == bad else decode(d, *a, **k)"
    )
    search = os.pathsep.join([str(Path("crashing").resolve()), *sys.path])
    arguments, env = ("photos", "-o", "s.csv", "--resume"), os.environ | {"PYTHONPATH": search}
    assert [bench.command(*arguments, env=env)[0] for _ in range(3)] == [139, 1, 1]
    expected = {name: bench.expected(seed) for seed, name in enumerate(photos)}
    assert bench.scores("s.csv") == expected | {photos[3]: None}


def test_a_damaged_record_is_named_and_can_be_overwritten(bench):
    photos = bench.photos(1)
    bench.score("photos", output="s.csv")
    Path(".s.csv.sightly/ledger.sqlite").write_bytes(b"x" * 5000)
    with pytest.raises(SightlyError, match="damaged"):
        bench.score("photos", output="s.csv", resume=True)
    bench.score("photos", output="s.csv", overwrite=True)
    assert bench.paths("s.csv") == photos


@pytest.mark.parametrize("output", ["s.csv", "s.parquet"])
def test_rows_reach_the_disk_while_a_second_run_is_refused_and_ctrl_c_keeps_them(bench, output):
    photos = bench.photos(100)
    process = bench.start("-", "-o", output)
    process.stdin.write("\n".join(photos[:90]).encode() + b"\n")
    process.stdin.flush()
    bench.wait_for(lambda: Path(output).exists() and bench.rows(output))
    for option in "resume", "overwrite":
        with pytest.raises(SightlyError, match="another run"):
            bench.score("photos", output=output, **{option: True})
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert b"--resume" in process.stderr.read()
    assert bench.score("photos", output=output, resume=True).kept > 0
    assert bench.paths(output) == photos


@pytest.mark.parametrize("output", ["s.csv", "s.parquet"])
def test_kills_lose_and_double_nothing(bench, output):
    """benchmarks/kills.py does this twenty times for each kind of output."""
    chance = random.Random(0)
    log = Path(f".{output}.sightly/ledger.sqlite-wal")
    names, paths = [], []
    for round in range(2):
        names += bench.tar(f"{round}.tar", range(200)) + bench.photos(200, str(round))
        paths += f"{round}.tar", str(round)
        log_time = log.exists() and log.stat().st_mtime_ns
        # Standard input stays open, so the run cannot end before it is killed.
        process = bench.start(*paths, "-", "-o", output, "--resume")
        bench.wait_for(lambda old=log_time: log.exists() and log.stat().st_mtime_ns != old)
        time.sleep(chance.uniform(0, 0.5))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    bench.score(*paths, output=output, resume=True)
    assert bench.paths(output) == names


@pytest.mark.parametrize("output", ["s.jsonl", "s.parquet"])
def test_a_full_disk_is_named_and_can_be_resumed(bench, output):
    photos = bench.photos(400)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    status, _, message = bench.command("photos", "-o", output, preexec_fn=limit_files)
    assert status == 2
    assert "make room, then add --resume" in message
    assert bench.paths(output) == photos[: len(bench.paths(output))]
    bench.score("photos", output=output, resume=True)
    assert bench.paths(output) == photos
