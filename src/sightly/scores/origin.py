"""What is kept beside a score file about the run that wrote it: the model, and the folder."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from sightly.errors import SightlyError
from sightly.files import cache_folder, replacing
from sightly.names import is_url
from sightly.scores.columns import Format

if TYPE_CHECKING:
    from sightly.scoring.scorer import Scorer

FORMAT_VERSION = 1
SAMPLES = 64  # paths that are looked for, to tell which folder they start from
_FILE = "run.json"


class Judge(msgspec.Struct, frozen=True):
    """All that decides a picture's row."""

    fingerprint: str
    precision: str
    further_outputs: tuple[str, ...]

    @classmethod
    def of(cls, scorer: "Scorer") -> "Judge":
        return cls(scorer.model.fingerprint, scorer.precision, tuple(scorer.further_outputs))


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    model: str  # as the user named it
    judge: Judge
    format: Format
    # The working directory, which relative paths start from, as file-system bytes.
    directory: bytes
    directory_from_state: bytes

    @classmethod
    def here(cls, state: Path, model: str, judge: Judge, format: Format) -> "Origin":
        directory = Path.cwd()
        shares_drive = directory.drive == state.drive
        return cls(
            model=os.fsencode(model).decode(errors="replace"),
            judge=judge,
            format=format,
            directory=os.fsencode(directory),
            directory_from_state=os.fsencode(
                os.path.relpath(directory, state) if shares_drive else directory
            ),
        )

    def save(self, state: Path) -> None:
        with replacing(state / _FILE) as partial:
            partial.write_bytes(msgspec.json.encode(self))


class _Versioned(msgspec.Struct):
    format_version: int


def state_folder(output: str, is_folder: bool) -> Path:
    if is_url(output):
        return (
            cache_folder("runs") / hashlib.sha256(os.fsencode(output.rstrip("/"))).hexdigest()[:32]
        )
    path = Path(output).resolve()
    return path / ".sightly" if is_folder else path.with_name(f".{path.name}.sightly")


def load_origin(state: Path) -> Origin | None:
    try:
        content = (state / _FILE).read_bytes()
        if msgspec.json.decode(content, type=_Versioned).format_version > FORMAT_VERSION:
            raise SightlyError(f"{state} was written by a later release of Sightly; upgrade")
        return msgspec.json.decode(content, type=Origin)
    except (FileNotFoundError, PermissionError, msgspec.DecodeError):
        return None


def forget_origin(state: Path) -> None:
    (state / _FILE).unlink(missing_ok=True)


def base_directory(state: Path, origin: Origin | None, samples: Sequence[str]) -> Path:
    """The folder that a score file's relative paths, such as `samples`, start from.

    It is where the run started, unless the pictures are no longer there: the score file may have
    been moved with them, or without.
    """
    candidates = [Path.cwd(), state.parent]
    if origin:
        moved_along = (state / os.fsdecode(origin.directory_from_state)).resolve()
        candidates[:0] = [moved_along, Path(os.fsdecode(origin.directory))]
    files = {*samples, *(name.rpartition("#")[0] for name in samples)} - {""}  # a row's shard

    def found_in(base: Path) -> bool:
        return any(os.path.lexists(base / name) for name in files if not Path(name).is_absolute())

    return next(filter(found_in, candidates), candidates[0])
