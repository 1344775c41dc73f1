"""Whether a file is the one that was scored, and so where a score file's relative paths start."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from sightly.errors import SightlyError
from sightly.images.digest import picture_digest
from sightly.images.formats import RAW_SUFFIXES, suffix_of
from sightly.scores.origin import Origin
from sightly.sources.inputs import Columns, Input, kind_of, local_stamp
from sightly.sources.read import read_samples

SAMPLES = 64  # files that are looked for, to tell which folder their names start from
_OF_FIXED_SIZE = RAW_SUFFIXES | {"bmp", "pbm", "pgm", "pnm", "ppm", "psd", "tif", "tiff"}


class Evidence(NamedTuple):
    """What is known of a file as it was scored. Either part may be missing."""

    digest: str | None  # of a shard, that of its first picture
    stamp: str

    def at_a_glance(self, path: str, stamp: str) -> bool | None:
        """Whether `path`, which now has `stamp`, is the same. None if it must be read to tell."""
        if not stamp:
            return False
        if f"{self.stamp}:".startswith(f"{stamp}:"):  # a table's stamp goes on with its columns
            return True
        if self.digest:
            return None
        # Without a digest: a copy may have another time, and compressed data's size is telling.
        telling = 2 if suffix_of(path) in _OF_FIXED_SIZE else 1
        return not self.stamp or self.stamp.split(":")[:telling] == stamp.split(":")[:telling]

    def fits(self, path: str) -> bool:
        if (verdict := self.at_a_glance(path, local_stamp(path, kind_of(path)))) is not None:
            return verdict
        with suppress(SightlyError, OSError):
            with closing(read_samples(Input.at(path), Columns())) as samples:
                content = next((sample.content for sample in samples), None)
            return isinstance(content, str | bytes) and picture_digest(content) == self.digest
        return False


def base_directory(
    state: Path, origin: Origin | None, samples: Sequence[tuple[str, Evidence]]
) -> Path:
    """The folder that the relative names in `samples` start from.

    It is where the run started, unless its pictures are now elsewhere: the score file may have been
    moved with them, or without. Other pictures of the same names count against a folder.
    """
    candidates = [state.parent, Path.cwd()]
    if origin:
        moved_along = (state / os.fsdecode(origin.directory_from_state)).resolve()
        candidates[:0] = [moved_along, Path(os.fsdecode(origin.directory))]
    present = {
        base: found
        for base in dict.fromkeys(candidates)
        if (found := [each for each in samples if os.path.lexists(base / each[0])])
    }
    fallback = candidates[1] if origin else next(iter(present), Path.cwd())
    if origin and not fallback.exists() and candidates[0].is_dir() and candidates[0] not in present:
        fallback = candidates[0]
    if not samples or present.keys() <= {fallback}:
        return fallback if samples else Path.cwd()

    def is_supported(base: Path) -> bool:
        fitting = sum(evidence.fits(str(base / name)) for name, evidence in present[base])
        return 2 * fitting >= len(present[base])

    return next(filter(is_supported, present), fallback)
