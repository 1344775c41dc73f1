"""Kills `sightly score` at random moments, resumes it, and compares with an unbroken run.

    python benchmarks/kills.py [--kills 20] [--outputs s.csv s.jsonl s.parquet parts/]

After every kill the output must read without error and hold only right rows, each once.
"""

import argparse
import csv
import io
import json
import random
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from scale import command, jpeg, make_library, tiny_model

from sightly.scores.origin import state_folder

PICTURES_FOR_EACH_KILL = 1000


def rows_of(output: Path) -> list[dict[str, Any]]:
    if output.is_dir():
        return [row for file in sorted(output.glob("[!.]*")) for row in rows_of(file)]
    if not output.exists():
        return []
    if output.suffix == ".parquet":
        return list(pq.read_table(output).to_pylist())
    with output.open(newline="") as file:
        return list(csv.DictReader(file) if output.suffix == ".csv" else map(json.loads, file))


def make_inputs(folder: Path, count: int) -> list[Path]:
    """Shards and folders of loose pictures, in turn."""
    inputs = []
    for number in range(count):
        if number % 2:
            inputs.append(make_library(folder / f"{number:03}", PICTURES_FOR_EACH_KILL))
            continue
        inputs.append(folder / f"{number:03}.tar")
        with tarfile.open(inputs[-1], "w") as archive:
            for key in range(PICTURES_FOR_EACH_KILL):
                member = tarfile.TarInfo(f"{key:09}.jpg")
                member.size = len(content := jpeg(key))
                archive.addfile(member, io.BytesIO(content))
    return inputs


def wrong_rows(output: Path, right: dict[str, dict[str, Any]]) -> int:
    rows = rows_of(output)
    doubled = len(rows) - len({row["path"] for row in rows})
    return doubled + sum(row != right.get(row["path"]) for row in rows)


def wait_for(condition: Callable[[], bool], seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)


def wait_for_a_moment(kill: int, state: Path, chance: random.Random) -> None:
    """Until the run is starting, or scoring, or in the middle of replacing a file."""

    def written() -> int:
        log = state / "ledger.sqlite-wal"
        return log.stat().st_mtime_ns if log.exists() else 0

    before = written()
    if kill % 10 == 0:
        time.sleep(chance.uniform(0, 1))
        return
    (state / "next").unlink(missing_ok=True)
    wait_for(lambda: written() != before)
    if kill % 5 == 4:
        wait_for((state / "next").exists, seconds=3)
    else:  # a run that follows a kill first starts its decoding processes
        time.sleep(chance.uniform(0, 2))


def survive(inputs: list[Path], output: Path, model: str, chance: random.Random) -> bool:
    def scoring(target: Path, *paths: Path | str) -> list[str]:
        return command(*paths, "-o", target, "--model", model, "--resume", "--quiet")

    unbroken = output.with_name(f"unbroken-{output.name}")
    subprocess.run(scoring(unbroken, *inputs), check=True)
    right = {row["path"]: row for row in rows_of(unbroken)}
    state = state_folder(str(output), is_folder=not output.suffix)
    wrong, seen = 0, []
    for kill in range(len(inputs)):
        if kill % 5 == 4:  # a picture that has to be recognised by its digest
            next(inputs[1].glob("*/*.jpg")).touch()
        # The inputs grow, so that each run has work left, and standard input stays open.
        arguments = scoring(output, *inputs[: kill + 1], "-")
        with subprocess.Popen(arguments, stdin=subprocess.PIPE) as process:
            wait_for_a_moment(kill, state, chance)
            process.kill()
            if process.wait() != -signal.SIGKILL:
                sys.exit(f"{output.name}: the run ended by itself")
        wrong += wrong_rows(output, right)
        seen.append(len(rows_of(output)))
    last = subprocess.run(scoring(output, *inputs)[:-1], check=True, capture_output=True, text=True)
    wrong += wrong_rows(output, right)
    lost = len(right.keys() - {row["path"] for row in rows_of(output)})
    print(
        f"{output.name}: {len(inputs)} kills, {len(right):,} rows, {lost} lost, {wrong} doubled or "
        f"torn\n  rows in the output after each kill: {seen}\n  last run: "
        + last.stderr.partition(";")[0],
        flush=True,
    )
    return len(right) == len(inputs) * PICTURES_FOR_EACH_KILL and not (lost or wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--outputs", nargs="+", default=["s.csv", "s.jsonl", "s.parquet", "parts/"])
    parser.add_argument("--model", help="a tiny model's folder; else one is made")
    options = parser.parse_args()
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = options.model or tiny_model(folder)
        inputs = make_inputs(folder, options.kills)
        survived = [survive(inputs, folder / name, model, chance) for name in options.outputs]
    sys.exit(0 if all(survived) else 1)


if __name__ == "__main__":
    main()
