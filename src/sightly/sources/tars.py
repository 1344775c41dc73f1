"""The samples of a WebDataset tar."""

import tarfile
from collections.abc import Iterator
from itertools import groupby, islice
from typing import BinaryIO, Self

from sightly.errors import ImageError, SightlyError
from sightly.images.formats import HEAD_BYTES
from sightly.images.limits import MAX_BYTES, check_file_size
from sightly.sources.inputs import Columns, Input
from sightly.sources.sample import Sample
from sightly.sources.storage import open_file
from sightly.sources.walk import SYSTEM_FILE, kind_passed_over


def key_of(member: str) -> str:
    """A member's name up to the first dot of its last part, as WebDataset groups them."""
    folder, slash, name = member.rpartition("/")
    return folder + slash + name.partition(".")[0]


def tar_samples(shard: Input, columns: Columns, skip: int, beside: bool) -> Iterator[Sample]:
    with open_file(shard.place) as file:
        members = _members(file, beside)
        yield from islice(_grouped(members) if beside else members, skip, None)


def _grouped(members: Iterator[Sample]) -> Iterator[Sample]:
    for _, group in groupby(members, lambda member: member.key):
        parts = list(group)
        beside = {ending: each for part in parts for ending, each in part.beside.items()}
        yield from (part._replace(beside=beside) for part in parts if not part.beside)


class _CheckedHeader(tarfile.TarInfo):
    """On its own, tarfile takes a missing or broken header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from None


def _members(file: BinaryIO, beside: bool) -> Iterator[Sample]:
    """The pictures; with `beside`, each other file too, as a sample that holds nothing else."""
    found = False
    try:
        with tarfile.open(
            fileobj=file, mode="r|*", tarinfo=_CheckedHeader, bufsize=1 << 16
        ) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                if not member.isdir() and (sample := _sample(archive, member, beside)):
                    found |= not sample.beside
                    yield sample
    except tarfile.TarError as error:
        raise SightlyError(f"truncated or damaged tar: {error}") from error
    if not found:
        raise SightlyError("no pictures in this tar")


def _sample(archive: tarfile.TarFile, member: tarfile.TarInfo, beside: bool) -> Sample | None:
    name = member.name.removeprefix("./")
    key = key_of(name)
    if not member.isfile():
        link = ImageError("a link, which cannot be followed in a tar")
        return None if kind_passed_over(name) else Sample(link, name, key)
    content = archive.extractfile(member)
    assert content is not None
    head = content.read(HEAD_BYTES)
    if kind := kind_passed_over(name, head):
        if not beside or kind == SYSTEM_FILE or member.size > MAX_BYTES:
            return None
        return Sample(b"", name, key, {name[len(key) :]: head + content.read()})
    try:
        check_file_size(member.size)
    except ImageError as error:
        return Sample(error, name, key)
    return Sample(head + content.read(), name, key)
