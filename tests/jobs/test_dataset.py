"""From shards to a filtered data set, which the real `webdataset` and `datasets` load."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset
from typer.testing import CliRunner

from sightly.cli.app import app
from sightly.errors import SightlyError
from sightly.sources.storage import Folder


def select(*arguments):
    return CliRunner().invoke(app, ["select", *arguments], catch_exceptions=False)


def best(bench, seeds, count):
    return sorted(sorted(seeds, key=lambda seed: -bench.expected(seed).expected)[:count])


def load(*arguments, **options):
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # or it reports each load
    return datasets.load_dataset(*arguments, split="train", cache_dir="cache", **options)


def samples_in(folder):
    files = sorted(map(str, Path(folder).glob("*.tar")))
    return list(webdataset.WebDataset(files, shardshuffle=False))


@pytest.fixture
def shards(bench):
    Path("in").mkdir()
    for shard in range(3):
        with webdataset.TarWriter(f"in/{shard:05}.tar") as writer:
            for seed in range(4 * shard, 4 * shard + 4):
                sample = {"jpg": bench.picture(seed), "txt": f"é{seed}", "json": {"n": seed}}
                writer.write({"__key__": f"{seed:09}", **sample})
    bench.score("in", output="scores/")


def test_webdataset_loads_the_kept_samples_whole_with_their_scores(bench, shards):
    assert select("scores", "--top", "50%", "--dataset", "out").exit_code == 0
    samples = samples_in("out")
    assert [int(sample["__key__"]) for sample in samples] == best(bench, range(12), 6)
    for sample in samples:
        seed = int(sample["__key__"])
        assert (sample["jpg"], sample["txt"].decode()) == (bench.picture(seed), f"é{seed}")
        assert json.loads(sample["json"]) == {"n": seed}
        assert json.loads(sample["sightly.json"])["score"] == bench.expected(seed)
    assert len(load("webdataset", data_files="out/*.tar")) == 6


def test_a_stopped_run_is_finished_and_another_selection_refused(bench, shards, monkeypatch):
    put = Folder.put

    def dying(folder, staged, name):
        if name == "00001.tar":
            raise KeyboardInterrupt
        put(folder, staged, name)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "put", dying)
        assert select("scores", "--top", "100%", "--dataset", "out").exit_code == 130
    Path("in/00000.tar").unlink()  # it is done, so it is not read again
    assert select("scores", "--top", "100%", "--dataset", "out").exit_code == 0
    assert [int(sample["__key__"]) for sample in samples_in("out")] == list(range(12))
    for folder, message in ("out", "another selection"), ("in", "other files"):
        with pytest.raises(SightlyError, match=message):
            select("scores", "--top", "3", "--dataset", folder)


def test_samples_that_are_gone_or_changed_are_left_out(bench, shards):
    Path("in/00000.tar").unlink()
    with webdataset.TarWriter("in/00001.tar") as writer:
        for key, seed in (4, 4), (5, 99):
            writer.write({"__key__": f"{key:09}", "jpg": bench.picture(seed)})
    result = select("scores", "--top", "100%", "--dataset", "out")
    assert (result.exit_code, "gone or changed: 7" in result.stderr) == (1, True)
    assert [int(sample["__key__"]) for sample in samples_in("out")] == [4, 8, 9, 10, 11]


def test_to_a_bucket_from_several_score_files(bench, shards, bucket):
    bench.score("in/00000.tar", output="runs/a/s.csv")
    bench.score("in/00001.tar", output="runs/b/parts/")
    assert (
        select("runs", "scores/*2.parquet", "--top", "5", "--dataset", "s3://data/o").exit_code == 0
    )
    bucket.get("data/o", "out", recursive=True)
    assert [int(sample["__key__"]) for sample in samples_in("out")] == best(bench, range(12), 5)


def test_the_right_one_of_two_samples_under_a_key_is_kept(bench):
    with tarfile.open("a.tar", "w") as archive:
        for seed in range(2):
            for name, content in ("k.jpg", bench.picture(seed)), ("k.txt", b"%d" % seed):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    bench.score("a.tar", output="s.csv")
    select("s.csv", "--top", "1", "--dataset", "out")
    (sample,), (seed,) = samples_in("out"), best(bench, range(2), 1)
    assert (sample["jpg"], int(sample["txt"])) == (bench.picture(seed), seed)


@pytest.mark.parametrize("form", ["parquet", "paths", "disk"])
def test_datasets_loads_the_kept_rows_of_its_own_exports(bench, form):
    import datasets

    files = [str(Path(file).resolve()) for file in bench.photos(6)]
    data = datasets.Dataset.from_dict({"image": files, "score": range(6)})
    data = data.cast_column("image", datasets.Image(decode=False))
    Path("in").mkdir()
    if form == "disk":
        data.save_to_disk("in")
    else:
        cells = [
            {"bytes": Path(f).read_bytes() if form == "parquet" else None, "path": f} for f in files
        ]
        table = data.data.table.set_column(0, "image", pa.array(cells, datasets.Image().pa_type))
        pq.write_table(table, "in/train.parquet")
    bench.score("in", output="scores/")
    assert select("scores", "--top", "3", "--dataset", "out").exit_code == 0
    shutil.rmtree("photos")
    kept = load("out")
    assert isinstance(kept.features["image"], datasets.Image)
    rows = kept.cast_column("image", datasets.Image(decode=False)).to_list()
    assert [(row["image"]["bytes"], row["score"], row["sightly_score"]) for row in rows] == [
        (bench.picture(seed), seed, bench.expected(seed)) for seed in best(bench, range(6), 3)
    ]


def test_a_row_of_several_pictures_stays_whole(bench):
    pq.write_table(pa.table({"images": [list(map(bench.picture, (0, 1)))]}), "a.parquet")
    bench.score("a.parquet", output="s.csv")
    select("s.csv", "--top", "1", "--dataset", "out")
    ((pictures, scores),) = [(r["images"], r["score"]) for r in bench.rows("out/a.parquet")]
    assert pictures == list(map(bench.picture, (0, 1)))
    assert scores == [bench.expected(n) if [n] == best(bench, (0, 1), 1) else None for n in (0, 1)]


def test_a_folder_keeps_its_layout_captions_and_metadata(bench):
    for seed in range(4):
        Path(bench.put(f"in/{seed % 2}/{seed}.jpg", seed)).with_suffix(".txt").write_text(str(seed))
    Path("in/metadata.csv").write_text(
        "file_name,text\n" + "".join(f"{seed % 2}/{seed}.jpg,no. {seed}\n" for seed in range(4))
    )
    shutil.copy("in/0/0.jpg", "in/1/copy.jpg")
    bench.score("in", output="s.csv")
    assert select("s.csv", "--top", "3", "--dataset", "out").exit_code == 0
    seeds = best(bench, range(4), 3)
    assert {file.read_bytes() for file in Path("out").glob("*/*")} == {
        content for seed in seeds for content in (bench.picture(seed), b"%d" % seed)
    }
    rows = sorted((row["text"], row["score"]) for row in load("imagefolder", data_dir="out"))
    assert rows == [(f"no. {seed}", bench.expected(seed)) for seed in seeds]


def test_conditions_combine_in_a_list_and_in_a_data_set(bench):
    rows = [
        (0, 9, 7, 100),
        (1, 8, 4, 900),
        (2, 7, 6, 600),
        (3, 6, 5, 512),
        (4, 5, 9, 700),
        (5, 4, 9, ""),
    ]
    lines = (f"{bench.put(f'in/{n}.jpg', n)},{s},{q},{w}\n" for n, s, q, w in rows)
    Path("s.csv").write_text("path,score,quality,width\n" + "".join(lines))
    conditions = "s.csv", "--at-least", "quality=5", "--at-least", "Width=512"
    for more, expected in ([], "234"), (["--top", "2"], "23"), (["--min-score", "7"], "2"):
        assert select(*conditions, *more).stdout.split() == [f"in/{n}.jpg" for n in expected]
        select(*conditions, *more, "--dataset", expected)
        assert sorted(file.stem for file in Path(expected).glob("*.jpg")) == list(expected)
    for condition, message in ("width", "COLUMN=VALUE"), ("size=1", "no column 'size'"):
        with pytest.raises(SightlyError, match=message):
            select("s.csv", "--at-least", condition)


def test_scores_of_two_models_are_not_ranked_together(bench, shards):
    shutil.copytree(bench.model, "other")
    Path("other/model.json").write_text(Path("other/model.json").read_text() + "\n")
    bench.score("in/00000.tar", output="s.csv", model="other")
    with pytest.raises(SightlyError, match="two models"):
        select("scores", "s.csv", "--top", "1")
