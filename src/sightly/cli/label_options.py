"""The arguments with which `train` and `evaluate` read labels."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, echo

if TYPE_CHECKING:
    from sightly.ratings.table import Ratings

LabelsArgument = Annotated[
    Path, Argument(metavar="LABELS", help="A label file, or a folder of photos with XMP stars.")
]
ImagesOption = Annotated[
    Path | None,
    Option("--images", metavar="DIR", help="Where the images are, if not beside the labels."),
]
ImageColumnOption = Annotated[
    str | None, Option("--image-column", metavar="NAME", help="The column that names the images.")
]
ScoreColumnOption = Annotated[
    str | None, Option("--score-column", metavar="NAME", help="The column of scores.")
]
ScaleOption = Annotated[
    str | None,
    Option("--scale", metavar="LOW-HIGH", help="The ratings' scale, as in 1-5. Else inferred."),
]
GroupOption = Annotated[
    str | None,
    Option("--group", metavar="COLUMN", help="Images with the same value here belong together."),
]
RaterOption = Annotated[
    str | None,
    Option("--rater", metavar="NAME", help="Use one person's ratings, by the column 'rater'."),
]
AttributeOption = Annotated[
    list[str] | None,
    Option(
        "--attribute",
        metavar="NAME",
        help="Also read this column; 'all' for PARA's or AADB's attributes. Can be repeated.",
    ),
]
SplitOption = Annotated[
    Literal["train", "validation", "test", "all"] | None,
    Option("--split", help="Which part to use, where the labels have several."),
]
TestListOption = Annotated[
    Path | None,
    Option("--test-list", metavar="FILE", help="The test images' ids or names, one a line."),
]


def read_labels(
    labels: Path, images: Path | None, *, scale: str | None = None, **choices: Any
) -> "Ratings":
    """`read_ratings` with the scale as it was typed, and its notes on standard error."""
    from sightly.ratings.read import read_ratings
    from sightly.ratings.scales import parse_scale

    stated = None if scale is None else parse_scale(scale)
    ratings = read_ratings(labels, images, scale=stated, **choices)
    for note in ratings.notes:
        echo(note, err=True)
    return ratings
