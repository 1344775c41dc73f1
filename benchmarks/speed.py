"""Sightly and its rivals on the same files, from disk to rows.

    python benchmarks/speed.py DATA [--device cuda [--precision fp16]]

DATA holds the folders live/images, from which web-size JPEGs are made, and camera. Each scorer
has a process of its own. They take turns for several rounds, and each one's median counts.
"""

import argparse
import io
import platform
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from sightly import Scorer
from sightly.cores import usable_cores
from sightly.export.quantise import product_model
from sightly.export.session import open_session
from sightly.models.folder import BUILT_IN_NAMES, load_model
from sightly.ordered import ordered_map

CONTENDERS = (*BUILT_IN_NAMES, "L/14", "B/32", "MobileNet")
RATIOS = [("default", "L/14"), ("default", "B/32"), ("fast", "B/32"), ("fast", "MobileNet")]
WEB_BYTES = 150_000
scorer = None  # each process's own


def write_web_jpegs(photos: Path, folder: Path, count: int = 200) -> list[str]:
    """640x600, each at the lowest quality that reaches 150 KB."""
    for index, source in enumerate(sorted(photos.iterdir())[:count]):
        picture = Image.open(source).convert("RGB").resize((640, 600), Image.Resampling.LANCZOS)
        for quality in range(86, 101):
            stored = io.BytesIO()
            picture.save(stored, "JPEG", quality=quality)
            if stored.tell() >= 0.95 * WEB_BYTES:
                break
        (folder / f"{index}.jpg").write_bytes(stored.getvalue())
    return sorted(map(str, folder.iterdir()))


def load(name: str, device: str, precision: str) -> str:
    global scorer
    if name in BUILT_IN_NAMES:
        scorer = Scorer(name, device=device, precision=precision)
    else:
        from rivals import Rival

        scorer = Rival(name, device)
    Path("/proc/self/clear_refs").write_text("5")  # the peak is that of scoring, not of choosing
    return scorer.precision


def rate(files: list[str], count: int) -> float:
    batch = getattr(scorer, "batch_size", 8)
    paths = list(islice(cycle(files), max(1, round(count / batch)) * batch))
    start = time.perf_counter()
    rows = list(scorer.score_many(paths))
    seconds = time.perf_counter() - start
    assert not any(getattr(row, "error", None) for row in rows)
    return len(rows) / seconds


def peak_megabytes() -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def int8_peak() -> float:
    """Operations a second in large 8-bit products, one on each core."""
    rows, inner, columns = 768, 768, 3072
    session = open_session(product_model(np.ones((columns, inner), np.float32)), threads=1)
    inputs = {"x": np.random.default_rng(0).integers(256, size=(rows, inner), dtype=np.uint8)}
    rates = []
    for _ in range(5):
        start, count = time.perf_counter(), 40 * usable_cores()
        list(ordered_map(lambda _: session.run(None, inputs) and 0, range(count), usable_cores()))
        rates.append(2 * rows * inner * columns * count / (time.perf_counter() - start))
    return max(rates)


def operations(name: str) -> float:
    """Those of the encoder blocks' linear layers, for one picture."""
    spec = load_model(name).manifest.encoder
    tokens = sum(spec.token_count(block + 1) for block in range(spec.blocks_run))
    return 2 * tokens * spec.width * (4 * spec.width + 2 * spec.feed_forward)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto", help="Sightly's; rivals take their fastest")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="of one turn")
    options = parser.parse_args()
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{cpu[1] if cpu else platform.machine()}, {usable_cores()} cores, {options.device}")
    print(
        *(f"{p} {version(p)}" for p in ("onnxruntime", "torch", "transformers", "pillow")), sep=", "
    )
    print("The rivals have random weights, which cost the same as trained ones.\n")

    workers = {name: ProcessPoolExecutor(1, get_context("spawn")) for name in CONTENDERS}
    precision = {
        n: w.submit(load, n, options.device, options.precision).result() for n, w in workers.items()
    }
    with TemporaryDirectory() as scratch:
        sets = {
            "web": write_web_jpegs(options.data / "live/images", Path(scratch)),
            "camera": sorted(map(str, (options.data / "camera").iterdir())),
        }
        turns = {(name, kind): [] for kind in sets for name in CONTENDERS}
        for _ in range(1 + options.rounds):  # the first warms up, and sizes the others
            for (name, kind), rates in turns.items():
                count = round(rates[-1] * options.seconds) if rates else 8
                rates.append(workers[name].submit(rate, sets[kind], count).result())
    speed = {turn: statistics.median(rates[1:]) for turn, rates in turns.items()}

    print(
        "| Scorer | Precision | Web images/s | Camera images/s | Peak MB |\n|---|---|---|---|---|"
    )
    for name, worker in workers.items():
        rates = " | ".join(f"{speed[name, kind]:.1f}" for kind in sets)
        print(
            f"| {name} | {precision[name]} | {rates} | {worker.submit(peak_megabytes).result()} |"
        )
        worker.shutdown()
    print("\n| Ratio | Web | Camera |\n|---|---|---|")
    for ours, theirs in RATIOS:
        ratios = " | ".join(f"{speed[ours, kind] / speed[theirs, kind]:.2f}" for kind in sets)
        print(f"| {ours} against {theirs} | {ratios} |")
    if options.device == "cpu":
        peak = int8_peak()
        shares = (f"{n} {operations(n) * speed[n, 'web'] / peak:.0%}" for n in BUILT_IN_NAMES)
        print(f"\nShare of the int8 peak of {peak / 1e12:.2f} TOPS, on web files:", *shares)


if __name__ == "__main__":
    main()
