"""Files in object storage, or anywhere else that fsspec reaches."""

import errno
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from sightly.errors import ImageError, SightlyError
from sightly.files import open_regular
from sightly.images.limits import MAX_BYTES, check_file_size
from sightly.names import is_url

Answer = TypeVar("Answer")

REQUESTS_AT_ONCE = 16
OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BUSY, _ABSENT = (429, 500, 502, 503, 504), (404, 410)
_BACKOFF_SECONDS = (0.5, 1, 2, 4, 8)
_READ_AHEAD_BYTES = 8 << 20
# The first that a store reports tells one version of a file from the next.
_VERSION_FIELDS = ("ETag", "etag", "generation", "blob_id", "mtime", "LastModified")


def file_system(url: str) -> tuple[Any, str]:
    """fsspec's file system for `url`, and the path within it."""
    from fsspec.core import url_to_fs

    try:
        return cast(tuple[Any, str], url_to_fs(url))
    except (ImportError, ValueError) as error:
        raise SightlyError(f"cannot reach {url}: {error}") from error


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Each store's client has errors of its own; raise them as OSError."""
    try:
        yield
    except (OSError, SightlyError):
        raise
    except Exception as error:
        raise OSError(f"cannot reach {url}: {str(error) or type(error).__name__}") from error


def open_file(place: str) -> BinaryIO:
    if not is_url(place):
        return open_regular(place, buffering=1 << 20)
    files, path = file_system(place)
    opening = partial(files.open, path, "rb", block_size=_READ_AHEAD_BYTES)
    return cast(BinaryIO, _patiently(place, opening))


def remote_stamp(url: str) -> str:
    """Raises FileNotFoundError only where the store says that there is no such file."""
    files, path = file_system(url)
    return stamp_of(_patiently(url, partial(files.info, path)))


def is_gone(place: str) -> bool:
    """Whether no file is there. An error of the drive or the store proves nothing."""
    try:
        remote_stamp(place) if is_url(place) else Path(place).lstat()
    except (OSError, SightlyError) as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _patiently(url: str, request: Callable[[], Answer]) -> Answer:
    """Backs off while a web server says that it is busy. Object stores' own clients do so too."""
    pauses = iter(_BACKOFF_SECONDS)
    while True:
        try:
            with reaching(url):
                return request()
        except OSError as error:
            # Over HTTP, fsspec calls every failure a missing file, and keeps the true cause.
            cause = error.__cause__
            status = getattr(cause, "status", None)
            if status in _BUSY and (pause := next(pauses, None)):
                time.sleep(pause)
            elif url.startswith("http") and cause and status not in _ABSENT:
                raise OSError(f"cannot reach {url}: {cause}") from None
            else:
                raise


def stamp_of(details: Mapping[str, Any]) -> str:
    version = next((details[name] for name in _VERSION_FIELDS if details.get(name)), "")
    return f"{details.get('size')}:{version}"


def fetch(place: str) -> bytes | ImageError:
    """A picture's bytes, or why there are none."""

    def read() -> bytes:
        with open_file(place) as file:
            check_file_size(getattr(file, "size", None) or 1)
            return file.read(MAX_BYTES + 1) if is_url(place) else file.read()

    try:
        if not is_url(place):
            check_file_size(Path(place).stat().st_size)
        return _patiently(place, read)
    except (OSError, SightlyError) as error:
        return ImageError(cause_of(error))


def cause_of(error: Exception) -> str:
    if isinstance(error, SightlyError):
        return str(error)
    if isinstance(error, FileNotFoundError):
        return "no such file or folder"
    return f"cannot read: {getattr(error, 'strerror', None) or error}"


class Folder:
    """A folder, local or not, whose files appear whole or not at all."""

    def __init__(self, path: str) -> None:
        self._url = path if is_url(path) else None
        self._files: Any
        self._files, self._path = file_system(path) if self._url else (None, path)

    def names(self) -> set[str]:
        """Those of the files that are not hidden."""
        with suppress(FileNotFoundError):
            if not self._url:
                return {file.name for file in Path(self._path).glob("[!.]*")}
            with reaching(self._url):
                self._files.invalidate_cache()
                paths = self._files.ls(self._path, detail=False)
            names = (path.removeprefix(self._path).strip("/") for path in paths)
            return {name for name in names if name[:1] not in ("", ".")}
        return set()

    def holds(self, name: str) -> bool:
        if not self._url:
            return Path(self._path, name).exists()
        with reaching(self._url):
            return bool(self._files.exists(f"{self._path}/{name}"))

    def open(self, name: str) -> BinaryIO:
        return open_file(
            self._files.unstrip_protocol(f"{self._path}/{name}")
            if self._url
            else str(Path(self._path, name))
        )

    def put(self, staged: Path, name: str) -> None:
        if self._url:
            with reaching(self._url):
                self._files.put_file(str(staged), f"{self._path}/{name}")
            return
        with suppress(FileNotFoundError):
            shutil.copymode(Path(self._path, name), staged)
        staged.replace(Path(self._path, name))

    def remove(self, name: str) -> None:
        if not self._url:
            Path(self._path, name).unlink(missing_ok=True)
        elif self.holds(name):
            with reaching(self._url):
                self._files.rm_file(f"{self._path}/{name}")
