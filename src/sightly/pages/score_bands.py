"""What the report needs to know of all the scores, however few of the pictures it shows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

BANDS = 20


def sample_bands(ascending: NDArray[np.float64], limit: int) -> NDArray[np.intp]:
    """The places of `limit` scores, best first: as many from each band as from any other.

    The thin bands at the ends are taken whole, and within a band the ranks are evenly spaced.
    """
    if len(ascending) <= limit:
        return np.arange(len(ascending))[::-1]
    edges = np.linspace(ascending[0], ascending[-1], min(BANDS, limit) + 1)
    bands = np.split(np.arange(len(ascending)), np.searchsorted(ascending, edges[1:-1]))
    chosen = []
    for done, band in enumerate(sorted(bands, key=len)):
        count = min(len(band), limit // (len(bands) - done))
        chosen.append(band[np.linspace(len(band) - 1, 0, count).round().astype(np.intp)])
        limit -= count
    return np.sort(np.concatenate(chosen))[::-1]


def threshold_line(
    ascending: NDArray[np.float64], scale_width: float, counted: NDArray[np.float64]
) -> dict[str, Any]:
    """The slider's levels, and exactly how many of `counted`, which also ascend, reach each."""
    low, high = float(ascending[0]), float(ascending[-1])
    width = max(high - low, scale_width / 100)
    exponent = math.floor(math.log10(width / 100))
    step, decimals = 10.0**exponent, max(0, -exponent)
    bars = min(60, max(16, 2.5 * math.sqrt(len(ascending))))
    steps_per_bar = _round_count(width / step / bars)
    steps_per_tick = _round_count(width / step / 9)

    # A step's margin on either side, so that rounding leaves no score outside the levels.
    first = math.floor((low / step - 1) / steps_per_bar) * steps_per_bar
    last = math.ceil((max(high, low + width) / step + 1) / steps_per_bar) * steps_per_bar
    steps = np.arange(first, last + 1)
    levels = np.array([float(f"{count * step:.{decimals}f}") for count in steps])
    top_quarter = ascending[len(ascending) * 3 // 4]
    return {
        "levels": levels.tolist(),
        "kept": (len(counted) - np.searchsorted(counted, levels)).tolist(),
        "decimals": decimals,
        "stepsPerBar": steps_per_bar,
        "ticks": np.flatnonzero(steps % steps_per_tick == 0).tolist(),
        "start": int(np.searchsorted(levels, top_quarter, side="right")) - 1,
    }


def _round_count(at_least: float) -> int:
    return next(count for count in (2, 5, 10, 20, 25, 50, 100, 200) if count >= at_least)
