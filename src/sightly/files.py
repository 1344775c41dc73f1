"""Where Sightly keeps its cache, and how it writes a file without ever leaving half of one."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sightly.errors import SightlyError


def cache_folder(kind: str) -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("SIGHTLY_CACHE") or user_cache / "sightly") / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def open_regular(path: str | os.PathLike[str], buffering: int = -1) -> BinaryIO:
    """Open a file to read. Raises OSError for a pipe or a device, whose end may never come."""
    if not stat.S_ISREG(Path(path).stat().st_mode):
        raise OSError(errno.EINVAL, "it is no regular file")
    return Path(path).open("rb", buffering)


def check_target(target: Path, overwrite: bool, source: Path | None = None) -> None:
    """Raise unless a file made from `source` may be written. Call it before the work."""
    if not target.absolute().parent.is_dir():
        raise SightlyError(f"there is no folder {target.parent} to write {target.name} in")
    if source and source.exists() and target.exists() and target.samefile(source):
        raise SightlyError(f"{target} is the input itself; choose another name")
    if target.exists() and not overwrite:
        raise SightlyError(f"{target} exists; choose another name, or give --overwrite")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `target` only if the block finishes."""
    partial = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
