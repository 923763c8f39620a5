"""Making pyramid levels from an octave's channels: resample, smooth, quantise and pad in one pass.

Resampling and smoothing are both linear, so each axis needs a single set of weights. Along a row,
the weights of 16 neighbouring outputs are shifted to share their inputs. That wastes some
multiplications by zero, and avoids gathering values from scattered places, which is far slower.
"""

import math

import numpy as np
from numpy.typing import NDArray

from boxwood.features.channels import CHANNELS, COLOURS, Floats
from boxwood.runtime.jit import kernel, step
from boxwood.runtime.simd import LANES, load, load_wide, store, zeros, zeros_wide

Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]


@kernel
def _axis_weights(inputs: int, outputs: int, ratio: float, side: float) -> tuple[Ints, Floats]:
    """For each output: its first and last input, (outputs, 2), and the weights from there on.

    Shrinking (`ratio` inputs an output, over 1) averages by area, and enlarging is bilinear: that
    is the same as averaging over a span one input wide. A filter with taps of `side` follows.
    """
    span = max(ratio, 1.0)
    reach = np.empty((outputs, 2), np.int64)
    weights = np.zeros((outputs, math.ceil(2 * ratio + span) + 2), np.float32)
    for j in range(outputs):
        for k in range(-1, 2):
            start = (min(max(j + k, 0), outputs - 1) + 0.5) * ratio - span / 2
            tap = (1 - 2 * side if k == 0 else side) / span
            for i in range(math.floor(start + 1e-6), math.ceil(start + span - 1e-6)):
                source = min(max(i, 0), inputs - 1)
                if k == -1 and i <= start + 1e-6:
                    reach[j, 0] = source
                reach[j, 1] = source
                weights[j, source - reach[j, 0]] += tap * (min(i + 1, start + span) - max(i, start))
    return reach, weights


@kernel
def _bands(reach: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """Regroup weights by blocks of outputs: lane n of a block's tap t reads input first + t + n."""
    blocks = (len(reach) + LANES - 1) // LANES
    shifts = np.empty((blocks, 2), np.int64)  # a block's first input, and its number of taps
    most = 0
    for block in range(blocks):
        low, high = 1 << 40, -LANES
        for j in range(block * LANES, min((block + 1) * LANES, len(reach))):
            low, high = min(low, reach[j, 0] - j % LANES), max(high, reach[j, 1] - j % LANES)
        shifts[block, 0], shifts[block, 1] = low, high - low + 1
        most = max(most, high - low + 1)
    bands = np.zeros((blocks, most, LANES), np.float32)
    for j in range(len(reach)):
        block, lane = j // LANES, j % LANES
        for t in range(reach[j, 1] - reach[j, 0] + 1):
            bands[block, reach[j, 0] + t - lane - shifts[block, 0], lane] = weights[j, t]
    return shifts, bands


@step
def _blend_rows(source: Floats, first: int, last: int, weights: Floats, row: Floats) -> None:
    for c in range(CHANNELS):
        for x in range(0, source.shape[2], 2 * LANES):
            total = zeros_wide()
            for t in range(last - first + 1):
                total += weights[t] * load_wide(source, (first + t, c, x))
            store(row, (c, LANES + x), total)


@step
def _blend_columns(
    row: Floats, shifts: Ints, bands: Floats, gains: Floats, out: Bytes, left: int
) -> None:
    for block in range(len(shifts)):
        first, x = LANES + shifts[block, 0], left + block * LANES
        for c in range(0, CHANNELS, 5):  # five at once, to share the loads of the weights
            a0 = a1 = a2 = a3 = a4 = zeros()
            for t in range(shifts[block, 1]):
                weight = load(bands, (block, t, 0))
                a0 += weight * load(row, (c, first + t))
                a1 += weight * load(row, (c + 1, first + t))
                a2 += weight * load(row, (c + 2, first + t))
                a3 += weight * load(row, (c + 3, first + t))
                a4 += weight * load(row, (c + 4, first + t))
            store(out, (c, x), a0 * gains[c])
            store(out, (c + 1, x), a1 * gains[c + 1])
            store(out, (c + 2, x), a2 * gains[c + 2])
            store(out, (c + 3, x), a3 * gains[c + 3])
            store(out, (c + 4, x), a4 * gains[c + 4])


@step
def _pad_colours(level: Bytes, width: int, pad_x: int, pad_y: int) -> None:
    """Repeat the colour at the edges. Gradients stay at zero out there."""
    for y in range(pad_y, len(level) - pad_y):
        for c in range(COLOURS):
            left, right = level[y, c, pad_x], level[y, c, width - pad_x - 1]
            for x in range(pad_x):
                level[y, c, x], level[y, c, width - 1 - x] = left, right
    bottom = len(level) - 1
    for y in range(pad_y):
        for c in range(COLOURS):
            for x in range(0, width, LANES):
                store(level, (y, c, x), load(level, (pad_y, c, x)))
                store(level, (bottom - y, c, x), load(level, (bottom - pad_y, c, x)))


@kernel
def fill_levels(
    source: Floats, columns: int, levels: Ints, ratios: NDArray[np.float64], gains: Floats,
    side: float, pad_x: int, pad_y: int, row: Floats, cells: Bytes,
) -> None:  # fmt: skip
    """Write the levels that derive from one octave.

    Args:
        source: (rows, 10, pitch) the octave's channels, `columns` wide.
        levels: (L, 3) each level's first row in `cells`, and its padded height and width.
        ratios: (L, 2) source cells for each cell of the level, along x and y.
        gains: (L, 10) what each channel is multiplied by before it is rounded to a byte.
        side: The outer tap of the smoothing filter.
        row: (10, pitch + 48) zeros to work in.
        cells: (rows, 10, pitch) zeros; the pyramid's buffer.
    """
    for n in range(len(levels)):
        top, height, width = levels[n, 0], levels[n, 1], levels[n, 2]
        reach, weights = _axis_weights(columns, width - 2 * pad_x, ratios[n, 0], side)
        shifts, bands = _bands(reach, weights)
        reach, weights = _axis_weights(len(source), height - 2 * pad_y, ratios[n, 1], side)
        for y in range(len(reach)):
            _blend_rows(source, reach[y, 0], reach[y, 1], weights[y], row)
            _blend_columns(row, shifts, bands, gains[n], cells[top + pad_y + y], pad_x)
        _pad_colours(cells[top : top + height], width, pad_x, pad_y)
