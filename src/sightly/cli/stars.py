"""`sightly stars`"""

from collections import Counter
from typing import Annotated, Literal

import typer
from typer import Option

from sightly.cli.score_file_options import BurstsOption, ByOption, ScoresArgument


def stars(
    scores: ScoresArgument,
    program: Annotated[
        Literal["any", "lightroom", "darktable", "digikam"],
        Option("--for", case_sensitive=False, help="Name new sidecars as this program expects."),
    ] = "any",
    thresholds: Annotated[
        str | None,
        Option(
            metavar="A,B,C,D",
            help="The lowest scores for 2, 3, 4 and 5 stars. Without it, stars go by rank.",
        ),
    ] = None,
    by: ByOption = "score",
    bursts: BurstsOption = True,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Let a report's ratings replace other stars of yours.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", "-n", help="Show what would be written, and write nothing.")
    ] = False,
) -> None:
    """Write star ratings to XMP sidecars. Your own ratings are kept."""
    from sightly.cli.counting import status_line
    from sightly.cli.left_out import tell_left_out
    from sightly.curate.bursts import judged_bursts
    from sightly.curate.rated import open_ratings
    from sightly.curate.shots import present_shots, rank_shots
    from sightly.curate.stars import (
        Owner,
        StarState,
        lightroom_reads_sidecar,
        parse_thresholds,
        star_shots,
        stars_in_bursts,
    )
    from sightly.errors import SightlyError
    from sightly.names import printable
    from sightly.scores.pictures import Pictures
    from sightly.scores.read import open_scores

    limits = None if thresholds is None else parse_thresholds(thresholds)
    ratings = open_ratings(scores)
    if thresholds if ratings else overwrite:
        raise SightlyError("--thresholds is for a score file, --overwrite for a report's ratings")
    table, records = ratings or open_scores(scores)
    pictures = Pictures(records)
    shots, left_out = present_shots(rank_shots(table, by, pictures), pictures)
    owner: Owner = "user, overwriting" if overwrite else "user" if ratings else "sightly"
    if ratings:
        given = [round(shot.score) for shot in shots]
    else:
        with status_line() as tell:
            found = judged_bursts(shots, pictures, tell) if bursts else []
        given = stars_in_bursts(shots, found, limits)
    counts: Counter[StarState] = Counter()
    unseen_by_lightroom = 0
    for each in star_shots(shots, given, owner=owner, program=program, dry_run=dry_run):
        counts[each.status] += 1
        unseen_by_lightroom += bool(each.sidecars) and not lightroom_reads_sidecar(each.shot)
        for sidecar in each.sidecars:
            typer.echo(f"{each.stars}\t{printable(str(sidecar))}")
        if each.status is StarState.FAILED:
            typer.echo(printable(f"{each.shot.files[0]}: {each.cause}"), err=True)

    starred = counts.pop(StarState.WRITTEN, 0)
    notes = "".join(f"; {status.value}: {count:,}" for status, count in counts.items())
    notes += tell_left_out(left_out)
    verb = "Would star" if dry_run else "Starred"
    typer.echo(f"{verb} {starred:,} of {counts.total() + starred:,} shots{notes}.", err=True)
    if unseen_by_lightroom and program in ("any", "lightroom"):
        typer.echo(
            f"Lightroom will not show {unseen_by_lightroom:,} of them: "
            "it reads sidecars for camera RAW only, not for JPEG, HEIC, TIFF or DNG. "
            "`sightly select --copy-to DIR --write-stars` makes copies that it can read.",
            err=True,
        )
    raise typer.Exit(1 if counts[StarState.FAILED] or left_out else 0)
