"""Aggregate channels: LUV colour, normalised gradient magnitude and six orientations.

Dollár, Appel, Belongie and Perona, "Fast Feature Pyramids for Object Detection", PAMI 2014.

All steps run together, a row at a time, through small ring buffers of rows that stay in the cache.
Their rows start at `_EDGE`, which leaves room for a mirrored border on the left.
"""

import numpy as np
from numpy.typing import NDArray

from boxwood.io.images import Rgb
from boxwood.runtime import simd
from boxwood.runtime.jit import kernel, step
from boxwood.runtime.simd import LANES, WIDE, Vector, load, store, where

Floats = NDArray[np.float32]

COLOURS = 3
ORIENTATIONS = 6
CHANNELS = COLOURS + 1 + ORIENTATIONS

_EDGE = LANES
_RADIUS = 5  # of the triangle that the gradient magnitude is normalised over, in pixels
_RING = 2 * _RADIUS + 2  # rows that hold that triangle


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
def _cube_root(x: Vector) -> Vector:
    """A polynomial approximation, accurate to 0.0005 for x from (6/29)^3 to 1."""
    s = simd.sqrt(x)
    even = 0.058383 + x * (-2.323796 + x * -2.234426)  # can run while the square root does
    return even + s * (1.776812 + x * (3.062848 + x * 0.660393))


@step
def _to_luv(pixels: NDArray[np.uint8], x: int) -> tuple[Vector, Vector, Vector]:
    """RGB, taken as linear, to L*/270, (u* + 88)/270 and (v* + 134)/270."""
    r, g, b = simd.load_triples(pixels, 3 * x)
    cie_x = 0.430574 / 255 * r + 0.341550 / 255 * g + 0.178325 / 255 * b
    cie_y = 0.222015 / 255 * r + 0.706655 / 255 * g + 0.071330 / 255 * b
    cie_z = 0.020183 / 255 * r + 0.129553 / 255 * g + 0.939180 / 255 * b
    # Luminance in steps of 1/1024, as the detectors of Dollár's toolbox were trained on.
    luminance = simd.floor(cie_y * 1024) * (1 / 1024)
    cube_root = _cube_root(luminance)
    bright = luminance > (6 / 29) ** 3
    light = where(bright, 116 / 270 * cube_root - 16 / 270, (29 / 3) ** 3 / 270 * luminance)
    share = 13 / (cie_x + 15 * cie_y + 3 * cie_z + 1e-20)
    u = light * (4 * cie_x * share - 13 * 0.197833) + 88 / 270
    v = light * (9 * cie_y * share - 13 * 0.468331) + 134 / 270
    return light, u, v


@step
def _filter_column(
    below: Vector, above: Floats, row: Floats, c: int, x: int, side: float
) -> Vector:
    """Filter down a column. The row `below` then takes the place of the one `above`."""
    smooth = side * (load(above, (c, x)) + below) + (1 - 2 * side) * load(row, (c, x))
    store(above, (c, x), below)
    return smooth


@step
def _smooth_down(
    pixels: NDArray[np.uint8], above: Floats, row: Floats, side: float, out: Floats, width: int
) -> None:
    """Convert the `pixels` below `row`, and filter the three rows into `out`."""
    for x in range(_EDGE, _EDGE + width, LANES):
        light, u, v = _to_luv(pixels, x - _EDGE)
        store(out, (0, x), _filter_column(light, above, row, 0, x, side))
        store(out, (1, x), _filter_column(u, above, row, 1, x, side))
        store(out, (2, x), _filter_column(v, above, row, 2, x, side))


@step
def _smooth_across(row: Floats, side: float, sums: Floats, width: int) -> None:
    """Filter one row of LUV in place, and add it to the colour `sums`."""
    last = _EDGE + width - 1
    for c in range(COLOURS):
        row[c, _EDGE - 1], row[c, last + 1] = row[c, _EDGE], row[c, last]
    for c in range(COLOURS):
        left = load(row, (c, _EDGE - 1))
        for x in range(_EDGE, last + 1, LANES):
            smooth = side * (left + load(row, (c, x + 1))) + (1 - 2 * side) * load(row, (c, x))
            left = load(row, (c, x + LANES - 1))
            store(row, (c, x), smooth)
            store(sums, (c, x - _EDGE), load(sums, (c, x - _EDGE)) + smooth)
        # Extending the line turns the central difference into a one-sided one at the border.
        row[c, _EDGE - 1] = 2 * row[c, _EDGE] - row[c, _EDGE + 1]
        row[c, last + 1] = 2 * row[c, last] - row[c, last - 1]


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
    above: Floats, row: Floats, below: Floats, dy_scale: float, x: int
) -> tuple[Vector, Vector]:
    """Magnitude and direction, from the colour plane that changes most at each pixel."""
    dx = load(row, (0, x + 1)) - load(row, (0, x - 1))
    dy = (load(below, (0, x)) - load(above, (0, x))) * dy_scale
    strongest = dx * dx + dy * dy
    for c in range(1, COLOURS):
        plane_dx = load(row, (c, x + 1)) - load(row, (c, x - 1))
        plane_dy = (load(below, (c, x)) - load(above, (c, x))) * dy_scale
        strength = plane_dx * plane_dx + plane_dy * plane_dy
        stronger = strength > strongest
        dx, dy = where(stronger, plane_dx, dx), where(stronger, plane_dy, dy)
        strongest = max(strongest, strength)
    return 0.5 * simd.sqrt(strongest), _direction(dx, dy)


@step
def _blur_down(magnitudes: Floats, y: int, height: int, x: int) -> Vector:
    """The vertical half of the normalising triangle at row `y`, with mirrored ends."""
    total = (_RADIUS + 1) * load(magnitudes, (y % _RING, x))
    for k in range(1, _RADIUS + 1):
        above, below = _mirror(y - k, height) % _RING, _mirror(y + k, height) % _RING
        total += (_RADIUS + 1 - k) * (load(magnitudes, (above, x)) + load(magnitudes, (below, x)))
    return total


@step
def _gradient_row(
    smooth: Floats, y: int, height: int, magnitudes: Floats, directions: Floats, blurred: Floats,
    width: int,
) -> None:  # fmt: skip
    """The gradients of row `y`, and the blurred magnitudes of row `y - _RADIUS - 1`.

    They share a loop because one is compute-bound and the other memory-bound.
    """
    up, down = max(y - 1, 0), min(y + 1, height - 1)
    above, row, below = smooth[up % 3], smooth[y % 3], smooth[down % 3]
    dy_scale = 2 / max(down - up, 1)  # differences span two pixels, except at the top and bottom
    trailing = min(max(y - _RADIUS - 1, 0), height - 1)
    for x in range(_EDGE, _EDGE + width, LANES):
        store(blurred, x, _blur_down(magnitudes, trailing, height, x))
        if y < height:
            magnitude, direction = _gradient(above, row, below, dy_scale, x)
            store(magnitudes, (y % _RING, x), magnitude)
            store(directions, (y % _RING, x), direction)
    for k in range(_RADIUS):
        blurred[_EDGE - 1 - k] = blurred[_EDGE + _mirror(-1 - k, width)]
        blurred[_EDGE + width + k] = blurred[_EDGE + _mirror(width + k, width)]


@step
def _accumulate_orientations(
    magnitude: Floats, direction: Floats, blurred: Floats, sums: Floats, width: int
) -> None:
    """Normalise one row of magnitudes, and add each, times min(direction, k), to sum k.

    These sums (ramps) cost a third as much as histograms; `_ramps_to_histograms` converts them.
    """
    for x in range(0, width, LANES):
        at = _EDGE + x
        nearby = (_RADIUS + 1) * load(blurred, at)
        for k in range(1, _RADIUS + 1):
            nearby += (_RADIUS + 1 - k) * (load(blurred, at - k) + load(blurred, at + k))
        vote = load(magnitude, at) / (nearby * (1 / (_RADIUS + 1) ** 4) + 0.005)
        bins = load(direction, at)
        store(sums, (0, x), load(sums, (0, x)) + vote)
        for k in range(1, ORIENTATIONS + 1):
            store(sums, (k, x), load(sums, (k, x)) + vote * min(bins, k))


@step
def _ramps_to_histograms(means: Floats, columns: int) -> None:
    """The ramps' second differences split each vote between its two nearest orientations."""
    for x in range(0, columns, LANES):
        ramp = slope = load(means, (1, x))
        unsloped = load(means, (0, x)) - slope
        for k in range(2, ORIENTATIONS + 1):
            following = load(means, (k, x))
            store(means, (k, x), slope - (following - ramp))
            ramp, slope = following, following - ramp
        store(means, (1, x), unsloped + slope)  # the first orientation also follows the last


@step
def _finish_cells(sums: Floats, cell: int, out: Floats, width: int) -> None:
    """Turn the column sums of a finished row of cells into means, and clear them."""
    for c in range(len(sums)):
        length = width
        while length * cell > width:
            length //= 2
            for x in range(0, length, LANES):
                even, odd = simd.load_pairs(sums, (c, 2 * x))
                store(sums, (c, x), even + odd)
        for x in range(0, length, LANES):
            store(out, (c, x), load(sums, (c, x)) * (1 / (cell * cell)))
        for x in range(sums.shape[1]):
            sums[c, x] = 0


@kernel
def _aggregate(
    rgb: Rgb, cell: int, side: float, pixels: NDArray[np.uint8], buffers: Floats, out: Floats
) -> None:
    height, width = rgb.shape[0] // cell * cell, rgb.shape[1] // cell * cell
    luv, smooth = buffers[:6].reshape(2, COLOURS, -1), buffers[6:15].reshape(3, COLOURS, -1)
    colour_sums, gradient_sums, blurred = buffers[15:18], buffers[18:25], buffers[25]
    magnitudes, directions = buffers[26 : 26 + _RING], buffers[26 + _RING :]
    rows = rgb.reshape(len(rgb), -1)

    # Run all steps in one pass over the rows. Each lags by the rows of context that it needs.
    for lead in range(-1, height + 3 + _RADIUS):
        y = lead - 1
        if y < height:
            source = min(max(lead, 0), height - 1)
            for x in range(3 * width):  # a copy, since vectors read past the end of a row
                pixels[x] = rows[source, x]
            _smooth_down(pixels, luv[lead % 2], luv[y % 2], side, smooth[y % 3], width)
        if 0 <= y < height:
            _smooth_across(smooth[y % 3], side, colour_sums, width)
            if (y + 1) % cell == 0:
                _finish_cells(colour_sums, cell, out[y // cell, :COLOURS], width)
        if lead >= 2:
            _gradient_row(smooth, lead - 2, height, magnitudes, directions, blurred, width)
        y = lead - 3 - _RADIUS
        if y >= 0:
            _accumulate_orientations(
                magnitudes[y % _RING], directions[y % _RING], blurred, gradient_sums, width
            )
            if (y + 1) % cell == 0:
                _finish_cells(gradient_sums, cell, out[y // cell, COLOURS:], width)
                _ramps_to_histograms(out[y // cell, COLOURS:], width // cell)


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
    pitch = width + -width % LANES + 3 * LANES
    columns = width // cell
    out = simd.aligned_empty((height // cell, CHANNELS, columns + -columns % WIDE), np.float32)
    out[..., columns + -columns % LANES :] = 0
    buffers = simd.aligned_zeros((26 + 2 * _RING, pitch), np.float32)
    _aggregate(rgb, cell, side_tap(smoothing), np.zeros(3 * pitch, np.uint8), buffers, out)
    if soft:
        whole = np.ascontiguousarray(rgb[: len(out) * cell, : columns * cell])
        votes = aggregate_channels(whole, cell=1, smoothing=smoothing)
        rows = _soft_bin_cells(votes[:, -ORIENTATIONS:, : columns * cell], cell)
        out[:, -ORIENTATIONS:, :columns] = _soft_bin_cells(rows.T, cell).T
    return out
