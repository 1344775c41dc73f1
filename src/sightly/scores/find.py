"""From files, folders, patterns and URLs to score files on this machine."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sightly.errors import SightlyError
from sightly.names import is_url
from sightly.scores.columns import format_of
from sightly.scores.origin import state_folder
from sightly.sources.storage import file_system, reaching


@contextmanager
def found_score_files(names: Iterable[str | os.PathLike[str]]) -> Iterator[list[Path]]:
    """Each once. Those at URLs are copied to a temporary folder for the length of the block."""
    with TemporaryDirectory() as copies:
        files: dict[Path, Path] = {}
        for number, name in enumerate(os.fspath(name) for name in names):
            found = list(
                _fetched(name, Path(copies, str(number))) if is_url(name) else _local(name)
            )
            if not found:
                raise SightlyError(f"{name} holds no .csv, .jsonl or .parquet score files")
            files |= {file.resolve(): file for file in found}
        yield list(files.values())


def state_of(file: Path) -> Path:
    """Where the record of a score file is, or of the output folder that it is a part of."""
    own = state_folder(str(file), file.is_dir())
    return own if own.exists() or file.is_dir() else own.with_name(".sightly")


def _local(name: str) -> Iterator[Path]:
    matches = [] if os.path.lexists(name) else sorted(glob.glob(name, recursive=True))  # noqa: PTH207
    for path in map(Path, matches or [name]):
        if path.is_dir():
            yield from _below(path)
        elif not matches or format_of(path.name):
            yield path


def _below(folder: Path) -> Iterator[Path]:
    is_output = (folder / ".sightly").exists()  # what lies deeper is then the user's own
    for path in sorted(folder.glob("[!._]*")):
        if not path.is_dir():
            yield from [path] if format_of(path.name) else []
        elif not (is_output or path.is_symlink()):
            yield from _below(path)


def _fetched(url: str, folder: Path) -> Iterator[Path]:
    files, path = file_system(url)
    folder.mkdir()
    with reaching(url):
        if url.startswith("http") or files.isfile(path):
            paths = [path]
        elif files.isdir(path):
            below = files.find(path)
            paths = [each for each in below if "/." not in each[len(path) :] and format_of(each)]
        else:
            paths = [each for each in files.glob(path) if format_of(each)]
        for number, each in enumerate(sorted(paths)):
            copy = folder / f"{number}-{each.partition('?')[0].rpartition('/')[2]}"
            files.get_file(each, str(copy))
            yield copy
