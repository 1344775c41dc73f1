"""What `-o` names, and whether a run may write there."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sightly.errors import SightlyError
from sightly.names import is_url
from sightly.scores.columns import Format, format_of
from sightly.scores.origin import LEDGER, Origin, load_origin, state_folder
from sightly.sources.storage import Folder


@dataclass(frozen=True)
class Target:
    path: str
    format: Format
    is_folder: bool

    @classmethod
    def named(cls, path: str, format: Format | None) -> "Target":
        by_name = format_of(path)
        if path.endswith(("/", os.sep)) or Path(path).is_dir() or not Path(path).suffix:
            if Path(path).exists() and not Path(path).is_dir():
                raise SightlyError(f"{path} is no folder, nor a .csv, .jsonl or .parquet file")
            return cls(path, format or "parquet", is_folder=True)
        if by_name is None:
            raise SightlyError(f"{path} must end in .csv, .jsonl or .parquet, or in / for a folder")
        if format not in (None, by_name):
            raise SightlyError(f"{path} cannot be written with --format {format}")
        return cls(path, by_name, is_folder=False)

    @cached_property
    def local(self) -> Path | None:
        return None if is_url(self.path) else Path(self.path).resolve()

    @cached_property
    def state(self) -> Path:
        return state_folder(self.path, self.is_folder)

    @cached_property
    def folder(self) -> Folder:
        whole = str(self.local or self.path)
        return Folder(whole if self.is_folder else os.path.split(whole)[0])

    @property
    def file_name(self) -> str:
        return os.path.split(self.local or self.path)[1]

    @property
    def places(self) -> tuple[str, str]:
        """Those that a run writes to, and so does not search."""
        return str(self.local or self.path.rstrip("/")), str(self.state)

    def check(self, resume: bool, overwrite: bool) -> Origin | None:
        """Raise unless a run may begin. Return the origin of the rows that it is to keep."""
        origin = load_origin(self.state) if (self.state / LEDGER).exists() else None
        if self.is_folder and (files := self.folder.names()) and origin is None:
            raise SightlyError(
                f"{self.path} holds files that Sightly has no record of writing, "
                f"such as {min(files)}; choose a new or empty folder"
            )
        exists = bool(files) if self.is_folder else self.folder.holds(self.file_name)
        if exists and not (resume or overwrite):
            raise SightlyError(
                f"{self.path} exists; add --resume to score only what it lacks, "
                "or --overwrite to replace it"
            )
        if exists and resume and origin is None:
            raise SightlyError(
                f"{self.path} cannot be resumed without {self.state}, which says what "
                "scored it; choose another output, or --overwrite"
            )
        return origin if resume and (exists or self.is_folder) else None
