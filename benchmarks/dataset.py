"""Times `select --dataset` beside `cp` on the same shards, and measures its memory.

python benchmarks/dataset.py [--samples 20000 200000] [--kilobytes 30]
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from statistics import median

from scale import command, jpeg, tiny_model

SAMPLES_IN_A_SHARD = 10_000


def write_shards(folder: Path, samples: int, kilobytes: int) -> None:
    """As img2dataset writes them. The pictures are tiny, and filled up with a comment."""
    folder.mkdir()
    filling = (b"\xff\xfe\x03\xe6" + os.urandom(996)) * (kilobytes - 1)
    picture = jpeg(0)
    for shard, first in enumerate(range(0, samples, SAMPLES_IN_A_SHARD)):
        with tarfile.open(folder / f"{shard:05}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for key in range(first, min(first + SAMPLES_IN_A_SHARD, samples)):
                # An unused quantisation table makes each picture another.
                table = b"\xff\xdb\x00\x43\x03" + b"%064d" % key
                members = {"jpg": picture[:2] + filling + table + picture[2:], "txt": b"A caption"}
                for ending, content in (members | {"json": b'{"key": "%09d"}' % key}).items():
                    member = tarfile.TarInfo(f"{key:09}.{ending}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def measure(arguments: list[str], output: Path) -> tuple[float, float, float]:
    """Seconds until it ends and until its output is on the disk, and the peak megabytes."""
    shutil.rmtree(output, ignore_errors=True)
    os.sync()
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(arguments, stderr=subprocess.DEVNULL).pid, 0)
    assert status == 0
    cached = time.perf_counter() - start
    os.sync()
    return cached, time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--kilobytes", type=int, default=30)
    parser.add_argument("--model", help="a tiny model's folder; else one is made")
    options = parser.parse_args()
    for samples in options.samples:
        with tempfile.TemporaryDirectory() as scratch:
            shards, scores, output = (Path(scratch, name) for name in ("in", "scores", "out"))
            write_shards(shards, samples, options.kilobytes)
            model = options.model or tiny_model(Path(scratch))
            subprocess.run(command(shards, "-o", scores, "--model", model, "-q"), check=True)
            select = [sys.executable, "-m", "sightly", "select", str(scores), "--top"]
            runs = {"cp": ["cp", "-r", "--reflink=never", str(shards), str(output)]}
            runs |= {top: [*select, top, "--dataset", str(output)] for top in ("10%", "100%")}
            for name, arguments in runs.items():
                rounds = [measure(arguments, output) for _ in range(3)]
                cached, stored, megabytes = map(median, zip(*rounds, strict=True))
                print(
                    f"{samples:>8,} {name:>5}: {cached:6.2f} s, {stored:6.2f} s until on the disk, "
                    f"{megabytes:4.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
