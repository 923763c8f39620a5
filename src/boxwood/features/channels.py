"""Aggregate channels: LUV colour, normalised gradient magnitude and six orientations.

Dollár, Appel, Belongie and Perona, "Fast Feature Pyramids for Object Detection", PAMI 2014.

All steps run together, a row at a time, through small ring buffers of rows that stay in the cache.
Those rows are made of spans (see `runtime.spans`), and start at `_EDGE`, which leaves room for a
mirrored border on the left.
"""

import numpy as np
from numpy.typing import NDArray

from boxwood.io.images import Rgb
from boxwood.runtime import simd
from boxwood.runtime.jit import in_place_kernel, step
from boxwood.runtime.simd import LANES, Vector, load, store, where
from boxwood.runtime.spans import (
    SPAN,
    Phases,
    add_to_cells,
    index_of,
    load_eleven,
    load_rgb,
    load_span,
    load_three,
)

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

COLOURS = 3
ORIENTATIONS = 6
CHANNELS = COLOURS + 1 + ORIENTATIONS

_EDGE = SPAN
_RADIUS = 5  # of the triangle that the gradient magnitude is normalised over, in pixels
_RING = 2 * _RADIUS + 1  # rows that hold that triangle
_LAG = _RADIUS + 1  # rows from one whose gradients are known to one that can be normalised
_BUFFERS = 6 * COLOURS + _RING + _LAG  # rows of all ring buffers
_STEPS = 1024  # of luminance, as the detectors of Dollár's toolbox were trained on

# The weights of R, G and B, taken as linear, in CIE X, Y and Z.
_XYZ = np.array(
    [[0.430574, 0.341550, 0.178325], [0.222015, 0.706655, 0.071330], [0.020183, 0.129553, 0.939180]]
)
# The same for bytes, in the numerators and the denominator of u' and v'. Y is counted in steps.
_FOR_U = tuple(_XYZ[0] / 255 * _STEPS * 4 / 9)
_FOR_V = tuple(_XYZ[1] / 255 * _STEPS)
_FOR_BOTH = tuple([1, 15, 3] @ _XYZ / 255 * _STEPS / 9)
# L*/270 as a polynomial in the square root of Y. Its cube root is accurate to 0.0005.
_CUBE_ROOT = np.array([0.058383, 1.776812, -2.323796, 3.062848, -2.234426, 0.660393])
_LIGHT = tuple((116 * _CUBE_ROOT - [16, 0, 0, 0, 0, 0]) / 270 / np.sqrt(_STEPS) ** np.arange(6))


def side_tap(radius: float) -> float:
    """The outer weight of a three-tap triangle filter with a radius from 0 to 1."""
    return radius * (radius + 2) / 12


@step
def _mirror(index: int, length: int) -> int:
    """Reflect an index at the borders, repeating the edge."""
    if index < 0:
        return min(-1 - index, length - 1)
    return index if index < length else max(2 * length - 1 - index, 0)


@step
def _slot(y: int, height: int) -> np.uint64:
    """Where the ring of magnitudes holds row `y`, mirrored at the borders."""
    return np.uint64(_mirror(y, height)) % np.uint64(_RING)


@step
def _to_luv(r: Vector, g: Vector, b: Vector) -> tuple[Vector, Vector, Vector]:
    """Bytes to L*/270, (u* + 88)/270 and (v* + 134)/270."""
    for_u = _FOR_U[0] * r + _FOR_U[1] * g + _FOR_U[2] * b
    for_v = _FOR_V[0] * r + _FOR_V[1] * g + _FOR_V[2] * b
    share = 13 / (1e-20 + _FOR_BOTH[0] * r + _FOR_BOTH[1] * g + _FOR_BOTH[2] * b)
    y = simd.floor(for_v)
    even = _LIGHT[0] + y * (_LIGHT[2] + y * _LIGHT[4])  # can run while the square root does
    bright = even + simd.sqrt(y) * (_LIGHT[1] + y * (_LIGHT[3] + y * _LIGHT[5]))
    light = where(y > (6 / 29) ** 3 * _STEPS, bright, (29 / 3) ** 3 / 270 / _STEPS * y)
    u = light * (for_u * share - 13 * 0.197833) + 88 / 270
    v = light * (for_v * share - 13 * 0.468331) + 134 / 270
    return light, u, v


@step
def _mirror_border(row: Floats, radius: int, width: int, phases: Phases) -> None:
    for k in range(radius):
        for x in -1 - k, width + k:
            row[index_of(_EDGE + x, phases)] = row[index_of(_EDGE + _mirror(x, width), phases)]


@step
def _convert_row(pixels: Bytes, ahead: int, luv: Floats, width: int, phases: Phases) -> None:
    """Convert a row to LUV with a mirrored border, and prefetch the bytes that far `ahead`."""
    for x in range(0, width, SPAN):
        for byte in range(0, 3 * SPAN, simd.CACHE_LINE):
            simd.prefetch(pixels, ahead + 3 * x + byte)
        light, u, v = _to_luv(*load_rgb(pixels, 3 * x, phases))
        store(luv, (0, _EDGE + x), light)
        store(luv, (1, _EDGE + x), u)
        store(luv, (2, _EDGE + x), v)
    for c in range(COLOURS):
        _mirror_border(luv[c], 1, width, phases)


@step
def _smooth_row(
    luv: Floats, above: Floats, row: Floats, tap: float, out: Floats, sums: Floats, width: int,
    phases: Phases,
) -> None:  # fmt: skip
    """Filter one plane's `row` by (tap, 1, tap) into `out`, and add that to the cells' `sums`.

    `above` and `row` are already filtered across. `luv` is the row below: it is filtered across
    here, and then takes the place of the one above.
    """
    for x in range(_EDGE, _EDGE + width, SPAN):
        left, middle, right = load_three(luv, x, phases)
        below = middle + tap * (left + right)
        smooth = load_span(row, x) + tap * (load_span(above, x) + below)
        store(above, x, below)
        store(out, x, smooth)
        add_to_cells(sums, (x - _EDGE) // len(phases), smooth, phases)
    # Extending the line turns the central difference into a one-sided one at the border.
    for x, outward in (_EDGE, -1), (_EDGE + width - 1, 1):
        border, inner = out[index_of(x, phases)], out[index_of(x - outward, phases)]
        out[index_of(x + outward, phases)] = border + border - inner


@step
def _direction(dx: Vector, dy: Vector) -> Vector:
    """The direction of (dx, dy), folded into half a turn and measured in bins: 0 to 6."""
    across, down = simd.absolute(dx), simd.absolute(dy)
    t = (down - across) / (down + across + 1e-20)  # the tangent of the angle from the diagonal
    square = t * t
    factor = 0.999133 - 0.320532 * square + square * square * (0.144979 - 0.038252 * square)
    in_quadrant = ORIENTATIONS / 4 + ORIENTATIONS / np.pi * t * factor
    return where(dx * dy < 0, ORIENTATIONS - in_quadrant, in_quadrant)


@step
def _gradient(
    above: Floats, row: Floats, below: Floats, c: int, x: int, dy_scale: float, phases: Phases
) -> tuple[Vector, Vector, Vector]:
    """One plane's differences along x and y, and the sum of their squares."""
    left, _, right = load_three(row, (c, x), phases)
    dx, dy = right - left, (load_span(below, (c, x)) - load_span(above, (c, x))) * dy_scale
    return dx, dy, dx * dx + dy * dy


@step
def _gradient_row(
    smooth: Floats, y: int, height: int, magnitudes: Floats, dxs: Floats, dys: Floats, width: int,
    phases: Phases,
) -> None:  # fmt: skip
    """The gradients of row `y`, from the colour plane that changes most at each pixel."""
    up, down = max(y - 1, 0), min(y + 1, height - 1)
    above, row, below = smooth[up % 3], smooth[y % 3], smooth[down % 3]
    dy_scale = 2 / max(down - up, 1)  # differences span two pixels, except at the top and bottom
    for x in range(_EDGE, _EDGE + width, SPAN):
        dx, dy, strongest = _gradient(above, row, below, 0, x, dy_scale, phases)
        for c in range(1, COLOURS):
            plane_dx, plane_dy, strength = _gradient(above, row, below, c, x, dy_scale, phases)
            stronger = strength > strongest
            dx, dy = where(stronger, plane_dx, dx), where(stronger, plane_dy, dy)
            strongest = max(strongest, strength)
        store(magnitudes, x, simd.sqrt(strongest))
        store(dxs, x, dx)
        store(dys, x, dy)


@step
def _blur_down(
    magnitudes: Floats, y: int, height: int, blurred: Floats, dxs: Floats, dys: Floats,
    directions: Floats, width: int,
) -> None:  # fmt: skip
    """The vertical half of the normalising triangle, at row `y`; and the newest row's directions.

    They share a loop because one is memory-bound and the other compute-bound.
    """
    for x in range(_EDGE, _EDGE + width, SPAN):
        store(directions, x, _direction(load_span(dxs, x), load_span(dys, x)))
        total = (_RADIUS + 1) * load_span(magnitudes, (_slot(y, height), x))
        for k in range(1, _RADIUS + 1):
            above = load_span(magnitudes, (_slot(y - k, height), x))
            total += (_RADIUS + 1 - k) * (above + load_span(magnitudes, (_slot(y + k, height), x)))
        store(blurred, x, total)


@step
def _accumulate_orientations(
    magnitudes: Floats, directions: Floats, blurred: Floats, floor: float, sums: Floats, width: int,
    phases: Phases,
) -> None:  # fmt: skip
    """Normalise one row of magnitudes, and add each, times min(direction, k), to its cell's sum k.

    These sums (ramps) cost a third as much as histograms; `_finish_cells` converts them.
    """
    for x in range(_EDGE, _EDGE + width, SPAN):
        near = load_eleven(blurred, x, phases)
        total = floor + 6 * near[5] + 5 * (near[4] + near[6]) + 4 * (near[3] + near[7])
        total += near[0] + near[10] + 2 * (near[1] + near[9]) + 3 * (near[2] + near[8])
        vote, bins = load_span(magnitudes, x) / total, load_span(directions, x)
        column = (x - _EDGE) // len(phases)
        add_to_cells(sums, (0, column), vote, phases)
        for k in range(1, ORIENTATIONS + 1):
            add_to_cells(sums, (k, column), vote * min(bins, k), phases)


@step
def _finish_cells(sums: Floats, colour_gain: float, gradient_gain: float) -> None:
    """Turn a row of sums into means, and its ramps into histograms.

    The ramps' second differences split each vote between its two nearest orientations.
    """
    for x in range(0, sums.shape[1], LANES):
        for c in range(COLOURS):
            store(sums, (c, x), load(sums, (c, x)) * colour_gain)
        magnitude = load(sums, (COLOURS, x)) * gradient_gain
        ramp = slope = load(sums, (COLOURS + 1, x)) * gradient_gain
        unsloped = magnitude - slope
        for c in range(COLOURS + 2, CHANNELS):
            following = load(sums, (c, x)) * gradient_gain
            store(sums, (c, x), slope - (following - ramp))
            ramp, slope = following, following - ramp
        store(sums, (COLOURS, x), magnitude)
        store(sums, (COLOURS + 1, x), unsloped + slope)  # the first orientation follows the last


@in_place_kernel
def _aggregate(
    rgb: Rgb, phases: Phases, side: float, last_row: Bytes, scratch: Floats, out: Floats
) -> None:
    """`scratch` is zeros: `_BUFFERS` rows, and one more to align them. `last_row` is as wide."""
    cell, pitch = len(phases), scratch.shape[1]
    height, width = rgb.shape[0] // cell * cell, rgb.shape[1] // cell * cell
    block = scratch.reshape(-1)[simd.first_aligned(scratch) :]
    buffers = block[: _BUFFERS * pitch].reshape(_BUFFERS, pitch)
    across, smooth = buffers[:6].reshape(2, COLOURS, -1), buffers[6:15].reshape(3, COLOURS, -1)
    luv, magnitudes, directions = buffers[15:18], buffers[18 : 18 + _RING], buffers[18 + _RING :]
    blurred, dxs, dys = luv[0], luv[1], luv[2]  # `luv` is free by then, and in the cache
    flat, row_bytes = rgb.reshape(-1), 3 * rgb.shape[1]

    # No filter is scaled to sum to 1, and differences are not halved. These factors make up for it.
    tap, colour_scale, triangle_sum = side / (1 - 2 * side), (1 - 2 * side) ** 2, (_RADIUS + 1) ** 4
    floor = 0.005 * triangle_sum * 2 / colour_scale

    # Run all steps in one pass over the rows. Each lags by the rows of context that it needs.
    for lead in range(-1, height + 1 + _LAG):
        y = lead - 1
        if y < height:
            start = min(max(lead, 0), height - 1) * row_bytes
            pixels = flat[start:]
            if len(pixels) < len(last_row):  # vectors would read past the end of the image
                for x in range(3 * width):
                    last_row[x] = pixels[x]
                pixels = last_row
            _convert_row(pixels, 2 * row_bytes, luv, width, phases)
            sums = out[max(y, 0) // cell]
            if y <= 0 or y % cell == 0:
                simd.clear(sums)
            for c in range(COLOURS):
                above, row = across[lead % 2, c], across[y % 2, c]
                _smooth_row(luv[c], above, row, tap, smooth[y % 3, c], sums[c], width, phases)
        y = lead - 2
        if 0 <= y < height:
            _gradient_row(smooth, y, height, magnitudes[y % _RING], dxs, dys, width, phases)
        if y >= 0:
            _blur_down(
                magnitudes, y - _RADIUS, height, blurred, dxs, dys, directions[y % _LAG], width
            )
        y -= _RADIUS
        if y >= 0:
            _mirror_border(blurred, _RADIUS, width, phases)
            sums = out[y // cell]
            _accumulate_orientations(
                magnitudes[y % _RING], directions[y % _LAG], blurred, floor, sums[COLOURS:], width,
                phases,
            )  # fmt: skip
            if (y + 1) % cell == 0:
                _finish_cells(sums, colour_scale / cell**2, triangle_sum / cell**2)


def _soft_bin_cells(votes: Floats, cell: int) -> Floats:
    """Average the first axis over cells, sharing each pixel between the two nearest of them."""
    by_cell = votes.reshape(-1, cell, *votes.shape[1:])
    offsets = (np.arange(cell, dtype=np.float32) + 0.5) / cell - 0.5
    shares = np.stack([np.maximum(-offsets, 0), 1 - np.abs(offsets), np.maximum(offsets, 0)]) / cell
    before, means, after = np.tensordot(shares, by_cell, axes=(1, 1))
    means[:-1] += before[1:]
    means[1:] += after[:-1]
    means[[0, -1]] *= 8 / 7  # a border cell receives votes from one side only
    return np.asarray(means, np.float32)


def aggregate_channels(rgb: Rgb, *, cell: int, smoothing: float, soft: bool = False) -> Floats:
    """Compute the ten channels of an image, averaged over square cells.

    Args:
        rgb: (H, W, 3) C-contiguous, at least 2 x 2 pixels and one cell. Pixels below and to the
            right of the last whole cell are left out.
        cell: The side of a cell in pixels: 1, 2, 4 or 8.
        smoothing: The radius of the filter that the colour planes pass first, from 0 to 1.
        soft: Share each pixel's orientation votes among the four nearest cells. This is several
            times slower, and only some detectors of Dollár's toolbox ask for it.

    Returns:
        (H // cell, 10, pitch): each row holds W // cell values and then slack for vector loads.
    """
    height, width = rgb.shape[:2]
    if min(height, width) < max(cell, 2):
        raise ValueError(f"an image of {width} x {height} pixels is too small for cells of {cell}")
    columns = width // cell
    # An odd number of cache lines keeps the rows from competing for the same sets of the cache.
    length = width + -width % SPAN + 2 * SPAN + LANES
    last_row, scratch = np.zeros(3 * length, np.uint8), np.zeros((_BUFFERS + 1, length), np.float32)
    pitch = columns + -columns % max(SPAN // cell, LANES)
    out = simd.aligned_empty((height // cell, CHANNELS, pitch), np.float32)
    _aggregate(rgb, tuple(range(cell)), side_tap(smoothing), last_row, scratch, out)
    if soft:
        whole = np.ascontiguousarray(rgb[: len(out) * cell, : columns * cell])
        votes = aggregate_channels(whole, cell=1, smoothing=smoothing)
        rows = _soft_bin_cells(votes[:, -ORIENTATIONS:, : columns * cell], cell)
        out[:, -ORIENTATIONS:, :columns] = _soft_bin_cells(rows.T, cell).T
    return out
