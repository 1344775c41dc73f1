"""Finds the file that a label means by a name."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError
from sightly.images.formats import PICTURE_SUFFIXES, suffix_of
from sightly.names import is_url, path_of

# Label Studio puts eight hexadecimal digits before an upload's name.
_UPLOAD_ID = re.compile(r"(?<=/upload/)(\d+/)?[0-9a-f]{8}-")


def composed(name: str) -> str:
    return normalize("NFC", name)


def match_names(
    names: Sequence[str], folder: Path, source: Path, *, drop_prefix: bool
) -> NDArray[np.object_]:
    """The path for each name. One that matches no file is taken as it stands.

    With `drop_prefix`, a name may begin with folders that only its exporter had. Raises
    SightlyError if a name fits two files, or two different names fit one.
    """
    finder = _Finder(source)
    paths: dict[str, str] = {"": ""}
    claimed: dict[str, str] = {}
    for name in dict.fromkeys(names):
        if name.startswith("file:///") and os.path.lexists(path_of(name)):
            paths[name] = path_of(name)  # the one way to write a name that is not UTF-8
            continue
        # Spaces at the ends and backslashes can be part of a name, but seldom are.
        tidy = name.strip().replace("\\", "/")
        if tidy != name and os.path.lexists(Path(folder, name)):
            tidy = name
        if not tidy:
            paths[name] = ""
            continue
        path = finder.find(folder, tidy) or (drop_prefix and finder.find_tail(folder, tidy))
        paths[name] = path or (path_of(name) if tidy[:8] == "file:///" else str(Path(folder, tidy)))
        other = claimed.setdefault(paths[name], tidy)
        if other != tidy and _loosest(folder, other) != _loosest(folder, tidy):
            raise SightlyError(
                f"{source}: both {other} and {tidy} could mean {path}; name each picture by its "
                f"path from {folder}"
            )
    return np.array([paths[name] for name in names], dtype=object)


class _Finder:
    def __init__(self, source: Path) -> None:
        self.source, self._index = source, cache(_index)

    def find(self, folder: Path, name: str) -> str | None:
        path = Path(folder, name)
        if os.path.isfile(path):  # noqa: PTH113 (it does not raise for a name that is too long)
            return str(path)
        *folders, file = path.parts
        here: Path | None = path.parent
        if not os.path.isdir(path.parent):  # noqa: PTH112
            here = Path()
            for part in folders:
                here = here and self._entry(here, part, is_file=False)
        found = here and self._entry(here, file, is_file=True)
        return str(found) if found else None

    def find_tail(self, folder: Path, name: str) -> str | None:
        """Folders are dropped from the front, but none that `folder` really has."""
        exported = unquote(re.sub(r"^.*\?d=", "", name) if "?d=" in name else name.split("?")[0])
        forms = [name, _UPLOAD_ID.sub("", name)]
        forms += [exported] if is_url(name) or name.startswith("/") else []
        for form in dict.fromkeys(forms):
            parts = [part for part in form.split("/") if part.strip(".")]
            for start, first in enumerate(parts):
                if found := self.find(folder, "/".join(parts[start:])):
                    return found
                if self._entry(folder, first, is_file=False):
                    break
        return None

    def _entry(self, folder: Path, name: str, *, is_file: bool) -> Path | None:
        if not is_file and os.path.isdir(folder / name):  # noqa: PTH112
            return folder / name
        alike = self._index(folder, is_file).get(stem(name), [])
        tests = (
            lambda entry: composed(entry) == composed(name),
            lambda entry: folded(entry) == folded(name),
            lambda entry: folded(name) == stem(entry) or folded(entry) == stem(name),
        )
        for test in tests:
            if len(found := sorted(filter(test, alike))) > 1:
                raise SightlyError(
                    f"{self.source}: {name} could mean {' or '.join(found[:5])} in {folder}; "
                    "give the whole name"
                )
            if found:
                return folder / found[0]
        return None


def _index(folder: Path, files: bool) -> dict[str, list[str]]:
    entries = defaultdict(list)
    with suppress(OSError, ValueError), os.scandir(folder) as listing:
        for entry in listing:
            if entry.is_dir() != files:
                entries[stem(entry.name)].append(entry.name)
    return entries


def folded(name: str) -> str:
    """Also with plain spaces: macOS names screenshots with a narrow one, which nobody types."""
    return normalize("NFKC", name).casefold()


def stem(name: str) -> str:
    return folded(name.rpartition(".")[0] if suffix_of(name) in PICTURE_SUFFIXES else name)


def _loosest(folder: Path, name: str) -> str:
    return stem(os.path.abspath(folder / name))  # noqa: PTH100 (it follows no link)
