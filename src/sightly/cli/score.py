from typing import Annotated, Literal

import typer
from typer import Argument, Option

from sightly.cli.options import (
    DeviceOption,
    EncoderOption,
    ModelOption,
    OverwriteOption,
    PrecisionOption,
)

INTERRUPTED = 130  # as a shell reports Ctrl-C


def score(
    paths: Annotated[
        list[str],
        Argument(
            metavar="PATH...",
            help="Pictures, folders, patterns, tar or Parquet shards, URLs such as s3://..., "
            "or - for a list on standard input.",
        ),
    ],
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            metavar="OUT",
            help="A .csv, .jsonl or .parquet file, or FOLDER/ for one file a shard.",
        ),
    ] = None,
    format: Annotated[
        Literal["csv", "jsonl", "parquet"] | None,
        Option("--format", help="The format of standard output, or of a folder's files."),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Keep OUT's rows; score only what is new or changed.")
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="Resume, and remove the rows of pictures that are gone.")
    ] = False,
    part: Annotated[
        str | None,
        Option(metavar="I/N", help="Score share I, from 0, of N. All may write one FOLDER/."),
    ] = None,
    overwrite: OverwriteOption = False,
    model: ModelOption = "default",
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    encoder: EncoderOption = None,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="Cores to use; on Ray, for each worker.")
    ] = None,
    image_column: Annotated[
        str | None, Option(metavar="NAME", help="The Parquet column that holds the pictures.")
    ] = None,
    key_column: Annotated[
        str | None, Option(metavar="NAME", help="The Parquet column that names them.")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Score on Ray: HOST:PORT, auto or local.")
    ] = None,
    ray_workers: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Workers on Ray; else one for each GPU, or each core."),
    ] = None,
    quiet: Annotated[bool, Option("-q", "--quiet", help="No progress and no summary.")] = False,
) -> None:
    """Score pictures: one row for each, with the cause where one fails."""
    from sightly.cli.terminal import Display, Printer, summary
    from sightly.jobs.engine import Settings
    from sightly.jobs.runner import Job, count_inputs, run
    from sightly.jobs.tally import Tally
    from sightly.scores.origin import ScorerIdentity
    from sightly.sources.inputs import Columns
    from sightly.sources.shares import Share

    columns, output = Columns(image_column, key_column), None if output == "-" else output
    share = None if part is None else Share.parse(part)
    settings = Settings(model, device, precision, encoder, threads, columns)
    job, tally = (
        Job(paths, settings, output, format, resume, overwrite, prune, ray, ray_workers, share),
        Tally(),
    )
    display = Display(tally, quiet, lambda: count_inputs(job))
    printer = Printer(format, display)

    def start(scorer: ScorerIdentity) -> None:
        display.start()
        if not output:
            printer.start(scorer)

    try:
        with display:
            run(job, tally, on_start=start, on_result=(lambda _: None) if output else printer.print)
    except KeyboardInterrupt:
        typer.echo(f"sightly: interrupted{'; add --resume to go on' if output else ''}", err=True)
        raise typer.Exit(INTERRUPTED) from None
    if not quiet:
        typer.echo(summary(tally, output), err=True)
    raise typer.Exit(1 if tally.has_failures else 0)
