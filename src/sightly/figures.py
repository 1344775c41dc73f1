"""What the scatter plot and the explanation are drawn on. Pillow keeps the base install small."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from sightly import files
from sightly.errors import SightlyError

PAPER = (252, 251, 248)
INK = (31, 29, 26)
MUTED = (107, 102, 94)
RULE = (226, 222, 214)
ACCENT = (15, 118, 110)

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


class Figure:
    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width, height), PAPER)
        self.draw = ImageDraw.Draw(self.image, "RGBA")

    def text(
        self,
        at: tuple[float, float],
        words: str,
        size: int,
        colour: tuple[int, int, int] = INK,
        anchor: str = "ls",
    ) -> None:
        self.draw.text(at, words, colour, ImageFont.load_default(size), anchor)


def check_target(target: Path, overwrite: bool, source: Path | None = None) -> None:
    """Called before the work, so that a wrong name costs no time."""
    if target.suffix.lower() not in _FORMATS:
        raise SightlyError(f"the name {target} must end in {', '.join(_FORMATS)}")
    files.check_target(target, overwrite, source)


def save(image: Image.Image, target: Path) -> None:
    with files.replacing(target) as partial:
        image.save(partial, _FORMATS[target.suffix.lower()], quality=90)
