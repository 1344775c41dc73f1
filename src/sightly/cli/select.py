"""`sightly select`"""

import csv
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from sightly.cli.score_file_options import ByOption, ColumnOption, ManyScoresArgument, RemoteOption
from sightly.errors import ImageError, SightlyError

if TYPE_CHECKING:
    from sightly.curate.conditions import Criteria
    from sightly.curate.select import Selection
    from sightly.curate.shots import Failures
    from sightly.scores.read import ScoreFile
    from sightly.sources.inputs import Columns


def select(
    scores: ManyScoresArgument,
    top: Annotated[
        str | None, Option(metavar="N|N%", help="The best N shots, or the best share.")
    ] = None,
    min_score: Annotated[
        float | None, Option(metavar="S", help="Every shot that scores S or more.")
    ] = None,
    at_least: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Only shots with this much, such as width=512."),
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
    dataset: Annotated[
        str | None,
        Option(metavar="OUT/", help="Write the picks as a data set, in the form they came in."),
    ] = None,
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
    """List, copy or link the best pictures, or write them as a data set."""
    if top is None and min_score is None and not at_least:
        raise SightlyError("say what to select: --top N, --top N%, --min-score S or --at-least")
    if sum(map(bool, (copy_to, link_to, dataset))) > 1:
        raise SightlyError("give only one of --copy-to, --link-to and --dataset")
    if write_stars and not copy_to:
        raise SightlyError("--write-stars changes copies only, so it needs --copy-to")
    distinct = distinct or likeness is not None
    if passed_over and not distinct:
        raise SightlyError("--passed-over needs --distinct")

    from sightly.cli.counting import status_line
    from sightly.cli.left_out import tell_left_out
    from sightly.curate.conditions import Criteria, shots_that_meet
    from sightly.curate.gather import files_of, gather
    from sightly.curate.rated import open_ratings
    from sightly.curate.select import best_shots, distinct_shots, eligible_shots
    from sightly.curate.shots import rank_shots
    from sightly.curate.stars import stars_for_copies
    from sightly.names import printable
    from sightly.scores.find import found_score_files
    from sightly.scores.pictures import Pictures
    from sightly.scores.read import each_score_file, open_scores
    from sightly.sources.inputs import Columns

    columns = Columns(image_column, key_column)
    criteria = Criteria(top, min_score, by, at_least or ())
    ratings = open_ratings(Path(scores[0])) if len(scores) == 1 else None
    if dataset and not (distinct or ratings):
        with found_score_files(scores) as found:
            raise _write(lambda: each_score_file(found), criteria, dataset, remote, columns, [])
    table, records = whole_file = ratings or open_scores(*scores)
    pictures = Pictures(records, remote, columns)
    ranked = rank_shots(table, by, pictures)
    allowed = shots_that_meet(ranked, table, criteria.at_least)
    eligible, count = eligible_shots(allowed, top, min_score, len(ranked))
    if distinct:
        with status_line() as tell:
            selection = distinct_shots(allowed, count, pictures, min_score, likeness, tell)
    else:
        selection = best_shots(eligible, count, pictures)
    folder, shots = copy_to or link_to, selection.with_brackets
    if dataset:
        chosen = Criteria(by=by, only={picture for shot in shots for picture in shot.pictures})
        raise _write(lambda: [whole_file], chosen, dataset, remote, columns, selection.failures)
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


def _write(
    score_files: "Callable[[], Iterable[ScoreFile]]",
    criteria: "Criteria",
    output: str,
    remote: bool,
    columns: "Columns",
    failures: "Failures",
) -> typer.Exit:
    from sightly.cli.counting import status_line
    from sightly.cli.left_out import tell_left_out
    from sightly.curate.dataset.export import write_dataset
    from sightly.names import printable

    with status_line() as tell:
        written = write_dataset(
            score_files, criteria, output, remote=remote, columns=columns, on_progress=tell
        )
    notes = tell_left_out(failures := failures + written.failures)
    lowest = "" if written.lowest is None else f", down to {criteria.by} {written.lowest:.2f}"
    counts = f"{written.samples:,} of {written.candidates:,} pictures"
    typer.echo(f"{printable(output)} holds {counts}{lowest}{notes}.", err=True)
    return typer.Exit(1 if failures else 0)


def _list_passed_over(selection: "Selection") -> None:
    from sightly.names import cell_of

    copies = [(copy, shot, "copy") for shot in selection.shots for copy in shot.copies]
    rows = csv.writer(sys.stdout, lineterminator="\n")
    rows.writerow(["path", "kept", "reason"])
    for shot, kept, reason in [*selection.passed_over, *copies]:
        rows.writerow([cell_of(shot.files[0]), cell_of(kept.files[0]), reason])
