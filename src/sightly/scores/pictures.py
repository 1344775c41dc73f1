"""Finds and reads the pictures that rows mean, and makes sure that they are the ones scored."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from threading import Event
from typing import NamedTuple, TypeVar

from sightly.cores import usable_cores
from sightly.errors import ImageError, SightlyError
from sightly.images.digest import picture_digest
from sightly.names import is_url
from sightly.ordered import ordered_map
from sightly.scores.evidence import Evidence
from sightly.scores.stamps import GONE_FROM_SHARD, Stamps
from sightly.sources.inputs import Columns, Input, kind_of, local_stamp
from sightly.sources.read import read_samples
from sightly.sources.sample import Sample

Made = TypeVar("Made")

_NO_FILE = "no such file; if it was moved, `sightly score --resume` on its new folder finds it"
_CHANGED = "changed since it was scored; `sightly score --resume` scores it again"
_NOT_IN_SHARD = "no longer in its shard"


class Picture(NamedTuple):
    """What a row means."""

    path: str  # a file, a URL, or SHARD#MEMBER
    digest: str | None = None  # older score files have none


class StalePictureError(ImageError):
    """The picture that a row means is gone or changed."""


class Record(NamedTuple):
    """What is kept beside one score file."""

    prefix: str  # that was put before its relative paths
    stamps: Stamps
    names_only: bool = False  # it has no digests, and none of its files is on this machine


@dataclass(frozen=True, slots=True)
class Pictures:
    records: Sequence[Record] = ()
    remote: bool = False  # a score file may come from anyone, so its URLs are fetched only if asked
    columns: Columns = Columns()  # noqa: RUF009 (a tuple)

    def stale(self, pictures: Iterable[Picture]) -> dict[Picture, ImageError]:
        """Those of `pictures` that are gone or changed, with the cause.

        A file is read only if its size or time changed. Rows of URLs and of shards that are not
        here are let pass: they name a sample, wherever it is now.
        """
        stale: dict[Picture, ImageError] = {}
        if self.records and all(record.names_only for record in self.records):
            return stale
        unsure, stamp_now = [], lru_cache(maxsize=4096)(local_stamp)
        for picture in pictures:
            file, member = split_path(picture.path)
            if is_url(file):
                continue
            now, then = stamp_now(file, kind_of(file)), self._stamp(file, member, picture.digest)
            if member and not now:
                continue
            verdict = Evidence(picture.digest, then).at_a_glance(file, now)
            if verdict is None:
                unsure.append(picture)
            elif not verdict:
                cause = _NOT_IN_SHARD if then == GONE_FROM_SHARD else _CHANGED if now else _NO_FILE
                stale[picture] = StalePictureError(cause)
        read = self.map(lambda picture, sample: None, unsure)
        return stale | {picture: error for picture, error in read if error}

    def map(
        self,
        function: Callable[[Picture, Sample], Made],
        pictures: Iterable[Picture],
        *,
        beside: bool = False,
    ) -> Iterator[tuple[Picture, Made | ImageError]]:
        """Call `function` once for each picture that is as it was scored, on all cores.

        The results come in any order, and the other pictures get their error. The sample's content
        is a local file's path, or else bytes. Each shard is read once.
        """
        by_file: dict[str, dict[Picture, None]] = {}
        for picture in pictures:
            by_file.setdefault(split_path(picture.path)[0], {})[picture] = None
        abandoned = Event()

        def from_file(job: tuple[str, bool]) -> dict[Picture, Made | ImageError]:
            (file, is_unchanged), made = job, dict[Picture, Made | ImageError]()
            problem: ImageError
            problem = StalePictureError(_CHANGED if kind_of(file) == "picture" else _NOT_IN_SHARD)
            try:
                for picture, sample in self._found(file, by_file[file], is_unchanged, beside):
                    made[picture] = _attempt(function, picture, sample)
                    if abandoned.is_set():
                        break
            except FileNotFoundError:
                problem = StalePictureError(_NO_FILE)
            except (SightlyError, OSError) as error:
                problem = _plain(error)
            return {picture: made.get(picture, problem) for picture in by_file[file]}

        jobs = ((file, self._is_unchanged(file, wanted)) for file, wanted in by_file.items())
        for made in ordered_map(from_file, jobs, usable_cores(), abandoned=abandoned):
            yield from made.items()

    def is_unchanged(self, picture: Picture, stamp: str) -> bool:
        """Whether its file, which now has `stamp`, is known to hold `picture` without a look."""
        file, member = split_path(picture.path)
        then = self._stamp(file, member, picture.digest)
        return bool(Evidence(picture.digest, then).at_a_glance(file, stamp))

    def _is_unchanged(self, file: str, wanted: Iterable[Picture]) -> bool:
        if kind_of(file) != "picture":  # a name may stand twice in a shard
            return False
        return all(self.is_unchanged(each, local_stamp(file, "picture")) for each in wanted)

    def _stamp(self, file: str, member: str, digest: str | None) -> str:
        for prefix, stamps, _ in self.records:
            for name in dict.fromkeys((file.removeprefix(prefix), file)):
                if stamp := stamps.of(name, member, digest):
                    return stamp
        return ""

    def _found(
        self, file: str, pictures: Iterable[Picture], is_unchanged: bool, beside: bool
    ) -> Iterator[tuple[Picture, Sample]]:
        if is_url(file) and not self.remote:
            raise ImageError("not on this machine; --remote fetches it")
        if not is_url(file):
            os.stat(file)  # noqa: PTH116
        wanted: dict[str, list[Picture]] = {}
        for picture in pictures:
            wanted.setdefault(picture.path, []).append(picture)
        for sample in read_samples(Input.at(file), self.columns, beside=beside):
            if not (named := wanted.pop(path := sample.path_in(file), None)):
                continue
            if isinstance(sample.content, ImageError) and sample.member is None:
                raise sample.content
            digest = None
            if any(each.digest for each in named) and not isinstance(sample.content, ImageError):
                digest = None if is_unchanged else picture_digest(sample.content)
            for picture in named:
                if is_unchanged or picture.digest in (None, digest):
                    yield picture, sample
                else:
                    wanted.setdefault(path, []).append(picture)
            if not wanted:
                return


def split_path(path: str) -> tuple[str, str]:
    """The file, and `#MEMBER` if `path` names a picture in a shard."""
    if "#" in path and not os.path.lexists(path):
        for mark in re.finditer("#", path):
            if kind_of(path[: mark.start()]) != "picture":
                return path[: mark.start()], path[mark.start() :]
    return path, ""


def _attempt(
    function: Callable[[Picture, Sample], Made], picture: Picture, sample: Sample
) -> Made | ImageError:
    try:
        return function(picture, sample)
    except (SightlyError, OSError) as error:
        return _plain(error)


def _plain(error: Exception) -> ImageError:
    # A new error, as the old one's traceback would keep the picture in memory.
    return ImageError(getattr(error, "strerror", None) or str(error))
