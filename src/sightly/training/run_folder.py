"""The folder that a model is trained into. An old model stays until the new one is whole, and a
file that Sightly did not write, or that was edited since, is never replaced."""

import json
import logging
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from sightly.errors import SightlyError
from sightly.files import replacing
from sightly.images.digest import content_digest
from sightly.models import folder as files
from sightly.models.folder import MANIFEST

log = logging.getLogger(__name__)

WORK = "sightly-unfinished"
FINGERPRINT, LOCK, REPLACING = "fingerprint", "lock", "replacing"
RECIPE, CURVES, LEFT_OUT, CARD = "recipe.toml", "curves.csv", "left-out.csv", "README.md"
MODEL_FILES = {
    *(MANIFEST, files.HEAD_WEIGHTS, files.HEAD_GRAPH, files.ENCODER_GRAPH),
    *(files.CALIBRATION, files.ADAPTER, files.TRAINING_IMAGES, files.ENCODER_WEIGHTS),
}


class RunFolder:
    def __init__(self, folder: Path, *, overwrite: bool = False, resume: bool = False) -> None:
        self.folder, self.work = folder, folder / WORK
        self.staged = self.work / "model"
        self._overwrite, self._resume = overwrite, resume
        self._lock = FileLock(self.work / LOCK, timeout=0)

    def check(self) -> None:
        """Raise unless a model may be written here."""
        if self.folder.exists() and not self.folder.is_dir():
            raise SightlyError(f"{self.folder} is a file, and a model is a folder")
        self._check_names()
        if self._overwrite:
            return
        if (self.folder / MANIFEST).exists():
            raise SightlyError(f"{self.folder} already holds a model; --overwrite replaces it")
        if self._has_run():
            if not self._resume:
                raise SightlyError(
                    f"{self.folder} holds an unfinished run: --resume goes on with it, "
                    "and --overwrite starts afresh"
                )
        elif any(path != self.work for path in self.folder.glob("*")):
            raise SightlyError(
                f"{self.folder} is not empty; name a new folder, or add --overwrite to put the "
                "model beside what is there"
            )

    def begin(self, fingerprint: str) -> bool:
        """Claim the folder for the run that `fingerprint` names. Return whether it is resumed."""
        self.work.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise SightlyError(f"another run is training into {self.folder}") from None
        self.check()  # again, since encoding may have taken hours
        if self._resume and self._has_run():
            if (self.work / FINGERPRINT).read_text() != fingerprint:
                raise SightlyError(
                    f"the unfinished run in {self.folder} had other pictures, labels or settings; "
                    "repeat its command, or start afresh with --overwrite and no --resume"
                )
            return True
        for checkpoint in self._checkpoints():
            checkpoint.unlink()
        with replacing(self.work / FINGERPRINT) as partial:
            partial.write_text(fingerprint)
        return False

    def stage(self, records: Mapping[str, bytes]) -> dict[str, str]:
        """Begin the new model with the files that tell of its training. Return their digests, for
        its manifest's `trained_on["files"]`."""
        shutil.rmtree(self.staged, ignore_errors=True)
        self.staged.mkdir()
        replaceable, digests = self._replaceable(), {}
        for usual, content in records.items():
            name = usual
            while name not in replaceable and os.path.lexists(self.folder / name):
                name = f"sightly-{name}"
            if name != usual:
                log.warning(f"{self.folder / usual} is yours, so the model's own is {name}.")
            (self.staged / name).write_bytes(content)
            digests[name] = _digest(self.staged / name)
        return digests

    def publish(self) -> None:
        """Move the staged model in. Without its manifest, a folder is never taken for a model."""
        self._check_names()
        old = self._replaceable()
        new = sorted(self.staged.iterdir(), key=lambda file: file.name == MANIFEST)
        with replacing(self.work / REPLACING) as partial:  # for a run that is killed in between
            known = [*(self.folder / name for name in old), *new]
            digests = [(file.name, _digest(file)) for file in known if file.is_file()]
            partial.write_text(json.dumps(digests))
        for name in sorted(old, key=lambda name: name != MANIFEST):
            (self.folder / name).unlink(missing_ok=True)
        for file in new:
            file.replace(self.folder / file.name)
        self.release()
        scratch = (self.work / name for name in (CURVES, FINGERPRINT, REPLACING, LOCK))
        for file in (*self._checkpoints(), *self.work.glob(".*.partial"), *scratch):
            file.unlink(missing_ok=True)
        self.staged.rmdir()
        with suppress(OSError):  # it holds something of the user's
            self.work.rmdir()

    def release(self) -> None:
        self._lock.release()

    def _check_names(self) -> None:
        for name in sorted(MODEL_FILES - self._replaceable()):
            if os.path.lexists(self.folder / name):
                raise SightlyError(
                    f"{self.folder / name} is not part of a Sightly model, and a model needs its "
                    "name; choose another folder"
                )

    def _checkpoints(self) -> list[Path]:
        return [*self.work.glob("hold-out-*.safetensors"), *self.work.glob("all.safetensors")]

    def _has_run(self) -> bool:
        """One that stopped before its first checkpoint has nothing to lose."""
        begun = self._checkpoints() or (self.work / REPLACING).exists()
        return (self.work / FINGERPRINT).exists() and bool(begun)

    def _replaceable(self) -> set[str]:
        """The files of the model that is here, less those that a person has edited."""
        names, digests = set(), []
        with suppress(FileNotFoundError):
            digests = json.loads((self.work / REPLACING).read_text())
        if manifest := self._manifest():
            encoder, names = manifest["encoder"], set(MODEL_FILES)
            if not encoder.get("adapter"):
                names.remove(files.ADAPTER)
            if encoder.get("source") != files.ENCODER_WEIGHTS:
                names.remove(files.ENCODER_WEIGHTS)
            facts = manifest.get("trained_on", {})
            if "files" in facts:
                digests += facts["files"].items()
            else:
                names |= {n for n in (RECIPE, CURVES, LEFT_OUT) if _as_written(n, self._read(n))}
        own = {path.name for path in self.folder.glob("*") if path.is_file()}
        return names | {
            n for n, digest in digests if n in own and _digest(self.folder / n) == digest
        }

    def _manifest(self) -> dict[str, Any] | None:
        with suppress(msgspec.DecodeError):
            fields = msgspec.json.decode(self._read(MANIFEST), type=dict[str, Any])
            if fields.keys() >= {"format_version", "encoder", "head", "outputs", "reference"}:
                return fields
        return None

    def _read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes() if (self.folder / name).is_file() else b""


def _digest(file: Path) -> str:
    return f"{content_digest(file):016x}"


def _as_written(name: str, content: bytes) -> bool:
    """For a model that lists no digests: whether the file has the very form that training gives."""
    if name == RECIPE:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            tables = msgspec.toml.decode(content)
            whole = "version" in tables and "checkpoint_seconds" in tables.get("training", {})
            return whole and bytes(msgspec.toml.encode(tables)) == content
        return False
    curves = (
        b"fit,epoch,learning_rate,training_loss,validation_loss,validation_srcc,validation_plcc"
    )
    return content.startswith((curves if name == CURVES else b"row,image,cause") + b"\r\n")
