"""Reads the ratings that were downloaded from a report as if they were scores."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sightly.errors import SightlyError
from sightly.scores.read import ScoreFile
from sightly.sheets import read_sheet

_MOST_BYTES = 50_000_000  # far more than a person rates, and spares reading a score file twice


def open_ratings(file: Path) -> ScoreFile | None:
    """None unless `file` is a table with a column `image` where a score file has `path`.

    Raises SightlyError if its scores are not stars.
    """
    sheet = None
    if file.suffix.lower() == ".csv" and file.is_file() and file.stat().st_size < _MOST_BYTES:
        with suppress(SightlyError):
            sheet = read_sheet(file, key=["image", "path"])
    if sheet is None or "path" in sheet.names:
        return None
    columns = {
        "path": sheet.column("image"),
        "score": pa.array(sheet.numbers("score"), from_pandas=True),
    }
    if "digest" in sheet.names:
        columns["digest"] = pc.if_else(
            pc.equal(sheet.column("digest"), ""), None, sheet.column("digest")
        )
    for row, score in enumerate(columns["score"].to_pylist()):
        if score not in (None, 1, 2, 3, 4, 5):
            raise SightlyError(f"{sheet.where(row)}: a rating is 1 to 5 stars, not {score:g}")
    return ScoreFile(pa.table(columns), [])
