"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

ModelOption = Annotated[
    str, Option("--model", metavar="NAME|DIR", help="default, fast, a folder or OWNER/NAME.")
]
DeviceOption = Annotated[str, Option("--device", help="auto, cpu, cuda, cuda:N or mps.")]
PrecisionOption = Annotated[
    str, Option("--precision", help="auto, int8 (CPU), fp32, fp16 or bf16.")
]
EncoderOption = Annotated[
    Path | None,
    Option("--encoder", metavar="DIR", help="Take the encoder's weights from this folder."),
]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
