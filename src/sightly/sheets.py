"""Tables as spreadsheets save them and people type them."""

import csv
import io
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from sightly.errors import SightlyError

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines
_HEAD_CHARACTERS = 100_000
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods; .xls
_NUMBER = r"^[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?$"
_NO_VALUE = r"(?i)^(|-|na|n/a|#n/a|nan|null|none)$"
_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2},[0-9]{3}$"
_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean):?|`{3}", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    """A table of text. Column names are in lower case, with `_` for spaces."""

    source: Path
    cells: pa.Table
    rows: NDArray[np.int64]  # each row's number, as a spreadsheet shows it
    separator: str = ","

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        return list(self.cells.column_names)

    def where(self, index: int | np.integer[Any]) -> str:
        return f"{self.source}, row {self.rows[index]}"

    def subset(self, keep: NDArray[np.bool_]) -> Self:
        return replace(self, cells=self.cells.filter(keep), rows=self.rows[keep])

    def column(self, name: str) -> pa.ChunkedArray:
        """A column's cells as they stand; an empty cell is the empty string."""
        if (count := self.names.count(name)) != 1:
            problem = f"has {count} columns named" if count else "has no column"
            raise SightlyError(
                f"{self.source} {problem} '{name}'; its columns are {', '.join(self.names)}"
            )
        return self.cells[name]

    def words(self, name: str) -> NDArray[np.object_]:
        """A column's cells without the spaces around them."""
        return np.asarray(pc.utf8_trim_whitespace(self.column(name)), dtype=object)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column's finite numbers, with NaN for empty cells. Anything else is an error."""
        text = pc.utf8_trim_whitespace(self.column(name))
        try:
            values = _to_floats(text, pc.equal(text, ""))
        except pa.ArrowInvalid:
            values = self._typed_numbers(name, text)
        self._refuse(name, np.isinf(values), "is not a finite number")
        return values

    def _typed_numbers(self, name: str, text: pa.ChunkedArray) -> NDArray[np.float64]:
        absent = _matches(text, _NO_VALUE)
        self._refuse(name, ~(absent | _matches(text, _NUMBER)), "is not a number")
        # Where commas separate cells, or other cells have a point, "1,234" may be a thousand.
        commas = _matches(text, ",")
        decimal_comma = self.separator != "," and not _matches(text, r"\.").any()
        if not decimal_comma and (_matches(text, _THOUSANDS) == commas).all():
            self._refuse(name, commas, "is ambiguous; write it with a decimal point or no comma")
        return _to_floats(pc.replace_substring(text, ",", "."), absent)

    def _refuse(self, name: str, wrong: NDArray[np.bool_], problem: str) -> None:
        if wrong.any():
            index = int(wrong.argmax())
            cell = self.column(name)[index].as_py()[:40]
            raise SightlyError(f"{self.where(index)}: {cell!r} in column '{name}' {problem}")


def column_name(heading: str) -> str:
    return "_".join(heading.lower().split())


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, or a workbook's first sheet as CSV."""
    from bs4.dammit import UnicodeDammit

    data = path.read_bytes()
    if data.startswith(_WORKBOOKS):
        return _workbook_text(data, path)
    encodings = [json.detect_encoding(data), "windows-1252"]
    return UnicodeDammit(data, user_encodings=encodings).unicode_markup or ""


def _workbook_text(data: bytes, path: Path) -> str:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python(
            skip_empty_area=False
        )
    except CalamineError as error:
        raise SightlyError(f"{path} is no workbook that can be read: {error}") from error
    text = io.StringIO()
    csv.writer(text).writerows(
        # A workbook holds an image's id, 953417, as 953417.0.
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def read_sheet(path: Path, key: Collection[str]) -> Sheet:
    """Read the table whose header has a column with one of the names in `key`."""
    return parse_sheet(read_text(path), path, key)


def parse_sheet(text: str, source: Path, key: Collection[str]) -> Sheet:
    """Titles above the header, empty rows, repeated headers and a row of totals are left out."""
    separator, header, header_row, start = _find_header(text, source, key)
    cells = _parse_rows(text[start:], source, separator, len(header), header_row + 1)
    if len(header) > 1 and all(heading[:1] in (" ", "") for heading in header[1:]):
        cells = pa.table([_unpad(column) for column in cells.columns], names=cells.column_names)
    cells = cells.rename_columns([column_name(heading.strip(' "')) for heading in header])
    sheet = Sheet(source, cells, np.arange(len(cells)) + header_row + 1, separator)

    empty = np.ones(len(sheet), dtype=bool)
    repeated = empty.copy()
    for heading, column in zip(header, cells.columns, strict=True):
        trimmed = pc.utf8_trim_whitespace(column)
        empty &= np.asarray(pc.equal(trimmed, ""))
        repeated &= np.asarray(pc.equal(trimmed, heading.strip()))
    keep = ~(empty | repeated)
    for index in np.flatnonzero(keep)[:-4:-1]:
        filled = (text for column in cells.columns if (text := column[index].as_py().strip()))
        if not _TOTAL.fullmatch(next(filled)):
            break
        keep[index] = False
    return sheet.subset(keep)


def _find_header(text: str, source: Path, key: Collection[str]) -> tuple[str, list[str], int, int]:
    """The separator, the headings, their row's number and the offset of the row below."""
    found = []
    end = 0
    lines = io.StringIO(text[:_HEAD_CHARACTERS], newline="")
    for row, line in enumerate(islice(lines, HEADER_WITHIN), start=1):
        end += len(line)
        for separator in SEPARATORS:
            header = next(csv.reader([line.rstrip("\r\n")], delimiter=separator), [])
            names = {column_name(heading.strip(' "')) for heading in header} - {""}
            if not names.isdisjoint(key):
                # A title or a cell may hold the key's very word. The header has the most names,
                # and no numbers.
                all_words = not any(re.match(_NUMBER, name) for name in names)
                found.append(((all_words, len(names), -row), separator, header, row, end))
    if not found:
        if not text.strip():
            raise SightlyError(f"{source} is empty")
        raise SightlyError(
            f"{source} has no header row with a column '{next(iter(key))}' in its first "
            f"{HEADER_WITHIN} lines; it starts with {text.lstrip().splitlines()[0][:80]!r}"
        )
    return max(found, key=lambda candidate: candidate[0])[1:]


def _parse_rows(body: str, source: Path, separator: str, width: int, first_row: int) -> pa.Table:
    """Every row, empty ones too, so that a row's place gives its number."""
    uneven: dict[int, str] = {}

    def set_aside(row: pa.csv.InvalidRow) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    names = [str(index) for index in range(width)]
    # An unclosed quotation mark swallows the rest of the file, and so this last, empty row.
    data = f"{body}\n{separator * (width - 1)}\n".encode()
    try:
        cells = pa.csv.read_csv(
            pa.BufferReader(data),
            # On one thread, pyarrow numbers the rows that it cannot take.
            pa.csv.ReadOptions(column_names=names, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise SightlyError(
            f"{source} has a row of over a megabyte, or a quotation mark that is never closed"
        ) from error

    mended = [
        _fit_row(text, separator, width, f"{source}, row {first_row + place}")
        for place, text in uneven.items()
    ]
    if mended:
        places = np.fromiter(uneven, dtype=np.int64)
        even = np.delete(np.arange(len(cells) + len(places)), places)
        cells = pa.concat_tables([cells, pa.table(list(zip(*mended, strict=True)), names=names)])
        cells = cells.take(np.concatenate([even, places]).argsort())
    if cells[-1][-1].as_py():
        row = first_row + len(cells) - 1
        raise SightlyError(f"{source}, row {row}: a quotation mark is never closed")
    return cells


def _fit_row(text: str, separator: str, width: int, where: str) -> list[str]:
    """Empty cells at the end of a row may be left out, or be too many."""
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        raise SightlyError(f"{where}: a quotation mark is misplaced or never closed") from None
    if any(cell.strip() for cell in cells[width:]):
        raise SightlyError(
            f"{where} has {len(cells)} cells, but the header has {width}; "
            f"put quotation marks around a cell that holds {separator!r}"
        )
    return (cells + [""] * width)[:width]


def _unpad(column: pa.ChunkedArray) -> pa.ChunkedArray:
    unquoted = pc.replace_substring_regex(column, r'^ +"(.*)"$', r"\1")
    return pc.utf8_ltrim(unquoted, " ")


def _matches(text: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(text, pattern), dtype=bool)


def _to_floats(text: pa.ChunkedArray, absent: Any) -> NDArray[np.float64]:
    return np.array(pc.if_else(absent, "nan", text).cast(pa.float64()), dtype=np.float64)
