"""A score file as one HTML page that needs nothing but itself."""

import base64
import math
import os
import shlex
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sightly.curate.bursts import Burst, judged_bursts
from sightly.curate.shots import LARGEST_SHOOT, is_rejected, rank_shots
from sightly.errors import ImageError, SightlyError
from sightly.files import check_target, replacing
from sightly.images.digest import picture_digest
from sightly.models.folder import load_model
from sightly.names import cell_of, path_of, printable
from sightly.pages.score_bands import sample_bands, threshold_line
from sightly.pages.templates import page_parts, template
from sightly.pages.thumbnails import make_thumbnails, usual_shape
from sightly.ratings.distributions import spread
from sightly.ratings.scales import bins_of, even_bins, infer_scale
from sightly.scores.columns import arrow_schema
from sightly.scores.pictures import Picture, Pictures
from sightly.scores.read import open_scores, origin_of
from sightly.sources.inputs import Columns

Notes: TypeAlias = dict[Picture, dict[str, str | None]]

MOST_BYTES = 29_000_000
USUAL_PICTURES = 3000
MOST_FAILURES = 1000
MOST_UNSHOWN = 20_000
BUILT_IN_SCALE = (1.0, 10.0)
_LONGEST_TEXT = 500
_SIGNATURE = b'<meta name="generator" content="Sightly report">'
_BROWSER_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif")


@dataclass(frozen=True)
class Summary:
    scored: int
    failed: int
    shown: int
    unreadable: dict[str, str]  # the shown pictures that got no thumbnail, and why
    left_out: list[tuple[str, ImageError]]  # those that are gone or changed


def write_report(
    scores: Path | Sequence[str],
    target: Path,
    *,
    most_pictures: int = USUAL_PICTURES,
    thumbnails: bool = True,
    bursts: bool = True,
    remote: bool = False,
    columns: Columns = Columns(),  # noqa: B008 (a named tuple)
    overwrite: bool = False,
    on_progress: Callable[[str], None] = lambda doing: None,
) -> Summary:
    """`on_progress` is told what is being done."""
    names = [str(scores)] if isinstance(scores, Path) else scores
    for name in names:
        check_target(target, overwrite or _is_report(target), Path(name))
    table, records = open_scores(*names)
    if len(table) == 0:
        raise SightlyError(f"{names[0]} has no rows")
    pictures = Pictures(records, remote, columns)
    places = _sample(table, most_pictures)
    sample = list(map(_picture_of, table.take(places).to_pylist()))
    stale = pictures.stale(sample)
    # Without thumbnails no picture is needed, so the scores may be those of another machine.
    left_out = {p: cause for p, cause in stale.items() if thumbnails or os.path.lexists(p.path)}
    causes = {row: str(left_out[p]) for row, p in zip(places, sample, strict=True) if p in left_out}
    table = _as_failures(table, causes)
    places = places[[picture not in left_out for picture in sample]]
    shots = rank_shots(table, pictures=pictures if thumbnails else None)
    notes = {}
    if thumbnails and len(shots) <= LARGEST_SHOOT:
        notes = _burst_notes(judged_bursts(shots, pictures, on_progress)) if bursts else {}
        shots = [shot for shot in shots if not is_rejected(shot)]
    selectable = np.sort([shot.score for shot in shots])
    page = _describe(table, names, places, selectable, notes)
    # Thumbnails get the room that the rest leaves. Only very long paths leave too little.
    while (room := MOST_BYTES - len(_render(page))) < MOST_BYTES / 2 and page["shown"] > 1:
        page = _describe(table, names, places := places[::2], selectable, notes)

    unreadable = {}
    if thumbnails and (paths := page["paths"]):
        budget = room // len(paths) * 3 // 4 - 3  # base64 makes four bytes of three
        made = {}
        for path, thumbnail in make_thumbnails(paths, budget, pictures):
            made[path] = thumbnail
            on_progress(f"Thumbnails: {len(made):,} of {len(paths):,}")
        page["shape"] = usual_shape(made.values())
        for path, picture in zip(paths, page["data"]["pictures"], strict=True):
            if isinstance(thumbnail := made[path], bytes):
                picture["thumbnail"] = base64.b64encode(thumbnail).decode()
            else:
                unreadable[path.path] = thumbnail
                picture["problem"] = f"No thumbnail: {printable(thumbnail)[:120]}"
    with replacing(target) as partial:
        partial.write_bytes(_render(page))
    gone = [(picture.path, cause) for picture, cause in left_out.items()]
    return Summary(page["scored"], page["failed"], page["shown"], unreadable, gone)


def _is_report(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return _SIGNATURE in file.read(200)
    return False


def _render(page: dict[str, Any]) -> bytes:
    return template("report.html").render(page | page_parts(["report.css"], ["report.js"])).encode()


def _burst_notes(bursts: list[Burst]) -> Notes:
    notes: Notes = {}
    for burst in bursts:
        best, reasons = burst.choice()
        for place, shot in enumerate(burst.shots):
            is_kept = place == best or burst.is_bracket
            rival = None if is_kept else printable(Path(burst.shots[best].files[0]).name)
            notes |= {each: {"reason": reasons[place], "lostTo": rival} for each in shot.pictures}
    return notes


def _sample(table: pa.Table, most: int) -> NDArray[np.intp]:
    """The rows to show, best first."""
    values = np.asarray(table["score"], dtype=np.float64)
    scored = np.flatnonzero(np.isfinite(values))
    order = scored[np.argsort(-values[scored], kind="stable")][::-1]
    return order[sample_bands(values[order], most)]


def _picture_of(row: dict[str, Any]) -> Picture:
    return Picture(path_of(row["path"]), row.get("digest"))


def _as_failures(table: pa.Table, causes: dict[int, str]) -> pa.Table:
    mask = np.isin(np.arange(len(table)), list(causes))
    errors = pa.array([cause for _, cause in sorted(causes.items())], pa.string())
    for name, cells in ("score", pa.nulls(len(errors), pa.float64())), ("error", errors):
        column = pc.replace_with_mask(table[name].combine_chunks(), mask, cells)
        table = table.set_column(table.column_names.index(name), name, column)
    return table


def _describe(
    table: pa.Table,
    names: Sequence[str],
    places: NDArray[np.intp],
    selectable: NDArray[np.float64],
    notes: Notes,
) -> dict[str, Any]:
    """`selectable` has, ascending, the scores of the shots that `select` would choose from."""
    values = np.asarray(table["score"], dtype=np.float64)
    is_scored = np.isfinite(values)
    ascending, shown = np.sort(values[is_scored]), table.take(places).to_pylist()
    bins = _bins(names, ascending, shown)
    width = bins[-1] - bins[0]
    decimals = max(0, 2 - round(math.log10(width / 9)))
    outputs = [name for name in table.column_names if name not in arrow_schema().names]
    counted = all(len(row.get("distribution") or ()) == len(bins) for row in shown)
    if counted:
        shares = [row["distribution"] for row in shown]
    else:
        stds = np.array([row["std"] for row in shown], dtype=np.float64)
        shares = spread([row["score"] for row in shown], stds, bins).tolist()

    facts = {}
    if len(ascending):
        figures = {"lowest": ascending[0], "median": np.median(ascending), "best": ascending[-1]}
        facts = {name: f"{value:.{decimals}f}" for name, value in figures.items()}
    return {
        "title": printable(", ".join(Path(name).absolute().name for name in names[:3])),
        "scored": len(ascending),
        "shown": len(shown),
        "facts": facts,
        "counts_shots": len(selectable) != len(ascending),
        "has_bursts": bool(notes),
        "sketched": not counted,
        "shape": usual_shape([]),
        "paths": list(map(_picture_of, shown)),
        **_failures(table.select(["path", "error"]).filter(~is_scored)),
        "data": {
            "bins": bins,
            "decimals": decimals,
            "outputs": outputs,
            "sharesCaption": "predicted votes" if counted else "sketched from score and deviation",
            "command": f"sightly select {shlex.join(map(printable, names))} --min-score",
            "line": threshold_line(ascending, width, selectable) if len(ascending) else None,
            "pictures": [
                _picture(row, votes, outputs) | notes.get(_picture_of(row), {})
                for row, votes in zip(shown, shares, strict=True)
            ],
            **_unshown(table, is_scored, places),
        },
    }


def _unshown(
    table: pa.Table, is_scored: NDArray[np.bool], shown: NDArray[np.intp]
) -> dict[str, Any]:
    """What the page needs to find the ratings of pictures that an earlier sample showed."""
    rows = np.setdiff1d(np.flatnonzero(is_scored), shown)
    if not len(rows):
        return {"unshown": [], "folder": None}
    ends = [path_of(cell) for cell in pc.min_max(table["path"]).as_py().values()]
    folder = Path(os.path.commonprefix(ends) + "_").absolute().parent  # noqa: RUF071
    listed = "digest" in table.column_names and len(rows) <= MOST_UNSHOWN
    pictures = map(_picture_of, table.take(rows).to_pylist()) if listed else ()
    return {
        "unshown": [
            {"file": cell_of(str(Path(path).absolute())), "digest": digest}
            for path, digest in pictures
            if digest and os.path.isfile(path)  # noqa: PTH113
        ],
        # Too many to list: any rating that was made below this folder counts.
        "folder": None if listed else cell_of(os.path.join(folder, "")),  # noqa: PTH118
    }


def _bins(
    names: Sequence[str], ascending: NDArray[np.float64], shown: list[dict[str, Any]]
) -> tuple[float, ...]:
    """Those of the model that wrote the file, if it is still there; else a guess."""
    if origin := origin_of(Path(names[0])):
        beside_run = Path(os.fsdecode(origin.directory), origin.model)
        with suppress(SightlyError, OSError):
            model = load_model(beside_run if beside_run.is_dir() else origin.model)
            if model.fingerprint == origin.scorer.fingerprint:
                return model.manifest.outputs[0].bins
    if len(ascending) == 0:
        return bins_of(BUILT_IN_SCALE)
    count = len(shown[0].get("distribution") or ())
    if ascending[0] == ascending[-1]:
        ascending = ascending[0] + np.array([-0.5, 0.5])
    scale = BUILT_IN_SCALE if count == 10 else infer_scale(ascending, BUILT_IN_SCALE)
    return even_bins(scale, count) if count > 1 else bins_of(scale)


def _picture(row: dict[str, Any], shares: list[float], outputs: list[str]) -> dict[str, Any]:
    path = path_of(row["path"])
    file = Path(path).absolute() if os.path.isfile(path) else None  # noqa: PTH113 (never raises)
    return {
        "path": os.fsencode(path).decode(errors="backslashreplace"),
        # Whole, since the browser saves the label file wherever it likes.
        "file": file and cell_of(str(file)),
        "digest": file and (row.get("digest") or _digest(file)),
        "original": file.as_uri() if file and file.suffix.lower() in _BROWSER_SUFFIXES else None,
        "score": row["score"],
        "std": _finite(row["std"]),
        "percentile": _finite(row["percentile"]),
        "outputs": [_finite(row[name]) for name in outputs],
        "shares": [round(_finite(share) or 0, 3) for share in shares],
        "lot": zlib.crc32(row["path"].encode()),
        "problem": "",
    }


def _digest(file: Path) -> str | None:
    with suppress(OSError):
        return picture_digest(file)
    return None


def _failures(failed: pa.Table) -> dict[str, Any]:
    errors = pc.fill_null(failed["error"], "no score")
    causes = pc.replace_substring_regex(errors, r"(?s)[:;].*", "")
    counts = Counter(names := causes.to_pylist())
    # The rarest first, so that a thousand of one cause do not hide the one that is news.
    order = sorted(range(len(names)), key=lambda row: (counts[names[row]], names[row]))
    listed = np.array(order[:MOST_FAILURES], np.intp)
    rows = zip(
        failed["path"].take(listed).to_pylist(), errors.take(listed).to_pylist(), strict=True
    )
    return {
        "failed": len(failed),
        "causes": [(cause[:80], n) for cause, n in counts.most_common()[::-1][:5]],
        "failures": [(path[-_LONGEST_TEXT:], error[:_LONGEST_TEXT]) for path, error in rows],
    }


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
