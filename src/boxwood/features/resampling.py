"""Resizing images by octaves, and making the pyramid levels in between from their channels.

A level is resampled, smoothed, quantised and padded in one pass. Resampling and smoothing are
both linear, so each axis needs a single set of weights. Along a row, the weights of 16
neighbouring outputs are shifted to share their inputs. That wastes some multiplications by zero,
but avoids gathers, which are far slower.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from boxwood.features.channels import CHANNELS, COLOURS, Floats
from boxwood.io.images import Rgb
from boxwood.runtime.jit import in_place_kernel, kernel, step
from boxwood.runtime.simd import LANES, first_aligned, load, store, zeros

Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_GROUP = 5  # channels that are resampled together; their rows stay in the first-level cache


@in_place_kernel
def _halve(rgb: Rgb, means: np.ndarray, out: Rgb) -> None:
    rows, out_rows = rgb.reshape(len(rgb), -1), out.reshape(len(out), -1)
    width = out.shape[1]
    for y in range(len(out)):
        upper, lower, row = rows[2 * y], rows[2 * y + 1], out_rows[y]
        for i in range(6 * width - 3):  # twice the means that are needed, but in whole vectors
            means[i] = np.uint16(upper[i] + upper[i + 3] + lower[i] + lower[i + 3] + 2) >> 2
        for x in range(width):
            for c in range(3):
                row[3 * x + c] = means[6 * x + c]


@in_place_kernel
def _double(rgb: Rgb, blend: np.ndarray, sides: np.ndarray, out: Rgb) -> None:
    height, width = rgb.shape[:2]
    rows, out_rows = rgb.reshape(height, -1), out.reshape(2 * height, -1)
    left, right = sides[0], sides[1]
    for y in range(2 * height):
        near, far = rows[y // 2], rows[min(max(y // 2 + 2 * (y % 2) - 1, 0), height - 1)]
        for i in range(3 * width):
            blend[3 + i] = 3 * near[i] + far[i]
        for c in range(3):
            blend[c], blend[3 * width + 3 + c] = blend[3 + c], blend[3 * width + c]
        for i in range(3 * width):
            left[i] = np.uint16(3 * blend[i + 3] + 8 + blend[i]) >> 4
            right[i] = np.uint16(3 * blend[i + 3] + 8 + blend[i + 6]) >> 4
        row = out_rows[y]
        for x in range(width):
            for c in range(3):
                row[6 * x + c], row[6 * x + 3 + c] = left[3 * x + c], right[3 * x + c]


def _read_only(rgb: Rgb) -> Rgb:
    # Numba compiles again for writable arrays, and Pillow's arrays are read-only.
    view = rgb.view()
    view.setflags(write=False)
    return view


def halve(rgb: Rgb) -> Rgb:
    """Average blocks of 2 x 2 pixels. An odd last row or column is left out."""
    out = np.empty((rgb.shape[0] // 2, rgb.shape[1] // 2, 3), np.uint8)
    _halve(_read_only(rgb), np.empty(3 * rgb.shape[1], np.uint8), out)
    return _read_only(out)


def double(rgb: Rgb) -> Rgb:
    """Enlarge twofold, bilinearly, with pixel centres at the halves."""
    height, width = rgb.shape[:2]
    out = np.empty((2 * height, 2 * width, 3), np.uint8)
    blend, sides = np.empty(3 * width + 6, np.uint16), np.empty((2, 3 * width), np.uint8)
    _double(_read_only(rgb), blend, sides, out)
    return _read_only(out)


def octaves(rgb: Rgb, first: int) -> Iterator[Rgb]:
    """Yield the image at scale 2 ** -first, then at half of that, and so on."""
    enlarged = [_read_only(rgb)]
    for _ in range(-first):
        enlarged.append(double(enlarged[-1]))
    for _ in range(first):
        enlarged[0] = halve(enlarged[0])
    while len(enlarged) > 1:
        yield enlarged.pop()
    image = enlarged.pop()
    while True:
        yield image
        image = halve(image)


@kernel
def _axis_weights(inputs: int, outputs: int, ratio: float, side: float) -> tuple[Ints, Floats]:
    """For each output: its first and last input, (outputs, 2), and the weights from there on.

    Shrinking (`ratio` inputs an output, over 1) averages by area, and enlarging is bilinear: that
    is the same as averaging over a span one input wide. A filter with taps of `side` follows.
    """
    span = max(ratio, 1.0)
    spans = np.empty((outputs, 2), np.int64)
    weights = np.zeros((outputs, math.ceil(2 * ratio + span) + 2), np.float32)
    for j in range(outputs):
        for k in range(-1, 2):
            start = (min(max(j + k, 0), outputs - 1) + 0.5) * ratio - span / 2
            tap = (1 - 2 * side if k == 0 else side) / span
            for i in range(math.floor(start + 1e-6), math.ceil(start + span - 1e-6)):
                source = min(max(i, 0), inputs - 1)
                if k == -1 and i <= start + 1e-6:
                    spans[j, 0] = source
                spans[j, 1] = source
                weights[j, source - spans[j, 0]] += tap * (min(i + 1, start + span) - max(i, start))
    return spans, weights


@kernel
def _bands(spans: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """Regroup weights by blocks of outputs: lane n of a block's tap t reads input first + t + n."""
    blocks = (len(spans) + LANES - 1) // LANES
    shifts = np.empty((blocks, 2), np.int64)  # a block's first input, and its number of taps
    max_taps = 0
    for block in range(blocks):
        low, high = 1 << 40, -LANES
        for j in range(block * LANES, min((block + 1) * LANES, len(spans))):
            low, high = min(low, spans[j, 0] - j % LANES), max(high, spans[j, 1] - j % LANES)
        shifts[block, 0], shifts[block, 1] = low, high - low + 1
        max_taps = max(max_taps, high - low + 1)
    bands = np.zeros((blocks, max_taps, LANES), np.float32)
    for j in range(len(spans)):
        block, lane = j // LANES, j % LANES
        for t in range(spans[j, 1] - spans[j, 0] + 1):
            bands[block, spans[j, 0] + t - lane - shifts[block, 0], lane] = weights[j, t]
    return shifts, bands


@step
def _blend_rows(
    source: Floats, first: int, last: int, weights: Floats, group: int, row: Floats
) -> None:
    """Set `row` to a weighted sum of rows of a group of channels, taken as one long row."""
    for x in range(0, _GROUP * source.shape[2], _GROUP * LANES):
        a0 = a1 = a2 = a3 = a4 = zeros()
        for t in range(last - first + 1):
            weight, y = weights[t], first + t
            a0 += weight * load(source, (y, group, x))
            a1 += weight * load(source, (y, group, x + LANES))
            a2 += weight * load(source, (y, group, x + 2 * LANES))
            a3 += weight * load(source, (y, group, x + 3 * LANES))
            a4 += weight * load(source, (y, group, x + 4 * LANES))
        store(row, (0, x), a0)
        store(row, (0, x + LANES), a1)
        store(row, (0, x + 2 * LANES), a2)
        store(row, (0, x + 3 * LANES), a3)
        store(row, (0, x + 4 * LANES), a4)


@step
def _blend_columns(
    row: Floats, shifts: Ints, bands: Floats, gains: Floats, out: Bytes, left: int
) -> None:
    """Resample a group of channels along the row. They share each load of a weight."""
    g0, g1, g2, g3, g4 = gains[0], gains[1], gains[2], gains[3], gains[4]
    for block in range(len(shifts)):
        first, x = shifts[block, 0], left + block * LANES
        a0 = a1 = a2 = a3 = a4 = zeros()
        for t in range(shifts[block, 1]):
            weight = load(bands, (block, t, 0))
            a0 += weight * load(row, (0, first + t))
            a1 += weight * load(row, (1, first + t))
            a2 += weight * load(row, (2, first + t))
            a3 += weight * load(row, (3, first + t))
            a4 += weight * load(row, (4, first + t))
        store(out, (0, x), a0 * g0)
        store(out, (1, x), a1 * g1)
        store(out, (2, x), a2 * g2)
        store(out, (3, x), a3 * g3)
        store(out, (4, x), a4 * g4)


@step
def _clear(rows: Bytes, start: int, stop: int) -> None:
    for c in range(len(rows)):
        for x in range(start, stop, LANES):
            store(rows, (c, x), zeros())


@step
def _resample(
    source: Floats, spans: Ints, weights: Floats, shifts: Ints, bands: Floats, gains: Floats,
    row: Floats, out: Bytes, width: int, pad_x: int,
) -> None:  # fmt: skip
    """Write the rows of a level that is `width` cells wide, with zeros on either side."""
    for c in range(0, CHANNELS, _GROUP):
        for y in range(len(spans)):
            group = out[y, c : c + _GROUP]
            _blend_rows(source, spans[y, 0], spans[y, 1], weights[y], c, row)
            _clear(group, 0, pad_x)
            _blend_columns(row, shifts, bands, gains[c:], group, pad_x)
            _clear(group, width - pad_x, width + 1)


@step
def _pad(level: Bytes, width: int, pad_x: int, pad_y: int) -> None:
    """Pad the colour channels by repeating the edge. Gradient channels are padded with zeros."""
    for y in range(pad_y, len(level) - pad_y):
        for c in range(COLOURS):
            left, right = level[y, c, pad_x], level[y, c, width - pad_x - 1]
            for x in range(pad_x):
                level[y, c, x], level[y, c, width - 1 - x] = left, right
    bottom = len(level) - 1
    for k in range(pad_y):
        for y, edge in (k, pad_y), (bottom - k, bottom - pad_y):
            _clear(level[y, COLOURS:], 0, width + 1)
            for c in range(COLOURS):
                for x in range(0, width, LANES):
                    store(level, (y, c, x), load(level, (edge, c, x)))


@kernel
def fill_levels(
    source: Floats, columns: int, levels: Ints, ratios: NDArray[np.float64], gains: Floats,
    side: float, pad_x: int, pad_y: int, cells: Bytes,
) -> None:  # fmt: skip
    """Write the levels that derive from one octave.

    Args:
        source: (rows, 10, pitch) the octave's channels, `columns` wide.
        levels: (L, 3) each level's first row in `cells`, and its padded height and width.
        ratios: (L, 2) source cells for each cell of the level, along x and y.
        gains: (L, 10) what each channel is multiplied by before it is rounded to a byte.
        side: The outer tap of the smoothing filter.
        cells: (rows, 10, pitch) the pyramid's buffer. One cell past each row's end is cleared.
    """
    # Taps with a weight of zero read up to a vector before the row and two after it.
    size = _GROUP * source.shape[2]
    block = np.zeros(size + 5 * LANES, np.float32)
    row = block[first_aligned(block) + LANES :][:size].reshape(_GROUP, source.shape[2])
    for n in range(len(levels)):
        top, height, width = levels[n, 0], levels[n, 1], levels[n, 2]
        level = cells[top : top + height]
        spans, weights = _axis_weights(columns, width - 2 * pad_x, ratios[n, 0], side)
        shifts, bands = _bands(spans, weights)
        spans, weights = _axis_weights(len(source), height - 2 * pad_y, ratios[n, 1], side)
        _resample(source, spans, weights, shifts, bands, gains[n], row, level[pad_y:], width, pad_x)
        _pad(level, width, pad_x, pad_y)
