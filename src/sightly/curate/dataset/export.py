"""Chooses rows in one pass over the score files, and writes their samples in a second.

Between the two, a row takes a few bytes, so memory follows the largest score file.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, count, takewhile
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128

from sightly.cores import usable_cores
from sightly.curate.conditions import Criteria, meets, numbers_in
from sightly.curate.dataset.folders import METADATA, FolderWriter, whole_path
from sightly.curate.dataset.kept import KeptSamples
from sightly.curate.dataset.tables import write_table
from sightly.curate.dataset.target import DatasetTarget, open_target
from sightly.curate.dataset.tars import write_tar
from sightly.curate.select import count_of
from sightly.errors import ImageError, SightlyError
from sightly.names import path_of
from sightly.ordered import ordered_map
from sightly.scores.pictures import Pictures, StalePictureError
from sightly.scores.read import ScoreFile, pictures_of
from sightly.sources.inputs import SHARD_KINDS, Columns, Input, Kind
from sightly.sources.storage import OUT_OF_ROOM, cause_of

_WRITERS: dict[Kind, tuple[str, Callable[[Input, Columns, KeptSamples, BinaryIO], None]]] = {
    "tar": (".tar", write_tar),
    "parquet": (".parquet", write_table),
    "arrow": (".parquet", write_table),
}


@dataclass
class Written:
    candidates: int = 0  # the distinct pictures that have a score
    samples: int = 0
    lowest: float | None = None
    failures: list[tuple[str, ImageError]] = field(default_factory=list)


def write_dataset(
    score_files: Callable[[], Iterable[ScoreFile]],
    criteria: Criteria,
    output: str,
    *,
    remote: bool = False,
    columns: Columns = Columns(),  # noqa: B008 (a named tuple)
    on_progress: Callable[[str], None] = lambda doing: None,
) -> Written:
    """Write the kept samples to the folder `output`. Called again, it writes what is lacking.

    Raises:
        SightlyError: A criterion is unclear, or `output` holds something else.
    """
    kept, written, selection, root = _choose(score_files(), criteria)
    names = set[str]()
    with ExitStack() as stack:
        target, loose = stack.enter_context(open_target(output, selection)), None

        def shards() -> Iterator[tuple[Input, str, KeptSamples]]:
            nonlocal kept, loose
            for table, records in score_files():
                pictures = Pictures(records, remote, columns)
                table, kept = table.append_column("kept", [kept[: len(table)]]), kept[len(table) :]
                for file, rows in _by_file(table):
                    if file:
                        shard = Input.at(file)
                        yield shard, _new_name(shard, names), KeptSamples(shard, rows, pictures)
                        continue
                    loose = loose or FolderWriter(
                        target, root, stack.enter_context(target.writing(METADATA))
                    )
                    for path, error in loose.write(rows.filter(rows["kept"]), pictures):
                        written.failures += [(path, error)] if error else []
                        written.samples += not error
                        on_progress(f"Written: {written.samples:,}")

        def write(job: tuple[Input, str, KeptSamples]) -> Written:
            return _write_shard(*job, target, remote, columns)

        for each in ordered_map(write, shards(), min(usable_cores(), 8), ahead=1):
            written.samples += each.samples
            written.failures += each.failures
            on_progress(f"Written: {written.samples:,}")
    return written


def _choose(
    files: Iterable[ScoreFile], criteria: Criteria
) -> tuple[NDArray[np.bool_], Written, str, str]:
    """Which rows are kept, of how many pictures; a digest of that; the loose pictures' folder."""
    parts, selection, ends = [], xxh3_128(), list[str]()
    for table, _ in files:
        values = np.asarray(numbers_in(table, criteria.by), np.float64)
        met = np.asarray(meets(table, criteria.at_least))
        if criteria.only is not None:
            met = np.array([picture in criteria.only for picture in pictures_of(table)], bool)
        identities = table["path"]
        if "digest" in table.column_names:
            identities = pc.coalesce(table["digest"], identities)
        each = (
            xxh3_64_intdigest(name.encode())
            for chunk in identities.chunks
            for name in chunk.to_pylist()
        )
        parts.append((values, met, np.fromiter(each, np.uint64, len(table))))
        selection.update(parts[-1][2].tobytes() + values.tobytes())
        loose = table["path"].filter(pc.equal(_files(table), "")).to_pylist()
        paths = [*ends, *(whole_path(path_of(cell)) for cell in loose)]
        ends = paths and [min(paths), max(paths)]  # what these two share, all do
    values, met, identities = map(np.concatenate, zip(*parts, strict=True))

    order = np.argsort(-values, kind="stable")[: np.isfinite(values).sum()]
    if criteria.only is not None:
        candidates, chosen = len(np.unique(identities[order])), np.flatnonzero(met)
    else:
        order = order[np.sort(np.unique(identities[order], return_index=True)[1])]  # no copies
        candidates, lowest = len(order), criteria.min_score
        chosen = order[met[order] & (lowest is None or values[order] >= lowest)]
        chosen = chosen[: count_of(criteria.top, candidates)] if criteria.top else chosen
    kept = np.zeros(len(values), bool)
    kept[chosen] = True
    selection.update(kept.tobytes())
    shared = takewhile(
        lambda pair: pair[0] == pair[-1], zip(*(end.split("/")[:-1] for end in ends), strict=False)
    )
    written = Written(candidates, lowest=float(values[chosen].min()) if len(chosen) else None)
    return kept, written, selection.hexdigest(), "".join(f"{pair[0]}/" for pair in shared)


def _files(table: pa.Table) -> pa.ChunkedArray:
    """Each row's shard, or nothing for a loose picture."""
    endings = "|".join(map(re.escape, SHARD_KINDS))
    shard = rf"(?is)^(?P<file>.*?(?:{endings})(?:\?[^#]*)?)#"
    return pc.fill_null(pc.struct_field(pc.extract_regex(table["path"], shard), "file"), "")


def _by_file(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """The rows of each file that has a kept one."""
    numbered = pa.table(
        {"file": _files(table), "row": np.arange(len(table)), "kept": table["kept"]}
    )
    groups = numbered.group_by("file", use_threads=False).aggregate(
        [("row", "list"), ("kept", "any")]
    )
    groups = groups.filter(groups["kept_any"])
    for file, rows in zip(groups["file"].to_pylist(), groups["row_list"], strict=True):
        yield path_of(file), table.take(rows.values)


def _new_name(shard: Input, taken: set[str]) -> str:
    name = whole_path(shard.name).rpartition("/")[2]
    stem, ending = name.rpartition(".")[0].removesuffix(".tar").lstrip("."), _WRITERS[shard.kind][0]
    names = chain([stem + ending], (f"{stem}-{number}{ending}" for number in count(2)))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name


def _write_shard(
    shard: Input,
    name: str,
    kept: KeptSamples,
    target: DatasetTarget,
    remote: bool,
    columns: Columns,
) -> Written:
    members = kept.missing()
    if target.holds(name):
        return Written(samples=len(members))
    problem: ImageError
    try:
        if shard.is_remote and not remote:
            raise SightlyError("not on this machine; --remote fetches it")
        with target.writing(name) as file:
            _WRITERS[shard.kind][1](shard, columns, kept, file)
            if not kept.written:
                raise StalePictureError("no longer in its shard")
        members, problem = kept.missing(), StalePictureError("no longer in its shard")
    except (SightlyError, OSError, pa.ArrowException) as error:
        if getattr(error, "errno", None) in OUT_OF_ROOM:
            raise
        kept.written = 0
        is_stale = isinstance(error, FileNotFoundError | StalePictureError)
        problem = (StalePictureError if is_stale else ImageError)(cause_of(error))
    return Written(samples=kept.written, failures=[(f"{shard.name}#{m}", problem) for m in members])
