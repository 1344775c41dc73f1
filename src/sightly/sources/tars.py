"""The samples of a WebDataset tar."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby, islice

from sightly.errors import ImageError, SightlyError
from sightly.images.formats import HEAD_BYTES
from sightly.images.limits import MAX_BYTES, check_file_size
from sightly.sources.inputs import Columns, Input
from sightly.sources.sample import Sample
from sightly.sources.storage import open_file
from sightly.sources.tar_format import Member, TarReader
from sightly.sources.walk import SYSTEM_FILE, kind_passed_over


def key_of(member: str) -> str:
    """A member's name up to the first dot of its last part, as WebDataset groups them."""
    folder, slash, name = member.rpartition("/")
    return folder + slash + name.partition(".")[0]


@contextmanager
def open_tar(shard: Input) -> Iterator[TarReader]:
    with open_file(shard.place) as file:
        yield TarReader(file, may_seek=not shard.is_remote)


def tar_samples(shard: Input, columns: Columns, skip: int, beside: bool) -> Iterator[Sample]:
    with open_tar(shard) as tar:
        members = _members(tar, beside)
        yield from islice(_grouped(members) if beside else members, skip, None)


def _grouped(members: Iterator[Sample]) -> Iterator[Sample]:
    for _, group in groupby(members, lambda member: member.key):
        parts = list(group)
        beside = {ending: each for part in parts for ending, each in part.beside.items()}
        yield from (part._replace(beside=beside) for part in parts if not part.beside)


def _members(tar: TarReader, beside: bool) -> Iterator[Sample]:
    """The pictures; with `beside`, each other file too, as a sample that holds nothing else."""
    found = False
    for member in tar:
        if not member.is_folder and (sample := _sample(tar, member, beside)):
            found |= not sample.beside
            yield sample
    if not found:
        raise SightlyError("no pictures in this tar")


def _sample(tar: TarReader, member: Member, beside: bool) -> Sample | None:
    name, key = member.name, key_of(member.name)
    if not member.is_file:
        link = ImageError("a link, which cannot be followed in a tar")
        return None if kind_passed_over(name) else Sample(link, name, key)
    head = tar.read(HEAD_BYTES)
    if kind := kind_passed_over(name, head):
        if not beside or kind == SYSTEM_FILE or member.size > MAX_BYTES:
            return None
        return Sample(b"", name, key, {name[len(key) :]: head + tar.read()})
    try:
        check_file_size(member.size)
    except ImageError as error:
        return Sample(error, name, key)
    return Sample(head + tar.read(), name, key)
