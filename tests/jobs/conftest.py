import csv
import io
import json
import os
import subprocess
import sys
import tarfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from sightly.jobs.engine import Settings
from sightly.jobs.runner import Job, run
from sightly.scoring.scorer import Scorer
from sightly.sources.inputs import Columns


class Bench:
    """Makes inputs in the working directory, scores them, and reads rows without Sightly's help."""

    def __init__(self, model, scorer):
        self.model = str(model)
        self._scorer = scorer
        self.processes = []

    @staticmethod
    def picture(seed):
        colours = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
        content = io.BytesIO()
        Image.fromarray(colours).resize((32, 32)).save(content, "JPEG")
        return content.getvalue()

    def expected(self, seed):
        return pytest.approx(score_of(self._scorer, seed), abs=1e-6)

    def put(self, path, seed):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(self.picture(seed))
        return path

    def photos(self, count, folder="photos"):
        return [self.put(f"{folder}/{seed:05}.jpg", seed) for seed in range(count)]

    def tar(self, path, seeds):
        """As img2dataset writes one: a picture, a caption and metadata for each key."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(path, "w") as archive:
            for seed in seeds:
                for suffix, content in ("jpg", self.picture(seed)), ("json", b"{}"), ("txt", b"a"):
                    member = tarfile.TarInfo(f"{seed:09}.{suffix}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        return [f"{path}#{seed:09}.jpg" for seed in seeds]

    def score(self, *paths, model=None, precision="auto", columns=None, **options):
        settings = Settings(
            str(model or self.model), "cpu", precision, None, 1, columns or Columns()
        )
        return run(Job(paths, settings, **options))

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "sightly", "score", "--model", self.model, *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.processes.append(subprocess.Popen(command, **(pipes | options)))
        return self.processes[-1]

    def command(self, *arguments, stdin=b"", **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(stdin, timeout=600)
        return process.returncode, out, err.decode()

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + 300
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return found

    def rows(self, path):
        path = Path(path)
        if path.is_dir():
            return [row for file in sorted(path.glob("[!.]*")) for row in self.rows(file)]
        if path.suffix == ".parquet":
            return pq.read_table(path).to_pylist()
        if path.suffix == ".jsonl":
            return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
        with path.open(newline="", encoding="utf-8") as file:
            return [
                row | {"score": float(row["score"]) if row["score"] else None}
                for row in csv.DictReader(file, strict=True)
            ]

    def paths(self, path):
        return [row["path"] for row in self.rows(path)]

    def scores(self, path):
        rows = self.rows(path)
        scores = {row["path"]: row["score"] for row in rows}
        assert len(scores) == len(rows), "a row is doubled"
        return scores


@cache
def score_of(scorer, seed):
    return scorer.score(Bench.picture(seed)).score


@pytest.fixture(scope="session")
def reference_scorer(tiny_model):
    return Scorer(str(tiny_model), device="cpu", threads=1)


@pytest.fixture
def bench(tiny_model, reference_scorer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bench = Bench(tiny_model, reference_scorer)
    yield bench
    for process in bench.processes:
        with process:
            process.kill()


@pytest.fixture
def bucket(monkeypatch):
    """An S3 server on loopback, and a client that can reach no other and look nothing up."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "eu-west-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    import fsspec.config
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
    files = s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)
    files.mkdir("data", region_name="eu-west-1")
    yield files
    files.rm("data", recursive=True)  # the store outlives its server
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()
