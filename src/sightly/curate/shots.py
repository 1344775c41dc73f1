"""Ranks a score file's rows as shots: a RAW and the JPEG taken with it are one."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sightly.errors import SightlyError
from sightly.images.formats import RAW_SUFFIXES, suffix_of
from sightly.names import path_of

# What a camera writes with each press of the shutter.
_CAMERA_SUFFIXES = RAW_SUFFIXES | {"jpg", "jpeg", "heic", "heif", "hif"}


class Shot(NamedTuple):
    score: float
    files: list[str]  # the best-scored first


def is_raw(path: str) -> bool:
    return suffix_of(path) in RAW_SUFFIXES


def stem_of(path: str) -> str:
    return path.rpartition(".")[0]


def rank_shots(scores: pa.Table, by: str = "score") -> list[Shot]:
    """The shots that have a value in the column `by`, best first; equal ones go by path."""
    numeric = [field.name for field in scores.schema if pa.types.is_floating(field.type)]
    if by not in numeric:
        raise SightlyError(f"the score file has no column {by!r}; it has {', '.join(numeric)}")
    values = pc.if_else(pc.is_finite(scores[by]), scores[by], None)
    ranked = pa.table({"value": values, "path": scores["path"]})
    ranked = ranked.sort_by([("value", "descending"), ("path", "ascending")])  # failures last
    paths = [path_of(cell) for cell in ranked["path"].to_pylist()]
    raw_stems = {stem_of(path) for path in paths if is_raw(path)}

    shots: dict[str, Shot] = {}
    for path, value in zip(paths, ranked["value"].to_pylist(), strict=True):
        is_paired = raw_stems and suffix_of(path) in _CAMERA_SUFFIXES and stem_of(path) in raw_stems
        key = stem_of(path) + "\0" if is_paired else path
        if (shot := shots.get(key)) is None:
            if value is not None:
                shots[key] = Shot(value, [path])
        elif path not in shot.files:
            shot.files.append(path)
    return list(shots.values())
