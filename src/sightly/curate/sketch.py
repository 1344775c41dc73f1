"""What is kept of a picture to know its near-duplicates: a gist to search by, a map to compare."""

import hashlib
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, maximum_filter, uniform_filter

from sightly.images.decode import OVERSAMPLING, Decoded, ImageSource, decode

Floats = NDArray[np.float32]

SIDE = 48
_TILE, _TILES = 12, 3  # the middle of the map is compared in 3 x 3 tiles
_MAX_SHIFT = 10  # of the whole map; each tile may move one pixel further, which allows for zoom
_DIRECTIONS, _CELLS = 12, 4
GIST_SIZE = _DIRECTIONS * _CELLS**2
_NOISE = 0.01  # local contrast below this share of the picture's own is mostly compression


@dataclass(frozen=True, slots=True)
class Sketch:
    gist: Floats  # [GIST_SIZE], of length 1: which way edges run in each part of the picture
    detail: NDArray[np.int8]  # [SIDE, SIDE]: light and dark, relative to the surroundings
    digest: bytes  # of the pixels: blank frames have nothing to line up, but can be equal
    colours: NDArray[np.uint8]  # [SIDE / 2, SIDE / 2, 3]


class _Small(NamedTuple):
    size: int = SIDE
    resample: Literal["bilinear"] = "bilinear"
    oversampling: float = OVERSAMPLING


def small_picture(source: ImageSource) -> Decoded:
    return decode(source, _Small())


def sketch_of(source: ImageSource) -> Sketch:
    return sketch_of_pixels(small_picture(source).pixels)


def sketch_of_pixels(pixels: NDArray[np.uint8]) -> Sketch:
    grey = pixels.astype(np.float32) @ np.array([0.299, 0.587, 0.114], np.float32)
    # Dividing by the local contrast takes out exposure, and lets fine texture count beside the
    # strong outlines, such as a horizon, that unrelated pictures share.
    fine = gaussian_filter(grey, 0.5) - gaussian_filter(grey, 1.5)
    floor = _NOISE * grey.std() + 0.2
    detail = fine / (np.sqrt(gaussian_filter(fine**2, 2)) + floor)
    digest = hashlib.blake2b(pixels.tobytes(), digest_size=16).digest()
    colours = pixels.reshape(SIDE // 2, 2, SIDE // 2, 2, 3).mean(axis=(1, 3)).astype(np.uint8)
    levels = np.rint(32 * detail).clip(-127, 127).astype(np.int8)
    return Sketch(_gist(grey), levels, digest, colours)


def likeness(detail: NDArray[np.int8], others: NDArray[np.int8]) -> Floats:
    """How well each of `others` [n, SIDE, SIDE] lines up with `detail`: 0 not at all, 1 fully."""
    margin, shifts = (SIDE - _TILE * _TILES) // 2, 2 * _MAX_SHIFT + 1
    middles = others[:, margin:-margin, margin:-margin].astype(np.float32)
    tiles = middles.reshape(-1, _TILES, _TILE, _TILES, _TILE).transpose(1, 3, 2, 4, 0)
    tiles = tiles.reshape(_TILES**2, _TILE**2, -1)  # [tile, pixel, n]
    padded = np.pad(detail.astype(np.float32), _MAX_SHIFT - margin)
    windows = sliding_window_view(padded, (shifts, shifts))  # [y, x, shift y, shift x]
    windows = windows.reshape(_TILES, _TILE, _TILES, _TILE, -1).transpose(0, 2, 1, 3, 4)
    windows = windows.reshape(_TILES**2, _TILE**2, -1)  # [tile, pixel, shift]

    lengths = np.linalg.norm(tiles, axis=1)  # [tile, n]
    window_lengths = np.sqrt(np.einsum("tps,tps->ts", windows, windows))
    products = tiles.transpose(0, 2, 1) @ windows / (window_lengths[:, None] + 1)
    products = products.reshape(_TILES**2, -1, shifts, shifts)
    # The mean of the tiles' correlations, in which a blank tile counts for little.
    lined_up = maximum_filter(products, size=(1, 1, 3, 3)).sum(axis=0).max(axis=(1, 2))
    mean: Floats = lined_up / (lengths.sum(axis=0) + 1)
    return mean


def shared_colours(one: Sketch, other: Sketch) -> float:
    """The share of their colours that two pictures have in common, wherever those have moved."""
    shares = []
    for sketch in (one, other):
        red, green, blue = _evenly_exposed(sketch).reshape(-1, 3).T
        axes = (red + green + blue) / 3, red - green, (red + green) / 2 - blue
        bins = np.rint(np.array(axes) / [[24], [8], [8]] + [[0], [8], [8]]).clip(0, 15).astype(int)
        counts = np.bincount(np.ravel_multi_index(tuple(bins), (16,) * 3), minlength=16**3)
        shares.append(gaussian_filter(counts.reshape(16, 16, 16) / len(red), 0.6))
    return float(np.minimum(*shares).sum())


def largest_change(one: Sketch, other: Sketch) -> float:
    """How far colours differ, from 0 to 255, where they differ most once the two are lined up."""
    reach = _MAX_SHIFT // 2
    ours = _evenly_exposed(one)
    padded = np.pad(_evenly_exposed(other), [(reach + 1,)] * 2 + [(0,)], constant_values=np.nan)
    moved = sliding_window_view(padded, ours.shape)[:, :, 0]  # [shift y, shift x, y, x, channel]
    changes = np.abs(moved - ours).max(axis=-1)
    means = np.nanmean(changes[1:-1, 1:-1], axis=(2, 3))
    y, x = np.unravel_index(means.argmin(), means.shape)
    # A colour may lie anywhere between those of the nearest cells, which allows for a small move.
    near = moved[y : y + 3, x : x + 3]
    outside = np.maximum(ours - near.max(axis=(0, 1)), near.min(axis=(0, 1)) - ours).max(axis=-1)
    return float(uniform_filter(np.nan_to_num(outside).clip(0), 2).max())


def _evenly_exposed(sketch: Sketch) -> Floats:
    return sketch.colours.astype(np.float32) * np.float32(128 / (sketch.colours.mean() + 16))


def _gist(grey: Floats) -> Floats:
    down, across = np.gradient(gaussian_filter(grey, 0.7))
    strength = np.hypot(down, across)
    strength /= gaussian_filter(strength, 4) + _NOISE * grey.std() + 0.2
    directions = np.arange(_DIRECTIONS, dtype=np.float32)[:, None, None] * 2 * np.pi / _DIRECTIONS
    edges = strength * np.cos(np.arctan2(down, across) - directions).clip(0) ** 8
    pooled = np.sqrt(_cells() @ edges @ _cells().T)
    # What all cells or all directions have in common, most pictures have in common.
    pooled -= 0.5 * pooled.mean(axis=(1, 2), keepdims=True)
    pooled -= pooled.mean(axis=0)
    gist: Floats = (pooled / (np.linalg.norm(pooled) + 1e-6)).astype(np.float32).ravel()
    return gist


@cache
def _cells() -> Floats:
    """Weights [cell, pixel] that overlap widely, so that a shift changes each cell little."""
    place = np.linspace(0, 1, SIDE)
    weights = np.exp(-0.5 * ((place - np.linspace(0.2, 0.8, _CELLS)[:, None]) / 0.11) ** 2)
    # The rim is left out: it is what a shift replaces, and where borders and captions go.
    weights *= np.interp(np.minimum(place, 1 - place), (0.08, 0.2), (0, 1))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
