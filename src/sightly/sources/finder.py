"""From what the user names (files, folders, patterns, URLs, a list) to pictures and shards."""

import glob
import io
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby
from typing import Any

from sightly.errors import SightlyError
from sightly.names import is_url, path_of
from sightly.ordered import ordered_map
from sightly.sources.inputs import Columns, Input, kind_of, local_stamp, place_of
from sightly.sources.listing import read_list
from sightly.sources.storage import REQUESTS_AT_ONCE, file_system, reaching, remote_stamp, stamp_of
from sightly.sources.tables import holds_pictures
from sightly.sources.walk import OTHER_FILE, gets_row, kind_passed_over, walk

STANDARD_INPUT = "-"
# Stands among the inputs where standard input has nothing more for now.
PAUSE = Input("", "", "", "picture")
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_WILDCARD = re.compile(r"[*?[]")

# Paths stay strings here: pathlib would change the user's spelling, and is slow by the million.
# ruff: noqa: PTH111, PTH112, PTH119, PTH120, PTH207


class Finder:
    """Yields each input once, however often it is named, without holding them in memory."""

    def __init__(
        self,
        arguments: Sequence[str],
        columns: Columns,
        listing: io.BufferedReader | None = None,
        ignored: Collection[str] = (),
    ) -> None:
        self.passed_over: Counter[str] = Counter()
        self.shards_passed_over: list[str] = []
        self._arguments = arguments
        self._columns = columns
        self._listing = listing
        self._own = ignored  # the real places that the run writes to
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
        if input.kind in ("parquet", "arrow") and input.stamp and any(self._columns):
            return input._replace(stamp=f"{input.stamp}:{tuple(self._columns)}")
        return input

    def has_found(self, place: str) -> bool:
        query = "SELECT 1 FROM seen WHERE place = ?"
        return bool(self._seen.execute(query, [os.fsencode(place)]).fetchone())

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
            return self._or_missing(self._matching(argument), argument)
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
        return place_of(path, self._real_folder)

    def _file(self, path: str) -> Input:
        kind = kind_of(path)
        return Input(path, self._place(path), local_stamp(path, kind), kind)

    def _local(self, path: str) -> Iterable[Input]:
        return self._folder(path) if os.path.isdir(path) else [self._file(path)]

    def _folder(self, folder: str) -> Iterator[Input]:
        has_pictures, shards = False, []
        for path in walk(folder, self.passed_over, self._own):
            for input in self._worth_a_row(self._file(path), os.path.basename(path)):
                if input.is_shard:
                    shards.append(input)
                else:
                    has_pictures = True
                    yield input
        # A tar in a photo library is a backup; where there is nothing else, it is the data.
        if has_pictures:
            self.shards_passed_over += [shard.name for shard in shards]
        else:
            yield from shards

    def _matching(self, pattern: str) -> Iterator[Input]:
        root = os.path.dirname(_WILDCARD.split(pattern)[0])
        if "**" in pattern:
            from fsspec.utils import glob_translate

            try:
                wanted = re.compile(glob_translate(pattern.replace(os.sep, "/")))
            except ValueError as error:
                raise SightlyError(f"{pattern}: {error}") from error
            # The standard glob would follow link loops.
            paths = walk(root, Counter(), self._own, follow_links=False)
            matches: Iterable[str] = (p for p in paths if wanted.match(p.replace(os.sep, "/")))
        else:
            matches = sorted(glob.glob(pattern))
        for path in matches:
            below = path.replace(os.sep, "/").removeprefix(root.replace(os.sep, "/"))
            if self._is_own(self._place(path)):
                continue
            if not os.path.isdir(path):
                yield from self._worth_a_row(self._file(path), below)
            elif kind := kind_passed_over(f"{below}/any.jpg"):
                self.passed_over[kind] += 1
            else:
                yield from self._folder(path)

    def _worth_a_row(self, input: Input, below: str) -> Iterator[Input]:
        """`below` is its path from the folder that the user named."""
        if input.is_shard:
            if self._is_data(input):
                yield input
            else:
                self.passed_over[OTHER_FILE] += 1
        elif gets_row(below, None if input.is_remote else input.place, self.passed_over):
            yield input

    def _is_own(self, place: str) -> bool:
        separator = "/" if is_url(place) else os.sep
        return any((place + separator).startswith(own + separator) for own in self._own)

    def _is_data(self, shard: Input) -> bool:
        # `datasets` leaves cache-*.arrow beside a data set whenever it is mapped.
        if re.match(r"\.|cache-.*\.arrow$", os.path.basename(shard.place)):
            return False
        return shard.kind == "tar" or holds_pictures(shard, self._columns)

    def _remote(self, url: str) -> Iterator[Input]:
        files, path = file_system(url)
        with reaching(url):
            if url.startswith("http"):
                yield _remote_file(url)
            elif _WILDCARD.search(url) and not files.exists(path):
                matches = sorted(files.glob(path, detail=True).items())
                entries = (details for _, details in matches if details["type"] == "file")
                yield from self._or_missing(self._remote_entries(files, entries, ""), url)
            elif files.isdir(path):
                yield from self._remote_entries(files, _entries_below(files, path), path)
            else:
                yield _remote_file(url)

    def _remote_entries(self, files: Any, entries: Iterable[Any], root: str) -> Iterator[Input]:
        for details in entries:
            url = files.unstrip_protocol(details["name"])
            input = Input(url, url, stamp_of(details), kind_of(url))
            if not self._is_own(url):
                yield from self._worth_a_row(input, details["name"].removeprefix(root))


def _remote_file(url: str) -> Input:
    files, path = file_system(url)
    try:
        stamp = remote_stamp(url)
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
