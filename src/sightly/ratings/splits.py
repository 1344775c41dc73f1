"""The training and the test part of one label file."""

import re
from pathlib import Path, PurePath
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError
from sightly.ratings.formats import LabelFile
from sightly.sheets import read_text

Split: TypeAlias = Literal["train", "test", "all"]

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

    if test_list is not None:
        is_test, origin = listed(file, test_list), str(test_list)
    elif "split" in sheet.names and (is_test := _marked_test(file)).any():
        origin = "The split column"
    elif split is not None:
        raise SightlyError(
            f"nothing says which images of {sheet.source} are for testing: "
            "give --test-list, or add a column 'split' that says 'test'"
        )
    elif file.kind == "AVA":
        return everything, [
            f"No {AVA_TEST_LISTS[0]} lies beside {sheet.source}, so all of its {len(sheet):,} "
            f"images are used. Give --test-list for training and test parts ({PAPER_COUNTS})."
        ]
    else:
        return everything, []

    paper = f" ({PAPER_COUNTS})" if file.kind == "AVA" else ""
    return is_test == (wanted == "test"), [
        f"{origin} makes {(~is_test).sum():,} training and {is_test.sum():,} test rows{paper}. "
        f"Using the {'test' if wanted == 'test' else 'training'} rows."
    ]


def listed(file: LabelFile, id_list: Path) -> NDArray[np.bool_]:
    """The rows that a list names, one a line, by path, file name or id."""
    ids = {line.strip(' \t",;') for line in re.split(r"[\r\n]+", read_text(id_list))}
    paths = (PurePath(name.strip()) for name in file.names)
    found = np.array([not ids.isdisjoint((str(path), path.name, path.stem)) for path in paths])
    if not found.any():
        raise SightlyError(f"{id_list} names none of the images of {file.sheet.source}")
    return found


def _marked_test(file: LabelFile) -> NDArray[np.bool_]:
    return np.array([word.lower() in ("test", "testing") for word in file.sheet.words("split")])
