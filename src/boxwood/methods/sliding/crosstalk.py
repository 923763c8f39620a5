"""The excitatory crosstalk cascade: score a coarse grid, then the neighbours of its hits.

Dollár, Appel and Kienzle, "Crosstalk Cascades for Frame-Rate Pedestrian Detection", ECCV 2012.

Neighbouring windows have similar scores, so an object shows on a grid of every second row of every
second level. The grid keeps every column, because a run scores those together anyway.
"""

import math

import numpy as np
from numpy.typing import NDArray

from boxwood.features.pyramid import Pyramid
from boxwood.features.resampling import Ints
from boxwood.methods.sliding.window import Window
from boxwood.runtime.jit import in_place_kernel, step
from boxwood.runtime.simd import WIDE

_REACH = 2.5, 1.25  # cells from a seed to its farthest neighbours, along x and y
_ALL_LANES = (1 << WIDE) - 1


@step
def _mark(masks: Ints, level: Ints, columns: int, rows: int, x: float, y: float) -> None:
    """Set the bits of the level's windows whose corners are near (x, y)."""
    top, last_y, last_x = level[0], level[1] - rows, level[2] - columns
    left, right = max(math.ceil(x - _REACH[0]), 0), min(math.floor(x + _REACH[0]), last_x)
    if left > right:
        return
    bits = (1 << right - left + 1) - 1 << left % WIDE
    for row in range(max(math.ceil(y - _REACH[1]), 0), min(math.floor(y + _REACH[1]), last_y) + 1):
        masks[top + row, left // WIDE] |= bits & _ALL_LANES
        masks[top + row, left // WIDE + 1] |= bits >> WIDE


@in_place_kernel
def _neighbour_runs(
    seeds: Ints, levels: Ints, cell_sizes: NDArray[np.float64], columns: int, rows: int,
    centre: tuple[float, float], row_bytes: int, masks: Ints, runs: Ints,
) -> int:  # fmt: skip
    """`centre` is the offset from a window's position to its centre, in cells of the image."""
    level = 0
    for seed in seeds:
        row, column = divmod(seed, row_bytes)
        while row >= levels[level, 0] + levels[level, 1]:
            level += 1
        x = (column + centre[0]) * cell_sizes[level, 0]
        y = (row - levels[level, 0] + centre[1]) * cell_sizes[level, 1]
        for n in range(max(level - 1, 0), min(level + 2, len(levels))):
            corner = x / cell_sizes[n, 0] - centre[0], y / cell_sizes[n, 1] - centre[1]
            _mark(masks, levels[n], columns, rows, *corner)

    count = 0
    for row in range(len(masks)):
        for word in range(masks.shape[1] - 1):
            if masks[row, word]:
                # A run starts at its first window, so that a cluster seldom needs two.
                lane = 0
                while not masks[row, word] >> lane & 1:
                    lane += 1
                lanes = masks[row, word] >> lane | masks[row, word + 1] << WIDE - lane
                masks[row, word + 1] &= -1 << lane
                runs[count, 0] = row * row_bytes + word * WIDE + lane
                runs[count, 1] = lanes & _ALL_LANES
                count += 1
    return count


def coarse_runs(window: Window, pyramid: Pyramid, steps: range) -> Ints:
    """(R, 2) the runs of the coarse grid: every second row of every second level."""
    levels = pyramid.levels[pyramid.levels_at(steps)]
    every_second = levels[min(1, len(levels) - 1) :: 2]
    return window.runs_on(np.ascontiguousarray(every_second), pyramid, row_stride=2)


def neighbour_runs(window: Window, pyramid: Pyramid, steps: range, seeds: Ints) -> Ints:
    """(R, 2) the runs of the windows near the (N,) sorted `seeds`, in position and in scale."""
    part, (rows, _, pitch) = pyramid.levels_at(steps), pyramid.cells.shape
    masks = np.zeros((rows, pitch // WIDE + 1), np.int64)
    runs = np.empty((masks.size, 2), np.int64)
    centre = window.columns / 2 - pyramid.pad[0], window.rows / 2 - pyramid.pad[1]
    count = _neighbour_runs(
        seeds, pyramid.levels[part], pyramid.cell_sizes[part], window.columns, window.rows,
        centre, pyramid.cells.strides[0], masks, runs,
    )  # fmt: skip
    return runs[:count]
