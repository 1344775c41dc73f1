"""`sightly export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sightly.cli.options import EncoderOption, ModelOption, OverwriteOption


def export(
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL.onnx", help="The file.")],
    model: ModelOption = "default",
    encoder: EncoderOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a model as one self-contained ONNX file."""
    from sightly.export.single_file import export_model
    from sightly.models.folder import load_model

    export_model(load_model(model), output, encoder, overwrite=overwrite)
