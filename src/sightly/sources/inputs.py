"""From what the user names (files, folders, patterns, URLs, a list) to pictures and shards."""

import glob
import io
import os
import re
import select
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from sightly.errors import SightlyError
from sightly.images.formats import HEAD_BYTES
from sightly.names import is_url, path_of
from sightly.ordered import ordered_map
from sightly.scores.origin import state_folder
from sightly.sources.shards import holds_pictures
from sightly.sources.storage import REQUESTS_AT_ONCE, file_system, reaching, stamp_of
from sightly.sources.walk import OTHER_FILE, find_pictures, kind_passed_over
from sightly.sources.work import Columns, Input, Kind

STANDARD_INPUT = "-"
SHARDS_AMONG_PICTURES = "shards beside loose pictures (name them to score them)"
MAX_LINE_BYTES = 1 << 16
# Stands among the inputs where standard input has nothing more for now.
PAUSE = Input("", "", "", "picture")
_PAUSE_SECONDS = 0.05
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_WILDCARD = re.compile(r"[*?[]")

# Paths stay strings here: pathlib would change the user's spelling, and is slow by the million.
# ruff: noqa: PTH100, PTH111, PTH112, PTH113, PTH116, PTH118, PTH119, PTH120, PTH123, PTH207


class Finder:
    """Yields each input once, however often it is named, without holding them in memory."""

    def __init__(
        self,
        arguments: Sequence[str],
        columns: Columns,
        listing: io.BufferedReader | None = None,
        output: str | None = None,
    ) -> None:
        self.passed_over: Counter[str] = Counter()
        self._arguments = arguments
        self._columns = columns
        self._listing = listing
        self._own = _written_for(output) if output else ()
        self._searched: list[str] = []  # local folders in which something was found
        self._real_folder = lru_cache(maxsize=1024)(os.path.realpath)
        # A nameless database lives in a temporary file.
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute("CREATE TABLE seen (place BLOB PRIMARY KEY) WITHOUT ROWID")

    def close(self) -> None:
        self._seen.close()

    def __iter__(self) -> Iterator[Input]:
        for argument in self._arguments:
            for input in self._expand(argument):
                query = "INSERT OR IGNORE INTO seen VALUES (?)"
                if input is PAUSE:
                    yield input
                elif self._seen.execute(query, [os.fsencode(input.place)]).rowcount:
                    yield self._with_columns(input)

    def _with_columns(self, input: Input) -> Input:
        """Other columns of a Parquet file are other pictures, or other names for them."""
        if input.kind == "parquet" and input.stamp and any(self._columns):
            return input._replace(stamp=f"{input.stamp}:{tuple(self._columns)}")
        return input

    def found_deleted(self, path: str) -> bool:
        """Whether the file `path` is gone from a folder that was searched."""
        place = self._place(path)
        query = "SELECT 1 FROM seen WHERE place = ?"
        if self._seen.execute(query, [os.fsencode(place)]).fetchone():
            return False
        spellings = (os.path.join(each, "") for each in (place, os.path.abspath(path)))
        if not any(each.startswith(tuple(self._searched)) for each in spellings):
            return False
        try:
            os.lstat(place)
        except OSError as error:
            return isinstance(error, FileNotFoundError) and not _looks_unmounted(Path(path))
        return os.path.isdir(place)  # its row said that it could not be listed

    def _expand(self, argument: str) -> Iterable[Input]:
        if argument == STANDARD_INPUT and self._listing:
            return self._listed(read_list(self._listing))
        if os.path.lexists(argument):
            return self._local(argument)
        argument = path_of(argument)
        if match := _RANGE.search(argument):
            first, last = match.groups()
            before, after = argument[: match.start()], argument[match.end() :]
            numbers = range(int(first), int(last) + 1)
            return chain.from_iterable(
                self._expand(f"{before}{number:0{len(first)}}{after}") for number in numbers
            )
        if is_url(argument):
            return self._remote(argument)
        argument = os.path.expanduser(argument)
        if _WILDCARD.search(argument):
            return self._or_missing(self._matches(argument), argument)
        return self._local(argument)

    def _listed(self, lines: Iterable[str]) -> Iterator[Input]:
        paths = (line if os.path.lexists(line) else path_of(line) for line in lines)
        for remote, run in groupby(paths, key=lambda path: is_url(path) if path else None):
            if remote is None:
                yield PAUSE
            elif remote:
                yield from ordered_map(_remote_file, run, REQUESTS_AT_ONCE)
            else:
                yield from chain.from_iterable(map(self._local, run))

    def _or_missing(self, inputs: Iterable[Input], name: str) -> Iterator[Input]:
        found = False
        for input in inputs:
            found = True
            yield input
        if not found:
            yield Input(name, name if is_url(name) else self._place(name), "", "picture")

    def _place(self, path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(self._real_folder(folder), name)

    def _file(self, path: str) -> Input:
        try:
            details = os.stat(path)
            stamp = f"{details.st_size}:{details.st_mtime_ns}"
        except OSError:
            stamp = ""
        return Input(path, self._place(path), stamp, kind_of(path))

    def _local(self, path: str) -> Iterable[Input]:
        if os.path.isdir(path):
            return self._searching(path, self._folder(path))
        return [self._file(path)]

    def _searching(self, folder: str, inputs: Iterable[Input]) -> Iterator[Input]:
        # An empty folder may be a drive that is not mounted: it proves no picture deleted.
        found = False
        for input in inputs:
            found |= bool(input.stamp)
            yield input
        if found:
            spellings = os.path.realpath(folder), os.path.abspath(folder)
            self._searched.extend(os.path.join(each, "") for each in spellings)

    def _folder(self, folder: str) -> Iterator[Input]:
        has_pictures = False
        for path in find_pictures([folder], self.passed_over, self._own):
            has_pictures = True
            yield self._file(path)
        # A tar in a photo library is a backup; where there is nothing else, it is the data.
        for path in _files_below(folder, deep=not has_pictures):
            if kind_of(path) != "picture" and self._is_data(shard := self._file(path)):
                self.passed_over[OTHER_FILE] -= 1
                if has_pictures:
                    self.passed_over[SHARDS_AMONG_PICTURES] += 1
                else:
                    yield shard

    def _matches(self, pattern: str) -> Iterator[Input]:
        root = os.path.dirname(_WILDCARD.split(pattern)[0])
        return self._searching(root, self._matching(pattern, root))

    def _matching(self, pattern: str, root: str) -> Iterator[Input]:
        if "**" in pattern:
            from fsspec.utils import glob_translate

            try:
                wanted = re.compile(glob_translate(pattern.replace(os.sep, "/")))
            except ValueError as error:
                raise SightlyError(f"{pattern}: {error}") from error
            # The standard glob would follow link loops.
            paths = _files_below(root, deep=True)
            matches: Iterable[str] = (p for p in paths if wanted.match(p.replace(os.sep, "/")))
        else:
            matches = sorted(glob.glob(pattern))
        for path in matches:
            below = path.removeprefix(root).replace(os.sep, "/")
            if not os.path.isdir(path):
                yield from self._worth_a_row(self._file(path), below)
            elif self._is_own(self._place(path)):
                continue
            elif kind := _system_folder(below):
                self.passed_over[kind] += 1
            else:
                yield from self._folder(path)

    def _worth_a_row(self, input: Input, below: str) -> Iterator[Input]:
        if self._is_own(input.place):
            return
        if input.is_shard:
            kind = None if self._is_data(input) else OTHER_FILE
        elif (kind := kind_passed_over(below)) and not input.is_remote:
            kind = kind_passed_over(below, _head(input.place))
        if kind:
            self.passed_over[kind] += 1
        else:
            yield input

    def _is_own(self, place: str) -> bool:
        return any(f"{place}/".startswith(f"{own}/") for own in self._own)

    def _is_data(self, shard: Input) -> bool:
        if os.path.basename(shard.place).startswith(".") or self._is_own(shard.place):
            return False
        return shard.kind == "tar" or holds_pictures(shard.place, self._columns)

    def _remote(self, url: str) -> Iterator[Input]:
        files, path = file_system(url)
        with reaching(url):
            if _WILDCARD.search(url) and not url.startswith("http"):
                matches = sorted(files.glob(path, detail=True).items())
                entries = (details for _, details in matches if details["type"] == "file")
                yield from self._or_missing(self._remote_entries(files, entries, ""), url)
            elif not url.startswith("http") and files.isdir(path):
                yield from self._remote_entries(files, _entries_below(files, path), path)
            else:
                yield _remote_file(url)

    def _remote_entries(self, files: Any, entries: Iterable[Any], root: str) -> Iterator[Input]:
        for details in entries:
            url = files.unstrip_protocol(details["name"])
            input = Input(url, url, stamp_of(details), kind_of(url))
            yield from self._worth_a_row(input, details["name"].removeprefix(root))


def kind_of(name: str) -> Kind:
    name = (name.partition("?")[0] if is_url(name) else name).lower()
    if name.endswith((".tar", ".tar.gz", ".tgz")):
        return "tar"
    return "parquet" if name.endswith(".parquet") else "picture"


def read_list(stream: io.BufferedReader) -> Iterator[str]:
    """Paths, one on a line or, as `find -print0` writes them, ended by zero bytes.

    An empty string says that the next one has to be waited for.
    """
    separator, rest = b"", b""
    block = stream.read1().removeprefix(b"\xef\xbb\xbf")
    while block:
        rest += block
        if not separator:
            separator = b"\0" if b"\0" in rest else b"\n" if b"\n" in rest else b""
        if separator:
            *lines, rest = rest.split(separator)
            yield from _paths(lines, separator)
        if len(rest) > MAX_LINE_BYTES:
            raise SightlyError("standard input is no list of paths: a line is over 64 KiB long")
        if _is_silent(stream):
            yield ""
        block = stream.read1()
    yield from _paths([rest], separator)


def _is_silent(stream: io.BufferedReader) -> bool:
    try:
        return not select.select([stream], [], [], _PAUSE_SECONDS)[0]
    except OSError:  # Windows cannot tell
        return False


def _paths(lines: Iterable[bytes], separator: bytes) -> Iterator[str]:
    for line in lines:
        if separator != b"\0":
            line = line.removesuffix(b"\r")
        if b"\0" in line:
            raise SightlyError("standard input is no list of paths: it mixes lines and zero bytes")
        if line.strip():
            yield os.fsdecode(line)


def _written_for(output: str) -> tuple[str, ...]:
    """The places that this run writes to. A folder holds its own state."""
    if is_url(output):
        return (output.rstrip("/"),)
    return os.path.realpath(output), str(state_folder(output, is_folder=False))


def _remote_file(url: str) -> Input:
    files, path = file_system(url)
    try:
        with reaching(url):
            stamp = stamp_of(files.info(path))
    except OSError:
        stamp = ""  # reading it gives its row the cause
    return Input(url, files.unstrip_protocol(path), stamp, kind_of(url))


def _entries_below(files: Any, folder: str) -> Iterator[Any]:
    entries = sorted(files.ls(folder, detail=True), key=lambda details: details["name"])
    files.invalidate_cache(folder)
    for details in entries:
        if details["name"].rstrip("/") == folder.rstrip("/"):
            continue  # the empty object that consoles make to stand for a folder
        if details["type"] == "directory":
            yield from _entries_below(files, details["name"])
        else:
            yield details


def _files_below(root: str, *, deep: bool) -> Iterator[str]:
    for folder, folders, names in os.walk(root or os.curdir):
        folders[:] = sorted(name for name in folders if deep and not _system_folder(name))
        prefix = os.path.join(folder, "")[0 if root else 2 :]
        names.sort()
        yield from (prefix + name for name in names)


def _looks_unmounted(missing: Path) -> bool:
    """Whether it lies behind a broken link, or whole folders below one that is now empty."""
    nearest = next(folder for folder in missing.parents if os.path.lexists(folder))
    return not nearest.exists() or (nearest != missing.parent and not any(nearest.iterdir()))


def _system_folder(name: str) -> str | None:
    return kind_passed_over(f"{name}/any.jpg")


def _head(path: str) -> bytes | None:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with open(path, "rb") as file:
        return file.read(HEAD_BYTES)
