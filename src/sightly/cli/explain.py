from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from sightly.cli.options import EncoderOption, ModelOption, OverwriteOption, PrecisionOption


def explain(
    image: Annotated[Path, Argument(metavar="IMAGE", help="The picture to explain.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="OUT.png", help="The figure: .png, .jpg or .webp.")
    ] = Path("explanation.png"),
    layer: Annotated[
        int | None,
        Option(metavar="N", help="Show one cross-attention, from 1, in place of their mean."),
    ] = None,
    model: ModelOption = "default",
    precision: PrecisionOption = "auto",
    encoder: EncoderOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Draw where the model looked in a picture, and the votes that it predicts."""
    from sightly import figures
    from sightly.names import printable
    from sightly.pages.explain import explain as draw
    from sightly.scoring.scorer import Scorer

    figures.check_target(output, overwrite, source=image)
    scorer = Scorer(model, device="cpu", precision=precision, encoder=encoder)
    figures.save(draw(scorer, image, layer), output)
    echo(f"Wrote {printable(str(output))}.", err=True)
