"""The arithmetic of colour: from coded signals or Lab to linear light, and on to sRGB."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

# The code points of ITU-T H.273, which has none for Adobe's primaries.
BT709, BT2020, DCI_P3, DISPLAY_P3, ADOBE = 1, 9, 11, 12, -1
GAMMA_22, LINEAR, SRGB, PQ, HLG = 4, 8, 13, 16, 18

_D65 = (0.3127, 0.3290)
_P3 = ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
CHROMATICITIES = {
    BT709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    DCI_P3: _P3,
    DISPLAY_P3: _P3,
    ADOBE: ((0.640, 0.330), (0.210, 0.710), (0.150, 0.060)),
}
# XYZ of sRGB's red, green and blue, as columns, adapted to D50: the white of ICC profiles and Lab.
_SRGB_COLORANTS = np.array(
    [[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.71410]]
)
_HDR_WHITE_NITS = 203  # diffuse white, by ITU-R BT.2408
_HDR_KNEE = 0.75  # light above this share of diffuse white is rolled off, not clipped
_STEPS = 65535


class Light(NamedTuple):
    """How signals stand for light."""

    transfer: int
    matrix: Floats  # from their primaries to sRGB's

    def shown(self, signal: Floats) -> Floats:
        """Signals [..., 3] from 0 to 1, as linear sRGB light where 1 is white."""
        if self.transfer != LINEAR:
            signal = _curve(self.transfer).take(_steps(signal))
        if self.transfer == HLG:  # on a 1000-nit display
            luminance = signal @ np.array([[0.2627], [0.6780], [0.0593]], np.float32)
            signal = signal * (luminance**0.2 * (1000 / _HDR_WHITE_NITS))
        light = signal @ self.matrix.T.astype(np.float32)
        return _roll_off(light) if self.transfer in (PQ, HLG) else light


def from_primaries(primaries: int) -> Floats:
    return np.linalg.solve(_to_xyz(BT709), _to_xyz(primaries))


def from_colorants(colorants: Floats) -> Floats:
    return np.linalg.solve(_SRGB_COLORANTS, colorants)


def light_of_lab(lab: Floats, grey: float) -> Floats:
    """Linear sRGB light of [..., 3]: L from 0 to 1, and a and b from 0 to 1 around `grey`."""
    y = (100 * lab[..., 0] + 16) / 116
    a, b = (128 * (lab[..., axis] / grey - 1) for axis in (1, 2))
    roots = np.stack([y + a / 500, y, y - b / 200], axis=-1)
    xyz = np.where(roots > 6 / 29, roots * roots * roots, (116 * roots - 16) * (27 / 24389))
    light: Floats = xyz @ from_colorants(np.diag(_SRGB_COLORANTS.sum(axis=1))).T.astype(np.float32)
    return light


def srgb_signal(light: Floats) -> Floats:
    """From 0 to 1. What is brighter than white is clipped."""
    return _srgb_curve().take(_steps(light))


def _steps(values: Floats) -> NDArray[np.uint16]:
    return np.asarray(values.clip(0, 1) * _STEPS + 0.5, np.uint16)


@cache
def _srgb_curve() -> Floats:
    light = np.linspace(0, 1, _STEPS + 1, dtype=np.float32)
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


@cache
def _curve(transfer: int) -> Floats:
    """The light of each 16-bit signal. The constants are those of ITU-R BT.2100."""
    signal = np.linspace(0, 1, _STEPS + 1)
    if transfer == GAMMA_22:
        light = signal**2.2
    elif transfer == PQ:
        power = signal ** (1 / 78.84375)
        ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
        light = 10_000 * ratio ** (1 / 0.1593017578125) / _HDR_WHITE_NITS
    elif transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, bright)
    else:  # Viewers show the video curves (BT.709, BT.601, BT.2020) of a still picture as sRGB's.
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return light.astype(np.float32)


def _to_xyz(primaries: int) -> Floats:
    x, y = np.array([*CHROMATICITIES[primaries], _D65]).T
    xyz = np.stack([x, y, 1 - x - y]) / y
    matrix: Floats = xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])
    return matrix


def _roll_off(light: Floats) -> Floats:
    peak = np.maximum(np.maximum(light[..., :1], light[..., 1:2]), light[..., 2:]).clip(_HDR_KNEE)
    excess, room = peak - _HDR_KNEE, 1 - _HDR_KNEE
    rolled: Floats = light * ((_HDR_KNEE + room * excess / (excess + room)) / peak)
    return rolled
