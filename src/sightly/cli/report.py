from pathlib import Path
from typing import Annotated

from typer import Exit, Option, echo

from sightly.cli.options import OverwriteOption
from sightly.cli.score_file_options import (
    BurstsOption,
    ColumnOption,
    ManyScoresArgument,
    RemoteOption,
)


def report(
    scores: ManyScoresArgument,
    output: Annotated[
        Path, Option("-o", "--output", metavar="REPORT.html", help="The page to write.")
    ] = Path("report.html"),
    max_pictures: Annotated[
        int, Option(min=1, max=10_000, help="Above this many, sample each score band.")
    ] = 3000,
    thumbnails: Annotated[bool, Option(help="Read the pictures to show them.")] = True,
    bursts: BurstsOption = True,
    remote: RemoteOption = False,
    image_column: ColumnOption = None,
    key_column: ColumnOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Make a page to browse scores, choose a threshold and rate pictures."""
    from sightly.cli.counting import status_line
    from sightly.cli.left_out import tell_left_out
    from sightly.names import printable
    from sightly.pages.report import write_report
    from sightly.sources.inputs import Columns

    with status_line() as tell:
        summary = write_report(
            scores,
            output,
            most_pictures=max_pictures,
            thumbnails=thumbnails,
            bursts=bursts,
            remote=remote,
            columns=Columns(image_column, key_column),
            overwrite=overwrite,
            on_progress=tell,
        )
    left_out = tell_left_out(summary.left_out)
    sample = f"a sample of {summary.shown:,} of " if summary.shown < summary.scored else ""
    echo(
        f"Wrote {printable(str(output))}: {sample}{summary.scored:,} scored pictures, "
        f"and {summary.failed - len(summary.left_out):,} that failed{left_out}.",
        err=True,
    )
    if summary.unreadable:
        path, cause = next(iter(summary.unreadable.items()))
        first = printable(f"{path}: {cause}")
        echo(f"No thumbnail for {len(summary.unreadable):,} of them, such as {first}", err=True)
    raise Exit(1 if summary.unreadable or summary.left_out else 0)
