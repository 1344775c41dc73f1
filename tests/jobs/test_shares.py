import io
import os
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sightly.errors import SightlyError
from sightly.scores.pictures import Picture, Pictures
from sightly.scores.read import open_scores
from sightly.sources.shares import Share
from sightly.sources.storage import Folder


@given(st.integers(1, 40), st.integers(1, 5), st.sampled_from(["{:05}.tar", "s3://b/t-{:06}.tgz"]))
def test_numbered_shards_are_dealt_out_evenly(parts, each, pattern):
    shares = Counter(Share.holding(pattern.format(n), parts) for n in range(parts * each))
    assert shares == {Share(number, parts): each for number in range(parts)}


@pytest.mark.parametrize("text", ["4/4", "1", "-1/4", "0/0", "a/b"])
def test_a_wrong_part_is_refused(text):
    with pytest.raises(SightlyError, match="from 0"):
        Share.parse(text)


def test_parts_run_at_once_into_one_folder_and_a_killed_one_resumes_alone(bench):
    for shard in range(6):
        bench.tar(f"data/{shard}.tar", range(40 * shard, 40 * shard + 40))
    bench.photos(20)
    bench.score("data", "photos", output="whole/")
    arguments = "data", "photos", "-o", "parts/", "--resume", "--part"
    others = [bench.start(*arguments, f"{number}/3") for number in (0, 2)]
    victim = bench.start("-", *arguments[2:], "1/3")  # which waits for more paths
    victim.stdin.write(b"data/1.tar\n")
    victim.stdin.flush()
    bench.wait_for(Path("parts/1.parquet").exists)
    victim.kill()
    assert [process.wait(300) for process in others] == [0, 0]
    victim.wait()
    assert bench.score("data", "photos", output="parts/", resume=True, share=Share(1, 3)).kept == 40
    assert bench.scores("parts") == bench.scores("whole")

    table, records = open_scores("parts")
    row = next(row for row in table.to_pylist() if row["path"].startswith("data/4.tar"))
    bench.tar("data/4.tar", [999])
    assert Pictures(records).stale([Picture(row["path"], row["digest"])])
    for share, message in (Share(0, 2), "with --part I/3"), (None, "with --part I/3"):
        with pytest.raises(SightlyError, match=message):
            bench.score("data", output="parts/", resume=True, share=share)
    with pytest.raises(SightlyError, match="without --part"):
        bench.score("data", output="whole/", resume=True, share=Share(0, 2))


def test_parts_never_mix_two_precisions(bench):
    bench.photos(4)
    bench.score("photos", output="parts/", share=Share(0, 2), precision="fp32")
    with pytest.raises(SightlyError, match="--precision fp32"):
        bench.score("photos", output="parts/", share=Share(1, 2), precision="int8")


def test_a_part_in_a_bucket_resumes_from_any_machine(bench, bucket, monkeypatch, tmp_path_factory):
    names = [name for n in range(4) for name in bench.tar(f"in/{n}.tar", [2 * n, 2 * n + 1])]
    expected = dict(zip(names, map(bench.expected, range(8)), strict=True))
    bench.score("in/0.tar", output="warm.csv", precision="fp32")
    cache = Path(os.environ["SIGHTLY_CACHE"])

    def on_another_machine(number, **options):
        machine = tmp_path_factory.mktemp("machine")
        (machine / "encoders").symlink_to(cache / "encoders")
        monkeypatch.setenv("SIGHTLY_CACHE", str(machine))
        return bench.score("in", output="s3://data/out/", share=Share(number, 2), **options)

    def stored():
        bucket.invalidate_cache()
        tables = (
            pq.read_table(io.BytesIO(bucket.cat(f))) for f in bucket.glob("data/out/*.parquet")
        )
        return sorted((row["path"], row["score"]) for table in tables for row in table.to_pylist())

    put = Folder.put

    def dying(folder, staged, name):
        if name == "3.parquet":
            raise KeyboardInterrupt
        put(folder, staged, name)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "put", dying)
        on_another_machine(0)
    assert on_another_machine(1).scored == 4
    assert on_another_machine(0, resume=True).scored == 0
    assert stored() == list(expected.items())
    assert len(open_scores("s3://data/out").table) == len(open_scores("s3://data/out/*").table) == 8

    expected[bench.tar("in/1.tar", [2, 3, 9])[-1]] = bench.expected(9)
    assert on_another_machine(1, resume=True).scored == 1
    with pytest.raises(SightlyError, match="exists"):
        on_another_machine(1)
    assert on_another_machine(1, overwrite=True).scored == 5
    assert stored() == sorted(expected.items())
