"""Aggregate channels: LUV colour, normalised gradient magnitude and six orientations.

Dollár, Appel, Belongie and Perona, "Fast Feature Pyramids for Object Detection", PAMI 2014.

All steps run together, a row at a time, through small rings of rows that stay in the cache.
Ring rows start at `_EDGE`, which leaves room for a mirrored border on the left.
"""

import numpy as np
from numpy.typing import NDArray

from boxwood.machine.jit import kernel, step
from boxwood.machine.lanes import (
    LANES,
    WIDE,
    Vector,
    absolute,
    floor,
    load,
    load_pairs,
    load_triples,
    sqrt,
    store,
    where,
)
from boxwood.machine.memory import aligned_zeros
from boxwood.media.pictures import Rgb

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
    """Within 0.0005 from (6/29)^3 to 1."""
    s = sqrt(x)
    return 0.058383 + s * (
        1.776812 + s * (-2.323796 + s * (3.062848 + s * (-2.234426 + s * 0.660393)))
    )


@step
def _to_luv(pixels: NDArray[np.uint8], luv: Floats, width: int) -> None:
    """One row of RGB, taken as linear, to L*/270, (u* + 88)/270 and (v* + 134)/270."""
    for x in range(0, width, LANES):
        r, g, b = load_triples(pixels, 3 * x)
        cie_x = 0.430574 / 255 * r + 0.341550 / 255 * g + 0.178325 / 255 * b
        cie_y = 0.222015 / 255 * r + 0.706655 / 255 * g + 0.071330 / 255 * b
        cie_z = 0.020183 / 255 * r + 0.129553 / 255 * g + 0.939180 / 255 * b
        # Luminance in steps of 1/1024, as the detectors of Dollár's toolbox were trained on.
        luminance = floor(cie_y * 1024) * (1 / 1024)
        cube_root = _cube_root(luminance)
        bright = luminance > (6 / 29) ** 3
        light = where(bright, 116 / 270 * cube_root - 16 / 270, (29 / 3) ** 3 / 270 * luminance)
        share = 13 / (cie_x + 15 * cie_y + 3 * cie_z + 1e-20)
        store(luv, (0, _EDGE + x), light)
        store(luv, (1, _EDGE + x), light * (4 * cie_x * share - 13 * 0.197833) + 88 / 270)
        store(luv, (2, _EDGE + x), light * (9 * cie_y * share - 13 * 0.468331) + 134 / 270)


@step
def _smooth(
    above: Floats, row: Floats, below: Floats, side: float, column: Floats, out: Floats,
    sums: Floats, width: int,
) -> None:  # fmt: skip
    """Filter one row of LUV into `out`, and add it to the colour `sums`."""
    last = _EDGE + width - 1
    centre = 1 - 2 * side
    for c in range(COLOURS):
        for x in range(_EDGE, last + 1, LANES):
            ends = load(above, (c, x)) + load(below, (c, x))
            store(column, (c, x), side * ends + centre * load(row, (c, x)))
        column[c, _EDGE - 1], column[c, last + 1] = column[c, _EDGE], column[c, last]
    for c in range(COLOURS):
        for x in range(_EDGE, last + 1, LANES):
            ends = load(column, (c, x - 1)) + load(column, (c, x + 1))
            smooth = side * ends + centre * load(column, (c, x))
            store(out, (c, x), smooth)
            store(sums, (c, x - _EDGE), load(sums, (c, x - _EDGE)) + smooth)
        # Extending the line turns the central difference into a one-sided one at the border.
        out[c, _EDGE - 1] = 2 * out[c, _EDGE] - out[c, _EDGE + 1]
        out[c, last + 1] = 2 * out[c, last] - out[c, last - 1]


@step
def _direction(dx: Vector, dy: Vector) -> Vector:
    """The direction of (dx, dy), folded into half a turn and measured in bins: 0 to 6."""
    across, down = absolute(dx), absolute(dy)
    t = (down - across) / (down + across + 1e-20)  # the tangent of the angle from the diagonal
    square = t * t
    angle = t * (0.999133 + square * (-0.320532 + square * (0.144979 + square * -0.038252)))
    in_quadrant = ORIENTATIONS / 4 + ORIENTATIONS / np.pi * angle
    return where(dx * dy < 0, ORIENTATIONS - in_quadrant, in_quadrant)


@step
def _gradient(
    above: Floats, row: Floats, below: Floats, rows_apart: int, magnitude: Floats,
    direction: Floats, width: int,
) -> None:  # fmt: skip
    """One row of gradients, each from the colour plane that changes most there."""
    stretch = 2 / rows_apart  # differences span two pixels, except at the top and the bottom
    for x in range(_EDGE, _EDGE + width, LANES):
        dx = load(row, (0, x + 1)) - load(row, (0, x - 1))
        dy = (load(below, (0, x)) - load(above, (0, x))) * stretch
        strongest = dx * dx + dy * dy
        for c in range(1, COLOURS):
            plane_dx = load(row, (c, x + 1)) - load(row, (c, x - 1))
            plane_dy = (load(below, (c, x)) - load(above, (c, x))) * stretch
            strength = plane_dx * plane_dx + plane_dy * plane_dy
            stronger = strength > strongest
            dx, dy = where(stronger, plane_dx, dx), where(stronger, plane_dy, dy)
            strongest = max(strongest, strength)
        store(magnitude, x, 0.5 * sqrt(strongest))
        store(direction, x, _direction(dx, dy))


@step
def _blur_down(magnitudes: Floats, y: int, height: int, out: Floats, width: int) -> None:
    """The vertical half of the normalising triangle at row `y`, with mirrored ends."""
    for x in range(_EDGE, _EDGE + width, LANES):
        total = (_RADIUS + 1) * load(magnitudes, (y % _RING, x))
        for k in range(1, _RADIUS + 1):
            above, below = _mirror(y - k, height) % _RING, _mirror(y + k, height) % _RING
            ends = load(magnitudes, (above, x)) + load(magnitudes, (below, x))
            total += (_RADIUS + 1 - k) * ends
        store(out, x, total)
    for k in range(_RADIUS):
        out[_EDGE - 1 - k] = out[_EDGE + _mirror(-1 - k, width)]
        out[_EDGE + width + k] = out[_EDGE + _mirror(width + k, width)]


@step
def _vote(magnitude: Floats, direction: Floats, blurred: Floats, sums: Floats, width: int) -> None:
    """Normalise one row of magnitudes, and share each between its two nearest orientations."""
    for x in range(0, width, LANES):
        at = _EDGE + x
        nearby = (_RADIUS + 1) * load(blurred, at)
        for k in range(1, _RADIUS + 1):
            nearby += (_RADIUS + 1 - k) * (load(blurred, at - k) + load(blurred, at + k))
        vote = load(magnitude, at) / (nearby * (1 / (_RADIUS + 1) ** 4) + 0.005)
        bins = load(direction, at)
        store(sums, (0, x), load(sums, (0, x)) + vote)
        wrapping = max(max(1 - bins, bins - (ORIENTATIONS - 1)), 0)
        store(sums, (1, x), load(sums, (1, x)) + vote * wrapping)
        for k in range(1, ORIENTATIONS):
            share = max(1 - absolute(bins - k), 0)
            store(sums, (1 + k, x), load(sums, (1 + k, x)) + vote * share)


@step
def _flush(sums: Floats, cell: int, out: Floats, width: int) -> None:
    """Turn the column sums of a finished row of cells into means, and clear them."""
    for c in range(len(sums)):
        length = width
        while length * cell > width:
            length //= 2
            for x in range(0, length, LANES):
                even, odd = load_pairs(sums, (c, 2 * x))
                store(sums, (c, x), even + odd)
        for x in range(0, length, LANES):
            store(out, (c, x), load(sums, (c, x)) * (1 / (cell * cell)))
        for x in range(sums.shape[1]):
            sums[c, x] = 0


@kernel
def _aggregate(
    rgb: Rgb, cell: int, side: float, pixels: NDArray[np.uint8], rings: Floats, out: Floats
) -> None:
    height, width = rgb.shape[0] // cell * cell, rgb.shape[1] // cell * cell
    luv = rings[:9].reshape(3, COLOURS, -1)
    smooth = rings[9:18].reshape(3, COLOURS, -1)
    column, colour_sums, gradient_sums, blurred = (
        rings[18:21],
        rings[21:24],
        rings[24:31],
        rings[31],
    )
    magnitudes, directions = rings[32 : 32 + _RING], rings[32 + _RING :]
    rows = rgb.reshape(len(rgb), -1)

    # Each step trails the one before it by the rows that it needs below its own.
    for lead in range(height + 2 + _RADIUS):
        if lead < height:
            for x in range(3 * width):  # a copy, since vectors read past the end of a row
                pixels[x] = rows[lead, x]
            _to_luv(pixels, luv[lead % 3], width)
        y = lead - 1
        if 0 <= y < height:
            above, below = luv[max(y - 1, 0) % 3], luv[min(y + 1, height - 1) % 3]
            _smooth(above, luv[y % 3], below, side, column, smooth[y % 3], colour_sums, width)
            if (y + 1) % cell == 0:
                _flush(colour_sums, cell, out[y // cell, :COLOURS], width)
        y = lead - 2
        if 0 <= y < height:
            up, down = max(y - 1, 0), min(y + 1, height - 1)
            _gradient(
                smooth[up % 3], smooth[y % 3], smooth[down % 3], down - up,
                magnitudes[y % _RING], directions[y % _RING], width,
            )  # fmt: skip
        y = lead - 2 - _RADIUS
        if y >= 0:
            _blur_down(magnitudes, y, height, blurred, width)
            _vote(magnitudes[y % _RING], directions[y % _RING], blurred, gradient_sums, width)
            if (y + 1) % cell == 0:
                _flush(gradient_sums, cell, out[y // cell, COLOURS:], width)


def _share_among_cells(votes: Floats, cell: int) -> Floats:
    """Average the first axis over cells, sharing each pixel between the two nearest of them."""
    by_cell = votes.reshape(-1, cell, *votes.shape[1:])
    offsets = (np.arange(cell, dtype=np.float32) + 0.5) / cell - 0.5
    shares = np.stack([np.maximum(-offsets, 0), 1 - np.abs(offsets), np.maximum(offsets, 0)]) / cell
    before, means, after = np.tensordot(shares, by_cell, axes=(1, 1))
    means[:-1] += before[1:]
    means[1:] += after[:-1]
    means[[0, -1]] *= 8 / 7  # a border cell has one neighbour less to receive from
    return np.asarray(means, np.float32)


def aggregate_channels(rgb: Rgb, *, cell: int, smoothing: float, soft: bool = False) -> Floats:
    """Compute the ten channels of a picture, averaged over square cells.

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
        raise ValueError(f"a picture of {width} x {height} pixels has no gradients in {cell}-cells")
    pitch = width + -width % LANES + 3 * LANES
    columns = width // cell
    out = aligned_zeros((height // cell, CHANNELS, columns + -columns % WIDE), np.float32)
    rings = aligned_zeros((32 + 2 * _RING, pitch), np.float32)
    _aggregate(rgb, cell, side_tap(smoothing), np.zeros(3 * pitch, np.uint8), rings, out)
    if soft:
        whole = np.ascontiguousarray(rgb[: len(out) * cell, : columns * cell])
        votes = aggregate_channels(whole, cell=1, smoothing=smoothing)
        rows = _share_among_cells(votes[:, -ORIENTATIONS:, : columns * cell], cell)
        out[:, -ORIENTATIONS:, :columns] = _share_among_cells(rows.T, cell).T
    return out
