"""Tells which pictures a command had to leave out."""

from collections.abc import Sequence

import typer

from sightly.names import printable
from sightly.scores.pictures import StalePictureError

_SHOWN = 20


def tell_left_out(failures: Sequence[tuple[str, Exception]]) -> str:
    """Name them on standard error, and return their counts for the end of a summary."""
    for path, cause in failures[:_SHOWN]:
        typer.echo(printable(f"{path}: {cause}"), err=True)
    if len(failures) > _SHOWN:
        typer.echo(f"and {len(failures) - _SHOWN:,} more", err=True)
    stale = sum(isinstance(cause, StalePictureError) for _, cause in failures)
    counts = {"left out as gone or changed": stale, "failed": len(failures) - stale}
    return "".join(f"; {name}: {count:,}" for name, count in counts.items() if count)
