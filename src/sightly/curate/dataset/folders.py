"""Loose pictures in their own folders, with their captions, as Hugging Face's ImageFolder."""

import csv
import os
import shutil
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa

from sightly.curate.dataset.kept import score_columns
from sightly.curate.dataset.target import DatasetTarget
from sightly.curate.shots import Shot, is_rejected
from sightly.errors import ImageError, SightlyError
from sightly.names import is_url
from sightly.scores.pictures import Picture, Pictures
from sightly.scores.read import pictures_of
from sightly.sources.sample import Sample
from sightly.sources.walk import SIDECAR, kind_passed_over

METADATA = "metadata.jsonl"
_AT_ONCE = 2000
_LEVELS_UP = 3  # from a picture to the metadata that lists it


def whole_path(path: str) -> str:
    return (
        path.partition("?")[0]
        if is_url(path)
        else Path(os.path.normpath(Path(path).absolute())).as_posix()
    )


class FolderWriter:
    """`root` is the folder, ending in a slash, that all pictures lie below."""

    def __init__(self, target: DatasetTarget, root: str, metadata: BinaryIO) -> None:
        self._target, self._root, self._metadata = target, root, metadata
        self._captions = lru_cache(maxsize=16)(_captions_in)
        self._listed = lru_cache(maxsize=16)(_listed_in)

    def write(self, rows: pa.Table, pictures: Pictures) -> Iterator[tuple[str, ImageError | None]]:
        """Each row's path, with the cause if it was left out. Rejected photos are not kept."""
        for start in range(0, len(rows), _AT_ONCE):
            some = rows.slice(start, _AT_ONCE)
            some = some.filter([not is_rejected(Shot(0, [each])) for each in pictures_of(some)])
            wanted = pictures_of(some)
            names = dict(pictures.map(self._copy, wanted))
            scores = some.select(score_columns(some)).to_pylist()
            for picture, values in zip(wanted, scores, strict=True):
                if isinstance(name := names[picture], ImageError):
                    yield picture.path, name
                    continue
                cells = self._cells(picture.path)
                prefix = "sightly_" * any(column in cells for column in values)
                cells |= {prefix + column: value for column, value in values.items()}
                cells["file_name"] = os.fsencode(name).decode(errors="replace")
                self._metadata.write(msgspec.json.encode(cells) + b"\n")
                yield picture.path, None

    def _copy(self, picture: Picture, sample: Sample) -> str:
        name = whole_path(picture.path).removeprefix(self._root)
        files: dict[str, bytes | str] = {name: sample.picture}
        if not is_url(picture.path):
            file = Path(picture.path)
            by_stem = self._captions(file.parent)
            for caption in (*by_stem.get(file.stem, ()), *by_stem.get(file.name, ())):
                files[name.removesuffix(file.name) + caption] = str(file.with_name(caption))
        for each, content in files.items():
            if not self._target.holds(each):
                with self._target.writing(each) as copy:
                    if isinstance(content, bytes):
                        copy.write(content)
                    else:
                        with Path(content).open("rb") as original:
                            shutil.copyfileobj(original, copy)
        return name

    def _cells(self, path: str) -> dict[str, Any]:
        file = Path(whole_path(path))
        for folder in () if is_url(path) else file.parents[:_LEVELS_UP]:
            if cells := self._listed(folder).get(file.relative_to(folder).as_posix()):
                return dict(cells)
        return {}


def _captions_in(folder: Path) -> dict[str, list[str]]:
    by_stem: dict[str, list[str]] = {}
    for name in os.listdir(folder):  # noqa: PTH208
        if kind_passed_over(name) == SIDECAR or name.endswith(".cls"):
            by_stem.setdefault(name.rpartition(".")[0], []).append(name)
    return by_stem


def _listed_in(folder: Path) -> dict[str, dict[str, Any]]:
    rows: list[Any] = []
    try:
        if (file := folder / METADATA).is_file():
            rows = msgspec.json.Decoder(dict).decode_lines(file.read_text("utf-8-sig"))
        elif (file := folder / "metadata.csv").is_file():
            with file.open(newline="", encoding="utf-8-sig") as text:
                rows = list(csv.DictReader(text))
    except (ValueError, csv.Error, msgspec.DecodeError) as error:
        raise SightlyError(f"cannot read {file}: {error}") from error
    return {Path(row["file_name"]).as_posix(): row for row in rows if row.get("file_name")}
