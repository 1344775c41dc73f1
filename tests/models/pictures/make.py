"""Draws the pictures in this folder, which are CC0, and records each built-in model's scores.

Run it after a model is rebuilt: python tests/models/pictures/make.py
"""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from sightly import Scorer
from sightly.models.folder import built_in_models

HERE = Path(__file__).parent
WIDTH, HEIGHT = 288, 216


def hills():
    random = np.random.default_rng(0)
    sky = Image.linear_gradient("L").resize((2 * WIDTH, 2 * HEIGHT))
    picture = ImageOps.colorize(sky, "#27306b", "#ffe9a8", "#f08a5d", midpoint=90, whitepoint=150)
    draw = ImageDraw.Draw(picture)
    draw.ellipse((350, 160, 420, 230), "#fff6d8")
    for level, colour in enumerate(("#b8687a", "#7d4a72", "#46345e", "#1b1b38")):
        ridge = 220 + 48 * level + random.normal(0, 3.5, WIDTH + 1).cumsum()
        corners = [(2 * WIDTH, 2 * HEIGHT), (0, 2 * HEIGHT)]
        draw.polygon([*((2 * x, y) for x, y in enumerate(ridge)), *corners], colour)
    return picture.reduce(2)


def fractal():
    steps = Image.effect_mandelbrot((WIDTH, HEIGHT), (-1.25, -0.3, -0.25, 0.45), 120)
    return ImageOps.colorize(ImageOps.equalize(steps), "midnightblue", "cornsilk", "orange")


def chart():
    picture = Image.new("RGB", (WIDTH, HEIGHT), "white")
    draw = ImageDraw.Draw(picture)
    for place, height in enumerate((60, 140, 95, 170, 30)):
        draw.rectangle((30 + 50 * place, 195 - height, 60 + 50 * place, 195), "steelblue")
        draw.text((35 + 50 * place, 198), str(height), "black")
    return picture


if __name__ == "__main__":
    blurred = hills().filter(ImageFilter.GaussianBlur(6))
    drawn = {"hills": hills(), "blurred": blurred, "fractal": fractal(), "chart": chart()}
    paths = [HERE / f"{name}.png" for name in drawn]
    for path, picture in zip(paths, drawn.values(), strict=True):
        picture.save(path, optimize=True)
    expected = {
        model.folder.name: {
            path.name: {name: round(getattr(result, name), 3) for name in ("score", "quality")}
            for path, result in zip(
                paths, Scorer(model.folder, device="cpu").score_many(paths), strict=True
            )
        }
        for model in built_in_models()
    }
    (HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
