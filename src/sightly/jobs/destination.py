"""Opens what `-o` names, for one run at a time."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sightly.errors import SightlyError
from sightly.jobs.output import Destination, Output
from sightly.jobs.parts import Parts
from sightly.jobs.single_file import SingleFile
from sightly.scores.columns import Format, format_of


@contextmanager
def open_output(
    path: str, format: Format | None, *, resume: bool, overwrite: bool
) -> Iterator[Output]:
    """Claim `path` for this run. Nothing in it changes before `Output.begin`."""
    destination = _destination(path, format)
    output = (Parts if destination.is_folder else SingleFile)(destination)
    state = output.state
    if not state.exists():
        output.check(resume, overwrite)  # so that a refusal leaves nothing behind
    state.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(state / "lock", blocking=False))
        except Timeout:
            raise SightlyError(f"another run is writing {destination.path}") from None
        stack.callback(output.close)
        output.check(resume, overwrite)
        yield output


def _destination(path: str, format: Format | None) -> Destination:
    by_name = format_of(path)
    if path.endswith(("/", os.sep)) or Path(path).is_dir() or not Path(path).suffix:
        if Path(path).exists() and not Path(path).is_dir():
            raise SightlyError(f"{path} is no folder, nor a .csv, .jsonl or .parquet file")
        return Destination(path, format or "parquet", is_folder=True)
    if by_name is None:
        raise SightlyError(f"{path} must end in .csv, .jsonl or .parquet, or in / for a folder")
    if format not in (None, by_name):
        raise SightlyError(f"{path} cannot be written with --format {format}")
    return Destination(path, by_name, is_folder=False)
