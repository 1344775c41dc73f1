"""Ranks a score file's rows as shots: a RAW and the JPEG taken with it are one."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sightly.errors import ImageError, SightlyError
from sightly.images.formats import RAW_SUFFIXES, suffix_of
from sightly.images.xmp import Decision, read_decision
from sightly.names import path_of
from sightly.scores.pictures import Picture, Pictures, split_path

# What a camera writes with each press of the shutter.
_CAMERA_SUFFIXES = RAW_SUFFIXES | {"jpg", "jpeg", "heic", "heif", "hif"}
# A score file of up to this many shots is taken for a shoot, and searched whole for bursts.
LARGEST_SHOOT = 20_000
_UNCLEAR = (
    "unclear"  # fits no picture: without digests, two samples of one name cannot be told apart
)

Failures = list[tuple[str, ImageError]]  # by path


class Shot(NamedTuple):
    score: float
    pictures: list[Picture]  # the best-scored first
    copies: tuple["Shot", ...] = ()  # the same pictures under other names

    @property
    def files(self) -> list[str]:
        return [picture.path for picture in self.pictures]


def is_raw(path: str) -> bool:
    return suffix_of(path) in RAW_SUFFIXES


def stem_of(path: str) -> str:
    return path.rpartition(".")[0]


def decision_of(shot: Shot) -> Decision:
    """The flag and stars that a person gave it, as far as they can be read."""
    files = [file for each in (shot, *shot.copies) for file in each.files]
    if local := [Path(file) for file in files if os.path.isfile(file)]:  # noqa: PTH113
        with suppress(SightlyError, OSError):
            return read_decision(*local)
    return Decision()


def is_rejected(shot: Shot) -> bool:
    return decision_of(shot).flag == "reject"


def rank_shots(scores: pa.Table, by: str = "score", pictures: Pictures | None = None) -> list[Shot]:
    """The shots that have a value in the column `by`, best first; equal ones go by path.

    With `pictures`, a file that is gone or changed lends no score to another of its name.
    """
    numeric = [field.name for field in scores.schema if pa.types.is_floating(field.type)]
    if by not in numeric:
        raise SightlyError(f"the score file has no column {by!r}; it has {', '.join(numeric)}")
    values = pc.if_else(pc.is_finite(scores[by]), scores[by], None)
    has_digests = "digest" in scores.column_names
    digests = scores["digest"] if has_digests else pa.nulls(len(scores), pa.string())
    ranked = pa.table({"value": values, "path": scores["path"], "digest": digests})
    order = pc.sort_indices(ranked, [("value", "descending"), ("path", "ascending")])
    ranked = ranked.take(order)  # failures last
    paths = [path_of(cell) for cell in ranked["path"].to_pylist()]
    all_pictures = list(map(Picture, paths, ranked["digest"].to_pylist()))
    stems = _pairs(all_pictures, pictures)

    shots: dict[Picture | str, Shot] = {}
    rows: list[int] = []
    for picture, value, row in zip(
        all_pictures, ranked["value"].to_pylist(), order.to_pylist(), strict=True
    ):
        if (shot := shots.get(key := stems.get(picture, picture))) is None:
            if value is not None:
                shots[key] = Shot(value, [picture])
                rows.append(row)
        elif key == picture and not picture.digest and split_path(picture.path)[1]:
            if value != shot.score:
                shot.pictures[0] = picture._replace(digest=_UNCLEAR)
        elif picture not in shot.pictures:
            shot.pictures.append(picture)
    return _joined(shots.values(), rows) if has_digests else list(shots.values())


def _pairs(rows: list[Picture], pictures: Pictures | None) -> dict[Picture, str]:
    """The stem of each file that may be half of a pair, however its folder is spelled."""
    names = {stem_of(os.path.basename(each.path)) for each in rows if is_raw(each.path)}  # noqa: PTH119
    halves = [
        each
        for each in (rows if names else ())
        if suffix_of(each.path) in _CAMERA_SUFFIXES
        and stem_of(os.path.basename(each.path)) in names  # noqa: PTH119
    ]
    stale = pictures.stale(halves) if pictures else {}
    stems = {each: os.path.abspath(stem_of(each.path)) for each in halves if each not in stale}  # noqa: PTH100
    with_raw = {stem for each, stem in stems.items() if is_raw(each.path)}
    return {each: stem for each, stem in stems.items() if stem in with_raw}


def present_shots(shots: Iterable[Shot], pictures: Pictures) -> tuple[list[Shot], Failures]:
    """The shots without their files that are gone or changed. A copy stands in for its original."""
    shots = list(shots)
    versions = (each for shot in shots for each in (shot, *shot.copies))
    stale = pictures.stale(picture for each in versions for picture in each.pictures)
    if not stale:
        return shots, []
    present, failures = [], []
    for shot in shots:
        left = [
            Shot(shot.score, kept)
            for each in (shot, *shot.copies)
            if (kept := [picture for picture in each.pictures if picture not in stale])
        ]
        found = {picture.digest for each in left for picture in each.pictures} - {None}
        failures += [
            (p.path, stale[p]) for p in shot.pictures if p in stale and p.digest not in found
        ]
        if left:
            present.append(left[0]._replace(copies=tuple(left[1:])))
    return present, failures


def _joined(shots: Iterable[Shot], rows: list[int]) -> list[Shot]:
    """Shots that share a picture become one. The fullest stands for it, then the first scored."""
    groups: list[list[tuple[int, int, Shot]]] = []
    by_digest: dict[str | None, list[tuple[int, int, Shot]]] = {}
    for shot, row in zip(shots, rows, strict=True):
        digests = [picture.digest for picture in shot.pictures if picture.digest]
        group = next(filter(None, map(by_digest.get, digests)), None)
        if group is None:
            groups.append(group := [])
        group.append((-len(shot.pictures), row, shot))
        for digest in digests:
            by_digest.setdefault(digest, group)
    return [group[0][2] if len(group) == 1 else _one_shot(group) for group in groups]


def _one_shot(group: list[tuple[int, int, Shot]]) -> Shot:
    first, *copies = (shot for *_, shot in sorted(group))
    return Shot(group[0][2].score, first.pictures, tuple(copies))
