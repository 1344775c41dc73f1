"""Copies of a photo: harmless ones, damaged ones, and pictures that are no photo at all.

Sizes are relative to the picture's width. A strength runs from 0, barely visible, to 1.
"""

import io
import math
import string
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pillow_heif
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps
from scipy import ndimage, signal

CAPTION_WORDS = (
    *("June", "Paris", "north", "before", "after", "Day", "photo", "Anna", "view", "home"),
    *("beautiful", "ugly", "best", "bad", "sale", "Fig.", "summer", "end", "Hello", "west"),
)


def between(low: float, high: float, strength: float) -> float:
    return low * (high / low) ** strength


def from_array(values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.clip(np.rint(values), 0, 255).astype(np.uint8))


def recompressed(picture: Image.Image, kind: str, quality: float) -> Image.Image:
    stored = io.BytesIO()
    if kind == "HEIF":  # whose scale of quality is another
        settings = {"quality": round(quality) - 35, "enc_params": {"preset": "ultrafast"}}
        pillow_heif.from_pillow(picture).save(stored, **settings)
        return pillow_heif.open_heif(stored).to_pillow().convert("RGB")
    picture.save(stored, kind, quality=round(quality))
    return Image.open(stored).convert("RGB")


def harmless(picture: Image.Image, random: Generator) -> Image.Image:
    """Mirrored, or in another shape, size and codec, by which a head would tell data sets apart."""
    if random.random() < 0.75:
        picture = ImageOps.mirror(picture)
    if random.random() < 0.4:
        trim = random.uniform(0, 0.06) * np.array(picture.size) * random.permutation([0, 1])
        picture = picture.crop((*trim, *(picture.size - trim)))
    if random.random() < 0.8:
        scale = random.uniform(215, 300) / math.sqrt(picture.width * picture.height)
        size = [round(side * scale) for side in picture.size]
        picture = picture.resize(size, Image.Resampling[random.choice(["LANCZOS", "BICUBIC"])])
        codec = random.choice(["JPEG", "JPEG", "JPEG", "WEBP", "HEIF"])
        picture = recompressed(picture, codec, random.uniform(72, 95))
    return picture


def blur(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(picture.width * between(0.003, 0.02, strength)))


def shake(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    reach = picture.width * between(0.007, 0.04, strength)
    angle, half = random.uniform(0, math.pi), math.ceil(reach)
    steps = np.linspace(-reach, reach, 99)[:, None] * [math.sin(angle), math.cos(angle)]
    kernel = np.zeros((2 * half + 1, 2 * half + 1, 1), np.float32)
    np.add.at(kernel, tuple(np.rint(steps + half).astype(int).T), 1 / len(steps))
    padded = np.pad(np.asarray(picture, np.float32), [(half, half)] * 2 + [(0, 0)], "edge")
    return from_array(signal.fftconvolve(padded, kernel, "valid", axes=(0, 1)))


def noise(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    grain = random.normal(size=(picture.height, picture.width, random.choice([1, 3, 3])))
    return from_array(np.asarray(picture) + grain * between(9, 45, strength) * picture.width / 288)


def underexposure(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    return from_array(np.asarray(picture) * between(0.55, 0.14, strength))


def overexposure(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    lift = random.uniform(0, 60) * strength
    return from_array(np.asarray(picture) * between(1.5, 3.5, strength) + lift)


def compression(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    return recompressed(picture, "JPEG", between(22, 3, strength))


def tilt(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    degrees = between(6, 25, strength)
    turned = picture.rotate(degrees * random.choice([-1, 1]), Image.Resampling.BICUBIC)
    long_side = max(picture.size) / min(picture.size)
    inside = 1 / (math.cos(math.radians(degrees)) + long_side * math.sin(math.radians(degrees)))
    trim = (1 - inside) / 2 * np.array(picture.size)
    return turned.crop((*trim, *(picture.size - trim)))


def bad_crop(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    size = between(0.65, 0.42, strength) * np.array(picture.size)
    corner = (picture.size - size) * random.integers(0, 2, 2)
    return picture.crop((*corner, *(corner + size)))


def haze(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    veil = Image.new(
        "RGB", picture.size, tuple(random.integers(90, 170) + random.integers(0, 50, 3))
    )
    return Image.blend(picture, veil, between(0.3, 0.7, strength))


def pixelation(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    side = round(between(128, 40, strength))
    small = picture.resize((side, side), Image.Resampling.LANCZOS)
    return small.resize(picture.size, Image.Resampling[random.choice(["NEAREST", "BICUBIC"])])


def garishness(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    saturated = ImageEnhance.Color(picture).enhance(between(2.2, 5, strength))
    halos = ImageFilter.UnsharpMask(picture.width / 80, round(between(120, 400, strength)), 0)
    return saturated.filter(halos)


def warp(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    """Melted shapes, as a weak generator draws them."""
    cells, shape = random.integers(7, 18), (picture.height, picture.width)
    shifts = [
        np.asarray(Image.fromarray(field).resize(picture.size, Image.Resampling.BICUBIC))
        for field in random.standard_normal((2, cells, cells), np.float32)
    ]
    places = np.indices(shape) + np.array(shifts) * between(0.08, 0.3, strength) * shape[1] / cells
    planes = [ndimage.map_coordinates(p, places, order=1, mode="mirror") for p in picture.split()]
    return from_array(np.stack(planes, -1))


def colour(random: Generator, low: int = 0, high: int = 256) -> tuple[int, ...]:
    return tuple(map(int, random.integers(low, high, 3)))


def words(random: Generator, count: int) -> str:
    letters = list("eeettaaooiinnsshrdlcumwfgypb" * 3 + string.digits)
    text = " ".join("".join(random.choice(letters, random.integers(2, 9))) for _ in range(count))
    return text.capitalize()


def watermark(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    marks = Image.new("L", (600, 600))
    draw, size = ImageDraw.Draw(marks), int(random.integers(18, 48))
    text = random.choice(["SAMPLE", "stock photo", "© Copyright", "PREVIEW", words(random, 2)])
    font, opacity = ImageFont.load_default(size), round(between(70, 200, strength))
    tiled = [(x, y) for x in range(0, 600, 7 * size) for y in range(0, 600, 3 * size)]
    for place in tiled if random.random() < strength else [(300, random.integers(260, 420))]:
        draw.text(place, text, opacity, font, anchor="mm", stroke_width=random.integers(2))
    marks = marks.rotate(random.choice([0, 0, 30, 45, -30])).crop((130, 130, 470, 470))
    ink = "grey" if np.mean(picture) > 170 else random.choice(["white", "white", "lightgrey"])
    return Image.composite(Image.new("RGB", picture.size, ink), picture, marks.resize(picture.size))


def captioned(
    picture: Image.Image, strength: float, layout: Generator, characters: Generator
) -> Image.Image:
    """A few words and numbers: more and larger with `strength`. `layout` alone places them."""
    picture = picture.copy()
    draw, ink = ImageDraw.Draw(picture), layout.choice(["white"] * 3 + ["black", "yellow", "red"])
    for _ in range(1 + int(5 * strength * layout.uniform(0.5, 1))):
        size = picture.width * between(0.04, 0.1, strength) * layout.uniform(0.7, 1.4)
        place = layout.choice([0.08, 0.5, 0.92, layout.uniform(0.1, 0.9)], 2) * picture.size
        if layout.random() < 0.4:
            text = "".join(characters.choice(list(string.digits), layout.choice([1, 1, 1, 2, 4])))
        else:
            text = (characters if layout.random() < 0.5 else layout).choice(CAPTION_WORDS)
        draw.text(tuple(place), text, ink, ImageFont.load_default(size), anchor="mm")
    return picture


def branded(picture: Image.Image, strength: float, random: Generator) -> Image.Image:
    """A seller's logo or a photographer's credit: small, and near an edge."""
    name = words(random, 1) + words(random, 1).lower()
    text = random.choice([name, name, name.upper(), f"www.{name}.com", f"© {words(random, 2)}"])
    font, inks = ImageFont.load_default(40), [colour(random, 0, 220) for _ in range(2)]
    if random.random() < 0.5:
        inks = ["grey" if np.mean(picture) > 150 else "white"] * 2
    mark = Image.new("RGBA", (900, 130))
    draw, bold, half = ImageDraw.Draw(mark), random.integers(3), len(text) // 2
    draw.text((450, 95), text[:half], inks[0], font, "rm", stroke_width=bold)
    draw.text((450, 95), text[half:], inks[1], font, "lm", stroke_width=bold)
    if random.random() < 0.35:
        sides, turn = int(random.choice([3, 4, 6, 24])), random.uniform(0, 90)
        draw.regular_polygon((450, 36, 34), sides, turn, colour(random))
        draw.text((450, 36), name[0], "white", font, "mm", stroke_width=1)
    mark = mark.crop(mark.getbbox())
    mark = ImageOps.contain(mark, (round(picture.width * between(0.17, 0.36, strength)), 44))
    room = np.subtract(picture.size, mark.size)
    place = room * (random.choice([[0, 0], [0, 1], [1, 0], [1, 1], [0.5, 1]]) * 0.92 + 0.04)
    picture = picture.copy()
    picture.paste(mark, tuple(place.astype(int)), mark)
    return picture


class Damage(NamedTuple):
    apply: Callable[[Image.Image, float, Generator], Image.Image]
    score: float  # the points that a good photo loses at full strength
    quality: float | None  # the same; None where it is not a matter of technique


DAMAGES = {
    "blur": Damage(blur, 2.3, 5.0),
    "shake": Damage(shake, 2.3, 5.0),
    "noise": Damage(noise, 1.7, 3.5),
    "underexposure": Damage(underexposure, 1.7, 3.0),
    "overexposure": Damage(overexposure, 1.8, 3.0),
    "compression": Damage(compression, 2.0, 4.0),
    "tilt": Damage(tilt, 1.3, None),
    "bad crop": Damage(bad_crop, 1.3, None),
    "haze": Damage(haze, 1.2, 2.2),
    "pixelation": Damage(pixelation, 2.0, 4.5),
    "garishness": Damage(garishness, 1.2, 1.8),
    "warp": Damage(warp, 1.8, None),
    "watermark": Damage(watermark, 1.2, None),
}


def blank(photo: Image.Image, random: Generator) -> Image.Image:
    shade = random.choice([0, 255, random.integers(256)])
    first = np.array(colour(random)) if random.random() < 0.5 else np.full(3, shade)
    ramp = np.linspace(0, 1, 256)[:, None, None] * random.normal(0, random.choice([0, 0, 30]), 3)
    grain = random.normal(0, random.choice([0, 0, 1, 4]), (256, 256, 1))
    return from_array(first + ramp + grain).rotate(90 * random.integers(4))


def static(photo: Image.Image, random: Generator) -> Image.Image:
    side = random.choice([64, 128, 224, 400, 800])
    values = random.normal(128, random.uniform(30, 100), (side, side, random.choice([1, 3])))
    return from_array(np.broadcast_to(values, (side, side, 3)))


def screenshot(photo: Image.Image, random: Generator) -> Image.Image:
    width, height = [(1280, 720), (1024, 768), (420, 880), (700, 900)][random.integers(4)]
    dark = random.random() < 0.35
    paper, ink = (colour(random, 10, 45), "#ddd") if dark else (colour(random, 243), "#222")
    page = Image.new("RGB", (width, height), paper)
    draw, size = ImageDraw.Draw(page), int(random.integers(12, 26))
    font = ImageFont.load_default(size)
    left = int(random.choice([0, width // 5]))
    draw.rectangle((0, 0, left, height), colour(random, *((30, 70) if dark else (205, 240))))
    draw.rectangle((0, 0, width, random.integers(70)), colour(random))
    draw.text((12, 10), words(random, 6), ink, font)
    top = 80
    while top < height:
        kind, rows = (
            random.choice(["text", "text", "photo", "buttons", "table"]),
            random.integers(2, 7),
        )
        if kind == "photo":
            inset = ImageOps.contain(photo, (width // 2, 2 * size * rows))
            page.paste(inset, (left + random.integers(10, width // 3), top))
        for y in range(top, top + 2 * size * rows, 2 * size):
            if left:
                draw.text((10, y), words(random, 1), ink, font)
            if kind == "text":
                draw.text((left + 20, y), words(random, random.integers(3, 14)), ink, font)
            for x in range(left + 20, width, 7 * size) if kind in ("buttons", "table") else ():
                if kind == "table":
                    draw.rectangle((x, y, x + 7 * size, y + 2 * size), outline="grey")
                elif y == top:
                    draw.rounded_rectangle((x, y, x + 6 * size, y + 2 * size), 6, colour(random))
                draw.text((x + 6, y + 4), words(random, 1), ink, font)
        top += 2 * size * (rows + 1)
    return page


class Junk(NamedTuple):
    make: Callable[[Image.Image, Generator], Image.Image]
    score: float
    quality: float | None


JUNK = {
    "blank frame": Junk(blank, 2.2, 2.0),
    "noise only": Junk(static, 2.2, 2.0),
    "screenshot": Junk(screenshot, 3.0, None),
}
