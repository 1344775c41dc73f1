"""A picture beside the places that each query looked at, and its predicted distribution."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sightly.errors import SightlyError
from sightly.figures import ACCENT, MUTED, RULE, Figure
from sightly.images.decode import ImageSource, open_picture
from sightly.scoring.result import Result

if TYPE_CHECKING:
    from sightly.scoring.scorer import Scorer

PANEL = 480
MARGIN, GAP, CAPTION, CHART = 32, 16, 48, 190
NARROWEST = 960
# From no attention to the most: dark blue, through purple and orange, to yellow.
HEAT = ((38, 44, 104), (110, 50, 140), (205, 70, 95), (255, 150, 30), (255, 250, 120))


def explain(scorer: "Scorer", source: ImageSource, layer: int | None = None) -> Image.Image:
    """`layer` picks one cross-attention, counted from 1; otherwise they are averaged."""
    result, attention = scorer.attention(source)
    maps = query_maps(attention, layer)
    picture = open_picture(source, PANEL)
    picture = picture.resize(_panel_size(picture.size), Image.Resampling.LANCZOS)
    panels = [("The picture", picture)]
    for number, weights in enumerate(maps, start=1):
        peak = weights.max() / max(weights.mean(), 1e-12)
        caption = f"Query {number}: up to {peak:.1f} times an even share"
        panels.append((caption, overlay(picture, weights)))
    return _compose(panels, result, scorer.bins)


def query_maps(attention: NDArray[np.float32], layer: int | None) -> NDArray[np.float32]:
    """[cross-attentions, queries, grid, grid] to [queries, grid, grid]."""
    if len(attention) == 0:
        raise SightlyError("this model has no queries that look at parts of the picture")
    if layer is None:
        return np.asarray(attention.mean(axis=0))
    if not 1 <= layer <= len(attention):
        raise SightlyError(f"--layer must be from 1 to {len(attention)} for this model")
    return np.asarray(attention[layer - 1])


def overlay(picture: Image.Image, weights: NDArray[np.float32]) -> Image.Image:
    """The model saw the picture squashed to a square, so the map is stretched back over it."""
    strength = (weights / max(weights.max(), 1e-12)).astype(np.float32)
    smooth = np.asarray(Image.fromarray(strength).resize(picture.size, Image.Resampling.BICUBIC))
    # The picture only shades the colours, so a bright sky cannot pass for attention.
    shade = 0.35 + 0.65 * np.sqrt(np.asarray(picture.convert("L")) / 255)
    return Image.fromarray((_heat(smooth) * shade[..., None]).astype(np.uint8))


def _heat(strength: NDArray[np.floating[Any]]) -> NDArray[np.float64]:
    # The root keeps weaker places visible beside the few tokens that draw most attention.
    place, stops = np.sqrt(strength.clip(0)), np.linspace(0, 1, len(HEAT))
    return np.dstack([np.interp(place, stops, channel) for channel in zip(*HEAT, strict=True)])


def _panel_size(size: tuple[int, int]) -> tuple[int, int]:
    shrink = PANEL / max(size)
    return max(1, round(size[0] * shrink)), max(1, round(size[1] * shrink))


def _compose(
    panels: list[tuple[str, Image.Image]], result: Result, bins: Sequence[float]
) -> Image.Image:
    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    cell_width = max(panels[0][1].width, 340, (NARROWEST + GAP) // columns - GAP)
    cell_height = panels[0][1].height + CAPTION
    width, chart_top = columns * (cell_width + GAP) - GAP, MARGIN + rows * cell_height + GAP
    figure = Figure(width + 2 * MARGIN, chart_top + CHART + MARGIN)
    for place, (caption, panel) in enumerate(panels):
        row, column = divmod(place, columns)
        x, y = MARGIN + column * (cell_width + GAP), MARGIN + row * cell_height
        figure.image.paste(panel, (x, y))
        figure.text((x, y + panel.height + 27), caption, 18, MUTED)

    figure.text((MARGIN, chart_top + 56), f"{result.score:.2f}", 68)
    facts = [
        f"on a scale from {bins[0]:g} to {bins[-1]:g}",
        f"deviation {result.std:.2f}, percentile {result.percentile:.0f}",
        ", ".join(f"{name} {value:.2f}" for name, value in list(result.outputs.items())[:2]),
    ]
    for line, fact in enumerate(facts):
        figure.text((MARGIN, chart_top + 92 + 27 * line), fact, 19, MUTED)
    key = _heat(np.tile(np.linspace(0, 1, 64), (12, 1)))
    figure.image.paste(Image.fromarray(key.astype(np.uint8)), (MARGIN, chart_top + CHART - 12))
    figure.text((MARGIN + 74, chart_top + CHART), "Yellow: where it looked most", 17, MUTED)
    left = MARGIN + cell_width + GAP
    _draw_distribution(figure, (left, chart_top, MARGIN + width), result.distribution or (), bins)
    return figure.image


def _draw_distribution(
    figure: Figure, box: tuple[int, int, int], shares: Sequence[float], bins: Sequence[float]
) -> None:
    left, top, right = box
    base, step = top + CHART - 26, (right - left) / len(bins)
    tallest = (base - top - 26) / max(shares)
    label_every = math.ceil(44 / step)
    figure.draw.line([(left, base + 1), (right, base + 1)], RULE, 2)
    for place, (share, value) in enumerate(zip(shares, bins, strict=True)):
        middle, crown = left + step * (place + 0.5), base - share * tallest
        figure.draw.rectangle((middle - 0.42 * step, crown, middle + 0.42 * step, base), ACCENT)
        if place % label_every == 0:
            figure.text((middle, crown - 8), f"{share:.0%}", 16, MUTED, "ms")
            figure.text((middle, base + 26), f"{value:.3g}", 18, anchor="ms")
