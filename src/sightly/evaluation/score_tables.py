"""Any predictor's scores, from a table, matched by name to the rated images."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import abspath, relpath
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from sightly.errors import SightlyError
from sightly.evaluation.predictions import NO_ROW, Predictions
from sightly.images.formats import PICTURE_SUFFIXES, suffix_of
from sightly.names import path_of
from sightly.ratings.formats import IMAGE_COLUMNS, open_table
from sightly.ratings.matching import folded, stem
from sightly.ratings.table import Ratings
from sightly.sheets import Sheet, column_name

SCORE_COLUMNS = ("score", "prediction", "predicted", "pred", "aesthetic_score", "aesthetic")

Parts = tuple[str, ...]


def open_scores(path: Path, image_column: str | None) -> Sheet:
    """Text, a workbook, Parquet, or a folder that `sightly score` wrote."""
    if path.is_dir():
        from sightly.scoring.score_files import read_scores

        table = read_scores(path)
    elif not path.is_file():
        raise SightlyError(f"{path} does not exist")
    elif path.suffix.lower() != ".parquet":
        return open_table(path, (*filter(None, [image_column]), *IMAGE_COLUMNS))
    else:
        try:
            with pa.parquet.ParquetFile(path) as file:
                table = file.read([field.name for field in file.schema_arrow if _is_plain(field)])
        except pa.ArrowException as error:
            raise SightlyError(f"{path} is no whole Parquet file: {error}") from error
    cells = {
        column_name(field.name): table[field.name].cast(pa.string()).fill_null("")
        for field in table.schema
        if _is_plain(field)
    }
    return Sheet(path, pa.table(cells), np.arange(len(table)) + 1)


def predictions_in(
    sheet: Sheet, ratings: Ratings, output: str, image_column: str | None, score_column: str | None
) -> Predictions:
    """The named columns are used if the table has them, and else the usual ones."""
    usual = SCORE_COLUMNS if output == "score" else (output,)
    names = sheet.words(_column(sheet, image_column, IMAGE_COLUMNS, "--image-column"))
    scores = sheet.numbers(_column(sheet, score_column, usual, "--score-column"))
    rows = _rows(sheet, [path_of(name) for name in names], scores, ratings)
    mean = np.append(scores, np.nan)[rows]
    causes = sheet.words("error") if "error" in sheet.names else [""] * len(sheet)
    errors = {
        index: NO_ROW if rows[index] < 0 else causes[rows[index]] or "its score is empty"
        for index in np.flatnonzero(np.isnan(mean)).tolist()
    }
    return Predictions(output, (), mean, None, None, errors, None, {"scores": str(sheet.source)})


def _is_plain(field: pa.Field) -> bool:
    kinds = pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_floating
    return any(is_kind(field.type) for is_kind in kinds)


def _column(sheet: Sheet, named: str | None, usual: Sequence[str], option: str) -> str:
    for name in (named, *usual):
        if name and name in sheet.names:
            return name
    raise SightlyError(
        f"{sheet.source} has no column '{named or usual[0]}'; name one of "
        f"{', '.join(sheet.names)} with {option}"
    )


def _parts(name: str) -> Parts:
    *folders, file = name.replace("\\", "/").split("/")
    return (*(folded(part) for part in folders if part.strip(".")), stem(file))


def _rows(
    sheet: Sheet, names: list[str], scores: NDArray[np.float64], ratings: Ratings
) -> list[int]:
    """For each rated image its row, or -1. One name must end in the whole of the other."""
    whole: dict[Parts, list[int]] = defaultdict(list)
    ending: dict[Parts, list[int]] = defaultdict(list)
    for row, parts in enumerate(map(_parts, names)):
        whole[parts].append(row)
        for start in range(1, len(parts)):
            ending[parts[start:]].append(row)

    def row_of(image: str, by_file_name: bool) -> int:
        path = _parts(abspath(image))  # noqa: PTH100 (it follows no link)
        written = 1 if by_file_name else len(_parts(relpath(image, ratings.folder or ".")))
        tails = [whole.get(path[start:], []) for start in range(len(path))]
        tails.insert(max(len(path) - written + 1, 0), ending.get(path[-written:], []))
        for rows in tails:
            rows = [row for row in rows if _same_kind(names[row], image)]
            file = Path(image).name
            rows = [row for row in rows if names[row].endswith(file)] or rows
            if len({(names[row], str(scores[row])) for row in rows}) > 1:
                places = " and ".join(str(sheet.rows[row]) for row in rows[:4])
                raise SightlyError(f"{sheet.source}: rows {places} could each mean {image}")
            if rows:
                return rows[0]
        return -1

    rows = [row_of(image, by_file_name=False) for image in ratings.images]
    if max(rows) < 0:  # they were scored in a folder of another name
        rows = [row_of(image, by_file_name=True) for image in ratings.images]
    claimed: dict[int, str] = {}
    for row, image in zip(rows, ratings.images, strict=True):
        if row >= 0 and (other := claimed.setdefault(row, image)) != image:
            raise SightlyError(f"{sheet.where(row)}: {names[row]} could mean {other} or {image}")
    return rows


def _same_kind(name: str, other: str) -> bool:
    return len({suffix_of(name), suffix_of(other)} & PICTURE_SUFFIXES) < 2
