"""The training, validation and test parts of one label file."""

import re
from pathlib import Path, PurePosixPath
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError
from sightly.ratings.formats import LabelFile
from sightly.ratings.matching import composed
from sightly.sheets import read_text

Split: TypeAlias = Literal["train", "validation", "test", "all"]

SPLIT_COLUMNS = {"split", "set"}
MARKS = {"validation": ("val", "valid", "validation", "dev"), "test": ("test", "testing")}
NAMES = {"train": "training", "validation": "validation", "test": "test"}
AVA_TEST_LISTS = ("generic_test.jpgl", "aesthetics_image_lists/generic_test.jpgl")
PAPER_COUNTS = "the paper has 235,574 and 19,928, counting only images that exist"


def choose_split(
    file: LabelFile, split: Split | None, usual: Split, test_list: Path | None
) -> tuple[NDArray[np.bool_], list[str]]:
    """The rows of `split`, or of `usual` if the labels are split at all, and what to say."""
    sheet = file.sheet
    everything = np.ones(len(sheet), dtype=bool)
    wanted = split or usual
    if wanted == "all":
        return everything, []
    if test_list is None and file.kind == "AVA":
        beside = (sheet.source.parent / name for name in AVA_TEST_LISTS)
        test_list = next((path for path in beside if path.is_file()), None)

    marked = {part: _marked(file, words) for part, words in MARKS.items()}
    is_test = marked["test"] if test_list is None else listed(file, test_list)
    is_validation = marked["validation"] & ~is_test
    parts = {"train": ~(is_test | is_validation), "validation": is_validation, "test": is_test}
    if split is None and wanted == "test" and not is_test.any():
        wanted = "validation"
    if split is not None and (parts["train"].all() or not parts[wanted].any()):
        raise SightlyError(
            f"nothing says which images of {sheet.source} are {NAMES[wanted]} images: "
            f"give --test-list, or add a column 'split' that says '{wanted}'"
        )
    if parts["train"].all():
        return everything, [
            f"No {AVA_TEST_LISTS[0]} lies beside {sheet.source}, so all of its {len(sheet):,} "
            f"images are used. Give --test-list for training and test parts ({PAPER_COUNTS})."
        ] * (file.kind == "AVA")
    counts = [f"{rows.sum():,} {NAMES[part]}" for part, rows in parts.items() if rows.any()]
    paper = f" ({PAPER_COUNTS})" if file.kind == "AVA" else ""
    return parts[wanted], [
        f"{test_list or 'The split column'} makes {' and '.join(counts)} rows{paper}. "
        f"Using the {NAMES[wanted]} rows."
    ]


def listed(file: LabelFile, id_list: Path) -> NDArray[np.bool_]:
    """The rows that a list names, one a line, by path, file name or id. A pair needs one name."""
    lines = re.split(r"[\r\n]+", composed(read_text(id_list)).replace("\\", "/"))
    ids = {line.strip(' \t",;') for line in lines}

    def named(names: list[str]) -> NDArray[np.bool_]:
        paths = (PurePosixPath(composed(name.strip()).replace("\\", "/")) for name in names)
        return np.array([not ids.isdisjoint((str(path), path.name, path.stem)) for path in paths])

    found = named(file.names) | (named(file.losers) if file.losers else False)
    if not found.any():
        raise SightlyError(f"{id_list} names none of the images of {file.sheet.source}")
    return np.asarray(found)


def _marked(file: LabelFile, words: tuple[str, ...]) -> NDArray[np.bool_]:
    marked = np.zeros(len(file.sheet), bool)
    for column in SPLIT_COLUMNS.intersection(file.sheet.names):
        marked |= [word.lower() in words for word in file.sheet.words(column)]
    return marked
