"""What `-o` names, and whether a run may write there."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from sightly.errors import SightlyError
from sightly.names import is_url
from sightly.scores.columns import Format, format_of
from sightly.scores.origin import LEDGER, ORIGIN, Origin, load_origin, state_folder
from sightly.sources.shares import Share
from sightly.sources.storage import Folder


@dataclass(frozen=True)
class Target:
    path: str
    format: Format
    is_folder: bool
    share: Share | None = None  # of a folder that several runs write

    @classmethod
    def named(cls, path: str, format: Format | None, share: Share | None = None) -> "Target":
        by_name = format_of(path)
        if path.endswith(("/", os.sep)) or Path(path).is_dir() or not Path(path).suffix:
            if Path(path).exists() and not Path(path).is_dir():
                raise SightlyError(f"{path} is no folder, nor a .csv, .jsonl or .parquet file")
            return cls(path, format or "parquet", is_folder=True, share=share)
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
        return state_folder(self.path, self.is_folder) / (self.share.label if self.share else "")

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
        files = self.folder.names() if self.is_folder else set()
        shares = self._shares() if self.is_folder else []
        if files and origin is None and not shares:
            raise SightlyError(
                f"{self.path} holds files that Sightly has no record of writing, "
                f"such as {min(files)}; choose a new or empty folder"
            )
        exists = bool(files and origin) if self.is_folder else self.folder.holds(self.file_name)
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

    @cached_property
    def records(self) -> Folder:
        return Folder(f"{self.local or self.path.rstrip('/')}/.sightly")

    def _shares(self) -> list[Share]:
        """The parts that have begun here. They must divide the inputs as this run does."""
        names = self.records.names()
        shares = list(filter(None, map(Share.of_label, names)))
        earlier = {share.parts for share in shares} | ({0} if LEDGER in names else set())
        if others := earlier - {self.share.parts if self.share else 0}:
            how = f"with --part I/{max(others)}" if max(others) else "without --part"
            raise SightlyError(f"{self.path} was begun {how}; go on so, or choose another folder")
        return shares

    def other_parts(self) -> Iterator[Origin]:
        """The origin of a few of the other parts that write here."""
        for share in [share for share in self._shares() if share != self.share][:3]:
            with suppress(FileNotFoundError), self.records.open(f"{share.label}/{ORIGIN}") as file:
                yield msgspec.json.decode(file.read(), type=Origin)
