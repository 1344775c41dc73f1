"""Reads score files, as `sightly score` wrote them or as a spreadsheet saved them again."""

import os
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet

from sightly.errors import SightlyError
from sightly.names import cell_of, is_url, path_of
from sightly.scores.columns import arrow_schema, format_of
from sightly.scores.origin import SAMPLES, base_directory, load_origin, state_folder
from sightly.sheets import read_sheet, read_text

__all__ = ["path_of", "read_scores"]

_FIXED = arrow_schema(())


def read_scores(path: str | os.PathLike[str]) -> pa.Table:
    """The rows of a score file, or of a folder of them, with null for an empty cell.

    The columns are `path`, `score`, `std`, `percentile`, the model's further outputs, `error`
    and, where the file has it, `distribution`. Relative paths are made to lead from the working
    directory; `path_of` opens them.
    """
    if is_url(os.fspath(path)):
        raise SightlyError(f"copy {path} to this machine first")
    path = Path(path)
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.glob("[!._]*") if format_of(file.name))
        if not files:
            raise SightlyError(f"{path} holds no .csv, .jsonl or .parquet score files")
    table = pa.concat_tables(map(_read_file, files), promote_options="default")
    return _from_here(table, state_folder(str(path), path.is_dir()))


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
    options = pa.json.ParseOptions(explicit_schema=pa.schema([_FIXED.field("path")]))
    return pa.json.read_json(pa.BufferReader(lines), parse_options=options)


def _read_delimited(file: Path) -> pa.Table:
    sheet = read_sheet(file, key=["path"])
    columns = {"path": sheet.column("path"), "score": sheet.numbers("score")}
    for name in sheet.names:
        if name == "error":
            columns[name] = pc.utf8_trim_whitespace(sheet.column(name))
        elif name in ("std", "percentile", "quality"):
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
    further = [
        field.name
        for field in table.schema
        if field.name not in _FIXED.names
        and (field.name == "quality" or any(test(field.type) for test in numeric))
    ]
    columns = {
        field.name: table[field.name].cast(field.type)
        if field.name in names
        else pa.nulls(len(table), field.type)
        for field in arrow_schema(further)
        if field.name in names or field.name != "distribution"
    }
    columns["error"] = pc.if_else(pc.equal(columns["error"], ""), None, columns["error"])
    return pa.table(columns)


def _from_here(table: pa.Table, state: Path) -> pa.Table:
    cells = table["path"]
    if pc.all(pc.match_substring_regex(cells, r"^(/|\w+://)")).as_py():
        return table
    spread = range(0, len(cells), len(cells) // SAMPLES + 1)
    samples = [path_of(cells[index].as_py()) for index in spread]
    base = base_directory(state, load_origin(state), samples)
    if base == Path.cwd():
        return table
    moved = [
        cell if is_url(path := path_of(cell)) else cell_of(os.path.join(base, path))  # noqa: PTH118
        for cell in cells.to_pylist()
    ]
    return table.set_column(0, "path", pa.array(moved, pa.string()))
