"""Tells which frames of a burst are clearly softer than the rest, at full size and on the subject.

Sharpness has no scale that holds across pictures, so frames are only ever compared: each part of
one is found in the other, and the two are weighed by their fine detail.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

Floats = NDArray[np.float32]
Places = NDArray[np.intp]  # [y or x, row, column]

_CELLS = 128  # along the longer side of a map
_SMALLEST_CELL = 6  # pixels
_PATCH, _STRIDE = 12, 4  # in cells: the parts that are looked for, and their spacing
_MIN_MATCH = 0.5
_NOISE_MARGIN = 0.8  # detail begins to count at this share of the energy of the noise
_SOFTER = 0.35  # the log of the ratio of fine detail at which a part is softer
_MIN_REGION = 1.5  # the sum, over a region's parts, of the gain beyond that
_MIN_CLAIM, _MIN_LEAD = 0.18, 0.03  # a whole frame that is sharper claims about 0.4
_SUBJECT_SPREAD = 0.25  # as a share of each side, around the middle


class Detail(NamedTuple):
    """Maps of the energy of a frame's edges, around each cell."""

    layout: Floats  # [y, x]: light and dark, by which parts are found again
    fine: Floats  # [octave, direction, y, x]: at periods near 7 and 14 pixels, less the noise
    noise: Floats  # [octave, 1, y, x]: what was taken off `fine`
    coarse: Floats  # [y, x]: near 28 pixels; contrast, which a slight blur leaves alone


def detail_of(picture: Image.Image) -> Detail:
    cell = max(_SMALLEST_CELL, max(picture.size) / _CELLS)
    width, height = (max(2 * _PATCH, round(side / cell)) for side in picture.size)
    grey = picture.convert("L")
    if min(grey.size) < 32:
        grey = grey.resize((max(32, grey.width), max(32, grey.height)))
    half = _halved(np.asarray(grey))
    brightness = _in_cells(half, width, height)
    quarter = _halved(half)
    fine = np.stack([_edge_energy(octave, width, height) for octave in (half, quarter)])
    # Not halved again: so coarse a grid would make the energy depend on where an edge falls.
    coarse = _edge_energy(ndimage.gaussian_filter(quarter, 0.75), width, height, 2).sum(axis=0)
    noise = _around(np.stack([_noise(octave, brightness) for octave in fine])[:, None])
    layout = brightness - ndimage.gaussian_filter(brightness, 4)
    # With each octave, white noise keeps about a quarter of its energy: here in four directions.
    contrast = np.maximum(_around(coarse) - noise[1, 0], noise[1, 0])
    return Detail(layout, (_around(fine) - noise).clip(0), noise, contrast)


def softness(frames: Sequence[Detail]) -> list[float]:
    """By how much the sharpest of `frames` beats each: 0 unless it does so clearly.

    Give them in the order of taking, so that neighbours are compared.
    """
    sharpest = 0
    leads: dict[tuple[int, int], Lead] = {}
    for number in range(1, len(frames)):
        lead = leads[sharpest, number] = compare(frames[sharpest], frames[number])
        if (lead.clear or lead.slight) < 0:
            leads[number, sharpest] = Lead(-lead.clear, -lead.slight)
            sharpest = number
    leads[sharpest, sharpest] = Lead(0, 0)
    behind = (
        leads.get((sharpest, number)) or compare(frames[sharpest], frame)
        for number, frame in enumerate(frames)
    )
    return [max(lead.slight, 0.01) if lead.clear > 0 else 0 for lead in behind]


class Lead(NamedTuple):
    """By how much one frame is sharper than another; below zero, it is softer."""

    clear: float  # zero unless some region differs plainly
    slight: float  # on average, however little


def compare(one: Detail, other: Detail) -> Lead:
    if one.layout.shape != other.layout.shape:  # a crop, or a frame turned on its side
        zoom = np.divide(one.layout.shape, other.layout.shape)
        other = Detail(*(ndimage.zoom(m, (*[1] * (m.ndim - 2), *zoom), order=1) for m in other))
    here, there, match = _matching_parts(one.layout, other.layout)
    # Light and exposure scale fine and coarse edges alike; blur does not.
    (ours, our_noise), (theirs, their_noise) = (
        [each[..., y, x] / frame.coarse[y, x] for each in (frame.fine, frame.noise)]
        for frame, (y, x) in ((one, here), (other, there))
    )
    floor = _NOISE_MARGIN * np.maximum(our_noise, their_noise)
    # Each direction counts alike, since a shake leaves the edges that run along it sharp.
    log_ratios = np.log((ours + floor) / (theirs + floor))
    trust = np.maximum(ours, theirs)
    trust = trust / (trust + floor) * (match > _MIN_MATCH)
    gain = ((log_ratios * trust).sum(axis=1) / (trust.sum(axis=1) + 0.1)).sum(axis=0)
    gain = ndimage.median_filter(gain, 3)  # a lone part that differs was badly matched

    y, x = (place / side - 0.5 for place, side in zip(here, one.layout.shape, strict=True))
    centrality = np.exp(-(x**2 + y**2) / (2 * _SUBJECT_SPREAD**2))
    claim, alog_ratiost = _claim(gain, centrality), _claim(-gain, centrality)
    is_clear = max(claim, alog_ratiost) > _MIN_CLAIM and abs(claim - alog_ratiost) > _MIN_LEAD
    clear = claim - alog_ratiost if is_clear else 0
    return Lead(clear, float((gain * centrality).sum() / centrality.sum()))


def _claim(gain: Floats, centrality: Floats) -> float:
    """How much the regions in which a frame is plainly sharper look like the subject.

    Where each frame has such regions, focus has moved between subject and background. The
    background is larger but reaches to the rim, so place counts for much and area for little.
    """
    differences = (np.abs(gain) - _SOFTER).clip(0, 1)
    excess = differences * (gain > 0)
    regions, _ = ndimage.label(excess)
    sizes = np.bincount(regions.ravel(), excess.ravel())
    excess *= sizes[regions] >= max(_MIN_REGION, 0.03 * differences.sum())
    if not excess.any():
        return 0
    return float(np.average(centrality, weights=excess) * excess.mean() ** 0.2)


def _matching_parts(one: Floats, other: Floats) -> tuple[Places, Places, Floats]:
    """The middles (y, x) of a grid of parts of `one`, where each is in `other`, and how alike."""
    ours, theirs = _patches(one, _STRIDE), _patches(other, 1)
    ys, xs = np.indices(ours.shape[:2]) * _STRIDE
    matches = ours.reshape(-1, _PATCH**2) @ theirs.reshape(-1, _PATCH**2).T
    matches = matches.reshape(ys.size, *theirs.shape[:2])

    def best_near(down: float, across: float, cost: float) -> tuple[NDArray[np.intp], ...]:
        rows = np.arange(theirs.shape[0]) - ys.reshape(-1, 1) - down
        columns = np.arange(theirs.shape[1]) - xs.reshape(-1, 1) - across
        costs = [
            (cost * np.abs(each) / max(one.shape)).astype(np.float32) for each in (rows, columns)
        ]
        best = (matches - costs[0][:, :, None] - costs[1][:, None]).reshape(ys.size, -1).argmax(1)
        return np.unravel_index(best.reshape(ys.shape), theirs.shape[:2])

    # First the camera's own movement; a part then strays from it only for a much better match.
    found = best_near(0, 0, 0.4)
    down, across = float(np.median(found[0] - ys)), float(np.median(found[1] - xs))
    rows, columns = best_near(down, across, 1.6)
    match = matches[np.arange(ys.size).reshape(ys.shape), rows, columns]
    for place, room in zip((ys + down, xs + across), theirs.shape, strict=False):
        match[(place < 0) | (place >= room)] = 0  # it has left the frame
    return np.stack([ys, xs]) + _PATCH // 2, np.stack([rows, columns]) + _PATCH // 2, match


def _patches(layout: Floats, stride: int) -> Floats:
    patches = sliding_window_view(layout, (_PATCH, _PATCH))[::stride, ::stride]
    patches = patches.reshape(*patches.shape[:2], -1)
    patches = patches - patches.mean(axis=2, keepdims=True)
    unit: Floats = patches / (np.linalg.norm(patches, axis=2, keepdims=True) + np.float32(1))
    return unit


def _halved(grey: NDArray[np.uint8] | Floats) -> Floats:
    kind = np.uint16 if grey.dtype == np.uint8 else np.float32
    rows = np.add(grey[:-2:2], grey[2::2], dtype=kind) + grey[1:-1:2] + grey[1:-1:2]
    both = rows[:, :-2:2] + rows[:, 2::2] + 2 * rows[:, 1:-1:2]
    halved: Floats = np.multiply(both, 1 / 16, dtype=np.float32)
    return halved


def _edge_energy(grey: Floats, width: int, height: int, step: int = 1) -> Floats:
    """The squared second difference in four directions, averaged over each cell."""
    twice, padded = 2 * grey, np.pad(grey, step, "edge")
    moved = sliding_window_view(padded, grey.shape)[::step, ::step]  # [down, across, y, x]
    energies = []
    for y, x in ((1, 0), (0, 1), (0, 0), (0, 2)):
        before, after = moved[y, x], moved[2 - y, 2 - x]
        bend = before + after
        bend -= twice
        energies.append(_in_cells(np.square(bend, out=bend), width, height))
    return np.stack(energies)


def _in_cells(values: Floats, width: int, height: int) -> Floats:
    return np.asarray(Image.fromarray(values).resize((width, height), Image.Resampling.BOX))


def _noise(fine: Floats, brightness: Floats) -> Floats:
    """The energy of the smoothest cells of like brightness, since noise varies with the light."""
    energy = ndimage.uniform_filter(fine.mean(axis=0), 2)
    is_unclipped = (brightness > 6) & (brightness < 245)
    overall = np.quantile(energy[is_unclipped], 0.1) if is_unclipped.any() else 0
    noise = np.empty_like(energy)
    tones = brightness // 32
    for tone in np.unique(tones):
        # A tone that only the subject has may have no smooth cell.
        noise[tones == tone] = np.clip(
            np.quantile(energy[tones == tone], 0.1), overall, 4 * overall
        )
    # The smoothest cells have less than their share, and rounding to 8 bits always leaves some.
    return np.asarray(1.25 * noise + 0.1, np.float32)


def _around(cells: Floats) -> Floats:
    smoothed: Floats = ndimage.gaussian_filter(cells, 2.5, axes=(-2, -1))
    return smoothed
