"""`sightly train`"""

import os
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, echo

from sightly.cli.label_options import (
    AttributeOption,
    GroupOption,
    ImageColumnOption,
    ImagesOption,
    LabelsArgument,
    RaterOption,
    ScaleOption,
    ScoreColumnOption,
    SplitOption,
    TestListOption,
)
from sightly.cli.options import DeviceOption, EncoderOption, OverwriteOption

FromOption = Annotated[
    str | None, Option("--from", metavar="MODEL", help="Adapt default, fast, or a model folder.")
]
RecipeOption = Annotated[
    str | None,
    Option(
        "--recipe",
        metavar="NAME|FILE.toml",
        help="small (the default), adapt (the default with --from), paper, or a file.",
    ),
]
SetOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change the recipe, as in training.epochs=20."),
]
CacheOption = Annotated[bool, Option("--cache/--no-cache", help="Keep encoded pictures on disk.")]
ThreadsOption = Annotated[
    int | None, Option("--threads", min=1, metavar="N", help="Use this many cores. Else all.")
]


def train(
    labels: LabelsArgument,
    output: Annotated[
        Path, Option("-o", "--output", metavar="MODEL_DIR", help="The model folder to write.")
    ],
    images: ImagesOption = None,
    start: FromOption = None,
    recipe: RecipeOption = None,
    changes: SetOption = None,
    image_column: ImageColumnOption = None,
    score_column: ScoreColumnOption = None,
    scale: ScaleOption = None,
    group: GroupOption = None,
    rater: RaterOption = None,
    attribute: AttributeOption = None,
    split: SplitOption = None,
    test_list: TestListOption = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the unfinished run in MODEL_DIR, if any.")
    ] = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    encoder: EncoderOption = None,
    cache: CacheOption = True,
    threads: ThreadsOption = None,
) -> None:
    """Train a model on rated pictures, or adapt one to them."""
    from sightly.cli.counting import counting
    from sightly.ratings.scales import parse_scale
    from sightly.training import trainer
    from sightly.training.tokens import unwatched

    is_main, is_alone = os.environ.get("RANK", "0") == "0", os.environ.get("WORLD_SIZE", "1") == "1"
    try:
        result = trainer.train(
            labels,
            output,
            start=start,
            recipe=recipe,
            changes=changes or (),
            images=images,
            image_column=image_column,
            score_column=score_column,
            scale=None if scale is None else parse_scale(scale),
            group=group,
            rater=rater,
            attributes=attribute or (),
            split=split,
            test_list=test_list,
            resume=resume,
            overwrite=overwrite,
            device=device,
            threads=threads,
            encoder=encoder,
            cache=cache,
            progress=counting if is_main else unwatched,
        )
    except KeyboardInterrupt:
        echo("sightly: interrupted; add --resume to go on", err=True)
        raise Exit(130) from None
    if is_main and result.validation is not None:
        echo(result.validation)
    # A launcher takes any status but 0 for a crash, and stops or restarts the other processes.
    raise Exit(1 if result.failures and is_alone else 0)
