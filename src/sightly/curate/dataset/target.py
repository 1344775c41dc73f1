"""The folder of a data set, here or in object storage. Each file appears whole or not at all."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from filelock import FileLock, Timeout

from sightly.errors import SightlyError
from sightly.names import is_url
from sightly.sources.storage import Folder

_MARK = ".sightly-selection"


class DatasetTarget:
    def __init__(self, path: str, staging: Path) -> None:
        self._folder, self._staging = Folder(path), staging
        self._local = None if is_url(path) else Path(path)

    def holds(self, name: str) -> bool:
        return self._folder.holds(name)

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        staged = self._staging / secrets.token_hex(8)
        try:
            with staged.open("wb", buffering=1 << 18) as file:
                yield file
            if self._local and "/" in name:
                (self._local / name).parent.mkdir(parents=True, exist_ok=True)
            self._folder.put(staged, name)
        finally:
            staged.unlink(missing_ok=True)


@contextmanager
def open_target(path: str, selection: str) -> Iterator[DatasetTarget]:
    """Claim a new folder, or one that holds a part of the same `selection`."""
    folder, earlier = Folder(path), None
    if folder.holds(_MARK):
        with folder.open(_MARK) as file:
            earlier = file.read(100).decode(errors="replace")
    if folder.names() and earlier != selection:
        holds = "another selection" if earlier else "other files"
        raise SightlyError(f"{path} holds {holds}; choose a new or empty folder")
    with ExitStack() as stack:
        if is_url(path):
            staging = Path(stack.enter_context(TemporaryDirectory()))
        else:
            (staging := Path(path, ".sightly-unfinished")).mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(staging / "lock", blocking=False))
            except Timeout:
                raise SightlyError(f"another run is writing {path}") from None
            stack.callback(shutil.rmtree, staging, ignore_errors=True)
        target = DatasetTarget(path, staging)
        with target.writing(_MARK) as file:
            file.write(selection.encode())
        yield target
