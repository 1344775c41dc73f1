"""`sightly compare`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option, echo

from sightly.cli.label_options import (
    AttributeOption,
    GroupOption,
    ImagesOption,
    LabelsArgument,
    RaterOption,
    ScaleOption,
    TestListOption,
    read_labels,
)
from sightly.cli.options import DeviceOption, EncoderOption
from sightly.cli.train import (
    CacheOption,
    FromOption,
    RecipeOption,
    SetOption,
    ThreadsOption,
)


def compare(
    labels: LabelsArgument,
    variants: Annotated[
        list[str] | None,
        Option(
            "--variant",
            metavar="KEY=VALUE;...|RECIPE",
            help="Changes to the recipe, as in head.queries=4, or another recipe. Can be repeated.",
        ),
    ] = None,
    test: Annotated[
        Path | None,
        Option(metavar="LABELS", help="Test on these; else on LABELS' test part, or on a fifth."),
    ] = None,
    seeds: Annotated[int, Option(min=1, metavar="N", help="Runs of each variant.")] = 3,
    images: ImagesOption = None,
    start: FromOption = None,
    recipe: RecipeOption = None,
    changes: SetOption = None,
    scale: ScaleOption = None,
    group: GroupOption = None,
    rater: RaterOption = None,
    attribute: AttributeOption = None,
    test_list: TestListOption = None,
    as_json: Annotated[bool, Option("--json", help="Print every run's figures as JSON.")] = False,
    device: DeviceOption = "auto",
    encoder: EncoderOption = None,
    cache: CacheOption = True,
    threads: ThreadsOption = None,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="DIR", help="Keep each run's model and checkpoints here."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the runs in DIR.")] = False,
) -> None:
    """Train variants of a recipe with several seeds, and print a table."""
    import msgspec

    from sightly.cli.counting import counting
    from sightly.errors import SightlyError
    from sightly.models.folder import load_model
    from sightly.ratings.table import Ratings
    from sightly.training import comparison
    from sightly.training.preparation import Setting
    from sightly.training.processes import joined
    from sightly.training.tokens import unwatched
    from sightly.training.trainer import require_libraries

    if resume and output is None:
        raise SightlyError("--resume needs the folder of the runs: give -o DIR from the start")
    base = recipe or ("adapt" if start else "small")
    recipes = comparison.load_variants(base, changes or (), variants or ())
    model = load_model(start) if start else None
    for each in recipes.values():
        require_libraries(each, model)

    def read_both() -> tuple[Ratings, Ratings]:
        both: dict[str, Any] = {"scale": scale, "rater": rater, "test_list": test_list}
        training = read_labels(
            labels, images, group=group, outputs=attribute or (), usual_split="train", **both
        )
        tested = read_labels(
            test or labels, images, likely_scale=training.score.scale, usual_split="test", **both
        )
        if test is None and set(tested.images) == set(training.images):
            return comparison.split_off_test(training, setting)
        return training, tested

    with joined(device, threads) as processes:
        setting = Setting(processes, encoder, cache, counting if processes.is_main else unwatched)
        training, tested = processes.from_main(read_both)
        if processes.is_main:
            echo(
                f"Training on {len(training):,} pictures and testing on {len(tested):,}.", err=True
            )
        rows = list(
            comparison.compare(training, tested, recipes, seeds, model, setting, output, resume)
        )
    if processes.is_main:
        echo(msgspec.json.encode(rows) if as_json else comparison.table(rows))
    raise Exit(1 if rows[0].left_out and processes.count == 1 else 0)
