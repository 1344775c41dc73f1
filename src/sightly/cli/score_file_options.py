"""The arguments with which `report`, `select` and `stars` read a score file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ScoresArgument = Annotated[Path, Argument(metavar="SCORES", help="What `sightly score -o` wrote.")]
ManyScoresArgument = Annotated[
    list[str],
    Argument(
        metavar="SCORES...", help="What `sightly score -o` wrote: files, folders, patterns or URLs."
    ),
]
BurstsOption = Annotated[
    bool, Option(help="Read the pictures to find bursts and their best frames.")
]
ByOption = Annotated[str, Option(metavar="COLUMN", help="Go by this column, such as quality.")]
ColumnOption = Annotated[
    str | None, Option(metavar="NAME", help="For Parquet shards: as given to `score`.")
]
RemoteOption = Annotated[
    bool, Option("--remote", help="Fetch pictures and shards that have URLs, where needed.")
]
