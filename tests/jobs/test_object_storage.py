import io
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sightly.errors import SightlyError


def test_pictures_and_shards_from_and_to_a_bucket(bench, bucket):
    bench.tar("0.tar", range(2))
    pq.write_table(pa.table({"key": ["k"], "jpg": [bench.picture(2)]}), "1.parquet")
    pq.write_table(pa.table({"key": ["k"]}), "0.parquet")
    for name in "0.tar", "0.parquet", "1.parquet":
        bucket.pipe(f"data/in/{name}", Path(name).read_bytes())
    bucket.pipe({"data/in/loose/a.jpg": bench.picture(3), "data/in/loose/a.xmp": b"x"})
    expected = {
        "s3://data/in/0.tar#000000000.jpg": bench.expected(0),
        "s3://data/in/0.tar#000000001.jpg": bench.expected(1),
        "s3://data/in/1.parquet#k": bench.expected(2),
        "s3://data/in/loose/a.jpg": bench.expected(3),
    }

    def stored():
        tables = (pq.read_table(io.BytesIO(bucket.cat(name))) for name in bucket.ls("data/out"))
        return sorted((row["path"], row["score"]) for t in tables for row in t.to_pylist())

    bench.score("s3://data/in", output="s3://data/out/")
    assert stored() == list(expected.items())
    with pytest.raises(SightlyError, match="exists"):
        bench.score("s3://data/in", output="s3://data/out/")

    bucket.pipe("data/in/loose/a.jpg", bench.picture(4))
    expected["s3://data/in/loose/a.jpg"] = bench.expected(4)
    named = "s3://data/in/*.tar", "s3://data/in/1.parquet", "s3://data/in/loose/a.jpg"
    tally = bench.score(*named, output="s3://data/out/", resume=True)
    assert (tally.scored, tally.kept) == (1, 3)
    assert stored() == list(expected.items())

    bench.score("s3://data/in/loose", "s3://data/gone.jpg", output="s3://data/s.csv")
    Path("s.csv").write_bytes(bucket.cat("data/s.csv"))
    assert bench.scores("s.csv") == {
        "s3://data/in/loose/a.jpg": bench.expected(4),
        "s3://data/gone.jpg": None,
    }
    with pytest.raises(SightlyError, match="no such"):
        bench.score("s3://data/typo")


def test_a_name_with_brackets_is_no_pattern(bench, bucket):
    bucket.pipe({"data/z [1].jpg": bench.picture(0), "data/z 1.jpg": bench.picture(1)})
    bench.score("s3://data/z [1].jpg", output="s.csv")
    assert bench.scores("s.csv") == {"s3://data/z [1].jpg": bench.expected(0)}


def test_a_busy_web_server_is_asked_again_and_never_costs_a_row(bench, monkeypatch):
    monkeypatch.setattr("sightly.sources.storage._BACKOFF_SECONDS", [0.01] * 2)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    refusals = []

    class Busy(SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(refusals.pop()) if refusals else super().send_head()

    with ThreadingHTTPServer(("127.0.0.1", 0), Busy) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{bench.put('a.jpg', 0)}"
        local = bench.put("b.jpg", 1)
        for refusals[:] in [429, 503], [503] * 99, []:
            bench.score(url, local, output="s.csv", prune=True)
            assert bench.scores("s.csv") == {url: bench.expected(0), local: bench.expected(1)}
        Path("a.jpg").unlink()
        assert bench.score(local, output="s.csv", prune=True).pruned == 1
        server.shutdown()


def test_an_unknown_store_is_named(bench):
    with pytest.raises(SightlyError, match="cannot reach nostore://"):
        bench.score("nostore://bucket/a.jpg")
