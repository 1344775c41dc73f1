"""Reads score files, as `sightly score` wrote them or as a spreadsheet saved them again."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet

from sightly.errors import SightlyError
from sightly.names import cell_of, is_url, path_of
from sightly.scores.columns import FORMULA, PICTURE_COLUMNS, arrow_schema, format_of
from sightly.scores.evidence import SAMPLES, Evidence, base_directory
from sightly.scores.find import found_score_files, state_of
from sightly.scores.origin import ORIGIN, Origin, load_origin, shares_in
from sightly.scores.pictures import Picture, Record, split_path
from sightly.scores.stamps import Stamps
from sightly.sheets import read_sheet, read_text

_FIXED = arrow_schema()
_ABSOLUTE = r"^(/|\\\\|[A-Za-z]:[/\\]|\w+://)"


class ScoreFile(NamedTuple):
    table: pa.Table
    records: list[Record]  # for `Pictures`


def read_scores(path: str | os.PathLike[str]) -> pa.Table:
    """The rows of a score file, or of a folder of them, with null for an empty cell.

    The columns are `path`, `score`, `std`, `percentile`, the model's further outputs, `error`
    and, where the file has them, `distribution`, `digest`, `width`, `height` and `key`. Relative
    paths are made to lead from the working directory; `path_of` opens them.

    Raises:
        SightlyError: It is no score file, or a damaged one.
        OSError: It cannot be read.
    """
    return open_scores(path).table


def open_scores(*names: str | os.PathLike[str]) -> ScoreFile:
    """As `read_scores`, of any files, folders, patterns and URLs, with what is kept beside them."""
    with found_score_files(names) as files:
        _check_one_model(files)
        parts = [
            _from_here(_joined(map(_read_file, group)), state)
            for state, group in groupby(files, state_of)
        ]
    records = [record for part in parts for record in part.records]
    return ScoreFile(_joined(part.table for part in parts), records)


def each_score_file(files: Sequence[Path]) -> Iterator[ScoreFile]:
    """One at a time, for a set that is too large to hold."""
    _check_one_model(files)
    return (_from_here(_read_file(file), state_of(file)) for file in files)


def pictures_of(rows: pa.Table) -> list[Picture]:
    digests = rows["digest"].to_pylist() if "digest" in rows.column_names else [None] * len(rows)
    return list(map(Picture, map(path_of, rows["path"].to_pylist()), digests))


def _joined(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")


def origin_of(file: Path) -> Origin | None:
    """What is known of the run that wrote a score file."""
    return load_origin(_run_in(state_of(file)))


def _run_in(state: Path) -> Path:
    """Of a folder that was written in parts, any one stands for all."""
    folders = state, *(state / share.label for share in shares_in(state))
    return next((folder for folder in folders if (folder / ORIGIN).exists()), state)


def _check_one_model(files: Sequence[Path]) -> None:
    firsts = (next(group) for _, group in groupby(files, state_of))
    by_model = {origin.scorer.fingerprint: file for file in firsts if (origin := origin_of(file))}
    if len(by_model) > 1:
        first, second, *_ = by_model.values()
        raise SightlyError(f"{first} and {second} are of two models, whose scores do not compare")


def _read_file(file: Path) -> pa.Table:
    readers = {"parquet": _read_parquet, "jsonl": _read_jsonl}
    try:
        table = readers.get(format_of(file.name) or "csv", _read_delimited)(file)
        return _conform(table, file)
    except pa.ArrowException as error:
        raise SightlyError(f"{file} is not a whole score file: {error}") from error


def _read_parquet(file: Path) -> pa.Table:
    with file.open("rb") as content:
        return pa.parquet.ParquetFile(content).read()


def _read_jsonl(file: Path) -> pa.Table:
    if not (lines := read_text(file).encode()):
        return _FIXED.empty_table()
    options = pa.json.ParseOptions(
        explicit_schema=pa.schema([_FIXED.field("path"), *_texts(lines)])
    )
    return pa.json.read_json(pa.BufferReader(lines), parse_options=options)


def _texts(lines: bytes) -> list[pa.Field]:
    """Left to guess, Arrow would read a key that looks like a date as one."""
    return [_FIXED.field("key")] if b'"key"' in lines[:4096] else []


def _read_delimited(file: Path) -> pa.Table:
    sheet = read_sheet(file, key=["path"])
    columns = {"path": sheet.column("path"), "score": sheet.numbers("score")}
    for name in sheet.names:
        if name in ("error", "digest"):
            columns[name] = pc.utf8_trim_whitespace(sheet.column(name))
        elif name == "key":
            columns[name] = pc.replace_substring_regex(sheet.column(name), f"^'({FORMULA})", r"\1")
        elif name in ("std", "percentile", "quality", "width", "height"):
            columns[name] = sheet.numbers(name)
        elif name and name not in _FIXED.names:
            with suppress(SightlyError):  # a column of notes, not an output of the model
                columns[name] = sheet.numbers(name)
    if (nameless := pc.index(columns["path"], "").as_py()) >= 0:
        raise SightlyError(f"{sheet.where(nameless)}: the path is empty")
    return pa.table({name: pa.array(cells, from_pandas=True) for name, cells in columns.items()})


def _conform(table: pa.Table, file: Path) -> pa.Table:
    names = table.column_names
    if "path" not in names or "score" not in names or table["path"].null_count:
        raise SightlyError(f"{file} is no score file: each row needs a path and a score column")
    numeric = (pa.types.is_floating, pa.types.is_integer, pa.types.is_null)
    further = tuple(
        field.name
        for field in table.schema
        if field.name not in _FIXED.names
        and (field.name == "quality" or any(test(field.type) for test in numeric))
    )
    columns = {
        field.name: table[field.name].cast(field.type, safe=False)
        if field.name in names
        else pa.nulls(len(table), field.type)
        for field in arrow_schema(further)
        if field.name in names or field.name not in ("distribution", *PICTURE_COLUMNS)
    }
    for name in columns.keys() & {"error", "digest", "key"}:
        columns[name] = pc.if_else(pc.equal(columns[name], ""), None, columns[name])
    return pa.table(columns)


def _from_here(table: pa.Table, state: Path) -> ScoreFile:
    stamps, cells = Stamps(state), table["path"]
    relative = pc.indices_nonzero(pc.invert(pc.match_substring_regex(cells, _ABSOLUTE)))
    samples = []
    for row in table.take(relative[:: len(relative) // SAMPLES + 1]).to_pylist():
        (file, member), digest = split_path(path_of(row["path"])), row.get("digest")
        samples.append(
            (file, Evidence(None if member else digest, stamps.of(file, member, digest)))
        )
    base = base_directory(run := _run_in(state), origin := load_origin(run), samples)
    prefix = "" if base == Path.cwd() else os.path.join(base, "")  # noqa: PTH118
    if prefix:
        moved = [
            cell if is_url(path := path_of(cell)) else cell_of(os.path.join(base, path))  # noqa: PTH118
            for cell in cells.to_pylist()
        ]
        table = table.set_column(0, "path", cells := pa.array(moved, pa.string()))
    some = (path_of(cells[row].as_py()) for row in range(0, len(cells), len(cells) // SAMPLES + 1))
    is_known = "digest" in table.column_names or origin is not None
    names_only = not is_known and not any(os.path.lexists(split_path(path)[0]) for path in some)
    return ScoreFile(table, [Record(prefix, stamps, names_only)])
