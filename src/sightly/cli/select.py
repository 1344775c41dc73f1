"""`sightly select`"""

import csv
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from sightly.cli.score_file_options import ByOption, ColumnOption, RemoteOption, ScoresArgument
from sightly.errors import ImageError, SightlyError

if TYPE_CHECKING:
    from sightly.curate.select import Selection


def select(
    scores: ScoresArgument,
    top: Annotated[
        str | None, Option(metavar="N|N%", help="The best N shots, or the best share.")
    ] = None,
    min_score: Annotated[
        float | None, Option(metavar="S", help="Every shot that scores S or more.")
    ] = None,
    by: ByOption = "score",
    distinct: Annotated[
        bool, Option("--distinct", help="Keep only the best of a burst or of near-duplicates.")
    ] = False,
    likeness: Annotated[
        float | None,
        Option(min=0, max=1, help="How alike near-duplicates are; lower merges more."),
    ] = None,
    passed_over: Annotated[
        bool,
        Option("--passed-over", help="With --distinct, list what lost to each pick, as CSV."),
    ] = False,
    copy_to: Annotated[Path | None, Option(metavar="DIR", help="Copy the picks here.")] = None,
    link_to: Annotated[Path | None, Option(metavar="DIR", help="Link to the picks here.")] = None,
    companions: Annotated[
        bool | None,
        Option(
            help="Add the other half of a RAW+JPEG pair, and sidecars. "
            "Copies and links have them by default."
        ),
    ] = None,
    write_stars: Annotated[
        bool, Option("--write-stars", help="Write the stars into the copies, for Lightroom.")
    ] = False,
    null: Annotated[
        bool, Option("--null", "-0", help="End each path with NUL, for xargs -0.")
    ] = False,
    remote: RemoteOption = False,
    image_column: ColumnOption = None,
    key_column: ColumnOption = None,
) -> None:
    """List, copy or link the best pictures of a score file."""
    if top is None and min_score is None:
        raise SightlyError("say what to select: --top N, --top N% or --min-score S")
    if copy_to and link_to:
        raise SightlyError("give --copy-to or --link-to, not both")
    if write_stars and not copy_to:
        raise SightlyError("--write-stars changes copies only, so it needs --copy-to")
    distinct = distinct or likeness is not None
    if passed_over and not distinct:
        raise SightlyError("--passed-over needs --distinct")

    from sightly.cli.counting import status_line
    from sightly.cli.left_out import tell_left_out
    from sightly.curate.gather import files_of, gather
    from sightly.curate.rated import open_ratings
    from sightly.curate.select import best_shots, distinct_shots, eligible_shots
    from sightly.curate.shots import rank_shots
    from sightly.curate.stars import stars_for_copies
    from sightly.names import printable
    from sightly.scores.pictures import Pictures
    from sightly.scores.read import open_scores
    from sightly.sources.inputs import Columns

    ratings = open_ratings(scores)
    table, records = ratings or open_scores(scores)
    ranked = rank_shots(table, by)
    pictures = Pictures(records, remote, Columns(image_column, key_column))
    eligible, count = eligible_shots(ranked, top, min_score)
    if distinct:
        with status_line() as tell:
            selection = distinct_shots(ranked, count, pictures, min_score, likeness, tell)
    else:
        selection = best_shots(eligible, count, pictures)
    folder, shots = copy_to or link_to, selection.with_brackets
    whole = bool(folder) if companions is None else companions
    picks = [files_of(shot, whole) for shot in shots]
    placed: Iterable[list[str] | ImageError] = ([file.path for file in files] for files in picks)
    if folder:
        stars = stars_for_copies(shots, ranked, bool(ratings)) if write_stars else None
        placed = gather(
            picks, folder, pictures, link=bool(link_to), captions=bool(companions), stars=stars
        )
    failures, delivered, on_terminal = selection.failures, 0, sys.stdout.isatty()
    for (best, *_), files in zip(picks, placed, strict=True):
        if isinstance(files, SightlyError):
            failures.append((best.path, files))
            continue
        if on_terminal or (folder and not null and "\n" in files[0]):
            files = [printable(file) for file in files]
        elif "\n" in files[0] and not null:  # a reader would take it for two other files
            failures.append((files[0], ImageError("its name holds a line break; list it with -0")))
            continue
        for file in () if passed_over else files:
            sys.stdout.buffer.write(os.fsencode(file) + (b"\0" if null else b"\n"))
        delivered += 1
    if passed_over:
        _list_passed_over(selection)
    sys.stdout.flush()

    counts = {
        "near-duplicates passed over": len(selection.passed_over),
        "rejected by you": selection.rejected,
        "rows without a score": table[by].null_count,
    }
    notes = "".join(f"; {name}: {count:,}" for name, count in counts.items() if count)
    notes += tell_left_out(failures)
    lowest = f", down to {by} {selection.shots[-1].score:.2f}" if selection.shots else ""
    typer.echo(f"Selected {delivered:,} of {len(ranked):,} shots{lowest}{notes}.", err=True)
    raise typer.Exit(1 if failures else 0)


def _list_passed_over(selection: "Selection") -> None:
    from sightly.names import cell_of

    copies = [(copy, shot, "copy") for shot in selection.shots for copy in shot.copies]
    rows = csv.writer(sys.stdout, lineterminator="\n")
    rows.writerow(["path", "kept", "reason"])
    for shot, kept, reason in [*selection.passed_over, *copies]:
        rows.writerow([cell_of(shot.files[0]), cell_of(kept.files[0]), reason])
