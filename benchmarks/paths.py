"""Every way of scoring, on a small job and a large one, each in a process of its own.

    python benchmarks/paths.py DATA [--model fast] [--count 2000] [--only WORD]

The rate is that of the pictures that the large job has more, so it leaves out the start.
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from speed import write_web_jpegs

from sightly.cores import usable_cores

SMALL = 8
SHARDS = 8
IN_PYTHON = """
import sys, numpy, pathlib, PIL.Image, sightly
scorer, paths = sightly.Scorer(sys.argv[1]), sorted(pathlib.Path("files").iterdir())
assert all(result.score for result in {})
"""
IN_DATASETS = """
import sys, datasets, pyarrow.parquet
from sightly.scoring.batches import ScoreBatches
pictures = datasets.Dataset(pyarrow.parquet.read_table("parquet"), fingerprint="pictures")
score = ScoreBatches("jpg", sys.argv[1], threads={})
pictures = pictures.cast_column("jpg", datasets.Image())
assert all(pictures.map(score, batched=True, num_proc={})["score"])
"""


def store_web_files(pictures: list[bytes], folder: Path) -> None:
    for kind in ("files", "tar", "parquet"):
        (folder / kind).mkdir(parents=True)
    for shard in range(SHARDS):
        part = pictures[shard::SHARDS]
        pq.write_table(pa.table({"jpg": part}), folder / f"parquet/{shard}.parquet", 100)
        with tarfile.open(folder / f"tar/{shard}.tar", "w") as tar:
            for index, picture in enumerate(part):
                member = tarfile.TarInfo(f"{shard}-{index}.jpg")
                # Bytes after the picture make each file one of its own.
                content = picture + member.name.encode()
                member.size = (folder / "files" / member.name).write_bytes(content)
                tar.addfile(member, io.BytesIO(content))
    rows = (
        f"files/{path.name},{1 + n % 89 / 10}\n" for n, path in enumerate(folder.glob("files/*"))
    )
    (folder / "labels.csv").write_text("image,score\n" + "".join(rows))


def large_photos(data: Path, folder: Path) -> dict[str, Path]:
    photo = Image.open(data / "camera/olympus-ep3.jpg")
    photo.save(folder / "large.png", compress_level=1)
    photo.resize((1024, 1024)).save(folder / "small.png")
    return {
        "PNG, 1 megapixel": folder / "small.png",
        "JPEG, 12 megapixels": data / "camera/olympus-ep3.jpg",
        "PNG, 12 megapixels": folder / "large.png",
        "HEIC, 12 megapixels": data / "image-formats/pillow_heif/arrow.heic",
        "DNG, 2 megapixels": data / "image-formats/tinydng/colorchart.dng",
    }


def commands(model: str) -> dict[str, list[str]]:
    def command(words: str) -> list[str]:
        return ["-m", "sightly", *words.split(), "--model", model]

    def python(results: str) -> list[str]:
        return ["-c", IN_PYTHON.format(results), model]

    score = "score -q -o scores.parquet --overwrite"
    return {
        "files": command(f"{score} files"),
        "tar": command(f"{score} tar"),
        "Parquet": command(f"{score} parquet"),
        "tar on a local Ray": command(f"{score} tar --ray local"),
        "evaluate": command("evaluate labels.csv --json"),
        "score_many of paths": python("scorer.score_many(paths)"),
        "score_many of PIL images": python("scorer.score_many(map(PIL.Image.open, paths))"),
        "score in a loop": python("map(scorer.score, paths)"),
        "Parquet by datasets.map": ["-c", IN_DATASETS.format(None, None), model],
        "Parquet by datasets.map, a process a core": [
            "-c",
            IN_DATASETS.format(1, usable_cores()),
            model,
        ],
    }


def report(name: str, arguments: list[str], jobs: dict[int, Path]) -> None:
    seconds, cpu_seconds = [], []
    for folder in jobs.values():
        start, cpu_start = time.perf_counter(), sum(os.times()[2:4])
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
        seconds.append(time.perf_counter() - start)
        cpu_seconds.append(sum(os.times()[2:4]) - cpu_start)
    (few, many), (short, long) = jobs, seconds
    rate = (many - few) / (long - short)
    cost = 1000 * (cpu_seconds[1] - cpu_seconds[0]) / (many - few)
    times = f"{short:.1f} s | {many:,} in {long:.1f} s"
    print(f"| {name} | {times} | {rate:.0f} | {cost:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="fast")
    parser.add_argument("--count", type=int, default=2000, help="a twentieth for other formats")
    parser.add_argument("--only", default="", help="the paths whose name has this")
    options = parser.parse_args()
    runs = commands(options.model)
    print(f"| Path | {SMALL} pictures | Many | Images/s | CPU ms each |\n|---|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        files = write_web_jpegs(options.data / "live/images", folder, 50)
        jobs = {count: folder / str(count) for count in (SMALL, options.count)}
        for count, job in jobs.items():
            store_web_files([Path(file).read_bytes() for file in islice(cycle(files), count)], job)
        for name, arguments in runs.items():
            if options.only in name:
                report(name, arguments, jobs)
        for name, photo in large_photos(options.data.resolve(), folder).items():
            if options.only not in name:
                continue
            jobs = {count: folder / name / str(count) for count in (SMALL, options.count // 20)}
            for count, job in jobs.items():
                (job / "files").mkdir(parents=True)
                for number in range(count):
                    (job / f"files/{number}{photo.suffix}").write_bytes(photo.read_bytes())
            report(name, runs["files"], jobs)


if __name__ == "__main__":
    main()
