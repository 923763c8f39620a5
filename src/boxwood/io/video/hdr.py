"""Tone mapping from PQ and HLG video (ITU-R BT.2100) to BT.709.

The curve is fixed, so equal light gives equal pixels in every frame. FFmpeg's scaler has a tone
mapper too, but it takes seconds to set up on each thread and shifts colours that BT.709 can show.
"""

from functools import cache

import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from numpy.typing import NDArray

from boxwood.io.pixels import Rgb
from boxwood.runtime.jit import kernel

Floats = NDArray[np.float32]

_REFERENCE_WHITE = 203  # nits; where ITU-R BT.2408 puts the white of standard video
_HLG_PEAK, _HLG_GAMMA = 1000, 1.2  # the reference display: nits, and its system gamma
_DISPLAY_GAMMA = 2.4  # ITU-R BT.1886
_KNEE = 0.8  # light up to this fraction of reference white is kept; brighter light is compressed
_STEPS = 4095  # the last index of each lookup table

# Linear RGB in other primaries to linear BT.709.
_FROM_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
_FROM_P3 = [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]]
_GAMUTS: dict[int, list[list[float]]] = {
    ColorPrimaries.BT709: np.eye(3).tolist(),
    ColorPrimaries.SMPTE432: _FROM_P3,
}


def tone_map(signal: NDArray[np.uint16], transfer: int, primaries: int) -> Rgb:
    """Convert (H, W, 3) full-range HDR RGB. `transfer` and `primaries` are the frame's tags."""
    gamut = np.array(_GAMUTS.get(primaries, _FROM_BT2020), np.float32)
    rgb = np.empty(signal.shape, np.uint8)
    _map_pixels(signal.reshape(-1, 3), *_tables(transfer), gamut, rgb.reshape(-1, 3))
    return rgb


@cache
def _tables(transfer: int) -> tuple[Floats, Floats, NDArray[np.uint8]]:
    """Lookup tables: signal to light from 0 to 1; luminance to gain; and light to 8-bit value.

    Light times gain is in units of reference white. The last two tables are indexed by a square
    root, which gives shadows finer steps.
    """
    steps = np.linspace(0, 1, _STEPS + 1)
    if transfer == ColorTrc.SMPTE2084:
        power = steps ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 299 / 16 * power)
        light = ratio ** (8192 / 1305)
        nits = np.full_like(steps, 10_000)
    else:
        upper = (np.exp((steps - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(steps <= 0.5, steps**2 / 3, upper)
        nits = _HLG_PEAK * (steps**2) ** (_HLG_GAMMA - 1)
    encoded = np.rint(255 * (steps**2) ** (1 / _DISPLAY_GAMMA)).astype(np.uint8)
    return light.astype(np.float32), (nits / _REFERENCE_WHITE).astype(np.float32), encoded


@kernel
def _map_pixels(
    signal: NDArray[np.uint16],
    light: Floats,
    gains: Floats,
    encoded: NDArray[np.uint8],
    gamut: Floats,
    rgb: Rgb,
) -> None:
    for pixel in range(len(signal)):
        r = light[signal[pixel, 0] >> 4]
        g = light[signal[pixel, 1] >> 4]
        b = light[signal[pixel, 2] >> 4]
        luminance = 0.2627 * r + 0.678 * g + 0.0593 * b
        gain = gains[int(np.sqrt(luminance) * _STEPS)]
        red = max(gamut[0, 0] * r + gamut[0, 1] * g + gamut[0, 2] * b, 0)
        green = max(gamut[1, 0] * r + gamut[1, 1] * g + gamut[1, 2] * b, 0)
        blue = max(gamut[2, 0] * r + gamut[2, 1] * g + gamut[2, 2] * b, 0)
        # One factor for all channels keeps a highlight's hue.
        brightest = gain * max(red, green, blue)
        if brightest > _KNEE:
            excess = brightest - _KNEE
            gain *= (_KNEE + (1 - _KNEE) * excess / (excess + 1 - _KNEE)) / brightest
        rgb[pixel, 0] = encoded[int(np.sqrt(gain * red) * _STEPS + 0.5)]
        rgb[pixel, 1] = encoded[int(np.sqrt(gain * green) * _STEPS + 0.5)]
        rgb[pixel, 2] = encoded[int(np.sqrt(gain * blue) * _STEPS + 0.5)]
