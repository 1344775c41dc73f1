"""Any label file, or a folder of starred photos, as `Ratings`."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError
from sightly.images.digest import DIGEST, picture_digest
from sightly.images.formats import RAW_SUFFIXES, suffix_of
from sightly.ratings.columns import read_output, refuse, vote_columns
from sightly.ratings.formats import LabelFile, open_labels
from sightly.ratings.matching import match_names
from sightly.ratings.preferences import preferences
from sightly.ratings.repeats import drop_repeats, pool_raters
from sightly.ratings.scales import Scale, describe
from sightly.ratings.splits import Split, choose_split
from sightly.ratings.table import Ratings
from sightly.sheets import Sheet, column_name


def read_ratings(
    labels: str | os.PathLike[str],
    images: str | os.PathLike[str] | None = None,
    *,
    image_column: str | None = None,
    score_column: str | None = None,
    spare_columns: Collection[str] = (),
    scale: Scale | None = None,
    likely_scale: Scale | None = None,
    group: str | None = None,
    rater: str | None = None,
    outputs: Sequence[str] = (),
    outputs_if_present: Sequence[str] = (),
    split: Split | None = None,
    usual_split: Split = "all",
    test_list: str | os.PathLike[str] | None = None,
) -> Ratings:
    """Read and check labels. No image is decoded; show the result's `notes` to the user.

    `image_column` and `score_column` replace the usual ones; if they are among `spare_columns`,
    only where there is no usual one.
    `outputs` names further columns to read; "all" stands for PARA's or AADB's attributes.
    `likely_scale` is the first guess where no scale is known, such as the scale of a model.
    `split` must be possible, whereas `usual_split` applies only if the labels have a test part.
    Raises SightlyError, with the file and row, for labels that are wrong or ambiguous.
    """
    labels = Path(labels)
    if not labels.exists():
        raise SightlyError(f"{labels} does not exist")
    if images is not None and not Path(images).is_dir():
        raise SightlyError(f"{images} is not a folder")
    if labels.suffix.lower() == ".jpgl":
        labels, test_list, split = _ava_beside(labels), labels, "test"
    named = {"image": image_column, "score": score_column}
    columns = {role: column_name(name) for role, name in named.items() if name}
    file = open_labels(labels, None if images is None else Path(images), columns, spare_columns)
    sheet = file.sheet
    if len(sheet) == 0:
        raise SightlyError(f"{labels} has a header but no rows")

    keep, notes = choose_split(file, split, usual_split, Path(test_list) if test_list else None)
    keep &= _rows_of_rater(sheet, rater)
    written = [*file.names, *(file.losers or ())]
    paths = match_names(written, file.folder, labels, drop_prefix=images is not None)
    if file.losers is not None:
        weights, groups = _weights(sheet), _groups(file, group) if group else None
        pairs = preferences(
            sheet.subset(keep),
            paths.reshape(2, -1).T[keep],
            *(None if each is None else each[keep] for each in (weights, groups)),  # type: ignore[arg-type]
        )
        return replace(pairs, notes=tuple(notes), folder=file.folder)

    # Every row is read before any is left out, so that all parts of a file share one scale.
    scales = {**file.scales, **({"score": scale} if scale else {})}
    names = _output_names(file, outputs, outputs_if_present)
    ratings = Ratings(
        labels,
        paths,
        sheet.rows,
        tuple(read_output(sheet, name, scales.get(name), likely_scale) for name in names),
        _groups(file, group),
        _weights(sheet),
        folder=file.folder,
    )
    rated = np.any([output.known for output in ratings.outputs], axis=0)
    if (nameless := rated & (ratings.images == "")).any():
        raise SightlyError(f"{sheet.where(nameless.argmax())} has a rating but names no image")
    if (unrated := keep & ~rated).any():
        notes.append(
            f"Left out {unrated.sum():,} of the rows for having no rating; "
            f"the first is {sheet.where(unrated.argmax())}."
        )
    keep &= rated
    if (changed := _changed(sheet, paths, keep)).any():
        notes.append(
            f"Left out {changed.sum():,} of the pictures for having changed since they were rated; "
            f"the first is {paths[changed.argmax()]}."
        )
    keep &= ~changed
    notes += [
        f"Took the scale of '{output.name}' to be {describe(output.scale)}"
        + ("; --scale states another." if output.name == "score" else ".")
        for output in ratings.outputs
        if output.scale_inferred
    ]
    ratings = replace(ratings.subset(keep), notes=tuple(notes), changed=tuple(paths[changed]))
    if "rater" in sheet.names and rater is None:
        ratings = pool_raters(ratings, sheet.words("rater")[keep])
    else:
        ratings = drop_repeats(ratings)
    return _without_constants(ratings, needed={"score", *map(column_name, outputs)})


def _changed(
    sheet: Sheet, paths: NDArray[np.object_], keep: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The rows whose file is not the picture of their `digest`, as a report's download has it."""
    changed = np.zeros(len(paths), bool)
    for row, digest in enumerate(sheet.words("digest") if "digest" in sheet.names else ()):
        if keep[row] and DIGEST.fullmatch(digest):
            with suppress(OSError):  # reading it names the cause
                changed[row] = picture_digest(paths[row]) != digest
    return changed


def _ava_beside(id_list: Path) -> Path:
    for folder in (id_list.parent, id_list.absolute().parent.parent):
        if (folder / "AVA.txt").is_file():
            return folder / "AVA.txt"
    raise SightlyError(
        f"{id_list} holds ids but no ratings: give AVA.txt as the labels, and this as --test-list"
    )


def _output_names(file: LabelFile, asked: Sequence[str], if_present: Sequence[str]) -> list[str]:
    with_votes = list(vote_columns(file.sheet))
    names = ["score", *(name for name in with_votes if name not in file.attributes)]
    for name in map(column_name, asked):
        names += file.attributes if name == "all" else [name]
    names += [name for name in if_present if name in with_votes or name in file.sheet.names]
    return list(dict.fromkeys(names))


def _groups(file: LabelFile, column: str | None) -> NDArray[np.object_] | None:
    if column is not None:
        groups = file.sheet.words(column_name(column))
        # A row with no group is a group of its own.
        return np.array(
            [group.casefold() or name for group, name in zip(groups, file.names, strict=True)],
            dtype=object,
        )
    if file.kind == "stars" or not RAW_SUFFIXES.isdisjoint(map(suffix_of, file.names)):
        # A RAW and its JPEG are one shot: neither may validate what the other trained.
        shots = [os.path.splitext(name)[0] for name in file.names]  # noqa: PTH122 (may be empty)
        if len(set(shots)) < len(shots):
            return np.array(shots, dtype=object)
    return None


def _weights(sheet: Sheet) -> NDArray[np.float64] | None:
    if "weight" not in sheet.names:
        return None
    weights = np.nan_to_num(sheet.numbers("weight"), nan=1.0)
    refuse(sheet, "weight", weights < 0, "a weight cannot be negative")
    refuse(sheet, "weight", (weights == 0) & ~weights.any(), "some weight must be above zero")
    return weights


def _rows_of_rater(sheet: Sheet, rater: str | None) -> NDArray[np.bool_]:
    if rater is None:
        return np.ones(len(sheet), dtype=bool)
    raters = sheet.words("rater")
    theirs = np.array([name.casefold() == rater.strip().casefold() for name in raters])
    if not theirs.any():
        some = ", ".join(list(dict.fromkeys(raters))[:10])
        raise SightlyError(f"{sheet.source} has no rater '{rater}'; among its raters are {some}")
    return theirs


def _without_constants(ratings: Ratings, needed: set[str]) -> Ratings:
    """Nothing can be learned from, or correlated with, labels that never differ."""
    kept, notes = [], list(ratings.notes)
    for output in ratings.outputs:
        values, rows = output.mean[output.known], ratings.rows[output.known]
        if len(values) and np.ptp(values) > 0:
            kept.append(output)
            continue
        if len(values) == 0:
            problem = f"{ratings.source}: no image has a value for '{output.name}'"
        else:
            span = f", rows {rows[0]} to {rows[-1]}" if rows[0] else ""
            problem = f"{ratings.source}{span}: '{output.name}' is {values[0]:g} for every image"
        if output.name in needed:
            raise SightlyError(f"{problem}; constant labels cannot rank pictures")
        notes.append(f"{problem}, so it is left out.")
    return replace(ratings, outputs=tuple(kept), notes=tuple(notes))
