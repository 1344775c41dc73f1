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
from sightly.cli.options import (
    DeviceOption,
    EncoderOption,
    OverwriteOption,
    PrecisionOption,
)


def evaluate(
    labels: LabelsArgument,
    images: ImagesOption = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME|DIR", help="default, fast, a folder or OWNER/NAME. Can be repeated."),
    ] = None,
    scores: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A table of any predictor's scores. Can be repeated."),
    ] = None,
    image_column: ImageColumnOption = None,
    score_column: ScoreColumnOption = None,
    predictions: Annotated[
        Path | None, Option(metavar="OUT.csv", help="Write each image's rating and predictions.")
    ] = None,
    output: Annotated[
        str, Option(metavar="NAME", help="The model's output to measure, such as quality.")
    ] = "score",
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    plot: Annotated[Path | None, Option(metavar="OUT.png", help="Draw a scatter plot.")] = None,
    threshold: Annotated[
        float | None, Option(help="For accuracy. Else 5 on a scale from 1 to 10, or its middle.")
    ] = None,
    scale: ScaleOption = None,
    group: GroupOption = None,
    rater: RaterOption = None,
    attribute: AttributeOption = None,
    split: SplitOption = None,
    test_list: TestListOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    encoder: EncoderOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Measure how well models or tables of scores predict a set of ratings."""
    from sightly.cli.counting import counting
    from sightly.evaluation import evaluator
    from sightly.evaluation.summary import as_json, as_text
    from sightly.ratings.scales import parse_scale

    evaluation = evaluator.evaluate(
        labels,
        model or (),
        scores=scores or (),
        output=output,
        images=images,
        image_column=image_column,
        score_column=score_column,
        scale=None if scale is None else parse_scale(scale),
        group=group,
        rater=rater,
        attributes=attribute or (),
        split=split,
        test_list=test_list,
        threshold=threshold,
        plot=plot,
        predictions=predictions,
        overwrite=overwrite,
        device=device,
        precision=precision,
        encoder=encoder,
        progress=counting,
    )
    echo(as_json(evaluation) if json else as_text(evaluation))
    if evaluation.failures:
        echo(f"{len(evaluation.failures):,} of the images could not be scored.", err=True)
        raise Exit(1)
