"""Sightly and its rivals on the same files, from disk to rows, as Markdown tables.

    python benchmarks/speed.py DATA --prepare    # once: exports the rivals, which takes minutes
    python benchmarks/speed.py DATA [--minutes 6] [--only fast B/32] [--device cuda]

DATA holds live/images, from which web-size JPEGs are made, camera, and two iPhone HEIC files. Each
scorer has a process of its own. They take turns for several rounds. A figure is the median of the
rounds, with their range, and a ratio is taken within each round.
"""

import argparse
import io
import platform
import re
import statistics
import sys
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
from sightly.models.folder import load_model
from sightly.ordered import ordered_map

OURS = ("default", "fast")
BEST = " at its best"
TITLES = {
    "L/14": "LAION v2, CLIP ViT-L/14",
    "B/32": "LAION v1, CLIP ViT-B/32",
    "V2.5": "Aesthetic Predictor V2.5, SigLIP so400m at 384",
    "MobileNet": "MobileNet, as in NIMA",
}
RATIOS = [("default", "L/14"), ("default", "V2.5"), ("default", "B/32")]
RATIOS += [("fast", "B/32"), ("fast", "MobileNet")]
HEIC_FILES = ("full-size/iphone.heic", "image-formats/pillow_heif/arrow.heic")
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


def load(name: str, device: str, precision: str) -> None:
    global scorer
    if name in OURS:
        scorer = Scorer(name, device=device, precision=precision)
        return
    import rivals

    rival, at_best = name.removesuffix(BEST), name.endswith(BEST)
    in_onnx = at_best and device == "cpu"
    scorer = rivals.InOnnxRuntime(rival) if in_onnx else rivals.InPyTorch(rival, device, at_best)


def tune() -> str:
    if not isinstance(scorer, Scorer):
        scorer.tune()
    Path("/proc/self/clear_refs").write_text("5")  # the peak is that of scoring, not of choosing
    return scorer.precision


def rate(files: list[str], count: float) -> float:
    """Of about `count` files, in whole batches so that no rival's core is left idle."""
    batch = usable_cores() if isinstance(scorer, Scorer) else scorer.batch_size
    paths = list(islice(cycle(files), max(1, round(count / batch)) * batch))
    start = time.perf_counter()
    rows = list(scorer.score_many(paths))
    seconds = time.perf_counter() - start
    assert len(rows) == len(paths) and not any(getattr(row, "error", None) for row in rows)
    return len(rows) / seconds


def peak_megabytes() -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def int8_peak() -> float:
    """Operations a second in large 8-bit products, one on each core."""
    rows, inner, columns = 768, 768, 3072
    session = open_session(product_model(np.ones((columns, inner), np.float32)), threads=1)
    inputs = {"x": np.random.default_rng(0).integers(256, size=(rows, inner), dtype=np.uint8)}
    rates = []
    for _ in range(3):
        start, count = time.perf_counter(), 20 * usable_cores()
        list(ordered_map(lambda _: session.run(None, inputs) and 0, range(count), usable_cores()))
        rates.append(2 * rows * inner * columns * count / (time.perf_counter() - start))
    return max(rates)


def operations(name: str) -> float:
    """Those of the encoder blocks' linear layers, for one picture."""
    spec = load_model(name).manifest.encoder
    tokens = sum(spec.token_count(block + 1) for block in range(spec.blocks_run))
    return 2 * tokens * spec.width * (4 * spec.width + 2 * spec.feed_forward)


def describe_machine(device: str) -> str:
    info = Path("/proc/cpuinfo").read_text()
    cpu, flags = re.search(r"model name\s*: (.*)", info), set(info.split())
    wanted = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "asimddp")
    sets = ", ".join(flag for flag in wanted if flag in flags)
    packages = (f"{p} {version(p)}" for p in ("onnxruntime", "torch", "transformers", "pillow"))
    return (
        f"{cpu[1] if cpu else platform.machine()} ({sets}), {usable_cores()} cores, {device}; "
        + ", ".join(packages)
    )


def is_timed(name: str, kind: str) -> bool:
    """The other turns would be long, and tell nothing more."""
    if kind == "HEIC":
        return name in (*OURS, "B/32" + BEST)
    return kind == "Web" or not name.startswith("V2.5")


def take_turns(workers: dict, sets: dict, options: argparse.Namespace, end: float) -> dict:
    """Each round's rate, by scorer and kind of file."""
    turns = [(name, kind) for kind in sets for name in workers if is_timed(name, kind)]
    latest = {}
    for name, kind in turns:  # This warms up, and sizes the first round.
        known = latest.get((name, "Web"))
        is_slow = known is not None and known < 5  # so the kind of file hardly matters
        latest[name, kind] = (
            known if is_slow else workers[name].submit(rate, sets[kind], 2).result()
        )
    rates, duration = {turn: [] for turn in turns}, 0.0
    for number in range(options.rounds):
        if number and (time.monotonic() + duration > end):
            break
        start = time.monotonic()
        for name, kind in turns:
            count = latest[name, kind] * options.seconds
            latest[name, kind] = workers[name].submit(rate, sets[kind], count).result()
            rates[name, kind].append(latest[name, kind])
        duration = time.monotonic() - start
        print(f"Round {number + 1} took {duration:.0f} s.", file=sys.stderr)
    return rates


def spread(values) -> str:
    if values is None:
        return ""
    middle = statistics.median(values)
    digits = 0 if middle >= 100 else 1 if middle >= 5 else 2
    return f"{middle:.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_table(header: list[str], rows: list[list]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")


def title(name: str) -> str:
    rival = name.removesuffix(BEST)
    return f"`{name}`" if name in OURS else f"{rival}{BEST}" if rival != name else TITLES[name]


def report(rates: dict, kinds: list[str], precisions: dict, peaks: dict) -> None:
    def ratio(ours: tuple, theirs: tuple) -> str:
        both = ours in rates and theirs in rates
        return spread(np.divide(rates[ours], rates[theirs]) if both else None)

    print_table(
        ["Scorer", "Precision", *(f"{kind} images/s" for kind in kinds), "Peak MB"],
        [
            [title(name), precisions[name], *(spread(rates.get((name, k))) for k in kinds), peak]
            for name, peak in peaks.items()
        ],
    )
    print_table(
        ["Ratio", *kinds],
        [
            [f"`{ours}` against {theirs}", *(ratio((ours, k), (theirs, k)) for k in kinds)]
            for ours, rival in RATIOS
            for theirs in (rival, rival + BEST)
            if ours in peaks and theirs in peaks
        ],
    )
    print()
    for name in OURS:
        if share := ratio((name, "HEIC"), (name, "Camera")):
            print(f"`{name}` runs on HEIC at {share} of its rate on camera JPEGs.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto", help="Sightly's; rivals take their fastest")
    parser.add_argument("--only", nargs="+", choices=[*OURS, *TITLES], default=[*OURS, *TITLES])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--minutes", type=float, default=20, help="no round may end later")
    parser.add_argument("--seconds", type=float, default=2, help="of one turn, or else one batch")
    parser.add_argument("--prepare", action="store_true", help="only export the rivals")
    options = parser.parse_args()
    end = time.monotonic() + 60 * options.minutes
    if options.prepare:
        import rivals

        for name in TITLES.keys() & options.only:
            rivals.exported(name)
        return

    names = [n + way for n in options.only for way in (("",) if n in OURS else ("", BEST))]
    workers = {name: ProcessPoolExecutor(1, get_context("spawn")) for name in names}
    settings = options.device, options.precision
    loading = [worker.submit(load, name, *settings) for name, worker in workers.items()]
    with TemporaryDirectory() as scratch:
        sets = {
            "Web": write_web_jpegs(options.data / "live/images", Path(scratch), 100),
            "Camera": sorted(map(str, (options.data / "camera").iterdir())),
            "HEIC": [str(options.data / name) for name in HEIC_FILES],
        }
        for loaded in loading:
            loaded.result()
        precisions = {name: worker.submit(tune).result() for name, worker in workers.items()}
        rates = take_turns(workers, sets, options, end)
    peaks = {name: f"{w.submit(peak_megabytes).result():,}" for name, w in workers.items()}
    for worker in workers.values():
        worker.shutdown()

    print(describe_machine(options.device))
    print(f"Medians of {len(rates[names[0], 'Web'])} rounds, with their range.")
    report(rates, list(sets), precisions, peaks)
    if options.device == "cpu":
        peak = int8_peak()
        for name in (name for name in OURS if name in names):
            share = operations(name) * statistics.median(rates[name, "Web"]) / peak
            print(f"`{name}` reaches {share:.0%} of the int8 peak, {peak / 1e12:.2f} TOPS.")


if __name__ == "__main__":
    main()
