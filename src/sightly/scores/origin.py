"""What is kept beside a score file about the run that wrote it: the model, and the folder."""

import hashlib
import os
from pathlib import Path

import msgspec

from sightly.errors import SightlyError
from sightly.files import cache_folder, replacing
from sightly.names import is_url
from sightly.scores.columns import Format
from sightly.sources.shares import Share

FORMAT_VERSION = 2
LEDGER = "ledger.sqlite"
ORIGIN = "run.json"


class ScorerIdentity(msgspec.Struct, frozen=True):
    """All that decides a picture's row."""

    fingerprint: str
    precision: str
    further_outputs: tuple[str, ...]
    # For int8: the version of its arithmetic, which was 4 for format 1, and its ranges' digest.
    quantiser: int = 4
    calibration: str | None = None


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    model: str  # as the user named it
    scorer: ScorerIdentity = msgspec.field(name="judge")
    format: Format
    # The folder that relative paths start from, as file-system bytes.
    directory: bytes
    directory_from_state: bytes

    @classmethod
    def of(
        cls, state: Path, directory: Path, model: str, scorer: ScorerIdentity, format: Format
    ) -> "Origin":
        shares_drive = directory.drive == state.drive
        return cls(
            model=os.fsencode(model).decode(errors="replace"),
            scorer=scorer,
            format=format,
            directory=os.fsencode(directory),
            directory_from_state=os.fsencode(
                os.path.relpath(directory, state) if shares_drive else directory
            ),
        )

    def save(self, state: Path) -> None:
        with replacing(state / ORIGIN) as partial:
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


def shares_in(state: Path) -> list[Share]:
    """Those of `--part` that keep their records below an output folder's `state`."""
    return sorted(filter(None, (Share.of_label(each.name) for each in state.glob("part-*"))))


def load_origin(state: Path) -> Origin | None:
    try:
        content = (state / ORIGIN).read_bytes()
        if msgspec.json.decode(content, type=_Versioned).format_version > FORMAT_VERSION:
            raise SightlyError(f"{state} was written by a later release of Sightly; upgrade")
        return msgspec.json.decode(content, type=Origin)
    except (FileNotFoundError, PermissionError, msgspec.DecodeError):
        return None


def forget_origin(state: Path) -> None:
    (state / ORIGIN).unlink(missing_ok=True)
